"""Routines for the ops of ir/linalg.py: LAPACK, after a quicker way where there is one."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from ....base.errors import InvalidIR
from ....base.types import FLAG, Shape, Type
from ....ir import linalg as ops
from ...abi import aligned
from ...llvm import FALSE, Function, Val, constant, i64
from ...routine import Routine
from ...target import Target
from . import lapack, tiny, triangular


def matrix_routine(op: ops.MatrixOp, operands: Sequence[Type], target: Target) -> Routine:
    results = op.infer_core(*operands)
    types = [x for x in (*operands, *results) if x != FLAG]
    shapes, words = [x.shape for x in types], types[0].dtype.itemsize // 8
    (m, n), width = shapes[0], shapes[-1][-1] if shapes[-1] else 0
    name = ".".join(
        [*re.findall(r"\w+", repr(op)), str(words), *("x".join(map(str, shape)) for shape in shapes)]
    )
    filled = [k for k in range(len(operands), len(shapes)) if math.prod(shapes[k])]
    may_starve = bool(filled) and not isinstance(op, ops.Known | ops.TriangularSolve)

    def emit(fn: Function, pointers: Sequence[Val], scratch: Val) -> Val | None:
        arguments = [scratch, *pointers[: len(shapes)]]
        fn.module.define(name, "i1", ["ptr"] * len(arguments), lambda *params: _body(op, types, *params))
        if may_starve:
            lapack.mark(fn, pointers[filled[0]])
        failed = fn.call("i1", name, *arguments)
        if results[-1] == FLAG:
            fn.store(fn.convert("zext", failed, "i8"), pointers[-1])
        return lapack.is_marked(fn, pointers[filled[0]]) if may_starve else None

    match op:
        case ops.Known():
            return Routine(emit, 0, m * n)
        case ops.TriangularSolve():
            return Routine(emit, triangular.scratch_bytes(n, width, target), n * n * width)
        case ops.Solve():
            return Routine(emit, triangular.scratch_bytes(n, width, target), n * n * (n + 2 * width))
        case ops.Qr():
            return Routine(emit, aligned(8 * words * (m + 1) * n), 4 * m * n * min(m, n) + 2000)
        case ops.Eigh() | ops.Eig() | ops.Svd():
            return Routine(emit, 0, 30 * m * n * min(m, n) + 2000)
    return Routine(emit, 0, 2 * n**3)


def _body(op: ops.MatrixOp, types: list[Type], fn: Function, scratch: Val, *pointers: Val) -> Val:
    """Fill the results, and give whether the op failed."""
    shapes, is_real = [x.shape for x in types], types[0].is_float
    m, n = shapes[0]
    is_tiny = is_real and 0 < n <= tiny.LARGEST
    match op:
        case ops.Known():
            fn.copy(pointers[-1], pointers[0], types[0].dtype.itemsize * m * n)
            return FALSE
        case ops.TriangularSolve(lower, unit):
            a, b, x = pointers
            triangular.solve(fn, n, shapes[1][1], a, b, x, scratch, constant("i1", lower), unit)
            return FALSE
        case ops.Solve():
            a, b, x = pointers
            if is_tiny:
                tiny.solve(fn, n, shapes[1][1], a, b, x)
            elif is_real:
                triangular.solve_if_triangular(fn, n, shapes[1][1], a, b, x, scratch)
            name = "solve"
        case ops.Inverse() | ops.Det() | ops.LogDet() | ops.Cholesky():
            name, shortcut = _SQUARE[type(op)]
            if is_tiny:
                shortcut(fn, n, *pointers)
        case ops.Eigh(vectors, lower):
            name = ("eigh" if vectors else "eigvalsh") + ("_lo" if lower else "_up")
        case ops.Eig(vectors):
            name = "eig" if vectors else "eigvals"
            _leave_unless_finite(fn, pointers, [x.paired.shape for x in types])
        case ops.Svd(vectors, full):
            _leave_unless_finite(fn, pointers, [x.paired.shape for x in types])
            name = "svd" if not vectors else "svd_f" if full else "svd_s"
        case ops.Qr():
            return _qr(fn, types, scratch, *pointers)
        case _:
            raise InvalidIR(f"no routine computes {op}")
    return lapack.call(fn, name, pointers, types)


_SQUARE: dict[type, tuple[str, Callable[..., None]]] = {
    ops.Inverse: ("inv", tiny.inverse),
    ops.Det: ("det", tiny.det),
    ops.LogDet: ("slogdet", tiny.log_det),
    ops.Cholesky: ("cholesky_lo", tiny.cholesky),
}


def _leave_unless_finite(fn: Function, pointers: Sequence[Val], shapes: Sequence[Shape]) -> None:
    """With NaNs for results, and failing if a NaN is the reason."""
    largest = fn.holding(i64(0))
    with fn.loop(0, math.prod(shapes[0])) as i:
        magnitude = fn.op("and", fn.load("i64", fn.offset(pointers[0], i, "i64")), 2**63 - 1)
        fn.store(fn.intrinsic("umax", fn.load("i64", largest), magnitude), largest)
    bits, infinity = fn.load("i64", largest), 0x7FF << 52
    with fn.when(fn.op("icmp uge", bits, infinity), rare=True):
        for result, shape in zip(pointers[1:], shapes[1:]):
            with fn.loop(0, math.prod(shape)) as i:
                fn.store(constant("double", math.nan), fn.offset(result, i, "double"))
        fn.leave(fn.op("icmp ugt", bits, infinity))


def _qr(fn: Function, types: Sequence[Type], reflectors: Val, a: Val, q: Val, r: Val) -> Val:
    """LAPACK overwrites a copy of a with r, and below its diagonal the reflections that make up q."""
    (dtype, (m, n)), (_, (_, k)), _ = types
    words, raw = dtype.itemsize // 8, [types[0], Type(dtype, (min(m, n),))]
    factors = fn.offset(reflectors, words * m * n, "double")
    fn.copy(reflectors, a, 8 * words * m * n)
    if m and n:
        lapack.mark(fn, factors)
        lapack.call(fn, "qr_r_raw", [reflectors, factors], raw)
        with fn.when(lapack.is_marked(fn, factors), rare=True):
            fn.leave(FALSE)  # q keeps its own mark
    with fn.loop(0, k) as i, fn.loop(0, words * n) as j:
        index = fn.op("add", fn.op("mul", i, words * n), j)
        entry = fn.load("double", fn.offset(reflectors, index, "double"))
        is_kept = fn.op("icmp sle", fn.op("mul", i, words), j)
        fn.store(fn.select(is_kept, entry, constant("double", 0.0)), fn.offset(r, index, "double"))
    name = "qr_complete" if k > n else "qr_reduced"
    return lapack.call(fn, name, [reflectors, factors, q], [*raw, types[1]])
