"""Mutable arrays over immutable values.

Note [Cells and paths]
A cell is the memory of one array, and holds the SSA value of its present contents. A traced array is a
cell and a path of steps from the cell's entries to its own, so that views share a cell as they share memory
in NumPy. Reading follows the path; writing gives the cell a new value. Adjacent windows are composed, so
that `a[i][j] = v` is one Write of one entry.

Note [Twins]
After `y = a if test else b`, whether `y` shares memory with `a` is known only at run time. `y` gets a cell
of its own, and the two are twins: a write to one leaves the other stale, and reading a stale cell is refused.

Note [Layout guesses]
Whether NumPy's `reshape` or `ravel` gives a view depends on layout, which a result may inherit from any
argument. Tracing guesses that arguments are C-contiguous. Only a write can show a guess wrong, so a write to
either array while the reshaped one is alive makes the guess a condition that each call must meet. Where a
layout is unknown even then, the two arrays are twins.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

from ...base.errors import Location
from ...base.types import Array, Length, Shape, is_static
from ...ir.complex.ops import FromParts, Part
from ...ir.program import Value
from ...ir.window import Window
from .trace import Scope, control_refusal, current, here, thread


class Stale(NamedTuple):
    """The contents of a cell after a write to its twin."""

    written: Location
    sites: frozenset[Location]  # where the two became twins


class Layout(IntEnum):
    """What is known of how NumPy would lay an array out. Each says less than the one before."""

    PACKED = 0  # C-contiguous
    INHERITED = 1  # C-contiguous if the arguments are: see Note [Layout guesses]
    GAPPED = 2  # its axes are then in C order, but entries may lie apart or backwards
    UNKNOWN = 3

    @staticmethod
    def of(array: Array) -> Layout:
        return Layout.PACKED if array.flags.c_contiguous else Layout.UNKNOWN


class Guess:
    """That arguments of this rank and above are C-contiguous. See Note [Layout guesses]."""

    def __init__(self, rank: int, about_gaps: bool) -> None:
        self.rank, self.about_gaps = rank, about_gaps

    def require(self) -> None:
        """Make it a condition that each call must meet."""
        current().c_order_from = min(current().c_order_from, self.rank)


class Cell:
    """See Note [Cells and paths]."""

    __slots__ = (
        "__weakref__", "contents", "escaped", "given", "guesses", "home", "layout", "made_on", "outside",
        "scope", "sites", "source", "twins", "type",
    )  # fmt: skip

    def __init__(self, value: Value, scope: Scope) -> None:
        self.contents: Value | Stale = value
        self.type, self.scope = value.type, scope
        self.outside = False  # the memory of an array that the function captured
        self.given = False  # the memory of an argument of the whole call
        self.home: Any = None  # where effects find the plain array: see Note [Homes]
        self.escaped = False  # whether it may be an array that was stored outside, which has no such home
        self.source: Any = None  # for a parameter of an inner transform, the array that was passed
        self.layout = Layout.INHERITED
        self.guesses: WeakSet[Guess] | tuple[()] = ()  # each is kept alive by the array that was made on it
        self.made_on: Guess | None = None
        self.twins: WeakSet[Cell] | tuple[()] = ()
        self.sites: frozenset[Location] = frozenset()  # the joins that left its identity in doubt

    @property
    def value(self) -> Value:
        if isinstance(self.contents, Stale):
            written, sites = self.contents
            message = (
                f"whether this array saw the write at {written} depends on run-time values, since the "
                f"arrays may or may not share memory after {', '.join(sorted(map(str, sites)))}"
            )
            hint = "take a .copy() there, so that each name has an array of its own"
            raise control_refusal(message, hint, without=sites)
        return self.contents

    def hold(self, contents: Value | Stale) -> None:
        """Change the contents, in a way that the enclosing branch or loop can see and undo."""
        scope = current().scope
        if scope is not self.scope:
            scope.overwritten.setdefault(self, self.contents)
        self.contents = contents

    def assign(self, value: Value) -> None:
        if self.outside or self.home or self.escaped or self.twins:
            current().note_write(self, value)
        self.hold(value)
        for guess in [*self.guesses, *filter(None, [self.made_on])]:
            guess.require()
        for twin in self.twins:
            if twin.scope.open:
                twin.hold(Stale(here(), self.sites | twin.sites))

    def entangle(self, others: Iterable[Cell], site: Location) -> None:
        """See Note [Twins]. A cell is its own twin if its entries may share memory."""
        self.sites |= {site}
        for other in others:
            for cell, twin in ((self, other), (other, self)):
                if isinstance(cell.twins, tuple):
                    cell.twins = WeakSet()
                cell.twins.add(twin)

    def inherit(self, is_c_ordered: bool) -> None:
        """Set the layout of a new array, which has no gaps and takes the order of its axes from others."""
        self.layout = Layout.INHERITED if is_c_ordered or self.type.rank < 2 else Layout.UNKNOWN

    def guess(self, about_gaps: bool) -> Guess | None:
        """What a decision by this cell's layout rests on. Gaps in a vector matter to `ravel` alone."""
        if self.layout is Layout.PACKED:
            return None
        if self.type.rank < 2 and not (about_gaps and any(cell.given for cell in [self, *self.twins])):
            return None
        if isinstance(self.guesses, tuple):
            self.guesses = WeakSet()
        self.guesses.add(guess := Guess(1 if self.type.rank < 2 else 2, about_gaps))
        return guess

    def may_share(self, other: Cell) -> bool:
        return other is self or other in self.twins


def undo(scope: Scope) -> dict[Cell, Value | Stale]:
    """Give older cells back what they held on entry to a scope. Returns what it had left in them."""
    left = {cell: cell.contents for cell in scope.overwritten}
    for cell, contents in scope.overwritten.items():
        cell.contents = contents
    scope.overwritten.clear()
    return left


class View(NamedTuple):
    """A step through a window, with a scalar for each of its index operands."""

    window: Window
    indices: tuple[Value, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.window.shape


class Reshaped(NamedTuple):
    """A step to the same entries in C order."""

    shape: Shape
    made_on: frozenset[Guess | None] = frozenset()


class OfParts(NamedTuple):
    """A step to the real or the imaginary parts."""

    shape: Shape
    imaginary: bool


ViewChain: TypeAlias = tuple[View | Reshaped | OfParts, ...]


def extended(path: ViewChain, step: View | Reshaped | OfParts) -> ViewChain:
    if path and isinstance(
        last := path[-1], OfParts
    ):  # it stays last, so that a write costs only its entries
        return (*extended(path[:-1], step), last._replace(shape=step.shape))
    if path and isinstance(path[-1], View) and isinstance(step, View):
        window, indices = path[-1]
        if step.indices:
            return (*path[:-1], View(*current().compose(window, indices, *step)))
        return (*path[:-1], View(window.then(step.window), indices))  # a constant needs no trace for this
    if path and isinstance(path[-1], Reshaped) and isinstance(step, Reshaped):
        kept = {guess and (guess.rank, guess.about_gaps): guess for guess in path[-1].made_on | step.made_on}
        return (*path[:-1], Reshaped(step.shape, frozenset(kept.values())))
    return (*path, step)


def read(value: Value, path: ViewChain) -> Value:
    for step in path:
        if isinstance(step, View):
            value = current().read(value, step.window, *step.indices)
        elif isinstance(step, OfParts):
            value = current().one(Part(step.imaginary), value)
        else:
            value = current().reshape(value, step.shape)
    return value


def written(value: Value, path: ViewChain, update: Value) -> Value:
    """`value` with the entries at the end of the path replaced."""
    if not path:
        return update
    step, trace = path[0], current()
    if len(path) > 1:
        update = written(read(value, path[:1]), path[1:], update)
    if isinstance(step, Reshaped):
        return trace.reshape(update, value.type.shape)
    if isinstance(step, OfParts):
        kept = trace.one(Part(not step.imaginary), value)
        return trace.one(FromParts(), *((kept, update) if step.imaginary else (update, kept)))
    if step.window == Window.whole(value.type.shape):
        return update
    return trace.write(value, step.window, update, *step.indices)


def strides(shape: Shape, path: ViewChain) -> list[int] | None:
    """In entries, at the end of a path from an array in C order. None if NumPy would have had to copy."""
    found = _packed(shape)
    for step in (step for step in path if not isinstance(step, OfParts)):
        if isinstance(step, View):
            found = step.window.strides(found)
        elif not is_static(shape + step.shape):  # such a step is taken only from packed entries
            found = _packed(step.shape)
        else:
            # Where the old axes do not run on evenly, a new axis has to begin.
            runs: dict[int, int] = {}  # the entries before each run: its stride
            size, following = 1, None
            for extent, stride in zip(reversed(shape), reversed(found)):
                if extent != 1:
                    if stride != following:
                        runs[size] = stride
                    size, following = size * extent, stride * extent
            starts = list(accumulate(reversed(step.shape), mul, initial=1))
            if size and not set(runs) <= set(starts):
                return None
            begins = [max((run for run in runs if 0 < run <= start), default=0) for start in starts[:-1]]
            found = [run and runs[run] * start // run for run, start in zip(begins, starts)][::-1]
        shape = step.shape
    return found


def _packed(shape: Shape) -> list[int]:
    """A run-time length counts as a large number of its own, so that strides compare as they mostly do."""
    extents = [2**64 + id(n.value) if type(n) is Length else n for n in shape]
    return [math.prod(extents[axis + 1 :]) for axis in range(len(shape))]


def present_scope() -> Scope:
    """A constant may be made with no trace at all, and then belongs to a scope that is never open."""
    return thread.trace.scope if thread.trace else Scope()
