"""Tracing a call to a closed block: as the root of a trace, or inside one for a transform to rewrite."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Items, Kind, Leaf, Static
from ..base.types import Array, most
from ..ir.complex.ops import paired, unpaired
from ..ir.complex.roots import with_checks
from ..ir.complex.splitting import split
from ..ir.effects import effects_in, not_once
from ..ir.ops import Print
from ..ir.program import Block, Const, Value, Var
from . import capture
from .capture.control.raising import has_acted
from .capture.state import generators
from .capture.state.snapshots import reachable
from .capture.writes import ending
from .core.operands import extents_of, pairs_of, value_of
from .core.storage import Cell, Layout, View, undo
from .core.trace import Scope, current, here, refusal
from .core.traced import TracedArray, cannot_write, wrap, wrap_as
from .core.trees import Kept, Subclasses, flatten, leaf_forms, map_tips, tips, unflatten
from .varying import input_leaves, overlaps_itself, with_stored


class Arguments(NamedTuple):
    """The arguments of a call, taken apart: the positional ones, then those passed by keyword."""

    forms: tuple[Form, ...]
    keywords: tuple[str, ...]
    leaves: list[Any]
    trees: tuple[Any, ...] = ()  # as they were passed
    kept: Kept = None  # which containers were not taken apart

    @staticmethod
    def of(
        args: Sequence[Any],
        kwargs: dict[str, Any],
        subclasses: Subclasses = Subclasses.TRY,
        kept: Kept = None,
    ) -> Arguments:
        leaves: list[Any] = []
        trees = (*args, *kwargs.values())
        forms = tuple([flatten(arg, leaves, subclasses, 0, kept) for arg in trees])
        return Arguments(forms, tuple(kwargs), leaves, trees, kept)

    @staticmethod
    def passed(args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """For an inner function that runs once, and so may change the containers that are the caller's."""
        return Arguments.of(args, kwargs, kept=ending.is_passed)

    def with_handles(self, which: Callable[[Any], bool] = generators.is_generator) -> Arguments:
        """With each random generator as a run-time value. See Note [Generators]."""
        form, leaves = generators.with_handles(Items(tuple, self.forms), self.leaves, which)
        assert isinstance(form, Items)
        return self if leaves is self.leaves else self._replace(forms=form.children, leaves=leaves)

    @property
    def leaf_forms(self) -> list[Leaf]:
        return leaf_forms(Items(tuple, self.forms))

    @property
    def statics(self) -> list[Any]:
        return [tip.value for form in self.forms for tip in tips(form) if isinstance(tip, Static)]

    @property
    def owners(self) -> list[int]:
        """For each leaf, the position of the argument that it is part of."""
        return [position for position, form in enumerate(self.forms) for _ in leaf_forms(form)]

    def rebuild(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        values = unflatten(Items(tuple, self.forms), iter(leaves))
        split = len(values) - len(self.keywords)
        return values[:split], dict(zip(self.keywords, values[split:]))


@dataclass(frozen=True)
class TracedCall:
    """A call as a function of IR values.

    The block's parameters are the varied leaves, then `captures`: whatever else it read of the enclosing
    trace. Its results are the leaves of `result`, then the new contents of each array in `written`, then
    those of the cells that `stored` values have.
    """

    block: Block
    varied: list[Any]  # the caller's leaves that the first parameters stand for
    captures: tuple[Var, ...]
    result: Form
    written: list[TracedArray]  # the caller's arrays
    written_leaves: list[int]  # the numbers of the varied leaves among them, which come first
    returned_at: Location
    stored: ending.Stored | None = None

    def operands(self) -> list[Value]:
        """What to pass for the block's parameters to repeat the call as it was made."""
        return [*map(pairs_of, self.varied), *self.captures]

    def finish(self, results: Sequence[Value]) -> Any:
        """Given values for the block's results, write to the caller's arrays and return the Python result."""
        leaves = leaf_forms(self.result)
        count = len(leaves) + len(self.written)
        for k, (array, value) in enumerate(zip(self.written, results[len(leaves) : count], strict=True)):
            value = unpaired(current(), value, array.ir_type)
            is_repeated = k >= len(self.written_leaves) and array.cell.home  # by the function's own effects
            array.cell.hold(value) if is_repeated else array.write(value)
        outputs = list(map(wrap_as, results, leaves))
        return unflatten(
            self.result, iter(self.stored.revived(results[count:], outputs) if self.stored else outputs)
        )


def trace_call(
    function: Callable[..., Any],
    arguments: Arguments,
    varied: dict[int, Leaf],
    axes: dict[int, int] | None = None,
    once: bool = False,
    prints: bool = False,
) -> TracedCall:
    """Trace a call inside the current trace, leaving nothing in it.

    The leaves numbered in `varied` become parameters of the forms given there. The rest stay as they are.
    A parameter that stands for one slice of its leaf has the sliced axis in `axes`. Only a caller that runs
    the block `once`, where the call stands, may have effects in it: see Note [Effects]. One that `prints`
    may have those alone.
    """
    params = [Var(leaf.type) for leaf in varied.values()]
    trace = current()
    trace.repeating += not once
    try:
        call = _trace_call(function, arguments, varied, params, axes or {}, once=once)
    finally:
        trace.repeating -= not once
    for stmt in () if once else effects_in(call.block):
        if prints and isinstance(stmt.op, Print):
            continue
        error = not_once(stmt, "under Vmap" if axes else "inside a solver or a Custom function")
        raise refusal(error.code, error.message, error.hint, error.location)
    return call


def trace_root(
    function: Callable[..., Any], arguments: Arguments, params: Sequence[Var], constants: Collection[int]
) -> TracedCall:
    """Trace the outermost call. Each leaf has a parameter, which those numbered in `constants` do not use."""
    return _trace_call(function, arguments, dict(enumerate(arguments.leaf_forms)), params, None, constants)


def _trace_call(
    function: Callable[..., Any],
    arguments: Arguments,
    varied: dict[int, Leaf],
    params: Sequence[Var],
    axes: dict[int, int] | None = None,
    constants: Collection[int] = (),
    once: bool = True,
) -> TracedCall:
    """`axes` is None for the root of a trace, whose arrays may be taken for constants."""
    trace, leaves = current(), list(arguments.leaves)
    starts = [Const.of(leaves[k]) if k in constants else param for k, param in zip(varied, params)]
    with trace.apart(), trace.inside(Scope()) as scope:
        try:
            for (position, leaf), start in zip(varied.items(), starts):
                trace.examples[start] = leaves[position], (axes or {}).get(position)
                leaves[position] = wrap(start, leaf.kind)
                if axes is None:
                    leaves[position].cell.given = True
                    if position in constants:  # NumPy gets copies, and no call checks the layout
                        leaves[position].cell.layout = Layout.UNKNOWN if leaf.type.rank > 1 else Layout.GAPPED
                elif isinstance(leaves[position], TracedArray):
                    _lay_out(leaves[position].cell, arguments.leaves[position], axes.get(position, 0))
                    leaves[position].cell.source = arguments.leaves[position]
            args, kwargs = arguments.rebuild(leaves)
            cells = {leaves[k].cell: param for k, param in zip(varied, params)}
            ending.note_arguments(arguments.trees, (*args, *kwargs.values()), cells, axes is None)
            failure = None
            try:
                returned, at = capture.enter(function, args, kwargs)
            except Exception as error:  # the writes that came before it must still happen
                if trace.failure or isinstance(error, TransformError) or not (once and has_acted(scope)):
                    raise
                returned, at, failure = None, here(), error
                if axes is None:
                    ending.defer(error, at)
            if trace.failure:
                raise trace.failure
            readings = (
                Arguments.of(args, kwargs, how, arguments.kept) for how in (Subclasses.TRY, Subclasses.KEEP)
            )
            if axes is None:
                readings = (reading.with_handles(generators.is_own) for reading in readings)
            with ending.tables_as_given() if axes is None else nullcontext():
                is_unchanged = any(_same(after, arguments, leaves) for after in readings)
            if not is_unchanged:
                message = "the function changes a container it was given"
                hint = "return the new value instead; read a key that a defaultdict may lack with .get"
                raise refusal(ErrorCode.SIDE_EFFECT, message, hint, at)
            trace.at = at
            outputs: list[Any] = []
            result = flatten(returned, outputs)
            if axes is None:
                result, outputs = generators.with_handles(result, outputs, generators.is_own)
            result = with_stored(result, outputs) if axes is None else result
            results = [value_of(output) for output in outputs]
            changed = [k for k, start in zip(varied, starts) if leaves[k].cell.contents is not start]
            passed = {x.cell for k, x in enumerate(leaves) if k not in varied and isinstance(x, TracedArray)}
            shared = [cell for cell in scope.overwritten if isinstance(cell.contents, Var | Const)]
            _require_certain(scope, shared)
            if axes is None:  # effects have written to these
                shared = [cell for cell in shared if not cell.home]
            if not all(cell in passed or cell.home for cell in shared):
                message = "the function changes an array that it captured"
                hint = "pass the array as an argument, or return the new value"
                raise refusal(ErrorCode.SIDE_EFFECT, message, hint, at)
            results += [cell.value for cell in [*(leaves[k].cell for k in changed), *shared]]
            stored = ending.Stored(scope, outputs, once and axes is not None)
            results += [cell.value for cell in stored.cells]
        finally:
            undo(scope)
    copied = [arguments.leaves[k] for k in changed]
    _require_apart(copied, shared, arguments, varied, at)
    written = copied + [TracedArray(Kind.ARRAY, cell) for cell in shared]
    inner = Block((*params, *(input_leaves() if axes is None else ())), tuple(scope.stmts), tuple(results))
    _require_uncaptured(copied, function, arguments, inner.captures, at)
    closed, captures = closed_over(inner)
    trace.at = here()
    sources = [arguments.leaves[k] for k in varied]
    call = TracedCall(closed, sources, captures, result, written, changed, at, stored)
    if failure and axes is not None:
        call.finish(trace.inline(call.block, call.operands()))
        raise failure
    return call


def closed_over(block: Block) -> tuple[Block, tuple[Var, ...]]:
    """The block as a function in real arithmetic, and what to pass for its captures. See Note [Pairs]."""
    closed, trace = block.closed(), current()
    if trace.roots and closed.has_complex:
        closed = with_checks(closed, trace.roots)
    own = [Var(x.type.paired) if x.type.is_complex else x for x in block.params]
    captures: Any = tuple(paired(trace, x) for x in closed.params[len(own) :])
    return split(closed, [*own, *captures]), captures


def _lay_out(cell: Cell, x: Any, axis: int) -> None:
    """Give a parameter the layout of the caller's array, or of its slices along an axis."""
    if isinstance(x, TracedArray):
        cell.layout = x.layout
        cell.given = any(other.given for other in [x.cell, *x.cell.twins])
    elif isinstance(x, np.ndarray):
        cell.layout = Layout.of(x)
    else:
        return
    if math.prod(map(most, extents_of(x)[:axis])) > 1:
        cell.layout = max(cell.layout, Layout.GAPPED)


def _require_certain(scope: Scope, shared: list[Cell]) -> None:
    """Refuse a write that may have reached a caller's array, unless repeating `shared` leaves that stale."""
    for cell in scope.overwritten:
        if not any(cell.may_share(other) for other in shared):
            _ = cell.value


def _same(after: Arguments, before: Arguments, leaves: Sequence[Any]) -> bool:
    def outline(arguments: Arguments) -> Form:
        return map_tips(Items(tuple, arguments.forms), lambda tip: tip if isinstance(tip, Static) else _ANY)

    is_alike = after.keywords == before.keywords and outline(after) == outline(before)
    return is_alike and all(map(operator.is_, after.leaves, leaves))


_ANY = Static(...)


def _require_apart(
    copied: list[Any], shared: list[Cell], arguments: Arguments, varied: dict[int, Leaf], at: Location
) -> None:
    """A parameter is a copy, so it would miss a write to an argument that it shares memory with."""
    arrays = [(k, x) for k, x in enumerate(arguments.leaves) if isinstance(x, TracedArray)]
    traced = [x for x in copied if isinstance(x, TracedArray)]
    overlaps = [sum(x.cell.may_share(y.cell) for _, y in arrays) > 1 for x in traced]
    overlaps += [cell.may_share(y.cell) for cell in shared for k, y in arrays if k in varied]
    if any(overlaps):
        raise overlapping(at)
    steps = [step for x in traced for step in x.path]
    if any(isinstance(step, View) and not step.window.is_injective for step in steps):
        raise _overlapping_itself(at)
    if current().scope is not current().root:
        for array in copied:
            if not isinstance(array, TracedArray):
                raise cannot_write(array)


def _require_uncaptured(
    copied: list[Any], function: Any, arguments: Arguments, read: Sequence[Var], at: Location
) -> None:
    """Likewise for an array that the function has by another way, such as its closure, and may have read."""
    if cells := [x.cell for x in copied if isinstance(x, TracedArray)]:
        for x in reachable([function, *arguments.statics]):
            is_shared = isinstance(x, TracedArray) and any(map(x.cell.may_share, cells))
            if is_shared and (type(x.cell.contents) is Const or x.cell.contents in read):
                raise overlapping(at)


def overlapping(at: Location | None = None) -> Exception:
    message = "the function writes to an argument that overlaps another array it uses"
    return refusal(ErrorCode.SIDE_EFFECT, message, "pass a .copy() of one of them", at)


def _overlapping_itself(at: Location | None = None) -> Exception:
    message = "the function writes to an argument whose entries overlap one another in memory"
    return refusal(ErrorCode.SIDE_EFFECT, message, "pass a .copy(), or the array that it is a view of", at)


def require_unshared(target: Array, arrays: Sequence[Array]) -> None:
    """Refuse a write to one of these arrays if it could show in another, or in a second entry of its own."""
    if sum(np.shares_memory(target, array) for array in arrays) > 1:
        raise overlapping()
    if overlaps_itself(target):
        raise _overlapping_itself()
