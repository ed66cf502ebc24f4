"""Distances along the last axis. Between equal points the slope is 0, as a norm's is.

Each metric takes two arrays of points, and `paired`, which lines up their rows. What depends on one point
alone is computed before that, and so once for each point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.special import rel_entr

from ....tracing.core.traced import stand_ins
from ....tracing.libraries.common import primitive
from ..stencils import rounded_into

Pairing: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


def as_given(a: Any, b: Any) -> tuple[Any, Any]:
    return a, b


def _total(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else w * terms, -1)


def _root(total: Any) -> Any:
    return primitive("root", total * 1.0 if total.dtype.kind != "f" else total)


def powers(gaps: Any, p: Any, w: Any = None) -> Any:
    """The sum of |gap| ** p, for a finite p. Only as a square has it the right curvature at 0."""
    if not stand_ins(p, []) and p in (1, 2):
        return _total(abs(gaps) if p == 1 else gaps * gaps, w)
    return _total(np.where((gaps == 0) & (p == 2), gaps * gaps, abs(gaps) ** p), w)


def norm(gaps: Any, p: Any, w: Any = None) -> Any:
    if p == np.inf:
        return np.max(abs(gaps) if w is None else abs(gaps) * (w > 0), -1, initial=0)
    total = powers(gaps, p, w)
    if not stand_ins(p, []) and p in (1, 2):
        return total if p == 1 else _root(total)
    return np.where(total == 0, 0, total ** (1 / p))[()]


def minkowski(paired: Pairing, a: Any, b: Any, p: Any = 2, w: Any = None) -> Any:
    return chebyshev(paired, a, b, w) if p == np.inf else norm(np.subtract(*paired(a, b)), p, w)


def euclidean(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    return minkowski(paired, a, b, 2, w)


def sqeuclidean(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    return powers(np.subtract(*paired(a, b)), 2, w)


def cityblock(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    return minkowski(paired, a, b, 1, w)


def chebyshev(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    """SciPy passes over NaNs here."""
    gaps = abs(np.subtract(*paired(a, b)))
    return np.nanmax(gaps if w is None else np.where(w > 0, gaps, 0.0), -1, initial=0)


def seuclidean(paired: Pairing, a: Any, b: Any, V: Any) -> Any:
    return euclidean(paired, a, b, 1 / np.asarray(V, np.float64))


def mahalanobis(paired: Pairing, a: Any, b: Any, VI: Any) -> Any:
    gaps = np.subtract(*paired(a, b))
    return _root(np.sum(gaps @ np.atleast_2d(VI) * gaps, -1))


def cosine(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    a, b = [x / np.sqrt(_total(x * x, w))[..., None] for x in (a, b)]
    return rounded_into(1 - np.einsum("...k,...k", *paired(a if w is None else a * w, b)), 0, 2)


def correlation(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    a, b = [x - np.average(x, -1, w, keepdims=True) for x in (a, b)]
    return cosine(paired, a, b, w)


def braycurtis(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    a, b = paired(a, b)
    return _total(abs(a - b), w) / _total(abs(a + b), w)


def canberra(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    a, b = paired(a, b)
    size = abs(a) + abs(b)
    return _total(abs(a - b) / np.where(size == 0, 1, size), w)


def divergence(p: Any, q: Any) -> Any:
    """Jensen and Shannon's, term by term. Where both are 0, a term's slope would be NaN."""
    middle, is_empty = (p + q) / 2, (p == 0) & (q == 0)
    return np.where(is_empty, 0, rel_entr(p, middle) + rel_entr(q, middle)) / 2


def jensenshannon(paired: Pairing, a: Any, b: Any) -> Any:
    is_invalid = np.logical_or(*paired(*[np.any(x < 0, -1) | np.all(x == 0, -1) for x in (a, b)]))
    total = np.sum(divergence(*paired(*[x / np.sum(x, -1, keepdims=True) for x in (a, b)])), -1)
    return _root(np.where(is_invalid, np.inf, total))


def hamming(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    return np.average(np.not_equal(*paired(a, b)), -1, w)


def jaccard(paired: Pairing, a: Any, b: Any, w: Any = None) -> Any:
    a, b = paired(a != 0, b != 0)
    union = _total(a | b, w)
    return _total(a ^ b, w) / np.where(union == 0, 1, union)


_ALIASES = {
    braycurtis: "",
    canberra: "",
    chebyshev: "chebychev cheby cheb ch",
    cityblock: "cblock cb c",
    correlation: "co",
    cosine: "cos",
    euclidean: "euclid eu e",
    hamming: "matching hamm ha h",
    jaccard: "jacc ja j",
    jensenshannon: "js",
    mahalanobis: "mahal mah",
    minkowski: "mi m pnorm",
    seuclidean: "se s",
    sqeuclidean: "sqe sqeuclid",
}
METRICS: dict[str, Any] = {name: f for f, names in _ALIASES.items() for name in (f.__name__, *names.split())}
