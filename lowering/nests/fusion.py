"""Merges nests into a tree of loops, from the outermost level inwards.

At each level, nests are gathered into groups that share one loop. A group keeps every way of lining up
its members' axes that is still legal, so the loop's axis is chosen only when the group is complete.
Pairs that pass the most data merge first, along with everything that lies between them.

Note [Tiled products]
A matrix product joins a group along its rows or its summed axis, though it cannot work a row at a time.
The group's loop then steps by tiles. The product does one tile per trip and the other members loop over
that tile, so a bias and an activation meet the product's result while it is still in the cache.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...base.types import BOOL, INT64, Extent
from ...ir.elementwise import Elementwise
from ..dependence import Sharing, sharing
from ..entries import Apply, Axis, Buffer, Expr, Index, Literal, Position, loads_in, parts_of
from ..loops import READ, STATUS, Access, Body, Branch, Fail, For, Product, Rewrite, Step, points
from .storage import Nest

_WINDOW = 192  # groups considered together; merging is quadratic in this and linear in the program
FEW_STREAMS = 8  # this many interleaved streams through memory still prefetch well
_GOOD_RUN = 256  # contiguous bytes
STAYS_CACHED = 65536  # bytes
_TILE_SIZES = range(48, 193)
_FEWEST_TILES = 8


class _Choice(NamedTuple):
    """One way to give a group a common loop."""

    extent: Extent
    axes: tuple[Axis, ...]  # of each member
    shared: dict[Buffer, Sharing]
    penalty: float  # in bytes of extra memory traffic

    def join(self, other: _Choice) -> _Choice | None:
        if self.extent != other.extent:
            return None
        both = {}
        for buffer in self.shared.keys() & other.shared.keys():
            use = both[buffer] = self.shared[buffer].join(other.shared[buffer])
            if not (use.mode == READ or use.slabs or (use.accumulates and use.invariant)):
                return None
        shared = self.shared | other.shared | both
        return _Choice(self.extent, self.axes + other.axes, shared, self.penalty + other.penalty)


@dataclass(eq=False)
class _Group:
    members: tuple[int, ...]  # positions of nests
    choices: list[_Choice]  # best first
    touched: dict[Buffer, tuple[bool, int]]  # whether written, and the bytes moved
    is_check: bool = False  # of scalars, such as lengths; all that follows may rely on it

    def join(self, other: _Group) -> _Group | None:
        joined = (a.join(b) for a in self.choices for b in other.choices)
        choices = sorted(filter(None, joined), key=lambda choice: choice.penalty)[:4]
        if not choices:
            return None
        touched = self.touched | other.touched
        for buffer in self.touched.keys() & other.touched.keys():
            (a, m), (b, n) = self.touched[buffer], other.touched[buffer]
            touched[buffer] = a or b, max(m, n)
        return _Group(self.members + other.members, choices, touched)


def fuse(nests: Sequence[Nest]) -> Body:
    return tuple(_fuse(nests, {}))


def _fuse(nests: Sequence[Nest], bound: dict[Axis, Index]) -> Iterator[Step]:
    """`bound` gives the loop of each nest axis that an outer level took."""
    if not any(nest.axes for nest in nests):
        for nest in nests:
            yield from Rewrite(bound).body(nest.steps) if bound else nest.steps
        return
    groups = [_alone(position, nest, bound) for position, nest in enumerate(nests)]
    while len(groups) > 1:
        windows = [groups[start : start + _WINDOW] for start in range(0, len(groups), _WINDOW)]
        before, groups = len(groups), [group for window in windows for group in _Merger(window).merged()]
        if len(windows) == 1 or len(groups) > 0.75 * before:
            break
    for group in groups:
        first = nests[group.members[0]]
        if not first.axes:
            yield from _fuse([first], bound)
            continue
        chosen = sorted(zip(group.members, group.choices[0].axes if group.choices else first.axes))
        members, extent = [(nests[k], axis) for k, axis in chosen], chosen[0][1].length
        if not any(_is_side(axis, nest) for nest, axis in members):
            loop = Axis(extent)
            bound.update((axis, Index.of(loop)) for _, axis in members)
            body = tuple(_fuse([_without(axis, nest) for nest, axis in members], bound))
            yield For(axis=loop, inputs=loop.counts, bodies=(body,), at=first.steps[0].at)
        elif len(members) > 1:
            yield _over_tiles(members, extent, bound)
        else:
            yield from _fuse([_without(chosen[0][1], first)], bound)


def tile_size(extent: int) -> int:
    """One that divides the extent if there is one; best into an even number, so threads finish together."""
    sizes = [size for size in _TILE_SIZES if extent >= _FEWEST_TILES * size]
    return min(sizes, key=lambda n: (extent % n > 0, -extent // n % 2, abs(n - 96)), default=0)


def _over_tiles(members: list[tuple[Nest, Axis]], extent: int, bound: dict[Axis, Index]) -> For:
    """A short last tile has code of its own."""
    size, at = tile_size(extent), members[0][0].steps[0].at
    loop = Axis(math.ceil(extent / size))
    bound[loop] = Index.of(loop)
    bodies = tuple(
        tuple(_fuse([_tile(nest, axis, Index(((loop, size),)), n) for nest, axis in members], dict(bound)))
        for n in (size, extent % size)
        if n
    )
    if len(bodies) > 1:
        is_full = Apply(Elementwise("less"), BOOL, (Position(Index.of(loop)), Literal(INT64, extent // size)))
        bodies = ((Branch(inputs=(is_full,), bodies=bodies, at=at),),)
    return For(axis=loop, bodies=bodies, at=at)


def _is_side(axis: Axis, nest: Nest) -> bool:
    step = nest.steps[0]
    return isinstance(step, Product) and axis in step.rows + step.summed


def _without(axis: Axis, nest: Nest) -> Nest:
    return Nest(tuple(other for other in nest.axes if other is not axis), nest.steps)


def _tile(nest: Nest, axis: Axis, start: Index, size: int) -> Nest:
    """The part of a nest that one trip of a loop over tiles runs."""
    within = Axis(size)
    steps = Rewrite({axis: Index.sum([(start, 1), (Index.of(within), 1)])}).body(nest.steps)

    def narrowed(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(within if other is axis else other for other in axes)

    if isinstance(product := steps[0], Product) and _is_side(axis, nest):
        product = replace(product, rows=narrowed(product.rows), summed=narrowed(product.summed))
        return Nest(_without(axis, nest).axes, (product,))
    return Nest(tuple(other for other in narrowed(nest.axes) if other.extent > 1), steps)


def _alone(position: int, nest: Nest, bound: dict[Axis, Index]) -> _Group:
    accesses = [access for step in nest.steps for access in step.accesses]
    accesses += [Access(count, READ) for axis in nest.axes for count in loads_in(axis.counts)]
    size = points(nest.axes)

    def fixed(term: Axis | Expr) -> Hashable | None:
        if isinstance(term, Axis):
            return bound.get(term)
        return Rewrite(bound).expr(term) if set(nest.axes).isdisjoint(parts_of([term])) else None

    touched: dict[Buffer, tuple[bool, int]] = {}
    for place, mode in accesses:
        moving = {part for part in parts_of([place]) if type(part) is Axis and part not in bound}
        moved = min(place.buffer.size, abs(points(moving))) * place.buffer.dtype.itemsize
        written, most = touched.get(place.buffer, (False, 0))
        touched[place.buffer] = written or mode != READ, max(most, moved)
    choices = []
    strided = [(x.buffer, dict(x.flat.terms)) for x, _ in accesses if len(nest.axes) > 1 and x.at]
    contested = [x for x in accesses if not x.place.buffer.read_only]
    for axis in nest.axes:
        shared = sharing(contested, axis, fixed)
        if all(use.allows_any_order for use in shared.values()):
            penalty = size / axis.typical + sum([_scatter(*x, axis, nest) for x in strided]) * size
            if _is_side(axis, nest):  # the matrix of the other two sides is visited again for each tile
                penalty = axis.extent / _TILE_SIZES.stop * min(moved for _, moved in touched.values())
            choices.append(_Choice(axis.length, (axis,), shared, penalty))
    is_check = not nest.axes and STATUS in touched and isinstance(nest.steps[0], Fail | Branch)
    return _Group((position,), sorted(choices, key=lambda choice: choice.penalty), touched, is_check)


def _scatter(buffer: Buffer, steps: dict[Axis | Expr, int], axis: Axis, nest: Nest) -> float:
    """The extra bytes per point if `axis` is the outer loop, and so the inner loops jump through memory."""
    run = abs(steps.get(axis, 0))
    if not run or points([a for a in nest.axes if abs(steps.get(a, 0)) > run]) <= FEW_STREAMS:
        return 0
    matters = buffer.has_fixed_layout and buffer.nbytes > STAYS_CACHED
    return min(4 * buffer.dtype.itemsize, _GOOD_RUN / run) * (1 if matters else 0.02)


class _Merger:
    """Groups in a legal order, with reachability as bit sets."""

    def __init__(self, groups: list[_Group]) -> None:
        self.groups = dict(enumerate(groups))
        self.leader = list(range(len(groups)))
        self.above, self.below = [0] * len(groups), [0] * len(groups)
        self.gains: defaultdict[tuple[int, int], int] = defaultdict(int)
        history: defaultdict[Buffer, list[int]] = defaultdict(list)  # the last writer, then later readers
        needs: list[set[int]] = [set() for _ in groups]
        last_of_extent: dict[Extent, int] = {}
        last_check: list[int] = []
        for k, group in enumerate(groups):
            needs[k].update(last_check)
            last_check = [k] if group.is_check else last_check
            for buffer, (written, moved) in group.touched.items():
                earlier = history[buffer]
                writer = earlier[:1] if earlier and groups[earlier[0]].touched[buffer][0] else []
                needs[k].update(earlier if written else writer)
                for j in dict.fromkeys(writer + earlier[-2:]):
                    self.gains[j, k] += min(moved, groups[j].touched[buffer][1]) * (2 if j in writer else 1)
                history[buffer] = [k] if written else [*earlier, k]
            if group.choices:  # even with no data in common, one loop is less code than two
                self.gains[last_of_extent.get(group.choices[0].extent, k), k] += 0
                last_of_extent[group.choices[0].extent] = k
            for j in needs[k]:
                self.above[k] |= self.above[j] | 1 << j
        for k in reversed(range(len(groups))):
            for j in needs[k]:
                self.below[j] |= self.below[k] | 1 << k
        self.alive = (1 << len(groups)) - 1
        self.loopless = sum(1 << k for k, group in enumerate(groups) if not group.choices)

    def merged(self) -> list[_Group]:
        failed: set[tuple[_Group, _Group]] = set()
        for (j, k), gain in sorted(self.gains.items(), key=lambda item: -item[1]):
            a, b = self.led_by(j), self.led_by(k)
            pair = self.groups[a], self.groups[b]
            if a != b and pair not in failed and not self.merge(a, b, gain):
                failed.add(pair)
        return self.ordered()

    def led_by(self, k: int) -> int:
        while self.leader[k] != k:
            k = self.leader[k]
        return k

    def merge(self, a: int, b: int, gain: int) -> bool:
        between = (self.below[a] & self.above[b] | self.below[b] & self.above[a]) & self.alive
        mask = between | 1 << a | 1 << b
        if mask & self.loopless:
            return False
        first, *rest = _bits(mask)
        group, above, below = self.groups[first], self.above[first], self.below[first]
        for k in rest:
            if not (joined := group.join(self.groups[k])):
                return False
            group, above, below = joined, above | self.above[k], below | self.below[k]
        if (
            group.choices[0].penalty
            > sum(self.groups[k].choices[0].penalty for k in (first, *rest)) + gain + 1e-6
        ):
            return False
        for k in rest:
            del self.groups[k]
        self.alive ^= mask ^ 1 << first
        self.groups[first], self.above[first], self.below[first] = group, above & ~mask, below & ~mask
        for k in _bits(self.above[first] & self.alive):
            self.below[k] |= below | 1 << first
        for k in _bits(self.below[first] & self.alive):
            self.above[k] |= above | 1 << first
        for k in rest:
            self.leader[k] = first
        return True

    def ordered(self) -> list[_Group]:
        """As close to program order as the dependences allow."""
        waiting = {k: (self.above[k] & self.alive).bit_count() for k in self.groups}
        ready = sorted((max(self.groups[k].members), k) for k, count in waiting.items() if not count)
        order = []
        while ready:
            _, k = heapq.heappop(ready)
            order.append(self.groups[k])
            for later in _bits(self.below[k] & self.alive):
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, (max(self.groups[later].members), later))
        return order


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
