"""Seeded random IR with views, writes, branches and loops, smooth almost everywhere."""

import numpy as np

from gradfuse.base.types import FLAG, FLOAT64, INDEX, INT64, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.ops import ENDLESS, Check, Contract, Scan
from gradfuse.ir.program import Const
from gradfuse.ir.window import Coordinate, Window, along

N = 4
SCALAR, VECTOR, MATRIX = Type(FLOAT64), Type(FLOAT64, (N,)), Type(FLOAT64, (N, N))
FLOATS = [SCALAR, VECTOR, MATRIX]
PARAMS = [*FLOATS, INDEX, Type(INT64, (N,))]
ENTRY = Window.row((N,))
GATHER = Window((N,), (Coordinate(indexed=True),))
VIEWS = [
    (VECTOR, Window.of((N,), [along(0, N - 1, -1)])),
    (VECTOR, Window.of((), [Coordinate(2)])),
    (VECTOR, Window.of((N, N), [along(0)])),
    (VECTOR, Window.of((N, N), [along(1)])),
    (SCALAR, Window.of((N,), [])),
    (MATRIX, Window.of((N, N), [along(1), along(0)])),
    (MATRIX, Window.of((N,), [along(0), along(0)])),
    (MATRIX, Window.of((N,), [Coordinate(1), along(0)])),
    (MATRIX, Window.of((), [Coordinate(1), Coordinate(3)])),
]


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [*(rng.normal(size=t.shape) for t in FLOATS), rng.integers(N), rng.integers(N, size=N)]


def random_function(seed, steps=10, nans=False):
    """(scalar, vector, matrix, index, indices) -> (scalar, vector). With `nans`, selects discard some."""
    maker = Maker(seed, nans)

    def body(*params):
        maker.pool = list(params)
        maker.grow(steps, 0)
        total = maker.pick(SCALAR)
        for value in [x for x in maker.pool if x.type.is_float][-4:]:
            waves = maker.b.apply("sin", value)
            total = maker.b.apply("add", total, maker.b.reduce("add", waves, range(value.type.rank)))
        return total, maker.pick(VECTOR)

    return maker.b.block(PARAMS, body)


class Maker:
    def __init__(self, seed, nans):
        self.nans = nans
        self.rng, self.b, self.pool = np.random.default_rng(seed), Builder(), []

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def pick(self, type):
        if type.is_float and self.rng.random() < 0.08:
            return Const(type, self.choice([0.0, 1.0, -1.0, 2.0, self.rng.normal(size=type.shape)]))
        return self.choice([x for x in self.pool if x.type == type][-3:])

    def grow(self, steps, depth):
        moves = [self.arithmetic, self.arithmetic, self.view, self.write, self.combine, self.index]
        for _ in range(steps):
            if depth < 3 and self.rng.random() < 0.2:
                self.pool += self.choice([self.branch, self.loop, self.loop])(depth)
            else:
                self.pool.append(self.choice(moves)())

    def below(self, type):
        return self.b.apply("less", self.pick(type), Const(type, self.rng.normal() / 2))

    def arithmetic(self):
        b, type = self.b, self.choice(FLOATS)
        x, y = self.pick(type), self.pick(type)
        return self.choice(
            [
                lambda: b.apply(self.choice(["add", "subtract"]), x, y),
                lambda: b.apply("multiply", b.apply("sin", x), y),
                lambda: b.apply(self.choice(["maximum", "minimum"]), x, b.apply("add", y, self.rng.normal())),
                lambda: b.apply(self.choice(["tanh", "cos", "negative"]), x),
                lambda: b.apply("divide", x, b.apply("add", b.apply("multiply", y, y), 1)),
                lambda: b.apply("exp", b.apply("cos", x)),
                lambda: b.select(self.below(type), x, y),
                lambda: b.select(b.apply("less", 0.3, x), b.apply("sqrt" if self.nans else "sin", x), y),
            ]
        )()

    def index(self):
        b, i = self.b, self.pick(INDEX)
        moved = b.apply("remainder", b.apply("add", i, self.pick(INDEX)), N)
        return b.emit(Check(IndexError), b.apply("less_equal", N, moved), moved)[0]

    def place(self):
        return self.choice(
            [
                (VECTOR, ENTRY, [self.pick(INDEX)]),
                (MATRIX, Window.row((N, N)), [self.pick(INDEX)]),
                (VECTOR, GATHER, [self.pick(PARAMS[4])]),
                (*self.choice(VIEWS), []),
            ]
        )

    def view(self):
        type, window, indices = self.place()
        return self.b.read(self.pick(type), window, *indices)

    def write(self):
        type, window, indices = self.place()
        update = self.b.apply(
            "cos", self.b.apply("add", self.pick(Type(FLOAT64, window.shape)), self.rng.normal())
        )
        combine = self.choice([None, None, None, "add", "add", "multiply", "maximum"])
        return self.b.write(self.pick(type), window, update, *indices, combine=combine)

    def combine(self):
        b, name = self.b, self.choice(["add", "add", "multiply", "maximum", "minimum"])
        x = b.apply("sin", b.apply("add", self.pick(MATRIX), Const(MATRIX, self.rng.normal(size=(N, N)))))
        return self.choice(
            [
                lambda: b.reduce(name, x, self.choice([[0], [1], [0, 1]])),
                lambda: b.reduce("add", self.pick(MATRIX), self.choice([[0], [1], [0, 1]])),
                lambda: b.one(Scan(name, self.choice([0, 1])), x),
                lambda: b.one(Contract((0, 1), (1,), (0,)), x, self.pick(VECTOR)),
                lambda: b.one(
                    Contract((0,), (1,), (0, 1)), b.apply("sin", self.pick(VECTOR)), self.pick(VECTOR)
                ),
                lambda: b.reshape(b.transpose(b.reshape(x, (2, 2 * N)), [1, 0]), (N, N)),
            ]
        )()

    def region(self, types, depth, visible=()):
        size = len(self.pool)
        self.pool += visible
        self.grow(self.rng.integers(1, 5), depth + 1)
        results = [self.pick(type) for type in types]
        del self.pool[size:]
        return results

    def branch(self, depth):
        types = [self.choice(FLOATS) for _ in range(2)]
        return self.b.branch(self.below(SCALAR), *[lambda: self.region(types, depth)] * 2)

    def loop(self, depth):
        b, types = self.b, [self.choice(FLOATS) for _ in range(2)]
        starts = [self.pick(type) for type in types]
        if self.rng.random() < 0.6:
            count = self.choice([0, 1, 2, 3, 3, self.pick(INDEX), self.pick(INDEX)])
            return b.loop(count, starts, lambda *params: self.region(types, depth, params))[1:]

        def trip(i, going, *carries):
            level, *results = self.region([SCALAR, *types], depth, [b.apply("remainder", i, N), *carries])
            return b.apply("bitwise_and", b.apply("less", i, 2), b.apply("less", level, 0.77)), *results

        return b.loop(self.choice([2, ENDLESS]), [Const(FLAG, True), *starts], trip, stoppable=True)[2:]
