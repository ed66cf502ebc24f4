"""What the gradient of a loop saves, for `.explain`. See Note [Tapes]."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from ..base.errors import Location
from ..ir.dataflow import carries_of
from ..ir.ops import If, Loop, Write
from ..ir.program import Block, Tape, Value, number_in


def saved_by(function: Block) -> Iterator[str]:
    known, each = Counter[Location](), Counter[Location]()
    tapes: set[Value] = set()

    def visit(block: Block, trips: int | None) -> None:
        for stmt in block.stmts:
            if isinstance(stmt.op, Loop):
                carries = [c for c in carries_of(stmt) if isinstance(c.start, Tape) or c.start in tapes]
                tapes.update(x for carry in carries for x in (carry.param, carry.result))
                count = None if stmt.op.stoppable else number_in(stmt.operands[0])
                visit(stmt.regions[0], None if count is None or trips is None else trips * count)
            elif isinstance(stmt.op, If):
                for region in stmt.regions:
                    visit(region, None)
                    tapes.update(y for x, y in zip(region.results, stmt.results) if x in tapes)
            elif isinstance(stmt.op, Write) and stmt.operands[0] in tapes:
                tapes.update(stmt.results)
                entry = stmt.operands[1].type
                each[stmt.at] += entry.size * entry.dtype.itemsize if entry.is_static else 0
                known[stmt.at] += (trips or 0) * entry.size * entry.dtype.itemsize * entry.is_static

    visit(function, 1)
    for at, nbytes in each.most_common():
        what = f"{nbytes:,} bytes" if nbytes else "an array of run-time length"
        total = f", {known[at]:,} in all" if known[at] else ""
        yield f"the gradient saves {what} in each trip{total}  [{os.path.basename(at.file)}:{at.line}]"
