import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradfuse as gf
from tests.api.bridges.programs import Spring, drawing, root_and_square, spectrum, swing, writing

swinging = gf.to_jax(swing)


@pytest.fixture
def doubles():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def floats(stiffness, x, v):
    found = swinging(Spring(jnp.asarray(stiffness)), {"x": jnp.asarray(x), "v": jnp.asarray(v)}, 30, dt=0.1)
    return found["x"], found["energy"]


@pytest.mark.parametrize("wrapper", [lambda f: f, jax.jit])
def test_trees_give_the_plain_functions_values(wrapper):
    start = {"x": np.float32([1, 2]), "v": np.float32([0, 1])}
    found = wrapper(lambda start: swinging(Spring(2.0), start, 30))(jax.tree.map(jnp.asarray, start))
    assert found["x"].dtype == jnp.float32 and found["turns"].dtype == jnp.int32
    for name, expected in swing(Spring(2.0), start, 30).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5)


def test_a_python_number_stays_one_under_jit(doubles):
    scaled, x = gf.to_jax(lambda x, scale: x * scale), jnp.ones(2, "float32")
    assert jax.jit(scaled)(jnp.array([200], "uint8"), 2).tolist() == [144]
    assert jax.lax.fori_loop(1, 4, lambda k, x: scaled(x, k), x).tolist() == [6, 6]
    assert jax.jit(jax.grad(lambda scale: scaled(x, scale).sum()))(2.0) == 2
    assert jax.vmap(scaled, (None, 0))(x, jnp.full(3, 2.0)).dtype == "float32"
    assert jax.grad(gf.to_jax(lambda s: s.sum() ** 2))(2.0) == 4


def test_jaxs_own_checks_pass(doubles):
    check_grads(floats, (jnp.array(2.0), jnp.array([1.0, 0.3]), jnp.array([0.2, 0.5])), order=2, eps=1e-6)


def test_complex_gradients_follow_jaxs_convention(doubles):
    z, gain = jnp.array([1 + 2j, -0.5j, 0.3]), jnp.array([1.0, 2, 3])
    check_grads(jax.jit(gf.to_jax(spectrum)), (z, gain), order=2, eps=1e-6)
    ours = jax.grad(gf.to_jax(lambda z: np.sum(np.abs(z) ** 3)))(z)
    np.testing.assert_allclose(ours, jax.grad(lambda z: jnp.sum(jnp.abs(z) ** 3))(z))


@pytest.mark.parametrize(
    "transform",
    [
        jax.jacrev,
        jax.jacfwd,
        jax.hessian,
        lambda f: lambda x: jax.vmap(jax.grad(lambda y: f(y).sum()), in_axes=1)(jnp.outer(x, x + 1)),
        lambda f: jax.grad(lambda x: jax.vmap(f)(jnp.outer(x, x)).sum()),
        lambda f: jax.grad(lambda x: jax.lax.scan(lambda y, _: (f(y), None), x, length=3)[0].sum()),
        lambda f: jax.grad(lambda x: jax.jacfwd(f)(x).sum()),
    ],
)
def test_transforms_under_jit(transform, doubles):
    x = jnp.linspace(0.1, 1, 3)
    ours = jax.jit(transform(gf.to_jax(lambda x: np.cumsum(np.sin(x)) * x)))(x)
    np.testing.assert_allclose(ours, transform(lambda x: jnp.cumsum(jnp.sin(x)) * x)(x), atol=1e-13)


def test_an_unused_result_adds_no_nan():
    assert jax.grad(lambda x: gf.to_jax(root_and_square)(x)[1].sum())(jnp.array([-1.0, 2])).tolist() == [
        -2,
        4,
    ]


def test_an_opaque_function_needs_only_its_pullback():
    cube = gf.Custom(lambda x: x**3, result_like=lambda x: x)
    slope = gf.Custom(lambda x, dy: 3 * x * x * dy, result_like=lambda x, dy: x)
    cube.pullback(lambda x, dy: slope(x, dy))
    assert jax.grad(gf.to_jax(cube))(2.0) == 12


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (np.sin, jnp.ones(2, jnp.bfloat16), "bfloat16"),
        (np.sin, jax.random.key(0), "key_data"),
        (lambda x: x[x > 0], jnp.ones(2), "shapes of the results"),
        (writing, jnp.ones(2), "write to an argument"),
        (drawing, jnp.ones(2), "drawing"),
    ],
)
def test_refusals(f, x, words):
    with pytest.raises(gf.TransformError, match=words):
        jax.jit(gf.to_jax(f))(x)


def test_state_that_changes_before_jax_runs_the_call_is_refused():
    def f(x):
        for k in (1.0, 2.0, 3.0):
            x = gf.to_jax(lambda x: x * k)(x)  # noqa: B023
        return x

    assert f(jnp.array(1.0)) == 6
    with pytest.raises(Exception, match="has changed before"):
        jax.jit(f)(1.0).block_until_ready()


def test_small_numbers_are_not_flushed_nor_large_ones_wrapped():
    assert jax.jit(gf.to_jax(lambda x: np.log(np.exp(-30 * x))))(jnp.float32(3)) == pytest.approx(-90)
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        gf.to_jax(np.sum)(jnp.array([2**30] * 4))
