"""Running a call on the real values of variables, and noting it on their tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import ErrorCode
from ..tracing.core.registry import name_of
from ..tracing.core.trace import here, refusal
from ..tracing.core.traced import cannot_write, unboxed
from ..tracing.core.trees import flatten, unflatten
from ..tracing.functions import Arguments, require_unshared
from ..transformed import debugger
from ..transformed.function import Transformed
from ..tree import leaves as leaves_of
from .pullbacks import PullbackPlan, is_composite, plan_for, plans
from .steps import CallStep, TapeNode
from .variable import Recorder, Variable

_LEAVES = {Variable, np.ndarray, float, int, bool, np.float64, np.float32, np.int64, np.bool_}
_LIKE = (np.zeros_like, np.ones_like, np.empty_like)  # these read no entry
_REREADING = (np.ndarray.view, np.ndarray.getfield)  # their integers are a float's very bits
# NumPy's results may be real, or in another order, where those that we differentiate are not.
_AS_TRACED = {id(f): Transformed(f) for f in (np.linalg.eig, np.linalg.eigvals, np.roots, np.poly)}


class _TapedArguments:
    """A call's arguments taken apart. Most calls take only numbers and arrays, and skip the tree walk."""

    __slots__ = ("callee", "fixed", "key", "leaves", "sources", "tree", "values")

    def __init__(self, tape: Recorder, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_flat = not kwargs and _LEAVES.issuperset(map(type, args)) and not any(map(_is_no_leaf, args))
        tree = None if is_flat else Arguments.of(*unboxed((args, kwargs)))
        self.callee, self.tree = callee, tree
        self.leaves: Sequence[Any] = tree.leaves if tree else args
        self.values: list[Any] = []
        self.sources: list[TapeNode] = []
        self.fixed: list[int] = []  # the leaves that the plan is specialised on
        key: list[Any] = [callee, tree and (tree.forms, tree.keywords)]
        part: object
        for x in self.leaves:
            if type(x) is Variable:
                x._require_on(tape)
                node = x._current()
                self.sources.append(node)
                x, part = node.value, node.signature
            elif isinstance(x, np.ndarray):  # copied, as the caller may yet change it
                x, part = np.array(x, x.dtype.newbyteorder("=")), (None, x.dtype, x.shape)
            elif _shapes_the_call(callee, x):
                self.fixed.append(len(self.values))
                part = (None, type(x), x)
            else:
                part = (None, type(x))
            self.values.append(x)
            key.append(part)
        self.key = tuple(key)

    def run(self, values: Sequence[Any]) -> Any:
        return (
            _invoke(self.callee, *self.tree.rebuild(values))
            if self.tree
            else _invoke(self.callee, values, {})
        )

    def planned(self) -> PullbackPlan:
        arguments = self.tree or Arguments.of(self.leaves, {})
        return plan_for(self.key, self.callee, arguments, self.values, self.fixed)

    def require_apart(self, written: Sequence[int]) -> None:
        """A function wrote to a copy of an argument, which another argument would not have shown."""
        arrays = [value for x, value in zip(self.leaves, self.values) if isinstance(x, Variable)]
        for k in written:
            require_unshared(self.values[k], arrays)

    def link_view(self, result: Variable, position: int, values: Sequence[Any]) -> None:
        """If a result shares memory with a variable among the arguments, make it a view of that one."""
        for k, (x, value) in enumerate(zip(self.leaves, values)):
            if type(x) is Variable and np.may_share_memory(result._node.value, value):
                take: Callable[[Any], Any] = partial(self._view_again, k, position)
                if is_composite(self.callee) or result.dtype != x.dtype:  # as from `.real`
                    take = partial(_stale_view, self.callee)
                elif result._node.value is value:  # as from `astype`, which must not be applied to positions
                    take = np.asarray
                result._become_view(x, take)
                return

    def _view_again(self, k: int, position: int, array: Any) -> Any:
        return leaves_of(self.run([*self.values[:k], array, *self.values[k + 1 :]]))[position]


def _is_no_leaf(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind not in "biufc"


def _stale_view(callee: Any, _: Any) -> Any:
    message = f"{callee!r} returned a view, and a tape cannot follow a write to that memory"
    raise refusal(ErrorCode.SIDE_EFFECT, message, "take a .copy() of the view")


def _shapes_the_call(callee: Any, number: Any) -> bool:
    """Whether a plain number is an axis, a size or a small exponent, rather than data."""
    if type(callee) is np.ufunc:
        return callee is np.power and number in (-2, -1, -0.5, 0.5, 2, 3, 4)
    return type(number) in (int, bool) and not is_composite(callee)


def record(
    tape: Recorder,
    callee: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    plan: PullbackPlan | None = None,
) -> Any:
    """Run a call on real values, and note it on the tape. One that may write to them gets copies."""
    callee = _AS_TRACED.get(id(callee), callee)
    steps, call = tape._recording(), _TapedArguments(tape, callee, args, kwargs)
    plan, is_ufunc = plan or plans.get(call.key), type(callee) is np.ufunc
    plan = plan if plan and plan.holds(call.values) else None
    only_reads = (is_ufunc and not kwargs) or (plan and not plan.written)
    values = call.values if only_reads else list(map(_copied, call.values))
    result = call.run(values)
    outputs: list[Any] = [result] if type(result) in _LEAVES else []
    form = None if outputs else flatten(result, outputs)
    for y in outputs:
        if not _is_float(y):
            _require_flat(callee, y)
    if plan is None:
        if outputs and not any(map(_is_float, outputs)) and not is_composite(callee):
            return result  # a comparison or a count needs no derivative, and so may be any function
        plan = call.planned()
        if values is not call.values and not plan.written and plan.is_library and _has_gaps(call.values):
            return record(tape, callee, args, kwargs, plan)  # a copy may give a view where they do not
    nodes = [TapeNode(y if _is_float(y) else _copied(y)) for y in outputs]
    made = [Variable(tape, node) if _is_float(y) else y for node, y in zip(nodes, outputs)]
    nodes += [TapeNode(values[k]) for k in plan.written]
    steps.append(CallStep(plan, call.values, call.sources, nodes, here() if debugger.get() else None))
    if plan.written and is_composite(callee):
        call.require_apart(plan.written)
    for k, node in zip(plan.written, nodes[len(outputs) :]):
        if not isinstance(call.leaves[k], Variable):
            raise cannot_write(call.leaves[k])
        call.leaves[k][...] = Variable(tape, node)
    for position, y in enumerate(() if is_ufunc else made):
        if type(y) is Variable and type(y._node.value) is np.ndarray:
            call.link_view(y, position, values)
    return made[0] if form is None else unflatten(form, iter(made))


def _require_flat(callee: Any, result: Any) -> None:
    """A result that is no float leaves the tape. That is right for a count or a flag, whose slope is zero."""
    is_other = type(result) is np.ndarray and result.dtype.kind not in "biu"
    if callee in _REREADING or (is_other and callee not in _LIKE):
        message = f"{name_of(callee)} gives values of {result.dtype}, which a tape cannot follow"
        hint = "compute with floats; if no gradient should pass this way, call it on x.value"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def _is_float(x: Any) -> bool:
    return type(x) in (float, complex) or (type(x) not in (int, bool) and x.dtype.kind in "fc")


def _has_gaps(values: Sequence[Any]) -> bool:
    return any(isinstance(x, np.ndarray) and not x.flags.forc for x in values)


def _copied(x: Any) -> Any:
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


def _invoke(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call on plain values. An ndarray's method or property is also a scalar's."""
    if getattr(callee, "__objclass__", None) is not np.ndarray:
        return callee(*args, **kwargs)
    member = getattr(np.array(args[0])[()] if type(args[0]) in (float, complex) else args[0], callee.__name__)
    return member(*args[1:], **kwargs) if callable(callee) else member
