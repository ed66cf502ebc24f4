"""Triangular solves by substitution, with most of the work done by the tiles of a matrix product.

An upper triangle is a lower one with its rows and columns reversed, so the direction is only the sign of
the strides. The right sides are taken a panel at a time. In each band of rows, a tile sums what the rows
already solved contribute, and substitution finishes the band.
"""

from __future__ import annotations

from ...ir.types import FLOAT64
from ..llvm import Function, Val, constant, i64
from ..target import Target
from .routine import aligned
from .tiles import Cover, stepped, tile

_BAND = 6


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
    name, params = f"triangular.{n}.{width}.{unit}", ["ptr", "ptr", "ptr", "ptr", "i1"]
    attributes = "optsize" if n > _BAND else ""
    fn.module.define(name, "void", params, lambda *args: _solve(n, width, unit, *args), attributes=attributes)
    fn.call("void", name, a, b, x, scratch, lower)


def _solve(
    n: int, width: int, unit: bool, fn: Function, a: Val, b: Val, x: Val, solved: Val, lower: Val
) -> None:
    panel = _panel_width(width, fn.module.target)
    cover = Cover.of(panel, FLOAT64, fn.module.target)
    starts, solved_row = cover.starts(fn, i64(panel)), i64(8 * panel)
    a_column, first = fn.select(lower, i64(8), i64(-8)), fn.select(lower, i64(0), i64(n - 1))
    a_row, x_row = fn.op("mul", a_column, n), fn.op("mul", a_column, width)
    a = stepped(fn, a, (first, 8 * n + 8))

    def load(row: Val) -> list[Val]:
        return [fn.load(cover.type, at) for at in cover.addresses(fn, row, starts)]

    def store(entries: list[Val], row: Val) -> None:
        for entry, at in zip(entries, cover.addresses(fn, row, starts)):
            fn.store(entry, at)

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
        store(entries, own)
        store(entries, result)

    # The last panel is moved back to end with the rows, and the first band is the one that may be short.
    with fn.loop(0, width, panel) as unclamped, fn.loop((n - 1) % _BAND + 1, n + 1, _BAND) as end:
        left, top = fn.intrinsic("smin", unclamped, i64(width - panel)), fn.op("sub", end, _BAND)
        top = fn.intrinsic("smax", top, i64(0))
        if n > _BAND:
            with fn.when(fn.op("icmp ne", top, 0)):
                operands = stepped(fn, a, (top, a_row)), a_row, a_column, solved, solved_row
                result = stepped(fn, solved, (top, solved_row)), solved_row
                multiply = tile(fn.module, _BAND, cover).name[1:]
                fn.call("void", multiply, *operands, *result, top, i64(panel), Val("i1", "false"))
        with fn.loop(top, end) as i:
            substitute(
                top, i, *(stepped(fn, rows, (first, 8 * width), (i, x_row), (left, 8)) for rows in (b, x))
            )


def solve_if_triangular(fn: Function, n: int, width: int, a: Val, b: Val, x: Val, scratch: Val) -> None:
    """Return early if a is triangular with no zero on its diagonal, as in `solve(cholesky(k), y)`."""
    lower, upper, row = fn.variable("i1"), fn.variable("i1"), fn.variable("i64")

    def keep(flag: Val, test: str, entry: Val) -> None:
        fn.store(fn.op("and", fn.load("i1", flag), fn.op(test, fn.load("double", entry), 0.0)), flag)

    def either() -> Val:
        return fn.op("or", fn.load("i1", lower), fn.load("i1", upper))

    fn.store(i64(0), row)
    for flag in (lower, upper):
        fn.store(Val("i1", "true"), flag)
    with fn.repeat(lambda: fn.op("and", either(), fn.op("icmp slt", fn.load("i64", row), n))):
        i = fn.load("i64", row)
        below = fn.op("add", i, 1)
        for flag, start, stop in ((upper, i64(0), i), (lower, below, i64(n))):
            keep(flag, "fcmp one", stepped(fn, a, (i, 8 * n + 8)))
            with fn.when(fn.load("i1", flag)), fn.loop(start, stop) as j:
                keep(flag, "fcmp oeq", stepped(fn, a, (i, 8 * n), (j, 8)))
        fn.store(below, row)
    with fn.when(either()):
        solve(fn, n, width, a, b, x, scratch, fn.load("i1", lower), unit=False)
        fn.leave(Val("i1", "false"))
