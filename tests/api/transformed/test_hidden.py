"""A float that a differentiated argument holds outside its leaves is refused if it is read, and only then."""

import array
import logging
import math
import threading
from collections import ChainMap, UserDict, UserList, deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, engines, refusal, taped
from tests.helpers.optional import pd, scipy


class Layer:
    def __init__(self, a):
        self.a, self.name, self.depth = a, "layer", 3

    def __call__(self, x):
        return self.a * x  # here


class Slots:
    __slots__ = ("a",)

    def __init__(self, a):
        self.a = a


class Grid:
    def __init__(self, values, a):
        self.values, self.a = values, a


gf.tree.register(Grid, lambda x: ([x.values], ("step", x.a)), lambda c, parts: Grid(*parts, c[1]))


def looped():
    outer = SimpleNamespace(a=2.0)
    outer.inner = SimpleNamespace(outer=outer)
    return outer


# Each makes an object that holds 2.0, and reads that.
HOLDERS = {
    "object": (lambda: Layer(2.0), lambda h: h(1.0)),
    "slots": (lambda: Slots(np.array([2.0])), lambda h: h.a[0]),
    "namespace": (lambda: SimpleNamespace(a=[{"b": np.float32(2)}]), lambda h: h.a[0]["b"]),
    "vars": (lambda: SimpleNamespace(a=2.0), lambda h: sum(vars(h).values())),
    "math": (lambda: SimpleNamespace(a=4.0), lambda h: math.sqrt(h.a)),
    "deque": (lambda: deque([2.0], 3), lambda h: h[0]),
    "set": (lambda: {2.0}, sum),
    "frozenset": (lambda: frozenset([2.0]), max),
    "UserDict": (lambda: UserDict(a=2.0), lambda h: h["a"]),
    "UserList": (lambda: UserList([2.0]), lambda h: h[0]),
    "ChainMap": (lambda: ChainMap({"a": 2.0}), lambda h: h.get("a", 0.0)),
    "mapping proxy": (lambda: MappingProxyType({"a": 2.0}), lambda h: h["a"]),
    "dict view": (lambda: {"a": 2.0}.values(), sum),
    "array.array": (lambda: array.array("d", [2.0]), lambda h: h[0]),
    "context": (lambda: Grid(None, 2.0), lambda h: h.a),
    "cycle": (looped, lambda h: h.inner.outer.a),
    "complex": (lambda: SimpleNamespace(a=2j), lambda h: h.a.imag),
    "records": (lambda: SimpleNamespace(a=np.array([(2.0,)], [("x", float)])), lambda h: h.a["x"][0]),
    "objects": (lambda: SimpleNamespace(a=np.array([2.0, None])), lambda h: h.a[0]),
    "polynomial": (lambda: np.polynomial.Polynomial([2.0]), lambda h: h(1.0)),
    "spline": (lambda: scipy.interpolate.CubicSpline([0, 1], [2, 2]), lambda h: h(0.5)),
    "sparse": (lambda: SimpleNamespace(a=scipy.sparse.csr_array([[2.0]])), lambda h: h.a.toarray()[0, 0]),
    "table": (lambda: SimpleNamespace(a=pd.DataFrame({"x": [2.0]})), lambda h: np.asarray(h.a)[0, 0]),
}
holders = pytest.mark.parametrize(("make", "read"), HOLDERS.values(), ids=HOLDERS)
TRANSFORMS = [gf.Grad, gf.GradAll, gf.Vjp, gf.Jacobian, gf.Hessian, lambda f: gf.Jit(gf.Grad(gf.Jit(f)))]


@holders
def test_a_hidden_float_that_is_read_is_refused_and_the_hint_works(make, read):
    params = {"w": 3.0, "held": make()}
    with pytest.raises(gf.TransformError, match=r"NOT_DIFFERENTIABLE.*argument 0\['held'\]") as caught:
        gf.Grad(lambda p: p["w"] * read(p["held"]))(params)
    assert "another argument" in caught.value.hint
    assert gf.Grad(lambda p, held: p["w"] * read(held))({"w": 3.0}, make()) == (6.0, {"w": 2.0})
    with pytest.raises((gf.TransformError, TypeError)):
        taped(lambda p: p["w"] * read(p["held"]), params)


@holders
def test_a_hidden_float_that_is_not_read_is_left_alone(make, read):
    held = make()
    for gradient in (lambda f, x: gf.Grad(f)(x), taped):
        _, grads = gradient(
            lambda p: p["w"] * read(held), {"w": 3.0, "held": held}
        )  # it has it by another way
        assert grads["w"] == 2.0 and (grads["held"] is None or isinstance(held, Grid))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_refusal_names_the_float_and_the_line(transform):
    params = {"w": 3.0, "layers": [Layer(1.0), Layer(2.0)]}
    error = refusal("NOT_DIFFERENTIABLE", lambda p: p["layers"][1](p["w"]), params, transform=transform)
    assert "argument 0['layers'][1].a," in str(error)
    assert error.location.excerpt().endswith("# here")


def test_a_tangent_for_a_hidden_float_is_not_dropped():
    pushed, params = gf.Jvp(lambda p: p["layer"](p["w"])), {"w": 3.0, "layer": Layer(2.0)}
    assert pushed((params,), ({"w": 1.0, "layer": None},)) == (6.0, 2.0)
    refusal("NOT_DIFFERENTIABLE", pushed, (params,), (params,), transform=lambda f: f)


def test_a_traced_float_is_hidden_as_a_plain_one_is():
    def f(x):
        return gf.Grad(lambda p: p[0] * p[1].a)((x, SimpleNamespace(a=x))).grads[0]

    refusal("NOT_DIFFERENTIABLE", f, 1.0, transform=gf.Jit)


def test_an_int_that_becomes_a_float_is_noticed():
    layer, gradient = Layer(2), gf.Jit(gf.Grad(lambda p: p[1](p[0])))
    assert gradient((1.0, layer)) == (2.0, (2.0, None))
    layer.a = 2.0
    refusal("NOT_DIFFERENTIABLE", gradient, (1.0, layer), transform=lambda f: f)


@engines
def test_reading_what_has_no_slope_is_allowed(run):
    def f(p):
        w, layer = p["w"], p["layer"]
        layer.log.debug("at %s", layer.name)
        for _ in range(layer.depth):
            w = p["act"](w) * len(layer.table) * layer.table.shape[0]
        if layer.a > 0 and layer.name == "layer":
            w = w * gf.stop_gradient(layer.a)
        return p["shift"](w), layer.a

    layer = Layer(2.0)
    layer.table, layer.log, layer.lock = np.ones(1), logging.getLogger("layer"), threading.Lock()
    params = {"w": 1.0, "layer": layer, "act": partial(np.multiply, 2.0), "shift": lambda x, by=0.5: x + by}
    assert run(gf.Grad(f, aux=True))(params) == ((16.5, 2.0), dict.fromkeys(params) | {"w": 16.0})


def test_the_function_changes_the_objects_of_an_enclosing_call_once():
    def f(x):
        calls = []

        def inner(p):
            calls.append(1)
            return p[0] ** 2

        return gf.Grad(inner)((x, Layer(2.0))).grads[0] * len(calls)

    assert gf.Jit(f)(3.0) == 6.0


def test_the_other_ways_out():
    def f(p):
        return p[0] * p[1].a

    record, marked, registered = (type("Holder", (), {"__annotations__": {"a": float}}) for _ in range(3))
    gf.tree.register(dataclass(registered), lambda x: ([x.a], None), lambda _, parts: registered(*parts))
    for cls in (dataclass(record), registered):
        assert gf.Grad(f)((3.0, cls(2.0))).grads[1].a == 3.0
    assert gf.Grad(f)((3.0, gf.nondifferentiable(dataclass(marked))(2.0))).grads == (2.0, None)


def test_an_argument_that_is_no_tree_is_not_differentiated_by_vjp_or_checked():
    assert gf.Vjp(lambda x, layer: layer(x))(3.0, Layer(2.0))[1](1.0) == (2.0, None)
    assert gf.grad_check(lambda x, layer: layer(x), 3.0, Layer(2.0))


both = pytest.mark.parametrize("run", [Interpreted, gf.Jit], ids=["interpreted", "native"])


class Scaler:
    def __init__(self):
        self.k = 2.0

    def scaled(self, w):
        return w * self.k

    def squared(self, w):
        return w * w

    compiled = gf.Jit(scaled)


SCALER = Scaler()
RATES = {SCALER: 3.0}


@both
@pytest.mark.parametrize(
    "is_known",
    [
        lambda c: c is SCALER,
        lambda c: c == SCALER,
        lambda c: c in [SCALER],
        lambda c: [c] == [SCALER],
        lambda c: c in RATES,
        lambda c: c in {SCALER},
        lambda c: RATES[c],
        lambda c: RATES.get(c),
        lambda c: {(SCALER, 1): True}.get((c, 1)),
        lambda c: id(c) == id(SCALER),
        lambda c: [SCALER].count(c),
    ],
)
def test_an_object_with_a_hidden_float_keeps_its_identity(run, is_known):
    params = {"w": 3.0, "c": SCALER}
    unread = gf.Grad(lambda p: p["w"] * (5.0 if is_known(p["c"]) else p["c"].k))
    assert run(unread)(params).grads == {"w": 5.0, "c": None}
    read = gf.Grad(lambda p: p["w"] * (p["c"].k if is_known(p["c"]) else 5.0))
    refusal("NOT_DIFFERENTIABLE", read, params, transform=run)


@both
def test_a_bound_method_may_hide_a_float(run):
    gradient = gf.Grad(lambda p: p["f"](p["w"]))
    assert run(gradient)({"w": 3.0, "f": SCALER.squared}).grads["w"] == 6.0
    for method in (SCALER.scaled, SCALER.compiled, np.array(2.0).dot):
        refusal("NOT_DIFFERENTIABLE", gradient, {"w": 3.0, "f": method}, transform=run)
    chosen = gf.Grad(lambda p: p["f"](p["w"]) if p["f"] == SCALER.scaled else p["w"])
    refusal("NOT_DIFFERENTIABLE", chosen, {"w": 3.0, "f": SCALER.scaled}, transform=run)
    named = gf.Grad(lambda p: p["w"] * {SCALER.scaled: 2.0}[p["f"]] * len(p["f"].__name__))
    assert run(named)({"w": 3.0, "f": SCALER.scaled}).grads["w"] == 12.0


def test_a_closure_over_the_tree_itself_is_as_a_bound_method():
    @dataclass
    class Model:
        w: np.ndarray
        power: int = 2

        def __post_init__(self):
            self.penalty = lambda: (self.w**2).sum()
            self.raised = lambda x: x**self.power

    model = Model(np.array([1.0, 2.0]))
    with pytest.raises(gf.TransformError, match=r"penalty's self\.w, which would get no gradient"):
        gf.Grad(lambda m: m.penalty())(model)
    assert gf.Grad(lambda m: m.raised(m.w).sum())(model).grads.w.tolist() == [2, 4]
