"""The transforms as the user spells them, and what goes in and comes out."""

import collections
import dataclasses
import enum
import functools
import inspect
import numbers
import types

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, assert_agrees, assert_same, engines, refused, taped

X = np.array([1.0, 2.0, 3.0])


def cubic(x, y=2.0, *, scale=1.0):
    """A cubic."""
    return scale * x**3 * y


def test_stacked_decorators():
    @gf.Jit
    @gf.Vmap
    @gf.Grad
    def square(x):
        return x * x

    assert_same(square(X), gf.GradResult(X * X, 2 * X))
    assert gf.unbatch(square([1.0, 2.0])) == [gf.GradResult(1.0, 2.0), gf.GradResult(4.0, 4.0)]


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


def test_the_name_the_doc_and_the_signature_are_kept():
    for function in (gf.Jit(gf.Grad[1](cubic)), gf.Vmap(cubic), gf.NoGrad(cubic)):
        assert (function.__name__, function.__doc__) == ("cubic", "A cubic.")
        assert inspect.signature(function) == inspect.signature(cubic)


@engines
def test_callables_of_every_kind(run):
    class Scaled:
        def __call__(self, x):
            return 3 * x

        def method(self, x, y):
            return x * y

        slope = run(gf.Grad[1](method))
        mapped = run(gf.Vmap(method, in_axes=(0, None)))

    assert run(gf.Grad(Scaled()))(1.0).grads == 3.0
    assert run(gf.Grad[1](Scaled().method))(2.0, 5.0).grads == Scaled().slope(2.0, 5.0).grads == 2.0
    assert run(gf.Grad(functools.partial(cubic, 2.0)))(1.0).grads == 8.0
    assert run(gf.Grad(np.sin))(0.0).grads == 1.0
    assert_same(Scaled().mapped(X, 2.0), 2 * X)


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


def test_tree_tools():
    class Boxed:
        def __init__(self, content):
            self.content = content

    gf.tree.register(Boxed, lambda box: ([box.content], None), lambda _, children: Boxed(*children))
    tree = {"a": Boxed(X), "b": (2.0, "label", 7)}
    assert_same(gf.tree.leaves(gf.tree.map(lambda a, b: a + b, tree, tree)), [2 * X, 4.0, 14])
    assert_same(gf.tree.zeros_like(tree), [0 * X, 0.0, 0])
    vector, unravel = gf.tree.ravel(tree)
    assert_same((vector, unravel(2 * vector)), (np.array([1.0, 2, 3, 2]), [2 * X, 4.0, 7]))
    assert_same(
        gf.Jit(gf.Grad(lambda v: unravel(v)["a"].content.sum()))(vector).grads, np.array([1.0, 1, 1, 0])
    )
    with pytest.raises(ValueError, match="structure"):
        gf.tree.map(np.add, [1.0], [1.0, 2.0])


def test_trees_are_matched_by_name_and_not_by_position():
    def pairs(first, second):
        return gf.tree.leaves(gf.tree.map(lambda a, b: (a, b), first, second))

    ordered = collections.OrderedDict
    assert pairs(ordered(a=1, b=2), ordered(b=20, a=10)) == [1, 10, 2, 20]
    assert pairs(Point(1, 2), collections.namedtuple("Point", "n x")(20, 10)) == [1, 10, 2, 20]
    assert pairs({frozenset("a"): 1, (0.5, 1): 2}, {(0.5, 1): 20, frozenset("a"): 10}) == [1, 10, 2, 20]
    assert gf.Jvp(lambda p: p["a"])((ordered(a=1.0, b=2.0),), (ordered(b=0.0, a=1.0),)).tangent == 1
    with pytest.raises(ValueError, match=r"\['a'\] and .*\['b'\]"):
        pairs(ordered(a=1), ordered(b=1))


def test_registered_trees_match_only_in_one_context():
    class Bag(dict):
        pass

    gf.tree.register(Bag, lambda bag: (list(bag.values()), tuple(bag)), lambda keys, xs: Bag(zip(keys, xs)))
    assert gf.tree.map(max, Bag(a=1, b=20), Bag(a=10, b=2)) == {"a": 10, "b": 20}
    with pytest.raises(ValueError, match="context"):
        gf.tree.map(max, Bag(a=1, b=20), Bag(b=2, a=10))


@engines
def test_vmap_axes(run):
    a = np.arange(6.0).reshape(2, 3)
    assert_same(run(gf.Vmap(lambda u, v: u * v, in_axes=(1, None), out_axes=1))(a, X[:2]), a * X[:2, None])
    assert_same(run(gf.Vmap(gf.Vmap(np.multiply, (None, 0)), (0, None)))(X, X[:2]), np.outer(X, X[:2]))
    assert_same(run(gf.Vmap(lambda p: p[0] + p[1]))((X, X)), 2 * X)


@engines
def test_writes_reach_the_caller_through_every_transform(run):
    def shrink(x, params):
        params["w"] -= x
        return np.sum(x * x)

    for transform in (gf.Grad, gf.Vmap, gf.NoGrad):
        params = {"w": np.ones((3, 1))}
        run(transform(shrink))(X[:, None], params)
        assert_same(params["w"], 1 - X[:, None])


def test_results_are_fresh():
    for function in (Interpreted(lambda x: (x, x)), gf.Jit(lambda x: (x, x))):
        first, second = function(X)
        assert not any(np.shares_memory(*pair) for pair in [(first, second), (first, X), (second, X)])


@pytest.mark.parametrize(
    "x", [2.0, 2, True, np.float32(2), np.int8(2), np.array(2.0), X, X.astype(">f4")], ids=repr
)
def test_types_are_those_of_the_plain_function(x):
    def questions(x):
        kinds = (float, int, bool, np.ndarray, np.generic, numbers.Real)
        return [isinstance(x, kind) for kind in kinds], np.isscalar(x), np.iterable(x), type(x) is float

    def arithmetic(x):
        return x + 1, x * 0.5, x / 2, x**2, x // 1, x > 1, x * np.float32(2), np.sqrt(x * 1.0), abs(x)

    assert_agrees(questions, (x,))
    assert [type(y) for y in gf.Jit(arithmetic)(x)] == [type(y) for y in arithmetic(x)]
    assert_same(gf.Jit(arithmetic)(x), arithmetic(x))


@engines
def test_static_values_select_a_specialisation(run):
    Mode = enum.Enum("Mode", "UP DOWN")
    function = run(gf.NoGrad(lambda x, mode, f: f(x) if mode in ("up", Mode.UP) else -x))
    function.ir(1.0, "up", abs)
    assert function.cache_info() == (0, 0, 1)
    modes = ["up", "".join("up"), None, Mode.UP, Mode.DOWN, Mode.UP]
    assert [function(float(k), mode, abs) for k, mode in enumerate(modes)] == [0, 1, -2, 3, -4, 5]
    assert function.cache_info() == (2, 4, 4)


def test_a_write_through_a_reshape_of_unknown_layout_is_refused():
    def first_to_zero(x):
        x.reshape(-1)[0] = 0

    def of_a_transposed_result(x):
        y = x.T * 2
        y.reshape(-1)[0] = 0
        return y

    assert_agrees(first_to_zero, (np.ones((2, 3)),))
    for function, x in [
        (first_to_zero, np.ones((2, 3), order="F")),
        (of_a_transposed_result, np.ones((2, 3))),
    ]:
        with pytest.raises(gf.TransformError):
            gf.Jit(function)(x)


@pytest.mark.parametrize("examples", [range(3), collections.deque(X)], ids=["range", "deque"])
def test_a_mapped_sequence_is_not_silently_shared(examples):
    assert refused(gf.Vmap(lambda x, k: x * k[0]), X, examples).code == "BATCH_MISMATCH"
    assert_same(gf.Vmap(lambda x, k: x * k[2], (0, None))(X, range(3)), 2 * X)


@engines
def test_scan_refuses_outputs_that_would_be_stacked_crosswise(run):
    def step(k, x):
        return k + 1, {"a": x, "b": 0.0} if k % 2 else {"b": 0.0, "a": x}

    assert refused(run(lambda xs: gf.scan(step, 0, xs)), X).code == "SHAPE_MISMATCH"
