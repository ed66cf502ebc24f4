"""The persistent thread pool behind `gf_parallel`.

Each thread has a seat that holds a range of chunks. The same loop always deals a seat the same range, so
its data stays in that core's cache. A thread takes chunks from the front of its own range, then steals
from the back of the others. See Note [Late workers].
"""

from __future__ import annotations

import ctypes
import os
from functools import cache

import numpy as np

from ..base import forks
from ..lowering import abi
from ..lowering.llvm import Val, i64
from . import native, settings, support
from .cpython import WORD, keep_forever, python_function
from .native import Writer

# Note [Late workers]
# The caller waits for chunks, never for threads: it steals whatever nobody has claimed. So a worker that is
# asleep, descheduled or lost in a fork delays nothing. Such a worker may wake at any time, even during a
# later loop. That is safe because it reads the task only after it has claimed a chunk, and a loop cannot
# end while a claimed chunk has not been counted as done.

_LINE = 128  # words that different threads write stay this far apart, as cache lines are fetched in pairs

# Byte offsets in a pool, line by line: support.POOL_THREADS and what the caller announces, the countdown,
# the lock, the seats.
_EPOCH, _TASK, _FRAME, _CONTEXT, _TEAM, _RETIRED, _SPIN = range(WORD, 8 * WORD, WORD)
_PENDING, _BUSY, _SEATS = _LINE, 2 * _LINE, 3 * _LINE
# Byte offsets in a seat. A range is its first chunk, with its end in the upper half of the word.
_RANGE, _ASLEEP, _LOCK, _OWNER = range(0, 4 * WORD, WORD)
_HALF = 32

_SPIN_NANOSECONDS = 300_000  # bridges the serial stretches of a kernel, and the gap to the next call
_CROWDED_SPIN_NANOSECONDS = 2_000  # with more threads than CPUs, spinning takes time from those with work
_PAUSES = 128  # between looks at the clock: a few microseconds
_FOREVER = -1
_NAP_MICROSECONDS = 50_000  # how often a waiting caller looks for Ctrl-C


def _seat(c: Writer, pool: Val, worker: Val) -> Val:
    return c.index(c.at(pool, _SEATS), worker, _LINE)


def _pause(c: Writer) -> None:
    if c.f.module.target.is_x86:
        c.f.call("void", "llvm.x86.sse2.pause")
    elif c.f.module.target.triple.startswith(("aarch64", "arm64")):
        c.f.call("void", "llvm.aarch64.hint", Val("i32", "1"))


def _wait(c: Writer, seat: Val, word: Val, old: Val, spin: Val, microseconds: Val) -> None:
    """Spin, then sleep, until the word changes. May return early; whoever changes it calls `_wake`."""
    deadline = c.op("add", c.nanoseconds(), spin)
    with c.repeat(lambda: c.op("icmp slt", c.nanoseconds(), deadline)):
        with c.loop(0, _PAUSES):
            c.leave_if(c.differ(c.atomic_get(word), old))
            _pause(c)
        if hasattr(os, "sched_yield"):  # an idle worker may be on the very core that the caller needs
            with c.when(c.equal(microseconds, _FOREVER)):
                c.call("sched_yield")
    lock = c.get(seat, _LOCK)
    c.atomic("xchg", seat, _ASLEEP, 1)
    with c.when(c.equal(c.atomic_get(word), old)):
        c.leave_if(c.equal(c.call("PyThread_acquire_lock_timed", lock, microseconds, 0, returns="i32"), 1))
    with c.when(c.equal(c.atomic("xchg", seat, _ASLEEP, 0), 0)):  # a waker saw the flag: take its release
        c.call("PyThread_acquire_lock_timed", lock, _FOREVER, 0, returns="i32")


def _wake(c: Writer, seat: Val) -> None:
    c.leave_if(c.equal(c.atomic_get(seat, _ASLEEP), 0))
    with c.when(c.differ(c.atomic("xchg", seat, _ASLEEP, 0), 0)):
        c.call("PyThread_release_lock", c.get(seat, _LOCK))


def _claim(c: Writer, seat: Val, own: Val) -> int:
    """A chunk of this seat's range, or -1."""
    with c.forever():
        both = c.atomic_get(seat, _RANGE)
        first, end = c.op("and", both, 2**_HALF - 1), c.op("lshr", both, _HALF)
        c.leave_if(c.equal(first, end), -1)
        front = c.differ(own, 0)
        taken = c.swap_if(seat, _RANGE, both, c.op("add", both, c.select(front, 1, -(2**_HALF))))
        c.leave_if(taken, c.select(front, first, c.op("sub", end, 1)))
    return -1


def _run_chunk(c: Writer, context: Val, task: Val, frame: Val, chunk: Val, worker: Val) -> None:
    with c.when(c.equal(c.atomic_get(context, abi.STATUS), 0)):
        c.call(task, context, frame, chunk, worker)


def _drain(c: Writer, pool: Val, worker: Val, seat: Val, own: Val) -> None:
    """Run what is left of one seat's range, and count it as done."""
    with c.loop(0, 2**_HALF) as done:
        chunk = c.call("gf_claim", seat, own)
        with c.when(c.op("icmp slt", chunk, 0)):
            c.leave_if(c.equal(done, 0))
            with c.when(c.equal(c.atomic("sub", pool, _PENDING, done), done)):
                c.call("gf_wake", c.at(pool, _SEATS))
            c.leave()
        _run_chunk(c, c.get(pool, _CONTEXT), c.get(pool, _TASK), c.get(pool, _FRAME), chunk, worker)


def _take_part(c: Writer, pool: Val, worker: Val, team: Val, epoch: Val) -> None:
    # Waking is a system call, so it spreads as a tree and nobody pays for more than two.
    child = c.op("add", c.op("shl", worker, 1), 1)
    with c.loop(child, c.f.intrinsic("smin", c.op("add", child, 2), team)) as sleeper:
        c.call("gf_wake", _seat(c, pool, sleeper))
    with c.loop(0, team) as distance:
        seat = _seat(c, pool, c.op("urem", c.op("add", worker, distance), team))
        c.call("gf_drain", pool, worker, seat, c.select(c.equal(distance, 0), 1, 0))
        c.leave_if(c.equal(c.atomic_get(pool, _PENDING), 0))
        # In a new loop a worker's own range comes first. The caller stays: its epoch moves only on retiring.
        c.leave_if(c.op("and", c.differ(worker, 0), c.differ(c.atomic_get(pool, _EPOCH), epoch)))


def _work(c: Writer, seat: Val) -> None:
    """The life of a worker thread."""
    pool = c.get(seat, _OWNER)
    worker = c.op("udiv", c.op("sub", seat, c.at(pool, _SEATS)), _LINE)
    with c.forever():
        epoch = c.atomic_get(pool, _EPOCH)
        c.leave_if(c.differ(c.atomic_get(pool, _RETIRED), 0))
        team = c.atomic_get(pool, _TEAM)
        needed = c.op("icmp slt", worker, team)
        with c.when(needed):
            c.call("gf_take_part", pool, worker, team, epoch)
        c.call("gf_wait", seat, c.at(pool, _EPOCH), epoch, c.select(needed, c.get(pool, _SPIN), 0), _FOREVER)


def _retire(c: Writer, pool: Val, threads: Val) -> None:
    c.publish(pool, _RETIRED, 1)
    c.atomic("add", pool, _EPOCH, 1)
    with c.loop(1, threads) as worker:
        c.call("gf_wake", _seat(c, pool, worker))


def _parallel(c: Writer, context: Val, task: Val, frame: Val, chunks: Val) -> None:
    pool, team = c.get(context, support.POOL), c.f.intrinsic("smin", c.get(context, abi.THREADS), chunks)
    worthwhile = c.op("and", c.op("icmp sgt", team, 1), c.op("icmp slt", chunks, 2**_HALF))
    with c.when(worthwhile), c.when(c.swap_if(pool, _BUSY, 0, 1)):
        for offset, x in (
            (_CONTEXT, context),
            (_TASK, task),
            (_FRAME, frame),
            (_TEAM, team),
            (_PENDING, chunks),
        ):
            c.publish(pool, offset, x)
        with c.loop(0, team) as worker:
            first, end = (c.op("udiv", c.op("mul", chunks, c.at(worker, k)), team) for k in (0, 1))
            c.publish(_seat(c, pool, worker), _RANGE, c.op("or", first, c.op("shl", end, _HALF)))
        c.call("gf_take_part", pool, 0, team, c.at(c.atomic("add", pool, _EPOCH, 1), 1))
        with c.forever():
            pending = c.atomic_get(pool, _PENDING)
            with c.when(c.equal(pending, 0)):
                c.publish(pool, _BUSY, 0)
                c.leave()
            c.call(
                "gf_wait",
                c.at(pool, _SEATS),
                c.at(pool, _PENDING),
                pending,
                c.get(pool, _SPIN),
                _NAP_MICROSECONDS,
            )
            c.call("gf_poll", context, 0)
    with c.loop(0, chunks) as chunk:  # alone, as when another caller has the pool
        _run_chunk(c, context, task, frame, chunk, i64(0))


FUNCTIONS: dict[str, native.Definition] = {
    "gf_wait": _wait,
    "gf_wake": _wake,
    "gf_claim": _claim,
    "gf_drain": _drain,
    "gf_take_part": _take_part,
    "gf_work": _work,
    "gf_retire": _retire,
    "gf_parallel": _parallel,
}


@cache
def addresses() -> dict[str, int]:
    return native.load(FUNCTIONS, {"gf_poll": support.addresses()["gf_poll"]})


class Pool:
    """`threads` seats, the first of them the caller's. Its few words are never freed, for late workers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        memory = np.zeros((_SEATS + (threads + 1) * _LINE) // WORD, np.uint64)
        keep_forever(memory)
        words = memory[-memory.ctypes.data % _LINE // WORD :]
        self.address: int = words.ctypes.data
        words[support.POOL_THREADS // WORD] = threads
        crowded = threads > settings.usable_cpus()
        words[_SPIN // WORD] = _CROWDED_SPIN_NANOSECONDS if crowded else _SPIN_NANOSECONDS
        start = python_function("PyThread_start_new_thread", ctypes.c_ulong, *[ctypes.c_void_p] * 2)
        for worker in range(threads):
            seat = _SEATS + worker * _LINE
            words[(seat + _LOCK) // WORD], words[(seat + _OWNER) // WORD] = _held_lock(), self.address
            if worker:  # if the system refuses a thread, the others steal its chunks
                start(addresses()["gf_work"], self.address + seat)

    def retire(self) -> None:
        """End the workers. Calls that still hold this pool finish on their own thread."""
        retire = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(addresses()["gf_retire"])
        retire(self.address, self.threads)


def _held_lock() -> int:
    lock: int | None = python_function("PyThread_allocate_lock", ctypes.c_void_p)()
    if not lock:
        raise MemoryError("no memory for the thread pool")
    python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


_current: Pool | None = None


def current() -> Pool:
    """The pool of this process, started on first use."""
    with forks.lock:
        pool = _current or Pool(settings.num_threads())
        _install(pool)
        return pool


def _resize() -> None:
    """Follow a change of the settings. Each parallel kernel finds the new pool on its next call."""
    with forks.lock:
        if _current and _current.threads != settings.num_threads():
            _current.retire()
            _install(None)


def _install(pool: Pool | None) -> None:
    global _current
    _current = pool
    support.process[support.CURRENT_POOL // WORD] = pool.address if pool else 0


settings.on_change.append(_resize)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _install(None))  # the threads stayed with the parent
