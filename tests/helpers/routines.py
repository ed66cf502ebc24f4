"""Calls a routine directly, on memory that faults where it is overrun."""

import ctypes
import mmap
import sys

import numpy as np

from gradfuse.runtime.link import compiler, linker


def object_code(text, target, **options):
    return compiler.object_codes([text], target, **options)[0]


def linked(module, names, signature):
    library = linker.linked(str(module), module.shared, module.target, module.imports, names)
    functions = [signature(library.addresses[name]) for name in names]
    for function in functions:
        function.library = library
    return functions


def fenced(size, at_end):
    """Bytes that touch a page on which any access faults."""
    page = mmap.PAGESIZE
    inner = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    if sys.platform != "win32":
        for start in (0, page + inner):
            assert (
                ctypes.CDLL(None).mprotect(
                    ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0
                )
                == 0
            )
    return memory[page + (inner - size) * at_end :][:size]
