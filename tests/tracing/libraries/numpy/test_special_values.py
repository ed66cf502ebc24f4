"""NaNs and infinities, in results and in the entries that a function discards."""

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import tracing_engines
from tests.helpers.optional import scipy

SPECIAL = np.array([1.0, np.inf, -0.0, np.nan, -np.inf, 1.0, 0.0, -2.0])


@tracing_engines
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda s: (np.argmax(s), np.argmin(s[4:]), np.argmax(s[4:5]), np.nanargmin(s), np.nanmax(s[3:4])),
        lambda s: (np.median(s), np.nanmedian(s), np.median(s[:2]), np.median(s[1:2]), np.nanmean(s[3:4])),
        lambda s: (
            np.searchsorted(np.sort(s), s),
            np.searchsorted(np.sort(s), s, "right"),
            np.isin(s, s[2:]),
        ),
        lambda s: [np.convolve(s[5:], s[:2], mode) for mode in ("full", "same")],
        lambda s: (
            np.interp(s, [-2, 0, 1, 3], s[:4]),
            np.interp(s, [0, 1], [np.inf] * 2),
            np.interp(s, [1], [2]),
        ),
        lambda s: [
            scipy.special.logsumexp(part) for part in (s, s[:2], s[4:5], s[4:], s[5:] + 2000, s[6:] * 20)
        ],
        lambda s: (scipy.special.logsumexp(s, b=np.isfinite(s)), scipy.special.softmax(s[4:] * 900)),
        lambda s: (np.histogram(s, 3, (-2, 1)), np.tril(s), np.outer(s, s), np.var(s[:1], ddof=1)),
        lambda s: (s[s > 9].mean(), s[s > 9].sum(), np.median(s[s > np.inf]), s[s < -5].argmax()),
    ],
)
def test_nans_and_infinities_give_what_they_do_in_numpy(run, f):
    for ours, theirs in zip(gf.tree.leaves(run(f)(SPECIAL)), gf.tree.leaves(f(SPECIAL)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sqrt(x[x > 0]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.sum(np.sqrt(x), where=x > 0), [0.25, 0, 0, 0.5]),
        (lambda x: np.nansum(np.sqrt(x)), [0.25, 0, 0, 0.5]),
        (lambda x: np.nanmax(np.sqrt(x)), [0.25, 0, 0, 0]),
        (lambda x: np.nanvar(np.sqrt(x)), [0.125, 0, 0, -0.25]),
        (lambda x: np.nanmedian(np.sqrt(x)), [0.125, 0, 0, 0.25]),
        (lambda x: np.sqrt(x)[[0, 3, 0]].sum(), [0.5, 0, 0, 0.5]),
        (lambda x: np.sort(np.sqrt(x))[0], [0, 0, 0, 0.5]),
        (lambda x: np.sqrt(x)[x > 0] @ np.sqrt(x)[x > 0], [1, 0, 0, 1]),
        (lambda x: np.select([x > 0], [np.sqrt(x)]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.piecewise(x, [x > 0], [np.sqrt]).sum(), [0.25, 0, 0, 0.5]),
        (lambda x: np.concatenate([np.sqrt(x), x])[3], [0, 0, 0, 0.5]),
        (lambda x: np.tril(np.sqrt(x))[0].sum(), [0.25, 0, 0, 0]),
    ],
)
def test_discarded_entries_add_zero_to_the_gradient(f, expected):
    np.testing.assert_allclose(gf.Jit(gf.Grad(f))(np.array([4.0, -1.0, np.nan, 1.0])).grads, expected)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_among_complex_nans_follows_the_order_of_the_sort(side):
    parts = [-1.0, 2.0, np.inf, np.nan]
    values = np.array([complex(a, b) for a in parts for b in parts])

    def search(table, values):
        return np.searchsorted(table, values, side)

    table = np.sort(values)
    np.testing.assert_array_equal(gf.Jit(search)(table, values), search(table, values))
