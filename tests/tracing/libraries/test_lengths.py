"""Every row of the function table, on arguments whose lengths are known only at run time."""

import warnings

import numpy as np
import pytest

import gradfuse as gf
from tests.programs import function_table_math
from tests.programs.function_inputs import arguments
from tests.programs.function_rows import ROWS, label, outputs
from tests.tracing.libraries.test_functions import assert_same

# What is left of the axes of 2, 3, 4, 5 and 7 entries.
CUTS = [
    (2, 3, 4, 5, 7),
    (2, 3, 3, 4, 6),
    (2, 2, 4, 3, 3),
    (1, 1, 4, 2, 2),
    (2, 3, 1, 1, 1),
    (2, 0, 4, 5, 0),
    (0, 3, 0, 0, 7),
]
# These need a length while tracing, or give a rank or a list that depends on one.
MAY_REFUSE = {
    "cov",
    "poly",
    "squeeze",
    "unstack",
    "cross",
    "qr",
    "tolist",
    "list",
    "tril_indices_from",
    "reflect",
    "symmetric",
}
# For an empty array, NumPy or SciPy gives another shape, dtype or sign than for all others, or fails.
ODD_IF_EMPTY = {"percentile", "nanpercentile", "bincount", "logsumexp"}
PLACES = {2: 0, 3: 1, 4: 2, 5: 3, 7: 4}


def on_cut(row, args, cuts):
    """Each argument has lengths of its own, so the function has to find out which are equal."""
    parts = [x[(*(slice(own[PLACES[n]]) for n in x.shape), ...)] for x, own in zip(args, cuts)]
    return outputs(row, parts)


def loss(args, row, cuts):
    floats = [y for y in on_cut(row, args, cuts) if np.result_type(y).kind == "f"]
    return sum((np.sum(np.sin(np.where(np.isfinite(y), y, 0))) for y in floats), np.float64(0))


def outcome(function, *args):
    try:
        return function(*args)
    except gf.TransformError:
        raise
    except (ValueError, IndexError, TypeError, ZeroDivisionError, RuntimeError) as error:
        return error


@pytest.mark.parametrize("row", ROWS, ids=label)
@pytest.mark.sweep
def test_row(row, restore_settings):
    gf.configure(cache=False)
    args, native = arguments(row, "plain", np.float64), gf.Jit(on_cut)
    cases = [np.array([cut] * len(args)) for cut in CUTS]
    cases += [np.array([CUTS[0], *[cut] * len(args)][: len(args)]) for cut in CUTS[1:5]]
    words = set(label(row).split("-"))
    with warnings.catch_warnings(action="ignore"):
        for cuts in (cuts for cuts in cases if cuts.all() or words.isdisjoint(ODD_IF_EMPTY)):
            try:
                expected, found = (outcome(f, row, args, cuts) for f in (on_cut, native))
            except gf.TransformError as error:
                assert words & MAY_REFUSE, error
                return
            if isinstance(expected, Exception) or isinstance(found, Exception):
                assert isinstance(expected, Exception) and isinstance(found, Exception), (
                    cuts,
                    expected,
                    found,
                )
            else:
                assert_same(found, expected, 1e-10, cuts)
        if row not in function_table_math.VALUES_ONLY and any(x.dtype.kind == "f" for x in args):
            static = gf.Grad(lambda args: loss(args, row, [CUTS[0]] * len(args)))(args)
            assert_same(
                gf.tree.leaves(gf.Grad(loss)(args, row, cases[0])), gf.tree.leaves(static), 1e-9, "gradient"
            )
