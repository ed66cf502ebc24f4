"""What the gradient of a loop saves, for `.explain`. See Note [Tapes]."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..base.errors import Location
from ..base.types import Type
from ..ir.dataflow import carries_of
from ..ir.ops import If, Loop, Write
from ..ir.program import Block, Tape, Value


def saved_by(function: Block) -> Iterator[str]:
    each, whole = Counter[Location](), Counter[Location]()
    tapes: dict[Value, bool] = {}  # whether it starts afresh in each trip of an outer loop
    in_strips, unbounded = set[Location](), set[Location]()

    def visit(block: Block, in_loop: bool) -> None:
        for stmt in block.stmts:
            for carry in carries_of(stmt) if isinstance(stmt.op, Loop) else ():
                if isinstance(carry.start, Tape) or carry.start in tapes:
                    tapes[carry.param] = tapes[carry.result] = tapes.get(carry.start, in_loop)
            for region in stmt.regions:
                visit(region, in_loop or isinstance(stmt.op, Loop))
                if isinstance(stmt.op, If):
                    tapes.update({y: tapes[x] for x, y in zip(region.results, stmt.results) if x in tapes})
            if isinstance(stmt.op, Write) and stmt.operands[0] in tapes:
                tapes[stmt.results[0]] = is_fresh = tapes[stmt.operands[0]]
                each[stmt.at] += _bytes(stmt.operands[1].type)
                whole[stmt.at] += _bytes(stmt.operands[0].type)
                in_strips.update([stmt.at] * is_fresh)
                unbounded.update([stmt.at] * (not _bytes(stmt.operands[0].type)))

    visit(function, False)
    for at, nbytes in each.most_common():
        what = f"{nbytes:,} byte{'s' * (nbytes > 1)}" if nbytes else "an array of run-time length"
        total = f", up to {whole[at]:,} in all" * (at not in unbounded)
        how = ", and recomputes the loop a stretch at a time" * (at in in_strips)
        yield f"the gradient saves {what} in each trip{total}{how}  [{at.brief}]"


def _bytes(type: Type) -> int:
    """0 if only a run can tell."""
    return type.size * type.dtype.itemsize if type.is_static and not type.is_growing else 0
