"""`gf.cond`, `gf.while_loop` and `gf.scan` need neither a trace nor source text."""

import operator

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_same
from tests.helpers.sources import load


def test_explicit_control_flow_works_outside_a_trace():
    total, partial_sums = gf.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    assert_same((total, partial_sums), (6.0, np.array([0.0, 1.0, 3.0])))
    assert gf.while_loop(lambda x: x < 10, lambda x: 2 * x, 1.0) == 16.0
    assert gf.cond(False, abs, operator.neg, 2.0) == -2.0


def test_without_source_a_branch_is_refused_and_explicit_control_flow_works():
    namespace = load(
        "import numpy as np\n"
        "def branchy(x): return x if x > 0 else -x\n"
        "def explicit(x):\n"
        "    x = gf.cond(x > 0, lambda: x, lambda: -x)\n"
        "    x = gf.while_loop(lambda v: v < 10, lambda v: v * v, x)\n"
        "    return gf.scan(lambda c, w: (c + w * x, None), np.zeros(2), np.ones(50))[0].sum()\n"
    )
    with pytest.raises(gf.TransformError, match=r"gf\.cond") as caught:
        gf.Grad(namespace["branchy"])(1.0)
    assert (caught.value.code, caught.value.location) == ("CONTROL_FLOW", ("<no source>", 2))
    assert tuple(gf.Jit(gf.Grad(namespace["explicit"]))(-2.0)) == (1600.0, -3200.0)
