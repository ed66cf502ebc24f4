"""Makes every `Jit` run between inaccessible pages, so that a stray access ends the process.

A kernel runs twice: with its parameters, results, constants and arena each flush against the page before,
then against the page after. Its inputs are read-only, and the rest starts as different rubbish each time.
Temporaries within the arena have no pages between them, and growing buffers none at all.
"""

import ctypes
import mmap

import numpy as np

from gradfuse.lowering import abi
from gradfuse.runtime import executable, layout

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_PAGE = mmap.PAGESIZE
_GUARD = 256 * _PAGE  # wide, since one step too many along an outer axis lands far away


def guarded(array, at_back, writable):
    """A copy of an array that touches the inaccessible pages on one side."""
    inside = -(-max(array.nbytes, 1) // _PAGE) * _PAGE
    memory = mmap.mmap(-1, inside + 2 * _GUARD, flags=mmap.MAP_PRIVATE)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    copy = np.ndarray(array.shape, array.dtype, memory, _GUARD + (inside - array.nbytes) * at_back)
    copy[...] = array
    stretches = [(start, _GUARD, 0), (start + _GUARD + inside, _GUARD, 0)]
    for stretch in stretches + [(start + _GUARD, inside, mmap.PROT_READ)] * (not writable):
        if _mprotect(*stretch):
            raise OSError("mprotect failed")
    return copy


def run_guarded(kernel, arguments, at_back):
    def rubbish(size):
        return guarded(np.full(size, 0xFF if at_back else 0x55, np.uint8), at_back, True)

    def new_context():
        context = executable._Helper.new_context(code._helper)
        arena, threads = (ctypes.c_size_t.from_address(context + word) for word in (abi.ARENA, abi.THREADS))
        arenas.append(rubbish(kernel.shared_bytes + threads.value * kernel.worker_bytes))
        parts = arenas[-1][kernel.shared_bytes :].reshape(threads.value, kernel.worker_bytes)
        parts[:, : kernel.growing * abi.SLOT_BYTES] = 0
        moves.append((arena.value, arenas[-1]))
        arena.value = arenas[-1].ctypes.data
        return context

    code, arenas, moves = executable.Executable(kernel), [], []
    code._helper.new_context = new_context
    code.constants = [guarded(x, at_back, False) for x in code.constants]
    inputs = [guarded(np.asarray(x, t.dtype), at_back, False) for x, t in zip(arguments, kernel.params)]
    results = [rubbish(t.size * t.dtype.itemsize) for t in kernel.results]
    try:
        code.run_at([x.ctypes.data for x in inputs + results])
    finally:
        del code._helper.new_context
        for usual, arena in moves:  # the runtime frees what the slots of its own arena point to
            ctypes.memmove(usual, arena.ctypes.data, arena.size * bool(code._helper.arenas))
    return [x.view(t.dtype).reshape(t.shape).copy() for x, t in zip(results, kernel.results)]


def install():
    def run(self, arguments):
        front, back = (run_guarded(self.kernel, arguments, at_back) for at_back in (False, True))
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(front, back)):
            raise AssertionError("the result depends on memory that was never written")
        return back

    layout.holds = lambda: False  # the native entry would pass `run` by
    executable.Executable.run = run
