"""RandomState's own samplers, which NumPy does not export. It has promised never to change their numbers.

Each rounds as NumPy's does, so the order of the operations matters. See Note [Draws].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...llvm import TRUE, Function, Val, constant


class _Real:
    """A double, whose arithmetic is never fused or reordered."""

    def __init__(self, fn: Function, x: Val | float) -> None:
        self.fn, self.val = fn, x if isinstance(x, Val) else constant("double", x)

    def apply(self, opcode: str, other: _Real | float) -> Val:
        return self.fn.op(opcode, self.val, other.val if isinstance(other, _Real) else other)

    def __add__(self, other: _Real | float) -> _Real:
        return _Real(self.fn, self.apply("fadd", other))

    def __sub__(self, other: _Real | float) -> _Real:
        return _Real(self.fn, self.apply("fsub", other))

    def __mul__(self, other: _Real | float) -> _Real:
        return _Real(self.fn, self.apply("fmul", other))

    def __truediv__(self, other: _Real | float) -> _Real:
        return _Real(self.fn, self.apply("fdiv", other))

    def __rsub__(self, other: float) -> _Real:
        return _Real(self.fn, other) - self

    def __rtruediv__(self, other: float) -> _Real:
        return _Real(self.fn, other) / self

    def __lt__(self, other: _Real | float) -> Val:
        return self.apply("fcmp olt", other)

    def __le__(self, other: _Real | float) -> Val:
        return self.apply("fcmp ole", other)

    def __gt__(self, other: _Real | float) -> Val:
        return self.apply("fcmp ogt", other)

    def sqrt(self) -> _Real:
        return _Real(self.fn, self.fn.intrinsic("sqrt", self.val))


class Source(NamedTuple):
    """A generator, in the function that is being written."""

    fn: Function
    bitgen: Val
    spare: Val  # RandomState's flag for a second Gaussian, which the number follows
    call: Callable[..., Val]  # (fn, returns, name, *arguments), for a C function that NumPy has

    def math(self, name: str, *operands: _Real) -> _Real:
        return _Real(self.fn, self.call(self.fn, "double", name, *(x.val for x in operands)))

    def uniform(self) -> _Real:
        return _Real(self.fn, self.call(self.fn, "double", "random_standard_uniform", self.bitgen))

    def exponential(self) -> _Real:
        return self.math("log", 1 - self.uniform()) * -1

    def apart(self, write: Callable[..., None], *operands: _Real) -> _Real:
        """The number that a function of its own leaves with."""

        def body(fn: Function, bitgen: Val, spare: Val, *given: Val) -> Val:
            write(Source(fn, bitgen, spare, self.call), *(_Real(fn, x) for x in given))
            return constant("double", 0)  # never reached

        params = ["ptr", "ptr", *["double"] * len(operands)]
        name = self.fn.module.define(f"legacy{write.__name__}", "double", params, body, attributes="noinline")
        return _Real(
            self.fn, self.fn.call("double", name, self.bitgen, self.spare, *(x.val for x in operands))
        )

    def leave_if(self, condition: Val, number: _Real) -> None:
        with self.fn.when(condition):
            self.fn.leave(number.val)


def _gaussian(s: Source) -> None:
    """Marsaglia's polar method makes two at once, and one waits in the generator."""
    fn, waiting = s.fn, s.fn.offset(s.spare, 8)
    with fn.when(fn.op("icmp ne", fn.load("i32", s.spare, 4), 0)):
        number = fn.load("double", waiting, 8)
        fn.store(Val("i32", "0"), s.spare, 4)
        fn.store(constant("double", 0), waiting, 8)
        fn.leave(number)
    with fn.repeat(lambda: TRUE):
        x, y = (s.uniform() * 2 - 1 for _ in range(2))
        square = x * x + y * y
        with fn.when(fn.op("and", square < 1, square > 0)):
            factor = (s.math("log", square) * -2 / square).sqrt()
            fn.store(Val("i32", "1"), s.spare, 4)
            fn.store((factor * x).val, waiting, 8)
            fn.leave((factor * y).val)


def _gamma(s: Source, shape: _Real) -> None:
    """Rejection from a Weibull envelope for a shape below 1, and Marsaglia and Tsang's method above it."""
    fn = s.fn
    with fn.when(shape.apply("fcmp oeq", 0)):  # half of the least number
        fn.leave(shape.val)
    with fn.when(shape.apply("fcmp oeq", 1)):
        fn.leave(s.exponential().val)
    with fn.repeat(lambda: shape < 1):
        u, v = s.uniform(), s.exponential()
        with fn.when(u <= 1 - shape):
            x = s.math("pow", u, 1 / shape)
            s.leave_if(x <= v, x)
        with fn.when(u > 1 - shape):
            y = s.math("log", (1 - u) / shape) * -1
            x = s.math("pow", 1 - shape + shape * y, 1 / shape)
            s.leave_if(x <= v + y, x)
    b = shape - 1 / 3
    c = 1 / (b * 9).sqrt()
    with fn.repeat(lambda: TRUE):
        x = s.apart(_gaussian)
        root = c * x + 1
        with fn.when(root > 0):
            v, u = root * root * root, s.uniform()
            s.leave_if(u < 1 - x * x * 0.0331 * (x * x), b * v)
            s.leave_if(s.math("log", u) < x * 0.5 * x + b * (1 - v + s.math("log", v)), b * v)


def _inversion(s: Source, n: _Real, p: _Real) -> None:
    """Takes the chance of each count from a uniform number, and starts again if that goes too far."""
    fn, q, mean = s.fn, 1 - p, n * p
    first = s.math("exp", n * s.math("log", q))
    bound = _Real(fn, fn.intrinsic("minnum", n.val, (mean + (mean * q + 1).sqrt() * 10).val))
    with fn.repeat(lambda: TRUE):
        places = [fn.holding(x.val) for x in (_Real(fn, 0), first, s.uniform())]
        with fn.repeat(lambda: _Real(fn, fn.load("double", places[0], 8)) <= bound):
            count, chance, u = (_Real(fn, fn.load("double", place, 8)) for place in places)
            s.leave_if(u <= chance, count)
            count = count + 1
            for x, place in zip((count, (n - count + 1) * p * chance / (count * q), u - chance), places):
                fn.store(x.val, place, 8)


def _binomial(s: Source, p: _Real, n: _Real) -> _Real:
    """Only where at most 30 of the rarer outcome are expected."""
    is_rare = p <= 0.5
    count = s.apart(_inversion, n, _Real(s.fn, s.fn.select(is_rare, p.val, (1 - p).val)))
    return _Real(s.fn, s.fn.select(is_rare, count.val, (n - count).val))


def _beta(s: Source, a: _Real, b: _Real) -> _Real:
    """Only where a parameter is above 1."""
    x, y = s.apart(_gamma, a), s.apart(_gamma, b)
    return x / (x + y)


_SAMPLERS: dict[str, Callable[..., _Real]] = {
    "standard_normal": lambda s: s.apart(_gaussian),
    "normal": lambda s, loc, scale: loc + scale * s.apart(_gaussian),
    "lognormal": lambda s, mean, sigma: s.math("exp", mean + sigma * s.apart(_gaussian)),
    "standard_exponential": Source.exponential,
    "exponential": lambda s, scale: scale * s.exponential(),
    "standard_gamma": lambda s, shape: s.apart(_gamma, shape),
    "gamma": lambda s, shape, scale: scale * s.apart(_gamma, shape),
    "chisquare": lambda s, df: s.apart(_gamma, df / 2) * 2,
    "standard_t": lambda s, df: (df / 2).sqrt() * s.apart(_gaussian) / s.apart(_gamma, df / 2).sqrt(),
    "standard_cauchy": lambda s: s.apart(_gaussian) / s.apart(_gaussian),
    "beta": _beta,
    "binomial": _binomial,
}


def legacy_draw(source: Source, name: str, element: str, *parameters: Val) -> Val:
    fn = source.fn
    reals = [_Real(fn, x if x.type == "double" else fn.convert("sitofp", x, "double")) for x in parameters]
    number = _SAMPLERS[name](source, *reals).val
    return number if element == "double" else fn.convert("fptosi", number, element)
