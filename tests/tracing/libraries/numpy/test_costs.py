"""The IR of a function is no larger and no dearer than it need be."""

import numpy as np
import pytest

import gradfuse as gf


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.pad(x, 2, "reflect"),
        lambda x: np.concatenate(x),
        lambda x: np.vstack(x),
        lambda x: np.roll(x, 3, 0),
        lambda x: np.interp(x, x[0], x[1]),
        lambda x: np.convolve(x[0], x[1]),
        lambda x: np.polyval(x[0], x),
        lambda x: np.median(x, 0),
        lambda x: np.apply_along_axis(np.sum, 0, x),
        lambda x: np.delete(x, 5, 0),
        lambda x: x[x > 0].sum(),
    ],
)
def test_programs_do_not_grow_with_their_arrays(f):
    small, large = (gf.Jit(f).ir(np.ones((n, n))).count("\n") for n in (200, 1000))
    assert small == large


def test_einsum_contracts_its_operands_as_they_lie():
    q = np.ones((2, 3, 5, 4))
    text = gf.Jit(lambda q, k: np.einsum("bhid,bhjd->bihj", q, k)).ir(q, q)
    assert text.count(" = ") == text.count("contract") == 1


def test_einsum_chooses_a_cheap_order():
    tall = np.ones((500, 2))
    text = gf.Jit(lambda a, v: np.einsum("ij,kj,k->i", a, a, v)).ir(tall, np.ones(500))
    assert "[500, 500]" not in text and "f64[2] = contract" in text
