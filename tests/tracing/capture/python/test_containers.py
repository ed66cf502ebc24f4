"""Looking up, searching and sorting by traced values."""

import bisect

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import VECTORS, agrees


@agrees
def test_dict_at_traced_key(x):
    d = {0: 1.0, 1: 2.0}
    return d[int(x[0] > 0)]


@agrees
def test_dict_get_at_traced_key(x):
    return {True: 1.0}.get(x[0] > 0, 3.0)


@agrees
def test_count_in_list(x):
    return [v > 0 for v in x].count(True)


@agrees
def test_stable_sorts(x):
    order = list(range(12))
    order.sort(key=lambda k: round(x[k]), reverse=True)
    return np.array(order), np.array(sorted(x, key=round)), bisect.bisect_left([-1, 0, 1], round(x[0]))


def test_errors_of_lookups():
    x = VECTORS[0][0]
    with pytest.raises(KeyError):
        gf.Jit(lambda x: {0: 1.0}[int(x[0] > 0)])(x)
    with pytest.raises(IndexError):
        gf.Jit(lambda x: [v for v in x if v > 0][11])(x)
    with pytest.raises(ValueError, match="NaN"):
        gf.Jit(lambda x: sorted(x)[0])(x * np.nan)
