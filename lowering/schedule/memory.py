"""Gives each temporary a home: a register, the stack, or a stretch or a slot that others reuse."""

from __future__ import annotations

import bisect
import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ..abi import ALIGNMENT, SLOT_BYTES, aligned
from ..entries import Buffer, Index
from ..loops import READ, Body, EachLane, Nesting, Parallel, Section, Step, Store, vector_loop, walk
from .lifetimes import Lifetime, lifetimes_in

_SMALL = 512  # bytes; LLVM can keep a stack buffer this small in registers
_STACK = 16384  # bytes of such buffers per function, which is safe on any thread's stack
_PAGE = 4096


class Stretch(NamedTuple):
    private: bool  # in each worker's part of the arena, rather than the shared part
    offset: int


@dataclass
class Memory:
    registers: set[Buffer] = field(default_factory=set)  # each is a single SSA value
    stack: set[Buffer] = field(default_factory=set)
    arena: dict[Buffer, Stretch] = field(default_factory=dict)
    growing: dict[Buffer, Stretch] = field(default_factory=dict)  # the slot of each that is not static
    slots: int = 0
    shared_bytes: int = 0
    worker_bytes: int = 0

    @property
    def slot_bytes(self) -> int:
        """Of the growing buffers' slots. This far after each slot stands the count of its cleared rows."""
        return SLOT_BYTES * self.slots


def plan_memory(body: Body) -> Memory:
    starts: dict[Step, int] = {}
    ends: dict[Step, int] = {}
    users: defaultdict[Buffer, list[tuple[Step, Nesting]]] = defaultdict(list)
    for time, (step, path) in enumerate(walk(body)):
        starts[step] = time
        ends.update(dict.fromkeys((*path, step), time))
        for buffer in {place.buffer for place, _ in step.own_accesses}:
            users[buffer].append((step, path))

    memory = Memory()
    stack_bytes: defaultdict[Step | None, int] = defaultdict(int)
    lifetimes: dict[bool, list[tuple[int, int, Buffer]]] = {False: [], True: []}
    growing: list[tuple[int, int, Buffer, bool]] = []
    for buffer, life in lifetimes_in(body).items():
        private, function = any(isinstance(step, Parallel) for step in life.path), _function(life.path)
        one_function = all(_function(path) is function for _, path in users[buffer])
        if not buffer.is_static:
            growing.append((starts[life.first], ends[life.last], buffer, private))
        elif one_function and _is_one_value(buffer, life, users[buffer]):
            memory.registers.add(buffer)
        elif one_function and (
            buffer.size == 1 or (buffer.nbytes <= _SMALL and stack_bytes[function] < _STACK)
        ):
            memory.stack.add(buffer)
            stack_bytes[function] += buffer.nbytes * (buffer.size > 1)
        else:
            lifetimes[private].append((starts[life.first], ends[life.last], buffer))
    _share_slots(growing, memory)
    memory.shared_bytes = _allocate(lifetimes[False], memory, False, 0)
    memory.worker_bytes = _allocate(lifetimes[True], memory, True, aligned(2 * memory.slot_bytes))
    return memory


def _share_slots(lifetimes: list[tuple[int, int, Buffer, bool]], memory: Memory) -> None:
    slots: list[list[tuple[Buffer, bool]]] = []
    busy: list[tuple[int, int]] = []  # (last use, slot)
    for start, end, buffer, private in sorted(lifetimes, key=lambda life: life[0]):
        slot = heapq.heappop(busy)[1] if busy and busy[0][0] < start else len(slots)
        slots += [[]] * (slot == len(slots))
        slots[slot].append((buffer, private))
        heapq.heappush(busy, (end, slot))
    # Widest first, so that a slot inherits memory of about its size from whichever kernel ran before.
    for k, users in enumerate(sorted(slots, key=lambda users: -max(buffer.nbytes for buffer, _ in users))):
        memory.growing.update((buffer, Stretch(private, SLOT_BYTES * k)) for buffer, private in users)
    memory.slots = len(slots)


def _function(path: Nesting) -> Step | None:
    """The step whose body is the function that this path is emitted in."""
    return next((step for step in reversed(path) if isinstance(step, Parallel | Section)), None)


def _is_one_value(buffer: Buffer, life: Lifetime, users: list[tuple[Step, Nesting]]) -> bool:
    """Whether one store defines the whole buffer, as a scalar or across lanes, before all its loads."""
    loop = vector_loop(life.path)
    everything = (Index.of(loop.lane),) if loop and loop.lane else ()
    if not isinstance(life.first, Store) or life.first.combine or len(buffer.shape) != len(everything):
        return False
    for step, path in users:
        if not isinstance(step, Store) and step.outputs and not step.combine:
            return False
        if everything and any(isinstance(outer, EachLane) for outer in path[len(life.path) :]):
            return False
        for place, mode in step.own_accesses:
            if place.buffer is buffer and (place.at != everything or (mode == READ) == (step is life.first)):
                return False
    return True


def _allocate(lifetimes: list[tuple[int, int, Buffer]], memory: Memory, private: bool, base: int) -> int:
    """First fit, in order of first use. Returns the bytes needed."""
    free, needed = _FreeSpace(base), base
    expiring: list[tuple[int, int, int]] = []  # (last use, offset, bytes)
    for start, end, buffer in sorted(lifetimes, key=lambda life: (life[0], -life[2].nbytes)):
        while expiring and expiring[0][0] < start:
            free.release(*heapq.heappop(expiring)[1:])
        size = aligned(max(buffer.nbytes, 1))
        size += ALIGNMENT * (size % _PAGE == 0)  # buffers a whole number of pages apart fight over cache sets
        offset = free.take(size)
        heapq.heappush(expiring, (end, offset, size))
        memory.arena[buffer] = Stretch(private, offset)
        needed = max(needed, offset + size)
    return needed


class _FreeSpace:
    """The gaps between buffers, in order. They stay few even when very many buffers are alive."""

    def __init__(self, start: int) -> None:
        self.gaps: list[tuple[int, float]] = [(start, math.inf)]

    def take(self, size: int) -> int:
        k, (low, high) = next((k, gap) for k, gap in enumerate(self.gaps) if gap[0] + size <= gap[1])
        self.gaps[k : k + 1] = [(low + size, high)] * (low + size < high)
        return low

    def release(self, low: int, size: int) -> None:
        first = after = bisect.bisect(self.gaps, (low,))
        high: float = low + size
        if self.gaps[after][0] == high:
            high, after = self.gaps[after][1], after + 1
        if first and self.gaps[first - 1][1] == low:
            low, first = self.gaps[first - 1][0], first - 1
        self.gaps[first:after] = [(low, high)]
