"""A kernel as machine code, and what it asks of Python while it runs."""

from __future__ import annotations

import ctypes
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..base import forks
from ..base.errors import locate
from ..base.types import Array, Length, Type
from ..ir.ops import Check, Effect
from ..ir.program import Stmt
from ..lowering import abi
from ..lowering.abi import Kernel
from . import layout, settings, support, threads
from .cpython import WORD, python_function
from .link.linker import linked
from .support import Request

_LARGEST_HEAP_BLOCK = 31 * 2**20  # glibc's mark ignores blocks from 32 MiB up
_IMPOSSIBLE_BYTES = 2**52  # more than any system grants, yet times the thread count it fits a word
# All addresses but null as one buffer, since making a buffer for each array would take a microsecond.
_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(WORD)).cast("B")
_COPY, _LENGTH, _KEPT_VIEWS = np.ndarray.copy, struct.Struct("q").unpack_from, 8
_Run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class Executable:
    """Compiles a kernel. Any number of threads may run it at once; its code goes when it does."""

    def __init__(self, kernel: Kernel) -> None:
        settings.num_threads()  # a bad setting is reported now, not at the first kernel large enough to care
        _keep_heap_for(sum(type.size * type.dtype.itemsize for type in kernel.results if type.is_static))
        self.kernel = kernel
        self.constants = [np.require(x, requirements=["C", "A"]) for x in kernel.constants]
        with forks.lock:
            imports = {**support.addresses(), **(threads.addresses() if kernel.parallel else {})}
        self._library = linked(
            kernel.llvm, kernel.shared, kernel.target, imports | kernel.imports, ["kernel"]
        )
        self._run = _Run(imports["gf_run"])

        job = self._words = np.zeros(support.JOB_BYTES // WORD, np.uint64)
        self._helper = _Helper(kernel)
        job[support.KERNEL // WORD] = self._library.addresses["kernel"]
        job[support.HELPER // WORD] = id(self._helper)
        job[support.LONG // WORD] = kernel.long
        job[support.PARALLEL // WORD] = kernel.parallel
        job[support.SHARED_BYTES // WORD] = min(kernel.shared_bytes, _IMPOSSIBLE_BYTES)
        job[support.WORKER_BYTES // WORD] = min(kernel.worker_bytes, _IMPOSSIBLE_BYTES)
        job[support.ACTS // WORD] = any(isinstance(stmt.op, Effect) for stmt in kernel.callbacks)
        job[support.GROWING // WORD] = kernel.growing
        self.job: int = job.ctypes.data
        free_idle = ctypes.PYFUNCTYPE(None)(imports["gf_free_idle"])
        weakref.finalize(self._library.owner, _free_scratch, job, free_idle).atexit = False

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        """The results, as fresh arrays. The arguments may have any layout.

        They are left unchanged, but for a result that is computed in place: that is its argument, or a
        contiguous copy of it.
        """
        kernel, arrays = self.kernel, conformed(self.kernel, arguments)
        slots = [k for k, type in enumerate(kernel.results, len(arrays)) if kernel.takes_slot(type)]
        for k, type in enumerate(kernel.results):
            if k in kernel.in_place:
                arrays.append(arrays[kernel.in_place[k]])
            elif kernel.takes_slot(type):
                arrays.append(np.zeros(2, np.uint64))
            else:
                arrays.append(np.empty(sized(type, arrays).shape, type.dtype))
        filled = [arrays[k] for k in slots]
        try:
            self.run_at([x.ctypes.data for x in arrays])
            for k, slot in zip(slots, filled):
                arrays[k] = _view(int(slot[0]), sized(kernel.results[k - len(kernel.params)], arrays)).copy()
        finally:
            for slot in filled:
                python_function("PyMem_RawFree", None, ctypes.c_void_p)(int(slot[0]))
        return arrays[len(kernel.params) : len(arrays) - kernel.found_lengths]

    def run_at(self, addresses: Sequence[int]) -> None:
        """Run on memory that the caller vouches for: the data of each parameter, then of each result."""
        buffers = [*addresses, *(x.ctypes.data for x in self.constants)]
        self._run(self.job, (ctypes.c_void_p * len(buffers))(*buffers))


def _free_scratch(job: Array, free_idle: Callable[[], None]) -> None:
    """A workspace should not stay as large as a kernel made it that is gone."""
    if job[support.ENLARGED // WORD]:
        free_idle()


def _keep_heap_for(result_bytes: int) -> None:
    """Spare each call the page faults of fresh results, which can cost more than the kernel.

    glibc gives memory back to the system once more is free than twice the largest block ever freed, so
    two dropped results are already too much. Freeing one larger block, never touched, moves that mark.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        size = ctypes.c_size_t(min(2 * result_bytes, _LARGEST_HEAP_BLOCK))
        libc.free(ctypes.c_void_p(libc.malloc(size)))


def conformed(kernel: Kernel, arguments: Sequence[Any]) -> list[Array]:
    """An array for each of the kernel's parameters: the arguments, and then their lengths."""
    arrays = dict(enumerate(arguments))
    for x, type in zip(arguments, kernel.params):
        if not type.is_static:
            arrays |= {n.value: size for n, size in zip(type.shape, np.shape(x)) if isinstance(n, Length)}
    return [
        _conform(arrays[k], sized(type, arrays))
        for k, type in zip(sorted(arrays), kernel.params, strict=True)
    ]


def sized(type: Type, lengths: Any) -> Type:
    """The type, with each Length looked up by its value."""
    if type.is_static:
        return type
    return Type(type.dtype, tuple(int(lengths[n.value]) if isinstance(n, Length) else n for n in type.shape))


def _conform(x: Any, type: Type) -> Array:
    array = np.asarray(x, type.dtype, order="C")
    if array.shape != type.shape:
        raise ValueError(f"native code expects {type}, but got an array of shape {array.shape}")
    return array if array.flags.aligned else array.copy()


def _view(address: int, type: Type) -> Array:
    if address < WORD:  # an empty array may have no memory at all
        return np.empty(type.shape, type.dtype)
    return np.ndarray(type.shape, type.dtype, _MEMORY, address - WORD)


class _Helper:
    """Does for a running kernel what takes Python. See `support.Request`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.calls = kernel, [_Callee(stmt).run for stmt in kernel.callbacks]

    def __call__(self, request: int, word: int) -> int:
        if request >= 0:
            return self.calls[request](word)
        if request == Request.POOL:
            return threads.current().address
        raise self.error(word)

    def error(self, context: int) -> BaseException:
        status, arena, threads = (layout.word_at(context + at) for at in (abi.STATUS, abi.ARENA, abi.THREADS))
        if not arena:
            size = self.kernel.shared_bytes + threads * self.kernel.worker_bytes
            return MemoryError(f"cannot allocate {size:,} bytes for temporary arrays")
        if status == abi.OUT_OF_MEMORY:
            return MemoryError(
                "no memory left for an array, for the values that a loop saves, or for linear algebra"
            )
        stmt = self.kernel.checks[status - 1]
        assert isinstance(stmt.op, Check)
        details = [
            _view(context + abi.DETAILS + k * WORD, Type(detail.type.dtype))[()]
            for k, detail in enumerate(stmt.operands[1:])
        ]
        return locate(stmt.op.error(*details), stmt.at)


class _Callee:
    """One Callback of a kernel. It may run in a tight loop, so the views of its buffers are kept."""

    def __init__(self, stmt: Any) -> None:
        self.stmt, self.function = stmt, stmt.op.function
        count = len(stmt.operands) + len(stmt.lengths) + len(stmt.results)
        self.addresses = struct.Struct(f"{count}N").unpack_from
        self.lengths = slice(len(stmt.operands), count - len(stmt.results))
        self.views = lru_cache(_KEPT_VIEWS)(partial(_views, stmt))

    def run(self, buffers: int) -> int:
        # No view of the arena gets a name here: a traceback would keep it after the memory has gone.
        at, views = self.addresses(_MEMORY, buffers - WORD), self.views
        if where := at[self.lengths]:
            at += tuple([_LENGTH(_MEMORY, address - WORD)[0] for address in where])
        try:
            results = self.function(*map(_COPY, views(at)[0]))
            if len(results) != len(self.stmt.results):
                raise ValueError(f"native code expects {len(self.stmt.results)} results")
            for k, result in enumerate(results):
                if getattr(result, "shape", ()) != views(at)[1][k].shape:
                    result = _conform(result, Type(views(at)[1][k].dtype, views(at)[1][k].shape))
                views(at)[1][k][...] = result
        except Exception as error:
            locate(error, self.stmt.at)
            raise
        return 1


def _views(stmt: Stmt, words: Sequence[int]) -> tuple[list[Array], list[Array]]:
    """Of a callback's operands and of its results. The words are its buffers' addresses, then its lengths."""
    types, count = [x.type for x in stmt.operands + stmt.results], len(stmt.operands)
    named = [n.value for x in types for n in x.shape if isinstance(n, Length)]
    lengths: dict[Any, Any] = {n: n for n in named}  # a pass may have made some of them numbers
    lengths |= dict(zip(stmt.lengths, words[len(types) + len(stmt.lengths) :]))
    places = [*words[:count], *words[count + len(stmt.lengths) :]]
    views = [_view(at, sized(x, lengths)) for at, x in zip(places, types)]
    return views[:count], views[count:]
