"""The accuracy of the elementary functions of complex numbers, and their values and slopes on the axes."""

import cmath
import itertools

import mpmath
import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.codegen.routines import fourier

BOUND = 8  # times eps, relative to the modulus of the result: see docs/reference/complex.md
NAMES = (
    "sqrt exp expm1 log log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)
EXACT = {"log2": lambda z: mpmath.log(z, 2), "reciprocal": lambda z: 1 / z, "abs": abs}
UNBOUNDED = "abs sqrt reciprocal log arcsin arccos arctan arcsinh arccosh arctanh"


def points(dtype, reach):
    rng = np.random.default_rng(0)
    sizes = 10 ** rng.uniform(-reach, reach, (2, 150)) * rng.choice([-1, 1], (2, 150))
    near = np.array([[1], [-1], [1j], [-1j]]) + 1e-4 * (rng.normal(size=8) + 1j * rng.normal(size=8))
    return np.concatenate(
        [sizes[0] + 1j * sizes[1], sizes[0] * np.exp(2j * np.arange(1, 151)), *near]
    ).astype(dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", [*NAMES.split(), "abs", "reciprocal"])
def test_error_bound(name, dtype):
    info, exact = np.finfo(dtype), EXACT.get(name) or getattr(mpmath, name.replace("arc", "a"))
    z = points(dtype, np.log10(info.max) - 2 if name in UNBOUNDED.split() else 1.5)
    with mpmath.workdps(700):
        expected = np.array([complex(exact(mpmath.mpc(complex(x)))) for x in z])
    errors = abs(gf.Jit(getattr(np, name))(z) - expected) / np.maximum(abs(expected), info.tiny)
    assert errors.max() <= BOUND * info.eps, z[errors.argmax()]


@pytest.mark.parametrize("name", [*NAMES.split(), "log1p", "square", "angle", "conj"])
def test_branch_cuts_and_signed_zeros_are_numpys(name):
    parts = itertools.product([-2.0, -0.5, -0.0, 0.0, 0.5, 2.0], repeat=2)
    z, f = np.array([complex(*pair) for pair in parts]), getattr(np, name)
    with np.errstate(all="ignore"):
        ours, theirs = (np.asarray(g(z), complex).view(float) for g in (gf.Jit(f), f))
    np.testing.assert_allclose(ours, theirs, 1e-14, 1e-15)
    np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


@pytest.mark.parametrize(
    "f", [*(getattr(np, name) for name in NAMES.split()), lambda z: z**z, lambda z: 2j / z]
)
def test_slopes_on_the_axes(f):
    z = np.array([0.5, 0.5j, -0.5j])
    z[0] += f is np.arccosh  # off its cut
    assert gf.grad_check(f, z)
    assert gf.grad_check(lambda z: gf.Grad(lambda z: np.real(f(z) * (1 + 2j)).sum())(z).grads, z)


def test_nothing_overflows_early():
    huge, tiny = np.array([1.7e308 + 1.7e308j, -1e308 + 1e307j]), np.array([5e-324 + 1e-323j, -1e-310j])
    for z in huge, tiny:
        np.testing.assert_allclose(gf.Jit(np.sqrt)(z), [*map(cmath.sqrt, z)], 1e-15)  # NumPy errs on Windows
    np.testing.assert_allclose(
        gf.Jit(np.divide)(huge / 4, huge[::-1] / 4), (huge / 4) / (huge[::-1] / 4), 1e-15
    )
    np.testing.assert_allclose(gf.Jit(np.abs)(huge / 2), abs(huge / 2), 1e-15)


def test_the_fft_is_native_and_has_a_safe_route(monkeypatch):
    x = np.arange(7.0)
    for f in np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft:
        assert "gf_callback" not in gf.Jit(f).llvm(x)
    monkeypatch.setattr(fourier, "_checked_loop", lambda *_: None)
    slow = gf.Jit(np.fft.rfft)
    assert "gf_callback" in slow.llvm(x)
    np.testing.assert_allclose(slow(x), np.fft.rfft(x))
