"""pandas looks up the `@name` of a query in its caller's frame, which under tracing is not the user's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...core.registry import name_of, unsupported
from ..syntax.source import EVALUATING, mentioned


def with_variables(callee: Any, variables: Callable[[], dict[str, Any]]) -> Any:
    """A method `query` or `eval`. One of pandas' is handed the variables that its text mentions."""
    module = getattr(callee.func if isinstance(callee, partial) else callee, "__module__", None)
    is_pandas = str(module).startswith(("pandas.", "gradfuse.libraries.pandas."))
    return partial(callee, local_dict=variables()) if is_pandas else callee


def require_variables(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Before a method of that name is called on a table."""
    texts = [x for x in (*args, kwargs.get("expr")) if isinstance(x, str)] if name in EVALUATING else []
    for variable in mentioned(" ".join(texts)):
        if variable not in (kwargs.get("local_dict") or ()):
            hint = f'pass local_dict={{"{variable}": {variable}}}'
            raise unsupported(f"`@{variable}` in this {name}", hint)


def require_no_frame(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Before a call of a numeric library."""
    if (name := getattr(function, "__name__", "")) in EVALUATING and name_of(function).startswith("pandas"):
        if not hasattr(function, "__self__") and not {"local_dict", "global_dict"} <= kwargs.keys():
            raise unsupported(
                "pandas.eval, which reads the caller's variables,", "write the expression in Python"
            )
        require_variables(name, args, kwargs)
