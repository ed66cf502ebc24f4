"""Native code calls the loops of SciPy's ufuncs."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import special

import gradfuse as gf
from gradfuse.libraries.scipy.special import ufuncs
from tests.helpers.calculus import assert_same, check_values

FRAGILE = ("pro_", "obl_", "mathieu")  # in float32 SciPy's own loops give NaN, or never end
X = np.linspace(0.1, 6, 11)


def operands_for(ufunc, takes):
    """Orders first, and fractions last, which suits most functions somewhere."""
    columns = [[1 + k, 2, 0.75 / (1 + k), 1, np.nan] for k in range(ufunc.nin - 1)] + [
        [0.5, 1.5, 0.25, -0.5, 0.5]
    ]
    columns = [np.array(x[:4] if ufunc.__name__.startswith((*FRAGILE, "pb")) else x) for x in columns]
    return [
        (x + 0.25j if c in "FD" else x if c in "fd" else np.nan_to_num(x)).astype(c)
        for x, c in zip(columns, takes)
    ]


@pytest.mark.parametrize("part", range(4))
def test_every_loop_of_every_ufunc(part):
    chosen = list(ufuncs.PUBLIC.values())[part::4]
    loops = [(f, types[: f.nin]) for f in chosen for types in f.types if "g" not in types]
    loops = [(f, takes) for f, takes in loops if "f" not in takes or not f.__name__.startswith(FRAGILE)]
    operands = [operands_for(*loop) for loop in loops]

    def call_all(operands):
        return [f(*xs) for (f, _), xs in zip(loops, operands)]

    with warnings.catch_warnings(action="ignore"):
        expected = call_all(operands)
    jitted = gf.Jit(call_all)
    for found in (jitted(operands), gf.NoGrad(call_all)(operands)):
        for (f, takes), ours, theirs in zip(loops, found, expected):
            tolerance = 1e-4 if set(takes) & set("fF") else 1e-14
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance, err_msg=f"{f} {takes}", strict=True
            )
    assert all(ufuncs._checked_loop(f, takes) for f, takes in loops if not set(takes) & set("fF"))


def test_promotion_broadcasting_and_out():
    def f(x, n):
        single, out = x.astype(np.float32), np.zeros((2, len(x)))
        special.sici(x, out[0], out[1])
        special.j0(x, out=out[0], where=x > 2)
        mixed = (
            special.jv(1, single),
            special.eval_legendre(3, single),
            special.kn(n, x[:, None]),
            special.j0(n),
        )
        return (
            out,
            mixed,
            special.wofz(1),
            special.hankel1(n[0], x[0]),
            special.beta.outer(x, n),
            special.j0(x[:0]),
        )

    check_values(f, X, np.arange(1, 4, dtype=np.int32), rtol=1e-6)


def test_run_time_lengths_loops_and_discarded_entries():
    def f(a, x):
        total = np.sum(special.gammainc(a, x[x > 2])) + np.sum(np.where(x > 1, special.k0(a * (x - 1)), 0))
        while total < 20:
            total += special.stdtr(a, total / 10) + special.elliprd(a, 1.0, total) + abs(special.wofz(a + 1j))
        return total

    slope = gf.Jit(gf.Grad(f), dynamic=True)
    for x in (X, X[:7], X[:2]):
        assert_same(slope(1.5, x), (f(1.5, x), (f(1.5 + 1e-6, x) - f(1.5 - 1e-6, x)) / 2e-6), 1e-6)


def test_a_tape():
    def f(a, x):
        return np.sum(
            special.betainc(a, 2, x / 7) * special.airy(x)[2] + special.lambertw(x).real + special.zeta(a)
        )

    tape = gf.Tape()
    a, x = tape.var(1.5), tape.var(X)
    tape.backward(f(a, x))
    assert_same((tape.grad(a), tape.grad(x)), gf.Grad[0, 1](f)(1.5, X).grads)


def test_explain_names_the_loops_and_the_code_holds_no_address():
    f = gf.Jit(lambda x: special.struve(1, x))
    assert "called without Python: scipy.special.struve" in f.explain(1.0)
    assert str(ufuncs._checked_loop(special.struve, "dd")[0]) not in f.llvm(
        X
    )  # or the disk cache would keep it


def test_a_loop_that_fails_its_test_is_called_back(monkeypatch):
    lapack = pytest.importorskip("gradfuse.lowering.codegen.routines.lapack")
    wrong = lapack.loop_of(special.j1, "d->d")
    monkeypatch.setattr(lapack, "loop_of", lambda *_: wrong)
    monkeypatch.setattr(ufuncs, "_checked_loop", ufuncs._checked_loop.__wrapped__)
    f = gf.Jit(gf.Grad(lambda x: np.sum(special.y0(x[x > 1]))))
    assert_same(f(X), (special.y0(X[X > 1]).sum(), -special.y1(X) * (X > 1)))
    assert "Python callback scipy.special.y0" in f.explain(X)


def test_an_error_that_a_loop_sets_is_raised():
    opaque = gf.Custom(np.sort, result_like=lambda x: x)
    for f in (gf.Jit(lambda x: special.y0(x)), gf.Jit(lambda x: opaque(special.y0(x)))):
        for _ in range(2):
            with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
                f(-X)
            assert np.isnan(f(-X)).all()


def test_our_own_overflow_is_not_taken_for_the_loops():
    f = gf.Jit(lambda x: special.j0(1 / (x * 1e308)))
    with special.errstate(all="raise"):
        assert f(X + 2).tolist() == [1] * len(X)


THREADED = """
import warnings, numpy as np, gradfuse as gf
from scipy import special
gf.configure(num_threads=3)
special.seterr(all="warn")
warnings.simplefilter("ignore")
f = gf.Jit(lambda x: special.y0(x))
for n in (300, 600, 20000):
    for _ in range(20):
        assert np.isnan(f(-np.ones(n))).all()
assert "3 threads" in f.explain(np.ones(20000))
"""


def test_workers_may_take_the_gil_to_warn():
    subprocess.run([sys.executable, "-c", THREADED], check=True, timeout=120)
