"""Writes in place to arrays that the caller can get at. Each costs the entries that it writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from ....base.errors import ErrorCode
from ....base.types import Array, is_static
from ....ir.ops import ENDLESS, Write
from ....ir.program import Block, Stmt, Value, number_in
from ....ir.window import Coordinate
from ...core.decisions import How
from ...core.storage import Cell
from ...core.trace import current, here, refusal
from ..control.raising import is_write
from ..state.session import session
from .values import Store, in_doubt

_ENTRIES_PER_EFFECT = 4000  # that can be copied in the time that a call of Python takes


def patch(cell: Cell, value: Value) -> None:
    """Before a cell that has a home, or whose twin may have, gets new contents."""
    trace, outside = current(), session().outside
    if cell.outside and not (cell.home and outside.may_write):
        if cell in trace.before_write:
            trace.before_write[cell]()
        hint = "change a .copy() and return the new value, or pass the array as an argument"
        raise refusal(ErrorCode.SIDE_EFFECT, "this changes an array from outside the call", hint)
    if cell.escaped or any(twin.outside or twin.home or twin.escaped for twin in cell.twins):
        sites = {site for other in (cell, *cell.twins) for site in other.sites}
        in_doubt("whether this changes an array from outside the call depends on run-time values", sites)
    if cell.home is None or (cell.given and not cell.outside):  # an argument is written when the call ends
        return
    if cell.outside:
        outside.treat(How.PATCHED, cell.home.shelf.seen)
        outside.patched.setdefault(cell, here())
    for observer in list(outside.observers):
        observer.note(cell)
    _repeat(cell, value, trace.definitions.get(value))


def _repeat(cell: Cell, value: Value, stmt: Stmt | None) -> None:
    store = Store()
    target = store.found(cell.home)
    if (
        stmt
        and type(stmt.op) is Write
        and stmt.operands[0] is cell.contents
        and is_static(stmt.op.window.shape)
    ):
        is_entry = not (stmt.op.window.shape or stmt.op.combine)
        write = partial(_set_entry, stmt.op.window.coordinates) if is_entry else stmt.op.in_place
        first = len(store.operands)
        store.operands += stmt.operands[1:]
    else:
        write, first = _overwrite, store.operand(value)

    def act(operands: Sequence[Array]) -> None:
        if (array := target(operands)) is not None:  # else this path has not stored it
            write(array, *operands[first:])

    session().outside.patches[store.emit(act)] = cell


def batched(body: Block, cells: Iterable[Cell], count: Value) -> tuple[Block, list[Cell]]:
    """A loop's body without the writes to some arrays, which `flush` must write whole after the loop.

    That is much quicker, and nothing can tell if the body cannot fail and calls no other Python.
    """
    patches, trips = session().outside.patches, number_in(count) or 1
    chosen = [
        x for x in cells if x.home and x.type.size <= _ENTRIES_PER_EFFECT * (1 if trips == ENDLESS else trips)
    ]
    if not (chosen and patches) or any(x.op.has_effect and not is_write(x) for x in body.walk()):
        return body, []

    def stripped(block: Block) -> Block:
        kept = (x for x in block.stmts if not (is_write(x) and patches.get(x.op) in chosen))
        return replace(block, stmts=tuple(x.map_regions(stripped) for x in kept))

    written = {patches.get(x.op) for x in body.walk() if is_write(x)}
    return stripped(body), [cell for cell in chosen if cell in written]


def flush(cell: Cell) -> None:
    _repeat(cell, cell.value, None)


def _set_entry(coordinates: Sequence[Coordinate], base: Array, update: Array, *indices: Array) -> Array:
    """The commonest write in a loop, without the cost of a view."""
    rest = iter(indices)
    base[tuple([c.start + int(next(rest)) if c.indexed else c.start for c in coordinates])] = update
    return base


def _overwrite(base: Array, update: Array, *indices: Array) -> Array:
    base[...] = update
    return base
