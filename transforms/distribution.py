"""Loop distribution: the work that no trip hands to the next gets a loop of its own.

    for i in range(n):                          for i in range(n):        # vectors and threads
        total += log(x[i])        becomes           terms[i] = log(x[i])
                                                for i in range(n):        # in order, so it rounds as written
                                                    total += terms[i]

The values that cross are stored a strip at a time, so that they stay in the cache. A recurrence whose results
feed costly work is cut off first in the same way. Effects all stay in one loop, and so in their order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..base.types import INDEX, Extent, Type
from ..ir.builder import Builder
from ..ir.dataflow import carries_of
from ..ir.ops import Loop, Write
from ..ir.program import Block, Const, Stmt, Value, number_in
from ..ir.renaming import Renaming
from ..ir.window import Window
from .batching import batch
from .cuts import Cut, Cutter, as_function
from .inlining import replaced
from .simplify import simplify
from .strips import even_size, in_strips
from .work import guessed

_STRIP = 1 << 17  # entries that cross in one strip
_BATCH = 384  # trips that run as one, so that their arrays stay in the first cache


def distributed(function: Block) -> Block:
    for choose in (Cutter.after_recurrence, Cutter.before_recurrence):
        function = _with_cuts(function, choose, _as_loop, _STRIP)
    return function


def with_nests_batched(function: Block) -> Block:
    """Independent trips around loops with run-time counts, as one trip on arrays.

    Where those counts are the same for all trips, the inner loops and their tapes then serve all at once.
    """
    batched = _with_cuts(function, Cutter.around_shared_counts, _as_arrays, _BATCH)
    return function if batched is function else simplify(batched)


def _with_cuts(
    function: Block,
    choose: Callable[[Cutter], Cut | None],
    first: Callable[..., Sequence[Value]],
    longest: int,
) -> Block:
    loops = (stmt for stmt in function.walk() if stmt.regions and stmt.op == Loop())
    cuts = {loop: cut for loop in loops if (cut := choose(Cutter(loop)))}
    if not cuts:
        return function

    def replacement(b: Builder, loop: Stmt, names: Renaming) -> Sequence[Value] | None:
        if loop not in cuts:
            return None
        operands, size = names.all(loop.operands), max(min(_STRIP // max(cuts[loop].width, 1), longest), 1)
        size = even_size(operands[0], size)
        is_one_strip = number_in(operands[0]) is not None and guessed(operands[0]) <= size
        strip = partial(_both, b, loop, cuts[loop], names, first, size)
        if is_one_strip:
            return strip(Const(INDEX, 0), operands[0], operands[1:])
        return in_strips(b, Loop(), operands, size, strip)

    return replaced(function, replacement)


def _both(
    b: Builder,
    loop: Stmt,
    cut: Cut,
    names: Renaming,
    first: Callable[..., Sequence[Value]],
    size: int,
    start: Value,
    count: Value,
    starts: Sequence[Value],
) -> list[Value]:
    """The two loops for one strip."""
    carries, (body,) = carries_of(loop), loop.regions
    state = dict(zip(carries, starts))
    rows = guessed(count) if isinstance(count, Const) else b.length(count, size)
    early = first(b, body, cut, names, start, rows, [state[carry] for carry in cut.first_carries])
    state.update(zip(cut.first_carries, early))
    second = Block(
        (body.params[0], *cut.crossing, *(carry.param for carry in cut.second_carries)),  # type: ignore[arg-type]
        tuple(cut.second),
        tuple(carry.end for carry in cut.second_carries),
    )

    def trip(i: Value, *params: Value) -> list[Value]:
        crossed = [b.read(x, Window.row(x.type.shape), i) for x in early[len(cut.first_carries) :]]
        return b.inline(second, [_shifted(b, i, start), *crossed, *params], names)

    b.at, b.derived = loop.at, loop.derived
    made, *late = b.loop(count, [state[carry] for carry in cut.second_carries], trip)
    state.update(zip(cut.second_carries, late))
    return [made, *state.values()]


def _shifted(b: Builder, i: Value, start: Value) -> Value:
    return i if number_in(start) == 0 else b.apply("add", i, b.broadcast(start, i.type.shape))


def _as_loop(
    b: Builder, body: Block, cut: Cut, names: Renaming, start: Value, rows: Extent, starts: Sequence[Value]
) -> Sequence[Value]:
    """The first loop's final carries, and then a row of each crossing value for each trip."""
    params, ends = [c.param for c in cut.first_carries], [c.end for c in cut.first_carries]
    first = Block((body.params[0], *params), tuple(cut.first), (*ends, *cut.crossing))
    stores = [Const(Type(x.type.dtype, (rows, *x.type.shape)), 0) for x in cut.crossing]

    def trip(i: Value, *state: Value) -> list[Value]:
        values = b.inline(first, [_shifted(b, i, start), *state[: len(params)]], names)
        pairs = zip(state[len(params) :], values[len(params) :])
        return values[: len(params)] + [b.write(x, Window.row(x.type.shape), y, i) for x, y in pairs]

    return b.loop(rows, [*starts, *stores], trip)[1:]


def _as_arrays(
    b: Builder, body: Block, cut: Cut, names: Renaming, start: Value, rows: Extent, starts: Sequence[Value]
) -> Sequence[Value]:
    trip, counters = as_function(body, cut), _shifted(b, b.iota((rows,), 0), start)
    captures = trip.params[1:]
    every = batch(trip, [True] + [False] * len(captures), rows)
    stacks = iter(b.inline(every, [counters, *names.all(captures)], Renaming(names)))
    crossed, finals = [next(stacks) for _ in cut.crossing], []
    for carry, base in zip(cut.first_carries, starts):
        write = next(stmt for stmt in cut.first if carry.end in stmt.results)
        assert isinstance(write.op, Write)
        window, update = write.op.window.stacked((rows,), shared=True), next(stacks)
        indices = [next(stacks) for _ in write.operands[2:]]
        spread = (b.broadcast(x, window.shape, range(x.type.rank)) for x in indices)
        finals.append(b.write(base, window, update, *spread))
    return [*finals, *crossed]
