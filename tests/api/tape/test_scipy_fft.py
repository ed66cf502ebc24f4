"""`scipy.fft` takes a tape's variables. `cmath` cannot, and says what can."""

import cmath
import subprocess
import sys

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import refused, taped
from tests.helpers.calculus import assert_same

fft = pytest.importorskip("scipy.fft")

X = np.random.default_rng(0).normal(size=(3, 4))
FOURIER = [f"{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")]
REAL = [f"{inverse}{kind}{rank}" for inverse in ("", "i") for kind in ("dct", "dst") for rank in ("", "n")]


def loss_of(transform):
    def loss(x):
        y = transform(x)
        return np.sum(np.abs(y + np.arange(y.size).reshape(y.shape) * (1 + 2j)) ** 2)

    return loss


def assert_matches_differences(transform, x=X):
    loss, direction = loss_of(transform), np.cos(np.arange(x.size)).reshape(x.shape)
    value, gradient = taped(loss, x)
    assert_same(value, loss(x.copy()))
    slope = (loss(x + 1e-3 * direction) - loss(x - 1e-3 * direction)) / 2e-3
    assert np.vdot(gradient, direction).real == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("name", [*FOURIER, *REAL, "fftshift", "ifftshift"])
def test_each_transform(name):
    assert_matches_differences(getattr(fft, name))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: fft.fft(x=x, n=5, axis=0, norm="ortho", workers=2),
        lambda x: fft.irfftn(x * 1j + 1, (4, 5), (1, 0)),
        lambda x: fft.dct(x, 1, 6, 0, "ortho", orthogonalize=False),
        lambda x: fft.dstn(x[::2, 1:], type=4, axes=[1]),
        lambda x: fft.rfft([x[0, 0], 1.0, x[1, 1]]),
        lambda x: fft.dct(np.array([x[0, 0], x[1, 1]])),
    ],
)
def test_keywords_views_and_lists(transform):
    assert_matches_differences(transform)


def test_the_input_is_never_overwritten():
    for _ in range(2):  # the second call of a form is run on the variable's own array
        tape = gf.Tape()
        x = tape.var(X)
        fft.dct(x, overwrite_x=True), fft.dct(x, 2, None, -1, None, True, 1)
        assert_same(x.value, X)


def test_plain_calls_go_on_to_scipy():
    gf.Tape().var(1.0)
    assert_same(fft.fft([1.0, 2.0]), np.array([3 + 0j, -1]))
    assert_same(gf.Jit(lambda x: fft.rfft(x))(X), np.fft.rfft(X))


@pytest.mark.parametrize("name", ["fht", "ifht"])
def test_a_hankel_transform_is_differentiated_in_its_samples_alone(name):
    assert_matches_differences(lambda x: getattr(fft, name)(x, 0.1, 0.5))
    refused(lambda x: getattr(fft, name)(x, x[0, 0], 0.5), gf.Tape().var(X))


def test_a_backend_that_comes_first_cannot_drop_the_gradient():
    def transform(x):
        with fft.set_backend("scipy"):
            return fft.fft(x)

    assert "gf.Jit" in refused(transform, gf.Tape().var(X)).hint
    with fft.set_backend("scipy"):
        assert_matches_differences(gf.Jit(fft.fft))


def test_an_import_that_comes_too_late_is_named():
    program = """if True:
        import sys, numpy as np, gradfuse as gf
        x = gf.Tape().var(np.ones(2))
        assert "scipy" not in sys.modules
        import scipy.fft
        try:
            scipy.fft.fft(x)
        except gf.TransformError as error:
            print(error.hint)
        print(scipy.fft.fft(gf.Tape().var(np.ones(2))).value.real)
    """
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert output.startswith("import scipy.fft before tape.var") and output.endswith("[2. 0.]\n")


@pytest.mark.parametrize("z", [0.5, 0.5 + 2j, np.complex128(1j)])
@pytest.mark.parametrize(
    "function, instead", [(cmath.exp, np.exp), (cmath.phase, np.angle), (complex, lambda z: z + 1j * 0.0)]
)
def test_cmath_is_refused_and_both_ways_out_work(function, instead, z):
    error = refused(lambda x: function(x), gf.Tape().var(z))
    assert error.code == "UNSUPPORTED_OP" and "cmath" in error.hint
    expected = gf.Grad(lambda z: abs(function(z) + 1))(z)
    for way in instead, gf.Jit(lambda z: function(z)):
        assert_same(taped(lambda z: abs(way(z) + 1), z), expected)  # noqa: B023
