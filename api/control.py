"""Control flow spelled as calls, for functions whose source text gradfuse cannot read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .base.errors import ErrorCode
from .base.forms import Form, Static
from .tracing.capture import hooks
from .tracing.capture.control.list_arrays import column
from .tracing.capture.control.sequences import MAKERS
from .tracing.core.operands import shape_of
from .tracing.core.sizes import integer, require
from .tracing.core.trace import refusal, thread
from .tracing.core.traced import substitute
from .tracing.core.trees import flatten, leaf_forms, map_tips, unflatten
from .tree import flattened


def cond(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands) if condition else if_false(*operands)`.

    >>> cond(2.0 > 0, lambda x: x, lambda x: -x, 2.0)
    2.0
    """
    if thread.trace is None:
        return (if_true if condition else if_false)(*operands)
    flag = hooks.truth(condition)
    return hooks.choose(flag, lambda: hooks.call(if_true, *operands), lambda: hooks.call(if_false, *operands))


def while_loop(condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """The state after `while condition(state): state = step(state)`.

    >>> while_loop(lambda x: x < 10, lambda x: 2 * x, 1.0)
    16.0
    """
    if thread.trace is None:
        while condition(state):
            state = step(state)
        return state

    def trip() -> None:
        nonlocal state
        state = hooks.call(step, _usable(state))

    hooks.while_loop(lambda: hooks.truth(hooks.call(condition, _usable(state))), trip, None)
    return _usable(state)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any = None, length: Any = None) -> Any:
    """`(state, ys)` after `state, y = step(state, x)` for each row `x` of `xs`, with the `y` stacked.

    `xs` and `y` may be trees, or None. Without `xs`, give the number of steps as `length`.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))[1]
    array([0., 1., 3.])
    """
    form, inputs = flattened(xs)
    sizes = [(*shape_of(x), 0)[0] for x in inputs] + ([] if length is None else [integer(length)])
    message = "scan needs one number of steps, at least 1, and was given the leading extents {}"
    for size in sizes or [0]:
        if (is_usable := (size > 0) & (size == [*sizes, 0][0])) is False:
            raise refusal(
                ErrorCode.SHAPE_MISMATCH, message.format(sizes), "pass arrays of one length, or `length`"
            )
        require(is_usable, ValueError, message, size)
    outputs: list[tuple[Any, ...]] = []
    seen = _Seen()

    def trip(index: Any) -> None:
        nonlocal state
        x = unflatten(form, (hooks.load(leaf)[index] if thread.trace else leaf[index] for leaf in inputs))
        state, y = hooks.call(step, _usable(state), x)
        leaves: list[Any] = []
        seen.note(flatten(y, leaves))
        outputs.append(tuple(leaves))

    count = sizes[0]
    if thread.trace is None:
        for index in range(count):
            trip(index)
        stacks = [np.stack(column) for column in zip(*outputs)]
    else:
        hooks.for_loop(MAKERS[id(range)](count), trip, None)
        stacks = [column(outputs, k) for k in range(len(leaf_forms(seen.form)))]
    return _usable(state), unflatten(seen.form, iter(stacks))


class _Seen:
    """The form of a step's output. Only the user's objects are carried through loops, so this is not."""

    form: Form

    def note(self, form: Form) -> None:
        if hasattr(self, "form") and form != self.form and _structure(form) != _structure(self.form):
            message = "the steps of scan return `y` of different structures"
            raise refusal(ErrorCode.SHAPE_MISMATCH, message, "return the same tree, keys in one order")
        self.form = form


def _structure(form: Form) -> Form:
    return map_tips(form, lambda tip: tip if isinstance(tip, Static) else Static(...))


def _usable(state: Any) -> Any:
    if thread.trace is not None:
        substitute(state, hooks.load)
    return state
