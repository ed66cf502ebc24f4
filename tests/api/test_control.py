"""Control flow spelled as calls."""

import numpy as np

import gradfuse as gf
from tests.helpers.agreement import engines, refused

X = np.array([1.0, 2.0, 3.0])


@engines
def test_scan_refuses_outputs_that_would_be_stacked_crosswise(run):
    def step(k, x):
        return k + 1, {"a": x, "b": 0.0} if k % 2 else {"b": 0.0, "a": x}

    assert refused(run(lambda xs: gf.scan(step, 0, xs)), X).code == "SHAPE_MISMATCH"
