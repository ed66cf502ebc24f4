"""The probability that a normal vector lies in a box. In two dimensions SciPy gives it, and we its slopes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from ....custom import Custom
from ....tracing.core.registry import unsupported
from ...searches import search

_FAR = 1e3  # standard deviations, which stand in for an infinite limit
# Which of the two covariances the installed release reads.
_READ = (0, 1) if stats.multivariate_normal.cdf([0, 0], cov=[[1, 0.5], [0, 1]]) > 0.3 else (1, 0)


def _box_plainly(lower: Any, upper: Any, r: Any) -> list[Any]:
    found = stats.multivariate_normal.cdf(upper, None, [[1, r], [r, 1]], True, lower_limit=lower)
    return [np.reshape(found, upper.shape[:-1])]


@Custom
def _box(lower: Any, upper: Any, r: Any, probability: Any) -> Any:
    return probability.copy()


def _corner_slope(h: Any, k: Any, r: Any, dh: Any, dk: Any, dr: Any) -> Any:
    """Of the standard distribution function. That in the correlation is the density."""
    s = np.sqrt((1 - r) * (1 + r))
    k_given_h, h_given_k = (k - r * h) / s, (h - r * k) / s
    by_h = stats.norm.pdf(h) * special.ndtr(k_given_h)
    by_k = stats.norm.pdf(k) * special.ndtr(h_given_k)
    return by_h * dh + by_k * dk + stats.norm.pdf(h) * stats.norm.pdf(k_given_h) / s * dr


@_box.pushforward
def _push_box(
    lower: Any, upper: Any, r: Any, p: Any, da: Any, db: Any, dr: Any, _: Any, *, result: Any
) -> Any:
    ends = (-1, lower, da), (1, upper, db)
    return result, sum([
        i * j * _corner_slope(h[..., 0], k[..., 1], r, dh[..., 0], dk[..., 1], dr)
        for i, h, dh in ends
        for j, k, dk in ends
    ])  # fmt: skip


def _standardised(deviation: Any, scales: Any) -> Any:
    is_far = np.isinf(deviation)
    return np.where(is_far, np.sign(deviation) * _FAR, np.where(is_far, 0.0, deviation) / scales)


def box_probability(lower: Any, upper: Any, cov: Any) -> Any:
    """The limits are deviations from the mean, along their last axis."""
    if len(cov) > 2:
        raise unsupported(
            "the cdf of a normal distribution of more than two dimensions, which SciPy samples,"
        )
    scales = np.sqrt(np.diagonal(cov))
    lower, upper = [_standardised(x, scales) for x in np.broadcast_arrays(lower, upper)]
    if len(cov) == 1:
        return (special.ndtr(upper) - special.ndtr(lower))[..., 0]
    r, like = cov[_READ] / (scales[0] * scales[1]), [(float, *upper.shape[:-1])]
    (found,) = search("scipy.stats.multivariate_normal.cdf", _box_plainly, like, lower, upper, r)
    return _box(lower, upper, r, found)
