"""Triangular solves by substitution, with most of the work done by the tiles of a matrix product.

An upper triangle is a lower one with its rows and columns reversed, so the direction is only the sign of
the strides. The right sides are taken a panel at a time. In each band of rows, a tile sums what the rows
already solved contribute, and substitution finishes the band.
"""

from __future__ import annotations

from functools import partial

from ....base.types import FLOAT64
from ...abi import aligned
from ...llvm import FALSE, NULL, Function, Val, constant, i64
from ...target import Target
from .tiles import Cover, stepped, tile

_BAND = 6
_LOWER, _UPPER = 1, 2


def _panel_width(width: int, target: Target) -> int:
    return min(width, 2 * target.vector_bytes // 8)


def scratch_bytes(n: int, width: int, target: Target) -> int:
    return aligned(8 * n * _panel_width(width, target))


def solve(
    fn: Function, n: int, width: int, a: Val, b: Val, x: Val, scratch: Val, lower: Val, unit: bool
) -> None:
    """Fill x (n x width), given at run time which triangle of a to read."""
    if not (n and width):
        return
    panel = _panel_width(width, fn.module.target)
    body, arguments = partial(_solve, panel, unit), [a, b, x, scratch, lower, i64(n), i64(width)]
    if n <= _BAND:
        return body(fn, *arguments, NULL)
    arguments.append(tile(fn.module, _BAND, Cover.of(panel, FLOAT64, fn.module.target)))
    name = fn.module.share(f"triangular.{panel}.{unit}", "void", [x.type for x in arguments], body)
    fn.call("void", name, *arguments)


def _solve(panel: int, unit: bool, fn: Function, *params: Val) -> None:
    a, b, x, solved, lower, n, width, multiply = params
    cover = Cover.of(panel, FLOAT64, fn.module.target)
    starts, solved_row, last = cover.starts(fn, i64(panel)), i64(8 * panel), fn.op("sub", n, 1)
    a_column, first = fn.select(lower, i64(8), i64(-8)), fn.select(lower, i64(0), last)
    a_row, x_row = fn.op("mul", a_column, n), fn.op("mul", a_column, width)
    a = stepped(fn, a, (fn.op("mul", first, n), 8), (first, 8))
    b, x = (stepped(fn, rows, (fn.op("mul", first, width), 8)) for rows in (b, x))

    def load(row: Val) -> list[Val]:
        return [fn.load(cover.type, at) for at in cover.addresses(fn, row, starts)]

    def coefficient(i: Val, j: Val) -> Val:
        return fn.splat(fn.load("double", stepped(fn, a, (i, a_row), (j, a_column))), cover.lanes)

    def substitute(top: Val, i: Val, right_side: Val, result: Val) -> None:
        """Solve row i of the band that starts at `top`. Its place in `solved` holds the tile's sum."""
        own, sums = stepped(fn, solved, (i, solved_row)), [fn.variable(cover.type, 64) for _ in starts]
        for total, given, earlier in zip(sums, load(right_side), load(own)):
            earlier = fn.select(fn.op("icmp eq", top, 0), constant(cover.type, 0.0), earlier)
            fn.store(fn.op("fsub", given, earlier), total)
        with fn.loop(top, i) as j:
            factor = coefficient(i, j)
            for total, known in zip(sums, load(stepped(fn, solved, (j, solved_row)))):
                product = fn.op("fmul contract", factor, known)
                fn.store(fn.op("fsub contract", fn.load(cover.type, total), product), total)
        entries = [fn.load(cover.type, total) for total in sums]
        entries = entries if unit else [fn.op("fdiv", entry, coefficient(i, i)) for entry in entries]
        for row in (own, result):
            for entry, at in zip(entries, cover.addresses(fn, row, starts)):
                fn.store(entry, at)

    # The last panel is moved back to end with the rows, and the first band is the one that may be short.
    with fn.loop(0, width, panel) as unclamped, fn.loop(fn.op("urem", last, _BAND), n, _BAND) as bottom:
        left = fn.intrinsic("smin", unclamped, fn.op("sub", width, panel))
        top = fn.intrinsic("smax", fn.op("sub", bottom, _BAND - 1), i64(0))
        if multiply != NULL:
            with fn.when(fn.op("icmp ne", top, 0)):
                operands = stepped(fn, a, (top, a_row)), a_row, a_column, solved, solved_row
                result = stepped(fn, solved, (top, solved_row)), solved_row
                fn.call_at(multiply, *operands, *result, top, i64(panel), FALSE)
        with fn.loop(top, fn.op("add", bottom, 1)) as i:
            substitute(top, i, *(stepped(fn, rows, (i, x_row), (left, 8)) for rows in (b, x)))


def solve_if_triangular(fn: Function, n: int, width: int, a: Val, b: Val, x: Val, scratch: Val) -> None:
    """Return early if a is triangular with no zero on its diagonal, as in `solve(cholesky(k), y)`."""
    kinds = fn.call("i64", fn.module.share("triangular.kinds", "i64", ["ptr", "i64"], _kinds), a, i64(n))
    with fn.when(fn.op("icmp ne", kinds, 0)):
        solve(fn, n, width, a, b, x, scratch, fn.op("icmp ne", kinds, _UPPER), unit=False)
        fn.leave(FALSE)


def _kinds(fn: Function, a: Val, n: Val) -> Val:
    """Which of _LOWER and _UPPER the matrix is. A general one is found out within its first rows."""
    kinds = fn.holding(i64(_LOWER | _UPPER))
    with fn.loop(0, n) as i:
        row = stepped(fn, a, (fn.op("mul", i, n), 8))
        regular = fn.op("fcmp one", fn.load("double", stepped(fn, row, (i, 8))), 0.0)
        with fn.when(fn.op("icmp eq", fn.select(regular, fn.load("i64", kinds), i64(0)), 0)):
            fn.leave(i64(0))
        for kind, start, stop in ((_UPPER, i64(0), i), (_LOWER, fn.op("add", i, 1), n)):
            possible = fn.op("icmp ne", fn.op("and", fn.load("i64", kinds), kind), 0)
            with fn.loop(start, fn.select(possible, stop, start)) as j:
                is_zero = fn.op("fcmp oeq", fn.load("double", stepped(fn, row, (j, 8))), 0.0)
                fn.store(fn.op("and", fn.load("i64", kinds), fn.select(is_zero, i64(-1), i64(~kind))), kinds)
    return fn.load("i64", kinds)
