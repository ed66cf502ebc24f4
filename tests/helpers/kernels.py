"""Hand-written kernels, so that the runtime is tested apart from the lowering."""

import numpy as np

from gradfuse.base.errors import Location
from gradfuse.base.types import FLAG, FLOAT64, INDEX, INT64, Type
from gradfuse.ir.ops import Callback, Check
from gradfuse.ir.program import Stmt, Var
from gradfuse.lowering import abi
from gradfuse.lowering.llvm import Module, Val, i64
from gradfuse.lowering.target import host

REAL = Type(FLOAT64)
HERE = Location("user.py", 7)


def kernel(body, params, results, target=None, **fields):
    """`body(function, context, *buffers)` writes the code."""
    module = Module(target or host())
    count = len(params) + len(results) + len(fields.get("constants", ()))

    def whole(f, context, buffers):
        body(f, context, *(f.load("ptr", f.offset(buffers, k, "ptr")) for k in range(count)))

    module.define("kernel", "void", ["ptr", "ptr"], whole, linkage="")
    defaults = dict(constants=(), imports={}, shared_bytes=0, worker_bytes=0, growing=0)  # noqa: C408
    defaults |= {"checks": (), "callbacks": (), "parallel": False, "long": False}
    return abi.Kernel(str(module), module.target, tuple(params), tuple(results), **defaults | fields)


def arena(f, context):
    return f.load("ptr", f.offset(context, abi.ARENA))


def scale(factor, size=3, **fields):
    def body(f, context, x, y):
        with f.loop(0, size) as i:
            f.store(
                f.op("fmul", f.load("double", f.offset(x, i, "double")), factor), f.offset(y, i, "double")
            )

    return kernel(body, [Type(FLOAT64, (size,))], [Type(FLOAT64, (size,))], **fields)


def refuse_negative():
    """Copies an integer, and fails a check with it and a float32 if it is negative."""

    def body(f, context, x, y):
        n = f.load("i64", x)
        with f.when(f.op("icmp slt", n, 0), rare=True):
            f.store(i64(1), f.offset(context, abi.STATUS))
            f.store(n, f.offset(context, abi.DETAILS))
            f.store(f.convert("sitofp", n, "float"), f.offset(context, abi.DETAILS + 8))
            f.leave()
        f.store(n, y)

    operands = (Var(FLAG), Var(INDEX), Var(Type(np.dtype("f4"))))
    return kernel(body, [INDEX], [INDEX], checks=(Stmt(Check(IndexError), operands, (), (), HERE),))


def around(function, **fields):
    """`x + function(x)`, with x kept in the arena meanwhile."""

    def body(f, context, x, y):
        saved, buffers = arena(f, context), f.variable("[2 x ptr]")
        f.store(f.load("double", x), saved)
        f.store(x, buffers)
        f.store(y, f.offset(buffers, 8))
        with f.when(f.op("icmp ne", f.call("i64", "gf_callback", context, i64(0), buffers), 0)):
            f.leave()
        f.store(f.op("fadd", f.load("double", saved), f.load("double", y)), y)

    stmt = Stmt(Callback(function, (REAL,)), (Var(REAL),), (Var(REAL),), (), HERE)
    return kernel(body, [REAL], [REAL], callbacks=(stmt,), shared_bytes=64, **fields)


def grown_sum():
    """Saves 0, 1, ... n - 1 in a slot that is asked for `row` bytes at a time, then adds them up."""

    def body(f, context, n, row, total):
        slot, count = arena(f, context), f.load("i64", n)
        with f.loop(0, count) as i:
            size = f.op("mul", f.op("add", i, 1), f.load("i64", row))
            with f.when(f.op("icmp ne", f.call("i64", "gf_grow", context, slot, size), 0)):
                f.leave()
            f.store(i, f.offset(f.load("ptr", slot), i, "i64"))
        f.store(i64(0), total)
        with f.loop(0, count) as i:
            saved = f.load("i64", f.offset(f.load("ptr", slot), i, "i64"))
            f.store(f.op("add", f.load("i64", total), saved), total)

    return kernel(body, [INDEX, INDEX], [INDEX], growing=1, worker_bytes=64)


def _parallel(f, context, frame, chunks, task):
    name = f.module.define("task", "void", ["ptr", "ptr", "i64", "i64"], task)
    f.call("void", "gf_parallel", context, Val("ptr", f"@{name}"), frame, chunks)


def tally(chunks, loops=1, work=0):
    """Runs `loops` parallel loops. Gives, per chunk, how often it ran and its last worker; then THREADS."""

    def task(f, context, table, chunk, worker):
        row, sink = f.offset(table, chunk, "[2 x i64]"), f.variable("i64")
        with f.loop(0, work) as i:
            f.do(f"store volatile {i}, {sink}")
        f.store(f.op("add", f.load("i64", row), 1), row)
        f.store(worker, f.offset(row, 8))

    def body(f, context, table, threads):
        with f.loop(0, 2 * chunks) as i:
            f.store(i64(0), f.offset(table, i, "i64"))
        f.store(f.load("i64", f.offset(context, abi.THREADS)), threads)
        with f.loop(0, loops):
            _parallel(f, context, table, i64(chunks), task)

    return kernel(body, [], [Type(INT64, (chunks, 2)), INDEX], parallel=True, long=True, worker_bytes=64)


def _spin(f, context, worker):
    with f.repeat(lambda: f.op("icmp eq", f.call("i64", "gf_poll", context, worker), 0)):
        pass


def endless(long=True):
    return kernel(lambda f, context: _spin(f, context, i64(0)), [], [], long=long)


def endless_worker():
    """The caller's chunk ends as soon as another thread has begun one that never does."""

    def task(f, context, begun, chunk, worker):
        with f.when(f.op("icmp ne", worker, 0)):
            f.do(f"store atomic i64 1, {begun} seq_cst, align 8")
            _spin(f, context, worker)
        with f.repeat(lambda: f.op("icmp eq", f.let("i64", f"load atomic i64, {begun} seq_cst, align 8"), 0)):
            pass

    def body(f, context):
        begun = f.variable("i64")
        f.store(i64(0), begun)
        _parallel(f, context, begun, i64(2), task)

    return kernel(body, [], [], parallel=True, long=True)


def rendezvous(threads):
    """No chunk ends until all have begun, so every thread must take one. Gives the worker of each."""

    def task(f, context, workers, chunk, worker):
        begun = arena(f, context)
        f.store(worker, f.offset(workers, chunk, "i64"))
        f.let("i64", f"atomicrmw add {begun}, i64 1 seq_cst")
        with f.repeat(
            lambda: f.op("icmp ne", f.let("i64", f"load atomic i64, {begun} seq_cst, align 8"), threads)
        ):
            pass

    def body(f, context, workers):
        f.store(i64(0), arena(f, context))
        _parallel(f, context, workers, i64(threads), task)

    return kernel(body, [], [Type(INT64, (threads,))], parallel=True, long=True, shared_bytes=64)
