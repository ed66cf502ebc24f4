import gc

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.garbage import few_collections


def test_a_compilation_collects_seldom_and_leaves_the_thresholds_as_they_were():
    def note(phase, info):
        runs.append(phase)

    usual, runs, groups = gc.get_threshold(), [], [np.ones(n) for n in range(200)]
    gc.callbacks.append(note)
    try:
        gf.Jit(lambda x, groups: sum(np.sum(g * x) for g in groups))(2.0, groups)
    finally:
        gc.callbacks.remove(note)
    assert runs.count("start") < 20 and gc.get_threshold() == usual


@pytest.mark.parametrize("threshold", [0, 123])
def test_a_threshold_that_is_set_meanwhile_stays(threshold):
    usual = gc.get_threshold()
    with few_collections():
        gc.set_threshold(threshold)
        with few_collections():
            pass
    found = gc.get_threshold()[0]
    gc.set_threshold(*usual)
    assert found == threshold
