"""Judges one seed's program under a stack of transforms: plain NumPy against the interpreter and native code.

Vmap's referee is a loop, and a derivative's is central differences.
"""

import random
import re
from dataclasses import replace

import numpy as np

import gradfuse as gf
from gradfuse.transformed import Transformed as Interpreted

from .programs import entries, shake, wrap_scalar_code, write_program

STACKS = [  # innermost first; the whole is then both interpreted and compiled
    *[""] * 8, *["Vmap"] * 3, *["Grad"] * 4, "Jvp", "Jvp", "Vmap Vmap", "Jit Vmap", "Grad Vmap", "Grad Vmap",
    "Vmap Grad", "Jit Grad", "Checkpoint Grad", "Grad Grad", "Grad Jvp", "Jvp Grad", "Jvp Vmap",
]  # fmt: skip
LAYOUTS = ["C"] * 6 + ["F", "strided", "reversed", "swapped", "unaligned"]


class Disagreement(Exception):
    pass


class Inconclusive(Exception):
    """The referee has no answer that is good enough to judge by."""


def laid_out(x, layout):
    """A copy of an argument."""
    if not isinstance(x, np.ndarray):
        return x
    if layout == "strided" and x.ndim:
        return np.repeat(x, 2, -1)[..., ::2]
    if layout == "reversed" and x.ndim:
        return x[::-1].copy()[::-1]
    if layout == "unaligned":
        return np.frombuffer(bytearray(b"." + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
    return x.astype(x.dtype.newbyteorder() if layout == "swapped" else x.dtype, "F" if layout == "F" else "C")


def is_float(x):
    return np.result_type(x).kind in "fc"


def outcome(function, arguments, layouts):
    """The results and then the arguments as they are left, or the exception."""
    arguments = [laid_out(x, layout) for x, layout in zip(arguments, layouts)]
    try:
        return [*function(*arguments), *arguments]
    except gf.TransformError:
        raise
    except Exception as error:
        return error


def distance(x, y):
    """The largest difference between entries; infinite if only one of a pair is NaN, infinite or missing."""
    x, y = np.asarray(x), np.asarray(y)
    if x.shape != y.shape:
        return np.inf
    differ = (x != y) & ((x == x) | (y == y))
    if x.dtype.kind == "c":  # which part is infinite or NaN is not promised
        differ &= np.isfinite(x) | np.isfinite(y)
    gaps = np.abs(x[differ].astype(complex) - y[differ].astype(complex))
    return (
        np.inf if np.isnan(gaps).any() else max(gaps.max(initial=0), float(differ.any() and not is_float(x)))
    )


def kinds_of(error):
    return getattr(error, "kinds", {type(error)})


def compare(who, actual, expected, shaken, roundoff):
    """`shaken()` gives the referee's outcomes under other roundings, which excuse as large a difference."""
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        if type(actual) in kinds_of(expected):
            return
        if isinstance(actual, OverflowError) and "does not fit in 64 bits" in str(actual):
            raise Inconclusive("a Python int beyond 64 bits")
        if any(type(other) is not type(expected) for other in shaken()):
            raise Inconclusive("ill-conditioned")
        said = [repr(x) if isinstance(x, Exception) else "a result" for x in (actual, expected)]
        cause = actual if isinstance(actual, Exception) else None
        raise Disagreement(f"{who} gave {said[0]} for {said[1]}") from cause
    for k, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        types = [
            (np.asarray(x).dtype.name, np.shape(x), type(x) in (bool, int, float, complex))
            for x in (ours, theirs)
        ]
        if types[0] != types[1]:
            if any(isinstance(x, Exception) or np.shape(x[k]) != types[1][1] for x in shaken()):
                raise Inconclusive("ill-conditioned")
            raise Disagreement(f"{who}: output {k} is {types[0]}, not {types[1]}")
        allowed, gap = 0, distance(ours, theirs)
        if is_float(theirs):
            scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=1.0)
            allowed = 200 * max(roundoff, np.finfo(types[1][0]).eps) * float(scale)
        if gap > allowed:
            if any(isinstance(x, Exception) or gap <= 10 * distance(x[k], theirs) for x in shaken()):
                raise Inconclusive("ill-conditioned")
            raise Disagreement(f"{who}: output {k} is off by {gap:.3g}")


def looped(function, axes, size):
    def loop(*arguments):
        def example(k):
            return [x if axis is None else np.moveaxis(x, axis, 0)[k] for x, axis in zip(arguments, axes)]

        rows, errors = [], []
        for k in range(size):
            try:
                rows.append([np.array(x) for x in function(*example(k))])
            except gf.TransformError:
                raise
            except Exception as error:
                errors.append(error)
        if errors:  # Vmap may raise the error of any example
            errors[0].kinds = set().union(*map(kinds_of, errors))
            raise errors[0]
        return tuple(np.stack(column) for column in zip(*rows))

    return loop


def one_by_one(x):
    """A sum in another order, as the contract allows."""
    return np.cumsum(np.append(0, x))[-1]


def as_loss(function, add=np.sum):
    def loss(*arguments):
        total = np.float64(0)
        for result in function(*[x.copy() if isinstance(x, np.ndarray) else x for x in arguments]):
            if is_float(result):
                total = total + add(np.arctan(np.real(result) + np.imag(result) / 2 + 0.3))
        return total

    return loss


class Trial:
    """A program under a stack of transforms, beside a referee for it."""

    def __init__(self, program, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng([seed, 1])
        self.arguments = list(program.arguments.values())
        self.layouts = [self.random.choice(LAYOUTS) for _ in self.arguments]
        self.function = self.referee = program.function()
        self.shaken_referee = program.function(shaken=True)
        self.doubt = None
        single = re.search("float32|complex64", program.source) or any(
            np.result_type(x).name in ("float32", "complex64")
            for x in [*self.arguments, *program.constants.values()]
        )
        longest = max(max(np.shape(x), default=0) for x in self.arguments)
        drift = 1 + longest / 2000  # along an outer axis, NumPy sums one entry after another
        self.roundoff = drift * np.finfo(np.float32 if single else np.float64).eps

    def apply(self, transform):
        if transform == "Vmap":
            self.batch()
        elif transform in ("Grad", "Jvp"):
            self.differentiate(transform)
        else:
            self.function = getattr(gf, transform)(self.function)

    def batch(self):
        largest = max(map(np.size, self.arguments))
        size, axes = self.random.choice([1, 2, 3, 5, 9, 17, 35] if largest < 2000 else [2, 3]), []
        for k, x in enumerate(self.arguments):
            is_mapped = k == 0 or self.random.random() < (0.85 if isinstance(x, np.ndarray) else 0.4)
            axes.append(self.random.choice([0, self.random.randint(0, np.ndim(x))]) if is_mapped else None)
            if is_mapped:
                others = [entries(self.rng, np.shape(x), np.result_type(x)) for _ in range(size - 1)]
                others = [other % 3 for other in others] if type(x) is int else others
                self.arguments[k] = np.stack([x, *others], axes[-1])
        self.function = gf.Vmap(self.function, in_axes=tuple(axes))
        self.referee, self.shaken_referee = (
            looped(f, axes, size) for f in (self.referee, self.shaken_referee)
        )

    def differentiate(self, transform):
        """Checks the interpreter's derivative, which is the referee from then on."""
        directions = [
            entries(self.rng, np.shape(x), np.result_type(x, np.float64)) if is_float(x) else None
            for x in self.arguments
        ]
        chosen = tuple(k for k, direction in enumerate(directions) if direction is not None)
        loss = as_loss(self.function)

        def reverse(*arguments):
            value, grads = gf.Grad[chosen](loss)(*arguments)
            return (
                value,
                sum([np.sum(np.real(np.conj(g) * directions[k])) for k, g in zip(chosen, grads)]),
                *grads,
            )

        def forward(*arguments):
            return tuple(gf.Jvp(loss)(arguments, tuple(directions)))

        def moved(step):
            return [
                x if d is None else float(x + step * d) if type(x) is float else np.asarray(x + step * d)
                for x, d in zip(self.arguments, directions)
            ]

        plain_loss, self.function = as_loss(self.referee), reverse if transform == "Grad" else forward
        shaken_loss, interpreted = as_loss(self.shaken_referee, one_by_one), Interpreted(self.function)
        self.referee = interpreted
        self.shaken_referee = lambda *xs: (shaken_loss(*xs), *interpreted(*xs)[1:])
        self.check_slope(lambda step: outcome(lambda *xs: [plain_loss(*xs)], moved(step), self.layouts))

    def check_slope(self, along):
        actual, at = outcome(self.referee, self.arguments, self.layouts), along(0)
        if isinstance(actual, Exception) or isinstance(at, Exception):
            return compare("the derivative", actual, at, self.shaken, self.roundoff)
        nearby = [along(step) for step in (-1e-6, 1e-6, -1e-7, 1e-7)]
        if any(isinstance(x, Exception) for x in nearby):
            raise Inconclusive("no slope")
        compare("the derivative's value", actual[:1], at[:1], self.shaken, 1e4 * self.roundoff)
        slopes = np.array([x[0] - at[0] for x in nearby]) / [-1e-6, 1e-6, -1e-7, 1e-7]
        slope, allowed = slopes[:2].mean(), 1e-4 * abs(slopes[0]) + 1e-6 + 1e-8 * abs(at[0])
        if not np.ptp(slopes) < 10 * allowed:
            self.doubt = "no slope"
        elif not np.isfinite(actual[1]):
            self.doubt = "slope of 0 times infinity"
        elif (gap := abs(actual[1] - slope)) > allowed + np.ptp(slopes):
            if any(not isinstance(x, Exception) and abs(x[1] - actual[1]) > gap for x in self.shaken()):
                raise Inconclusive("no slope")  # it turns within a rounding, which no step can resolve
            raise Disagreement(f"the slope is {actual[1]}, and differences give {slope}")

    def shaken(self):
        def arguments():
            return [shake(laid_out(x, "C"), self.rng) for x in self.arguments]

        return (outcome(self.shaken_referee, arguments(), self.layouts) for _ in range(16))

    def run(self):
        expected, native = outcome(self.referee, self.arguments, self.layouts), gf.Jit(self.function)
        runs = {"the interpreter": Interpreted(self.function), "native code": native, "a second call": native}
        for who, function in runs.items():
            try:
                actual = outcome(function, self.arguments, self.layouts)
                compare(who, actual, expected, self.shaken, self.roundoff)
            except Inconclusive as doubt:
                self.doubt = str(doubt)
        if self.doubt:
            raise Inconclusive(self.doubt)
        return "agreed on an error" if isinstance(expected, Exception) else "agreed"


def case(seed):
    stack = random.Random(f"stack {seed}").choice(STACKS).split()
    if seed % 10 == 9:
        return wrap_scalar_code(seed), stack
    return write_program(seed, smooth="Grad" in stack or "Jvp" in stack), stack


def judge(program, stack, seed):
    """A verdict to count, and the exception behind it."""
    try:
        trial = Trial(program, seed)
        for transform in stack:
            trial.apply(transform)
        return trial.run(), None
    except gf.TransformError as error:
        if "differ from example to example" in str(error) and "(" not in program.results[0]:
            totals = tuple(f"np.sum({name})" for name in program.results)  # which Vmap can stack
            return judge(replace(program, results=totals), stack, seed)
        return f"refused: {error.code}", error
    except Inconclusive as error:
        return f"inconclusive: {error}", None
    except Exception as error:
        return "FAILED", error
