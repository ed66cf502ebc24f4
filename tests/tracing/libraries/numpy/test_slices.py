"""Slices whose length changes from trip to trip."""

import numpy as np

from tests.helpers.agreement import agrees


@agrees
def test_shifted_slices_of_changing_length(x):
    total = 0.0
    for i in range(10):
        x[2 : i + 2] += 0.5 * x[:i] - x[1 : i + 1]
        total += x[3:i].sum() + x[: i + 5].sum() + x[: i - 3].sum() + x[4 : i + 1].sum()
    return total


@agrees
def test_out_to_a_slice_of_changing_length(x):
    y = np.zeros(12)
    for i in range(12):
        np.exp(x[:i], y[:i])
    return y
