"""Bringing libraries along: registered rules, constant classes and porting hints."""

import importlib.util
import inspect
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradfuse as gf
from gradfuse.tracing.core import boundaries
from tests.helpers.agreement import engines, refused
from tests.helpers.optional import scipy

X = np.array([0.3, 1.2, 2.5])


@pytest.fixture(autouse=True)
def no_lasting_registrations():
    yield
    boundaries.REPLACEMENTS.clear()


def test_a_bound_method_can_be_registered():
    cdf = gf.Custom(scipy.stats.norm.cdf, result_like=lambda x: x).register()
    cdf.pullback(lambda x, dy: dy * np.exp(-x * x / 2) / np.sqrt(2 * np.pi))
    assert_allclose(gf.Grad(lambda x: scipy.stats.norm.cdf(x))(0.3).grads, scipy.stats.norm.pdf(0.3))


def bessel_energy(x):
    return np.sum(np.i0(x) ** 2) + np.sum(scipy.special.ellip_harm(5, 8, 1, 1, x))


@engines
def test_registering_reaches_existing_call_sites(run):
    def f(x):
        return np.sum(scipy.special.kolmogorov(x))

    assert "no derivative" in refused(run(gf.Grad(f)), X).message
    custom = gf.Custom(scipy.special.kolmogorov, result_like=lambda x: x).register()
    custom.pullback(lambda x, dy: -scipy.special.j1(x) * dy)  # any rule will do
    assert_allclose(run(gf.Grad(f))(X).grads, -scipy.special.j1(X))
    tape = gf.Tape()
    x = tape.var(X)
    tape.backward(f(x))
    assert_allclose(tape.grad(x), -scipy.special.j1(X))


def test_porting_hints_list_every_opaque_call_with_the_hint_of_the_error():
    hints = gf.porting_hints(bessel_energy, X)
    assert [(hint.function.rpartition(".")[2], hint.opaque) for hint in hints] == [
        ("i0", True),
        ("ellip_harm", True),
    ]
    assert hints.error is None
    assert hints[0].location.line == inspect.getsourcelines(bessel_energy)[1] + 1
    assert hints[0].advice in refused(gf.Grad(bessel_energy), X).hint
    assert not gf.porting_hints(lambda x: np.sum(np.sin(x)), X)


@gf.nondifferentiable
@dataclass
class Grid:
    spacing: float

    def scaled(self, x):
        return self.spacing * x

    @property
    def area(self):
        return self.spacing**2


@engines
def test_a_nondifferentiable_class_is_constant(run):
    def f(params):
        x, grid = params
        return x * grid.spacing + grid.scaled(x) + x * Grid(x).area + Grid(x).spacing

    assert run(gf.Grad(f))((3.0, Grid(0.5))) == (33.0, (9.5, None))
    assert Grid(2.0).scaled(3.0) == 6.0


LIBRARY = """
import hashlib
import numpy as np

def smooth(x, width):
    return np.tanh(x / width)

class Table:
    def size(self):
        return 2.0

def digest(x):
    return x * hashlib.md5(np.asarray(x).tobytes()).digest()[0]
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "site-packages" / "outside.py"
    path.parent.mkdir()
    path.write_text(LIBRARY)
    spec = importlib.util.spec_from_file_location("outside", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_porting_hints_show_where_tracing_enters_a_library_and_change_nothing(library):
    def f(x):
        return np.sum(library.smooth(x, 2.0)) * library.Table().size()

    before = gf.Grad(f).ir(X)
    function, method = gf.porting_hints(f, X)
    assert (function.function, function.opaque, function.location.file) == ("outside.smooth", False, __file__)
    assert "def _(x, width, dy)" in function.advice
    assert "gf.nondifferentiable(outside.Table)" in method.advice
    assert gf.Grad(f).ir(X) == before


def test_an_error_inside_a_library_is_placed_at_the_call_with_the_way_out(library):
    error = refused(gf.Grad(lambda x: np.sum(library.digest(x))), X)
    assert "outside.py" in str(error)
    assert "gf.Custom(outside.digest, result_like=lambda x: ...)" in error.hint


def test_registering_a_library_function_replaces_what_was_compiled(library):
    table = library.Table()
    f = gf.Jit(gf.Grad(lambda x: library.smooth(x, 2.0) * table.size()))
    assert f(0.0).grads == f(0.0).grads == 1
    gf.Custom(library.smooth).register().pullback(lambda x, width, dy: (7 * dy, None))
    assert f(0.0).grads == 14


def test_the_hint_for_a_callable_object_can_be_followed():
    spline = scipy.interpolate.BPoly([[1.0], [2.0], [0.0], [1.0]], [0, 3])

    def total(x):
        return np.sum(spline(x))

    assert ".__call__, result_like=lambda self, x:" in gf.porting_hints(total, X)[0].advice
    custom = gf.Custom(type(spline).__call__, result_like=lambda self, x, *order: x).register()
    custom.pullback(lambda self, x, dy: (None, custom(self, x, 1) * dy))
    assert_allclose(gf.Jit(gf.Grad(total))(X).grads, spline(X, 1))


def test_a_solver_whose_callback_reads_traced_values_is_a_boundary():
    def root(a):
        return scipy.optimize.direct(lambda r: (r[0] ** 3 - a) ** 2, [(0, 5)]).x[0]

    (hint,) = gf.porting_hints(root, 8.0)
    assert "scipy.optimize.direct" in hint.advice
    assert hint.advice in refused(gf.Grad(root), 8.0).hint
