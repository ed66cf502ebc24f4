"""Makes `a = np.append(a, x)` in a loop write only x. As it is written, each trip would copy all of `a`.

Such an array enters and leaves a region `packed` in a growing one, of which only its own entries are ever
read. So the store that it came in can take it out again.
"""

from __future__ import annotations

import math

from ...base.types import is_static
from ...ir.ops import Check, Read, Write
from ...ir.packing import packed, packing_window
from ...ir.program import Const, Value, number_in
from ...ir.renaming import value_of_extent
from ...ir.window import Window, along, block
from .rewriter import Rewriter


def repacked(r: Rewriter, op: Write, store: Value, x: Value, *indices: Value) -> Value | None:
    """For a write that packs x into an empty store. Derivatives count on the zeros around theirs."""
    if r.derived or op.combine or not (isinstance(store, Const) and _is_packing(r, op.window, indices)):
        return None
    if same := _store_of(r, x):
        return same
    if not ((last := r.sources.get(x)) and isinstance(last.op, Write)):
        return None
    if not ((first := r.sources.get(last.operands[0])) and isinstance(first.op, Write)):
        return None
    (head, *none), (tail, *start) = first.operands[1:], last.operands[1:]
    if none or not (old := _store_of(r, head)) or not tail.type.shape:
        return None
    rows, more, total = (r.interned(value_of_extent(y.type.shape[0])) for y in (head, tail, x))
    after = [along(0)._replace(indexed=True), *map(along, range(1, x.type.rank))]
    is_joined = (
        head.type.shape[1:] == tail.type.shape[1:] == x.type.shape[1:]
        and first.op == Write(block(head.type.shape, [0] * x.type.rank))
        and (last.op, start) == (Write(Window.of(tail.type.shape, after)), [rows])
        and r.made_by("add", _unchecked(r, total)) in ((rows, more), (more, rows))
    )
    return packed(r, old, tail, r.apply("multiply", rows, math.prod(x.type.shape[1:]))) if is_joined else None


def _is_packing(r: Rewriter, window: Window, indices: tuple[Value, ...]) -> bool:
    """Of rows of a fixed shape, from the start of a store."""
    is_rows = bool(window.shape) and is_static(window.shape[1:]) and [*map(number_in, indices)] == [0]
    return is_rows and window == packing_window(r, window.shape)


def _store_of(r: Rewriter, x: Value) -> Value | None:
    stmt = r.sources.get(x)
    if not (stmt and isinstance(stmt.op, Read) and stmt.operands[0].type.is_growing):
        return None
    return stmt.operands[0] if _is_packing(r, stmt.op.window, stmt.operands[1:]) else None


def _unchecked(r: Rewriter, x: Value) -> Value:
    stmt = r.sources.get(x)
    return stmt.operands[1 + stmt.results.index(x)] if stmt and isinstance(stmt.op, Check) else x
