"""What a pass does about effects where it runs part of a function a second time. See Note [Effects]."""

from __future__ import annotations

from dataclasses import replace

from ..base.errors import ErrorCode, TransformError
from .elementwise import Cast, Elementwise, Select
from .ops import Effect, Print
from .program import Block, Stmt


def effects_in(block: Block) -> list[Stmt]:
    return [stmt for stmt in block.walk() if isinstance(stmt.op, Effect)] if block.has_effect else []


def is_harmless(stmt: Stmt) -> bool:
    """Whether it may run where a check before it would have failed."""
    return isinstance(stmt.op, Elementwise | Select | Cast) and stmt.is_static and not stmt.has_effect


def can_repeat(block: Block) -> bool:
    """An effect that only writes can be left out of a second run. One with results cannot."""
    return not any(stmt.results for stmt in effects_in(block))


def repeatable(block: Block, where: str) -> Block:
    """The block for a second run, which has the same results and changes nothing."""
    if not effects_in(block):
        return block
    for stmt in block.stmts:
        if isinstance(stmt.op, Effect) and stmt.results:
            raise not_once(stmt, where)
    kept = (stmt for stmt in block.stmts if not isinstance(stmt.op, Effect))
    return replace(block, stmts=tuple(s.map_regions(lambda r: repeatable(r, where)) for s in kept))


def silent(block: Block) -> Block:
    """Without its prints."""
    kept = (stmt.map_regions(silent) for stmt in block.stmts if not isinstance(stmt.op, Print))
    return replace(block, stmts=tuple(kept)) if block.has_effect else block


def not_once(stmt: Stmt, where: str) -> TransformError:
    assert isinstance(stmt.op, Effect)
    message = f"{stmt.op.name} cannot happen just once, and in the plain order, {where}"
    return TransformError(ErrorCode.SIDE_EFFECT, message, stmt.at, stmt.op.hint)
