"""Random IR that stresses the lowering: views, overlapping writes, shared buffers, regions, awkward sizes.

Values stay small integers whatever their dtype, so every order of summation gives the same bits.
"""

import math
import random

import numpy as np

from gradfuse.base.types import BOOL, FLAG, GROWING, INDEX, INT64, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.ops import Check, Contract, Scan
from gradfuse.ir.program import Const
from gradfuse.ir.verifier import verify
from gradfuse.ir.window import Coordinate, Window, along

EXTENTS = [[1, 2, 3], [3, 4, 7], [2, 5, 16], [0, 3, 9], [3, 17, 40], [4, 33, 70], [2, 7, 300], [1, 3, 5003]]
LARGEST = 200_000


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.extents = self.random.choice(EXTENTS)
        self.dtype = np.dtype(self.random.choice(["f8", "f8", "f4", "i8", "i4"]))
        self.b = Builder()

    def shape(self):
        while True:
            shape = tuple(
                self.random.choice(self.extents) for _ in range(self.random.choice([0, 1, 1, 2, 2, 3]))
            )
            if math.prod(shape) <= LARGEST:
                return shape

    def data(self, shape):
        return self.numbers.integers(-3, 4, shape).astype(self.dtype)

    def pick(self, pool):
        return self.random.choice(pool[-3:] if self.random.random() < 0.6 else pool)

    def small(self, x):
        """Back into -3..3."""
        if x.type.is_float:
            wraps = self.b.apply("floor", self.b.apply("multiply", x, 0.125))
            return self.b.apply(
                "subtract", self.b.apply("subtract", x, self.b.apply("multiply", wraps, 8)), 4
            )
        return self.b.apply("subtract", self.b.apply("bitwise_and", x, 7), 4)

    def like(self, shape, pool):
        """Some value of this shape, viewed from the pool if anything there fits."""
        for _ in range(6):
            x = self.pick(pool)
            if x.type.shape == shape and self.random.random() < 0.8:
                return x
            if x.type.size:
                window, indices = self.window(x.type.shape, shape, pool, plain=True)
                return self.b.read(x, window, *indices)
        return Const.of(self.data(shape))

    def index(self, limit, shape, pool):
        value = self.b.apply("remainder", self.b.cast(self.like(shape, pool), INT64), limit)
        if self.random.random() < 0.3:
            (value,) = self.b.emit(Check(IndexError), self.b.apply("less", value, 0), value)
        return value

    def window(self, base, shape, pool, plain=False):
        """A window of this shape that stays inside a non-empty base."""
        coordinates, indices, free = [], [], list(range(len(shape)))
        for extent in base:
            steps, reach = [], 0
            for _ in range(self.random.choice([1, 1, 1, 1, 1, 0, 2])):
                step = self.random.choice([1, 1, 1, 1, -1, 2, 3])
                fits = [k for k in free if reach + abs(step) * (shape[k] - 1) < extent and shape[k]]
                if fits:
                    axis = (
                        max(fits, key=shape.__getitem__)
                        if self.random.random() < 0.7
                        else self.random.choice(fits)
                    )
                    steps.append((axis, step))
                    reach += abs(step) * (shape[axis] - 1)
                    if self.random.random() < 0.9:
                        free.remove(axis)
            start = sum(-step * (shape[axis] - 1) for axis, step in steps if step < 0)
            indexed = not plain and self.random.random() < 0.3
            if indexed:
                indices.append(self.index(extent - reach, self.random.choice([(), (), shape]), pool))
            else:
                start += self.random.choice([0, extent - reach - 1, self.random.randrange(extent - reach)])
            coordinates.append(Coordinate(start, tuple(steps), indexed))
        return Window.of(shape, coordinates), indices

    def part_of(self, x, pool):
        shape = [
            max(1, n - self.random.choice([0, 0, 1, 2])) for n in x.type.shape if self.random.random() < 0.7
        ]
        return self.window(x.type.shape, tuple(shape) if self.random.random() < 0.8 else self.shape(), pool)

    def elementwise(self, x, pool):
        name = self.random.choice(["add", "subtract", "multiply", "maximum", "select"])
        y = self.like(x.type.shape, pool)
        if name == "select":
            return self.b.select(self.b.apply("less", x, y), self.like(x.type.shape, pool), y)
        return self.b.apply(name, x, y) if name == "maximum" else self.small(self.b.apply(name, x, y))

    def read(self, x, pool):
        window, indices = self.part_of(x, pool)
        return self.b.read(x, window, *indices)

    def write(self, x, pool):
        window, indices = self.part_of(x, pool)
        combine = self.random.choice([None, None, "add", "maximum"])
        written = self.b.write(x, window, self.like(window.shape, pool), *indices, combine=combine)
        return self.small(written) if combine == "add" and written.type.is_float else written

    def reduce(self, x, pool):
        axes = [axis for axis in range(x.type.rank) if self.random.random() < 0.6]
        total = self.small(self.b.reduce(self.random.choice(["add", "add", "maximum"]), x, axes))
        if self.random.random() < 0.5:
            return total
        kept = [axis for axis in range(x.type.rank) if axis not in axes]
        return self.small(self.b.apply("add", x, self.b.broadcast(total, x.type.shape, kept)))

    def scan(self, x, pool):
        return (
            self.small(self.b.one(Scan("add", self.random.randrange(x.type.rank)), x)) if x.type.rank else x
        )

    def reshape(self, x, pool):
        shape = list(x.type.shape)
        self.random.shuffle(shape)
        return self.b.reshape(
            x, tuple(shape if self.random.random() < 0.5 else [math.prod(shape[:2]), *shape[2:]])
        )

    def concatenate(self, x, pool):
        if not x.type.rank or x.type.size > LARGEST // 2:
            return x
        axis, shape = self.random.randrange(x.type.rank), list(x.type.shape)
        shape[axis] *= 2
        joined = Const(Type(self.dtype, tuple(shape)), 1)
        for start in (0, x.type.shape[axis] - self.random.choice([0, 0, 1])):
            window = Window.of(x.type.shape, [along(k, start * (k == axis)) for k in range(len(shape))])
            joined = self.b.write(joined, window, self.like(x.type.shape, pool))
        return joined

    def contract(self, x, pool):
        roles = [self.random.choice(["row", "row", "sum", "sum", "batch"]) for _ in x.type.shape]
        extents = [*x.type.shape, *self.shape()[:2]]
        right = [k for k in range(len(extents)) if k >= len(roles) or roles[k] != "row"]
        out = [k for k in range(len(extents)) if k >= len(roles) or roles[k] != "sum"]
        if (
            max(math.prod(extents[k] for k in side) for side in (right, out)) > LARGEST
            or math.prod(extents) > 2e7
        ):
            return x
        self.random.shuffle(right)
        self.random.shuffle(out)
        y = self.like(tuple(extents[k] for k in right), pool)
        return self.small(self.b.one(Contract(tuple(range(len(roles))), tuple(right), tuple(out)), x, y))

    def layer(self, x, pool):
        """A matrix product large enough for the kernel, with an epilogue, and now and then its transpose."""
        rows, inner, columns = self.random.choice(
            [(17, 20, 5), (33, 4, 40), (384, 16, 7), (1000, 19, 33), (389, 17, 16), (1153, 5, 18)]
        )
        left, right = self.like((rows, inner), pool), self.like((inner, columns), pool)
        pool += [left, self.small(self.b.one(Contract((0, 1), (1, 2), (0, 2)), left, right))]
        out = self.random.choice([self.elementwise, self.reduce, self.write, self.scan])(pool[-1], pool)
        if out.type.shape != (rows, columns) or self.random.random() < 0.5:
            return out
        return self.small(self.b.one(Contract((0, 1), (0, 2), (1, 2)), left, out))

    def updated(self, values, pool, depth):
        """New values of the same types, which often reuse or swap the old ones."""
        pool = self.extend([*pool, *values], self.random.randrange(3), depth + 1)
        results = []
        for x in values:
            for _ in range(self.random.randrange(3) if x.type.size else 0):
                x = self.random.choice([self.write, self.write, self.elementwise, self.guarded])(x, pool)
                pool.append(x)
            results.append(x if self.random.random() < 0.8 else self.like(x.type.shape, pool))
        return results

    def flag(self, pool):
        return self.b.apply("less", self.like((), pool), self.random.choice([0, 1, 2]))

    def guarded(self, x, pool):
        return self.b.branch(self.flag(pool), lambda: [self.write(x, pool)], lambda: [x])[0]

    def branch(self, pool, depth):
        values = [self.pick(pool) for _ in range(self.random.randint(1, 3))]
        return self.b.branch(self.flag(pool), *[lambda: self.updated(values, pool, depth)] * 2)

    def loop(self, pool, depth):
        values = [self.pick(pool) for _ in range(self.random.randint(1, 3))]
        count = self.random.choice([0, 1, 2, 3, 6, self.index(5, (), pool)])
        stoppable, row = self.random.random() < 0.3, values[0].type
        tape = Const(Type(self.dtype, (GROWING, *row.shape)), 0)

        def body(i, going, tape, *carries):
            inner = [*pool, self.b.cast(i, self.dtype)]
            saved = self.b.write(tape, Window.row(tape.type.shape), carries[0], i)
            results = self.updated(carries, inner, depth)
            return [self.flag([*inner, *results]), saved, *results]

        trips, _, tape, *results = self.b.loop(count, [Const(FLAG, True), tape, *values], body, stoppable)
        saved = self.b.read(tape, Window.row(tape.type.shape), Const(INDEX, self.random.randrange(3)))
        return [self.b.cast(trips, self.dtype), saved, *results]

    def recurrence(self, pool, depth):
        """A loop of elementwise steps that records them, whose loops may change places."""
        x = self.pick(pool)
        tape = Const(Type(self.dtype, (3, *x.type.shape)), 0)

        def body(i, x, clock, tape):
            inner = [*pool, clock, self.elementwise(clock, [*pool, x]), x]
            return [
                self.elementwise(x, inner),
                inner[-2],
                self.b.write(tape, Window.row(tape.type.shape), x, i),
            ]

        return self.b.loop(3, [x, self.like((), pool), tape], body)[1:] if x.type.size < LARGEST // 3 else [x]

    def rows(self, pool, depth):
        """A loop that fills a row per trip, as Vmap writes them."""
        x = self.pick(pool)
        if (
            not x.type.rank
            or not x.type.size
            or x.type.shape[0] * max(y.type.size for y in pool) > 20 * LARGEST
        ):
            return [x]
        window = Window.row(x.type.shape)

        def body(i, out):
            (row,) = self.updated([self.b.read(x, window, i)], pool, depth + 1)
            return [self.b.write(out, window, row, i)]

        return self.b.loop(min(x.type.shape[0], 300), [Const(x.type, 0)], body)[1:]

    def extend(self, pool, count, depth):
        simple = [self.elementwise] * 3 + [self.read, self.write, self.reduce] * 2
        simple += [self.scan, self.reshape, self.contract, self.contract, self.layer, self.concatenate]
        for _ in range(count):
            if depth < 2 and self.random.random() < 0.15:
                pool += self.random.choice([self.branch, self.loop, self.rows, self.recurrence])(pool, depth)
            else:
                x = self.pick(pool)
                pool.append((self.random.choice(simple) if x.type.size else self.elementwise)(x, pool))
        return pool

    def body(self, *params):
        pool = self.extend(list(params), self.random.randint(2, 12), 0)
        results = [pool[-1], *(self.pick(pool) for _ in range(self.random.randrange(3)))]
        return [*results, self.b.cast(self.pick(pool), BOOL)]

    def function(self):
        """A verified function and arguments for it."""
        arguments = [self.data(self.shape()) for _ in range(3)]
        types = [Type(argument.dtype, argument.shape) for argument in arguments]
        return verify(self.b.block(types, self.body)), arguments
