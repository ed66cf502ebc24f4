"""Compiles elementwise ops on their own, to test them at chosen widths and on chosen targets."""

import ctypes

import numpy as np

from gradfuse.base.types import Type
from gradfuse.ir.elementwise import PRIMITIVES
from gradfuse.lowering.codegen.math.emit import emit_elementwise
from gradfuse.lowering.llvm import Module, Val, element_of, vector
from gradfuse.lowering.target import Target, host
from gradfuse.runtime.link.linker import linked

BASELINE = Target(host().triple, "x86-64" if host().is_x86 else "generic", "")


def define_map(module, name, op, dtype, arity, lanes):
    """Define `name(count, result, *operands)`, and give the result's dtype."""
    (result,) = op.infer([Type(dtype)] * arity, ())

    def body(fn, count, out, *pointers):
        stored = "i8" if dtype.kind == "b" else element_of(dtype)
        with fn.loop(0, count, lanes) as i:
            operands = [fn.load(vector(stored, lanes), fn.offset(p, i, stored)) for p in pointers]
            if dtype.kind == "b":
                operands = [fn.convert("trunc", x, "i1") for x in operands]
            y: Val = emit_elementwise(fn, op, dtype, operands)
            y = fn.convert("zext", y, "i8") if y.element == "i1" else y
            fn.store(y, fn.offset(out, i, y.element))

    module.define(name, "void", ["i64"] + ["ptr"] * (arity + 1), body, linkage="")
    return result.dtype


def run_native(op, *operands, lanes=1, target=None):
    module, size = Module(target or host()), len(operands[0])
    dtype = define_map(module, "map", op, operands[0].dtype, len(operands), lanes)
    padded = [np.resize(x, size + lanes) for x in operands]
    result = np.empty(size + lanes, dtype)
    library = linked(str(module), {}, module.target, {}, ["map"])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(operands) + 1))
    signature(library.addresses["map"])(size, *(x.ctypes.data for x in [result, *padded]))
    return result[:size]


EXACT_ON_FLOATS = {
    *("add", "subtract", "multiply", "divide", "sqrt", "root", "negative", "absolute", "sign", "copysign"),
    *("maximum", "minimum", "equal", "not_equal", "less", "less_equal", "floor", "ceil", "trunc", "rint"),
    *("floor_divide", "remainder", "fmod", "relu", "step", "stop_gradient", "surrogate"),
}
MARKS = {"hedge", "undifferentiated"}  # for the passes; none is left when code is emitted
EMITTED = {name: primitive for name, primitive in PRIMITIVES.items() if name not in MARKS}
