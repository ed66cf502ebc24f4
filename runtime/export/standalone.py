"""The LLVM text around an exported kernel: its C entry, and what lowering/abi.py promises, on one thread."""

from __future__ import annotations

import numpy as np

from ...base.types import Array
from ...lowering import abi
from ...lowering.llvm import FALSE, NULL, Function, Module, Val, element_of, i64
from ..cpython import WORD
from .signature import OUT_OF_MEMORY, Parameter, Signature

ENTRY = "gf.entry"


def standalone(signature: Signature) -> str:
    module = Module(signature.kernel.target)
    module.define("gf_parallel", "void", ["ptr", "ptr", "ptr", "i64"], _parallel, linkage="")
    module.define("gf_grow", "i64", ["ptr", "ptr", "i64"], _grow, linkage="")
    module.define("gf_poll", "i64", ["ptr", "i64"], lambda fn, context, _: _status(fn, context), linkage="")
    types = [_register_of(x) if x.is_by_value else "ptr" for x in signature.parameters]
    module.define(ENTRY, "i32", [*types, "ptr"], lambda fn, *given: _entry(fn, signature, *given), linkage="")
    return str(module)


def _register_of(x: Parameter) -> str:
    return "i8" if x.type.dtype.kind == "b" else element_of(x.type.dtype)


def _status(fn: Function, context: Val) -> Val:
    return fn.load("i64", fn.offset(context, abi.STATUS), WORD)


def _parallel(fn: Function, context: Val, task: Val, frame: Val, chunks: Val) -> None:
    with fn.loop(0, chunks) as chunk, fn.when(fn.op("icmp eq", _status(fn, context), 0)):
        fn.call_at(task, context, frame, chunk, i64(0))


def _grow(fn: Function, context: Val, slot: Val, size: Val) -> Val:
    capacity = fn.load("i64", fn.offset(slot, WORD), WORD)
    with fn.when(fn.op("icmp ugt", size, capacity)):
        size = fn.intrinsic("umax", size, fn.op("shl", capacity, 1))
        data = fn.call("ptr", "realloc", fn.load("ptr", slot, WORD), size)
        with fn.when(fn.op("icmp eq", data, NULL), rare=True):
            fn.store(i64(abi.OUT_OF_MEMORY), fn.offset(context, abi.STATUS), WORD)
            fn.leave(i64(1))
        fn.store(data, slot, WORD)
        fn.store(size, fn.offset(slot, WORD), WORD)
    return i64(0)


def _embedded(module: Module, array: Array) -> Val:
    name, data = f"data{len(module.globals)}", np.asarray(array, order="C").tobytes() or b"\0"
    text = "\\" + data.hex("\\")
    module.globals[name] = f'@{name} = private constant [{len(data)} x i8] c"{text}", align {abi.ALIGNMENT}'
    return Val("ptr", f"@{name}")


def _entry(fn: Function, signature: Signature, *given: Val) -> Val:
    kernel, (*arguments, scratch) = signature.kernel, given
    owned = fn.holding(NULL)
    if signature.scratch_bytes:
        with fn.when(fn.op("icmp eq", scratch, NULL)):
            fn.store(block := fn.call("ptr", "malloc", i64(signature.scratch_bytes)), owned, WORD)
            with fn.when(fn.op("icmp eq", block, NULL), rare=True):
                fn.leave(Val("i32", str(OUT_OF_MEMORY)))
    start = fn.select(fn.op("icmp eq", scratch, NULL), fn.load("ptr", owned, WORD), scratch)
    shortfall = fn.op("and", fn.op("sub", i64(0), fn.convert("ptrtoint", start, "i64")), abi.ALIGNMENT - 1)
    arena = fn.offset(start, shortfall)
    slots, end = fn.offset(arena, kernel.shared_bytes), kernel.shared_bytes + kernel.worker_bytes
    fn.call("void", "llvm.memset.p0.i64", slots, Val("i8", "0"), i64(kernel.growing * abi.SLOT_BYTES), FALSE)

    buffers = {k: _embedded(fn.module, x) for k, x in signature.fixed.items()}
    passed = dict(zip((x.buffer for x in signature.parameters), arguments))
    for x, argument in zip(signature.parameters, arguments):
        if x.is_handed_over:
            argument = fn.array("i64", [i64(0), i64(0)])
        buffers[x.buffer] = fn.holding(argument) if x.is_by_value else argument
    for x in signature.copied_back:
        assert x.new_contents is not None
        buffers[x.new_contents], end = fn.offset(arena, end), end + abi.aligned(x.nbytes)
    own = [buffers.get(k, NULL) for k in range(len(kernel.params) + len(kernel.results))]
    context = fn.variable(f"[{abi.CONTEXT_BYTES} x i8]")
    for offset, word in ((abi.STATUS, i64(0)), (abi.ARENA, arena), (abi.THREADS, i64(1))):
        fn.store(word, fn.offset(context, offset), WORD)
    constants = [_embedded(fn.module, x) for x in kernel.constants]
    fn.call("void", "kernel", context, fn.array("ptr", [*own, *constants]))

    status = _status(fn, context)
    has_failed = fn.op("icmp ne", status, 0)
    with fn.when(fn.op("icmp eq", status, 0)):
        for x in signature.copied_back:
            fn.copy(passed[x.buffer], buffers[x.new_contents or 0], x.nbytes)
    for x in (x for x in signature.parameters if x.is_handed_over):
        data = fn.load("ptr", buffers[x.buffer], WORD)
        fn.call("void", "free", fn.select(has_failed, data, NULL))
        fn.store(fn.select(has_failed, NULL, data), passed[x.buffer], WORD)
    with fn.loop(0, kernel.growing) as k:
        fn.call("void", "free", fn.load("ptr", fn.offset(slots, fn.op("mul", k, abi.SLOT_BYTES)), WORD))
    fn.call("void", "free", fn.load("ptr", owned, WORD))
    return fn.convert("trunc", fn.intrinsic("smax", status, i64(OUT_OF_MEMORY)), "i32")
