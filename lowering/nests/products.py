"""Contractions: a matrix kernel where that pays, and otherwise a nest that can fuse with its neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ...base.types import Type
from ...ir.elementwise import Elementwise
from ...ir.ops import Contract
from ...ir.program import Value
from ..entries import Apply, Axis, Buffer, Index, Load, coordinates, parts_of, typical_size
from ..loops import Product, points, store
from .fusion import tile_size
from .storage import Lazy, Storage

_SHORTEST_SIDE, _MIDDLE_SIDE = 4, 10  # below these, a kernel's tiles would be mostly empty
_ENOUGH = 64  # a side this long gains nothing by absorbing further axes, which stay free to fuse
_LARGEST_TILE = 1 << 23  # multiplications; beyond this the kernel's own threading does better
_SHALLOW = 16  # a sum shorter than this cannot repay storing a tile entry by entry
_SMALL_TOTAL = 1 << 17  # bytes of a result that is cheap to add to once per tile


def contract(storage: Storage, op: Contract, left: Value, right: Value) -> Buffer:
    extents = op.extents(storage.type(left).shape, storage.type(right).shape)
    axes = {label: Axis(n) for label, n in extents.items()}
    left_at, right_at, out_at = (
        coordinates(axes[k] for k in labels) for labels in (op.left, op.right, op.out)
    )
    out = Load(Buffer(left.type.dtype, tuple(extents[label] for label in op.out)), out_at)
    rows = [axes[label] for label in op.out if label not in op.right]
    columns = [axes[label] for label in op.out if label not in op.left]
    summed = [axes[label] for label in op.left if label not in op.out]

    if left.type.is_float and _suits_kernel(rows, columns, summed):
        a, b = _strided(storage, left, left_at), _strided(storage, right, right_at)
        m, n, k = _joined(rows, a, out), _joined(columns, b, out), _joined(summed, a, b)
        scatters = 1 not in (out.flat.step(m[-1]), out.flat.step(n[-1]))
        if _suits_kernel(m, n, k) and not (scatters and points(k) < _SHALLOW):
            a.buffer.pinned = b.buffer.pinned = out.buffer.pinned = True
            inputs = (a, b, *(count for axis in m + n + k for count in axis.counts))
            product = Product(inputs=inputs, outputs=(out,), at=storage.at, rows=m, columns=n, summed=k)
            _add_product(storage, list(axes.values()), product)
            return out.buffer

    def factor(value: Value) -> Lazy:
        reread = typical_size(storage.type(value).shape) < points(axes.values())
        return storage.computed(value) if reread else storage[value]

    factors = factor(left).entry(left_at), factor(right).entry(right_at)
    term = Apply(Elementwise("multiply"), out.dtype, factors, relaxed=True)
    if summed:
        _clear(storage, out.buffer)
    storage.add(list(axes.values()), store(out, term, "add" if summed else None, storage.at))
    return out.buffer


def _clear(storage: Storage, buffer: Buffer) -> None:
    storage.copy(Lazy.filled(Type(buffer.dtype, buffer.shape), 0), buffer)


def _add_product(storage: Storage, axes: list[Axis], product: Product) -> None:
    """Its nest has the axes outside the kernel, and the sides worth tiling. See Note [Tiled products]."""
    (out,), work = product.outputs, math.prod(product.extents)
    loose = [axis for axis in axes if axis not in product.rows + product.columns + product.summed]
    for side in (product.rows, *[product.summed] * (out.buffer.nbytes <= _SMALL_TOTAL)):
        tile = tile_size(side[0].extent) if len(side) == 1 and not side[0].counts else 0
        if tile and work * tile <= _LARGEST_TILE * side[0].extent:
            loose += side
    if any(axis.extent > 1 and not out.flat.step(axis) for axis in loose):
        _clear(storage, out.buffer)
        product = replace(product, combine="add")
    storage.add(loose, product)


def _suits_kernel(*sides: Sequence[Axis]) -> bool:
    shortest, middle, _ = sorted(map(points, sides))
    return shortest >= _SHORTEST_SIDE and middle >= _MIDDLE_SIDE


def _strided(storage: Storage, value: Value, at: tuple[Index, ...]) -> Load:
    """The operand as memory that its axes step through evenly."""
    entry = storage[value].entry(at)
    if isinstance(entry, Load) and not storage[value].cost:
        looked_up = parts_of(term for term, _ in entry.flat.terms if not isinstance(term, Axis))
        if {term for index in at for term, _ in index.terms}.isdisjoint(looked_up):
            return entry
    return Load(storage.stored(value), at)


def _joined(side: list[Axis], *places: Load) -> tuple[Axis, ...]:
    """The longest run of axes, outermost first, that acts as a single axis in both places."""
    flats = [place.flat for place in places]
    runs = []
    for axis in side:
        run = [axis]
        while (length := points(run)) < _ENOUGH and not axis.counts:
            others = (a for a in side if a not in run and not a.counts)
            follows = (a for a in others if all(f.step(a) == length * f.step(axis) for f in flats))
            if (outer := next(follows, None)) is None:
                break
            run.insert(0, outer)
        runs.append(run)

    def merit(run: list[Axis]) -> tuple[int, int]:
        return min(_ENOUGH, points(run)), -abs(flats[-1].step(run[-1]))

    return tuple(max(runs, key=merit))
