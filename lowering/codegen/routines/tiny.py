"""Straight-line code for matrices so small that calling LAPACK would cost ten times the arithmetic.

Note [Safely regular]
Whether LAPACK finds a matrix singular depends on its rounding, which this code does not share. So each
routine here returns at once when the matrix is far from singular, and otherwise falls through to whatever
follows it. Far means that the determinant is not tiny beside its bound, the product of the columns' sizes,
and that those sizes leave no room for overflow. A NaN fails every such test.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce

from ...llvm import FALSE, Function, Val, constant

LARGEST = 6
_REGULAR = 2.0**-40
_MODERATE = 2.0**128
_ZERO, _ONE = constant("double", 0.0), constant("double", 1.0)


def _entry(fn: Function, matrix: Val, index: int) -> Val:
    return fn.load("double", fn.offset(matrix, index, "double"), 8)


def _less_product(fn: Function, total: Val, x: Val, y: Val) -> Val:
    return fn.op("fsub contract", total, fn.op("fmul contract", x, y))


@contextmanager
def _when_regular(fn: Function, determinant: Val, sizes: list[Val]) -> Iterator[None]:
    """See Note [Safely regular]."""
    tests = [
        fn.op("fcmp ogt", determinant, reduce(partial(fn.op, "fmul"), sizes, constant("double", _REGULAR)))
    ]
    tests += [fn.op("fcmp ogt", size, 1 / _MODERATE) for size in sizes]
    tests.append(fn.op("fcmp olt", reduce(partial(fn.op, "fadd"), sizes), _MODERATE))
    with fn.when(reduce(partial(fn.op, "and"), tests)):
        yield
        fn.leave(FALSE)


class Elimination:
    """Gaussian elimination with partial pivoting, in registers. Rows are exchanged by selects."""

    def __init__(self, fn: Function, a: Val, n: int) -> None:
        self.fn, self.n = fn, n
        self.rows = rows = [[_entry(fn, a, i * n + j) for j in range(n)] for i in range(n)]
        magnitudes = [[fn.intrinsic("fabs", x) for x in column] for column in zip(*rows)]
        self.sizes = [reduce(partial(fn.op, "fadd"), column) for column in magnitudes]
        self.exchanged: dict[tuple[int, int], Val] = {}
        self.multipliers: dict[tuple[int, int], Val] = {}
        self.reciprocals: list[Val] = []
        for k in range(n):
            for i in range(k + 1, n):
                self.exchanged[k, i] = fn.op("fcmp olt", *(fn.intrinsic("fabs", rows[r][k]) for r in (k, i)))
                for j in range(k, n):
                    rows[k][j], rows[i][j] = self.exchange(k, i, rows[k][j], rows[i][j])
            self.reciprocals.append(fn.op("fdiv", _ONE, rows[k][k]))
            for i in range(k + 1, n):
                self.multipliers[k, i] = fn.op("fmul", rows[i][k], self.reciprocals[k])
                for j in range(k + 1, n):
                    rows[i][j] = _less_product(fn, rows[i][j], self.multipliers[k, i], rows[k][j])
        product = reduce(partial(fn.op, "fmul"), (rows[k][k] for k in range(n)))
        odd = reduce(partial(fn.op, "xor"), self.exchanged.values(), FALSE)
        self.magnitude = fn.intrinsic("fabs", product)
        self.determinant = fn.select(odd, fn.op("fmul", product, -1.0), product)

    def exchange(self, k: int, i: int, x: Val, y: Val) -> tuple[Val, Val]:
        return self.fn.select(self.exchanged[k, i], y, x), self.fn.select(self.exchanged[k, i], x, y)

    def solve(self, x: Val, width: int, right_side: Callable[[int, Val], Val]) -> None:
        """Fill each column j of x from the entries `right_side(i, j)`."""
        fn, n = self.fn, self.n
        with fn.loop(0, width) as j:
            column = [right_side(i, j) for i in range(n)]
            for k in range(n):
                for i in range(k + 1, n):
                    column[k], column[i] = self.exchange(k, i, column[k], column[i])
                for i in range(k + 1, n):
                    column[i] = _less_product(fn, column[i], self.multipliers[k, i], column[k])
            for k in reversed(range(n)):
                column[k] = fn.op("fmul", column[k], self.reciprocals[k])
                fn.store(column[k], fn.offset(fn.offset(x, j, "double"), k * width, "double"), 8)
                for i in range(k):
                    column[i] = _less_product(fn, column[i], self.rows[i][k], column[k])


def solve(fn: Function, n: int, width: int, a: Val, b: Val, x: Val) -> None:
    lu = Elimination(fn, a, n)
    with _when_regular(fn, lu.magnitude, lu.sizes):
        lu.solve(x, width, lambda i, j: _entry(fn, fn.offset(b, j, "double"), i * width))


def inverse(fn: Function, n: int, a: Val, x: Val) -> None:
    lu = Elimination(fn, a, n)
    with _when_regular(fn, lu.magnitude, lu.sizes):
        lu.solve(x, n, lambda i, j: fn.select(fn.op("icmp eq", j, i), _ONE, _ZERO))


def det(fn: Function, n: int, a: Val, result: Val) -> None:
    lu = Elimination(fn, a, n)
    with _when_regular(fn, lu.magnitude, lu.sizes):
        fn.store(lu.determinant, result, 8)


def log_det(fn: Function, n: int, a: Val, sign: Val, logarithm: Val) -> None:
    lu = Elimination(fn, a, n)
    with _when_regular(fn, lu.magnitude, lu.sizes):
        fn.store(fn.intrinsic("copysign", _ONE, lu.determinant), sign, 8)
        fn.store(fn.intrinsic("log", lu.magnitude), logarithm, 8)


def cholesky(fn: Function, n: int, a: Val, result: Val) -> None:
    """A negative pivot makes the determinant NaN, or negative if it is the last."""
    lower = {(i, j): _entry(fn, a, i * n + j) for i in range(n) for j in range(i + 1)}
    diagonal, determinant = [lower[k, k] for k in range(n)], _ONE
    for k in range(n):
        determinant = fn.op("fmul", determinant, lower[k, k])
        lower[k, k] = fn.intrinsic("sqrt", lower[k, k])
        reciprocal = fn.op("fdiv", _ONE, lower[k, k])
        for i in range(k + 1, n):
            lower[i, k] = fn.op("fmul", lower[i, k], reciprocal)
            for j in range(k + 1, i + 1):
                lower[i, j] = _less_product(fn, lower[i, j], lower[i, k], lower[j, k])
    with _when_regular(fn, determinant, diagonal):
        for index in range(n * n):
            fn.store(lower.get((index // n, index % n), _ZERO), fn.offset(result, index, "double"), 8)
