"""The memory that kernels work in. It belongs to the process, and a call only borrows it.

A workspace holds an arena and some tapes, the buffers of loops that grow as they run. A call takes the
workspace that was returned last, whichever kernel used it, and enlarges it if need be. So there are as many
as there are calls at once, and a repeated call allocates nothing. See Note [Unlike tapes].
"""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..lowering import abi
from ..lowering.llvm import Val
from . import layout, native
from .cpython import WORD
from .native import Word, Writer

# Note [Unlike tapes]
# A kernel's k-th slot gets the k-th tape. If one kernel needs a long first tape, another a long second and
# so on, the tapes would add up to more than any call uses. So they are all freed once they hold over twice
# what a single call has grown. Two kernels that take turns stay below that.

# Byte offsets in a workspace. TAPES points to TAPE_COUNT slots, laid out as a kernel's are.
ARENA, ARENA_BYTES, TAPES, TAPE_COUNT, _BLOCK, _MOST_GROWN, _NEXT, _PASSED_OVER, _END = range(
    0, 9 * WORD, WORD
)

# The stack of idle workspaces, and the offsets of its words.
idle = np.zeros(2, np.uint64)
_TOP, _LOCK = 0, WORD

_SPARE_NANOSECONDS = 1_000_000_000  # how long a workspace is kept while calls do without it
_HUGE_FROM = 4 * 2**20  # as in NumPy


@contextmanager
def _idle_stack(c: Writer) -> Iterator[Val]:
    """The GIL guards it, where there is one."""
    stack, needs_lock = c.symbol("gf_idle"), not layout.is_plain_cpython()
    if needs_lock:
        with c.repeat(lambda: c.differ(c.atomic("xchg", stack, _LOCK, 1), 0)):
            pass
    yield stack
    if needs_lock:
        c.publish(stack, _LOCK, 0)


def _exchange(c: Writer, base: Val, offset: int, new: Word) -> Val:
    old = c.get(base, offset)
    c.put(base, offset, new)
    return old


def _take(c: Writer) -> Val:
    """An idle workspace, or null."""
    with _idle_stack(c) as stack:
        space = c.get(stack, _TOP)
        with c.when(c.differ(space, 0)):
            c.put(stack, _TOP, c.get(space, _NEXT))
    return space


def _give_back(c: Writer, space: Val) -> None:
    c.put(space, _PASSED_OVER, 0)
    with _idle_stack(c) as stack:
        below = _exchange(c, stack, _TOP, space)
        c.put(space, _NEXT, below)
        with c.when(c.differ(below, 0), rare=True):
            c.call("gf_expire", space)


def _expire(c: Writer, top: Val) -> None:
    """Free the workspaces below the top one, if calls have stopped overlapping."""
    below, now = c.get(top, _NEXT), c.nanoseconds()
    with c.when(c.equal(c.get(below, _PASSED_OVER), 0)):
        c.put(below, _PASSED_OVER, now)
    with c.when(c.op("icmp sgt", c.op("sub", now, c.get(below, _PASSED_OVER)), _SPARE_NANOSECONDS)):
        c.call("gf_free_chain", _exchange(c, top, _NEXT, 0))


def _free_tapes(c: Writer, space: Val) -> None:
    c.put(space, _MOST_GROWN, 0)
    tapes = _exchange(c, space, TAPES, 0)
    with c.loop(0, _exchange(c, space, TAPE_COUNT, 0)) as k:
        c.call("PyMem_RawFree", c.get(c.index(tapes, k, abi.SLOT_BYTES)))
    c.call("PyMem_RawFree", tapes)


def _free_chain(c: Writer, first: Val) -> None:
    cursor = c.holding(first)
    with c.repeat(lambda: c.differ(c.get(cursor), 0)):
        space = c.get(cursor)
        c.put(cursor, 0, c.get(space, _NEXT))
        c.call("gf_free_tapes", space)
        c.call("PyMem_RawFree", c.get(space, _BLOCK))
        c.call("PyMem_RawFree", space)


def _free_idle(c: Writer) -> None:
    with _idle_stack(c) as stack:
        first = _exchange(c, stack, _TOP, 0)
    c.call("gf_free_chain", first)


def _enlarge(c: Writer, space: Val, size: Val, tapes: Val) -> Val:
    """This workspace, or a new one for null, with such an arena and so many tapes. Null if it had to go."""
    with c.when(c.equal(space, 0)):
        new = c.call("PyMem_RawCalloc", 1, _END)
        c.leave_if(c.equal(new, 0))
        c.leave(c.call("gf_enlarge", new, size, tapes))

    def allocated(address: Val) -> Val:
        with c.when(c.equal(address, 0)):
            c.put(space, _NEXT, 0)
            c.call("gf_free_chain", space)
            c.leave()
        return address

    with c.when(c.op("icmp ugt", size, c.get(space, ARENA_BYTES))):
        c.call("PyMem_RawFree", _exchange(c, space, _BLOCK, 0))
        block = allocated(c.call("PyMem_RawMalloc", c.at(size, abi.ALIGNMENT)))
        c.put(space, _BLOCK, block)
        c.put(space, ARENA, c.op("and", c.at(block, abi.ALIGNMENT), -abi.ALIGNMENT))
        c.put(space, ARENA_BYTES, size)
        _ask_for_huge_pages(c, block, size)
    count = c.get(space, TAPE_COUNT)
    with c.when(c.op("icmp ugt", tapes, count)):
        start, end = (c.op("mul", n, abi.SLOT_BYTES) for n in (count, tapes))
        table = allocated(c.call("PyMem_RawRealloc", c.get(space, TAPES), end))
        with c.loop(start, end, WORD) as offset:
            c.put(table, offset, 0)
        c.put(space, TAPES, table)
        c.put(space, TAPE_COUNT, tapes)
    return space


def _ask_for_huge_pages(c: Writer, block: Val, size: Val) -> None:
    if sys.platform == "linux" and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        with c.when(c.op("icmp uge", size, _HUGE_FROM)):
            c.call("madvise", c.op("and", block, -mmap.PAGESIZE), size, 14)  # MADV_HUGEPAGE


@contextmanager
def _each_tape(c: Writer, space: Val, first: Val, apart: Val, workers: Val, each: Val) -> Iterator[list[Val]]:
    """A tape and its slot, for `each` slots of each worker. Those of worker 0 start at `first`."""
    with c.loop(0, workers) as worker, c.loop(0, each) as k:
        tape = c.index(c.get(space, TAPES), c.op("add", c.op("mul", worker, each), k), abi.SLOT_BYTES)
        yield [tape, c.index(c.at(first, c.op("mul", worker, apart)), k, abi.SLOT_BYTES)]


def _copy_slot(c: Writer, source: Val, target: Val) -> None:
    for offset in range(0, abi.SLOT_BYTES, WORD):
        c.put(target, offset, c.get(source, offset))


def _lend_tapes(c: Writer, space: Val, first: Val, apart: Val, workers: Val, each: Val) -> None:
    with _each_tape(c, space, first, apart, workers, each) as (tape, slot):
        _copy_slot(c, tape, slot)


def _collect_tapes(c: Writer, space: Val, first: Val, apart: Val, workers: Val, each: Val) -> None:
    """After a call in which some grew. See Note [Unlike tapes]."""
    grown, held = c.holding(0), c.holding(0)
    with _each_tape(c, space, first, apart, workers, each) as (tape, slot):
        with c.when(c.differ(c.get(slot, WORD), c.get(tape, WORD))):
            c.put(grown, 0, c.at(c.get(grown), c.get(slot, WORD)))
        _copy_slot(c, slot, tape)
    with c.loop(0, c.get(space, TAPE_COUNT)) as k:
        c.put(held, 0, c.at(c.get(held), c.get(c.index(c.get(space, TAPES), k, abi.SLOT_BYTES), WORD)))
    most = c.f.intrinsic("umax", c.get(space, _MOST_GROWN), c.get(grown))
    c.put(space, _MOST_GROWN, most)
    with c.when(c.op("icmp ugt", c.get(held), c.op("mul", most, 2))):
        c.call("gf_free_tapes", space)


FUNCTIONS: dict[str, native.Definition] = {
    "gf_free_tapes": _free_tapes,
    "gf_free_chain": _free_chain,
    "gf_free_idle": _free_idle,
    "gf_expire": _expire,
    "gf_enlarge": _enlarge,
    "gf_collect_tapes": _collect_tapes,
    "take": _take,
    "give_back": _give_back,
    "lend_tapes": _lend_tapes,
}
