"""A kernel as machine code, and what it asks of Python while it runs."""

from __future__ import annotations

import ctypes
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base import forks
from ..base.errors import locate
from ..base.types import INDEX, Array, Length, Type
from ..ir.ops import Check
from ..lowering import abi
from ..lowering.abi import Kernel
from . import layout, settings, support, threads
from .cpython import WORD, python_function
from .link import compiler
from .support import Request

_LARGEST_HEAP_BLOCK = 31 * 2**20  # glibc's mark ignores blocks from 32 MiB up
_IMPOSSIBLE_BYTES = 2**52  # more than any system grants, yet times the thread count it fits a word
# All addresses but null as one buffer, since making a buffer for each array would take a microsecond.
_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(WORD)).cast("B")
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
            imports |= compiler.shared_addresses(kernel.shared, kernel.target)
        code = compiler.object_code(kernel.llvm, kernel.target)
        self._library = compiler.Library(code, {**imports, **kernel.imports}, ["kernel"])
        self._run = _Run(imports["gf_run"])

        job = self._words = np.zeros(support.JOB_BYTES // WORD, np.uint64)
        self._helper = _Helper(kernel)
        job[support.KERNEL // WORD] = self._library.addresses["kernel"]
        job[support.HELPER // WORD] = id(self._helper)
        job[support.LONG // WORD] = kernel.long
        job[support.PARALLEL // WORD] = kernel.parallel
        job[support.SHARED_BYTES // WORD] = min(kernel.shared_bytes, _IMPOSSIBLE_BYTES)
        job[support.WORKER_BYTES // WORD] = min(kernel.worker_bytes, _IMPOSSIBLE_BYTES)
        job[support.GROWING // WORD] = kernel.growing
        self.job: int = job.ctypes.data
        free_idle = ctypes.PYFUNCTYPE(None)(imports["gf_free_idle"])
        weakref.finalize(self._library.owner, _free_scratch, job, free_idle).atexit = False

    def run(self, arguments: Sequence[Any]) -> list[Array]:
        """The results, as fresh arrays. The arguments may have any layout and are left unchanged."""
        kernel, arrays = self.kernel, conformed(self.kernel, arguments)
        slots = [k for k, type in enumerate(kernel.results, len(arrays)) if kernel.takes_slot(type)]
        for k, type in enumerate(kernel.results, len(arrays)):
            arrays.append(
                np.zeros(2, np.uint64) if k in slots else np.empty(sized(type, arrays).shape, type.dtype)
            )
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
        self.kernel, self.calls = kernel, list(map(_call_plan, kernel.callbacks))

    def __call__(self, request: int, word: int) -> int:
        if request == Request.POOL:
            return threads.current().address
        if request == Request.RAISE:
            raise self.error(word)
        self.call_back(request, word)
        return 1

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

    def call_back(self, number: int, buffers: int) -> None:
        stmt, read_addresses, operands, results = self.calls[number]
        addresses = read_addresses(_MEMORY, buffers - WORD)
        if not stmt.is_static:
            named = [n.value for _, x in operands + results for n in x.shape if isinstance(n, Length)]
            lengths: dict[Any, Any] = {n: n for n in named}  # a pass may have made some of them numbers
            lengths |= {n: _view(at, INDEX) for n, at in zip(stmt.lengths, addresses[len(operands) :])}
            operands, results = ([(k, sized(x, lengths)) for k, x in part] for part in (operands, results))
        # No view of the arena gets a name here: a traceback would keep it after the memory has gone.
        arrays = [_view(addresses[k], type).copy() for k, type in operands]
        try:
            for (k, type), result in zip(results, stmt.op.function(*arrays), strict=True):
                _view(addresses[k], type)[...] = _conform(result, type)
        except Exception as error:
            locate(error, stmt.at)
            raise


def _call_plan(stmt: Any) -> tuple[Any, Callable[..., tuple[int, ...]], list[Any], list[Any]]:
    """A callback, what reads the addresses of its buffers, and the place and type of those in and out."""
    inputs = len(stmt.operands) + len(stmt.lengths)
    operands, results = ([x.type for x in values] for values in (stmt.operands, stmt.results))
    read = struct.Struct(f"{inputs + len(results)}N").unpack_from
    return stmt, read, list(enumerate(operands)), list(enumerate(results, inputs))
