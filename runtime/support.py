"""The native code around every kernel: `gf_run`, and the functions that lowering/abi.py promises.

It uses CPython's functions but none of its layouts, so it serves the portable entry too.
"""

from __future__ import annotations

import os
import threading
from enum import IntEnum
from functools import cache

import numpy as np

from ..lowering import abi
from ..lowering.llvm import Val
from . import native
from .cpython import WORD, keep_forever
from .native import Code

# A job says how to run one kernel. These are its byte offsets, then those of our words in a context.
KERNEL, HELPER, LONG, PARALLEL, IDLE, IDLE_LOCK, JOB_BYTES = range(0, 7 * WORD, WORD)
JOB, NEXT_IDLE, POOL, LAST_POLL, CONTEXT_END = range(abi.CONTEXT_BYTES, abi.CONTEXT_BYTES + 5 * WORD, WORD)

# The words of the process, and their offsets.
process = np.zeros(2, np.uint64)
MAIN_THREAD, CURRENT_POOL = 0, WORD

_POLL_NANOSECONDS = 100_000_000  # taking the GIL may mean a wait of 5 ms, so it must be rare


class Request(IntEnum):
    """What native code asks of a job's helper, a Python function `helper(request, word)`.

    A request from 0 up is the number of a callback, and the word is the address of its buffers.
    """

    CONTEXT = -1  # give the address of a new context; the word is an outdated one to drop, or 0
    RAISE = -2  # raise the error of this failed context
    DROP = -3  # free this context


def _ask(c: Code, job: Val, request: Val, word: Val) -> Val:
    """The helper's answer, which is not 0 unless it raised."""
    arguments = c.local(2)
    objects = [c.call("PyLong_FromLongLong", x) for x in (request, word)]
    c.put(arguments, 0, objects[0])
    c.put(arguments, WORD, objects[1])
    result = c.local()
    c.put(result, 0, 0)
    with c.when(c.op("and", c.differ(objects[0], 0), c.differ(objects[1], 0))):
        answer = c.call("PyObject_Vectorcall", c.get(job, HELPER), arguments, 2, 0)
        with c.when(c.differ(answer, 0)):
            c.put(result, 0, c.call("PyLong_AsLongLong", answer))
            c.call("Py_DecRef", answer)
    for x in objects:
        c.call("Py_DecRef", x)
    return c.get(result)


def _lock_idle(c: Code, job: Val) -> None:
    """Never contended where there is a GIL."""
    with c.repeat(lambda: c.differ(c.atomic("xchg", job, IDLE_LOCK, 1), 0)):
        pass


def _take_context(c: Code, job: Val) -> Val:
    """A context, with its arena, that no other call is using."""
    _lock_idle(c, job)
    context = c.get(job, IDLE)
    with c.when(c.differ(context, 0)):
        c.put(job, IDLE, c.get(context, NEXT_IDLE))
    c.publish(job, IDLE_LOCK, 0)
    with c.when(c.differ(context, 0)):
        pool = c.select(c.differ(c.get(job, PARALLEL), 0), c.get(c.symbol("gf_process"), CURRENT_POOL), 0)
        c.leave_if(c.equal(c.get(context, POOL), pool), context)
    return c.call("gf_ask", job, Request.CONTEXT.value, context)


def _run(c: Code, job: Val, buffers: Val) -> Val:
    """Called with the GIL. Gives nonzero with an exception set if the kernel failed."""
    context = c.call("take_context", job)
    c.leave_if(c.equal(context, 0), abi.RAISED)
    c.put(context, abi.STATUS, 0)
    long = c.differ(c.get(job, LONG), 0)
    thread = c.local()
    with c.when(long):
        c.put(thread, 0, c.call("PyEval_SaveThread"))
    c.call(c.get(job, KERNEL), context, buffers)
    with c.when(long):
        c.call("PyEval_RestoreThread", c.get(thread))
    status = c.get(context, abi.STATUS)
    with c.when(c.differ(status, 0), rare=True), c.when(c.equal(c.call("PyErr_Occurred"), 0)):
        c.call("gf_ask", job, Request.RAISE.value, context)
    with c.when(c.op("icmp slt", status, 0), rare=True):  # a runaway loop may have grown vast buffers
        error = c.local(3)
        parts = [c.at(error, k * WORD) for k in range(3)]
        c.call("PyErr_Fetch", *parts)
        c.call("gf_ask", job, Request.DROP.value, context)
        c.call("PyErr_Restore", *map(c.get, parts))
        c.leave(status)
    _lock_idle(c, job)
    c.put(context, NEXT_IDLE, c.get(job, IDLE))
    c.put(job, IDLE, context)
    c.publish(job, IDLE_LOCK, 0)
    return status


def _grow(c: Code, context: Val, slot: Val, size: Val) -> int:
    capacity = c.get(slot, WORD)
    c.leave_if(c.op("icmp ule", size, capacity))
    doubled = c.f.intrinsic("umax", size, c.op("shl", capacity, 1))  # so that growing by rows is linear
    for wanted in (doubled, size):
        data = c.call("PyMem_RawRealloc", c.get(slot), wanted)
        with c.when(c.differ(data, 0)):
            c.put(slot, 0, data)
            c.put(slot, WORD, wanted)
            c.leave()
    c.swap_if(context, abi.STATUS, 0, abi.OUT_OF_MEMORY)
    return 1


def _poll(c: Code, context: Val, worker: Val) -> Val:
    status = c.atomic_get(context, abi.STATUS)
    c.leave_if(c.differ(c.op("or", status, worker), 0), status)
    now = c.nanoseconds()
    c.leave_if(c.op("icmp slt", c.op("sub", now, c.get(context, LAST_POLL)), _POLL_NANOSECONDS))
    c.put(context, LAST_POLL, now)
    # Only the main thread handles signals, and another that took the GIL during exit would be ended.
    c.leave_if(c.differ(c.call("PyThread_get_thread_ident"), c.get(c.symbol("gf_process"), MAIN_THREAD)))
    state = c.call("PyGILState_Ensure", returns="i32")
    with c.when(c.differ(c.call("PyErr_CheckSignals", returns="i32"), 0)):
        c.swap_if(context, abi.STATUS, 0, abi.RAISED)
    c.call("PyGILState_Release", state)
    return c.atomic_get(context, abi.STATUS)


def _callback(c: Code, context: Val, number: Val, buffers: Val) -> Val:
    status = c.get(context, abi.STATUS)
    c.leave_if(c.differ(status, 0), status)
    state = c.call("PyGILState_Ensure", returns="i32")
    with c.when(c.equal(c.call("gf_ask", c.get(context, JOB), number, buffers), 0)):
        c.put(context, abi.STATUS, abi.RAISED)
    c.call("PyGILState_Release", state)
    return c.get(context, abi.STATUS)


FUNCTIONS: dict[str, native.Body] = {
    "gf_ask": _ask,
    "take_context": _take_context,
    "gf_run": _run,
    "gf_grow": _grow,
    "gf_poll": _poll,
    "gf_callback": _callback,
}


@cache
def addresses() -> dict[str, int]:
    keep_forever(process)
    process[MAIN_THREAD // WORD] = threading.main_thread().ident or 0
    return native.load(FUNCTIONS, {"gf_process": process.ctypes.data})


def _after_fork() -> None:
    process[MAIN_THREAD // WORD] = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
