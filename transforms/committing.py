"""Orders a function so that it can write into its large arguments themselves, and not into copies.

Note [Committing]
A call that raises leaves its arguments as they were. So all that can fail must come before the first write:
statements that do not depend on the writes go first, and checks inside a loop that writes get a dry run of
their own. Ctrl-C waits for the writes to end, so their work must be bounded by the size of the argument. If
it is not, the copy is cheap beside it. The lowering has the last word, as finding memory can fail too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ir.builder import Builder
from ..ir.effects import is_harmless
from ..ir.ops import Check, If, Loop, Write
from ..ir.program import Block, Stmt, Value, Var
from ..ir.renaming import Renaming
from .inlining import replaced
from .simplify.dead_code import drop_dead_code
from .simplify.ranges import Ranges
from .work import work

_SMALLEST = 16384  # bytes; copying less takes about as long as the call does
_MOST_WORK = 64  # for each entry of the arguments
_DRY_WORK = 1  # likewise: about what the copies take


def writes_last(function: Block, written: Mapping[int, int]) -> tuple[Block, dict[int, int]]:
    """`written` gives the parameter that each of some results is the new value of. So does the result."""
    large = {r: p for r, p in written.items() if is_large(function.params[p])}
    if not large:
        return function, {}
    targets, ends = {function.params[p] for p in large.values()}, {function.results[r] for r in large}
    early, late, changed, is_guarded = list[Stmt](), list[Stmt](), set[Value](), False
    for stmt in function.stmts:
        if (
            _overwrites(stmt, targets)
            or not changed.isdisjoint(stmt.reads)
            or (is_guarded and not is_harmless(stmt))
        ):
            late.append(stmt)
            changed.update(stmt.results)
            is_guarded |= stmt.has_effect
        else:
            early.append(stmt)
    size, ranges, writes = sum(x.type.size for x in targets), _ranges(function), Block((), tuple(late), ())
    last = [*late, *(stmt for stmt in early if not ends.isdisjoint(stmt.results))]
    if sum(work(stmt, lambda count: max(ranges.interval(count)[1], 0)) for stmt in last) > _MOST_WORK * size:
        return function, {}
    ordered = replace(function, stmts=(*early, *late))
    if not writes.has_effect:
        return ordered, large
    dry = drop_dead_code(writes)
    only_checks = all(isinstance(stmt.op, Check) for stmt in writes.walk() if stmt.op.has_effect)
    if (
        not only_checks
        or any(_overwrites(s, targets) for s in dry.stmts)
        or sum(map(work, dry.stmts)) > _DRY_WORK * size
    ):
        return function, {}
    repeated = set(writes.walk())

    def unchecked(b: Builder, stmt: Stmt, names: Renaming) -> Sequence[Value] | None:
        if stmt is late[0]:
            plain = Builder()
            plain.inline(dry, (), Renaming(names))
            b.stmts += plain.stmts
        return names.all(stmt.operands[1:]) if stmt in repeated and isinstance(stmt.op, Check) else None

    return drop_dead_code(replaced(ordered, unchecked)), large


def is_large(x: Value) -> bool:
    return x.type.size * x.type.dtype.itemsize >= _SMALLEST


def _overwrites(stmt: Stmt, targets: set[Var]) -> bool:
    if isinstance(stmt.op, If):
        inner = (_overwrites(s, targets) for region in stmt.regions for s in region.stmts)
        return any(inner) or any(not targets.isdisjoint(region.results) for region in stmt.regions)
    taken = stmt.operands[:1] if isinstance(stmt.op, Write) else stmt.operands * isinstance(stmt.op, Loop)
    return not targets.isdisjoint(taken)


def _ranges(function: Block) -> Ranges:
    ranges = Ranges()
    for stmt in function.walk():
        if isinstance(stmt.op, Loop):
            ranges.enter_loop(stmt.regions[0].params[0], stmt.operands[0])
        elif not stmt.regions:
            ranges.learn(stmt.op, stmt.operands, stmt.results)
    return ranges
