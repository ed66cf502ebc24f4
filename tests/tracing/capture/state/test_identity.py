"""Whether two objects are one is known or refused, and never guessed."""

from dataclasses import dataclass

import numpy as np
import pytest

import gradfuse as gf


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
