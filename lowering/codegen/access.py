"""Emits expressions, loads and stores, on scalars or across the lanes of a vector loop.

In a vector loop a value stays a scalar for as long as it is the same in every lane.

Note [Spare lanes]
What is left over of a run-time count goes as one more vector, whose spare lanes repeat the first lane: they
read what it reads, so they compute valid indices and fail only if it fails. Their stores go nowhere, except
to the temporaries that each lane has for itself. Steps that take the lanes one by one leave them out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...base.types import BOOL, INT64, DType
from ...ir.elementwise import Elementwise
from ...ir.ops import identity
from .. import abi
from ..entries import Apply, Axis, Buffer, Expr, Index, Literal, Load, Position
from ..llvm import TRUE, Function, Val, constant, element_of, i64, suffix, vector
from ..loops import Step, Store, walk
from ..schedule.memory import Memory, Stretch
from .math.emit import emit_elementwise


class LaneAxes(NamedTuple):
    """The axes that step by one from lane to lane, and how many lanes are in use."""

    axes: tuple[Axis, ...] = ()
    width: int = 1
    live: Val | None = None  # how many of them count, if not all: see Note [Spare lanes]
    read: Container[Buffer] = ()  # then, what the loop reads


class Environment(NamedTuple):
    """The arguments from which a function finds every buffer."""

    context: Val
    buffers: Val
    worker: Val


class Accessor:
    def __init__(self, fn: Function, env: Environment, memory: Memory) -> None:
        self.fn, self.env, self.memory = fn, env, memory
        self.axes: dict[Axis, Val | int] = {}  # in a vector loop, at the first lane
        self.lanes = LaneAxes()
        self.registers: dict[Buffer, Val] = {}
        self.writes: Counter[Buffer] = Counter()  # an earlier load serves until its buffer's count moves
        self.bases: dict[Buffer | int, Val] = {}
        self.found: dict[Buffer, Val] = {}  # see `looked_up`
        arena = self.unchanging("ptr", fn.offset(env.context, abi.ARENA))
        self.first_worker = fn.offset(arena, memory.shared_bytes)
        self.arenas = arena, fn.offset(self.first_worker, fn.op("mul", env.worker, memory.worker_bytes))

    def unchanging(self, type: str, pointer: Val, align: int = 8) -> Val:
        """A load that LLVM may move freely, as nothing writes there during the call."""
        return self.fn.pure(type, f"load {type}, {pointer}, align {align}, !invariant.load !{{}}")

    def in_arena(self, stretch: Stretch) -> Val:
        return self.fn.offset(self.arenas[stretch.private], stretch.offset)

    def slot(self, buffer: Buffer) -> Val:
        """Where the runtime keeps the memory of a buffer that is not static."""
        if buffer.slot is not None:
            return self.passed(buffer.slot)
        private, offset = self.memory.growing[buffer]
        return self.fn.offset(self.arenas[True] if private else self.first_worker, offset)

    def base(self, buffer: Buffer) -> Val:
        if buffer in self.bases:
            return self.bases[buffer]
        if buffer in self.memory.growing or buffer.is_handed_over:
            return self.found.get(buffer) or self.fn.load("ptr", self.slot(buffer), 8)
        if buffer in self.memory.arena:
            return self.in_arena(self.memory.arena[buffer])
        if buffer.slot is not None:
            return self.passed(buffer.slot)
        alignment = max(n for n in (8, 32, 64) if n <= max(buffer.nbytes, 8))
        self.bases[buffer] = self.fn.variable(f"[{buffer.size} x {_in_memory(buffer.dtype)}]", alignment)
        return self.bases[buffer]

    def passed(self, number: int) -> Val:
        if number not in self.bases:
            with self.fn.at_entry():
                self.bases[number] = self.unchanging("ptr", self.fn.offset(self.env.buffers, number, "ptr"))
        return self.bases[number]

    @contextmanager
    def looked_up(self, loop: Step) -> Iterator[None]:
        """Load the addresses and scalar indices that a loop leaves alone before it, as LLVM cannot tell."""
        before, moved = (
            self.found,
            {p.buffer for s, _ in walk([loop]) if type(s) is not Store for p in s.outputs},
        )
        self.found, written = dict(before), set(loop.written)
        for (buffer, at), _ in loop.accesses:
            if buffer in self.found or buffer in moved:
                continue
            if buffer in self.memory.growing or buffer.is_handed_over:
                self.found[buffer] = self.base(buffer)
            elif not at and buffer.dtype == INT64 and buffer in self.memory.arena and buffer not in written:
                self.found[buffer] = self.fn.load("i64", self.base(buffer), 8)
        yield
        self.found = before

    def index(self, index: Index) -> tuple[Val | int, int]:
        """An index as a start plus a stride per lane. The start is a vector if lanes look it up."""
        fn, known, stride = self.fn, index.offset, 0
        total: Val | None = None
        for term, step in index.terms:
            value = self.axes.get(term, 0) if isinstance(term, Axis) else self.value(term)
            stride += step * (term in self.lanes.axes)
            if isinstance(value, int):
                known += step * value
            else:
                value = value if step == 1 else fn.op("mul", value, _wrapped(step))
                total = value if total is None else fn.op("add", *self.alike([total, value]))
        if total is None:
            return _wrapped(known), stride
        return (fn.op("add", total, _wrapped(known)) if known else total), stride

    def alike(self, values: Sequence[Val]) -> list[Val]:
        lanes = max(value.lanes for value in values)
        return [self.fn.splat(value, lanes) for value in values]

    def value(self, expr: Expr) -> Val:
        if isinstance(expr, Apply):
            operands = self.alike([self.value(operand) for operand in expr.operands])
            return emit_elementwise(self.fn, expr.op, expr.operands[-1].dtype, operands, expr.relaxed)
        if isinstance(expr, Literal):
            return constant(element_of(expr.dtype), expr.number)
        if isinstance(expr, Position):
            start, stride = self.index(expr.of)
            start, width = i64(start), self.lanes.width
            if not stride or width == 1:
                return start
            steps = _numbers([lane * stride for lane in range(width)])
            steps = self.fn.select(self.mask(), steps, constant(steps.type, 0)) if self.lanes.live else steps
            return self.fn.op("add", self.fn.splat(start, width), steps)
        if expr.buffer in self.memory.registers:
            return self.registers[expr.buffer]
        if not expr.at and expr.buffer in self.found:
            return self.found[expr.buffer]
        return self.fetch(expr, *self.locate(expr))

    def mask(self, stride: int = 1) -> Val:
        """Which lanes are live, in the order of memory."""
        _, width, live, _ = self.lanes
        assert live
        return self.fn.op("icmp slt", _numbers(range(width)[::stride]), self.fn.splat(live, width))

    def if_live(self, lane: int, x: Val, otherwise: Val) -> Val:
        assert self.lanes.live
        return self.fn.select(self.fn.op("icmp sgt", self.lanes.live, lane), x, otherwise) if lane else x

    def is_masked(self, place: Load) -> bool:
        """Whether there are spare lanes, and no entries for them."""
        return bool(self.lanes.live) and not place.address.step(self.lanes.axes[1])

    def locate(self, place: Load) -> tuple[list[Val], int]:
        """One pointer with a stride of 0, 1 or -1, or else a pointer for each lane."""
        fn, width, element = self.fn, self.lanes.width, _in_memory(place.dtype)
        (start, stride), base = self.index(place.address), self.base(place.buffer)
        if isinstance(start, Val) and start.lanes > 1:
            starts = [fn.offset(base, fn.lane(start, lane), element) for lane in range(width)]
        elif abs(stride) > 1:
            starts = [fn.offset(base, start, element)] * width
        else:
            lowest = fn.offset(fn.offset(base, start, element), min(stride, 0) * (width - 1), element)
            return [lowest], stride * (width > 1)
        steps: list[Val | int] = [lane * stride for lane in range(width)]
        if stride and self.is_masked(place):
            steps = [self.if_live(lane, i64(step), i64(0)) for lane, step in enumerate(steps)]
        return [fn.offset(pointer, step, element) for pointer, step in zip(starts, steps)], 0

    def fetch(self, place: Load, pointers: Sequence[Val], stride: int) -> Val:
        fn, buffer, width = self.fn, place.buffer, self.lanes.width if stride else 1
        type, align = vector(_in_memory(buffer.dtype), width), buffer.dtype.itemsize

        def load(pointer: Val) -> Val:
            if buffer.read_only:
                return self.unchanging(type, pointer, align)
            return fn.pure(type, f"load {type}, {pointer}, align {align}", (buffer, self.writes[buffer]))

        if stride and self.is_masked(place):
            first = self.fetch(place, [fn.offset(pointers[0], (stride < 0) * (width - 1) * align)], 0)
            first = fn.convert("zext", first, "i8") if buffer.dtype == BOOL else first
            value = fn.masked_load(pointers[0], self.mask(stride), fn.splat(first, width))
        else:
            value = fn.pack([load(pointer) for pointer in pointers])
        if width & (width - 1):  # or LLVM's x86 back end may abort, where one lane is negated and spread
            value = fn.pure(type, f"freeze {value}")
        value = fn.shuffle(value, range(width)[::-1]) if stride < 0 else value
        return fn.op("icmp ne", value, 0) if buffer.dtype == BOOL else value

    def store(self, place: Load, value: Val, combine: str | None) -> None:
        fn, buffer, width = self.fn, place.buffer, self.lanes.width
        if buffer in self.memory.registers:
            self.registers[buffer] = value
            return
        (pointers, stride), value = self.locate(place), fn.splat(value, width)
        live, is_masked = self.lanes.live, self.is_masked(place)
        if live and combine and (is_masked or buffer not in self.lanes.read):
            value = fn.select(self.mask(), value, constant(value.type, identity(combine, buffer.dtype)))
        if len(pointers) > 1:  # in lane order, as lanes may meet at one entry
            updates = [fn.lane(value, lane) for lane in range(width)]
            if is_masked:
                nowhere = fn.holding(i64(0))
                pointers = [self.if_live(lane, pointer, nowhere) for lane, pointer in enumerate(pointers)]
        elif stride or width == 1:
            updates = [value]
        elif combine:
            updates = [self.fold(combine, buffer.dtype, value)]
        else:
            updates = [fn.lane(value, fn.op("sub", live, 1) if live else width - 1)]
        for pointer, update in zip(pointers, updates):
            if combine:
                update = self.combined(combine, buffer.dtype, self.fetch(place, [pointer], stride), update)
            update = fn.shuffle(update, range(width)[::-1]) if stride < 0 else update
            update = fn.convert("zext", update, "i8") if buffer.dtype == BOOL else update
            if stride and is_masked:
                fn.masked_store(update, pointer, self.mask(stride))
            else:
                fn.store(update, pointer, buffer.dtype.itemsize)
            self.writes[buffer] += 1

    def combined(self, combine: str, dtype: DType, total: Val, update: Val) -> Val:
        return emit_elementwise(self.fn, Elementwise(combine), dtype, [total, update], relaxed=True)

    def fold(self, combine: str, dtype: DType, value: Val) -> Val:
        """All lanes combined, half against half."""
        fn, lanes = self.fn, value.lanes
        if lanes == 1:
            return value
        power = 1 << (lanes.bit_length() - 1)
        if power < lanes:
            parts = (fn.shuffle(value, run) for run in (range(power), range(power, lanes)))
            return self.combined(combine, dtype, *(self.fold(combine, dtype, part) for part in parts))
        halves = (fn.shuffle(value, run) for run in (range(lanes // 2), range(lanes // 2, lanes)))
        return self.fold(combine, dtype, self.combined(combine, dtype, *halves))

    def at_first(self, flags: Val, values: Sequence[Val]) -> list[Val]:
        """Each value in the first lane whose flag is set."""
        fn, lane = self.fn, i64(0)
        if flags.lanes > 1:
            bits = fn.let(f"i{flags.lanes}", f"bitcast {flags} to i{flags.lanes}")
            lane = fn.call(bits.type, f"llvm.cttz.{suffix(bits)}", bits, TRUE)
        return [fn.lane(x, lane) for x in values]


def _in_memory(dtype: DType) -> str:
    return "i8" if dtype == BOOL else element_of(dtype)


def _numbers(numbers: Sequence[int]) -> Val:
    return Val(vector("i64", len(numbers)), f"<{', '.join(f'i64 {_wrapped(n)}' for n in numbers)}>")


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63
