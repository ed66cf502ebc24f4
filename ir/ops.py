"""The ops that move, combine and check entries, and control flow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..base.types import (
    BOOL,
    FLAG,
    GROWING,
    INDEX,
    INT64,
    MAX_RANK,
    Array,
    DType,
    Extent,
    Shape,
    Type,
    is_static,
)
from .elementwise import PRIMITIVES, Elementwise
from .intervals import limits
from .program import Block, Op, Stmt, require
from .window import Window

# The associative and commutative primitives that Reduce, Scan and Write combine entries with.
COMBINERS = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
_LARGEST_TOTAL = 256  # entries; a larger one has enough work for vectors in each step
ENDLESS = 2**63 - 1  # the count of a loop that only its flag stops


def identity(combine: str, dtype: DType) -> Any:
    """The number that `combine` ignores."""
    if combine in ("maximum", "minimum"):
        top = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
        low, high = (-top, top) if dtype.kind in "fc" else limits(dtype)
        return dtype.type(low if combine == "maximum" else high)
    return ~dtype.type(0) if combine == "bitwise_and" else dtype.type(combine == "multiply")


def is_accumulation(stmt: Stmt) -> bool:
    """Whether a statement combines two small values, and a run of its kind may do so in any order."""
    if not (isinstance(stmt.op, Elementwise) and stmt.op.name in COMBINERS):
        return False
    if stmt.results[0].type.size > _LARGEST_TOTAL:
        return False
    is_exact = not stmt.results[0].type.is_float or stmt.op.name in ("maximum", "minimum")
    return is_exact or (stmt.derived and stmt.op.name == "add")


def _require_combiner(op: Op, combine: str, x: Type) -> None:
    require(combine in COMBINERS and x.dtype.kind in PRIMITIVES[combine].kinds, op, x)


@lru_cache(maxsize=1024)  # each pass that copies a statement asks again
def _require_window(window: Window, base: Type, *indices: Type) -> None:
    require(len(window.coordinates) == base.rank and len(indices) == window.index_count, window, base)
    for index in indices:
        require(index in (INDEX, Type(INT64, window.shape)), window, *indices)
    if base.is_growing:
        require(not window.coordinates[0].indexed or indices[0] == INDEX, window, base)
    for coordinate, extent in zip(window.coordinates, base.shape):
        if not coordinate.indexed and 0 not in window.shape and window.is_static(coordinate, extent):
            low, high = window.reach(coordinate)
            require(low >= 0 and high < extent, window, "leaves", base)


@dataclass(frozen=True)
class Iota(Op):
    """`np.arange(size)`."""

    size: Extent

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        return (Type(INT64, (self.size,)),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.arange(self.size, dtype=INT64),)

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        return Iota(*change((self.size,)))


@dataclass(frozen=True)
class Reshape(Op):
    """The same entries in C order under another shape. Run-time lengths are trusted to fit."""

    shape: Shape

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (x,) = operands
        both = x.shape + self.shape
        fits = not is_static(both) or x.size == math.prod(self.shape)
        require(fits and GROWING not in both, self, x, self.shape)
        return (Type(x.dtype, self.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.array(operands[0], order="C").reshape(self.shape),)

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        return Reshape(change(self.shape))


def _indexable(base: Array, positions: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
    """NumPy takes one index array fewer than it allows axes. Of so many axes, one has length 1."""
    if base.ndim < MAX_RANK:
        return base, positions
    axis = base.shape.index(1)
    return base.squeeze(axis), positions[:axis] + positions[axis + 1 :]


@dataclass(frozen=True)
class Read(Op):
    """(base, *indices): the entries that a window shows. See Note [Windows]."""

    window: Window

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        base, *indices = operands
        _require_window(self.window, base, *indices)
        return (Type(base.dtype, self.window.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        (base, *indices), window = operands, self.window
        if 0 in window.shape:
            return (np.zeros(window.shape, base.dtype),)
        if any(index.ndim for index in indices):
            source, where = _indexable(base, window.positions(indices))
            return (source[where],)
        view, still = window.strided(base, indices), window.still_axes
        if not still:
            return (view.copy(),)
        distinct = view[tuple(slice(1 if axis in still else None) for axis in range(view.ndim))]
        return (np.broadcast_to(distinct.copy(), window.shape),)

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        return Read(Window.of(change(self.window.shape), self.window.coordinates))

    def __str__(self) -> str:
        return f"read{self.window}"


@dataclass(frozen=True)
class Write(Op):
    """(base, update, *indices): base with a window replaced by the update, or combined with it.

    Positions are written in C order, so of repeated plain writes to one entry the last stays.
    """

    window: Window
    combine: str | None = None

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        base, update, *indices = operands
        _require_window(self.window, base, *indices)
        require(update == Type(base.dtype, self.window.shape), self, base, update)
        if self.combine:
            _require_combiner(self, self.combine, base)
            require(self.combine == "add" or not base.is_complex, self, base)
        return (base,)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (self.in_place(np.array(operands[0]), *operands[1:]),)

    def in_place(self, base: Array, update: Array, *indices: Array) -> Array:
        ufunc = getattr(np, self.combine) if self.combine else None
        if update.size == 0:
            return base
        if self.window.is_injective and not any(index.ndim for index in indices):
            view = self.window.strided(base, indices)
            view[...] = ufunc(view, update) if ufunc else update
            return base
        positions = tuple(position.ravel() for position in self.window.positions(indices))
        target, where = (
            _indexable(base, positions) if base.ndim else (base[None], (np.zeros(update.size, INT64),))
        )
        if ufunc:
            ufunc.at(target, where, update.ravel())
        else:
            target[where] = update.ravel()
        return base

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        return Write(Window.of(change(self.window.shape), self.window.coordinates), self.combine)

    def __str__(self) -> str:
        return f"write{self.window}" + (f" {self.combine}" if self.combine else "")


_LONGEST_PLAIN_SUM = 128  # NumPy's own block


@dataclass(frozen=True)
class Reduce(Op):
    """Combine along sorted `axes`, which disappear. No entries give the combiner's identity."""

    combine: str
    axes: tuple[int, ...]

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (x,) = operands
        _require_combiner(self, self.combine, x)
        require(self.axes == tuple(axis for axis in range(x.rank) if axis in self.axes), self, x)
        return (Type(x.dtype, tuple(n for axis, n in enumerate(x.shape) if axis not in self.axes)),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        (x,) = operands
        count = math.prod(x.shape[axis] for axis in self.axes)
        if self.combine == "add" and x.dtype.kind == "f" and count > _LONGEST_PLAIN_SUM:
            # NumPy sums pairwise only along memory, and a batch axis may lie between the summed ones.
            rows = np.moveaxis(x, self.axes, range(-len(self.axes), 0))
            return (np.ascontiguousarray(rows).reshape(*rows.shape[: -len(self.axes)], count).sum(-1),)
        return (
            getattr(np, self.combine).reduce(x, self.axes, x.dtype, initial=identity(self.combine, x.dtype)),
        )

    def __str__(self) -> str:
        return f"reduce {self.combine}{list(self.axes)}"


@dataclass(frozen=True)
class Scan(Op):
    """The running combination along an axis, as `np.cumsum` for "add"."""

    combine: str
    axis: int

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (x,) = operands
        _require_combiner(self, self.combine, x)
        require(0 <= self.axis < x.rank, self, x)
        return (x,)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        (x,) = operands
        return (getattr(np, self.combine).accumulate(x, self.axis, x.dtype),)

    def __str__(self) -> str:
        return f"scan {self.combine}[{self.axis}]"


@dataclass(frozen=True)
class Contract(Op):
    """A two-operand einsum. Each label stands in two or three of the tuples, and once in each."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    out: tuple[int, ...]

    def extents(self, left: Shape, right: Shape) -> dict[int, Extent]:
        return dict(zip(self.left + self.right, left + right))

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        left, right = operands
        extents, groups = self.extents(left.shape, right.shape), (self.left, self.right, self.out)
        labels = self.left + self.right + self.out
        require(all(1 < labels.count(k) == sum(k in group for group in groups) for k in labels), self)
        require((left.rank, right.rank) == (len(self.left), len(self.right)), self, left, right)
        require(left.shape == tuple(extents[label] for label in self.left), self, left, right)
        require(left.dtype == right.dtype != BOOL, self, left, right)
        return (Type(left.dtype, tuple(extents[label] for label in self.out)),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        left, right = operands
        extents = self.extents(left.shape, right.shape)
        batch = [label for label in self.out if label in self.left and label in self.right]
        rows = [label for label in self.out if label not in self.right]
        columns = [label for label in self.out if label not in self.left]
        summed = [label for label in self.left if label not in self.out]

        def stack(x: Array, labels: tuple[int, ...], *groups: list[int]) -> Array:
            ordered = x.transpose([labels.index(label) for group in groups for label in group])
            return ordered.reshape([math.prod(extents[label] for label in group) for group in groups])

        product = stack(left, self.left, batch, rows, summed) @ stack(
            right, self.right, batch, summed, columns
        )
        order = batch + rows + columns
        return (product.reshape([extents[k] for k in order]).transpose([order.index(k) for k in self.out]),)

    def __str__(self) -> str:
        left, right, out = (
            "".join(chr(97 + k) for k in group) for group in (self.left, self.right, self.out)
        )
        return f"contract[{left},{right}->{out}]"


class CoreOp(Op):
    """Works on the trailing axes of its operands, and maps over the leading axes, which all share."""

    def core_ranks(self) -> tuple[int, ...]:
        """How many trailing axes of each operand one application takes."""
        raise NotImplementedError

    def infer_core(self, *operands: Type) -> tuple[Type, ...]:
        """The result types of one application."""
        raise NotImplementedError

    def split(self, operands: Sequence[Type]) -> tuple[Shape, list[Type]]:
        """The shared leading shape and the operand types of one application."""
        depth = operands[0].rank - self.core_ranks()[0]
        return operands[0].shape[:depth], [Type(x.dtype, x.shape[depth:]) for x in operands]

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        stack, cores = self.split(operands)
        require(tuple(core.rank for core in cores) == self.core_ranks(), self, *operands)
        require(all(x.shape[: len(stack)] == stack for x in operands), self, *operands)
        return tuple(Type(result.dtype, stack + result.shape) for result in self.infer_core(*cores))


@dataclass(frozen=True)
class Check(Op):
    """(failed, *details), all of one shape: raises `error(*details)` at an entry where `failed` is true.

    Nothing runs before a check of scalars that precedes it. Otherwise a use, such as an index array, is tied
    to its check by reading through the details, which come back as results.
    """

    error: Callable[..., BaseException]  # takes NumPy scalars; equal errors should compare equal
    has_effect = True
    MAX_DETAILS = 8

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        failed, *details = operands
        require(failed.dtype == BOOL and len(details) <= self.MAX_DETAILS, self, *operands)
        require(all(detail.shape == failed.shape for detail in details), self, *operands)
        return tuple(details)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        failed, *details = operands
        if failed.any():
            raise self.error(*(detail.ravel()[np.argmax(failed)] for detail in details))
        return [np.array(detail) for detail in details]


@dataclass(frozen=True)
class Callback(Op):
    """Calls Python with a fresh array per operand; it returns a sequence of arrays of the `results` types."""

    function: Callable[..., Sequence[Array]]
    results: tuple[Type, ...]
    name: str = ""  # for `.explain`
    has_effect = True

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        return self.results

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return [np.array(result) for result in self.function(*map(np.array, operands))]

    def resized(self, change: Callable[[Shape], Shape]) -> Op:
        return replace(self, results=tuple(Type(dtype, change(shape)) for dtype, shape in self.results))


@dataclass(frozen=True)
class Effect(Callback):
    """A callback that reads or changes the world outside the program.

    Note [Effects]
    Checks and callbacks keep their order in every pass and in native code, so an error leaves the world as
    the plain function would. An effect must also run exactly as often as the plain function reaches it. So
    tracing never evaluates one, a pass that repeats work goes through `effects.py`, and `trace_call` refuses
    them unless its caller says that it runs the block once.
    """

    hint: str = ""  # the way out, where it is refused; `name` says what it does, as in "a random draw"
    is_write: bool = False  # whether it only stores its operands, and so cannot fail
    overwrites: Any = None  # if it leaves no trace of an earlier effect with the same, what stands for that


class Print(Effect):
    """Only shows its operands, so each example of a `Vmap` may."""


@dataclass(frozen=True)
class Rerun(Op):
    """(failed, *attempt, *arguments): the attempt, or if it failed the results of a function.

    The function is seldom needed, so `body` makes it only then. Native code calls it as `run`.
    """

    count: int  # of results
    body: Callable[[], Block]
    run: Callable[..., Sequence[Array]]

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        require(operands[0] == FLAG and not any(x.is_growing for x in operands), self, *operands)
        return tuple(operands[1 : 1 + self.count])

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        failed, *rest = operands
        return self.run(*rest[self.count :]) if failed else [np.array(x) for x in rest[: self.count]]


class If(Op):
    """(condition): the results of the first region if it holds, else of the second. They take nothing."""

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        then, otherwise = regions
        require(tuple(operands) == (FLAG,) and not then.params and not otherwise.params, self, *operands)
        require(then.result_types == otherwise.result_types, self, then.result_types, otherwise.result_types)
        return then.result_types


@dataclass(frozen=True)
class Loop(Op):
    """(count, *carries) -> (trips made, *carries), with a body (i, *carries) -> carries.

    It runs for i in range(count). A `stoppable` loop also ends as soon as its first carry, a flag that is
    tested before each trip, is false.
    """

    stoppable: bool = False

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (body,), types = regions, tuple(operands)
        require(types[0] == INDEX and (not self.stoppable or types[1:2] == (FLAG,)), self, *types)
        require(body.param_types == types and body.result_types == types[1:], self, types, body.result_types)
        return types

    def __str__(self) -> str:
        return "while" if self.stoppable else "loop"
