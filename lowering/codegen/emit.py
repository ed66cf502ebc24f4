"""From the finished loop IR to a Kernel. See abi.py for the calling convention.

Note [Polling]
So that Ctrl-C is seen, each trip of a long loop counts down its estimated work, and polls when that runs out.
A poll also follows every long step. A task cannot tell how long its caller has gone without a poll, so one
that is part of something long polls as it starts. A kernel's first poll comes early, as it also releases the
GIL: loops with run-time counts then keep it only if they turn out short.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from ...base.types import Array
from ...ir.program import Block, Stmt
from .. import abi
from ..entries import Axis, Buffer, Expr, Index, Load, count_of, loads_in
from ..llvm import NULL, Function, Module, Val, i64
from ..loops import (
    READ,
    STATUS,
    Allocate,
    Body,
    Branch,
    EachLane,
    ExternalCall,
    Fail,
    For,
    Parallel,
    Product,
    Refill,
    Repeat,
    Reserve,
    Section,
    Step,
    Store,
    commits,
    walk,
)
from ..routine import Routine
from ..schedule.cost import MICROSECOND, Costs, executions, trips
from ..schedule.memory import Memory, Stretch, plan_memory
from ..schedule.repeats import pattern_of
from .access import Environment, LaneAxes
from .growing import Grower
from .routines.draws import draw, sampler_of
from .routines.matmul import MatMul
from .shortcuts import allows_spare_lanes, common_mask

_LONG = 50 * MICROSECOND
_POLL_INTERVAL = 500 * MICROSECOND  # estimates can be a hundred times too low, as for subnormal numbers
_UNROLLED = 160  # the most steps that unrolling one loop may give
_MOST_UNROLLED = 10  # trips
_FEW = 16  # stores, which compile sooner than a loop


def emit_kernel(function: Block, body: Body, constants: tuple[Array, ...], costs: Costs) -> abi.Kernel:
    memory = plan_memory(body)
    scratch = Stretch(True, memory.worker_bytes)
    steps = [step for step, _ in walk(body)]
    memory.worker_bytes += abi.aligned(max((_scratch_bytes(step, costs) for step in steps), default=0))
    checks = tuple(dict.fromkeys(step.check for step in steps if isinstance(step, Fail)))
    callbacks = tuple(
        step.callee for step in steps if isinstance(step, ExternalCall) and isinstance(step.callee, Stmt)
    )
    numbers = {stmt: number for stmts in (checks, callbacks) for number, stmt in enumerate(stmts)}
    module = Module(costs.target)

    def kernel(fn: Function, context: Val, buffers: Val) -> None:
        emitter = _Emitter(fn, Environment(context, buffers, i64(0)), memory, scratch, costs, numbers)
        for step in body:
            emitter.is_committed |= commits(step)
            emitter.body((step,))

    module.define("kernel", "void", ["ptr", "ptr"], kernel, linkage="")
    params, results = abi.buffer_types(function)
    parallel = any(isinstance(step, Parallel) for step in steps)
    lends_gil = parallel and bool(module.imports)  # see Note [Foreign loops] and Note [No workspace]
    calls = any(isinstance(s, Product) or (isinstance(s, ExternalCall) and not s.rare) for s in steps)
    is_nested = any(_has_open_loop(step.body) for step in steps if isinstance(step, For))
    may_not_poll = is_nested or ((parallel or calls) and _has_open_loop(body))  # or poll late
    return abi.Kernel(
        llvm=str(module),
        target=costs.target,
        params=params,
        results=results,
        found_lengths=len(results) - len(function.results),
        constants=constants,
        imports=module.imports,
        shared=module.shared,
        shared_bytes=memory.shared_bytes,
        worker_bytes=memory.worker_bytes,
        growing=memory.slots,
        checks=checks,
        callbacks=callbacks,
        parallel=parallel,
        long=lends_gil or may_not_poll or sum(map(costs.duration, body)) > _LONG,
    )


def _has_open_loop(body: Body) -> bool:
    return any(isinstance(step, For) and step.inputs for step, _ in walk(body))


def _matmul(step: Product) -> MatMul:
    a, b, c = ((down.flat.offset, across.flat.offset) for down, across in _strides(step))
    sides = step.rows, step.columns, step.summed
    m, n, k = (None if side[-1].counts else extent for side, extent in zip(sides, step.extents))
    return MatMul(step.outputs[0].dtype, m, n, k, a, b, c, bool(step.combine))


def _strides(step: Product) -> list[tuple[Load, Load]]:
    """For each matrix, the entries as far from its buffer's start as one step down and one step across."""

    def moved(place: Expr, axis: Axis) -> Load:
        assert isinstance(place, Load)
        return Load(place.buffer, tuple(Index((), index.step(axis)) for index in place.at))

    rows, columns, summed = step.rows[-1], step.columns[-1], step.summed[-1]
    sides = zip((*step.inputs[:2], *step.outputs), (rows, summed, rows), (summed, columns, columns))
    return [(moved(place, down), moved(place, across)) for place, down, across in sides]


def _scratch_bytes(step: Step, costs: Costs) -> int:
    if isinstance(step, Product):
        return _matmul(step).scratch_bytes(costs.target)
    if _takes_table(step):
        return 8 * (len(step.inputs) + len(step.outputs))
    return (
        step.callee.scratch_bytes
        if isinstance(step, ExternalCall) and isinstance(step.callee, Routine)
        else 0
    )


def _takes_table(step: Step) -> bool:
    """The table lies in the scratch memory, since a thread's stack may be small."""
    return isinstance(step, ExternalCall) and (isinstance(step.callee, Stmt) or step.callee.takes_table)


class _Emitter(Grower):
    """Writes one function: the kernel, or the body of a Parallel or a Section."""

    def __init__(
        self,
        fn: Function,
        env: Environment,
        memory: Memory,
        scratch: Stretch,
        costs: Costs,
        numbers: dict[Stmt, int],
    ) -> None:
        super().__init__(fn, env, memory)
        self.scratch, self.costs, self.numbers = scratch, costs, numbers
        self.shares = i64(1)  # the trips of the enclosing Parallel
        self.is_committed = False  # so that Ctrl-C must wait: see Note [Committing]
        self.patience = fn.holding(i64(_LONG))  # the work left until the next poll

    def body(self, body: Body) -> None:
        for step in body:
            match step:
                case Store():
                    self.store(step.outputs[0], self.value(step.inputs[0]), step.combine)
                case For():
                    mask = common_mask(step)
                    is_needed = self.fn.when(self.fn.any(self.value(mask))) if mask else nullcontext()
                    with is_needed, self.looked_up(step):
                        self.loop(step)
                case EachLane():
                    self.each_lane(step.bodies[0])
                case Branch():
                    self.fn.either(
                        self.value(step.inputs[0]), *(lambda arm=arm: self.body(arm) for arm in step.bodies)
                    )
                case Repeat():
                    self.run_repeat(step)
                case Parallel() | Section():
                    self.run_task(step)
                case Fail():
                    self.fail(step)
                case Product() | ExternalCall():
                    self.call(step)
                case Reserve():
                    self.reserve(step.outputs[0].buffer, self.fn.op("add", self.value(step.inputs[0]), 1))
                case Allocate():
                    self.allocate(step.outputs[0].buffer)
                case Refill():
                    self.refill(step.outputs[0].buffer, [load.buffer for load in loads_in(step.inputs)])
            if not isinstance(step, Store):
                self.writes.update(step.written)
                if self.costs.duration(step) > _POLL_INTERVAL:
                    self.poll()

    def loop(self, loop: For) -> None:
        fn, extent, width = self.fn, loop.axis.extent, loop.width
        outer, tail = self.lanes, extent % width
        longest = self.costs.duration(loop) * (extent / trips(loop) if loop.inputs else 1)
        is_long = longest > _POLL_INTERVAL * (10 if loop.independent else 1)

        def trip(start: Val | int, lanes: int = width, live: Val | None = None) -> None:
            self.axes[loop.axis] = start
            if loop.lane:
                read = {place.buffer for place, mode in loop.accesses if mode == READ} if live else ()
                self.axes[loop.lane], self.lanes = 0, LaneAxes((loop.axis, loop.lane), lanes, live, read)
            self.body(loop.body)
            self.lanes = outer
            if is_long:
                self.spend(lanes * sum(map(self.costs.duration, loop.body)))
            del self.axes[loop.axis]

        if loop.is_stoppable:
            self.open_loop(loop, trip)
        elif loop.inputs:
            self.counted_loop(loop, trip)
            if not is_long and longest > _LONG and self.axes:  # the loops around it count on a typical count
                count = fn.intrinsic("smax", self.value(loop.inputs[0]), i64(0))
                self.spend(fn.op("mul", count, math.ceil(longest / extent)))
        elif loop.chunk:
            first = fn.op("mul", i64(self.axes[loop.chunk]), loop.chunk_size)
            end = fn.op("add", first, loop.chunk_size)
            with fn.loop(first, fn.intrinsic("smin", end, i64(extent - tail)), width) as start:
                trip(start)
            if tail:
                with fn.when(fn.op("icmp sge", end, extent)):
                    trip(extent - tail, tail)
        else:
            if extent // width <= 1 or self.is_worth_unrolling(loop):
                for position in range(0, extent - tail, width):
                    trip(position)
            else:
                with fn.loop(0, extent - tail, width) as start:
                    trip(start)
            if tail:
                trip(extent - tail, tail)

    def is_worth_unrolling(self, loop: For) -> bool:
        """With constant indices, the stack buffers that a short loop steps through become registers.

        Otherwise only a loop whose own overhead rivals its body is worth the compile time.
        """
        trips = loop.axis.extent // loop.width
        if trips > _MOST_UNROLLED:
            return False
        steps = ((step, path) for step, path in walk(loop.body) if not step.bodies)
        size = sum(
            min(executions(path), _MOST_UNROLLED) * (1 + self.costs.arithmetic(step) / 3)
            for step, path in steps
        )
        size *= math.ceil(max(loop.width, self.lanes.width) / self.costs.lanes(loop))
        on_stack = (place for place, _ in loop.accesses if place.buffer in self.memory.stack)
        frees_registers = any(place.flat.step(loop.axis) for place in on_stack)
        return trips * size <= (_UNROLLED if frees_registers or trips <= 3 else 12 * bool(self.axes))

    def counted_loop(self, loop: For, trip: Callable[..., None]) -> None:
        """Whole vectors, and then what is left: under a mask if the CPU has them, or entry by entry."""
        fn, width, first, end = self.fn, loop.width, i64(0), self.value(loop.inputs[0])
        if loop.chunk:
            end = fn.intrinsic("smax", end, i64(0))
            vectors = fn.op("udiv", end, fn.op("mul", self.shares, width))
            size = fn.op("mul", fn.op("add", vectors, 1), width)
            first = fn.op("mul", i64(self.axes[loop.chunk]), size)
            end = fn.intrinsic("smin", fn.op("add", first, size), end)
        if width > 1:
            left = fn.intrinsic("smax", fn.op("sub", fn.intrinsic("smax", end, i64(0)), first), i64(0))
            start, first = first, fn.op("add", first, fn.op("sub", left, fn.op("urem", left, width)))
            with fn.loop(start, first, width) as position:
                trip(position)
        if self.costs.target.vector_bytes >= 32 and allows_spare_lanes(loop):
            with fn.when(fn.op("icmp slt", first, end)):
                trip(first, width, fn.op("sub", end, first))
        else:
            with fn.loop(first, end) as position:
                trip(position, 1)

    def open_loop(self, loop: For, trip: Callable[[Val], None]) -> None:
        fn, counter = self.fn, self.fn.holding(i64(0))

        def goes_on() -> Val:
            count, flag = map(self.value, loop.inputs)
            return fn.op("and", fn.op("icmp slt", fn.load("i64", counter, 8), count), flag)

        with fn.repeat(goes_on):
            position = fn.load("i64", counter, 8)
            trip(position)
            fn.store(fn.op("add", position, 1), counter, 8)

    def each_lane(self, body: Body) -> None:
        lanes, self.lanes = self.lanes, LaneAxes()
        firsts = {axis: self.axes[axis] for axis in lanes.axes}
        with self.fn.loop(0, lanes.live or lanes.width) as lane:
            self.axes.update({axis: self.fn.op("add", lane, first) for axis, first in firsts.items()})
            self.body(body)
        self.axes.update(firsts)
        self.lanes = lanes

    def outline(self, step: Parallel | Section, shares: Val) -> tuple[str, Val]:
        """A step's body as a task, and the words that hand it this function's state."""
        fn, outer = self.fn, [axis for axis, position in self.axes.items() if isinstance(position, Val)]
        passed = [self.env.buffers, shares, *(i64(self.axes[axis]) for axis in outer)]
        words = fn.array("i64", passed)

        def task(fn: Function, context: Val, words: Val, chunk: Val, worker: Val) -> None:
            with fn.at_entry():
                buffers, shares, *axes = [
                    fn.load(x.type, fn.offset(words, k, "i64"), 8) for k, x in enumerate(passed)
                ]
            inner = self.within(fn, Environment(context, buffers, worker), shares)
            inner.lanes, inner.axes = self.lanes, self.axes | dict(zip(outer, axes))
            if isinstance(step, Parallel):
                inner.axes[step.axis] = chunk
            if self.costs.duration(step) > _POLL_INTERVAL or _has_open_loop(step.bodies[0]):
                inner.poll()
            inner.body(step.bodies[0])

        name = f"task{len(fn.module.globals)}"
        return fn.module.define(
            name, "void", ["ptr", "ptr", "i64", "i64"], task, attributes="noinline"
        ), words

    def run_task(self, step: Parallel | Section) -> None:
        fn, context = self.fn, self.env.context
        if isinstance(step, Section):
            name, words = self.outline(step, self.shares)
            fn.call("void", name, context, words, i64(0), self.env.worker)
        else:
            count = self.value(step.inputs[0]) if step.inputs else i64(step.axis.extent)
            if step.per_thread:
                count = fn.intrinsic("smin", count, self.unchanging("i64", fn.offset(context, abi.THREADS)))
            name, words = self.outline(step, count)
            fn.call("void", "gf_parallel", context, Val("ptr", f"@{name}"), words, count)
        self.leave_if(fn.load("i64", fn.offset(context, abi.STATUS), 8))

    def run_repeat(self, step: Repeat) -> None:
        """Its function takes the addresses and outer indices, as only those differ between repeats."""
        fn, memory, (key, buffers, axes) = self.fn, self.memory, pattern_of(step)
        homes = tuple((x in memory.registers, x in memory.stack) for x in buffers)
        passed: list[Buffer | Axis] = [x for x, home in zip(buffers, homes) if not any(home)]
        passed += [axis for axis in axes if axis in self.axes]
        values = [self.base(x) if isinstance(x, Buffer) else i64(self.axes[x]) for x in passed]

        def function(fn: Function, context: Val, worker: Val, shares: Val, *given: Val) -> None:
            inner = self.within(fn, Environment(context, NULL, worker), shares)
            for x, value in zip(passed, given):
                (inner.bases if isinstance(x, Buffer) else inner.axes)[x] = value  # type: ignore[index]
            inner.body(step.bodies[0])

        kind = key, homes, tuple(axis in self.axes for axis in axes), self.is_committed
        name = fn.module.names.setdefault(kind, f"repeat{len(fn.module.names)}")
        values = [self.env.context, self.env.worker, self.shares, *values]
        fn.module.define(name, "void", [x.type for x in values], function, attributes="noinline")
        fn.call("void", name, *values)
        if self.costs.duration(step) > _POLL_INTERVAL or _has_open_loop(step.bodies[0]):
            self.leave_if(fn.load("i64", fn.offset(self.env.context, abi.STATUS), 8))

    def within(self, fn: Function, env: Environment, shares: Val) -> _Emitter:
        """For a function that this one calls."""
        inner = _Emitter(fn, env, self.memory, self.scratch, self.costs, self.numbers)
        inner.shares, inner.is_committed = shares, self.is_committed
        return inner

    def spend(self, work: float | Val) -> None:
        """See Note [Polling]."""
        fn = self.fn
        work = work if isinstance(work, Val) else int(min(work, _POLL_INTERVAL)) + 1
        left = fn.op("sub", fn.load("i64", self.patience, 8), work)
        fn.store(left, self.patience, 8)
        with fn.when(fn.op("icmp slt", left, 0), rare=True):
            self.poll()

    def poll(self) -> None:
        if self.is_committed:
            return
        self.fn.store(i64(_POLL_INTERVAL), self.patience, 8)
        self.leave_if(self.fn.call("i64", "gf_poll", self.env.context, self.env.worker))

    def claim_status(self, status: int) -> Val:
        """Whether this is the first failure, whose details are the ones reported."""
        claim = self.fn.module.define("claim", "i1", ["ptr", "i64"], _claim, attributes="noinline cold")
        return self.fn.call("i1", claim, self.env.context, i64(status))

    def fail(self, step: Fail) -> None:
        fn, failed = self.fn, self.value(step.inputs[0])
        with fn.when(fn.any(failed), rare=True):
            details = self.at_first(failed, [self.value(detail) for detail in step.inputs[1:]])
            with fn.when(self.claim_status(self.numbers[step.check] + 1)):
                for position, detail in enumerate(details):
                    byte_sized = fn.convert("zext", detail, "i8") if detail.type == "i1" else detail
                    fn.store(byte_sized, fn.offset(self.env.context, abi.DETAILS + 8 * position))
            fn.leave()

    def call(self, step: Product | ExternalCall) -> None:
        fn, scratch = self.fn, self.in_arena(self.scratch)
        inputs = step.inputs[:2] if isinstance(step, Product) else step.inputs
        places = [p for p in (*inputs, *step.outputs) if isinstance(p, Load) and p.buffer is not STATUS]
        if isinstance(step, ExternalCall) and isinstance(step.callee, Stmt):
            return self.call_back(step.callee, places)
        pointers = (
            [self.table(places)] if _takes_table(step) else [self.locate(place)[0][0] for place in places]
        )
        if isinstance(step, Product):
            share = (i64(self.axes[step.share]), self.shares) if step.share else (i64(0), i64(1))
            lengths = [self.value(count) for count in step.inputs[2:]]
            strides = [i64(self.index(entry.address)[0]) for pair in _strides(step) for entry in pair]
            _matmul(step).emit(fn, pointers[0], pointers[1], pointers[2], scratch, *share, lengths, strides)
        elif isinstance(step.callee, Routine) and (starved := step.callee.emit(fn, pointers, scratch)):
            with fn.when(starved, rare=True):
                self.claim_status(abi.OUT_OF_MEMORY)
                fn.leave()

    def call_back(self, stmt: Stmt, places: Sequence[Load]) -> None:
        """Unless it is a draw that needs no Python. See Note [Draws]."""
        fn = self.fn

        def ask() -> None:
            number = i64(self.numbers[stmt])
            self.leave_if(fn.call("i64", "gf_callback", self.env.context, number, self.table(places)))

        if not (sampler := sampler_of(stmt.op)):
            return ask()
        *given, result = (self.locate(place)[0][0] for place in [*places[: 2 + sampler.arity], places[-1]])
        entries = i64(1)
        for n in places[-1].buffer.shape:
            entries = fn.op("mul", entries, self.value(count_of(n)))
        with fn.when(draw(fn, stmt, given, result, entries), rare=True):
            ask()

    def table(self, places: Sequence[Load]) -> Val:
        """The addresses of whole buffers. A loop copies those of the kernel's own, which may be thousands."""
        fn = self.fn
        slots = [p.buffer.slot if p.buffer.read_only and len(places) > _FEW else None for p in places]
        table = self.in_arena(self.scratch)
        if any(slot is not None for slot in slots):
            numbers = fn.module.table([i64(slot or 0) for slot in slots])
            with fn.loop(0, len(places)) as k:
                slot = fn.load("i64", fn.offset(numbers, k, "i64"), 8)
                address = fn.load("ptr", fn.offset(self.env.buffers, slot, "ptr"), 8)
                fn.store(address, fn.offset(table, k, "ptr"), 8)
        for position, place in enumerate(places):
            if slots[position] is None:
                fn.store(self.locate(place)[0][0], fn.offset(table, position, "ptr"), 8)
        return table


def _claim(fn: Function, context: Val, status: Val) -> Val:
    outcome = fn.let(
        "{i64, i1}", f"cmpxchg {fn.offset(context, abi.STATUS)}, i64 0, {status} seq_cst seq_cst"
    )
    return fn.let("i1", f"extractvalue {outcome}, 1")
