"""SciPy's result objects while they hold traced values. They leave a transform as SciPy's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from scipy.optimize import OptimizeResult, RootResults

from ....tracing.core.registry import unsupported
from ....tracing.core.trace import thread
from ....tree import register
from ...solutions import code_behind, message_of


class Result(OptimizeResult):  # type: ignore[misc]
    """A field that it lacks may be one that SciPy would give, so asking for it is refused."""

    def __missing__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise KeyError(name)
        raise unsupported(f"`{name}` of this solver's result", f"it has {', '.join(self)}")

    def __contains__(self, name: Any) -> bool:
        return dict.__contains__(self, name) or (not name.startswith("_") and self.__missing__(name))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]


class RootResult(Result, RootResults):  # type: ignore[misc]
    __init__ = dict.__init__


def _flatten(result: Result) -> tuple[list[Any], Any]:
    codes = {name: code for name, x in result.items() if (code := code_behind(x)) is not None}
    return list((dict(result) | codes).values()), (type(result), tuple(result), tuple(codes))


def _unflatten(context: Any, parts: Sequence[Any]) -> Any:
    cls, names, coded = context
    result = dict.__new__(cls if thread.trace else cls.__bases__[-1])
    result.update((name, message_of(x) if name in coded else x) for name, x in zip(names, parts))
    return result


def register_result(cls: type[Result]) -> None:
    """Its last base is SciPy's class."""
    register(cls, _flatten, _unflatten)


register_result(Result)
register_result(RootResult)
