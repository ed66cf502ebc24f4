"""Each pass against the interpreter, finite differences or a Python loop, on random IR."""

import os

import numpy as np
import pytest

from gradfuse.base.types import INDEX, INT64
from gradfuse.ir.builder import Builder
from gradfuse.ir.interpreter import interpret
from gradfuse.ir.program import Const
from gradfuse.ir.verifier import verify
from gradfuse.transforms.autodiff.forward import push_forward
from gradfuse.transforms.autodiff.reverse import pull_back
from gradfuse.transforms.batching import batch
from gradfuse.transforms.simplify import simplify
from tests.generators.random_ir import arguments, random_function

SEEDS = range(int(os.environ.get("GRADFUSE_TEST_SEEDS", 40)))
WRT = [0, 1, 2]


def assert_close(actual, expected, tolerance=1e-9):
    for a, e in zip(actual, expected, strict=True):
        assert np.isfinite(e).all()
        np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance, strict=True)


def check_derivatives(function, args, rng):
    """Both modes, plain and simplified, against a central difference. Returns the reverse function."""
    outputs = range(len(function.results))
    tangents = [rng.normal(size=np.shape(args[k])) for k in WRT]
    adjoints = [rng.normal(size=type.shape) for type in function.result_types]

    def shifted(h):
        return interpret(function, [x + h * d for x, d in zip(args, tangents)] + args[len(WRT) :])

    values = interpret(function, args)
    forward, reverse = (verify(mode(function, WRT, outputs)) for mode in (push_forward, pull_back))
    pushed, pulled = interpret(forward, args + tangents), interpret(reverse, args + adjoints)
    assert_close(pushed[: len(values)] + pulled[: len(values)], values * 2)
    slopes = [(up - down) / 2e-7 for up, down in zip(shifted(1e-7), shifted(-1e-7))]
    assert_close(pushed[len(values) :], slopes, 2e-5)
    assert sum(map(np.vdot, pulled[len(values) :], tangents)) == pytest.approx(
        sum(map(np.vdot, pushed[len(values) :], adjoints)), rel=1e-8, abs=1e-8
    )
    reverse = verify(simplify(reverse))
    assert_close(interpret(verify(simplify(forward)), args + tangents), pushed)
    assert_close(interpret(reverse, args + adjoints), pulled)
    return reverse, args + adjoints


@pytest.mark.parametrize("seed", SEEDS)
def test_simplify_keeps_values(seed):
    function = verify(random_function(seed, steps=25))
    simple = verify(simplify(function))
    for k in range(2):
        assert_close(interpret(simple, arguments(seed + k)), interpret(function, arguments(seed + k)), 1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_match_differences(seed):
    function, args, rng = random_function(seed), arguments(seed), np.random.default_rng(seed + 1)
    function = simplify(function) if seed % 2 else function
    for _ in range(3 if seed % 10 == 0 else 2):
        function, args = check_derivatives(function, args, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_discarded_nans_stay_out_of_derivatives(seed):
    function = simplify(random_function(seed, steps=15, nans=True))
    check_derivatives(function, arguments(seed), np.random.default_rng(seed + 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_batching_matches_a_loop(seed):
    rng, function = np.random.default_rng(seed), random_function(seed)
    rows = [arguments(seed + k) for k in range(3)]
    if seed % 2:
        function = simplify(pull_back(simplify(function), WRT, [0]))
        rows = [[*row, rng.normal()] for row in rows]
    mapped = [bool(rng.random() < 0.5) for _ in function.params]
    rows = [[x if flag else first for x, first, flag in zip(row, rows[0], mapped)] for row in rows]
    args = [np.stack(column) if flag else column[0] for column, flag in zip(zip(*rows), mapped)]
    expected = [np.stack(column) for column in zip(*(interpret(function, row) for row in rows))]
    batched = verify(batch(function, mapped, 3))
    assert_close(interpret(batched, args), expected)
    assert_close(interpret(verify(simplify(batched)), args), expected)
    if seed % 3 == 0:
        check_derivatives(batched, args, rng)


NUMBERS = [0, 1, -1, 2, 3, 5, -4, 127, 2**62, 2**63 - 1, -(2**63)]
ARITHMETIC = (
    "add add add subtract subtract multiply maximum minimum floor_divide remainder bitwise_and bitwise_xor"
)


def random_integers(seed):
    """Nested loops whose counts follow outer indices, with sums that may wrap, hashed into one number."""
    rng, b = np.random.default_rng(seed), Builder()

    def choice(options):
        return options[rng.integers(len(options))]

    def grow(pool, digest, depth):
        for _ in range(8):
            x, y = choice(pool[-4:]), choice([choice(pool), Const(INDEX, choice(NUMBERS))])
            flag = b.apply(choice(["less", "less_equal", "equal", "not_equal"]), *choice([(x, y), (y, x)]))
            made = choice(
                [
                    *[b.apply(choice(ARITHMETIC.split()), *choice([(x, y), (y, x)]))] * 4,
                    b.apply(choice(["negative", "absolute"]), x),
                    b.select(flag, x, y),
                    b.cast(b.cast(x, np.dtype(choice(["i1", "u1", "u8"]))), INT64),
                ]
            )
            pool = [*pool, made]
            digest = b.apply(
                "add", b.apply("multiply", digest, 31), b.apply("add", made, b.cast(flag, INT64))
            )
        if depth == 3:
            return [digest]
        count = b.apply(choice(["add", "subtract"]), 3, indices[-1]) if indices else Const(INDEX, 4)
        count = choice([count, b.apply("maximum", count, 0), b.apply("minimum", pool[-1], 3)])

        def trip(i, digest):
            indices.append(i)
            return grow([*pool, *indices], digest, depth + 1)

        return b.loop(count, [digest], trip)[1:]

    indices = []
    return b.block([INDEX], lambda n: grow([n], n, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_integer_ranges_keep_values(seed):
    function = verify(random_integers(seed))
    simple = verify(simplify(function))
    for n in 2, NUMBERS[seed % len(NUMBERS)]:
        assert interpret(simple, [n]) == interpret(function, [n])
