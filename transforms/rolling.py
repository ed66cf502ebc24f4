"""Makes a loop of like statements that follow each other, so that a layer is compiled once.

    x = block(p["first"], x)                    stack = [p["first"], p["second"], p["third"]]
    x = block(p["second"], x)      becomes      for i in range(3):
    x = block(p["third"], x)                        x = block(stack[i], x)

Tracing keeps the loops that it can. This finds the rest: separate calls, and loops that had to be unrolled.
It must see them before common subexpressions are shared, which would make the first call unlike the others.
Like statements come from one line, so errors keep their places.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from ..base.types import MAX_RANK, Type
from ..ir.builder import Builder
from ..ir.ops import Check
from ..ir.program import Block, Const, Stmt, Value, lengths_of
from ..ir.renaming import Renaming
from ..ir.window import Coordinate, Window
from .inlining import replaced
from .work import work

_FEWEST_CALLS = 3
_SHORTEST = 32  # statements in a call
_LEAST_WORK = 20_000  # of a call
_WORK_PER_COPY = 16  # for each entry that the loop stacks or carries, so that the copies cost little
_MOST_RECURRENCES = 8  # how often a line may be reached within one call

Column: TypeAlias = tuple[Value, ...]  # one operand or result, in each call


class _Run(NamedTuple):
    calls: list[Sequence[Stmt]]
    sources: dict[tuple[int, int], Column]  # by statement and operand, what a call does not make itself
    carries: dict[Column, Column]  # operands that each call takes from the last, and the results they were
    stacked: dict[Column, None]  # the other operands that differ
    kept: list[Column]  # results that are needed afterwards, and not just the last call's
    final: list[Column]


def rolled(function: Block) -> Block:
    """The very same block if nothing repeats."""
    if len(function.stmts) < _FEWEST_CALLS * _SHORTEST or not (runs := list(_runs(function))):
        return function
    members = {stmt: run for run in runs for call in run.calls for stmt in call}

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> Sequence[Value] | None:
        if stmt not in members:
            return None
        if stmt is members[stmt].calls[0][0]:
            _as_loop(b, members[stmt], names)
        return ()

    return replaced(function, replacement)


def _runs(function: Block) -> Iterator[_Run]:
    last_reads: dict[Value, int] = {}
    for end, calls in _repeats(function.stmts):
        if (each := sum(map(work, calls[0]))) >= _LEAST_WORK and all(map(_are_alike, zip(*calls))):
            last_reads = last_reads or _last_reads(function)
            run = _wired(calls, last_reads, end)
            if run and _WORK_PER_COPY * _copied(run) <= each:
                yield run


def _repeats(stmts: Sequence[Stmt]) -> Iterator[tuple[int, list[Sequence[Stmt]]]]:
    """Stretches that repeat at a first glance: where each ends, and its parts."""
    kinds: list[object] = [(s.at, type(s.op), s.results and s.results[0].type.shape) for s in stmts]
    later: defaultdict[object, deque[int]] = defaultdict(deque)
    for k, kind in enumerate(kinds):
        later[kind].append(k)

    scanned: dict[int, int] = {}  # by size, so that a near miss is not compared again from each statement

    def count(start: int, size: int) -> int:
        k = max(start, scanned.get(size, 0))
        while k + size < len(kinds) and kinds[k] == kinds[k + size]:
            k += 1
        scanned[size] = k
        return 1 + (k - start) // size

    end = 0
    for start, kind in enumerate(kinds):
        later[kind].popleft()
        for size in (k - start for k in islice(later[kind], _MOST_RECURRENCES * (start >= end))):
            if size >= _SHORTEST and (calls := count(start, size)) >= _FEWEST_CALLS:
                end = start + calls * size
                yield end, [stmts[first : first + size] for first in range(start, end, size)]
                break


def _are_alike(stmts: Sequence[Stmt]) -> bool:
    """Whether they could be one statement of a loop."""
    first, types = stmts[0], [[x.type for x in stmt.operands] for stmt in stmts]
    acts = first.op.has_effect and not isinstance(first.op, Check)
    fits = first.is_static and not any(
        x.type.is_growing or x.type.rank == MAX_RANK for x in first.operands + first.results
    )
    is_users = not any(stmt.derived or stmt.regions for stmt in stmts)
    return (
        fits
        and is_users
        and not acts
        and all(s.op == first.op and x == types[0] for s, x in zip(stmts, types))
    )


def _last_reads(function: Block) -> dict[Value, int]:
    found: dict[Value, int] = {x: k for k, stmt in enumerate(function.stmts) for x in stmt.reads}
    return found | dict.fromkeys([*function.results, *lengths_of(function.results)], len(function.stmts))


def _wired(calls: list[Sequence[Stmt]], last_reads: dict[Value, int], end: int) -> _Run | None:
    """None unless each call takes its operands from the same places."""
    results = [column for alike in zip(*calls) for column in zip(*(stmt.results for stmt in alike))]
    made = {x: column for column in results for x in column}
    run = _Run(calls, {}, {}, {}, [], [])
    for position, alike in enumerate(zip(*calls)):
        for k, column in enumerate(zip(*(stmt.operands for stmt in alike))):
            if made.get(column[0]) == column:
                continue
            run.sources[position, k] = column
            if column[0] not in made and made.get(column[1], ())[:-1] == column[1:]:
                run.carries[column] = made[column[1]]
            elif any(x in made for x in column):
                return None
            elif not all(_is_same(x, column[0]) for x in column):
                if any(isinstance(x, Const) and x.is_uniform and x.type.is_float for x in column):
                    return None  # a known exponent or factor has rules of its own
                run.stacked[column] = None
    for column in results:
        if needed := [k for k, x in enumerate(column) if last_reads.get(x, 0) >= end]:
            (run.final if needed == [len(calls) - 1] else run.kept).append(column)
    return run


def _is_same(x: Value, y: Value) -> bool:
    return x is y or (isinstance(x, Const) and isinstance(y, Const) and x.data.tobytes() == y.data.tobytes())


def _copied(run: _Run) -> int:
    return sum(column[0].type.size for column in (*run.carries, *run.stacked, *run.kept))


def _as_loop(b: Builder, run: _Run, names: Renaming) -> None:
    """Enters in `names` the results that are needed afterwards."""
    count = len(run.calls)

    def empty(column: Column) -> Value:
        return Const(Type(column[0].type.dtype, (count, *column[0].type.shape)), 0)

    def row(stack: Value, k: int) -> Window:
        return Window.row(stack.type.shape, 0, Coordinate(k))

    stacks = {column: empty(column) for column in run.stacked}
    for column, stack in stacks.items():
        for k, x in enumerate(names.all(column)):
            stacks[column] = b.write(stacks[column], row(stack, k), x)
    starts = [(end, names[column[0]]) for column, end in run.carries.items()]
    starts += [(end, Const(end[0].type, 0)) for end in run.final if end not in run.carries.values()]

    def trip(i: Value, *state: Value) -> list[Value]:
        given = {column: b.read(x, Window.row(x.type.shape), i) for column, x in stacks.items()}
        given.update(zip(run.carries, state))
        own: dict[Value, Value] = {}
        for position, stmt in enumerate(run.calls[0]):
            columns = (run.sources.get((position, k)) for k in range(len(stmt.operands)))
            operands = [given.get(c, names[x]) if c else own[x] for x, c in zip(stmt.operands, columns)]
            b.at = stmt.at
            own.update(zip(stmt.results, b.emit(stmt.op, *operands)))
        kept = zip(state[len(starts) :], run.kept)
        written = [b.write(x, Window.row(x.type.shape), own[column[0]], i) for x, column in kept]
        return [*(own[end[0]] for end, _ in starts), *written]

    finals = b.loop(count, [*(x for _, x in starts), *map(empty, run.kept)], trip)[1:]
    names.update((end[-1], x) for (end, _), x in zip(starts, finals))
    for column, stack in zip(run.kept, finals[len(starts) :]):
        names.update((x, b.read(stack, row(stack, k))) for k, x in enumerate(column))
