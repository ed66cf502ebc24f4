"""Seeded small Python programs: branches, loops, jumps, views, aliasing, helpers and Python-side state."""

import linecache
import random
import re

import numpy as np

SIZE = 10

PRELUDE = """\
import math
import numpy as np

WEIGHTS = np.linspace(-1.0, 1.0, 10)
TABLE = [0.5, -1.5, 2.0]

class Box:
    def __init__(self, v, data):
        self.v, self.data = v, data

    def bump(self, by):
        if by > self.v:
            self.v = math.sin(by)
            return 1.0
        self.data[1] += 0.25
        return self.v

    @property
    def size(self):
        return self.v if self.v > 0 else -self.v

def damp(array, by):
    array[::2] *= 0.5
    array[1] = math.tanh(by)

def first_above(array, level):
    for position, entry in enumerate(array):
        if entry > level:
            return position
    return 0

def program(x, y, s, n):
    a, b, t, k = x * 0.5, np.zeros(10), 0.25, 1
    u, c = x[0], y
    cells, trail = [0.0] * 10, [0.5]
    box, state, log = Box(0.5, np.ones(10)), {"p": 1.0, "q": [0.0, 1.0]}, [0.5]

    def add(value):
        nonlocal t
        t = math.sin(t + value)

"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.counters = []  # the loop variables in scope, all within range(SIZE)
        self.names = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        inside = [lambda: self.pick(*self.counters)] * 3 * bool(self.counters)
        return self.pick(lambda: str(self.random.randrange(-SIZE, SIZE)), "k % 10", "n", *inside)

    def name(self):
        return self.pick("a", "a", "b", "b", "c", "x", "box.data")

    def array(self):
        return self.pick(
            self.name,
            lambda: f"{self.name()}[::-1]",
            lambda: f"np.sin({self.name()} + {self.scalar(1)})",
            lambda: f"({self.name()} * WEIGHTS)",
            lambda: f"{self.name()}.copy()",
            lambda: f"np.array([math.cos(e + {self.scalar(2)}) for e in {self.name()}])",
        )

    def scalar(self, depth=0):
        simple = ["s", "t", "u", "box.v", "state['p']", "0.75", lambda: f"{self.name()}[{self.index()}]"]
        if depth > 1:
            return self.pick(*simple)

        def inner():
            return self.scalar(depth + 1)

        return self.pick(
            *simple,
            lambda: f"({inner()} {self.pick('+', '-')} {inner()})",
            lambda: f"math.sin({inner()} * {inner()})",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()})",
            lambda: f"({inner()} if {self.test(depth + 1)} else {inner()})",
            lambda: f"{self.name()}[2:7].mean()",
            lambda: f"0.1 * {self.name()}[{self.index()} :].sum()",
            lambda: self.pick(
                f"cells[{self.index()}]", "0.1 * sum(cells)", "trail[-1]", "trail[len(trail) - 1]"
            ),
            lambda: "({1}[{0} - 3 : {0}].sum() if {0} > 2 else 0.5)".format(self.index(), self.name()),
            lambda: self.pick("box.size", "state['q'][1]", "TABLE[k % 3]", "log[-1]", "0.1 * k"),
            lambda: f"0.1 * sum(e for e in {self.name()} if e > {inner()})",
        )

    def test(self, depth=0):
        def plain():
            return f"{self.scalar(depth + 1)} {self.pick('<', '>')} {self.scalar(depth + 1)} + 0.0137"

        if depth > 1:
            return plain()
        return self.pick(
            plain,
            plain,
            lambda: f"{self.index()} % 3 == 1",
            lambda: f"({plain()} {self.pick('and', 'or')} not {plain()})",
            lambda: f"-0.41 < {self.scalar(2)} <= 0.63",
            lambda: f"any(e > 1.31 for e in {self.name()})",
        )

    def simple(self):
        return self.pick(
            lambda: f"{self.pick('t', 'u', 's', 'box.v')} = {self.scalar()}",
            lambda: f"{self.pick('t', 'u', 'box.v')} += 0.1 * {self.scalar()}",
            lambda: f"{self.name()}[{self.index()}] {self.pick('=', '+=')} math.sin({self.scalar()})",
            lambda: f"{self.name()}[{self.index()}] {self.pick('=', '-=')} math.cos({self.scalar()})",
            lambda: f"{self.pick('a', 'b', 'c', 'box.data')} = {self.array()}",
            lambda: f"{self.name()} {self.pick('+=', '*=')} 0.25 * np.cos({self.array()})",
            lambda: f"cells[{self.index()}] {self.pick('=', '+=')} math.sin({self.scalar()})",
            lambda: self.pick(
                "cells = cells[::-1]", "cells = [0.5 * e for e in cells]", "cells = list(cells)"
            ),
            lambda: f"{self.name()}[: {self.index()}] {self.pick('=', '*=')} math.sin({self.scalar()})",
            lambda: f"{self.name()}[1:] = {self.name()}[:-1]",
            lambda: f"{self.name()}.reshape(2, 5)[1, {self.index()} % 5] = {self.scalar()}",
            lambda: f"state[{self.pick(repr('p'), repr('q') + '][1')}] = {self.scalar()}",
            lambda: self.pick("a, b = b, a", "t, u = u, t", "k += 1", "k = (k + n) % 7", "b.fill(0.5)"),
            lambda: self.pick(f"damp({self.name()}, {self.scalar()})", f"add({self.scalar()})"),
            lambda: self.pick(f"u = box.bump({self.scalar()})", f"k = first_above({self.name()}, 0.513)"),
            lambda: self.pick(
                f"log.append({self.scalar()})", "state = {'p': t, 'q': [u, s]}", "box = Box(u, a)"
            ),
        )

    def block(self, depth, in_loop):
        for _ in range(self.random.randint(1, 2) + (depth == 1)):
            kind = self.pick("simple", "simple", "if", "for", "while" if depth == 1 else "if")
            if depth > 3 or kind == "simple":
                self.emit(depth, self.simple())
            else:
                getattr(self, f"{kind}_statement")(depth, in_loop)

    def if_statement(self, depth, in_loop):
        self.emit(depth, f"if {self.test()}:")
        self.block(depth + 1, in_loop)
        jumps = [f"return {self.scalar()}, a * 1.0", "raise ValueError('stop')"] + [
            "break",
            "continue",
        ] * 3 * in_loop
        if self.random.random() < 0.4:
            self.emit(depth + 1, self.pick(*jumps))
        if self.random.random() < 0.4:
            self.emit(depth, "else:")
            self.block(depth + 1, in_loop)

    def for_statement(self, depth, in_loop):
        self.names += 1
        i, outer = f"i{self.names}", self.counters[-1] if self.counters else "1"
        ranges = [
            "range(2)",
            "range(10)",
            "range(n)",
            f"range({outer}, 10)",
            "reversed(range(10))",
            "range(9, 0, -1)",
        ]
        over = self.pick(*(f"{i} in {r}" for r in ranges), f"{i}, u in enumerate({self.name()})")
        self.emit(depth, f"for {over}:")
        self.counters.append(i)
        if depth == 1:
            self.emit(depth + 1, f"trail.append({self.scalar()})")
        self.block(depth + 1, True)
        self.counters.pop()
        self.otherwise(depth, in_loop)

    def while_statement(self, depth, in_loop):
        self.names += 1
        trips = f"w{self.names}"
        self.emit(depth, f"{trips} = 0")
        test = self.pick("True", f"{trips} < 12", f"{trips} < n", self.test)
        self.emit(depth, f"while {test}:")
        self.emit(depth + 1, f"{trips} += 1")
        self.emit(depth + 1, f"if {trips} > 13: break")
        self.block(depth + 1, True)
        self.otherwise(depth, in_loop)

    def otherwise(self, depth, in_loop):
        if self.random.random() < 0.15:
            self.emit(depth, "else:")
            self.block(depth + 1, in_loop)

    def emit(self, depth, line):
        self.lines.append("    " * depth + line + "\n")


def program(seed, rounding=None):
    """A function of `(x, y, s, n)` that returns a scalar and an array, and the source of its body.

    Each sum that is scaled, and each result of `math`, is also multiplied by `rounding()`, as if it were
    computed in another way. Shaking the arguments is not enough, as a chaotic loop may start from constants.
    """
    writer = Writer(seed)
    writer.block(1, False)
    logged = writer.pick("", "", " + np.sum(log)", " + len(log)", " + np.mean(trail) + trail[-1]")
    writer.emit(
        1, f"return s + t + u + k + box.v + state['p'] + state['q'][1]{logged}, a + b * c + box.data + cells"
    )
    source, name = PRELUDE + "".join(writer.lines), f"<random program {seed}>"
    if rounding:
        source = re.sub(r"(?=0\.1 \* |math\.)", "rounding() * ", source)
        name = f"<shaken random program {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"__name__": "random_program", "rounding": rounding}
    exec(compile(source, name, "exec"), namespace)
    return namespace["program"], "".join(writer.lines)


def arguments(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=SIZE), rng.normal(size=SIZE), float(rng.normal()), int(rng.integers(SIZE))
