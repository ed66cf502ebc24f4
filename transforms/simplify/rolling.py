"""Makes a loop of a chain of like calls, so that a layer is compiled once.

    x = block(p["first"], x)                    stack = [p["first"], p["second"], p["third"]]
    x = block(p["second"], x)      becomes      for i in range(3):
    x = block(p["third"], x)                        x = block(stack[i], x)

Tracing keeps the loops that it can. This finds the rest: separate calls, and loops that had to be unrolled.
It must see them before common subexpressions are shared, which would make the first call unlike the others.

All trips of a loop are differentiated alike. That would waste work on a call that needs no derivative, and
let its NaNs into the others'. So each call must feed only the next, and be as active as the rest.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from ...base.types import MAX_RANK, Type
from ...ir.builder import Builder
from ...ir.dataflow import Node
from ...ir.ops import Check
from ...ir.program import Block, Const, Stmt, Value, lengths_of
from ...ir.renaming import Renaming
from ...ir.window import Coordinate, Window
from ..inlining import replaced
from ..work import work
from .dead_code import drop_dead_code

_FEWEST_CALLS = 3
_SHORTEST = 32  # statements in a call
_LEAST_WORK = 20_000  # of a call
_WORK_PER_COPY = 16  # for each entry that the loop stacks or carries, so that the copies cost little
_MOST_RECURRENCES = 8  # how often a line may be reached within one call

Column: TypeAlias = tuple[Value, ...]  # one operand or result, in each call


class _Chain(NamedTuple):
    calls: list[Sequence[Stmt]]
    sources: dict[tuple[int, int], Column]  # by statement and operand, what a call does not make itself
    carries: dict[Column, Column]  # operands that each call takes from the last, and the results they were
    stacked: dict[Column, None]  # the other operands that differ
    final: list[Column]  # the other results, of which the last call's are needed afterwards


def rolled(function: Block, activity: Callable[[Block], Container[Node]] = lambda _: ()) -> Block:
    """The very same block if there is no chain. `activity` finds what is about to be differentiated."""
    if len(function.stmts) < _FEWEST_CALLS * _SHORTEST or not any(_chains(function)):
        return function
    live = drop_dead_code(function)
    active = activity(live)
    chains = (chain for chain in _chains(live) if _is_evenly_active(chain, active))
    members = {stmt: chain for chain in chains for call in chain.calls for stmt in call}

    def replacement(b: Builder, stmt: Stmt, names: Renaming) -> Sequence[Value] | None:
        if stmt not in members:
            return None
        if stmt is members[stmt].calls[0][0]:
            _as_loop(b, members[stmt], names)
        return ()

    return replaced(live, replacement) if members else function


def _chains(function: Block) -> Iterator[_Chain]:
    last_reads: dict[Value, int] = {}
    for end, calls in _repeats(function.stmts):
        if (each := sum(map(work, calls[0]))) >= _LEAST_WORK and all(map(_are_alike, zip(*calls))):
            last_reads = last_reads or _last_reads(function)
            if (chain := _wired(calls, last_reads, end)) and chain.carries:
                copied = sum(x[0].type.size for x in (*chain.carries, *chain.stacked, *chain.final))
                yield from [chain] * (_WORK_PER_COPY * copied <= each)


def _repeats(stmts: Sequence[Stmt]) -> Iterator[tuple[int, list[Sequence[Stmt]]]]:
    """Stretches that repeat at a first glance: where each ends, and its parts.

    Like statements come from the same lines, so that errors keep their places.
    """
    kinds: list[object] = [
        (s.at, getattr(s.at, "caller", None), type(s.op), s.results and s.results[0].type.shape)
        for s in stmts
    ]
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
    first, forms = stmts[0], [(s.op, [x.type for x in s.operands]) for s in stmts]
    if (first.op.has_effect and not isinstance(first.op, Check)) or any(
        s.derived or s.regions for s in stmts
    ):
        return False
    fits = not any(x.type.is_growing or x.type.rank == MAX_RANK for x in first.operands + first.results)
    return fits and first.is_static and all(form == forms[0] for form in forms)


def _last_reads(function: Block) -> dict[Value, int]:
    found: dict[Value, int] = {x: k for k, stmt in enumerate(function.stmts) for x in stmt.reads}
    return found | dict.fromkeys([*function.results, *lengths_of(function.results)], len(function.stmts))


def _wired(calls: list[Sequence[Stmt]], last_reads: dict[Value, int], end: int) -> _Chain | None:
    """None unless each call takes its operands from the same places, and only the last is read afterwards."""
    results = [column for alike in zip(*calls) for column in zip(*(stmt.results for stmt in alike))]
    if any(last_reads.get(x, 0) >= end for column in results for x in column[:-1]):
        return None
    made = {x: column for column in results for x in column}
    chain = _Chain(calls, {}, {}, {}, [])
    for position, alike in enumerate(zip(*calls)):
        for k, column in enumerate(zip(*(stmt.operands for stmt in alike))):
            if made.get(column[0]) == column:
                continue
            chain.sources[position, k] = column
            if column[0] not in made and made.get(column[1], ())[:-1] == column[1:]:
                chain.carries[column] = made[column[1]]
            elif any(x in made for x in column):
                return None
            elif not all(_is_same(x, column[0]) for x in column):
                if any(isinstance(x, Const) and x.is_uniform and x.type.is_float for x in column):
                    return None  # a known exponent or factor has rules of its own
                chain.stacked[column] = None
    carried = set(chain.carries.values())
    chain.final.extend(x for x in results if last_reads.get(x[-1], 0) >= end and x not in carried)
    return chain


def _is_same(x: Value, y: Value) -> bool:
    return x is y or (isinstance(x, Const) and isinstance(y, Const) and x.data.tobytes() == y.data.tobytes())


def _is_evenly_active(chain: _Chain, active: Container[Node]) -> bool:
    """The first call may be less so, as it starts from data."""
    flags = [[any(y in active for y in s.results) for s in alike] for alike in zip(*chain.calls)]
    stacks = [[x in active for x in column] for column in chain.stacked]
    return all(all(x[1:]) or not any(x) for x in flags) and all(all(x) or not any(x) for x in stacks)


def _as_loop(b: Builder, chain: _Chain, names: Renaming) -> None:
    """Enters in `names` the results that are needed afterwards."""
    stacks = {column: _stacked(b, names.all(column)) for column in chain.stacked}
    starts = [names[x[0]] for x in chain.carries] + [Const(x[0].type, 0) for x in chain.final]
    ends = [*chain.carries.values(), *chain.final]

    def trip(i: Value, *state: Value) -> list[Value]:
        given = {column: b.read(x, Window.row(x.type.shape), i) for column, x in stacks.items()}
        given.update(zip(chain.carries, state))
        own: dict[Value, Value] = {}
        for position, stmt in enumerate(chain.calls[0]):
            columns = (chain.sources.get((position, k)) for k in range(len(stmt.operands)))
            operands = [given.get(c, names[x]) if c else own[x] for x, c in zip(stmt.operands, columns)]
            b.at = stmt.at
            own.update(zip(stmt.results, b.emit(stmt.op, *operands)))
        return [own[end[0]] for end in ends]

    names.update(zip((end[-1] for end in ends), b.loop(len(chain.calls), starts, trip)[1:]))


def _stacked(b: Builder, rows: Sequence[Value]) -> Value:
    stack: Value = Const(Type(rows[0].type.dtype, (len(rows), *rows[0].type.shape)), 0)
    for k, row in enumerate(rows):
        stack = b.write(stack, Window.row(stack.type.shape, 0, Coordinate(k)), row)
    return stack
