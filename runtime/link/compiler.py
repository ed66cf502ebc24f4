"""LLVM text to machine code in this process: verify, optimise, emit an object, link it."""

from __future__ import annotations

import ctypes
import itertools
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from ...base.forks import lock
from ...lowering.target import Target, host
from ..cpython import c_library
from .cache import cached

_LIBRARIES_PER_LINKER = 64  # a linker keeps some 10 KB of each library that it ever loaded

# Note [Linkers]
# JITLink puts code and constants in one block, so the small code model holds however memory is laid out.
# On Windows llvmlite has only the older RuntimeDyld, which may put them any distance apart. Code for it has
# 64-bit addresses, in an ELF object: llvmlite's "jitdefault".

binding.initialize_all_targets()
binding.initialize_all_asmprinters()


def _optimise(module: Any, machine: Any) -> None:
    """The whole pass pipeline.

    Kernels arrive fused, vectorised and unrolled, and the code generator merges and hoists what is left. So
    LLVM's standard pipelines would add a fifth to the first call for a few percent of speed.
    """
    with binding.PipelineTuningOptions(1) as options, binding.PassBuilder(machine, options) as builder:
        passes = binding.ModulePassManager()
        try:
            passes.add_sroa_pass()
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_post_order_function_attributes_pass()
            passes.add_loop_rotate_pass()
            passes.run(module, builder)
        finally:
            _dispose(passes)


def _dispose(passes: Any) -> None:
    """In llvmlite 0.50 `close` frees nothing, as a base class hides the private method that does."""
    if dispose := getattr(getattr(binding, "NewPassManager", None), "_dispose", None):
        dispose(passes)
        passes.detach()
    passes.close()


@cache
def _machine(target: Target, thorough: bool, is_loaded: bool = True) -> Any:
    family = binding.Target.from_triple(target.triple)
    level = 1 if thorough else 0
    # See Note [Linkers].
    reloc, model = ("default", "jitdefault") if is_loaded and target.is_windows else ("pic", "small")
    return family.create_target_machine(target.cpu, target.features, level, reloc=reloc, codemodel=model)


@contextmanager
def _optimised(text: str, target: Target, thorough: bool = True, others: Sequence[str] = ()) -> Iterator[Any]:
    with lock, ExitStack() as stack:  # a context of its own gives all memory back; it must close last
        context = stack.enter_context(binding.create_context())
        module = stack.enter_context(binding.parse_assembly(text, context))
        for other in others:
            module.link_in(binding.parse_assembly(other, context))
        with _machine(target, thorough).target_data as layout:
            module.data_layout = str(layout)
        module.verify()  # invalid IR would end the process
        _optimise(module, _machine(target, thorough))
        yield module


def optimised_llvm(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(module)


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine(target, True).emit_assembly(module))


def object_code(text: str, target: Target, thorough: bool = True) -> bytes:
    """An object file for any target, the host or not.

    When not `thorough` it compiles some six times sooner, which suits code that mostly calls and waits.
    """

    def build() -> bytes:
        with _optimised(text, target, thorough) as module:
            return bytes(_machine(target, thorough).emit_object(module))

    return cached((_versions(), target, thorough, text), build)


def standalone_object(texts: Sequence[str], target: Target, entry: str, name: str) -> bytes:
    """An object file for the system's linker. Its one symbol is the function `entry`, under this name."""
    with _optimised(texts[0], target, others=texts[1:]) as module:
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name != entry and not symbol.is_declaration:
                symbol.name, symbol.linkage = f"gf.{symbol.name}", "internal"
        module.get_function(entry).name = name
        return bytes(_machine(target, True, is_loaded=False).emit_object(module))


@cache
def _versions() -> tuple[object, ...]:
    """The rest of gradfuse shows in the LLVM text, so this file's contents stand for its version."""
    source = __spec__.loader.get_data(__file__)  # type: ignore[union-attr]
    return source, llvmlite.__version__, binding.llvm_version_info, np.__version__, sys.version


@cache
def _math_library() -> dict[str, int]:
    """On Windows several DLLs have these names, and a search may find an older one than NumPy's."""
    if sys.platform != "win32":
        return {}
    names = [name + size for name in ("sin", "cos", "tan", "log", "fmod") for size in ("", "f")]
    return {name: ctypes.cast(c_library()[name], ctypes.c_void_p).value or 0 for name in names}


class Library:
    """Object code linked into this process. It is unloaded once nothing refers to `owner`.

    See Note [Owners].
    """

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> None:
        builder = binding.JITLibraryBuilder().add_current_process().add_object_img(code)
        for name, address in {**_math_library(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock:
            _unload()
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_PER_LINKER)
            tracker = builder.link(linker, f"library{number}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        self.owner = np.empty(0)
        weakref.finalize(self.owner, _unload, (tracker, linker)).atexit = False


def shared_addresses(texts: Mapping[str, str], target: Target) -> dict[str, int]:
    """Where the functions are that kernels share. Each is compiled on first use, and stays loaded."""
    with lock:
        return {name: _shared(name, text, target).addresses[name] for name, text in texts.items()}


@cache
def _shared(name: str, text: str, target: Target) -> Library:
    return Library(object_code(text, target), {}, [name])


# Note [Owners]
# The collector runs the finalisers of a dead cycle in any order, so a user's `__del__` may call a function
# whose own finaliser has already run. An ndarray takes no part in collection: it dies only when the last
# reference really goes. So native resources are freed by the finaliser of an ndarray, and never at exit,
# when other threads may still be using them.

_library_numbers = itertools.count()
_unused: list[tuple[Any, Any]] = []


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return binding.create_lljit_compiler(use_jit_link=not host().is_windows, suppress_errors=True)


def _unload(*libraries: tuple[Any, Any]) -> None:
    """A finaliser must not wait for a lock, so when LLVM is busy the work is left for the next time."""
    _unused.extend(libraries)
    if lock.acquire(blocking=False):
        try:
            while _unused:
                tracker, _linker_kept_until_now = _unused.pop()
                tracker.close()
        finally:
            lock.release()
