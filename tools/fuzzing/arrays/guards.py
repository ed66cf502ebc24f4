"""Runs a function so that a stray access ends the process, and a race between threads is always seen.

It runs twice: with each parameter, result, constant, temporary and growing buffer flush against inaccessible
pages in front, then against pages behind. Inputs are read-only, and the rest starts as different rubbish each
time. The even and the odd chunks of a parallel loop start from the same memory, and may not change one byte.
"""

import ctypes
import mmap
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

import gradfuse as gf
from gradfuse.backend import prepared
from gradfuse.lowering import abi
from gradfuse.lowering.codegen import growing
from gradfuse.lowering.lower import lower
from gradfuse.lowering.schedule import memory
from gradfuse.runtime.cpython import c_library
from gradfuse.runtime.executable import Executable, conformed, sized

_GUARD = 256 * mmap.PAGESIZE  # wide, since one step too many along an outer axis lands far away
_WORKERS = 2
_MOST_WATCHED = 2**26  # bytes; each parallel loop copies all shared memory, which beyond this takes minutes
_WATCHED_IN_ALL = 1 << 32  # bytes in one run, as a loop may start threads thousands of times
_Task = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_Grow = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
_IN_OUR_ARENA = f"""
@our_arena = external global i8
define void @kernel(ptr %context, ptr %buffers) nounwind {{
  %arena = getelementptr i8, ptr %context, i64 {abi.ARENA}
  %threads = getelementptr i8, ptr %context, i64 {abi.THREADS}
  store ptr @our_arena, ptr %arena
  store i64 {_WORKERS}, ptr %threads
  call void @unguarded(ptr %context, ptr %buffers)
  ret void
}}
"""


def _whole_pages(nbytes):
    return nbytes + -nbytes % mmap.PAGESIZE


def _word(address):
    return ctypes.c_int64.from_address(address)


def _protect(part, access):
    start = part.ctypes.data - part.ctypes.data % mmap.PAGESIZE
    size = ctypes.c_size_t(part.ctypes.data + part.size - start)
    if part.size and c_library().mprotect(ctypes.c_void_p(start), size, access):
        raise OSError("mprotect failed")


def _inaccessible(nbytes):
    space = np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE), np.uint8)
    _protect(space, 0)
    return space


class GuardedRun:
    def __init__(self, function, at_back, in_place):
        self.at_back = at_back
        self.stretches = {False: [], True: []}  # (offset, bytes), in the shared and in each worker's part
        self.shared, self.grown, self.races = [], {}, 0
        self.watched_bytes = 0
        self.private = set()  # the slots that were last filled by a task
        self.in_task = False
        with (
            patch.multiple(memory, _SMALL=0, _allocate=self.place),
            patch.object(growing, "_GROWTH", 0),
            patch.object(abi, "aligned", self.place_scratch),
        ):
            kernel = lower(function, in_place=in_place)
        self.callbacks = {"gf_grow": _Grow(self.grow), "gf_parallel": _Task(self.in_two_teams)}
        imports = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in self.callbacks.items()}
        self.kernel = replace(kernel, imports=kernel.imports | imports, parallel=False)

    def slack(self, nbytes):
        """How far into its pages a buffer starts."""
        return (_whole_pages(nbytes) - nbytes) * self.at_back

    def place(self, lifetimes, plan, private, slot_bytes):
        self.stretches[private].append((0, slot_bytes))
        self.end = _whole_pages(slot_bytes) + _GUARD
        for _, _, buffer in lifetimes:
            offset = self.end + self.slack(buffer.nbytes)
            plan.arena[buffer] = memory.Stretch(private, offset)
            self.stretches[private].append((offset, buffer.nbytes))
            self.end += _whole_pages(buffer.nbytes) + _GUARD
        return self.end

    def place_scratch(self, nbytes):
        """That of the routines, whose own tests put a page right behind it."""
        self.stretches[True].append((self.end, nbytes))
        return _whole_pages(nbytes) + _GUARD

    def opened(self, space, offset, nbytes):
        part = space[offset:][:nbytes]
        _protect(part, mmap.PROT_READ | mmap.PROT_WRITE)
        part[:] = 0xFF if self.at_back else 0x55
        return part

    def rubbish(self, nbytes):
        space = _inaccessible(_whole_pages(nbytes) + 2 * _GUARD)
        return self.opened(space, _GUARD + self.slack(nbytes), nbytes)

    def copied(self, array):
        copy = self.rubbish(array.nbytes)
        copy[:] = np.frombuffer(array.tobytes(), np.uint8)
        return copy

    def read_only(self, array):
        copy = self.copied(array)
        _protect(copy, mmap.PROT_READ)
        return copy

    def new_arena(self):
        kernel = self.kernel
        arena = _inaccessible(kernel.shared_bytes + _WORKERS * kernel.worker_bytes)
        self.shared += [self.opened(arena, *stretch) for stretch in self.stretches[False]]
        for part in arena[kernel.shared_bytes :].reshape(_WORKERS, -1):
            for stretch in self.stretches[True]:
                self.opened(part, *stretch)
            part[: kernel.growing * abi.SLOT_BYTES] = 0
        return arena

    def grow(self, context, slot, nbytes):
        old, new = self.grown.get(slot, np.zeros(0, np.uint8)), self.rubbish(nbytes)
        new[: len(old)] = old[:nbytes]
        # With no capacity, the next buffer in this slot asks again, and so ends at a guard too.
        self.grown[slot], _word(slot).value, _word(slot + 8).value = new, new.ctypes.data, -1
        (self.private.add if self.in_task else self.private.discard)(slot)
        return 0

    def in_two_teams(self, context, task, frame, chunks):
        def run_team(worker):
            for chunk in range(worker, chunks, _WORKERS):
                if not _word(context + abi.STATUS).value:
                    _Task(task)(context, frame, chunk, worker)

        watched = self.shared + [part for slot, part in self.grown.items() if slot not in self.private]
        size = sum(part.size for part in watched)
        watched = watched if size <= min(_MOST_WATCHED, _WATCHED_IN_ALL - self.watched_bytes) else []
        self.watched_bytes += size * bool(watched)
        before = [part.copy() for part in watched]
        self.in_task = True
        run_team(1)
        odd = [part.copy() for part in watched]
        for part, old in zip(watched, before):
            part[:] = old
        run_team(0)
        self.in_task = False
        for part, old, new in zip(watched, before, odd):
            changed = new != old
            self.races += (changed & (part != old)).any()
            np.copyto(part, new, where=changed)

    def __call__(self, arguments):
        kernel = self.kernel
        given = conformed(kernel, arguments)
        written = kernel.in_place.values()
        inputs = [self.copied(x) if k in written else self.read_only(x) for k, x in enumerate(given)]
        results = [
            np.zeros(abi.SLOT_BYTES, np.uint8)
            if kernel.takes_slot(t)
            else self.rubbish(sized(t, given).size * t.dtype.itemsize)
            for t in kernel.results
        ]
        results = [inputs[kernel.in_place[k]] if k in kernel.in_place else x for k, x in enumerate(results)]
        self.shared = list(results)
        arena = self.new_arena()
        llvm = kernel.llvm.replace("@kernel(", "@unguarded(") + _IN_OUR_ARENA
        imports = kernel.imports | {"our_arena": arena.ctypes.data}
        code = Executable(
            replace(kernel, llvm=llvm, imports=imports, shared_bytes=0, worker_bytes=0, growing=0)
        )
        code.constants = [self.read_only(x) for x in code.constants]
        code.run_at([x.ctypes.data for x in inputs + results])
        assert not self.races, "two threads write one entry"
        parts = [
            self.grown.get(x.ctypes.data, x[:0]) if kernel.takes_slot(t) else x
            for x, t in zip(results, kernel.results)
        ]
        flat = [x.view(t.dtype) for x, t in zip(parts, kernel.results)]
        lengths = given + [x[0] if x.size else 0 for x in flat]
        shaped = [x.reshape(sized(t, lengths).shape).copy() for x, t in zip(flat, kernel.results)]
        return shaped[: len(shaped) - kernel.found_lengths]


def run_guarded(function, arguments, in_place=None):
    front, back = (GuardedRun(function, at_back, in_place)(arguments) for at_back in (False, True))
    same = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(front, back))
    assert same, "the result depends on memory that was never written"
    return back


def install():
    """Makes every `Jit` run so."""

    def load(self, specialisation):
        function, in_place = prepared(specialisation)
        return partial(run_guarded, function, in_place=in_place)

    gf.Jit._load = load
