"""`debug_print`, which prints when the program runs and not when it is traced."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..base.errors import ErrorCode
from ..base.forms import Form, Items, Leaf, Registered, Static
from ..base.types import Array
from ..ir.ops import Print
from ..tracing import capture
from ..tracing.capture.state.session import session
from ..tracing.capture.state.text import fields_in, filled, quietly
from ..tracing.core.operands import value_of
from ..tracing.core.trace import here, refusal, thread
from ..tracing.core.traced import StandIn, Traced, plain, substitute
from ..tracing.core.trees import flatten, leaf_forms, tips, unflatten
from ..tracing.policy.code import is_users

_HINT = "call it before or after, where the arguments and the result are at hand"


def debug_print(*values: Any, sep: str | None = " ", end: str | None = "\n", flush: bool = False) -> None:
    """Print real values as `print` would: each time that this is reached, and once however it is transformed.

    >>> def f(x):
    ...     debug_print("x is", x, f"or about {x:.1f}")
    ...     return x * x
    >>> gf.Jit(gf.Grad(f))(1.25)
    x is 1.25 or about 1.2
    GradResult(value=1.5625, grads=2.5)
    """
    if thread.trace is None:
        return print(*substitute(values, _off_tape), sep=sep, end=end, flush=flush)
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    trace, at, leaves = session(), here(), list[Any]()
    form = Items(tuple, tuple(_written(flatten(x, leaves), str) for x in (*values, sep, end)))
    fields = _fields_in(form)
    shown = {mark: x for mark, (x, _) in fields.items() if x is not None}
    kinds = [*(leaf.kind for leaf in leaf_forms(form)), *(x.kind for x in shown.values())]
    specs, marks, flush = {mark: spec for mark, (_, spec) in fields.items()}, list(shown), bool(flush)

    def run(*arrays: Array) -> tuple[()]:
        numbers = map(plain, arrays, kinds)
        *parts, sep, end = unflatten(form, numbers)
        print(filled(sep.join(map(str, parts)) + end, specs, dict(zip(marks, numbers))), end="", flush=flush)
        return ()

    operands = [*map(value_of, leaves), *(x.read() for x in shown.values())]
    trace.at = at
    trace.emit(Print(run, (), "gf.debug_print", _HINT, is_write=True), *operands)


@dataclass(frozen=True)
class _Text:
    """Shows as this inside a container."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _written(form: Form, how: Any) -> Form:
    """What is no number is made text now, as it may hold traced values or change later."""
    cls = getattr(form, "cls", dict)
    if isinstance(form, Leaf | Registered) or is_users(cls.__repr__) or is_users(cls.__str__):
        return form  # the user's own method must see the real fields
    if not isinstance(form, Static):
        return replace(form, children=tuple(_written(child, repr) for child in form.children))
    text = str.__str__(quietly(lambda: capture.call(how, form.value)))
    return Static(_Text(text) if how is repr else text)


def _fields_in(form: Form) -> dict[str, tuple[Any, Any]]:
    values = (tip.value for tip in tips(form) if isinstance(tip, Static))
    texts = (x.text if isinstance(x, _Text) else x for x in values if isinstance(x, str | _Text))
    fields, are_all = fields_in(texts)
    if not are_all:
        message = "this text is made of a traced table or matrix, or was changed after it was made"
        raise refusal(ErrorCode.UNSUPPORTED_OP, message, "give gf.debug_print the value itself")
    return fields


def _off_tape(x: Any) -> Any:
    return x.value if isinstance(x, StandIn) and not isinstance(x, Traced) else x
