"""Taking out of a loop the effects that only overwrite a number, as `self.steps += 1` does.

Such an effect calls Python, which costs more than most trips. Nothing can see it until the loop ends, fails,
or calls Python for something else. So the loop carries its operands and a flag that it is *due*, and it runs
only at those points. See Note [Effects].
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias

from ...base.types import FLAG
from ...ir.builder import Builder
from ...ir.effects import effects_in
from ...ir.ops import Check, Effect, If, Loop
from ...ir.program import Block, Const, Op, Stmt, Value, Var

Due: TypeAlias = dict[Op, tuple[Value, ...]]  # for each effect: whether it is due, and its operands
_NO, _YES = Const(FLAG, False), Const(FLAG, True)


def sink_writes(block: Block) -> Block:
    if not any(map(_overwrites, effects_in(block))):
        return block
    b = Builder()
    for stmt in block.stmts:
        inner = effects_in(stmt.regions[0]) if isinstance(stmt.op, Loop) else []
        if writes := {x.op: x for x in inner if _overwrites(x)}:
            due: Due = {op: (_NO, *(Const(y.type, 0) for y in x.operands)) for op, x in writes.items()}
            _flush(b, _carried(b, stmt, due), stmt)
        else:
            b.stmts.append(stmt.map_regions(sink_writes))
    return replace(block, stmts=tuple(b.stmts))


def _overwrites(stmt: Stmt) -> bool:
    return isinstance(stmt.op, Effect) and stmt.op.overwrites is not None


def _flat(due: Due) -> tuple[Any, ...]:
    return tuple(x for values in due.values() for x in values)


def _renewed(due: Due) -> Due:
    return {op: tuple(Var(x.type) for x in values) for op, values in due.items()}


def _carried(b: Builder, stmt: Stmt, due: Due) -> Due:
    """Append a loop or a branch that hands on what is due."""
    is_loop, regions, after = isinstance(stmt.op, Loop), [], _renewed(due)
    for region in stmt.regions:
        now = first = _renewed(due) if is_loop else due
        with b.nested() as stmts:
            for inner in region.stmts:
                now = _step(b, inner, now)
        params = (*region.params, *_flat(first) * is_loop)
        regions.append(Block(params, tuple(stmts), (*region.results, *_flat(now))))
    operands, results = (*stmt.operands, *_flat(due) * is_loop), (*stmt.results, *_flat(after))
    b.stmts.append(replace(stmt, operands=operands, results=results, regions=tuple(regions)))
    return after


def _step(b: Builder, stmt: Stmt, due: Due) -> Due:
    if _overwrites(stmt):
        place = stmt.op.overwrites  # type: ignore[attr-defined]
        replaced = {op: (_NO, *rest) for op, (_, *rest) in due.items() if op.overwrites == place}  # type: ignore[attr-defined]
        return due | replaced | {stmt.op: (_YES, *stmt.operands)}
    if Block((), (stmt,), ()).has_effect:
        if isinstance(stmt.op, Loop | If):
            return _carried(b, stmt, due)
        if isinstance(stmt.op, Check) and stmt.operands[0].type == FLAG:
            _flush(b, due, stmt, stmt.operands[0])
        else:
            _flush(b, due, stmt)
            due = {op: (_NO, *rest) for op, (_, *rest) in due.items()}
    b.stmts.append(stmt)
    return due


def _flush(b: Builder, due: Due, stmt: Stmt, where: Value | None = None) -> None:
    b.at = stmt.at
    for op, (flag, *operands) in due.items():
        if flag is not _NO:
            with b.nested() as stmts:
                b.emit(op, *operands)
            flag = flag if where is None else b.apply("bitwise_and", flag, where)
            b.emit(If(), flag, regions=[Block((), tuple(stmts), ()), Block((), (), ())])
