"""The native code around every kernel: `gf_run`, and the functions that lowering/abi.py promises.

It uses CPython's functions but none of its layouts, so it serves the portable entry too.
"""

from __future__ import annotations

import ctypes
import os
import threading
from enum import IntEnum
from functools import cache

import numpy as np

from ..lowering import abi
from ..lowering.llvm import Val
from . import native, scratch
from .cpython import WORD, keep_forever
from .native import Writer

# Byte offsets in a job, which says how to run one kernel. ENLARGED is set once it has enlarged a workspace.
# ACTS says that it has effects, which need not run Python.
KERNEL, HELPER, LONG, PARALLEL, SHARED_BYTES, WORKER_BYTES, GROWING, ENLARGED, ACTS, JOB_BYTES = range(
    0, 10 * WORD, WORD
)
# Those of our words in a context. The last three say whether a tape grew, whether Python ran, and the state
# of the calling thread once it has released the GIL.
JOB, POOL, _GREW, _RAN_PYTHON, _RELEASED, _CONTEXT_END = range(
    abi.CONTEXT_BYTES, abi.CONTEXT_BYTES + 6 * WORD, WORD
)

# The words of the process, and their offsets.
process = np.zeros(3, np.uint64)
MAIN_THREAD, CURRENT_POOL, _LAST_POLL = range(0, 3 * WORD, WORD)
POOL_THREADS = 0  # the one word of a pool that is read here

_POLL_NANOSECONDS = 100_000_000  # taking the GIL may mean a wait of 5 ms, so it must be rare


class Request(IntEnum):
    """What native code asks of a job's helper, a Python function `helper(request, word)`.

    A request from 0 up is the number of a callback, and the word is the address of its buffers.
    """

    POOL = -1  # start the thread pool, and give its address
    RAISE = -2  # raise the error of this failed context


def _ask(c: Writer, job: Val, request: Val, word: Val) -> Val:
    """The helper's answer, which is not 0 unless it raised."""
    arguments = c.local(2)
    objects = [c.call("PyLong_FromLongLong", x) for x in (request, word)]
    c.put(arguments, 0, objects[0])
    c.put(arguments, WORD, objects[1])
    result = c.holding(0)
    with c.when(c.op("and", c.differ(objects[0], 0), c.differ(objects[1], 0))):
        answer = c.call("PyObject_Vectorcall", c.get(job, HELPER), arguments, 2, 0)
        with c.when(c.differ(answer, 0)):
            c.put(result, 0, c.call("PyLong_AsLongLong", answer))
            c.call("Py_DecRef", answer)
    for x in objects:
        c.call("Py_DecRef", x)
    return c.get(result)


def _run_kernel(c: Writer, job: Val, context: Val, buffers: Val) -> None:
    """A kernel that may be short keeps the GIL until its first poll."""
    c.put(context, _RELEASED, 0)
    with c.when(c.differ(c.get(job, LONG), 0)):
        c.put(context, _RELEASED, c.call("PyEval_SaveThread"))
    c.call(c.get(job, KERNEL), context, buffers)
    with c.when(c.differ(c.get(context, _RELEASED), 0)):
        c.call("PyEval_RestoreThread", c.get(context, _RELEASED))


def _run_in_workspace(c: Writer, job: Val, context: Val, buffers: Val, size: Val) -> Val:
    """Gives the idle workspace that the call began with, if any, though it may be gone by now."""
    threads, growing = c.get(context, abi.THREADS), c.get(job, GROWING)
    tapes, taken, chosen = c.op("mul", threads, growing), c.call("take"), c.holding(0)
    with (
        c.when(c.differ(taken, 0)),
        c.when(c.op("icmp ule", size, c.get(taken, scratch.ARENA_BYTES))),
        c.when(c.op("icmp ule", tapes, c.get(taken, scratch.TAPE_COUNT))),
    ):
        c.put(chosen, 0, taken)
    with c.when(c.equal(c.get(chosen), 0), rare=True):
        c.put(job, ENLARGED, 1)
        c.put(chosen, 0, c.call("gf_enlarge", taken, size, tapes))
        with c.when(c.equal(c.get(chosen), 0)):
            c.put(context, abi.ARENA, 0)
            c.put(context, abi.STATUS, abi.OUT_OF_MEMORY)
            c.leave(taken)
    space = c.get(chosen)
    c.put(context, abi.ARENA, c.get(space, scratch.ARENA))

    def move_tapes(function: str) -> None:
        first = c.at(c.get(space, scratch.ARENA), c.get(job, SHARED_BYTES))
        c.call(function, space, first, c.get(job, WORKER_BYTES), threads, growing)

    with c.when(c.differ(growing, 0)):
        move_tapes("lend_tapes")
    c.put(context, _GREW, 0)
    c.call("run_kernel", job, context, buffers)
    with c.when(c.differ(c.get(context, _GREW), 0), rare=True):
        c.put(job, ENLARGED, 1)
        move_tapes("gf_collect_tapes")
        with c.when(c.op("icmp slt", c.get(context, abi.STATUS), 0)):  # a runaway loop makes them vast
            c.call("gf_free_tapes", space)
    c.call("give_back", space)
    return taken


def _attempt(c: Writer, job: Val, context: Val, buffers: Val) -> Val:
    """Sets the context's status. Gives nonzero if it worked in memory that an earlier call left."""
    for offset, x in ((abi.STATUS, 0), (abi.THREADS, 1), (JOB, job), (_RAN_PYTHON, c.get(job, ACTS))):
        c.put(context, offset, x)
    with c.when(c.differ(c.get(job, PARALLEL), 0)):
        c.put(context, POOL, c.atomic_get(c.symbol("gf_process"), CURRENT_POOL))
        with c.when(c.equal(c.get(context, POOL), 0), rare=True):
            c.put(context, POOL, c.call("gf_ask", job, Request.POOL.value, 0))
            with c.when(c.equal(c.get(context, POOL), 0)):
                c.put(context, abi.STATUS, abi.RAISED)
                c.leave()
        c.put(context, abi.THREADS, c.get(c.get(context, POOL), POOL_THREADS))
    size = c.at(c.get(job, SHARED_BYTES), c.op("mul", c.get(context, abi.THREADS), c.get(job, WORKER_BYTES)))
    with c.when(c.equal(size, 0)):
        c.put(context, abi.ARENA, context)  # any address but null
        c.call("run_kernel", job, context, buffers)
        c.leave()
    return c.call("run_in_workspace", job, context, buffers, size)


def _run(c: Writer, job: Val, buffers: Val) -> Val:
    """Called with the GIL. Gives nonzero with an exception set if the kernel failed."""
    context = c.local(abi.aligned(_CONTEXT_END) // WORD, abi.ALIGNMENT)  # workers read its cache lines
    inherited = c.call("attempt", job, context, buffers)
    status = c.get(context, abi.STATUS)
    c.leave_if(c.equal(status, 0), c.call("PyErr_Occurred"))  # see Note [Foreign loops]
    with c.when(c.equal(status, abi.OUT_OF_MEMORY)):
        c.call("gf_free_idle")
        # What earlier calls left may have been in the way. A kernel that ran no Python can start again.
        with c.when(c.op("and", c.differ(inherited, 0), c.equal(c.get(context, _RAN_PYTHON), 0))):
            c.call("PyErr_Clear")
            c.leave(c.call("gf_run", job, buffers))
    with c.when(c.equal(c.call("PyErr_Occurred"), 0)):
        c.call("gf_ask", job, Request.RAISE.value, context)
    return status


def _grow(c: Writer, context: Val, slot: Val, size: Val) -> int:
    capacity = c.get(slot, WORD)
    c.leave_if(c.op("icmp ule", size, capacity))
    doubled = c.f.intrinsic("umax", size, c.op("shl", capacity, 1))  # so that growing by rows is linear
    for wanted in (doubled, size):
        data = c.call("PyMem_RawRealloc", c.get(slot), wanted)
        with c.when(c.differ(data, 0)):
            c.put(slot, 0, data)
            c.put(slot, WORD, wanted)
            c.publish(context, _GREW, 1)
            c.leave()
    c.swap_if(context, abi.STATUS, 0, abi.OUT_OF_MEMORY)
    return 1


def _poll(c: Writer, context: Val, worker: Val) -> Val:
    status = c.atomic_get(context, abi.STATUS)
    c.leave_if(c.differ(c.op("or", status, worker), 0), status)
    with c.when(c.equal(c.get(context, _RELEASED), 0), rare=True):
        c.put(context, _RELEASED, c.call("PyEval_SaveThread"))
    # Only the main thread handles signals, and another that took the GIL during exit would be ended.
    words, unsigned_long = c.symbol("gf_process"), ctypes.c_int64(ctypes.c_ulong(-1).value).value
    thread = c.op("and", c.call("PyThread_get_thread_ident"), unsigned_long)  # 32 bits on Windows
    c.leave_if(c.differ(thread, c.get(words, MAIN_THREAD)))
    now = c.nanoseconds()
    c.leave_if(c.op("icmp slt", c.op("sub", now, c.get(words, _LAST_POLL)), _POLL_NANOSECONDS))
    c.put(words, _LAST_POLL, now)
    state = c.call("PyGILState_Ensure", returns="i32")
    with c.when(c.differ(c.call("PyErr_CheckSignals", returns="i32"), 0)):
        c.put(context, _RAN_PYTHON, 1)
        c.swap_if(context, abi.STATUS, 0, abi.RAISED)
    c.call("PyGILState_Release", state)
    return c.atomic_get(context, abi.STATUS)


def _callback(c: Writer, context: Val, number: Val, buffers: Val) -> Val:
    status = c.get(context, abi.STATUS)
    c.leave_if(c.differ(status, 0), status)
    c.put(context, _RAN_PYTHON, 1)
    state = c.call("PyGILState_Ensure", returns="i32")
    with c.when(c.equal(c.call("PyErr_Occurred"), 0)):  # see Note [Foreign loops]
        c.call("gf_ask", c.get(context, JOB), number, buffers)
    with c.when(c.differ(c.call("PyErr_Occurred"), 0)):
        c.put(context, abi.STATUS, abi.RAISED)
    c.call("PyGILState_Release", state)
    return c.get(context, abi.STATUS)


FUNCTIONS: dict[str, native.Definition] = {
    **scratch.FUNCTIONS,
    "gf_ask": _ask,
    "run_kernel": _run_kernel,
    "run_in_workspace": _run_in_workspace,
    "attempt": _attempt,
    "gf_run": _run,
    "gf_grow": _grow,
    "gf_poll": _poll,
    "gf_callback": _callback,
}


@cache
def addresses() -> dict[str, int]:
    keep_forever((process, scratch.idle))
    process[MAIN_THREAD // WORD] = threading.main_thread().ident or 0
    return native.load(FUNCTIONS, {"gf_process": process.ctypes.data, "gf_idle": scratch.idle.ctypes.data})


def _after_fork() -> None:
    process[MAIN_THREAD // WORD] = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
