"""Whether two objects are one is known or refused, and never guessed."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import refusal


@dataclass(eq=False)
class Body:
    mass: float


BODIES, ROWS = [Body(1.0), Body(2.0)], [np.ones(2), np.zeros(2)]


@pytest.mark.parametrize(
    "f, args",
    [
        (lambda a, b: a is b, (ROWS[0], ROWS[0])),
        (lambda a: sum(row is not a for row in ROWS), (ROWS[0],)),
        (lambda me, bodies: sum(b.mass for b in bodies if b is not me), (BODIES[0], BODIES)),
        (lambda me: sum(b.mass for b in BODIES if b != me), (BODIES[0],)),
        (lambda me: me in BODIES, (BODIES[0],)),
        (lambda me: {BODIES[0]: 5.0}.get(me, 1.0), (BODIES[0],)),
        (lambda x: (lambda y: gf.Grad(lambda a: a.sum() * (a is y))(y))(2 * x), (ROWS[0],)),
    ],
)
def test_whether_an_argument_is_another_object_is_not_guessed(f, args):
    with pytest.raises(gf.TransformError, match="UNSUPPORTED_OP"):
        gf.Jit(f)(*args)


def test_identity_is_known_among_the_items_of_an_argument_and_for_new_objects():
    def f(bodies, x):
        pairs = sum(a.mass * b.mass for a in bodies for b in bodies if a is not b)
        return pairs, bodies[1] in bodies, np.asarray(x) is x, x.copy() is x, Body(1.0) is bodies[0]

    assert gf.Jit(f)(BODIES, ROWS[0]) == f(BODIES, ROWS[0])


def test_an_array_is_its_own_contiguous_form_and_never_its_own_ravel():
    def f(x):
        a, b = np.ones(2) * x, np.zeros((2, 2))
        return np.ascontiguousarray(a) is a, a.ravel() is a, b.ravel() is b

    assert gf.Jit(f)(1.0) == f(1.0) == (True, False, False)
    refusal(gf.ErrorCode.UNSUPPORTED_OP, lambda x: np.ascontiguousarray(x) is x, np.ones((2, 2)))


def test_a_stored_array_shares_what_numpys_would():
    def same(x):
        held.value = np.ascontiguousarray(x)

    def flat(x):
        held.value = x.T.ravel()

    held, x = SimpleNamespace(), np.ones((2, 3))
    gf.Jit(same)(x)
    assert held.value is x
    gf.Jit(flat)(x)
    assert not np.shares_memory(held.value, x)
    refusal(gf.ErrorCode.SIDE_EFFECT, flat, np.asfortranarray(x))


def test_a_traced_value_has_only_the_attributes_of_an_instance():
    def f(x):
        return [hasattr(y, name) for y in (x, x[0]) for name in ("__dict__", "__name__", "mro", "shape")]

    assert gf.Jit(f)(np.ones(2)) == f(np.ones(2))


def test_the_class_of_a_joined_number_is_that_of_its_path():
    def asked(classes):
        return lambda x: isinstance(0 if x > 0 else 0.5, classes)

    assert gf.Jit(asked((int, float)))(1.0) is True
    assert [gf.Jit(asked(cls))(np.float64(x)) for cls in (int, float) for x in (1, -1)] == [1, 0, 0, 1]
    refusal(gf.ErrorCode.CONTROL_FLOW, lambda x: type(0 if x > 0 else 0.5) is int, np.float64(1))


def test_a_store_is_refused_only_on_the_path_that_would_make_an_array_of_integers():
    def f(x):
        pair = np.array([x if x > 0 else 0, 1])
        pair[1] = 0.5  # here
        return pair

    assert gf.Jit(f)(np.float64(2)).tolist() == [2, 0.5]
    refusal(gf.ErrorCode.CONTROL_FLOW, f, np.float64(-2))
