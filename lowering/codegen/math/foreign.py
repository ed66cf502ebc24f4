"""Calls the C loop of a library's ufunc on the lanes of a vector. See Note [Foreign loops]."""

from __future__ import annotations

import numpy as np

from ....ir.foreign import Foreign, width
from ...llvm import i64, vector
from ..routines import lapack
from .lanes import Lanes, call


def call_loop(op: Foreign, *operands: Lanes) -> Lanes:
    def body(*reals: Lanes) -> list[Lanes]:
        fn, count, rest, loop = reals[0].fn, reals[0].val.lanes, (x.val for x in reals), op.addresses()
        assert loop is not None
        sizes = [np.dtype(code).itemsize for code in op.takes + op.gives]
        arrays = [fn.variable(f"[{count * size} x i8]", 16) for size in sizes]
        for code, size, array in zip(op.takes, sizes, arrays):
            x = next(rest)
            if code == "D":
                pairs = zip(*([fn.lane(part, k) for k in range(count)] for part in (x, next(rest))))
                x = fn.pack([part for pair in pairs for part in pair])
            elif code != "d":
                x = fn.convert("fptosi", x, f"i{8 * size}")
                x = fn.let(x.type, f"freeze {x}")  # out of range, it is poison
            fn.store(x, array, 16)
        data = lapack.imported(fn, symbol, loop)
        extents, steps = (fn.module.table([*map(i64, numbers)]) for numbers in ([count], sizes))
        lapack.take_flags(fn)  # the loop would report ours as its own
        fn.call("void", symbol, fn.array("ptr", arrays), extents, steps, data)
        results = []
        for n, array in zip(map(width, op.gives), arrays[len(op.takes) :]):
            y = fn.load(vector("double", n * count), array, 16)
            results += [Lanes(fn, fn.shuffle(y, range(k, n * count, n)) if n > 1 else y) for k in range(n)]
        return results

    body.__name__ = symbol = f"{op.name}.{op.takes}"
    return call(body, *operands, result=op.part, of=width(op.gives), inline=False)
