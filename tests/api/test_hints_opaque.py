"""The hints for custom rules, opaque calls and solvers work when followed. See `test_hints.py`."""

import ctypes
import importlib
import sys
from functools import partial

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.runtime.cpython import c_library
from tests.helpers.agreement import taped
from tests.helpers.hints import (
    ONES,
    SQUARE,
    Box,
    Record,
    X,
    add_call,
    assert_close,
    assert_same,
    check_call,
    doubled,
    hint_of,
    opaque,
    pasted,
    product,
    refusal_at,
    registrations,  # noqa: F401
    ruled,
    square,
    summed,
)
from tests.helpers.optional import scipy
from tests.helpers.solvers import opaque_brentq

CALLS = []
call = partial(add_call, CALLS)


def slope(solve=np.sqrt, residual=lambda x, a: x * x - a):
    return gf.Grad(gf.Implicit(solve, residual))(4.0)


# fmt: off
call("NOT_SPECIALIZABLE", "result_like=lambda x: x", X * X,
     lambda: gf.Custom(np.square, result_like=X), lambda: opaque(np.square, X, like=lambda x: x))
call("BAD_CUSTOM_RULE", "as a decorator on a def", SQUARE,
     lambda: ruled(square, 2 * X), lambda: gf.Grad(ruled(square))(X))
call("BAD_CUSTOM_RULE", "wrap the dataclass", (1, 2 * X), lambda: gf.Custom(Record.__init__),
     lambda: gf.Grad(lambda x: ruled(Record, lambda a, dy: 2 * a * dy.a)(x).a.sum())(X))
call("BAD_CUSTOM_RULE", "mend `result_like`", square(X),
     lambda: opaque(square, X), lambda: opaque(square, X, like=lambda x: x[0]))
call("SIDE_EFFECT", "have it change a .copy()", 2 * X,
     lambda: opaque(doubled, X), lambda: opaque(lambda x: doubled(x.copy()), X))
call("SIDE_EFFECT", "change a .copy() and return it", (2, 2 * X),
     lambda: gf.Grad(ruled(lambda x: doubled(x).sum()))(X.copy()),
     lambda: gf.Grad(ruled(lambda x: doubled(x.copy()).sum()))(X))
weighted = ruled(lambda x, *, y: x @ y, lambda x, dz, *, y: y * dz)
call("BAD_CUSTOM_RULE", "gf.stop_gradient before the call", (square(X), X),
     lambda: gf.Grad(lambda y: weighted(X, y=y))(X),
     lambda: gf.Grad(lambda y: ruled(product, lambda x, y, dz: (y * dz, x * dz))(X, y))(X),
     lambda: gf.Grad(lambda y: weighted(y, y=gf.stop_gradient(y)))(X))
call("BAD_CUSTOM_RULE", "or in a tree", SQUARE,
     *(partial(taped, lambda x, c=cls: ruled(lambda p: square(p.a), lambda p, d: c(2 * p.a * d))(c(x)), X)
       for cls in (Box, Record)))

for code, phrase, *programs in [
    ("BAD_CUSTOM_RULE", "a parameter for the root", lambda: slope(residual=lambda x: x * x - 4), slope),
    ("NOT_DIFFERENTIABLE", "of the two sides", lambda: slope(residual=lambda x, a: x * x == a), slope),
    ("SHAPE_MISMATCH", "one equation for each", lambda: slope(residual=lambda x, a: (x * x, a)), slope,
     lambda: slope(residual=lambda x, a: gf.Grad(lambda x, a: x**3 / 3 - a * x)(x, a).grads)),
    ("NOT_DIFFERENTIABLE", "return `.x`",
     lambda: slope(lambda a: scipy.optimize.root(lambda x: x * x - a, 1.0)),
     lambda: slope(lambda a: scipy.optimize.root(lambda x: x * x - a, 1.0).x[0])),
]:
    call(code, phrase, (2, 0.25), *programs)
# fmt: on


@call("SIDE_EFFECT", "change a .copy() instead", 2 * X)
def _(way):
    return gf.Jit(gf.Implicit(lambda a: doubled(a.copy() if way else a), lambda x, a: x - 2 * a))(X.copy())


@call("NOT_SPECIALIZABLE", "mend that, or declare it", 2, count=2)
def _(way):
    def solve(a):
        return np.array([opaque_brentq(lambda x: x * x - abs(a) if way == 1 else x * x - a, 0, 9)])

    declared = gf.Custom(solve, result_like=lambda a: np.zeros(1))
    root = gf.Implicit(declared if way == 2 else solve, lambda x, a: x @ x - a)
    return gf.Jit(lambda a: root(a)[0] if a > 0 else root(-a)[0] + 0 * root(a)[0])(np.float64(4))


@call("BAD_CUSTOM_RULE", "one shape for arguments of one shape", (2, 3))
def _(way):
    def solve(a):
        return np.full(1 if way or a < 5 else 2, opaque_brentq(lambda x: x * x - a, 0, 9))

    solver = gf.Jit(gf.Implicit(solve, lambda x, a: x * x - a))
    return solver(np.float64(4)), solver(np.float64(9))


@call("SIDE_EFFECT", "give this call its own copy", X, count=2)
def _(way):
    def f(x):
        box = (Record if way == 1 else Box)(1.0)
        y = gf.Custom(lambda x, p: x * p.a, result_like=lambda x, p: x)(x, Box(box.a) if way == 2 else box)
        box.a = 2.0
        return y

    return gf.Jit(f)(X)


@call("SIDE_EFFECT", "return the new value instead", 2)
def _(way):
    def f(a):
        seen = []

        def solve(a):
            if not way:
                seen.append(a)
            return opaque_brentq(lambda x: x * x - a, 0, 9)

        return gf.Implicit(solve, lambda x, a: x * x - a)(a)

    return gf.Jit(f)(np.float64(4))


@pytest.mark.parametrize(("code", "phrase", "expected", "programs"), CALLS)
def test_a_mended_call_gives_what_was_meant(code, phrase, expected, programs):
    check_call(code, phrase, expected, programs)


PARABOLA = scipy.interpolate.BPoly([[0.0], [0.0], [1.0]], [0, 1])
SINE = c_library()["sin"]
SINE.restype, SINE.argtypes = ctypes.c_double, [ctypes.c_double]
OPAQUE = [  # each with what fills the blanks of its hint
    (lambda x: scipy.special.ellip_harm(5, 8, 1, 1, x), "s", "return None, None, None, None, dy"),
    (
        lambda x: np.i0(x),
        "x",
        "c = np.cos(np.c_[:32] * np.pi / 16); return (c * np.exp(c * x)).mean(0) * dy,",
    ),
    (lambda x: PARABOLA(x), "x", "return None, 2 * x * dy"),
    (lambda x: scipy.stats.tmean(x, axis=None), "0.0", "return np.ones_like(a) * dy / a.size,"),
    (lambda x: SINE(x[0]), "0.0", "return np.cos(x0) * dy,"),
]


@pytest.mark.parametrize(("f", "like", "rule"), OPAQUE)
def test_an_opaque_call_is_traced_once_its_hint_is_pasted(f, like, rule):
    hint = refusal_at(f).hint
    assert "nondifferentiable" not in hint  # the call would be as opaque as before
    pasted(hint, like, rule, numpy=np, scipy=scipy, sin=SINE, PARABOLA=PARABOLA)
    assert_same(f, f)


def test_a_ctypes_function_is_transformed_through_a_custom():
    assert "with `result_like`" in hint_of("NOT_SPECIALIZABLE", lambda: gf.Grad(SINE))
    sine = ruled(SINE, lambda x, dy: np.cos(x) * dy, result_like=lambda x: x)
    assert_close(gf.Grad(sine)(2.0), (np.sin(2), np.cos(2)))


SOLVERS = [
    (
        lambda x: scipy.integrate.tanhsinh(lambda t: t * x[0], 0, 2).integral[()],
        "scipy.integrate's `tanhsinh`",
    ),
    (
        lambda x: scipy.optimize.direct(lambda t: t[0] ** 2 + 2 * x[0], [(-1, 1)]).fun,
        "scipy.optimize's `direct`",
    ),
]


@pytest.mark.parametrize(("f", "culprit"), SOLVERS)
def test_a_solver_that_calls_back_is_blamed_and_can_be_wrapped(f, culprit):
    error = refusal_at(f)
    assert culprit in error.message
    assert_same(pasted(error.hint, "x[0]", "return f(x)", "return dy * np.array([2.0, 0, 0]),", f=f).solve, f)


PACKAGE = """def distinct(x):
    return sum({y: y * y for y in x}.values())

class Mesh:
    def scale(self, x):
        return x[2]
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed")
    del sys.modules["installed"]


def test_the_advice_for_an_installed_class_makes_its_results_constant(installed):
    def f(x):
        return square(x) * installed.Mesh().scale(x)

    (boundary,) = gf.porting_hints(f, X)
    pasted(boundary.advice.partition("no differentiable data")[2], installed=installed)
    assert_close(gf.Grad(f)(X), (f(X), 4 * X))


def test_an_error_in_an_installed_package_is_the_callers_and_its_hint_can_be_pasted(installed):
    error = refusal_at(f := lambda x: installed.distinct(x))
    assert error.code == "UNSUPPORTED_OP" and "installed.py:2" in error.message
    pasted(error.hint, "x[0]", "return 2 * x * dy,", installed=installed)
    assert_same(f, f)


def test_the_forms_of_rules_can_be_pasted():
    def cube(x):
        return x**3

    opaque_cube, wrong = gf.Custom(cube, result_like=lambda x: x), ruled(cube, lambda x: x)
    for code, custom in ("NOT_DIFFERENTIABLE", opaque_cube), ("BAD_CUSTOM_RULE", wrong):
        pasted(hint_of(code, gf.Grad(summed(custom)), X), "return 3 * x**2 * dy,", cube=custom)
        assert_same(custom, cube)
    clipped = ruled(cube, lambda x, dy: np.clip(3 * x**2 * dy, -99, 99))
    hint = hint_of("BAD_CUSTOM_RULE", lambda: gf.Jvp(clipped)((X,), (ONES,)))
    pasted(hint, "return x**3, 3 * x**2 * dx", cube=clipped)
    assert_close(gf.Jvp(clipped)((X,), (ONES,)), (X**3, 3 * X**2))


def test_the_form_of_a_rule_takes_no_name_twice():
    def step(y, dy):
        return y + dy

    custom = gf.Custom(step, result_like=lambda y, dy: y)
    hint = hint_of("NOT_DIFFERENTIABLE", gf.Grad(custom), 1.0, 2.0)
    pasted(hint, "return dout, dout", step=custom)
    assert gf.Grad(custom)(1.0, 2.0) == (3, 1)
