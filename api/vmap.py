"""Mapping a function over a batch axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .base.errors import ErrorCode, Location, TransformError
from .base.forms import Form, Items, Kind, Leaf, Static
from .base.types import Extent, Length, Type
from .ir.program import Value
from .tracing.capture.state.snapshots import Moment
from .tracing.core.operands import as_array, extents_of, pairs_of
from .tracing.core.sizes import require_equal
from .tracing.core.trace import current, here, refusal
from .tracing.core.traced import stand_ins
from .tracing.core.trees import REGISTERED, flatten, frozen_in, leaf_forms, outlines, parts_of, unflatten
from .tracing.functions import Arguments, trace_call
from .transformed import Transformed
from .transformed.signatures import by_position
from .transforms.batching import batch
from .tree import flattened

Axes = int | Sequence[int | None] | None
_ONE_SIZE = "map arrays of one length, and give None in in_axes for the rest"


class Vmap(Transformed):
    """`f` applied to each example of a batch, with the results stacked.

    `in_axes` is the batch axis of every argument, or one for each, with None for an argument that all
    examples share. `out_axes` is where the batch goes in the results.

    >>> Vmap(lambda x, y: x * y, in_axes=(0, None))(np.array([1.0, 2.0]), 10.0)
    array([10., 20.])
    """

    def __init__(
        self, function: Callable[..., Any], in_axes: Axes = 0, out_axes: int | Sequence[int] = 0
    ) -> None:
        super().__init__(function)
        self._in_axes, self._out_axes = in_axes, out_axes
        ins, outs = (axes if isinstance(axes, tuple | list) else [axes] for axes in (in_axes, out_axes))
        given = [axis for axis in ins if axis is not None]
        if not given or not all(isinstance(axis, int | np.integer) for axis in [*given, *outs]):
            hint = "give an int, or an int or None for each argument, and map at least one"
            raise _mismatch(f"in_axes={in_axes!r} and out_axes={out_axes!r} do not name batch axes", hint)

    def _prepared(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """A mapped list would otherwise be a parameter for each of its numbers."""
        axes = self._in_axes if isinstance(self._in_axes, Sequence) else [self._in_axes] * len(args)
        mapped = {self._skipped + k for k, axis in enumerate(axes) if axis is not None}
        return tuple(
            np.array(x) if k in mapped and _is_numbers(x) and not stand_ins(x, []) else x
            for k, x in enumerate(args)
        )

    def _spelling(self, function: str) -> str:
        axes = {"in_axes": self._in_axes, "out_axes": self._out_axes}
        return f"({function}{''.join(f', {name}={x}' for name, x in axes.items() if x != 0)})"

    def _axes(self, positional: int, keywords: int) -> list[int | None]:
        """The batch axis of each argument."""
        if not isinstance(self._in_axes, Sequence):
            return [None] * self._skipped + [self._in_axes] * (positional - self._skipped + keywords)
        if len(self._in_axes) != positional - self._skipped:
            message = f"in_axes has {len(self._in_axes)} entries for {positional - self._skipped} arguments"
            raise _mismatch(message, "give one entry for each positional argument")
        return [*[None] * self._skipped, *self._in_axes, *[None] * keywords]

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        listed = [*[None] * self._skipped, *self._in_axes] if isinstance(self._in_axes, Sequence) else []
        needed = [k for k, axis in enumerate(listed) if axis is not None]
        args, kwargs, spelling = by_position(self._function, args, kwargs, len(listed), needed)
        axes = self._axes(len(args), len(kwargs))
        values = [x if axis is None else _as_batch(x) for x, axis in zip((*args, *kwargs.values()), axes)]
        arguments = Arguments.of(values[: len(args)], dict(zip(kwargs, values[len(args) :])))
        mapped, size = _mapped_leaves(arguments, axes)
        forms = arguments.leaf_forms
        before = Moment(self._function, *arguments.statics)
        examples = {k: _example(forms[k], axis) for k, axis in mapped.items()}
        call = trace_call(spelling.calling(self._function), arguments, examples, mapped, prints=True)
        if len(call.written) > len(call.written_leaves):
            message = "every example writes to an argument that is not mapped"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "map it, or write to a .copy()", call.returned_at)
        if what := before.changed():
            message = f"every example changes {what} from outside the call"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "return the new value instead", call.returned_at)
        batches = [_move(pairs_of(arguments.leaves[k]), axis, 0) for k, axis in mapped.items()]
        for k, x in enumerate(batches):
            require_equal(size, x.type.shape[0], partial(_sizes_differ, here()))
            batches[k] = current().broadcast(x, (size, *x.type.shape[1:]))
        block = batch(call.block, [True] * len(batches) + [False] * len(call.captures), size, prints=True)
        results = current().inline(block, [*batches, *call.captures])
        places = self._result_axes(call.result) + [mapped[k] for k in call.written_leaves]
        return call.finish([_move(result, 0, axis) for result, axis in zip(results, places)])

    def _result_axes(self, result: Form) -> list[int]:
        if any(frozen_in(part) for _, part in parts_of(result)):
            message = "an array of strings, dates or records cannot be stacked for each example"
            raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, "return numbers from the mapped function")
        if not isinstance(self._out_axes, Sequence):
            parts = [(result, self._out_axes)]
        elif isinstance(result, Items) and len(result.children) == len(self._out_axes):
            parts = list(zip(result.children, self._out_axes))
        else:
            raise _mismatch(f"out_axes={self._out_axes} does not fit the result", "give one for each result")
        axes = []
        for leaf, axis in ((leaf, axis) for form, axis in parts for leaf in leaf_forms(form)):
            if not -leaf.type.rank - 1 <= axis <= leaf.type.rank:
                raise _mismatch(f"a batch of {leaf.type} has no axis {axis}", "lower out_axes")
            axes.append(axis % (leaf.type.rank + 1))
        return axes


def _mismatch(message: str, hint: str) -> Exception:
    return refusal(ErrorCode.BATCH_MISMATCH, message, hint)


def _sizes_differ(at: Location, *sizes: int) -> Exception:
    return TransformError(
        ErrorCode.BATCH_MISMATCH, "batch sizes differ: {} and {}".format(*sizes), at, _ONE_SIZE
    )


def _is_numbers(x: Any) -> bool:
    return type(x) is list and all(
        isinstance(item, int | float | complex | np.number | np.bool_) for item in x
    )


def _as_batch(x: Any) -> Any:
    def is_nested(x: Any) -> bool:
        return _is_numbers(x) or (type(x) is list and all(map(is_nested, x)))

    if is_nested(x):
        return as_array(x)
    if isinstance(x, list) and type(x) not in REGISTERED and all(isinstance(item, np.ndarray) for item in x):
        hint = "use np.stack if the arrays are the examples, or a tuple to map each of them"
        raise _mismatch("a mapped list of arrays is ambiguous", hint)
    holds_arrays = isinstance(x, Mapping) and any(isinstance(item, np.ndarray) for item in x.values())
    is_collection = holds_arrays or (isinstance(x, Sequence) and not isinstance(x, str | bytes))
    if is_collection and isinstance(flatten(x, []), Static):
        hint = "make it an array or a dict if it holds the examples, or give None in in_axes if they share it"
        raise _mismatch(f"a {type(x).__name__} is no array or tree, so it cannot be mapped", hint)
    return x


def _mapped_leaves(arguments: Arguments, axes: Sequence[int | None]) -> tuple[dict[int, int], Extent]:
    """The batch axis of each mapped leaf, and the batch size."""
    mapped: dict[int, int] = {}
    sizes: dict[Extent, int] = {}
    for outline in (
        x for form, axis in zip(arguments.forms, axes) if axis is not None for x in outlines(form)
    ):
        outline.require_mappable()
    for form, axis in zip(arguments.forms, axes):
        for contents in filter(None, (frozen_in(part) for _, part in parts_of(form) if axis is not None)):
            hint = "map integer codes, as from np.unique(x, return_inverse=True), or give None in in_axes"
            raise refusal(
                ErrorCode.UNSUPPORTED_TYPE, f"an array of {contents.array.dtype} cannot be mapped", hint
            )
    for k, (owner, leaf) in enumerate(zip(arguments.owners, arguments.leaf_forms)):
        axis = axes[owner]
        if axis is not None:
            if not -leaf.type.rank <= axis < leaf.type.rank:
                hint = "give None in in_axes for an argument that all examples share"
                raise _mismatch(f"argument {owner} is {leaf.type}, which has no axis {axis} to map", hint)
            mapped[k] = axis % leaf.type.rank
            sizes.setdefault(leaf.type.shape[axis], owner)
    known = [size for size in sizes if not isinstance(size, Length)]
    if not sizes or len(known) > 1:
        found = ", ".join(f"{size} in argument {owner}" for size, owner in sizes.items())
        message = f"batch sizes differ: {found}" if sizes else "no mapped argument holds an array"
        raise _mismatch(message, _ONE_SIZE)
    return mapped, next(iter(known or sizes))


def _example(leaf: Leaf, axis: int) -> Leaf:
    shape = leaf.type.shape[:axis] + leaf.type.shape[axis + 1 :]
    return Leaf(Kind.ARRAY if shape else Kind.SCALAR, Type(leaf.type.dtype, shape))


def _move(value: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(value.type.rank) if axis != source]
    order.insert(destination, source)
    return current().transpose(value, order)


def unbatch(result: Any) -> list[Any]:
    """The list of per-example results in a result of Vmap, whose batch is on axis 0."""
    form, leaves = flattened(result)
    sizes = {extents_of(leaf)[:1] for leaf in leaves}
    if len(sizes) != 1 or () in sizes:
        raise _mismatch("unbatch needs arrays with one leading extent", "pass the result of a Vmap")
    return [unflatten(form, (leaf[k] for leaf in leaves)) for k in range(len(leaves[0]))]


def Pmap(function: Callable[..., Any], *args: Any, **kwargs: Any) -> NoReturn:
    """Reserved for mapping over devices."""
    hint = "use Jit(Vmap(f)), which already uses every core"
    raise refusal(ErrorCode.PMAP_UNIMPLEMENTED, "Pmap is reserved and not implemented", hint)
