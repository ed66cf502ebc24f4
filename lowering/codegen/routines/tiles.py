"""The innermost pieces of a matrix product: register tiles, and the copies that lay operands out for them.

Depths and strides (in bytes) are run-time arguments, so all products share a few of these.

Note [Overlapping vectors]
A row of any width is covered by whole vectors, of which the last is moved back to end where the row ends:
ten entries are lanes 0..7 and 2..9. The entries in both get the same value twice. So a ragged edge needs
no masks and no padding, and usually no code of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from ....base.types import DType
from ...llvm import Function, Module, Val, constant, element_of, i64, vector
from ...target import Target

_PREFETCH_NEAR = [constant("i32", x) for x in (0, 3, 1)]  # data to read, into the first-level cache
_PACKER = ["ptr", "i64", "ptr", "i64", "i64", "i64", "i64"]


class Cover(NamedTuple):
    """The vectors that cover a row. See Note [Overlapping vectors]."""

    dtype: DType
    lanes: int
    vectors: int

    @staticmethod
    def of(width: int, dtype: DType, target: Target) -> Cover:
        lanes = min(target.vector_bytes // dtype.itemsize, 1 << width.bit_length() - 1)
        return Cover(dtype, lanes, -(-width // lanes))

    @property
    def type(self) -> str:
        return vector(element_of(self.dtype), self.lanes)

    def starts(self, fn: Function, width: Val) -> list[Val]:
        """The first entry of each vector."""
        return [*(i64(v * self.lanes) for v in range(self.vectors - 1)), fn.op("sub", width, self.lanes)]

    def addresses(self, fn: Function, row: Val, starts: list[Val]) -> list[Val]:
        return [fn.offset(row, start, element_of(self.dtype)) for start in starts]

    def __str__(self) -> str:
        return f"{self.vectors}x{self.lanes}{self.dtype.char}"


def stepped(fn: Function, pointer: Val, *moves: tuple[Val, Val | int]) -> Val:
    """The pointer moved by each (count, stride in bytes)."""
    for count, stride in moves:
        pointer = fn.offset(pointer, fn.op("mul", count, stride))
    return pointer


def _multiply_add(fn: Function, x: Val, y: Val, total: Val) -> Val:
    """Fused always or never, so that an entry's value does not depend on the code that computes it."""
    if fn.module.target.has_fma:
        return fn.intrinsic("fma", x, y, total)
    return fn.op("fadd", fn.op("fmul", x, y), total)


def _rows(fn: Function, first: Val, stride: Val, count: int) -> list[Val]:
    return list(accumulate([stride] * (count - 1), fn.offset, initial=first))


def _opaque(fn: Function, pointer: Val) -> Val:
    """Hides where a pointer came from, or LLVM would recompute each row from the last at every step."""
    return fn.let("ptr", f'call ptr asm "", "=r,0"({pointer}) nounwind memory(none)')


def tile(module: Module, height: int, cover: Cover) -> Val:
    """(a, a_row, a_column, b, b_row, c, c_row, depth, width, add): c = a @ b, or with `add` c += a @ b.

    The rows of b and c are contiguous.
    """

    def body(fn: Function, *params: Val) -> None:
        a, a_row, a_column, b, b_row, c, c_row, depth, width, add = params
        starts = cover.starts(fn, width)
        sums = [[fn.variable(cover.type, 64) for _ in starts] for _ in range(height)]
        for total in (total for row in sums for total in row):
            fn.store(constant(cover.type, 0.0), total)
        a_rows = [_opaque(fn, row) for row in _rows(fn, a, a_row, height)]
        c_rows = _rows(fn, c, c_row, height)
        for row in c_rows:
            fn.call("void", "llvm.prefetch.p0", fn.offset(row, 60), *_PREFETCH_NEAR)
        with fn.loop(0, depth) as step:
            across = [
                fn.load(cover.type, at) for at in cover.addresses(fn, stepped(fn, b, (step, b_row)), starts)
            ]
            along = fn.op("mul", step, a_column)
            for row, totals in zip(a_rows, sums):
                factor = fn.splat(fn.load(element_of(cover.dtype), fn.offset(row, along)), cover.lanes)
                for entries, total in zip(across, totals):
                    fn.store(_multiply_add(fn, factor, entries, fn.load(cover.type, total)), total)
        places = [
            pair
            for row, totals in zip(c_rows, sums)
            for pair in zip(totals, cover.addresses(fn, row, starts))
        ]
        with fn.when(add):
            for total, at in places:
                fn.store(fn.op("fadd", fn.load(cover.type, total), fn.load(cover.type, at)), total)
        for total, at in places:
            fn.store(fn.load(cover.type, total), at)

    params = ["ptr", "i64", "i64", "ptr", "i64", "ptr", "i64", "i64", "i64", "i1"]
    return _define(module, f"tile.{height}x{cover}", params, body)


def packer(module: Module, dtype: DType, strides: tuple[int, int], depth: int, width: int) -> Val:
    """(to, to_row, source, row, column, depth, width): copies a block so that its rows are contiguous.

    It suits a source with these strides in elements, at least this depth, and exactly this width.
    """
    cover, run = Cover.of(width, dtype, module.target), 16 // dtype.itemsize
    if strides[1] == 1:
        return _copier(module, cover._replace(vectors=max(2, cover.vectors)))  # one routine fewer
    if strides[0] == 1 and min(depth, cover.lanes) >= run:
        return _transposer(module, dtype, cover.lanes, run)
    return _gatherer(module, dtype)


def _copier(module: Module, cover: Cover) -> Val:
    def body(
        fn: Function, to: Val, to_row: Val, source: Val, row: Val, _: Val, depth: Val, width: Val
    ) -> None:
        starts = cover.starts(fn, width)
        with fn.loop(0, depth) as i:
            entries = [
                fn.load(cover.type, at) for at in cover.addresses(fn, stepped(fn, source, (i, row)), starts)
            ]
            for x, at in zip(entries, cover.addresses(fn, stepped(fn, to, (i, to_row)), starts)):
                fn.store(x, at)

    return _define(module, f"copy.{cover}", _PACKER, body)


def _transposer(module: Module, dtype: DType, lanes: int, run: int) -> Val:
    """Loads `run` entries (16 bytes) of each column, as shuffles within 16 bytes are the cheap ones."""
    size, piece = dtype.itemsize, vector(element_of(dtype), run)

    def joined(fn: Function, pieces: list[Val]) -> Val:
        while len(pieces) > 1:
            pieces = [fn.shuffle(x, range(2 * x.lanes), y) for x, y in zip(pieces[::2], pieces[1::2])]
        return pieces[0]

    def zipped(fn: Function, x: Val, y: Val, half: int) -> Val:
        picks = [j - j % run + half * run // 2 + j % run // 2 + j % 2 * lanes for j in range(lanes)]
        return fn.shuffle(x, picks, y)

    def body(
        fn: Function, to: Val, to_row: Val, source: Val, _: Val, column: Val, depth: Val, width: Val
    ) -> None:
        with fn.loop(0, width, lanes) as unclamped_j:
            j = fn.intrinsic("smin", unclamped_j, fn.op("sub", width, lanes))
            columns = [stepped(fn, source, (fn.op("add", j, lane), column)) for lane in range(lanes)]
            with fn.loop(0, depth, run) as unclamped_i:
                i = fn.intrinsic("smin", unclamped_i, fn.op("sub", depth, run))
                pieces = [fn.load(piece, stepped(fn, start, (i, size))) for start in columns]
                rows = [joined(fn, pieces[r::run]) for r in range(run)]
                for _round in range(run.bit_length() - 1):
                    rows = [zipped(fn, x, y, half) for x, y in zip(rows, rows[run // 2 :]) for half in (0, 1)]
                corner = stepped(fn, to, (i, to_row), (j, size))
                for entries, at in zip(rows, _rows(fn, corner, to_row, run)):
                    fn.store(entries, at)

    return _define(module, f"transpose.{lanes}{dtype.char}", _PACKER, body)


def _gatherer(module: Module, dtype: DType) -> Val:
    def body(
        fn: Function, to: Val, to_row: Val, source: Val, row: Val, column: Val, depth: Val, width: Val
    ) -> None:
        with fn.loop(0, width) as j, fn.loop(0, depth) as i:
            entry = fn.load(element_of(dtype), stepped(fn, source, (i, row), (j, column)))
            fn.store(entry, stepped(fn, to, (i, to_row), (j, dtype.itemsize)))

    return _define(module, f"gather.{dtype.char}", _PACKER, body)


def scatterer(module: Module, dtype: DType) -> Val:
    """(c, c_row, c_column, source, row, height, width, add): stores a tile in a strided c."""
    element = element_of(dtype)

    def body(fn: Function, *params: Val) -> None:
        c, c_row, c_column, source, row, height, width, add = params
        with fn.loop(0, height) as i, fn.loop(0, width) as j:
            entry = fn.load(element, stepped(fn, source, (i, row), (j, dtype.itemsize)))
            at = stepped(fn, c, (i, c_row), (j, c_column))
            fn.store(fn.select(add, fn.op("fadd", entry, fn.load(element, at)), entry), at)

    return _define(
        module, f"scatter.{dtype.char}", ["ptr", "i64", "i64", "ptr", "i64", "i64", "i64", "i1"], body
    )


def _define(module: Module, name: str, params: list[str], body: Callable[..., None]) -> Val:
    return Val("ptr", "@" + module.share(f"matmul.{name}", "void", params, body))
