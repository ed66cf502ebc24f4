"""grad_check and debug_nans."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from tests.helpers.agreement import taped

X = np.random.default_rng(0).normal(size=(3, 4))


def test_grad_check_accepts_a_right_gradient_and_leaves_inputs_alone():
    def f(x, n, scale):
        x *= scale
        return np.sin(x) * n, {"total": np.sum(x), "count": n}

    x = X.copy()
    assert gf.grad_check(f, x, 2, 0.5)
    assert gf.grad_check(f, x.astype(np.float32), 2, 0.5)
    assert_array_equal(x, X)


def test_grad_check_names_the_worst_entry():
    weights = np.ones((3, 4))
    weights[2, 1] = 1.5
    wrong = gf.Custom(lambda x: 1.0 * x)
    wrong.pullback(lambda x, dy: weights * dy)
    report = gf.grad_check(lambda s, p: s * wrong(p["w"]), 2.0, {"w": X})
    assert not report
    assert report.entry == "argument 1['w'][2, 1]"
    assert_allclose([report.analytic, report.numeric, report.error], [3, 2, 1 / 3], rtol=1e-6)
    assert report.entry in str(report)
    assert gf.grad_check(wrong, X, tolerance=0.4)


@pytest.mark.parametrize("options", [{"eps": 0}, {"eps": -1e-3}, {"eps": np.nan}, {"tolerance": -1}])
def test_grad_check_refuses_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gf.grad_check(np.sin, 1.0, **options)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_grad_check_never_accepts_a_nan():
    assert not gf.grad_check(np.sqrt, np.array([1.0, -1.0, 2.0]))


def test_grad_check_copes_with_large_arguments():
    assert gf.grad_check(lambda x: x * x, np.array([1e7, -1e12]))
    assert gf.grad_check(np.sin, 1e4)
    assert not gf.grad_check(lambda x: x * gf.stop_gradient(x), 1e12)


def heron(a):
    guess = a
    while abs(guess * guess - a) > 1e-12:
        guess = (guess + a / guess) / 2
    return guess


def fall(height, interpolate):
    time = speed = 0.0
    while height > 0:
        speed += 0.002 * 9.81
        time, height = time + 0.002, height - 0.002 * speed
    return time + height / speed if interpolate else time


def test_grad_check_names_a_trip_count_that_changes():
    report = gf.grad_check(heron, 1.0)
    assert not report
    assert_allclose([report.analytic, report.numeric], [1, 0.5], rtol=1e-6)
    assert "while abs(guess * guess - a)" in report.explanation
    assert "gf.Implicit" in str(report)
    for mended in gf.grad_check(gf.Implicit(heron, lambda x, a: x * x - a), 1.0), gf.grad_check(heron, 4.0):
        assert mended
        assert mended.explanation == ""


def test_grad_check_warns_of_a_sawtooth_that_a_tiny_step_misses():
    tiny, wide, mended = (
        gf.grad_check(fall, 5.0, False),
        gf.grad_check(fall, 5.0, False, eps=0.1),
        gf.grad_check(fall, 5.0, True),
    )
    assert (bool(tiny), bool(wide), bool(mended), mended.explanation) == (True, False, True, "")
    for report in tiny, wide:
        assert "while height > 0" in report.explanation
        assert "interpolate" in report.explanation
    assert_allclose(mended.analytic, (2 * 9.81 * 5) ** -0.5, rtol=0.01)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x > 1 else 2 * x,
        lambda x: np.where(x > 1, x, 0.0),
        lambda x: np.floor(x),
        lambda x: x % 1,
        lambda x: x * int(x),
        lambda x: gf.relu(x - 1),
        lambda x: np.clip(x, 0, 1),
    ],
)
def test_grad_check_names_the_line_of_a_jump_or_a_kink(f):
    assert f"line {f.__code__.co_firstlineno}\n" in gf.grad_check(f, 1.0).explanation


def test_grad_check_does_not_blame_the_path_for_a_wrong_rule():
    wrong = gf.Custom(heron)
    wrong.pullback(lambda a, dy: dy)
    assert "custom rules" in gf.grad_check(wrong, 1.0).explanation


@pytest.mark.filterwarnings("ignore:invalid value")
def test_debug_nans_sees_a_nan_that_only_steers():
    def steered(x):
        root = np.sqrt(x)
        return 1.0 if root > 1 else 2.0

    with gf.debug_nans():
        assert gf.Jit(lambda x: np.where(np.isfinite(np.log(x)), 1.0, 2.0))(-1.0) == 2.0
        with pytest.raises(FloatingPointError, match="`sqrt` made a NaN in the value"):
            gf.Jit(steered)(-1.0)
        with pytest.raises(FloatingPointError, match="`log` made a NaN in the value"):
            gf.Jit(lambda x: np.log(x).astype(int))(X)


def fragile(x):
    guarded = np.where(x > 5, np.log(x - 5), 0.0)
    root = np.sqrt(x)
    return np.sum(root * root + guarded)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("f", [gf.Grad(fragile), gf.Jit(gf.Grad(fragile)), lambda x: taped(fragile, x)])
def test_debug_nans_names_the_line_and_the_pass(f):
    f(np.array([1.0, 2.0]))
    with gf.debug_nans():
        assert_allclose(f(np.array([1.0, 2.0]))[1], 1)
        assert np.isnan(f(np.array([1.0, np.nan]))[0])
        for entry, part in (-1.0, "value"), (0.0, "gradient"):
            with pytest.raises(FloatingPointError, match=f"NaN in the {part}") as caught:
                f(np.array([1.0, entry]))
            assert caught.value.location == (__file__, inspect.getsourcelines(fragile)[1] + 2)
    assert np.isnan(f(np.array([1.0, -1.0]))[0])
