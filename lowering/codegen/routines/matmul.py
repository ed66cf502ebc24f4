"""Matrix products, register-tiled and cache-blocked.

The result is a grid of tiles: bands of rows by panels of columns. A block of b's panels stays in the
second-level cache while each band of a, held in the first, sweeps across it. One driver runs every
product from a table of its sizes and routines, so another product adds almost no compile time.

The grid and the blocks of k depend only on the product, and a share is a rectangle of whole tiles. So an
entry's value does not depend on how the work is shared.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from ....base.types import LONGEST, DType
from ...abi import aligned
from ...llvm import NULL, Function, Module, Val, i64
from ...target import Target
from .tiles import Cover, packer, scatterer, stepped, tile

_DEPTH = 256  # of a block of k
_BLOCK_BYTES = 256 << 10  # of a block of b: half of a small second-level cache
_NEAR_BYTES = 20 << 10  # what stays in the first-level cache beside the other operands
_TALLEST = 8  # each row of a tile takes an address register
_OPEN = 4 * _DEPTH  # what a side of run-time length is planned for
_SHARE = "[4 x i64]"


@dataclass(frozen=True)
class MatMul:
    """c (m x n) = a (m x k) @ b (k x n), or += with `accumulate`. Strides count elements.

    A side is None if only run time knows it. A stride that depends on such a length is any large number.
    """

    dtype: DType
    m: int | None
    n: int | None
    k: int | None
    a_strides: tuple[int, int]
    b_strides: tuple[int, int]
    c_strides: tuple[int, int]
    accumulate: bool

    def scratch_bytes(self, target: Target) -> int:
        """What each caller of `emit` must provide, aligned to 64 bytes."""
        return sum(_plan(self, target).scratch) if 0 not in (self.m, self.n) else 0

    @property
    def sides(self) -> list[int]:
        return [_OPEN if side is None else side for side in (self.m, self.n, self.k)]

    def emit(
        self,
        fn: Function,
        a: Val,
        b: Val,
        c: Val,
        scratch: Val,
        part: Val,
        parts: Val,
        lengths: Sequence[Val] = (),
        strides: Sequence[Val] = (),
    ) -> None:
        """Compute share `part` of `parts`. Shares write disjoint entries of c, which overlaps nothing.

        `lengths` has the sides that are None, and `strides` the true values of all six.
        """
        if 0 in (self.m, self.n):
            return
        plan, given = _plan(self, fn.module.target), iter(lengths)
        fields = plan.fields(fn.module)
        m, n, k = (next(given) if side is None else None for side in (self.m, self.n, self.k))
        strides = [strides[at] for at in (3, 2, 1, 0, 5, 4)] if strides and plan.swapped else strides
        found = _found(fn, plan, *((n, m) if plan.swapped else (m, n)), k, strides)
        share = [i64(0), found.pop("bands", i64(plan.bands.total)), i64(0)]
        share.append(found.pop("panels", i64(plan.panels.total)))
        table = (
            fn.array("i64", [*(fields | found).values()]) if found else fn.module.table([*fields.values()])
        )
        if parts != i64(1):
            bounds = fn.call(_SHARE, _sharer(fn.module), part, parts, share[1], share[3])
            share = [fn.let("i64", f"extractvalue {bounds}, {k}") for k in range(4)]
        operands = (b, a) if plan.swapped else (a, b)
        driver = fn.module.share("matmul", "void", ["ptr"] * 5 + ["i64"] * 4, _drive)
        fn.call("void", driver, table, *operands, c, scratch, *share)


class _Cuts(NamedTuple):
    """An extent cut into `total` pieces: `full` of them of one size, and then the rest of a smaller one."""

    total: int
    full: int
    size: int
    rest: int

    @staticmethod
    def of(extent: int | None, size: int, spread: bool = False) -> _Cuts:
        """With `spread`, two pieces may share the shortfall, as a very low tile leaves the CPU waiting."""
        if extent is None:  # what is left over is cut into ones
            return _Cuts(_OPEN // size + size // 2, _OPEN // size, size, 1)
        size = min(size, extent)
        total, shortfall = -(-extent // size), -extent % size
        short = 2 if spread and total > 1 and shortfall % 2 == 0 and 2 * shortfall >= size else 1
        return _Cuts(total, total - short if shortfall else total, size, size - shortfall // short)

    @property
    def kinds(self) -> tuple[tuple[int, int], ...]:
        """(how many, size) of the full pieces and of the rest."""
        return (self.full, self.size if self.full else self.rest), (self.total - self.full, self.rest)


class _Job(NamedTuple):
    """The driver's arguments, and then its table. Strides are in bytes, and a routine not needed is null."""

    a: Val
    b: Val
    c: Val
    scratch: Val
    first_band: Val
    end_band: Val
    first_panel: Val
    end_panel: Val

    a_row: Val
    a_column: Val
    b_row: Val
    b_column: Val
    c_row: Val
    c_column: Val
    itemsize: Val
    accumulate: Val
    k: Val
    depth: Val  # of the shallower blocks of k
    deeper_until: Val  # blocks that start before this are one deeper
    full_bands: Val
    height: Val
    low_height: Val
    full_panels: Val
    width: Val
    narrow_width: Val
    block_panels: Val
    panel_bytes: Val
    packed_a: Val  # this and the next are offsets in the scratch, which starts with the packed b
    packed_c: Val

    tile: Val
    narrow_tile: Val
    low_tile: Val
    low_narrow_tile: Val
    pack_band: Val
    pack_low_band: Val
    pack_panel: Val
    pack_narrow_panel: Val
    scatter: Val


_ROUTINES = _Job._fields[_Job._fields.index("tile") :]


@dataclass(frozen=True)
class _Tiling:
    """One way to compute a product."""

    product: MatMul
    swapped: bool  # `product` is the transpose of the one that was asked for
    bands: _Cuts
    panels: _Cuts

    @property
    def blocks(self) -> int:
        return max(1, -(-self.product.sides[2] // _DEPTH))

    @property
    def depth(self) -> int:
        """Of the deepest block of k."""
        return -(-self.product.sides[2] // self.blocks)

    @property
    def panel_bytes(self) -> int:
        return aligned(max(1, self.depth) * self.panels.size * self.product.dtype.itemsize)

    @property
    def block_panels(self) -> int:
        blocks = -(-self.panels.total // (_BLOCK_BYTES // self.panel_bytes))
        return -(-self.panels.total // blocks)

    @property
    def packs_a(self) -> bool:
        """A band is read an entry at a time, so only columns that crowd into a few cache sets need a copy."""
        stride = abs(self.product.a_strides[1]) * self.product.dtype.itemsize
        sets = 4096 // min(stride & -stride, 4096) if stride else _DEPTH
        return self.depth > 4 * sets and self.panels.total > 2

    @property
    def packs_b(self) -> bool:
        (row, column), size = self.product.b_strides, self.product.dtype.itemsize
        if column != 1 or self.product.n is None:
            return True
        in_order = abs(row) * self.depth * size <= _NEAR_BYTES or abs(row) <= 2 * self.panels.size
        return not in_order and self.bands.total > 2

    @property
    def scatters(self) -> bool:
        return self.product.c_strides[1] != 1

    @property
    def scratch(self) -> tuple[int, int, int]:
        """The bytes for a block of b, a band of a and a tile of c."""
        column = self.bands.size * self.product.dtype.itemsize
        return (
            self.packs_b * self.block_panels * self.panel_bytes,
            self.packs_a * aligned(column * self.depth),
            self.scatters * aligned(column * self.panels.size),
        )

    def cycles(self, target: Target) -> float:
        """An estimate, for a core that starts two multiply-adds or loads a cycle and waits four for a sum."""
        p, (m, n, k), cycles = self.product, self.product.sides, 0.0
        for bands, height in self.bands.kinds:
            for panels, width in self.panels.kinds:
                vectors = Cover.of(width, p.dtype, target).vectors
                step = max(height * vectors / 2, (height + vectors) / 2, 4)
                cycles += bands * panels * (k * step + self.blocks * (15 + height * vectors))
        if self.packs_b:
            cycles += k * n * (p.dtype.itemsize / 16 if 1 in p.b_strides else 1.5)
        return 1.2 * cycles + 2 * m * n * self.blocks if self.scatters else cycles

    def fields(self, module: Module) -> dict[str, Val]:
        """Those of a _Job after its arguments, as far as they are known."""
        p, size = self.product, self.product.dtype.itemsize
        heights, widths = ([extent for _, extent in cuts.kinds] for cuts in (self.bands, self.panels))
        depth, deeper = divmod(p.k or 0, self.blocks)
        b_bytes, a_bytes, _ = self.scratch
        numbers = [
            *(stride * size * (abs(stride) <= LONGEST) for stride in p.a_strides + p.b_strides + p.c_strides),
            *(size, int(p.accumulate), p.k or 0, depth, deeper * (depth + 1)),
            *(self.bands.full, self.bands.size, self.bands.rest),
            *(self.panels.full, self.panels.size, self.panels.rest),
            *(self.block_panels, self.panel_bytes, b_bytes, b_bytes + a_bytes),
        ]
        fields = [
            *map(i64, numbers),
            *(tile(module, h, Cover.of(w, p.dtype, module.target)) for h in heights for w in widths),
            *(
                packer(module, p.dtype, p.a_strides[::-1], depth, h) if self.packs_a else NULL
                for h in heights
            ),
            *(packer(module, p.dtype, p.b_strides, depth, w) if self.packs_b else NULL for w in widths),
            scatterer(module, p.dtype) if self.scatters else NULL,
        ]
        return dict(zip(_Job._fields[-len(fields) :], fields))


def _found(
    fn: Function, plan: _Tiling, m: Val | None, n: Val | None, k: Val | None, strides: Sequence[Val]
) -> dict[str, Val]:
    """The fields that depend on run-time lengths, and with those the numbers of bands and panels."""
    names, size = ("a_row", "a_column", "b_row", "b_column", "c_row", "c_column"), plan.product.dtype.itemsize
    found = {name: fn.op("mul", x, size) for name, x in zip(names, strides) if x.name.startswith("%")}
    for name, length, cuts in (("bands", m, plan.bands), ("panels", n, plan.panels)):
        if length:
            full = found[f"full_{name}"] = fn.op("udiv", length, cuts.size)
            found[name] = fn.op("add", full, fn.op("urem", length, cuts.size))
    if k:
        blocks = fn.intrinsic("umax", fn.op("udiv", fn.op("add", k, _DEPTH - 1), _DEPTH), i64(1))
        depth = fn.op("udiv", k, blocks)
        deeper_until = fn.op("mul", fn.op("urem", k, blocks), fn.op("add", depth, 1))
        found |= {"k": k, "depth": depth, "deeper_until": deeper_until}
    return found


@lru_cache(maxsize=256)
def _plan(product: MatMul, target: Target) -> _Tiling:
    """The cheapest tile shape, for the product or for its transpose."""
    p, lanes = product, target.vector_bytes // product.dtype.itemsize
    transpose = MatMul(
        p.dtype, p.n, p.m, p.k, p.b_strides[::-1], p.a_strides[::-1], p.c_strides[::-1], p.accumulate
    )
    usual = 2 if target.vector_registers == 16 else 4 if target.is_x86 else 3  # four divide most widths
    choices = []
    for swapped, p in enumerate((product, transpose)):
        if p.n == 1:
            p = replace(p, b_strides=(p.b_strides[0], 1), c_strides=(p.c_strides[0], 1))
        for vectors in range(1, min(usual + 1, 4) + 1):
            spare = target.vector_registers - vectors - (1 if target.has_fma else 2)
            bands = _Cuts.of(p.m, min(spare // vectors, _TALLEST), spread=True)
            plan = _Tiling(p, bool(swapped), bands, _Cuts.of(p.n, vectors * lanes))
            # An unusual tile is one more to compile, so it has to earn its place.
            choices.append((plan.cycles(target) * (1 if vectors == usual else 1.08), plan))
    return min(choices, key=lambda choice: choice[0])[1]


def _drive(fn: Function, table: Val, *params: Val) -> None:
    fields = [
        fn.load("ptr" if name in _ROUTINES else "i64", fn.offset(table, 8 * k), 8)
        for k, name in enumerate(_Job._fields[len(params) :])
    ]
    job = _Job(*params, *fields)
    panel, start = fn.holding(job.first_panel), fn.variable("i64")
    with fn.repeat(lambda: fn.op("icmp slt", fn.load("i64", panel), job.end_panel)):
        first = fn.load("i64", panel)
        end = fn.intrinsic("smin", fn.op("add", first, job.block_panels), job.end_panel)
        fn.store(end, panel)
        fn.store(i64(0), start)
        # An empty sum still takes one block, which writes its zeros.
        with fn.repeat(lambda: fn.op("icmp slt", fn.load("i64", start), fn.intrinsic("smax", job.k, i64(1)))):
            k = fn.load("i64", start)
            depth = fn.op("add", job.depth, fn.convert("zext", fn.op("icmp slt", k, job.deeper_until), "i64"))
            fn.store(fn.op("add", k, fn.intrinsic("smax", depth, i64(1))), start)
            block = job._replace(
                a=stepped(fn, job.a, (k, job.a_column)),
                b=stepped(fn, job.b, (k, job.b_row)),
                accumulate=fn.op("icmp ne", fn.op("or", job.accumulate, k), 0),
                depth=depth,
                first_panel=first,
                end_panel=end,
            )
            _multiply_block(fn, block)


def _start(fn: Function, piece: Val, full: Val, size: Val, rest: Val) -> Val:
    """Where a piece of some _Cuts begins."""
    before = fn.intrinsic("smin", piece, full)
    return fn.op("add", fn.op("mul", before, size), fn.op("mul", fn.op("sub", piece, before), rest))


def _column(fn: Function, job: _Job, panel: Val) -> Val:
    return _start(fn, panel, job.full_panels, job.width, job.narrow_width)


def _multiply_block(fn: Function, job: _Job) -> None:
    """Every band of the share times one block of b."""
    packs_b, packed_row = fn.op("icmp ne", job.pack_panel, NULL), fn.op("mul", job.width, job.itemsize)
    panel_step = fn.op("mul", job.width, job.b_column)
    with fn.when(packs_b), fn.loop(job.first_panel, job.end_panel) as panel:
        full = fn.op("icmp slt", panel, job.full_panels)
        to = stepped(fn, job.scratch, (fn.op("sub", panel, job.first_panel), job.panel_bytes))
        source = stepped(fn, job.b, (_column(fn, job, panel), job.b_column)), job.b_row, job.b_column
        pack = fn.select(full, job.pack_panel, job.pack_narrow_panel)
        fn.call_at(pack, to, packed_row, *source, job.depth, fn.select(full, job.width, job.narrow_width))
    job = job._replace(
        b=fn.select(packs_b, job.scratch, stepped(fn, job.b, (job.first_panel, panel_step))),
        b_row=fn.select(packs_b, packed_row, job.b_row),
        panel_bytes=fn.select(packs_b, job.panel_bytes, panel_step),
    )
    with fn.loop(job.first_band, job.end_band) as band:
        full = fn.op("icmp slt", band, job.full_bands)
        row = _start(fn, band, job.full_bands, job.height, job.low_height)
        one_band = job._replace(
            a=stepped(fn, job.a, (row, job.a_row)),
            c=stepped(fn, job.c, (row, job.c_row)),
            height=fn.select(full, job.height, job.low_height),
            tile=fn.select(full, job.tile, job.low_tile),
            narrow_tile=fn.select(full, job.narrow_tile, job.low_narrow_tile),
            pack_band=fn.select(full, job.pack_band, job.pack_low_band),
        )
        _multiply_band(fn, one_band)


def _multiply_band(fn: Function, job: _Job) -> None:
    packs_a, column = fn.op("icmp ne", job.pack_band, NULL), fn.op("mul", job.height, job.itemsize)
    packed_a, packed_c = fn.offset(job.scratch, job.packed_a), fn.offset(job.scratch, job.packed_c)
    with fn.when(packs_a):
        fn.call_at(job.pack_band, packed_a, column, job.a, job.a_column, job.a_row, job.depth, job.height)
    packed, in_place = (packed_a, job.itemsize, column), (job.a, job.a_row, job.a_column)
    a = [fn.select(packs_a, *choice) for choice in zip(packed, in_place)]
    scatters, packed_row = fn.op("icmp ne", job.scatter, NULL), fn.op("mul", job.width, job.itemsize)
    with fn.loop(job.first_panel, job.end_panel) as panel:
        full = fn.op("icmp slt", panel, job.full_panels)
        width = fn.select(full, job.width, job.narrow_width)
        b = stepped(fn, job.b, (fn.op("sub", panel, job.first_panel), job.panel_bytes))
        c = stepped(fn, job.c, (_column(fn, job, panel), job.c_column))
        to = fn.select(scatters, packed_c, c), fn.select(scatters, packed_row, job.c_row)
        add = fn.select(scatters, Val("i1", "0"), job.accumulate)
        fn.call_at(fn.select(full, job.tile, job.narrow_tile), *a, b, job.b_row, *to, job.depth, width, add)
        with fn.when(scatters):
            fn.call_at(job.scatter, c, job.c_row, job.c_column, *to, job.height, width, job.accumulate)


def _sharer(module: Module) -> str:
    """(part, parts, bands, panels) -> the share's first and end band, and its first and end panel."""

    def body(fn: Function, part: Val, parts: Val, bands: Val, panels: Val) -> Val:
        def largest(count: Val, groups: Val) -> Val:
            return fn.op("udiv", fn.op("add", count, fn.op("sub", groups, 1)), groups)

        best, least = fn.holding(i64(1)), fn.holding(i64(-1))
        with fn.loop(1, fn.op("add", parts, 1)) as across:
            # Fetching a share's part of a or b costs about as much as one more panel or band would.
            sides = largest(bands, fn.op("udiv", parts, across)), largest(panels, across)
            cost = fn.op("mul", *(fn.op("add", side, 1) for side in sides))
            with fn.when(fn.op("icmp ult", cost, fn.load("i64", least))):
                fn.store(cost, least)
                fn.store(across, best)
        across = fn.load("i64", best)
        rows = bands, fn.op("udiv", part, across), fn.op("udiv", parts, across)
        columns = panels, fn.op("urem", part, across), across
        bounds = Val(_SHARE, "poison")
        for k, (count, group, groups) in enumerate((rows, rows, columns, columns)):
            bound = fn.op("udiv", fn.op("mul", fn.op("add", group, k % 2), count), groups)
            bounds = fn.let(_SHARE, f"insertvalue {bounds}, {fn.intrinsic('smin', bound, count)}, {k}")
        return bounds

    return module.share("matmul.share", _SHARE, ["i64"] * 4, body)
