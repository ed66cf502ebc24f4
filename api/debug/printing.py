"""`debug_print`, which prints when the program runs and not when it is traced."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..base.forms import Form, Items, Leaf, Static
from ..base.types import Array
from ..ir.ops import Print
from ..tracing import capture
from ..tracing.capture.state.session import session, spelled
from ..tracing.capture.state.text import quietly
from ..tracing.core.operands import value_of
from ..tracing.core.trace import here, thread
from ..tracing.core.traced import StandIn, Traced, plain, substitute
from ..tracing.core.trees import flatten, leaf_forms, map_tips, unflatten

_HINT = "call it before or after, where the arguments and the result are at hand"


def debug_print(*values: Any) -> None:
    """Print real values as `print` would: each time that this is reached, and once however it is transformed.

    >>> def f(x):
    ...     debug_print("x is", x, f"or about {x:.1f}")
    ...     return x * x
    >>> gf.Jit(gf.Grad(f))(1.25)
    x is 1.25 or about 1.2
    GradResult(value=1.5625, grads=2.5)
    """
    if thread.trace is None:
        return print(*substitute(values, _off_tape))
    trace, at, leaves, texts = session(), here(), list[Any](), list[str]()

    def written(tip: Leaf | Static, how: Any) -> Form:
        """What is no number is made text now, as it may hold traced values or change later."""
        if isinstance(tip, Leaf) or type(tip.value) in (type(None), bytes):
            return tip
        texts.append(str.__str__(quietly(lambda: capture.call(how, tip.value))))
        return Static(_Text(texts[-1]) if how is repr else texts[-1])

    forms = [flatten(x, leaves) for x in values]
    forms = [
        written(x, str) if type(x) is Static else map_tips(x, lambda tip: written(tip, repr)) for x in forms
    ]
    fields = {mark: field for mark, field in trace.described.items() if any(mark in text for text in texts)}
    form = Items(tuple, tuple(forms))
    kinds = [*(leaf.kind for leaf in leaf_forms(form)), *(x.kind for x, _ in fields.values())]
    specs, count = {mark: spec for mark, (_, spec) in fields.items()}, len(leaves)

    def run(*arrays: Array) -> tuple[()]:
        numbers = list(map(plain, arrays, kinds))
        line = " ".join(map(str, unflatten(form, iter(numbers))))
        for (mark, spec), x in zip(specs.items(), numbers[count:]):
            line = line.replace(mark, spelled(x, spec))
        print(line)
        return ()

    operands = [*map(value_of, leaves), *(x.read() for x, _ in fields.values())]
    trace.at = at
    trace.emit(Print(run, (), "gf.debug_print", _HINT, is_write=True), *operands)


@dataclass(frozen=True)
class _Text:
    """Shows as this inside a container."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _off_tape(x: Any) -> Any:
    return x.value if isinstance(x, StandIn) and not isinstance(x, Traced) else x
