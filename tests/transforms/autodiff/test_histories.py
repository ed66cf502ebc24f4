"""A loop that fills an array saves what it overwrites, not what it reads. See Note [Rewinding]."""

import os
import random

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.types import FLOAT64, INDEX, Type
from gradfuse.ir.builder import Builder
from gradfuse.ir.interpreter import Frame, interpret
from gradfuse.ir.ops import Loop
from gradfuse.ir.program import Const
from gradfuse.ir.verifier import verify
from gradfuse.ir.window import Coordinate, Window
from gradfuse.lowering.lower import lower
from gradfuse.runtime.executable import Executable
from gradfuse.transforms.autodiff import residuals
from gradfuse.transforms.autodiff.forward import push_forward
from gradfuse.transforms.autodiff.reverse import pull_back
from gradfuse.transforms.simplify import finalise, simplify
from tests.helpers.calculus import assert_same, check
from tests.helpers.loop_counts import Loops


def series(a):
    b = np.zeros(len(a))
    b[0] = np.exp(a[0])
    for n in range(1, len(a)):
        b[n] = np.dot(a[1 : n + 1], b[:n][::-1]) / n
    return b.sum()


def entry_by_entry(a):
    b = np.ones(len(a))
    for n in range(1, len(a)):
        total = 0.0
        for k in range(n):
            total += a[n - k] * b[k]
        b[n] = 1 + total / n
    return b.sum()


def predicted_and_corrected(a):
    """What the second step reads is written again."""
    y = np.ones(len(a))
    for n in range(1, len(a)):
        y[n] = a[:n] @ np.sin(y[:n]) / n
        y[n] = a[: n + 1] @ y[: n + 1] ** 2 / n
    return y.sum()


def volterra(a):
    t, y = np.linspace(0, 1, len(a)), np.ones(len(a))
    for n in range(1, len(a)):
        y[n] = a[n] + np.sum(np.exp(a[0] * (t[:n] - t[n])) * np.tanh(y[:n])) / len(a)
    return y.sum()


def coupled(a):
    u, v = np.ones(len(a)), np.ones(len(a))
    for n in range(1, len(a)):
        u[n] = np.sum(u[:n] * v[:n] * a[:n]) / n
        v[n] = np.sum(u[: n + 1] * a[: n + 1]) / n
    return u @ v


def used_after_the_write(a):
    b, cost = np.ones(len(a)), 0.0
    for n in range(1, len(a)):
        gap = b[:n] - a[n]
        if a[n] > 0:
            b[n] = np.mean(gap * gap) / 2
        cost += np.mean(gap * gap * gap)
    return cost


def spikes(a):
    """The array has no derivative, so neither has the branch that writes to it."""
    fired, total = np.zeros(len(a)), 0.0
    for n in range(1, len(a)):
        drive = a[n] - a[:n] @ fired[:n][::-1] / n
        if drive > 0:
            fired[n] = 1.0
        total += drive**2
    return total


def until_large(a):
    b, n = np.ones(len(a)), 1
    while n < len(a) and b[n - 1] < 100:
        b[n] = 1 + a[:n] @ b[:n] / n
        n += 1
    return b.sum()


def listed(a):
    b = [a[0]]
    for n in range(1, len(a)):
        b.append(1 + a[:n] @ np.array(b) / n)
    return b[-1]


def sweeps(a):
    """Each trip reads all of the array."""
    x = np.ones(len(a))
    for _ in range(2):
        for i in range(len(a)):
            x[i] = 1 + a @ x / len(a)
    return x.sum()


def afresh(a):
    total = 0.0
    for k in range(12):
        total += series(a / (k + 1))
    return total


def gathered(a):
    b = np.ones(len(a))
    for n in range(1, len(a)):
        b[n] = 1 + a @ b[np.arange(len(a)) * 7 % n] / len(a)
    return b.sum()


def spinning(a):
    z = np.ones(len(a), complex)
    for n in range(1, len(a)):
        z[n] = 1 + 1j * (a[:n] @ z[:n]) / n
    return abs(z.sum())


def cholesky(a):
    factor = np.zeros((len(a), len(a)))
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i] * a[j] + (i == j) - factor[i, :j] @ factor[j, :j]
            if i == j:
                factor[i, j] = np.sqrt(rest)
            else:
                factor[i, j] = rest / factor[j, j]
    return factor.sum()


def cholesky_by_columns(a):
    factor = np.zeros((len(a), len(a)))
    for j in range(len(a)):
        factor[j, j] = np.sqrt(1 + a[j] ** 2 - factor[j, :j] @ factor[j, :j])
        factor[j + 1 :, j] = (a[j + 1 :] * a[j] - factor[j + 1 :, :j] @ factor[j, :j]) / factor[j, j]
    return factor.sum()


def intervals(a):
    inside = np.diag(a)
    for width in range(1, len(a)):
        for i in range(len(a) - width):
            j = i + width
            inside[i, j] = 0.5 + inside[i, i:j] @ inside[i + 1 : j + 1, j] / (2 * width)
    return inside.sum()


VECTORS = [
    *(series, entry_by_entry, predicted_and_corrected, coupled, used_after_the_write, spikes, until_large),
    *(listed, sweeps, afresh, gathered, spinning, volterra),
]
MATRICES = [cholesky, cholesky_by_columns, intervals]


@pytest.fixture(autouse=True)
def tiny_cache(monkeypatch):
    """So that these small loops are treated as large ones are."""
    monkeypatch.setattr(residuals, "_CACHED_BYTES", 0)


def data(n):
    return np.random.default_rng(0).uniform(-0.5, 0.5, n)


class Scales(Frame):
    """Weighs all that a loop hands on, which takes in its tapes."""

    heaviest = 0

    def execute(self, stmt, dying):
        results = super().execute(stmt, dying)
        if isinstance(stmt.op, Loop):
            self.heaviest = max(self.heaviest, sum(x.nbytes for x in results))
        return results


def carried_bytes(function, *args):
    scales = Scales()
    interpret(gf.Jit(function)._inspect(args, {}).function, args, scales)
    return scales.heaviest


def curvature(f):
    return gf.Grad(lambda a: np.sum(gf.Grad(f)(a).grads ** 2))


@pytest.mark.parametrize("f", VECTORS + MATRICES)
def test_what_is_saved_grows_as_the_array_does(f):
    """Saving the slices would take twice that at twice the size."""
    n, growth = (40, 2) if f in VECTORS else (20, 4)
    small, large = (carried_bytes(gf.Grad(f), data(size)) for size in (n, 2 * n))
    assert large <= 1.2 * growth * small


@pytest.mark.parametrize(
    "f", [series, predicted_and_corrected, volterra, used_after_the_write, cholesky_by_columns]
)
def test_so_it_does_to_second_order(f):
    small, large = (carried_bytes(curvature(f), data(size)) for size in (40, 80))
    assert large <= 1.2 * (2 if f in VECTORS else 4) * small


def test_so_it_does_in_a_batch():
    small, large = (carried_bytes(gf.Vmap(gf.Grad(series)), data((3, size))) for size in (40, 80))
    assert large <= 2.1 * small


@pytest.mark.parametrize("f", VECTORS + MATRICES)
def test_derivatives(f):
    check(f, data(20))


@pytest.mark.parametrize("f", [series, volterra, used_after_the_write, cholesky])
def test_reverse_mode_twice(f):
    a = data(20)
    expected = gf.Jvp(lambda a: gf.Grad(f)(a).grads)((a,), (2 * gf.Grad(f)(a).grads,)).tangent
    assert_same(gf.Jit(curvature(f))(a).grads, expected)


def test_lengths_of_arguments_may_change():
    dynamic = gf.Jit(gf.Grad(series), dynamic=True)
    for n in (20, 21, 30, 1):
        assert_same(dynamic(data(n)), gf.Grad(series)(data(n)))


def test_native_code_does_not_copy_the_array_on_each_trip():
    """The scalar loops inside read a few entries of a large array."""

    def f(a):
        b = np.ones(100_000)
        for n in range(1, len(a)):
            b[n] = a[n]
            total = 0.0
            for k in range(n):
                total += a[k] * b[k]
            b[n] = total / n
        return b[:50].sum()

    assert Loops(gf.Grad(f), data(500)).work < 2 * Loops(gf.Grad(f), data(50)).work + Loops(f, data(50)).work


def test_math_functions_are_saved_while_that_is_quicker(monkeypatch):
    monkeypatch.undo()
    assert gf.Grad(volterra).ir(data(100)).count("= tanh") == 1
    assert gf.Grad(volterra).ir(data(3000)).count("= tanh") == 2


def test_a_loop_that_reads_little_saves_that():
    def f(a):
        b = np.ones(len(a))
        for n in range(2, len(a)):
            b[n] = a[n] * b[n - 1] + b[n - 2] ** 2 / 4
        return b.sum()

    assert carried_bytes(gf.Grad(f), data(100)) < 8 * (100 + 2 * 98 + 2)


# Random nests of writes, branches and loops, with rewinding free, so that it is chosen wherever it can be.

SIZE = 6
VECTOR, SCALAR = Type(FLOAT64, (SIZE,)), Type(FLOAT64, ())


def random_nest(seed):
    pick, b = random.Random(seed), Builder()

    def index(state, numbers, room):
        if pick.random() < 0.2:  # from the contents
            start = b.cast(
                b.apply("multiply", b.read(state[0], Window((), (Coordinate(0),))), 3), INDEX.dtype
            )
        else:
            start = b.apply("add", pick.choice(numbers), pick.randrange(SIZE))
        return b.apply("remainder", start, room)

    def window(state, numbers):
        n = pick.choice([1, 2, 3])
        if pick.random() < 0.3:
            n = b.length(index(state, numbers, 4), 3)
        return Window.of((n,), [Coordinate(0, ((0, 1),), True)]), index(state, numbers, SIZE - 2)

    def run(state, numbers, views, depth):
        state, views = list(state), list(views)
        for _ in range(pick.randrange(1 if depth > 1 else 3, 5)):
            k, kind = pick.randrange(2), pick.random()
            if kind < 0.25:
                views.append(state[k] if kind < 0.04 else b.read(state[k], *window(state, numbers)))
            elif kind < 0.45:
                x = pick.choice(views[-3:])
                x = b.reduce("add", b.apply("multiply", x, b.apply("add", x, 1)), [0])
                state[2] = b.apply("sin", b.apply("add", state[2], x))
            elif kind < 0.75 or depth > 2:
                where, at = window(state, numbers)
                update = b.broadcast(state[2] if kind < 0.7 else Const(SCALAR, 0.3), where.shape)
                state[k] = b.write(state[k], where, update, at, combine=pick.choice([None, None, "add"]))
            elif kind < 0.88:
                flag = b.apply("less", index(state, numbers, 3), 2)
                state = list(b.branch(flag, *[lambda: run(state, numbers, views, depth + 1)] * 2))  # noqa: B023
            else:
                count = pick.choice([2, index(state, numbers, 4)])
                state = loop(count, state, numbers, views, depth + 1)
        x = pick.choice(views[-2:])
        state[2] = b.apply("sin", b.apply("add", state[2], b.reduce("add", b.apply("multiply", x, x), [0])))
        return state

    def loop(count, state, numbers, views, depth):
        return list(b.loop(count, state, lambda i, *state: run(state, [*numbers, i], views, depth))[1:])

    def body(x, y, s):
        x, y, s = loop(3, [x, y, s], [], [x], 1)
        return [b.apply("add", s, b.reduce("add", b.apply("multiply", x, y), [0]))]

    return verify(b.block([VECTOR, VECTOR, SCALAR], body))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADFUSE_TEST_SEEDS", 30))))
def test_random_nests_agree_with_forward_mode(seed, monkeypatch):
    monkeypatch.setattr(residuals, "_REWINDING", 0)
    rng, function, wrt = np.random.default_rng(seed), random_nest(seed), [0, 1, 2]
    function = simplify(function) if seed % 2 else function
    args = [rng.normal(size=type.shape) for type in function.param_types]
    for order in range(1 + (seed % 3 == 0)):
        outputs = range(len(function.results))
        tangents = [rng.normal(size=np.shape(args[k])) for k in wrt]
        adjoints = [rng.normal(size=type.shape) for type in function.result_types]
        pushed = interpret(push_forward(function, wrt, outputs), args + tangents)[len(outputs) :]
        function, args = simplify(verify(pull_back(function, wrt, outputs))), args + adjoints
        pulled = interpret(function, args)
        along = sum(map(np.vdot, pulled[len(outputs) :], tangents))
        assert along == pytest.approx(sum(map(np.vdot, pushed, adjoints)), rel=1e-8, abs=1e-8)
        if seed % 5 == order == 0:
            assert_same(Executable(lower(finalise(function))).run(args), pulled, 1e-7, 1e-9)
