"""Hints work when followed: for each kind, a program that raises it, and that program mended as it says.

A program takes `way`, which is 0 as first written and then counts the ways out that its hint offers.
"""

import contextlib
import math
import os
import random
import tempfile
import time
from collections import defaultdict, deque
from decimal import Decimal
from functools import lru_cache, partial, reduce, wraps

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import gradfuse as gf
from tests.helpers.agreement import taped
from tests.helpers.hints import (
    ONES,
    SQUARE,
    Box,
    Record,
    X,
    add_call,
    assert_close,
    assert_same,
    by_differences,
    check_call,
    doubled,
    hint_of,
    opaque,
    pasted,
    product,
    refusal_at,
    registrations,  # noqa: F401
    ruled,
    square,
    summed,
)
from tests.helpers.optional import pd, scipy

KEY = gf.random.key(0)
M = np.array([[2.0, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 4.0]])
FUNCTIONS, CALLS = [], []
call = partial(add_call, CALLS)


def function(code, phrase, *programs, count=1, tape=False):
    """Functions of X, of which the first is refused. The rest, or a tape, must agree with it run plainly."""
    if not programs:
        return lambda f: function(code, phrase, *(partial(f, way=k) for k in range(count + 1)), tape=tape)
    FUNCTIONS.append(pytest.param(code, phrase, programs, tape, id=phrase))


def sizes(x):
    np.frompyfunc(abs, 1, 1).at(y := x.copy(), [0, 1, 2])
    return y


class Listed(Box):
    pass


gf.tree.register(Listed, lambda x: ([x.a], None), lambda _, parts: Listed(*parts))


# fmt: off
# Functions and keywords that cannot be traced.
for phrase, *programs in [
    ("use np.round", lambda x: x * round(float(x[2] * 70), -1), lambda x: x * np.round(x[2] * 70, -1)),
    ("write it as a function", lambda x: eval("x * x"), lambda x: (lambda: x * x)()),
    ("use `==`", lambda x: x * (int(x[0]) is int(x[0] / 2)), lambda x: x * (int(x[0]) == int(x[0] / 2))),
    ("key dicts and sets by", lambda x: {x[0]: x}[x[0]], lambda x: {"a": x}["a"], lambda x: {0: x}[0]),
    ("use NumPy's functions", lambda x: x * x[0].is_integer(), lambda x: x * (np.floor(x[0]) == x[0])),
    ("with floats and NumPy", lambda x: x * float(Decimal(x[0]) / 2), lambda x: x * (x[0] / 2)),
    ("use the values themselves", lambda x: x * f"{x[1]}".startswith("-"), lambda x: x * (x[1] < 0)),
    ("use np.concatenate", lambda x: np.r_["0", x, x], lambda x: np.concatenate([x, x])),
    ("use mode 'reduced'", lambda x: np.linalg.qr(M + x, "raw")[0][0, 0],
     *(lambda x, mode=mode: np.linalg.qr(M + x, mode)[1][0, 0] for mode in ("reduced", "complete")),
     lambda x: np.linalg.qr(M + x, "r")[0, 0]),
    ("use np.linalg.eigh", lambda x: np.linalg.svd(M + np.diag(x), hermitian=True)[1],
     lambda x: np.linalg.eigh(M + np.diag(x))[0], lambda x: np.linalg.svd(M + np.diag(x))[1]),
    ("use gf.Vmap", lambda x: np.vectorize(square, signature="(n)->()")(M * x),
     lambda x: gf.Vmap(square)(M * x)),
    ("use gf.Vmap", lambda x: scipy.linalg.toeplitz(M * x), lambda x: gf.Vmap(scipy.linalg.toeplitz)(M * x)),
    ("multiply the norms", lambda x: np.linalg.cond(M + x, "nuc"),
     lambda x: np.linalg.norm(M + x, "nuc") * np.linalg.norm(np.linalg.inv(M + x), "nuc")),
    ("a pair of widths", lambda x: np.pad(x, {0: (1, 2)}), lambda x: np.pad(x, [(1, 2)])),
    ("index it, or loop over it", lambda x: x[x.flat.index + 2], lambda x: x.flat[2], lambda x: max(x.flat)),
    ("with astype", lambda x: x * (x > 0).view(np.int8), lambda x: x * (x > 0).astype(np.int8)),
    ("in a separate step", lambda x: np.vecdot(x, x, keepdims=True), lambda x: np.vecdot(x, x),
     lambda x: np.vecdot(x, x)[None]),
    ("can be 'K' or 'C'", *(lambda x, order=order: np.einsum("i,i", x, x, order=order) for order in "FKC")),
]:
    function("UNSUPPORTED_OP", phrase, *programs)

# Shapes that depend on data.
for phrase, *programs in [
    ("must follow from Python numbers", lambda x: x * len("ab" * np.sum(x < 9)), lambda x: x * len("ab" * 3)),
    ("number of bins", lambda x: x * np.histogram(x, "sturges")[0], lambda x: x * np.histogram(x, 3)[0],
     lambda x: x * np.histogram(x, [-2, 0, 1, 3])[0]),
]:
    function("DYNAMIC_SHAPE", phrase, *programs)

function("NOT_SPECIALIZABLE", "call each inside", lambda x: [np.sin, np.cos][np.argmin(x)](x),
         lambda x: np.cos(x) if np.argmin(x) else np.sin(x))
function("NOT_SPECIALIZABLE", "call each function inside", lambda x: (np.sin if x[0] > 0 else np.cos)(x),
         lambda x: np.sin(x) if x[0] > 0 else np.cos(x))
function("SIDE_EFFECT", "use gf.random", lambda x: x * (random.random() < 1),
         lambda x: x * (gf.random.uniform(KEY) < 1))
function("CONTROL_FLOW", "test the value itself", lambda x: x * ((x[0] < 0) is True),
         lambda x: x * (1 if x[0] < 0 else 0))
function("NOT_DIFFERENTIABLE", "lower rcond", lambda x: np.linalg.pinv(np.diag(x), rcond=0.3)[2, 2],
         lambda x: np.linalg.pinv(np.diag(x), rcond=0.1)[2, 2],
         lambda x: np.linalg.solve(np.diag(x * x + 1e-12), x)[2],
         lambda x: 1 / np.linalg.svd(np.diag(x))[1][0])
# fmt: on


@function("UNSUPPORTED_OP", "x.reshape(...)")
def _(x, way):
    y = x.copy()
    if way:
        y = y.reshape(3, 1)
    else:
        y.shape = (3, 1)
    return y * x


@function("UNSUPPORTED_OP", "call `iter` on it first", count=2)
def _(x, way):
    return x.flat[0] if way == 2 else next(iter(x.flat) if way else x.flat)


@function("UNSUPPORTED_OP", "call what it would call")
def _(x, way):
    class Doubling:
        def __array_ufunc__(self, ufunc, method, x, _):
            return ufunc(x, 2)

    return np.multiply(x, 2) if way else x * Doubling()


@function("UNSUPPORTED_OP", "write to a .copy() of the array")
def _(x, way):
    data = np.ones(3)
    series = pd.Series(data, copy=False)
    data = data.copy() if way else data
    data[0] = x[0]
    return data * series.to_numpy()[1] * len(series)


@function("CONTROL_FLOW", "end the function with")
def _(x, way):
    if x[0] > 0:
        return x
    if way:
        raise ValueError


@function("CONTROL_FLOW", "write it as a loop", tape=True)
def _(x, way):
    def halved(y):
        return halved(y / 2) if y[2] > 0.3 else y

    while way and x[2] > 0.3:
        x = x / 2
    return x if way else halved(x)


@function("CONTROL_FLOW", "one type and shape on every path", tape=True)
def _(x, way):
    y = np.zeros(3)
    if x[0] > 0:
        y = np.append(x[:2], y[2:]) if way else x[:2]
    return y


@function("CONTROL_FLOW", "keep what changes in numbers and arrays, or", tape=True)
def _(x, way):
    series, count = pd.Series([1.0]), 1.0
    if x[0] > 0:
        if way:
            count = 2.0
        else:
            series.iloc[0] = 2.0
    return x * count * series.iloc[0]


@function("CONTROL_FLOW", "all its entries beforehand")
def _(x, way):
    seen = {"a": np.zeros(3)} if way else {}
    if x[0] > 0:
        seen["a"] = x
    return seen.get("a", 0)


@function("CONTROL_FLOW", "index an array instead")
def _(x, way):
    rates, k = np.array([2.0, 3.0]) if way else iter([2.0, 3.0]), 0
    while x[2] > 0.5:
        x, k = x / (rates[k] if way else next(rates)), k + 1
    return x


@function("CONTROL_FLOW", "make a list of its items first")
def _(x, way):
    items = (2 * y for y in x)
    for y in list(items) if way else items:
        if y < 0:
            break
    return y


@function("CONTROL_FLOW", "make a new one instead")
def _(x, way):
    first, second = [x[0]], [x[1]]
    chosen = first if x[0] > 0 else second
    if way:
        chosen = [2 * chosen[0]]
    else:
        chosen[0] *= 2
    return chosen[0] + second[0]


@function("CONTROL_FLOW", "an array of its own")
def _(x, way):
    first, second = x * 2, x * 3
    chosen = first if x[0] > 0 else second
    chosen = chosen.copy() if way else chosen
    chosen[0] = 1
    return chosen + second


@function("CONTROL_FLOW", "assign a new value to the name")
def _(x, way):
    y = x * 2 if x[0] > 0 else np.broadcast_to(x[0], 3)
    if way:
        y = y + 1
    else:
        y += 1
    return y


@function("CONTROL_FLOW", "compare positions instead")
def _(x, way):
    rows = [x * 2, x * 3]
    best = rows[0] if x[0] > 0 else rows[1]
    return x * (np.argmax(np.array([x[0], 0])) == 0 if way else best is rows[0])


@function("CONTROL_FLOW", "use `if`")
def _(x, way):
    if way:
        return x if bool(x[0] > 0) else -x
    match [bool(x[0] > 0)]:
        case [True]:
            return x
    return -x


@function("CONTROL_FLOW", "math.isnan first")
def _(x, way):
    y = math.nan if x[0] > 0 else float(x[0])
    return x * (math.isnan(y) if way else y in [math.nan])


@function("CONTROL_FLOW", "or catch the error outside")
def _(x, way):
    if way:
        return np.linalg.solve(M + x, x) if np.linalg.det(M + x) != 0 else x
    try:
        return np.linalg.solve(M + x, x)
    except np.linalg.LinAlgError:
        return x


@function("CONTROL_FLOW", "test for the condition with `if`")
def _(x, way):
    if way:
        return x[k] if (k := np.argmax(x) + 1) < len(x) else x[0]
    with contextlib.ExitStack() as stack:
        stack.push(lambda *error: True)
        return x[np.argmax(x) + 1]
    return x[0]


@call("LIMIT_EXCEEDED", "loop over a range or an array, and keep", X + 30_000)
def _(way):
    def f(x):
        for step in np.ones(30_000) if way else iter([1.0] * 30_000):
            x = x + step
        return x

    return gf.Jit(f)(X)


@call("SIDE_EFFECT", "pass the array as an argument, or return", 2 * X, count=2)
def _(way):
    def f(x):
        y = x.copy()
        if way == 2:
            return gf.Grad(lambda a: (a, 2 * y), aux=True)(1.0).value[1]
        gf.Grad(lambda a, z: a * doubled(z if way else y)[0])(1.0, y if way else None)
        return y

    return gf.Jit(f)(X)


# fmt: off
# Operands that do not fit. NumPy refuses these too, so the hint says what to pass.
for code, phrase, f, bad, good in [
    ("SHAPE", "extents must be equal or 1", np.add, (X, X[:2]), (X, X[:1])),
    ("SHAPE", "last axis must match", np.matmul, (X[:2], M), (X, M)),
    ("SHAPE", "must match axes [0]", partial(np.tensordot, axes=1), (X[:2], M), (X, M)),
    ("SHAPE", "agree along every axis", np.concatenate, ([M, M[:, :2]],), ([M, M[:2]],)),
    ("SHAPE", "same subscript", partial(np.einsum, "i,i"), (X, X[:2]), (X, X)),
    ("SHAPE", "same number of entries", np.reshape, (X, (2, 1)), (X, (3, 1))),
    ("SHAPE", "give all one shape", lambda *rows: np.array(rows), (X, X[:2]), (X, X)),
    ("SHAPE", "pass a square matrix", np.linalg.inv, (M[:2],), (np.stack([M, M]),)),
    ("SHAPE", "b[..., None]", np.linalg.solve, (M, M[:2]), (M, M[:2][..., None])),
    ("SHAPE", "must have the same shape", np.stack, ([X, X[:2]],), ([X, X],)),
    ("SHAPE", "summed axes must match", np.vecdot, (X, X[:2]), (X, X)),
    ("SHAPE", "must fit `out`", lambda x, y: np.exp(x, out=y * 0), (M, X), (M, M)),
    ("SHAPE", "can be stretched", np.broadcast_to, (X[:2], 3), (X[:1], 3)),
    ("SHAPE", "to its destination", lambda x, y: np.full_like(x, y), (X, X[:2]), (M, X)),
    ("SHAPE", "same number of rows", lambda a, b: np.linalg.lstsq(a, b)[0], (M, X[:2]), (M, X)),
    ("RANK", "pass one matrix", lambda a, b: np.linalg.lstsq(a, b)[0], (M[None], X), (M, X)),
    ("RANK", "is a vector or a matrix", np.linalg.solve, (M, 1.0), (M, X)),
    ("RANK", "axes at least", np.matvec, (X, X), (M, X)),
    ("RANK", "the first and the last may be vectors", np.linalg.multi_dot, ([M, X, M],), ([X, M, X],)),
]:
    call(f"{code}_MISMATCH", phrase, f(*good), partial(gf.Jit(f), *bad), partial(gf.Jit(f), *good))

call("RANK_MISMATCH", "use * to scale", 2 * X,
     lambda: gf.Jit(np.matmul)(X, 2.0), lambda: gf.Jit(np.multiply)(X, 2.0))

# Arguments of types that are not supported.
for phrase, x, convert in [
    ("x.astype(np.float32)", X.astype(np.float16), lambda x: x.astype(np.float32)),
    ("x.astype(np.float64)", X.astype(object), lambda x: x.astype(np.float64)),
    ("x.filled(", np.ma.array(X), lambda x: x.filled(0)),
    ("use x.to_numpy()", pd.Index(X), lambda x: x.to_numpy()),
    ("np.asarray(x)", X.view(np.recarray), np.asarray),
]:
    call("UNSUPPORTED_TYPE", phrase, SQUARE, *(partial(gf.Grad(square), y) for y in (x, convert(x))))

Float, deep = type("Float", (float,), {}), reduce(lambda tree, _: [tree], range(200), X)
call("UNSUPPORTED_TYPE", "float(x)", (9, 6),
     lambda: gf.Grad(square)(Float(3)), lambda: gf.Grad(square)(float(Float(3))))
call("LIMIT_EXCEEDED", "flatter container", X, lambda: gf.tree.leaves(deep), lambda: gf.tree.leaves([X]))
call("LIMIT_EXCEEDED", "np.squeeze", X, lambda: gf.Vmap(lambda x: x.reshape([1] * 64))(X),
     lambda: gf.Vmap(lambda x: np.squeeze(x.reshape([1] * 64)))(X))

# Transforms.
call("NOT_SPECIALIZABLE", "write Grad(f)(x)", SQUARE, lambda: gf.Grad(square(X)), lambda: gf.Grad(square)(X))
call("PMAP_UNIMPLEMENTED", "Jit(Vmap(f))", X * X, lambda: gf.Pmap(square), lambda: gf.Jit(gf.Vmap(square))(X))
call("NOT_DIFFERENTIABLE", "pass 3.0, not 3; convert", (9, 6), lambda: gf.Grad(square)(3),
     lambda: gf.Grad(square)(3.0), lambda: gf.Grad(square)(np.array(3).astype(float)))
call("NOT_DIFFERENTIABLE", "a class with gf.tree.register", SQUARE,
     *(lambda cls=cls: gf.Grad(lambda p: square(p.a))(cls(X)) for cls in (Box, Listed)))
call("NOT_DIFFERENTIABLE", "pass 3.0", 6,
     lambda: gf.grad_check(square, 3), lambda: gf.grad_check(square, 3.0).analytic)
call("NOT_DIFFERENTIABLE", "return floats", np.eye(3),
     lambda: gf.Jacobian(lambda x: x.astype(int))(X), lambda: gf.Jacobian(lambda x: x.astype(float))(X))
call("NOT_DIFFERENTIABLE", "np.maximum(x, 0)", (1, 0),
     lambda: gf.Grad(gf.Grad(gf.relu))(2.0), lambda: gf.Grad(gf.Grad(lambda x: np.maximum(x, 0)))(2.0))
call("NOT_DIFFERENTIABLE", "to differentiate it, keep it in", (6, 2, 3),
     *(lambda cls=cls: gf.Grad(lambda p: p[0] * p[1].a)((3.0, cls(2.0))) for cls in (Box, Record, Listed)))
call("NOT_DIFFERENTIABLE", "pass it in another argument", (6, 2),
     lambda: gf.Grad(lambda p: p[0] * p[1].a)((3.0, Box(2.0))),
     lambda: gf.Grad(lambda w, box: w * box.a)(3.0, Box(2.0)))
call("UNSUPPORTED_TYPE", "use a dict, tuple or dataclass", (square(X), X),
     *(lambda cls=cls: gf.Grad(lambda x: x @ gf.stop_gradient(cls(x)).a)(X) for cls in (Box, Record, Listed)))
call("UNSUPPORTED_TYPE", "return tuples, lists, dicts", X,
     *(lambda cls=cls: gf.Jit(lambda x: cls(x))(X).a for cls in (Box, Record, Listed)))
call("UNSUPPORTED_TYPE", "return the number", 3, lambda: gf.Jit(lambda x: f"{x.sum()}")(ONES),
     lambda: gf.Jit(lambda x: x.sum())(ONES))
call("ESCAPED_VALUE", "return the values themselves", X,
     lambda: gf.Jit(lambda x: lambda: x)(X), lambda: gf.Jit(lambda x: x)(X))
call("NOT_SCALAR", "reduce it with np.sum", 2 * X, lambda: gf.Grad(np.square)(X),
     lambda: gf.Grad(lambda x: np.sum(np.square(x)))(X).grads, lambda: gf.Vmap(gf.Grad(np.square))(X).grads,
     lambda: np.diag(gf.Jacobian(np.square)(X)))
call("NOT_SCALAR", "aux=True for extra results", 2 * X,
     *(lambda aux=aux: gf.Grad(lambda x: (square(x), x), aux=aux)(X).grads for aux in (False, True)))
call("NOT_SCALAR", "return a pair", SQUARE, lambda: gf.Grad(square, aux=True)(X),
     lambda: gf.Grad(lambda x: (square(x), None), aux=True)(X), lambda: gf.Grad(square)(X))
call("BAD_ARGUMENT_INDEX", "counts positional arguments from 0", (6, 2),
     lambda: gf.Grad[2](product)(2.0, 3.0), lambda: gf.Grad[1](product)(2.0, 3.0))
call("MIXED_PARAMETER_TYPES", "Grad[0, 1](f)", (2, 1, 2, 2, 2),
     lambda: gf.GradAll(product)(2.0, X), lambda: gf.Grad[0, 1](product)(2.0, X))
call("BAD_ARGUMENT_INDEX", "Jvp(f)((x, y), (dx, None))", (6, 3),
     lambda: gf.Jvp(product)((2.0, 3.0), (1.0,)), lambda: gf.Jvp(product)((2.0, 3.0), (1.0, None)))
call("SHAPE_MISMATCH", "the structure of its value", X,
     *(lambda dy=dy: gf.Vjp(lambda x: {"y": x})(X)[1](dy) for dy in ([X], {"y": X})))
call("SHAPE_MISMATCH", "the shape of its value", 2 * X,
     *(lambda dy=dy: gf.Vjp(np.square)(X)[1](dy) for dy in (ONES[:2], ONES)))
call("UNSUPPORTED_OP", "leave it out", 2.5,
     lambda: gf.Jit(lambda x: x[x > 0].sum(dim=0))(X), lambda: gf.Jit(lambda x: x[x > 0].sum())(X))
call("UNSUPPORTED_OP", "or wrap it in gf.Custom", np.abs(X),
     lambda: gf.Jit(sizes)(X), lambda: opaque(sizes, X))
call("UNSUPPORTED_OP", "use .ravel()", M, lambda: gf.Jit(lambda x: x.flat)(M), lambda: gf.Jit(np.ravel)(M))
call("DYNAMIC_SHAPE", "reduce them inside", [2, 2.5, 0], lambda: gf.Vmap(lambda v: np.array(X)[v < X])(X),
     lambda: gf.Vmap(lambda v: np.array(X)[v < X].sum())(X))
solved, L = gf.Jit(lambda c, lower: scipy.linalg.cho_solve((np.stack(c), lower), X)), np.linalg.cholesky(M)
call("UNSUPPORTED_OP", "transpose one kind", [np.linalg.solve(M, X)] * 2,
     lambda: solved([L, L.T], [True, False]), lambda: solved([L, L], True))
call("BATCH_MISMATCH", "call it inside the mapped function", 2 * X,
     lambda: gf.Vmap(gf.Vjp(square))(X)[1](1.0), lambda: gf.Vmap(lambda x: gf.Vjp(square)(x)[1](1.0))(X))
call("SHAPE_MISMATCH", "or `length`", 8, lambda: gf.scan(lambda s, _: (2 * s, None), 1.0),
     lambda: gf.scan(lambda s, _: (2 * s, None), 1.0, length=3),
     lambda: gf.scan(lambda s, _: (2 * s, None), 1.0, (X, X)))
call("SHAPE_MISMATCH", "return the same tree", X,
     lambda: gf.scan(lambda s, x: (None, [x] if x > 0 else (x,)), None, X),
     lambda: gf.scan(lambda s, x: (None, [x]), None, X))

for phrase, *programs in [
    ("map at least one", lambda: gf.Vmap(square, None), lambda: gf.Vmap(square, 0)(X)),
    ("one entry for each", lambda: gf.Vmap(product, (0,))(X, X), lambda: gf.Vmap(product, (0, 0))(X, X)),
    ("one for each result", lambda: gf.Vmap(lambda x: [x * x], 0, (0, 0))(X),
     lambda: gf.Vmap(lambda x: [x * x], 0, (0,))(X)),
    ("lower out_axes", lambda: gf.Vmap(square, 0, 1)(X), lambda: gf.Vmap(square, 0, 0)(X)),
    ("use np.stack if", lambda: gf.Vmap(square)([*X[:, None]]),
     lambda: gf.Vmap(square)(np.stack([*X[:, None]])), lambda: gf.Vmap(lambda pair: product(*pair))((X, X))),
    ("make it an array", lambda: gf.Vmap(square)(deque(X)), lambda: gf.Vmap(square)(np.array(deque(X))),
     lambda: gf.Vmap(lambda x, powers: x ** powers[0], (0, None))(X, deque([2]))),
    ("all examples share", lambda: gf.Vmap(np.power)(X, 2), lambda: gf.Vmap(np.power, (0, None))(X, 2)),
    ("arrays of one length", lambda: gf.Vmap(product)(X * X, ONES[:1]),
     lambda: gf.Vmap(product, (0, None))(X * X, ONES[:1]), lambda: gf.Vmap(product)(X * X, ONES)),
    ("the result of a Vmap", lambda: gf.unbatch(square(X)), lambda: gf.unbatch(gf.Vmap(square)(X))),
]:
    call("BATCH_MISMATCH", phrase, X * X, *programs)

ROW = [1.0]
call("UNSUPPORTED_OP", "pass a copy in one place", False,
     *(lambda y=y: gf.Jit(lambda p: p[0] is p[1])([ROW, y]) for y in (ROW, ROW.copy())))
call("UNSUPPORTED_OP", "pass a flag or a position", X, lambda: gf.Jit(lambda x, y: x * (x is y))(X, X),
     lambda: gf.Jit(lambda x, is_same: x * is_same)(X, True))

# What belongs before or after the call.
for code, phrase, outside, use in [
    ("SIDE_EFFECT", "pass the time in", time.time, lambda t: t > 0),
    ("UNSUPPORTED_OP", "before or after the transformed", os.times, lambda times: len(times) > 0),
    ("UNSUPPORTED_OP", "pass the data in", lambda: np.fromfile(os.devnull), lambda data: data.size == 0),
]:
    call(code, phrase, SQUARE, partial(gf.Grad(lambda x, f, use: square(x) * use(f())), X, outside, use),
         lambda f=outside, use=use: gf.Grad(lambda x, y: square(x) * use(y))(X, f()))
call("UNSUPPORTED_OP", "ask before the call", X,
     lambda: gf.Jit(lambda x, y: x * np.shares_memory(x, y))(X, X),
     lambda: gf.Jit(lambda x, shares: x * shares)(X, np.shares_memory(X, X)))
# fmt: on


@call("SIDE_EFFECT", "a .copy() of one of them", 3 * X)
def _(way):
    x = X.copy()
    return gf.Jit(doubled)(x, x.copy() if way else x)


@call("SIDE_EFFECT", "the array that it is a view of", 2 * X, count=2)
def _(way):
    view = as_strided(x := X.copy(), (2, 3), (0, 8))
    return gf.Jit(doubled)([view, view.copy(), x][way]).ravel()[:3]


@call("SIDE_EFFECT", "np.ascontiguousarray(x)", 2 * M)
def _(way):
    x = np.asfortranarray(M)
    return gf.Jit(lambda x: (doubled(x.reshape(-1)), x)[1])(np.ascontiguousarray(x) if way else x)


@call("SIDE_EFFECT", "map it, or write to a .copy()", X + 2, count=2)
def _(way):
    mapped = gf.Vmap(lambda y, x: doubled(y.copy() if way == 2 else y, x), (0 if way == 1 else None, 0))
    return mapped(np.ones((3, 1) if way == 1 else 1), X)


@call("SIDE_EFFECT", "change a .copy() and return the new value", 2 * X, count=2)
def _(way):
    made = lru_cache(1)(lambda: X.copy())  # a later call may be given another array
    return (
        gf.Jit(doubled)(made()) if way == 2 else gf.Jit(lambda: doubled(made().copy() if way else made()))()
    )


@call("SIDE_EFFECT", "store it after the call", X)
def _(way):
    box = Box(None)
    box.a = gf.Vmap(lambda x: x if way else setattr(box, "a", x))(X)
    return box.a


@call("SIDE_EFFECT", "with .get", X)
def _(way):
    return gf.Vmap(lambda p: p["x"] + (p.get("b", 0.0) if way else p["b"]))(defaultdict(float, x=X))


@call("SIDE_EFFECT", "store a .copy(), or return the value instead", X, count=2)
def _(way):
    def f(x):
        y = x if x[0] > 0 else -x
        box.a = None if way == 2 else y.copy() if way else y
        return y

    box = Box(None)
    return gf.Jit(f)(X)


@call("SIDE_EFFECT", "store the number", X[0])
def _(way):
    box = Box(None)
    gf.Jit(lambda x: setattr(box, "a", x[0] if way else f"{x[0]}"))(X)
    return box.a


@call("SIDE_EFFECT", "make them outside the transformed function", X[0])
def _(way):
    def f(x):
        try:
            return x[int(x[0])]
        finally:
            if not way:
                box.a = True

    box = Box(False)
    return gf.Jit(f)(X)


@call("SIDE_EFFECT", "return the new value instead", X)
def _(way):
    def f(x):
        seen = []
        return gf.Vmap(lambda y: y if way else seen.append(y))(x)

    return gf.Jit(f)(X)


@call("SIDE_EFFECT", "call it outside the transformed", X)
def _(way):
    with tempfile.TemporaryDirectory() as folder:
        gf.save(path := f"{folder}/x.npz", X)
        return gf.Jit(lambda x: x)(gf.load(path, ONES)) if way else gf.Jit(lambda x: gf.load(path, x))(ONES)


@call("ESCAPED_VALUE", "instead of storing it", X + 1)
def _(way):
    def f(x):
        if way:
            return x
        raise KeyError(x)

    try:
        y = gf.Jit(f)(X)
    except KeyError as error:
        (y,) = error.args
    return y + 1


@call("UNSUPPORTED_TYPE", "read what is needed before the call", X)
def _(way):
    with open(__file__, "rb") as file:
        return gf.Jit(lambda x, n: x + (n if way else file.tell()))(X, file.tell())


@call("UNSUPPORTED_OP", "or at run time by gf.Custom", X, count=2)
def _(way):
    pack = pytest.importorskip("msgpack").Packer(autoreset=False).pack
    later = gf.Custom(lambda x: (pack(1), x)[1], result_like=lambda x: x)
    if way == 1:
        pack(1)
    return gf.Jit([lambda x: (pack(1), x)[1], lambda x: x, later][way])(X)


@call("UNSUPPORTED_OP", "call it beforehand", X)
def _(way):
    f = eval("lambda x, t: x * (t > 0)" if way else "lambda x, t: x * (time.time() > 0)")
    return gf.Jit(f)(X, time.time())


@call("UNSUPPORTED_TYPE", "`del x.total`", (9, 6, 6, 6))
def _(way):
    x = Record(X)
    assert x.total == 1
    x.a = ONES
    if way:
        del x.total
    return gf.Grad(lambda x: x.total**2)(x)


@call("BAD_ARGUMENT_INDEX", "by position", (12, 6))
def _(way):
    scaled = wraps(product)(lambda *args, **kwargs: args[0] * product(*args[1:], **kwargs))
    return gf.Grad[2](scaled)(2.0, 3.0, 2.0) if way else gf.Grad[2](scaled)(2.0, 3.0, y=2.0)


@call("LIMIT_EXCEEDED", "write the recursion as a loop", X + 5000)
def _(way):
    def raised(x, n):
        for _ in range(n if way else 0):
            x = x + 1
        return x if way or not n else raised(x + 1, n - 1)

    return gf.Jit(lambda x: raised(x, 5000))(X)


@call("LIMIT_EXCEEDED", "work on whole arrays", 10**6 * X, count=2)
def _(way):
    def f(x):
        total = 0
        for _ in range(10**6) if way == 1 else iter(range(0 if way else 10**4)):
            total = total + x if way else reduce(np.add, iter([x] * 100), total)
        return np.tile(x, (10**6, 1)).sum(0) if way == 2 else total

    return gf.Jit(f)(X)


# The tape.


def twice(way):
    tape = gf.Tape()
    x = tape.var(X)
    tape.backward(square(x))
    return taped(square, x.value) if way else square(x)


def read(way, which=lambda x: x):
    tape = gf.Tape()
    x = tape.var(X)
    y, wanted = square(x), which(x)
    if way:
        tape.backward(y)
    return tape.grad(wanted)


def filled(x):
    y = np.zeros_like(x)
    y[...] = np.stack([*x]) * x
    return np.sum(y)


# fmt: off
call("ESCAPED_VALUE", "make a new Tape", SQUARE)(twice)
call("NOT_DIFFERENTIABLE", "backward(result) first", 2 * X)(read)
call("NOT_DIFFERENTIABLE", "pass that variable", 2 * X, lambda: read(1, np.negative), lambda: read(1))
call("NOT_DIFFERENTIABLE", "pass 3.0, not 3", (9, 6), lambda: taped(square, 3), lambda: taped(square, 3.0))
call("ESCAPED_VALUE", "pass x.value", SQUARE,
     lambda: taped(square, gf.Tape().var(X)), lambda: taped(square, gf.Tape().var(X).value))
tiled = gf.Jit(lambda x, n: np.tile(x, int(n)).sum())
call("DYNAMIC_SHAPE", "pass x.value", (4, 2), lambda: taped(lambda n: tiled(n, n), 2.0),
     lambda: taped(lambda n: tiled(n, n.value), 2.0))
call("UNSUPPORTED_OP", "use gf.Grad here", SQUARE, lambda: gf.Jit(lambda x: gf.Tape().var(x))(X),
     lambda: gf.Jit(lambda x: gf.Grad(square)(x))(X),
     lambda: opaque(lambda x: taped(square, x), X, like=lambda x: (x[0], x)))

for code, phrase, expected, *programs in [
    ("NOT_DIFFERENTIABLE", "without going through .value", SQUARE, lambda x: square(x.value), square),
    ("ESCAPED_VALUE", "use one tape", (square(X), X),
     lambda x: x @ gf.Tape().var(X), lambda x: x @ gf.Tape().var(X).value),
    ("ESCAPED_VALUE", "or use x.value", (square(X), X), lambda x: gf.Jit(lambda y: y @ x)(X),
     lambda x: gf.Jit(lambda y, x: y @ x)(X, x), lambda x: gf.Jit(lambda y: y @ x.value)(x)),
    ("UNSUPPORTED_OP", "np.exp for math.exp", (np.exp(2), [0, 0, np.exp(2)]), lambda x: math.exp(x[2]),
     lambda x: np.exp(x[2]), lambda x: gf.Jit(lambda y: math.exp(y))(x[2])),
    ("UNSUPPORTED_OP", "np.stack for np.array", SQUARE, lambda x: np.array([x, x]), filled),
    ("UNSUPPORTED_TYPE", "compute with floats", (1, ONES), lambda x: x.view(int).sum(), np.sum),
    ("UNSUPPORTED_TYPE", "call it on x.value", (1, ONES),
     lambda x: np.sum(x) * x.view(int).any(), lambda x: np.sum(x) * x.value.view(int).any()),
]:
    call(code, phrase, expected, *(partial(taped, f, X) for f in programs))
# fmt: on


@call("SIDE_EFFECT", "take a .copy() of the view", (3, [2, 2, 0]))
def _(way):
    def f(x):
        y = ruled(lambda x: x[:2], lambda x, dy: np.pad(dy, (0, 1)))(x)
        return np.sum(doubled(y.copy() if way else y)) + 5

    return taped(f, X)


@call("UNSUPPORTED_OP", "call the Custom itself", (square(X), 3 * X), count=2)
def _(way):
    def plain(x):
        return square(x)

    custom = ruled(plain, lambda x, dy: 3 * x * dy).register()
    return taped([plain, custom, gf.Jit(lambda x: plain(x))][way], X)


@pytest.mark.parametrize(("code", "phrase", "programs", "tape"), FUNCTIONS)
def test_a_mended_function_has_the_value_and_the_slopes_of_the_refused_one(code, phrase, programs, tape):
    first, *mended = map(summed, programs)
    assert phrase in hint_of(code, gf.Grad(first), X.copy())
    expected = by_differences(first)
    for f in mended:
        assert_close(gf.Grad(f)(X.copy()), expected)
    if tape:
        assert_close(taped(first, X), expected)


@pytest.mark.parametrize(("code", "phrase", "expected", "programs"), CALLS)
def test_a_mended_call_gives_what_was_meant(code, phrase, expected, programs):
    check_call(code, phrase, expected, programs)


# fmt: off
SOURCES = [
    ("CONTROL_FLOW", "use np.where, gf.cond", ["x if x[0] > 0 else -x", "np.where(x[0] > 0, x, -x)",
                                               "gf.cond(x[0] > 0, lambda: x, lambda: -x)"]),
    ("UNSUPPORTED_OP", "use NumPy functions on it", ["math.exp(x[0])", "np.exp(x[0])"]),
    ("SIDE_EFFECT", "np.zeros_like(x)", ["np.exp(x, out=np.zeros(3))", "np.exp(x, out=np.zeros_like(x))"]),
]
# fmt: on


@pytest.mark.parametrize(("code", "phrase", "sources"), SOURCES)
def test_code_without_source_is_blamed_and_can_be_mended(code, phrase, sources):
    first, *mended = (summed(eval(f"lambda x: {source}")) for source in sources)
    with pytest.raises(gf.TransformError, match=f"^{code}.*not followed: its source") as caught:
        gf.Grad(first)(X)
    assert phrase in caught.value.hint
    for f in mended:
        assert_close(gf.Grad(f)(X), by_differences(first))


MASKED = np.ma.array(X, mask=False)
PRODUCTS = [  # each with the package to blame, and the matrix that it multiplies by once converted
    (lambda x: pd.Index(X) * x, "pandas", np.diag(X)),
    (lambda x: MASKED * x, "numpy.ma", np.diag(MASKED.filled(0))),
]


@pytest.mark.parametrize(("f", "package", "matrix"), PRODUCTS)
def test_an_object_that_is_no_array_is_converted_or_used_at_run_time(f, package, matrix):
    error = refusal_at(f)
    conversion = {"pandas": "x.to_numpy()", "numpy.ma": "x.filled("}
    assert error.code == "UNSUPPORTED_OP" and package in error.message and conversion[package] in error.hint
    assert_same(lambda x: matrix @ x, f)
    scope = pasted(error.hint, "x", "return np.asarray(f(x))", "return dy @ matrix,", f=f, matrix=matrix)
    assert_same(scope.wrapped, f)
