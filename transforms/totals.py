"""Respells a loop's running count, minimum or maximum as an accumulation, whose trips may run in any order.

    for v in x:                            for v in x:
        if v > best:        becomes            own = v if v > -inf else -inf
            best = v                           total = maximum(total, own)
                                           best = total if total > best else best

Each trip runs as it was written, but from the combiner's identity. The result keeps every bit: a comparison
passes over a NaN before `maximum` can see it, and a second total notes which of 0.0 and -0.0 came first.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..base.types import INDEX, INT64
from ..ir.builder import Builder
from ..ir.dataflow import Carry, Node, carries_of, downstream, graph_of, readers_in
from ..ir.elementwise import Elementwise, Select
from ..ir.ops import Check, If, Loop, Read, identity, is_accumulation
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.renaming import Renaming
from ..ir.terms import Term, call, where
from .cuts import Cutter
from .inlining import replaced
from .simplify import simplify
from .work import guessed

_FEWEST_TRIPS = 32
_FEWEST_LANES = 8
_STEPS = range(1, 257)  # of a count, which from zero would take years to overflow


class _Update(NamedTuple):
    combine: str
    comparison: str | None = None  # of floats: the term takes the total's place where this holds
    may_be_minus_zero: bool = False
    overflow: Stmt | None = None  # the check on a Python int


def with_totals(function: Block) -> Block:
    totals = dict(_chosen(function))

    def replacement(b: Builder, loop: Stmt, names: Renaming) -> Sequence[Value] | None:
        if loop not in totals:
            return None
        respelled = b.block((), lambda: _accumulating(b, loop, totals[loop], names)).closed()
        return b.inline(simplify(respelled, final=True), respelled.params)

    return replaced(function, replacement) if totals else function


def _chosen(block: Block, in_lanes: Container[Node] = ()) -> Iterator[tuple[Stmt, dict[Carry, _Update]]]:
    """`in_lanes` is given for the body of a loop whose trips are free."""
    for stmt in (stmt for stmt in block.stmts if stmt.regions):
        if stmt.op != Loop():
            yield from (found for region in stmt.regions for found in _chosen(region))
        elif not (in_lanes and _runs_on_vectors(stmt, in_lanes)):
            (body,), waiting, trips = stmt.regions, Cutter(stmt).waiting, guessed(stmt.operands[0])
            if totals := _totals_of(stmt, waiting) if waiting and trips >= _FEWEST_TRIPS else {}:
                yield stmt, totals
            if any(inner.regions for inner in body.stmts):
                is_free = trips >= _FEWEST_LANES and len(totals) == len(waiting)
                yield from _chosen(body, _in_lanes(body) if is_free else ())


def _in_lanes(body: Block) -> Container[Node]:
    """What follows a loop's counter. Nothing if that is scaled, as in `a[i * n + j]`."""
    stmts = body.walk()
    found = downstream(graph_of(stmts), body.params[:1])
    products = (s.results[0] for s in stmts if s.op == Elementwise("multiply") and s in found)
    return () if any(x.type == INDEX for x in products) else found


def _runs_on_vectors(loop: Stmt, in_lanes: Container[Node]) -> bool:
    """Those of the loop around it. Each lane then keeps its own order, which is cheaper still."""
    for stmt in Block((), (loop,), ()).walk():
        if isinstance(stmt.op, Read):
            indices = stmt.operands[1 : 1 + sum(c.indexed for c in stmt.op.window.coordinates[:-1])]
            if any(index in in_lanes for index in indices):
                return False
        elif stmt.has_effect or (stmt.regions and (stmt.op != Loop() or stmt.operands[0] in in_lanes)):
            return False
    return True


def _totals_of(loop: Stmt, waiting: Sequence[Carry]) -> dict[Carry, _Update]:
    """Nothing unless they are all that the trips wait for."""
    (body,), totals = loop.regions, {}
    if any(x.type.is_growing for x in loop.operands + loop.reads):
        return {}
    chains = _Chains(body)
    for carry in waiting:
        position, updates = (None, []) if carry.param.type.shape else chains.follow(carry.param)
        if position != body.params.index(carry.param) - 1 or len({x[:2] for x in updates}) != 1:
            return {}
        overflow = next((x.overflow for x in updates if x.overflow), None)
        if overflow and not all(x.overflow for x in updates):  # the count might also shrink
            return {}
        totals[carry] = updates[0]._replace(may_be_minus_zero=any(x.may_be_minus_zero for x in updates))
    return totals


class _Chains:
    """Follows a running value through a block."""

    def __init__(self, block: Block) -> None:
        self.block, self.readers = block, readers_in(block)
        self.sources: dict[Value, Stmt] = {y: stmt for stmt in block.stmts for y in stmt.results}

    def follow(self, x: Value) -> tuple[int | None, list[_Update]]:
        """Which result it becomes, and by what updates. None if anything else reads it on the way."""
        updates = []
        while self.readers[x] and x not in self.block.results:
            if not (step := self.step(x)):
                break
            x = step[0]
            updates += step[1]
        is_alone = not self.readers[x] and self.block.results.count(x) == 1
        return self.block.results.index(x) if is_alone else None, updates

    def step(self, x: Value) -> tuple[Value, list[_Update]] | None:
        first, *others = self.readers[x]
        if not first.is_static or first.operands.count(x) > 1:
            return None
        if others:
            return self.pair(x, first, others[0]) if len(others) == 1 else None
        if first.regions:
            return self.region(x, first)
        if first.op == Elementwise("subtract") and first.operands[0] is x and not x.type.is_float:
            return first.results[0], [_Update("add")]
        is_exact = is_accumulation(first) and not (x.type.is_float and first.op == Elementwise("add"))
        return (first.results[0], [_Update(str(first.op))]) if is_exact else None

    def region(self, x: Value, stmt: Stmt) -> tuple[Value, list[_Update]] | None:
        if isinstance(stmt.op, If) and x not in stmt.operands:
            (k, then), (other, otherwise) = (_Chains(arm).follow(x) for arm in stmt.regions)
            return (stmt.results[k], then + otherwise) if k is not None and k == other else None
        if stmt.op == Loop() and x is not stmt.operands[0] and x not in stmt.regions[0].captures:
            k = stmt.operands.index(x)
            position, updates = _Chains(stmt.regions[0]).follow(stmt.regions[0].params[k])
            return (stmt.results[k], updates) if position == k - 1 else None
        return None

    def pair(self, x: Value, first: Stmt, second: Stmt) -> tuple[Value, list[_Update]] | None:
        """A count and its test for overflow, or a comparison and its choice."""
        if not isinstance(first.op, Elementwise) or len(first.operands) != 2:
            return None
        name, (made,), term = first.op.name, first.results, first.operands[first.operands[0] is x]
        if name == "add" and x.type == INDEX and number_in(term) in _STEPS:
            check = self.only_reader(second.results[0]) if second.op == Elementwise("less") else None
            if not (check and type(check.op) is Check and not check.results and second.operands == (made, x)):
                return None
            self.readers[made].remove(second)
            return made, [_Update("add", overflow=check)]
        if (
            name not in ("less", "less_equal")
            or second.op != Select()
            or self.only_reader(made) is not second
        ):
            return None
        takes, keeps = (second.operands == (made, *pair) for pair in ((term, x), (x, term)))
        if not (takes or (keeps and not x.type.is_float)):  # a NaN would get in, and the next term oust it
            return None
        combine = "maximum" if takes == (first.operands[0] is x) else "minimum"
        update = _Update(combine, name, self.may_be_minus_zero(term)) if x.type.is_float else _Update(combine)
        return second.results[0], [update]

    def only_reader(self, x: Value) -> Stmt | None:
        return self.readers[x][0] if len(self.readers[x]) == 1 and x not in self.block.results else None

    def may_be_minus_zero(self, x: Value) -> bool:
        """Errors and distances are not."""
        while (stmt := self.sources.get(x)) and isinstance(stmt.op, Elementwise):
            name, x = stmt.op.name, stmt.operands[-1]
            if name in ("absolute", "exp", "hypot") or (name == "multiply" and x is stmt.operands[0]):
                return False
            if name not in ("add", "sqrt", "root"):
                break
        return True


def _accumulating(b: Builder, loop: Stmt, totals: Mapping[Carry, _Update], names: Renaming) -> list[Value]:
    (body,), carries = loop.regions, carries_of(loop)
    blanks = {c: Const(c.param.type, identity(x.combine, c.param.type.dtype)) for c, x in totals.items()}
    signed = [carry for carry, update in totals.items() if update.may_be_minus_zero]
    no_zero = Const(INDEX, identity("minimum", INT64))

    def trip(i: Value, *state: Value) -> list[Value]:
        before = dict(zip(carries, state))
        own = dict(zip(carries, b.inline(body, [i, *(before | blanks).values()], names)))
        b.at, b.derived = loop.at, loop.derived
        after = own | {carry: b.apply(x.combine, before[carry], own[carry]) for carry, x in totals.items()}
        ranks = (_rank(Term(b, own[c]), Term(b, i), totals[c], Term(b, no_zero)) for c in signed)
        return [*after.values(), *(b.apply("minimum", *pair) for pair in zip(state[len(carries) :], ranks))]

    starts = {carry: names[carry.start] for carry in carries}
    made, *ends = b.loop(
        names[loop.operands[0]], [*(starts | blanks).values(), *[no_zero] * len(signed)], trip
    )
    finals = dict(zip(carries, ends))
    for carry, rank in zip(signed, ends[len(carries) :]):
        total, is_minus = Term(b, finals[carry]), call("bitwise_and", Term(b, rank), 1).equals(1)
        finals[carry] = where(total.equals(0), where(is_minus, total.full(-0.0), 0), total).value
    for carry, update in totals.items():
        finals[carry] = _merged(b, update, starts[carry], finals[carry])
    return [made, *finals.values()]


def _rank(own: Term, i: Term, update: _Update, no_zero: Term) -> Value:
    """Least in the trip whose zero would have stayed, and odd if that is -0.0."""
    is_minus = call("copysign", 1, own) < 0
    order = i * (2 if update.comparison == "less" else -2)
    return where(own.equals(0), order + is_minus.cast(INT64), no_zero).value


def _merged(b: Builder, update: _Update, start: Value, total: Value) -> Value:
    if update.comparison:
        pair = (start, total) if update.combine == "maximum" else (total, start)
        return b.select(b.apply(update.comparison, *pair), total, start)
    merged = b.apply(update.combine, start, total)
    if update.overflow:
        b.at = update.overflow.at
        b.emit(update.overflow.op, b.apply("less", merged, start))
    return merged
