"""NoGrad, stop_gradient and relu."""

import collections
import types

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, assert_same, engines, refused, taped

X = np.array([1.0, 2.0, 3.0])


@engines
def test_no_gradient_flows_through_nograd(run):
    step = gf.Grad(gf.relu)
    assert run(gf.Grad(lambda x: x * gf.NoGrad(lambda v: step(v).grads * v)(x)))(3.0) == (9.0, 3.0)
    assert run(gf.Grad(lambda x: x * gf.stop_gradient({"a": x})["a"]))(3.0) == (9.0, 3.0)


@pytest.mark.parametrize("stop", [gf.stop_gradient, gf.NoGrad(lambda x: x)])
@pytest.mark.parametrize(
    "hide", [lambda x: types.SimpleNamespace(a=[x]), lambda x: collections.UserDict(a=x)]
)
def test_a_gradient_does_not_slip_through_an_object_that_is_no_tree(stop, hide):
    assert refused(gf.Grad(lambda x: stop([x, hide(x)])[0]), 3.0).code == "UNSUPPORTED_TYPE"
    assert gf.Grad(lambda x: x * stop([x, hide(2.0)])[0])(3.0) == (9.0, 3.0)


def test_a_stopped_array_is_a_copy_traced_or_not():
    def change(x):
        before = gf.stop_gradient(x)
        x *= 3
        return x - before

    assert_agrees(change, (X,))
    assert_same(taped(change, X), (2 * X, np.full(3, 3.0)))


def test_relu_of_booleans_and_of_a_tapes_object_array():
    assert_agrees(gf.relu, (X > 1,))
    assert_same(taped(lambda x: gf.relu(np.array([x[0] - 1, x[1]])), X)[1], np.array([0.0, 1, 0]))
