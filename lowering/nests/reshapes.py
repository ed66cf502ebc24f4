"""Reshapes. Splitting axes is a view. Merging them is a store through the view that splits them again."""

from __future__ import annotations

import math
from itertools import pairwise

from ...base.types import INDEX, Extent, Length, Shape, Type, is_static, most
from ..entries import (
    Buffer,
    Coordinates,
    Expr,
    Index,
    Load,
    Position,
    axes_for,
    coordinates,
    flattened,
    scaled,
)
from .storage import Lazy, Storage

Groups = list[list[int]]  # for each extent of a coarser shape, the axes that make it up


def reshape(storage: Storage, x: Lazy, shape: Shape) -> Lazy:
    type = Type(x.type.dtype, shape)
    if type.size == 0 or x.type.size == 0:
        return Lazy.filled(type, 0)
    old, new = (_common_factors if is_static(x.type.shape + shape) else _common_ends)(x.type.shape, shape)
    if any(len(group) > 1 for group in old):
        coarse = tuple(_product(storage, [x.type.shape[k] for k in group]) for group in old)
        merged, axes = Buffer(type.dtype, coarse), axes_for(x.type.shape)
        storage.put(axes, Load(merged, _flatten(coordinates(axes), x.type.shape, old)), x)
        x, old = Lazy.of(merged), [[k] for k in range(len(coarse))]
    if x.buffer and x.type == type:
        return x

    def entry(at: Coordinates) -> Expr:
        places = {axis: index for group, index in zip(old, _flatten(at, shape, new)) for axis in group}
        return x.entry(tuple(places.get(axis, Index()) for axis in range(x.type.rank)))

    return Lazy(type, entry, x.reads, x.cost, x.depth + 1)


def _common_factors(old: Shape, new: Shape) -> tuple[Groups, Groups]:
    """How each makes up the finest shape that both refine."""

    def ends(shape: Shape) -> list[int]:
        return [math.prod(shape[: axis + 1]) for axis in range(len(shape))]

    spans = list(pairwise([1, *sorted(set(ends(old)) & set(ends(new)) - {1})]))

    def groups(shape: Shape) -> Groups:
        return [
            [k for k, end in enumerate(ends(shape)) if low < end <= high and shape[k] > 1]
            for low, high in spans
        ]

    return groups(old), groups(new)


def _common_ends(old: Shape, new: Shape) -> tuple[Groups, Groups]:
    """Lengths have no known factors, so all merges but the extents that both start or end with."""
    ours, theirs = ([k for k, n in enumerate(shape) if n != 1] for shape in (old, new))
    pairs = []
    for end in (0, -1):
        while ours and theirs and old[ours[end]] == new[theirs[end]]:
            pairs.append(([ours.pop(end)], [theirs.pop(end)]))
    pairs = sorted([*pairs, (ours, theirs)])
    return [group for group, _ in pairs], [group for _, group in pairs]


def _product(storage: Storage, extents: list[Extent]) -> Extent:
    if len(extents) == 1 or is_static(extents):
        return extents[0] if len(extents) == 1 else math.prod(extents)
    total = Index((), 1)
    for extent in extents:
        total = scaled(total, extent)
    return Length(storage.count(Lazy(INDEX, lambda at: Position(total))), math.prod(map(most, extents)))


def _flatten(at: Coordinates, shape: Shape, groups: Groups) -> Coordinates:
    return tuple(flattened((at[k] for k in group), (shape[k] for k in group)) for group in groups)
