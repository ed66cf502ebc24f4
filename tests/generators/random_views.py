"""Short random IR whose loops can be joined into one, although its views skip, split or overlap.

A joined loop runs past the end of a row, which every later pass must allow for. In the wider mixture of
random_loops.py that is too rare.
"""

import math

from gradfuse.ir.program import Const
from gradfuse.ir.window import Coordinate, Window, along
from tests.generators.random_loops import Generator


class ViewGenerator(Generator):
    def shape(self):
        return tuple(self.random.choice([2, 2, 4, 6, 12, 24]) for _ in range(self.random.choice([2, 2, 3])))

    def view(self, base):
        shape, coordinates, last = [], [], []
        for extent in base:
            axis, factor = len(shape), self.random.choice([n for n in (2, 3, 4) if extent % n == 0])
            offset = self.random.randrange(factor)
            choices = {
                "whole": ([extent], along(axis)),
                "reversed": ([extent], along(axis, extent - 1, -1)),
                "strided": ([extent // factor], along(axis, offset, factor)),
                "split": ([extent // factor, factor], Coordinate(0, ((axis, factor), (axis + 1, 1)))),
                "sliding": ([extent - factor + 1, factor], Coordinate(0, ((axis, 1), (axis + 1, 1)))),
                "fixed": ([], Coordinate(offset)),
            }
            (kind,) = self.random.choices(list(choices), [8, 1, 3, 1, 3, 3])
            shape += choices[kind][0]
            coordinates.append(choices[kind][1])
            last += [axis + 1] * (kind == "sliding" and self.random.random() < 0.8)
        order = [axis for axis in range(len(shape)) if axis not in last] + last
        places = [order.index(axis) for axis in range(len(shape))]
        return Window.of(shape, coordinates).then(Window.spread(shape, [shape[k] for k in order], places))

    def viewed(self, shape, arrays):
        """A value of this shape: a view that has as many entries, or else a constant."""
        for _ in range(self.random.choice([0, 40, 40])):
            x = self.random.choice(arrays)
            window = self.view(x.type.shape)
            if math.prod(window.shape) == math.prod(shape):
                return self.b.reshape(self.b.read(x, window), shape)
        return Const.of(self.data(shape))

    def step(self, state, array):
        """Adds views of an array to a state, or to a view of it."""
        whole = state.type.shape != array.type.shape
        window = Window.whole(state.type.shape) if whole else self.view(state.type.shape)
        sources = [array] if whole or self.random.random() < 0.7 else [array, state]
        update = self.viewed(window.shape, sources)
        for _ in range(self.random.randrange(3)):
            update = self.b.apply("maximum", update, self.viewed(window.shape, sources))
        return self.b.write(state, window, update, combine=self.random.choice(["add", "add", None]))

    def body(self, array, *_):
        shape = self.random.choice([array.type.shape, self.view(array.type.shape).shape])
        state = Const.of(self.data(shape))
        if self.random.random() < 0.4:
            return [self.step(state, array)]
        return self.b.loop(2, [state], lambda _, state: [self.step(self.step(state, array), array)])[1:]


def random_function(seed):
    """Two seeds in six give views."""
    return (ViewGenerator if seed % 6 >= 4 else Generator)(seed).function()
