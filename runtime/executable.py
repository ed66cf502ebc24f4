"""A kernel as machine code, with the arenas that it runs in."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import forks
from ..ir.errors import locate
from ..ir.ops import Callback, Check
from ..ir.types import Array, Type
from ..lowering import abi
from ..lowering.abi import Kernel
from . import compiler, pool, settings, support
from .cpython import WORD, python_function
from .support import Request

_LARGEST_HEAP_BLOCK = 31 * 2**20  # glibc's mark ignores blocks from 32 MiB up
_Run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_free = python_function("PyMem_RawFree", None, ctypes.c_void_p)


class Executable:
    """Compiles a kernel. Any number of threads may run it at once; its code and arenas go when it does."""

    def __init__(self, kernel: Kernel) -> None:
        settings.num_threads()  # a bad setting is reported now, not at the first kernel large enough to care
        _keep_heap_for(sum(type.size * type.dtype.itemsize for type in kernel.results))
        self.kernel = kernel
        self.constants = [np.require(x, requirements=["C", "A"]) for x in kernel.constants]
        with forks.lock:
            imports = {**support.addresses(), **(pool.addresses() if kernel.parallel else {})}
            imports |= compiler.shared_addresses(kernel.shared, kernel.target)
        code = compiler.object_code(kernel.llvm, kernel.target)
        self._library = compiler.Library(code, {**imports, **kernel.imports}, ["kernel"])
        self._run = _Run(imports["gf_run"])

        job = np.zeros(support.JOB_BYTES // WORD, np.uint64)
        self._helper = _Helper(kernel, job)
        job[support.KERNEL // WORD] = self._library.addresses["kernel"]
        job[support.HELPER // WORD] = id(self._helper)
        job[support.LONG // WORD] = kernel.long
        job[support.PARALLEL // WORD] = kernel.parallel
        self.job: int = job.ctypes.data

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        """The results, as fresh arrays. The arguments may have any layout and are left unchanged."""
        arrays = [_conform(x, type) for x, type in zip(arguments, self.kernel.params, strict=True)]
        results = [np.empty(type.shape, type.dtype) for type in self.kernel.results]
        self.run_at([x.ctypes.data for x in arrays + results])
        return results

    def run_at(self, addresses: Sequence[int]) -> None:
        """Run on memory that the caller vouches for: the data of each parameter, then of each result."""
        buffers = [*addresses, *(x.ctypes.data for x in self.constants)]
        self._run(self.job, (ctypes.c_void_p * len(buffers))(*buffers))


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


def _conform(x: Any, type: Type) -> Array:
    array = np.asarray(x, type.dtype, order="C")
    if array.shape != type.shape:
        raise ValueError(f"native code expects {type}, but got an array of shape {array.shape}")
    return array if array.flags.aligned else array.copy()


def _view(address: int, type: Type) -> Array:
    memory = (ctypes.c_char * (type.size * type.dtype.itemsize)).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))


class _Helper:
    """Does for a running kernel what takes Python. See `support.Request`."""

    def __init__(self, kernel: Kernel, job: Array) -> None:
        self.kernel, self.job = kernel, job
        self.arenas: dict[int, Array] = {}  # by the address of their context

    def __call__(self, request: int, word: int) -> int:
        if request in (Request.CONTEXT, Request.DROP):
            self.arenas.pop(word, None)
            return self.new_context() if request == Request.CONTEXT else 1
        if request == Request.RAISE:
            raise self.error(word)
        self.call_back(request, word)
        return 1

    def new_context(self) -> int:
        """One block holds a context and then its arena. NumPy asks for huge pages where they pay."""
        kernel = self.kernel
        team = pool.current() if kernel.parallel else None
        threads = team.threads if team else 1
        size = support.CONTEXT_END + 2 * abi.ALIGNMENT + kernel.shared_bytes + threads * kernel.worker_bytes
        try:
            block = np.empty(size, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(f"cannot allocate {size:,} bytes for temporary arrays") from None
        context = abi.aligned(block.ctypes.data)
        arena = abi.aligned(context + support.CONTEXT_END)
        words = _view(context, Type(np.dtype(np.uint64), (support.CONTEXT_END // WORD,)))
        words[:] = 0
        words[abi.ARENA // WORD], words[abi.THREADS // WORD] = arena, threads
        words[support.JOB // WORD] = self.job.ctypes.data
        words[support.POOL // WORD] = team.address if team else 0
        if kernel.growing:
            parts = [arena + kernel.shared_bytes + worker * kernel.worker_bytes for worker in range(threads)]
            for part in parts:
                ctypes.memset(part, 0, kernel.growing * abi.SLOT_BYTES)
            slots = [part + k * abi.SLOT_BYTES for part in parts for k in range(kernel.growing)]
            owner = block.view()  # see Note [Owners]; the block outlives it, so the slots can still be read
            weakref.finalize(owner, _free_slots, slots, block).atexit = False
            block = owner
        self.arenas[context] = block
        return context

    def error(self, context: int) -> BaseException:
        status = ctypes.c_int64.from_address(context + abi.STATUS).value
        if status == abi.OUT_OF_MEMORY:
            return MemoryError("no memory left for the values that a loop saves, or for linear algebra")
        stmt = self.kernel.checks[status - 1]
        assert isinstance(stmt.op, Check)
        details = [
            _view(context + abi.DETAILS + k * WORD, Type(detail.type.dtype))[()]
            for k, detail in enumerate(stmt.operands[1:])
        ]
        return locate(stmt.op.error(*details), stmt.at)

    def call_back(self, number: int, buffers: int) -> None:
        stmt = self.kernel.callbacks[number]
        assert isinstance(stmt.op, Callback)
        count = len(stmt.operands)
        addresses = list((ctypes.c_size_t * (count + len(stmt.results))).from_address(buffers))
        # No view of the arena gets a name here: a traceback would keep it after the memory has gone.
        operands = [_view(address, x.type).copy() for address, x in zip(addresses, stmt.operands)]
        try:
            results = stmt.op.function(*operands)
            for address, var, result in zip(addresses[count:], stmt.results, results, strict=True):
                _view(address, var.type)[...] = _conform(result, var.type)
        except Exception as error:
            locate(error, stmt.at)
            raise


def _free_slots(slots: Sequence[int], block: Array) -> None:
    for slot in slots:
        _free(ctypes.c_void_p.from_address(slot).value)
