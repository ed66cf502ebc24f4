"""What paths leave different becomes one value, or is refused where that cannot be."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import agrees, assert_agrees, is_refused, refusal, tracing_engines

PAIR = np.array([1.0, 2.0])


@is_refused
def test_shapes_differ(x):
    y = x
    if x[0] > 0:
        y = x[1:]
    return y.sum()  # here


@is_refused
def test_assigned_on_one_path(x):
    if x[0] > 0:
        y = x
    return y  # here


@is_refused
def test_returns_on_one_path(x):
    if x[0] > 0:
        return x  # here


@is_refused
def test_write_to_a_possible_alias(x):
    a, b = x * 1, x * 2
    chosen = a if x[0] > 0 else b
    chosen[0] = 5
    return a + 1  # here


@is_refused
def test_change_to_a_possible_alias(x):
    a, b = [x[0]], [x[1]]
    chosen = a if x[0] > 0 else b  # here
    chosen[0] = 5
    return a


@is_refused
def test_second_name_for_scalar_or_array(x):
    y = np.array(x[0]) if x[1] > 0 else x[2]
    z = y
    y += 1
    return z


@is_refused
def test_write_through_scalar_or_array(x):
    a = np.array(x[0])
    y = a if x[1] > 0 else 2.0
    y += 1
    return a


@agrees
def test_out_to_what_was_rebound(x):
    y = np.array(x[0])
    for _ in range(9):
        y = np.roll(y, 1)
    np.multiply(y, y, out=y)
    return y + 2


def test_a_bool_that_may_be_pythons_on_some_path_is_not_tested_by_identity():
    def f(x):
        converged = False
        if x[0] > 0:
            converged = x[1] > 0
        return 1.0 if converged is False else 2.0  # here

    refusal("CONTROL_FLOW", f, np.ones(2))
    assert_agrees(lambda flag: 1.0 if flag is False else 2.0, (np.False_,), (False,), (True,), traces=2)


@is_refused
def test_search_for_what_differs_between_paths(x):
    pair = (None, 1) if x[0] > 0 else (2.0, 1)
    return None in pair  # here


@is_refused
def test_type_of_what_differs_between_paths(x):
    single = (None,) if x[0] > 0 else ("a",)
    return isinstance(*single, str)  # here


@is_refused
def test_match_on_what_differs_between_paths(x):
    pair = (None, 1) if x[0] > 0 else ("a", 1)
    match pair:  # here
        case (None, _):
            return 1
    return 2


@tracing_engines
def test_a_write_to_what_may_be_read_only(run):
    def function(x, test):
        y = np.broadcast_to(x + 1, (2, 2)) if test > 0 else np.outer(x, x)
        y += 1
        return y

    assert run(function)(PAIR, 0).tolist() == function(PAIR, 0).tolist()
    with pytest.raises(gf.TransformError, match=r"CONTROL_FLOW.*read-only"):
        run(lambda x: function(x, -x[0] * x[0]))(PAIR)


def test_a_write_that_may_reach_an_unmapped_argument_is_not_lost():
    def f(x, shared):
        if x > 0:
            shared = shared + 1
        shared[0] = 5.0
        return x

    with pytest.raises(gf.TransformError) as caught:
        gf.Vmap(f, in_axes=(0, None))(np.array([1.0, -1.0]), np.zeros(3))
    assert caught.value.code in (gf.ErrorCode.SIDE_EFFECT, gf.ErrorCode.CONTROL_FLOW)


def test_an_int_that_does_not_fit_a_join_raises_on_its_own_path():
    for f in gf.Jit(lambda x, k, y: k if x > 0 else y), gf.Jit(lambda x, k, y: -1 if x > 0 else y):
        assert f(-1.0, -1, np.uint8(3)) == 3
        with pytest.raises(OverflowError):
            f(1.0, -1, np.uint8(3))


def test_a_search_over_floats_may_start_from_the_largest_int():
    def least(xs):
        best = 2**63 - 1
        for x in xs:
            if x < best:
                best = float(x)
        return best

    assert gf.Jit(least)(np.linspace(2, -3, 50)) == -3.0


def test_a_dict_whose_attributes_are_its_items_is_joined():
    class Bunch(dict):
        __setattr__ = dict.__setitem__

        def __getattr__(self, name):
            return self[name]

    def f(x):
        chosen = Bunch(size=x) if x > 0 else Bunch(size=-2 * x)
        return chosen.size if chosen.size < 9 else 9.0

    assert [gf.Grad(f)(x).grads for x in (1.0, -1.0)] == [1, -2]


def test_an_arm_that_returns_keeps_its_run_time_lengths_to_itself():
    def f(x):
        positive = x[x > 0]
        if x[0] > 0:
            longer = np.concatenate([positive, x])
            return longer.sum()
        return 0.0

    assert [gf.Jit(f)(x) for x in (PAIR, -PAIR)] == [6, 0]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(-1),
        lambda x: x[None],
        lambda x: np.asarray(x),
        lambda x: np.atleast_1d(x),
        lambda x: x.ravel(),
        lambda x: x.T,
        lambda x: np.squeeze(x),
        lambda x: np.array(x),
    ],
)
def test_a_write_through_a_view_of_what_may_be_a_scalar_or_an_array(view):
    def f(x, n):
        for _ in range(n):
            x = np.roll(x, 1)  # of rank 0, but an array
        y = view(x)
        y += 1
        return x + 0

    compiled = gf.Jit(f)
    for n in (0, 2, 12):
        assert compiled(np.float64(1), n) == f(np.float64(1), n)
