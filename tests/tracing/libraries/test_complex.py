"""Every row of the function table, on complex arguments."""

import inspect
import warnings

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.calculus import check, check_values
from tests.programs.function_inputs import arguments
from tests.programs.function_rows import RAGGED, ROWS, label, outputs
from tests.tracing.libraries.test_functions import assert_same

STEP = 1e-6
# NumPy or SciPy takes complex values in these, and gradfuse refuses them.
REAL_ONLY = {"erf", "ndtr", "gamma", "psi", "xlogy", "xlog1py", "logsumexp", "at", "relu"}


def complex_arguments(row, dtype, seed=0):
    def joined(name, x, y):
        if x.dtype.kind != "f" or name == "r":
            return x
        return np.asarray(x + 0.5j * (y - y.T + np.triu(y) - np.triu(y).T if name == "S" else y), dtype)

    first, second = (arguments(row, "plain", np.finfo(dtype).dtype, seed + k) for k in (0, 7))
    return list(map(joined, inspect.signature(row).parameters, first, second))


def check_derivatives_and_batching(row, args):
    rng, other = np.random.default_rng(0), complex_arguments(row, np.complex128, 1)
    moved = [k for k, x in enumerate(args) if x.dtype.kind == "c"]
    directions = [rng.normal(size=args[k].shape) + 1j * rng.normal(size=args[k].shape) for k in moved]

    def loss(*given):
        total, whole = np.float64(0), [dict(zip(moved, given)).get(k, x) for k, x in enumerate(args)]
        for y in outputs(row, whole):
            if np.result_type(y).kind in "fc":
                y = np.where(np.isfinite(y), y, 0)
                weights = np.exp(1j * np.arange(1, 1 + np.size(y))).reshape(np.shape(y))
                total = total + np.sum(np.real(weights * y * (1 + np.conj(y) / 8)))
        return total

    def slope(*given):
        gradients = gf.Grad[tuple(range(len(moved)))](loss)(*given).grads
        return sum(np.sum(np.real(np.conj(g) * d)) for g, d in zip(gradients, directions))

    def everything(point, batch):
        mapped = [] if row in RAGGED else gf.Vmap(lambda *one: outputs(row, one))(*batch)
        return *gf.Jvp(slope)(point, directions), gf.Jvp(loss)(point, directions).tangent, mapped

    point, batch = [args[k] for k in moved], [np.stack(pair) for pair in zip(args, other)]
    compiled = gf.Jit(everything)
    first, second, forwards, mapped = compiled(point, batch)
    looped = (
        [] if row in RAGGED else [np.stack(pair) for pair in zip(outputs(row, args), outputs(row, other))]
    )
    assert_same(mapped, looped, 1e-10, "Vmap")
    ahead, behind = ([np.asarray(x + step * d) for x, d in zip(point, directions)] for step in (STEP, -STEP))
    for ours, f in (first, loss), (forwards, loss), (second, lambda *at: compiled(list(at), batch)[0]):
        np.testing.assert_allclose(ours, (f(*ahead) - f(*behind)) / (2 * STEP), 1e-5, 1e-5, equal_nan=False)


@pytest.mark.parametrize("row", ROWS, ids=label)
@pytest.mark.sweep
def test_row(row, restore_settings):
    gf.configure(cache=False)
    args, singles = (complex_arguments(row, dtype) for dtype in (np.complex128, np.complex64))
    if all(x.dtype.kind != "c" for x in args):
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = outputs(row, args)
        except (TypeError, ValueError):
            with pytest.raises((TypeError, ValueError, gf.TransformError)):
                gf.NoGrad(outputs)(row, args)
            return
        try:
            assert_same(gf.NoGrad(outputs)(row, args), expected, 1e-10, "complex128")
            assert_same(gf.NoGrad(outputs)(row, singles), outputs(row, singles), 1e-4, "complex64")
            check_derivatives_and_batching(row, args)
        except gf.TransformError as error:  # perhaps only of the derivative, as values can be specialised on
            assert error.code == "UNSUPPORTED_OP" and REAL_ONLY & set(label(row).split("-")), error


@pytest.mark.parametrize("name", ["sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"])
def test_emath_is_refused_only_where_a_real_argument_gives_a_complex_result(name):
    function, x = getattr(np.emath, name), np.array([0.3, 0.6])
    check(lambda x: (function(x), function(x[0]), function(x - 2 + 0.5j)), x, order=1)
    check_values(lambda x: function(x + 0j), x - 2)
    with pytest.raises(gf.TransformError, match="add 0j"):
        gf.Jit(lambda x: function(x))(x - [0, 2])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_arctanh_beside_its_poles_and_at_infinity(dtype):
    limits = np.finfo(dtype)
    gaps = [0, limits.smallest_normal, limits.smallest_normal**0.55, 2.0**-40, 1e-9]
    far = [complex(np.inf, 0), complex(-1, np.inf), complex(-np.inf, -np.inf)]
    z = np.array([*(complex(sign, gap) for gap in gaps for sign in (1, -1)), *far], dtype)
    with np.errstate(divide="ignore"):
        for f, x in (np.arctanh, z), (np.arctan, (z.imag + 0j).astype(dtype)[2:-2] + 1j), (np.arctan, z[-3:]):
            ours, theirs = gf.Jit(lambda x, f=f: f(x))(x), f(x)
            np.testing.assert_allclose(ours, theirs, rtol=8 * limits.eps)


@pytest.mark.parametrize("name", ["fht", "ifht"])
@pytest.mark.parametrize(("n", "bias"), [(8, 0.0), (9, 0.3)])
def test_hankel_transforms(name, n, bias):
    function = getattr(pytest.importorskip("scipy.fft"), name)
    x = np.random.default_rng(0).normal(size=(2, n))
    check(lambda x: function(x, 0.2, 0.5, offset=0.1, bias=bias), x)
    single = x.astype(np.float32), 0.2, 0.5, 0.0, bias
    assert gf.Jit(lambda x: function(x, *single[1:]))(single[0]).dtype == function(*single).dtype


@pytest.mark.parametrize("name", ["exp", "sign", "tan", "tanh", "arctan", "arctanh", "sqrt", "log", "power"])
def test_a_result_is_finite_where_numpys_is(name):
    parts = [0.0, 1.5, -1.5, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts])
    args = (z, np.zeros_like(z)) if name == "power" else (z,)
    with np.errstate(all="ignore"):
        ours, theirs = gf.Jit(lambda *args: getattr(np, name)(*args))(*args), getattr(np, name)(*args)
    assert (np.isfinite(ours) == np.isfinite(theirs)).all()
    np.testing.assert_allclose(ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)], rtol=2e-15)
