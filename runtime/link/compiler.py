"""LLVM text to an object file: verify, optimise, emit."""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from ...lowering.target import Target
from .cache import cached
from .side_by_side import side_by_side

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

_idle_machines: defaultdict[tuple[Target, bool, bool], list[Any]] = defaultdict(list)


def _optimise(module: Any, machine: Any) -> None:
    """The whole pass pipeline.

    Kernels arrive fused, vectorised and unrolled, and the code generator merges and hoists what is left. So
    LLVM's standard pipelines would add a fifth to the first call for a few percent of speed.
    """
    # llvmlite 0.50 leaks 1.5 KB with each builder.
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


@contextmanager
def _machine(target: Target, thorough: bool = True, is_loaded: bool = True) -> Iterator[Any]:
    """One serves one module at a time, and is slow to make."""
    idle = _idle_machines[target, thorough, is_loaded]
    try:
        machine = idle.pop()
    except IndexError:
        family = binding.Target.from_triple(target.triple)
        # See Note [Linkers].
        reloc, model = ("default", "jitdefault") if is_loaded and target.is_windows else ("pic", "small")
        machine = family.create_target_machine(target.cpu, target.features, int(thorough), reloc, model)
    try:
        yield machine
    finally:
        idle.append(machine)


@contextmanager
def _optimised(machine: Any, text: str, *others: str) -> Iterator[Any]:
    # A context of its own gives all memory back, and shares nothing with other threads. It must close last.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        for other in others:
            module.link_in(binding.parse_assembly(other, context))
        with machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()  # invalid IR would end the process
        _optimise(module, machine)
        yield module


def _emit(module: Any, machine: Any) -> bytes:
    """`machine.emit_object`, but for llvmlite's lock, which would let only one thread at a time do this.

    That lock is for those who share a context or a machine, and we do not.
    """
    library = binding.ffi.lib
    with binding.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def _build(finish: Callable[[Any, Any], bytes], target: Target, *texts: str, **options: bool) -> bytes:
    with _machine(target, **options) as machine, _optimised(machine, *texts) as module:
        return finish(module, machine)


def listing(text: str, target: Target, as_assembly: bool) -> str:
    """The optimised module, or the machine code for it."""

    def finish(module: Any, machine: Any) -> bytes:
        return str(machine.emit_assembly(module) if as_assembly else module).encode()

    return side_by_side([partial(_build, finish, target, text)])[0].decode()


def object_codes(texts: Sequence[str], target: Target, thorough: bool = True) -> list[bytes]:
    """An object file of each text, for any target, the host or not.

    When not `thorough` it compiles some six times sooner, which suits code that mostly calls and waits.
    """
    build = partial(_build, _emit, target, thorough=thorough)
    longest_first = sorted(texts, key=len, reverse=True)
    jobs = [partial(cached, (_versions(), target, thorough, x), partial(build, x)) for x in longest_first]
    codes = dict(zip(longest_first, side_by_side(jobs)))
    return [codes[text] for text in texts]


def standalone_object(texts: Sequence[str], target: Target, entry: str, name: str) -> bytes:
    """An object file for the system's linker. Its one symbol is the function `entry`, under this name."""

    def finish(module: Any, machine: Any) -> bytes:
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name != entry and not symbol.is_declaration:
                symbol.name, symbol.linkage = f"gf.{symbol.name}", "internal"
        module.get_function(entry).name = name
        return _emit(module, machine)

    return side_by_side([partial(_build, finish, target, *texts, is_loaded=False)])[0]


@cache
def _versions() -> tuple[object, ...]:
    """The rest of gradfuse shows in the LLVM text, so this file's contents stand for its version."""
    source = __spec__.loader.get_data(__file__)  # type: ignore[union-attr]
    return source, llvmlite.__version__, binding.llvm_version_info, np.__version__, sys.version
