"""Seeded random IR whose arrays have run-time lengths, zero included. It is smooth almost everywhere."""

import numpy as np

from gradfuse.base.types import FLOAT64, INDEX, Length, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.ops import Contract, Scan
from gradfuse.ir.packing import empty_store, packed, unpacked
from gradfuse.ir.program import Var
from gradfuse.ir.renaming import value_of_extent
from gradfuse.ir.sorting import ArgSort
from gradfuse.ir.window import Coordinate, Window, along

SIDE = 13


def arguments(seed, rows=None):
    rng = np.random.default_rng(seed)
    rows = rng.choice([0, 1, 2, 5, 19, 40]) if rows is None else rows
    return [rng.normal(size=shape) for shape in [(), (rows,), (SIDE, SIDE)]] + [rng.integers(SIDE + 1)]


def random_function(seed, steps=10, ragged=False):
    """(scalar, vector of any length, matrix, count) -> (scalar, array). It may be `ragged`."""
    maker, rows = Maker(seed), Length(Var(INDEX), 64)

    def body(scalar, vector, matrix, count):
        maker.pool, maker.counts, maker.matrix = [scalar, vector, matrix], [count], matrix
        maker.pool.append(maker.cut())
        maker.grow(steps, 0)
        total = maker.b.apply("add", maker.total(maker.pool[-1]), maker.total(maker.pool[-2]))
        last = maker.pick() if ragged else maker.b.apply("sin", vector)
        return maker.b.apply("add", total, maker.total(maker.pick())), last

    return maker.b.block([Type(FLOAT64), Type(FLOAT64, (rows,)), Type(FLOAT64, (SIDE, SIDE)), INDEX], body)


class Maker:
    def __init__(self, seed):
        self.rng, self.b = np.random.default_rng(seed), Builder()

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def pick(self, fits=lambda shape: True):
        return self.choice([x for x in self.pool if fits(x.type.shape)][-3:])

    def ranked(self, rank):
        return self.pick(lambda shape: len(shape) == rank)

    def total(self, x):
        return self.calm(self.b.reduce("add", self.b.apply("sin", x), range(x.type.rank)))

    def calm(self, total):
        """Sums would otherwise make the function chaotic."""
        return self.b.apply("tanh", self.b.apply("multiply", total, 0.05))

    def grow(self, steps, depth):
        moves = [self.cut, self.mix, self.mix, self.outer, self.fold, self.paste, self.moved, self.product]
        for _ in range(steps):
            nests = depth < 2 and self.rng.random() < 0.2
            self.pool += self.choice([self.loop, self.branch])(depth) if nests else [self.choice(moves)()]

    def part(self, x):
        """A window on some of the rows of x, and where it starts."""
        b, (rows, *rest) = self.b, x.type.shape
        size, step = value_of_extent(rows), self.choice([1, 1, 2, -1])
        start = b.apply("minimum", b.apply("floor_divide", self.choice(self.counts), 3), size)
        room = b.apply("floor_divide", b.apply("subtract", size, start), abs(step))
        length = b.apply("minimum", self.choice(self.counts), room)
        start = b.apply("subtract", b.apply("add", start, length), 1) if step < 0 else start
        steps = [Coordinate(0, ((0, step),), True), *map(along, range(1, x.type.rank))]
        return Window.of((b.length(length, SIDE), *rest), steps), start

    def cut(self):
        x = self.choice(
            [
                self.pick(bool),
                self.matrix,
                self.b.read(self.matrix, Window.row((SIDE, SIDE), 1, Coordinate(2))),
            ]
        )
        return self.b.read(x, *self.part(x))

    def paste(self):
        b, x = self.b, self.pick(bool)
        window, start = self.part(x)
        update = b.apply(
            "multiply", b.apply("cos", b.read(x, window, start)), b.broadcast(self.ranked(0), window.shape)
        )
        return b.write(x, window, update, start, combine=self.choice([None, "add"]))

    def mix(self):
        b, x = self.b, self.pick()
        y = self.pick(
            lambda shape: shape == x.type.shape[x.type.rank - len(shape) :] and len(shape) <= x.type.rank
        )
        return b.apply(self.choice(["add", "multiply"]), b.apply("sin", x), b.broadcast(y, x.type.shape))

    def outer(self):
        return self.b.one(Contract((0,), (1,), (0, 1)), self.b.apply("tanh", self.ranked(1)), self.ranked(1))

    def fold(self):
        b, x = self.b, self.b.apply("sin", self.pick(bool))
        axis = int(self.rng.integers(x.type.rank))
        if self.rng.random() < 0.5:
            return b.one(Scan(self.choice(["add", "multiply"]), axis), x)
        return self.calm(b.reduce("add", x, [axis]))

    def moved(self):
        b, x, vector = self.b, self.ranked(2), self.ranked(1)
        flat = (b.size_of(x.type.shape),)
        return self.choice(
            [
                lambda: b.transpose(x, [1, 0]),
                lambda: b.flipped(x, self.choice([0, 1])),
                lambda: b.reshape(b.one(Scan("add", 0), b.reshape(x, flat)), x.type.shape[::-1]),
                lambda: b.read(
                    vector, Window(vector.type.shape, (Coordinate(indexed=True),)), b.one(ArgSort(), vector)
                ),
                lambda: unpacked(
                    b, packed(b, empty_store(FLOAT64), x, self.counts[-1]), x.type.shape, self.counts[-1]
                ),
            ]
        )()

    def product(self):
        b, x = self.b, self.ranked(2)
        axis = self.choice([0, 1])
        y = self.pick(lambda shape: len(shape) < 3 and x.type.shape[axis] in shape)
        left = (2, 0) if axis == 0 else (0, 2)
        right = (2, 1)[: y.type.rank] if y.type.shape[0] == x.type.shape[axis] else (1, 2)
        return self.calm(b.one(Contract(left, right, (0, 1)[: y.type.rank]), b.apply("cos", x), y))

    def region(self, carried, depth, counts=()):
        before = self.pool, self.counts
        self.pool, self.counts = [*self.pool, *carried], [*self.counts, *counts]
        self.grow(self.rng.integers(1, 5), depth + 1)
        level = self.total(self.pool[-1])
        alike = [self.pick(x.type.shape.__eq__) for x in carried]
        results = [
            self.b.apply("add", self.b.apply("sin", x), self.b.broadcast(level, x.type.shape)) for x in alike
        ]
        self.pool, self.counts = before
        return results

    def branch(self, depth):
        carried = [self.pick(), self.pick()]
        return self.b.branch(
            self.b.apply("less", self.ranked(0), 0.1), *[lambda: self.region(carried, depth)] * 2
        )

    def loop(self, depth):
        count = self.choice([3, self.b.apply("remainder", self.choice(self.counts), 5)])
        return self.b.loop(count, [self.pick(), self.pick()], lambda i, *xs: self.region(xs, depth, [i]))[1:]
