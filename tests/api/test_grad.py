"""Grad and GradAll."""

import collections
import dataclasses

import numpy as np

import gradfuse as gf
from tests.helpers.agreement import assert_same, engines

X = np.array([1.0, 2.0, 3.0])


def cubic(x, y=2.0, *, scale=1.0):
    return scale * x**3 * y


@engines
def test_which_arguments_are_differentiated(run):
    assert run(gf.Grad(cubic))(2.0) == (16.0, 24.0)
    assert run(gf.Grad[1](cubic))(2.0) == (16.0, 8.0)
    assert run(gf.Grad[1, 0](cubic))(y=1.0, x=2.0, scale=3.0) == (24.0, (24.0, 36.0))
    assert run(gf.GradAll(cubic))(2.0, 1.0) == (8.0, (12.0, 8.0))
    assert run(gf.GradAll[1](cubic))(2.0, 1) == (8.0, (12.0,))


@engines
def test_aux_and_higher_orders(run):
    assert run(gf.Grad(lambda x: (x * x, {"twice": 2 * x}), aux=True))(3.0) == ((9.0, {"twice": 6.0}), 6.0)
    assert run(gf.Grad(gf.Grad(gf.Jit(gf.Grad(cubic)))))(2.0) == (24.0, 12.0)


Point = collections.namedtuple("Point", "x n")


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    name: str


@engines
def test_a_gradient_has_its_arguments_structure(run):
    params = {"layers": [Layer(X.astype(np.float32), "first")], "at": Point(2.0, 3)}
    grads = run(gf.Grad(lambda p: np.sum(p["layers"][0].w) * p["at"].x * p["at"].n))(params).grads
    assert grads["at"] == Point(18.0, None) and type(grads["at"].x) is float
    assert grads["layers"][0].name is None
    assert_same(grads["layers"][0].w, np.full(3, 6, np.float32))
