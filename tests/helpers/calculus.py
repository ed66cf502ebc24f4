"""Holding a function to its plain self and to calculus, under every transform."""

import copy
import warnings

import numpy as np

import gradfuse as gf
from tests.helpers.agreement import interpreted


def assert_same(actual, expected, rtol=1e-9, atol=1e-12):
    """In structure, shapes, dtypes and values."""
    ours, theirs = gf.tree.leaves(actual), gf.tree.leaves(expected)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs):
        assert (np.shape(a), np.result_type(a)) == (np.shape(b), np.result_type(b))
        np.testing.assert_allclose(a, b, rtol, atol)


def check_values(f, *args, rtol=1e-9, atol=1e-12):
    """The interpreter and native code give what the plain function does."""
    with warnings.catch_warnings(action="ignore"):
        expected, compiled = f(*copy.deepcopy(args)), gf.Jit(f)
        assert_same(interpreted(compiled, *copy.deepcopy(args)), expected, rtol, atol)
        assert_same(compiled(*copy.deepcopy(args)), expected, rtol, atol)


def check(f, *args, rtol=1e-9, atol=1e-12, slopes=1e-6, step=1e-5, order=2):
    """Values, both modes, second derivatives and batching. All arguments are floats, or arrays of them.

    `slopes` is the relative tolerance against central differences of the plain function, with this `step`.
    """
    check_values(f, *args, rtol=rtol, atol=atol)
    rng = np.random.default_rng(0)
    weights = [_like(rng, y) for y in gf.tree.leaves(f(*copy.deepcopy(args)))]

    def loss(xs):
        return sum(np.sum(np.real(w * y)) for w, y in zip(weights, gf.tree.leaves(f(*xs))))

    def moved(by):
        return tuple(x + by * d for x, d in zip(args, direction))

    def difference(g):
        points = [np.array(g(moved(k * step))) for k in (-2, -1, 1, 2)]
        return (points[0] - 8 * points[1] + 8 * points[2] - points[3]) / (12 * step)

    direction = tuple(_like(rng, x) for x in args)
    gradient = gf.Jit(gf.Grad(loss))
    terms = _flat(gradient(args).grads).conj() * _flat(direction)
    scale = np.linalg.norm(terms)
    assert scale > 0, "the function does not depend on its arguments here"
    np.testing.assert_allclose(terms.real.sum(), difference(loss), slopes, slopes * scale)
    np.testing.assert_allclose(
        gf.Jvp(loss)((args,), (direction,)).tangent, terms.real.sum(), slopes, slopes * scale
    )
    if order > 1:
        curvature = _flat(gf.Jit(gf.Jvp(lambda xs: gf.Grad(loss)(xs).grads))((args,), (direction,)).tangent)
        expected = difference(lambda xs: _flat(gradient(xs).grads))
        np.testing.assert_allclose(curvature, expected, 10 * slopes, 10 * slopes * max(scale, *abs(expected)))
    batch = tuple(np.stack(pair) for pair in zip(args, moved(step)))
    rows = gf.unbatch(gf.Vmap(gf.Grad(loss))(batch))
    for row, point in zip(rows, (args, moved(step))):
        np.testing.assert_allclose(_flat(row.grads), _flat(gradient(point).grads), slopes, slopes * scale)


def _like(rng, x):
    real, imaginary = (
        rng.uniform(0.5, 1.5, np.shape(x)) * rng.choice([-1, 1], np.shape(x)) for _ in range(2)
    )
    drawn = real + 1j * imaginary if np.iscomplexobj(x) else real
    return drawn.item() if type(x) in (float, complex) else drawn


def _flat(tree):
    return np.concatenate([np.ravel(x) for x in gf.tree.leaves(tree)])
