"""A call that tracing cannot follow, taken out of the trace so that it can be made at run time."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from .capture.state.markers import Shared
from .capture.state.session import session
from .capture.state.snapshots import contents, differences, put
from .core.registry import name_of
from .core.trace import here
from .core.traced import StandIn, Traced
from .policy.objects import is_record


@dataclass(frozen=True)
class _Slot:
    number: int


class Detached:
    """`function(*args, **kwargs)` as a function of the traced values that it can reach, put in `inputs`.

    Those may be arguments, or lie in closures and objects. What the traced function made is copied as it is
    now, since it may change before the call is made, and is copied again for each call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inputs: list[Traced],
    ) -> None:
        self._name, self._at, outside = name_of(function), here(), session().outside

        def slot(x: Any) -> Any:
            if not isinstance(x, Traced):
                return x.real if type(x) is Shared else x
            inputs.append(x)
            return _Slot(len(inputs) - 1)

        copier = _Copier(lambda x: x not in outside, slot)
        self._call = copier.copied((function, args, kwargs))
        self._own = {id(twin): twin for _, twin in copier.twins.values()}

    def __call__(self, *values: Any) -> Any:
        copier = _Copier(lambda x: id(x) in self._own, lambda x: values[x.number] if type(x) is _Slot else x)
        function, args, kwargs = copier.copied(self._call)
        before = [(x, contents(x)) for _, x in copier.twins.values() if _is_mutable(x)]
        result = function(*args, **kwargs)
        if any(differences(x, old, contents(x)) for x, old in before):
            message = f"the opaque {self._name} changes a variable or an object of the traced function"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, self._at, "return the new value instead")
        return result


def _is_mutable(x: Any) -> bool:
    return isinstance(x, CellType | list | deque | dict | set | np.ndarray) or is_record(x)


class _Copier:
    """A deep copy that also goes into closures. It stops at what is not `own`, and `leaf` replaces that."""

    def __init__(self, is_own: Callable[[Any], bool], leaf: Callable[[Any], Any]) -> None:
        self.is_own, self.leaf = is_own, leaf
        self.twins: dict[int, tuple[Any, Any]] = {}  # the original is kept, so that its id stays taken

    def copied(self, x: Any) -> Any:
        if id(x) not in self.twins:
            is_leaf = isinstance(x, StandIn | _Slot) or not (type(x) is tuple or self.is_own(x))
            twin = self.leaf(x) if is_leaf else self._made(x)
            if twin is x:
                return x
            self.twins.setdefault(id(x), (x, twin))
        return self.twins[id(x)][1]

    def _made(self, x: Any) -> Any:
        if type(x) is tuple or (isinstance(x, tuple) and hasattr(x, "_fields")):
            return tuple.__new__(type(x), map(self.copied, x))
        if type(x) is MethodType:
            return MethodType(self.copied(x.__func__), self.copied(x.__self__))
        if type(x) is partial:
            keywords = {name: self.copied(value) for name, value in x.keywords.items()}
            return partial(self.copied(x.func), *self.copied(x.args), **keywords)
        if type(x) is FunctionType:
            return self._function(x) if "<locals>" in x.__code__.co_qualname else x
        is_wrapper = callable(x) and "__wrapped__" in getattr(x, "__dict__", ())  # as a transform is
        if not (is_wrapper or _is_mutable(x)):
            return x
        twin = CellType() if type(x) is CellType else copy.copy(x)
        if twin is not x and not isinstance(x, set | np.ndarray):
            self.twins[id(x)] = x, twin  # first, as it may hold itself
            for key, value in contents(x).items():
                if not is_wrapper or callable(value):
                    put(twin, key, self.copied(value))
        return twin

    def _function(self, x: FunctionType) -> FunctionType:
        cells, defaults = self.copied(x.__closure__), self.copied(x.__defaults__)
        twin = FunctionType(x.__code__, x.__globals__, x.__name__, defaults, cells)
        twin.__kwdefaults__ = self.copied(x.__kwdefaults__)
        vars(twin).update(vars(x))
        return twin
