"""Programs that draw: wherever the generator comes from, under control flow, transforms and threads."""

import copy
import dataclasses
import pickle
import random
import re
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import RandomState, SeedSequence, default_rng

import gradfuse as gf
from gradfuse.libraries.numpy.random import scaled
from tests.helpers.optional import pd

from .test_random_methods import COV, assert_same


def refused(f, *args, code="SIDE_EFFECT"):
    with pytest.raises(gf.TransformError) as caught:
        f(*args)
    assert caught.value.code == code
    assert caught.value.location.file == __file__
    return caught.value


def walk(g, x):
    total = 0.0
    for _ in range(40):
        step = g.normal(0, x)
        if step > 0 and g.random() < 0.5:
            total += step * g.poisson(2)
        while g.random() < 0.3:
            total -= 1.0
    return total


MADE = {
    "seed": lambda seed, x: walk(default_rng(seed), x),
    "constant": lambda seed, x: walk(default_rng(3), x),
    "legacy": lambda seed, x: walk(RandomState(seed=seed), x),
    "global": lambda seed, x: (np.random.seed(seed), walk(np.random, x), np.random.ranf())[1:],
    "in a loop": lambda seed, x: [default_rng([seed, i]).normal(x) for i in range(30)],
    "in a list": lambda seed, x: [g.random() for g in [default_rng(seed + i) for i in range(12)][::-1]],
    "spawned": lambda seed, x: [walk(default_rng(child), x) for child in SeedSequence(seed).spawn(2)],
    "jumped": lambda seed, x: np.random.Generator(np.random.PCG64(seed).jumped().advance(3)).random(),
    "shared bits": lambda seed, x: (
        (bits := np.random.PCG64(1)) and np.random.Generator(bits).random(),
        walk(np.random.Generator(bits), x),
        RandomState(bits).rand(),
    ),
    "handed on": lambda seed, x: partial(lambda x, rng: gf.Jit(walk)(g=rng, x=x), rng=default_rng(seed))(x),
}


@pytest.mark.parametrize("name", MADE)
def test_a_generator_that_is_made_in_the_call(name):
    compiled = gf.Jit(MADE[name])
    for seed in (1, 2, 1):
        assert_same(compiled(seed, 1.5), MADE[name](seed, 1.5))
    assert compiled.cache_info().misses == 1


def test_a_variable_may_be_given_another_generator():
    def f(g, x):
        total = 0.0
        for i in range(20):
            total += g.random()
            g = default_rng(int(x) + i)
        return total

    assert gf.Jit(f)(default_rng(0), 2.0) == f(default_rng(0), 2.0)
    picked = gf.Grad(lambda x, a, b: (a if x[0] > 0 else b).random())
    refused(picked, np.ones(1), default_rng(0), default_rng(0), code="CONTROL_FLOW")


@pytest.mark.parametrize("make", [default_rng, RandomState, lambda: default_rng(SeedSequence())])
def test_a_generator_without_a_seed_is_not_frozen(make):
    f = gf.Jit(lambda: make().random())
    assert len({f(), f(), f()}) == 3


def test_constant_draws_are_constants_under_vmap_and_in_a_rule():
    def f(x):
        g = default_rng(0)
        total = g.normal(x, 2) + g.lognormal(0, x) + len(g.choice(["a", "bc"])) + g.permutation(4)[0]
        for _ in range(30):
            total += x * g.random()
        return total

    xs = np.array([1.0, 2.0])
    assert gf.Jit(gf.Vmap(f))(xs).tolist() == [f(x) for x in xs]
    root = gf.Implicit(lambda a: a / default_rng(0).random(), lambda x, a: x * default_rng(0).random() - a)
    assert gf.Grad(root)(1.0).grads == pytest.approx(1 / default_rng(0).random())
    assert "draw" not in gf.Jit(lambda x: x @ RandomState(0).randn(2)).ir(xs)


def test_a_generator_that_is_never_drawn_from_may_be_made_under_vmap():
    assert gf.Jit(gf.Vmap(lambda x: default_rng() and x + 1))(np.zeros(2)).tolist() == [1, 1]


def test_a_generator_can_be_returned():
    f = gf.Jit(lambda g, seed: (g, default_rng(seed), default_rng(5)))
    for seed in (1, 2):
        same, first, second = f(g := default_rng(0), seed)
        assert same is g
        assert (first.random(), second.random()) == (default_rng(seed).random(), default_rng(5).random())


@pytest.mark.parametrize("wrap", [gf.Jit, gf.NoGrad])
def test_an_inner_transform_can_return_or_store_a_generator(wrap):
    def f(x, model, seed, inner):
        def restart(x):
            model.rng = default_rng(seed + 2)
            return x * model.rng.normal()

        first, second, fixed = (inner(default_rng_of)(k) for k in (seed, seed + 1, 7))
        return inner(restart)(x), first.random(), second.random(), fixed.random(), model.rng.random()

    def default_rng_of(seed):
        return default_rng(seed)

    ours, theirs, g = SimpleNamespace(), SimpleNamespace(), wrap(f)
    for seed in range(3):
        assert g(0.5, ours, seed, gf.Jit) == f(0.5, theirs, seed, lambda h: h)
        assert ours.rng.random() == theirs.rng.random()
    assert g.cache_info().misses == 1


def test_no_handle_is_read_under_vmap():
    def f(seed):
        np.random.Generator(np.random.PCG64(seed))
        return 2 * seed

    assert gf.Vmap(f)(np.arange(4)).tolist() == [0, 2, 4, 6]
    assert re.search(r"callback$", gf.Vmap(f).ir(np.arange(4)), re.MULTILINE)  # `Generator` takes no operand


@pytest.mark.parametrize(
    "draw",
    [
        lambda g, table: g.choice(table.a, 4, p=table.p),
        lambda g, table: g.choice(table.index, 2, replace=False),
        lambda g, table: g.poisson(table.a),
        lambda g, table: g.permutation(table),
        lambda g, table: np.random.RandomState(1).normal(table.a, scale=table.p),
        lambda g, table: len(default_rng(1).choice(table.a.astype(str))),
    ],
)
def test_a_table_is_read_as_an_array(draw):
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0], "p": [0.2, 0.3, 0.5]})
    f, ours, theirs = gf.NoGrad(lambda g: draw(g, table)), default_rng(0), default_rng(0)
    for _ in range(2):
        assert_same(f(ours), draw(theirs, table))
        table.loc[:, "a"] += 10


def test_a_gradient_that_the_draws_do_not_determine_is_nan():
    def f(scale, variances, g):
        return g.multivariate_normal(np.zeros(3), np.diag(scale * variances)).sum()

    for variances in ([1.0, 1.0, 2.0], [1.0, 0.0, 2.0]):
        assert np.isnan(gf.Grad(f)(1.0, np.array(variances), default_rng(0)).grads)


def test_a_generator_inside_a_constant_result_is_refused():
    refused(gf.Jit(lambda x: default_rng(0).random), 1.0)


def test_a_passed_generator_may_be_one_that_is_captured_or_passed_twice():
    shared, twin = default_rng(0), default_rng(0)
    f = gf.Jit(lambda a, b: [a.random(), b.random(), shared.random()])
    assert f(shared, shared) == twin.random(3).tolist()
    assert f(default_rng(1), shared) == [default_rng(1).random(), *twin.random(2)]
    is_shared = gf.Jit(lambda a: (a is shared, a == shared))
    assert [is_shared(shared), is_shared(twin)] == [(True, True), (False, False)]


def test_an_opaque_function_is_given_the_generator_itself():
    noisy = gf.Custom(lambda x, g: x + g.random(), result_like=lambda x, g: x)
    f = gf.Jit(lambda x, g: noisy(x, g) + g.random())
    for seed in (1, 2):
        assert f(0.0, default_rng(seed)) == default_rng(seed).random(2).sum()
    refused(gf.Jit(lambda x: noisy(x, default_rng(0))), 0.0)


def test_a_call_inside_a_callback_keeps_the_outer_generator():
    inner = gf.Custom(lambda n: f(n - 1) if n > 0 else 0.0, result_like=lambda n: 0.0)

    @gf.Jit
    def f(n):
        g = default_rng(n)
        return g.random() + inner(n) + g.random()

    assert f(3) == pytest.approx(sum(default_rng(n).random(2).sum() for n in range(4)))


SHARED, SEEDS = default_rng(0), SeedSequence(0)


def set_state(x):
    SHARED.bit_generator.state = default_rng(0).bit_generator.state


@pytest.mark.parametrize(
    "f",
    [
        gf.Vmap(lambda x: x + SHARED.random()),
        gf.Vmap(lambda x: x + np.random.rand()),
        gf.Vmap(lambda x: default_rng(int(x)).random()),
        lambda x: (g := default_rng(0)) and gf.Vmap(lambda y: y + g.random())(x),
        lambda x: x * random.random(),
        lambda x: x * copy.deepcopy(SHARED).random(),
        lambda x: x * SHARED.bit_generator.state["has_uint32"],
        lambda x: x * SeedSequence(int(x[0])).entropy,
        lambda x: np.piecewise(x, [x > 5], [lambda y: SHARED.random(), 0]),
        lambda x: SEEDS.spawn(1) and x * SEEDS.n_children_spawned,
        set_state,
    ],
)
def test_what_cannot_keep_the_order_is_refused(f):
    before = pickle.dumps(SHARED)
    assert "gf.random" in refused(gf.Jit(f), np.ones(2)).hint
    assert pickle.dumps(SHARED) == before


SMOOTH = {
    **{
        name: lambda g, x, name=name: getattr(g, name)(x[0], x[1], 3)
        for name in ("normal", "lognormal", "uniform", "laplace", "logistic", "gumbel")
    },
    "exponential": lambda g, x: g.exponential(x),
    "rayleigh": lambda g, x: g.rayleigh(x),
    "gamma": lambda g, x: g.gamma(2.5, x),
    "vector": lambda g, x: g.multivariate_normal(x, COV * x[0] + np.diag(x), 3),
    "isotropic": lambda g, x: g.multivariate_normal(x, np.eye(2) * x[1]),
    "picked": lambda g, x: g.choice(x, 5) * g.permutation(x)[0],
    "walk": lambda g, x: walk(g, x[1]),
}


@pytest.mark.parametrize("make", [default_rng, RandomState])
@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_flow_through_location_and_scale(name, make):
    def f(x, g):
        return np.sum(SMOOTH[name](g, x) ** 2)

    x, theirs = np.array([0.4, 1.3]), make(2)
    value, grads = gf.Jit(gf.Grad(f))(x, ours := make(2))
    assert value == pytest.approx(f(x, theirs), rel=1e-14)
    assert pickle.dumps(ours) == pickle.dumps(theirs)
    slopes = [(f(x + h, make(2)) - f(x - h, make(2))) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert grads == pytest.approx(slopes, rel=1e-6)


def test_a_numpy_that_fuses_products_gives_the_values_itself(monkeypatch):
    monkeypatch.setattr(scaled, "_rounds_plainly", lambda cls, name: False)
    f, z = gf.Jit(gf.Grad(lambda x, g: g.lognormal(x[0], x[1]))), default_rng(0).normal()
    value, grads = f(np.array([0.3, 2.0]), default_rng(0))
    assert value == default_rng(0).lognormal(0.3, 2.0)
    assert grads == pytest.approx([value, value * z])
    assert f(np.zeros(2), default_rng(0)).grads == pytest.approx([1, np.nan], nan_ok=True)


def test_each_transform_draws_once():
    def f(x, g):
        return np.sum(g.normal(x, x) ** 2)

    x, z = np.array([0.5, 2.0]), default_rng(0).normal(size=3)
    slope = 2 * x * (1 + z[:2]) ** 2
    for run, expected in [
        (lambda g: gf.Vjp(f)(x, g)[1](1.0)[0], slope),
        (lambda g: gf.Jvp(f)((x, g), (x, None)).tangent, slope @ x),
        (lambda g: gf.Jacobian(f)(x, g), slope),
        (lambda g: gf.Hessian(f)(x, g), np.diag(slope / x)),
    ]:
        assert run(g := default_rng(0)) == pytest.approx(expected)
        assert g.normal() == z[2]


@pytest.mark.parametrize(
    "draw",
    [
        lambda g, x: g.gamma(x),
        lambda g, x: g.beta(2, x),
        lambda g, x: g.poisson(x),
        lambda g, x: g.binomial(9, x),
        lambda g, x: g.choice([1.0, 2.0], p=[x, 1 - x]),
        lambda g, x: g.dirichlet([x, 1])[0],
    ],
)
def test_other_parameters_are_not_differentiable(draw):
    refused(gf.Grad(lambda x: x + draw(SHARED, x)), 0.5, code="NOT_DIFFERENTIABLE")
    assert gf.Grad(lambda x: x + draw(SHARED, gf.stop_gradient(x)))(0.5).grads == 1
    assert gf.Grad(lambda x: (x, draw(SHARED, x)), aux=True)(0.5).grads == 1


@dataclasses.dataclass
class Settings:
    rng: np.random.Generator
    rate: float


class Model:
    def __init__(self):
        self.rng = RandomState(1)

    def step(self, x, settings):
        total = self.rng.randn() + np.random.randn() + walk(settings.rng, settings.rate)
        for i in range(20):
            total += x[int(self.rng.rand() * 3.05)] * np.random.rand() * settings.rng.exponential(x[i % 3])
        return total


@pytest.mark.parametrize("wrap", [gf.Jit, gf.Checkpoint])
def test_sequences_of_calls_leave_every_generator_as_plain_python_does(wrap):
    def history(wrap):
        plan, model, settings = random.Random(0), Model(), Settings(default_rng(2), 1.0)
        step, log = wrap(model.step), []
        np.random.seed(3)
        for _ in range(40):
            seed, x = plan.randrange(99), np.array([1.0, 2.0, plan.choice([3.0, 3.0, -1.0])])
            plan.choice(
                [
                    *(model.rng.randn, np.random.randn, settings.rng.random),
                    *(partial(model.rng.seed, seed), partial(np.random.seed, seed)),
                    partial(setattr, settings, "rng", default_rng(seed)),
                    partial(setattr, model, "rng", RandomState(seed) if seed < 30 else model.rng),
                ]
            )()
            try:
                log.append(step(x, settings))
            except (IndexError, ValueError) as error:
                log.append(type(error))
            log.append(pickle.dumps((model.rng, settings.rng, np.random.get_state())))
        return log

    expected = history(lambda f: f)
    assert {IndexError, ValueError, np.float64} <= {x if type(x) is type else type(x) for x in expected}
    assert history(wrap) == expected


def test_an_object_may_be_given_new_generators_between_calls_and_in_them():
    def draw(model, seed, resets):
        old = model.rng
        if resets:
            model.rng = RandomState(seed)
        return old.rand(), model.rng.randn()

    def history(run):
        model, log = Model(), []
        for seed in range(6):
            model.rng = RandomState(seed + 9) if seed % 2 else model.rng
            log += [run(model, seed, None), run(model, seed, "yes"), model.rng.rand()]
        return log

    assert history(compiled := gf.Jit(draw)) == history(draw)
    assert compiled.cache_info().misses <= 4


def raises_in_a_branch(g, x):
    if x[0] > 0:
        g.random()
        raise ValueError


def always_raises(g, x):
    g.random(2)
    raise ValueError


def raises_in_a_loop(g, x):
    for _ in range(int(x[0])):
        g.random()
        raise ValueError


@pytest.mark.parametrize("f", [raises_in_a_branch, always_raises, raises_in_a_loop])
def test_the_draws_before_a_raise_are_made(f):
    states = []
    for run in (f, gf.Jit(f)):
        with pytest.raises(ValueError):
            run(g := default_rng(0), np.array([3]))
        states.append(pickle.dumps(g))
    assert states[0] == states[1]


@pytest.mark.parametrize("make", [default_rng, RandomState])
def test_threads_that_share_a_generator_lose_no_draw(make):
    def f(g):
        return np.array([g.standard_normal() for _ in range(20_000)])

    g, compiled, found = make(0), gf.Jit(f), []
    compiled(make(0))
    threads = [threading.Thread(target=lambda run=run: found.extend(run(g))) for run in [compiled] * 3 + [f]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(make(0).standard_normal(80_000))


def test_a_draw_waits_for_the_lock():
    g, f, found = default_rng(0), gf.Jit(lambda g: g.random()), []
    f(default_rng(0))
    with g.bit_generator.lock:
        (thread := threading.Thread(target=lambda: found.append(f(g)))).start()
        thread.join(0.05)
        assert not found
    thread.join()
    assert found == [default_rng(0).random()]


def test_no_address_is_in_the_code():
    first, second = (gf.Jit(lambda g=g: g.normal(size=3)) for g in (default_rng(0), default_rng(0)))
    assert first.llvm() == second.llvm()
