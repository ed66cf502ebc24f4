"""Sequences of calls on random stateful functions, plain and transformed, side by side."""

from types import ModuleType

import numpy as np
import pytest

import gradfuse as gf
from tests.generators.random_state import write_script
from tests.helpers.worlds import assert_same_world, outcome

TRANSFORMS = [gf.Jit, gf.Grad, gf.NoGrad, lambda f: gf.Jit(gf.Grad(f))]


def is_exact(seed, directory, transforms=TRANSFORMS):
    """False if it is refused, which must leave everything as it was."""
    script, rng = write_script(seed), np.random.default_rng(seed)
    (path := directory / f"script_{seed}.py").write_text(script.source)
    ours, theirs = modules = ModuleType("script"), ModuleType("script")
    for module in modules:
        exec(compile(script.source, str(path), "exec"), vars(module))
    f = transforms[seed % len(transforms)](ours.f)
    for k, step in enumerate(script.steps):
        for module in modules:
            module.k = k
            exec(step, vars(module))
        x = rng.normal(size=3)
        try:
            found = outcome(f, x, ours.passed)
        except gf.TransformError:
            assert_same_world(ours, theirs)
            return False
        found = found.value if isinstance(found, gf.GradResult) else found
        assert_same_world((found, ours), (outcome(theirs.f, x, theirs.passed), theirs))
    return True


@pytest.mark.parametrize("first", range(0, 32, 8))
def test_results_and_state_agree_after_each_step(first, tmp_path):
    """A few are refused, as they write to an array that is one of several."""
    assert sum(is_exact(seed, tmp_path) for seed in range(first, first + 8)) >= 6
