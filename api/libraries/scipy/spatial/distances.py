"""Distances between two vectors, and between all pairs of points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from ....tracing.core.dispatch import deliver
from ....tracing.core.ports import ports, require_supported
from ....tracing.core.registry import unsupported
from ....tracing.libraries import versions
from ....tracing.libraries.common import primitive
from ...searches import search
from . import metrics
from .metrics import METRICS, Pairing, as_given

_OF_BOOLEANS = ["dice", "kulczynski1", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule"]


def _points(x: Any) -> Any:
    points = np.asarray(x)
    if points.ndim != 2:
        raise ValueError("the points must be a 2-dimensional array")
    return points


def _vectors(*given: Any) -> Any:
    vectors = [np.asarray(x) for x in given]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Input vector should be 1-D.")
    if any(x.dtype.kind == "c" for x in vectors):
        raise unsupported("a distance between complex vectors", "join their real and imaginary parts")
    return vectors


def _weights(w: Any) -> Any:
    if w is None:
        return None
    (w,) = _vectors(np.asarray(w, np.float64))
    if np.any(w < 0):
        raise ValueError("Input weights should be all non-negative")
    return w


def _completed(name: str, points: list[Any], options: dict[str, Any]) -> dict[str, Any]:
    """The options of a metric, with those that SciPy estimates from all the points."""
    options = {key: x for key, x in options.items() if x is not None or key not in ("w", "V", "VI")}
    if "w" in options:
        options["w"] = _weights(options["w"])
    if any(np.shape(options[key]) != points[0].shape[1:] for key in ("w", "V") if key in options):
        raise ValueError("`w` and `V` must have one entry for each column")
    if name == "seuclidean" and "V" not in options:
        options["V"] = np.var(np.concatenate(points, dtype=np.float64), 0, ddof=1)
    if name == "mahalanobis" and "VI" not in options:
        sample = np.concatenate(points, dtype=np.float64)
        if len(sample) <= sample.shape[1]:
            raise ValueError("there are too few points to estimate their covariance")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(sample.T))).T
    return options


def _by_name(function: str, metric: Any, paired: Pairing, points: list[Any], options: dict[str, Any]) -> Any:
    if not isinstance(metric, str):
        raise TypeError("`metric` must be a name or a function")
    if metric.lower() in _OF_BOOLEANS or metric.lower().startswith("test_"):
        raise unsupported(f"{function} with `metric={metric!r}`", "pass a function as the metric")
    if (formula := METRICS.get(metric.lower())) is None:
        raise ValueError(f"Unknown Distance Metric: {metric}")
    if any(map(np.iscomplexobj, points)):
        raise unsupported(f"{function} of complex points", "join their real and imaginary parts")
    options = _completed(formula.__name__, points, options)
    require_supported(f"{function} with `metric={metric!r}`", formula, (), options)
    points = [np.asarray(x, np.float64) for x in points]
    return formula(paired, points[0], points[-1], **options)


def _by_function(metric: Any, points: list[Any], options: dict[str, Any]) -> Callable[[Any, Any], Any]:
    """From the numbers of two points. SciPy treats a function that is named like a metric as that metric."""
    if formula := METRICS.get(getattr(metric, "__name__", "")):
        options = _completed(formula.__name__, points, options)
        points = [np.asarray(x, np.float64) for x in points]
    return lambda i, j: metric(points[0][i], points[-1][j], **options)


def _delivered(distances: Any, out: Any) -> Any:
    if out is not None and out.dtype != np.float64:
        raise ValueError("`out` must be an array of float64")
    return deliver(distances, out)


def _all_with_all(a: Any, b: Any) -> tuple[Any, Any]:
    return a[:, None], b


def _each_pair_once(a: Any, b: Any) -> tuple[Any, Any]:
    first, second = np.triu_indices(len(a), 1)
    return a[first], b[second]


@ports(distance.cdist)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    if not callable(metric):
        return _delivered(_by_name("cdist", metric, _all_with_all, [a, b], kwargs), out)
    between, distances = _by_function(metric, [a, b], kwargs), np.zeros((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            distances[i, j] = between(i, j)
    return _delivered(distances, out)


@ports(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    x = _points(X)
    if not callable(metric):
        return _delivered(_by_name("pdist", metric, _each_pair_once, [x], kwargs), out)
    between, (first, second) = _by_function(metric, [x], kwargs), np.triu_indices(len(x), 1)
    distances = np.zeros(len(first))
    for k in range(len(first)):
        distances[k] = between(first[k], second[k])
    return _delivered(distances, out)


@ports(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: Any = True) -> Any:
    x = np.atleast_1d(X)
    if x.ndim > 2 or x.ndim != {"tomatrix": 1, "tovector": 2}.get(force.lower(), x.ndim):
        raise ValueError(f"an array of {x.ndim} dimensions does not fit `force={force!r}`")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ValueError("a distance matrix must be square")
        if checks and (np.any(x != x.T) or np.any(np.diagonal(x))):
            raise ValueError("a distance matrix must be symmetric, with a diagonal of zeros")
        return x[np.triu_indices(len(x), 1)]
    n = int((2 * len(x)) ** 0.5) + 1
    if n * (n - 1) != 2 * len(x):
        raise ValueError("the length of a distance vector must be n * (n - 1) / 2 for some n")
    places, (first, second) = np.zeros((n, n), np.intp), np.triu_indices(n, 1)
    places[first, second] = np.arange(1, len(x) + 1)  # reading has a cheaper gradient than writing
    return np.pad(x, (1, 0))[places + places.T]


@ports(distance.minkowski)
def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    gaps = np.subtract(*_vectors(u, v))
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if not np.all(np.isfinite(gaps)):
        raise ValueError("array must not contain infs or NaNs")
    return metrics.norm(gaps.astype(np.result_type(gaps if w is None else float, 1.0)), p, _weights(w))


@ports(distance.euclidean)
def _euclidean(u: Any, v: Any, w: Any = None) -> Any:
    length = _minkowski(u, v, 2, w)
    is_by_blas = w is not None or np.result_type(*_vectors(u, v)).kind == "f"
    return float(length) if is_by_blas and versions.euclidean_gives_python_floats() else length


@ports(distance.seuclidean)
def _seuclidean(u: Any, v: Any, V: Any) -> Any:
    u, v, V = _vectors(u, v, np.asarray(V, np.float64))
    if not len(u) == len(v) == len(V):
        raise TypeError("u, v and V must have one length")
    return _euclidean(u, v, 1 / V)


@ports(distance.sqeuclidean)
def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    u, v = _vectors(np.asarray(u) * 1.0, np.asarray(v) * 1.0)
    return metrics.sqeuclidean(as_given, u, v, _weights(w))


@ports(distance.chebyshev)
def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    """As with Python's `max`, a NaN counts only if it comes first."""
    gaps = abs(np.subtract(*_vectors(u, v)))
    gaps = gaps if w is None else gaps * (_weights(w) > 0)
    return np.where(np.isnan(gaps[0]), gaps[0], np.nanmax(gaps))[()]


@ports(distance.mahalanobis)
def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    u, v = _vectors(u, v)
    return metrics.mahalanobis(as_given, u, v, VI)


@ports(distance.correlation)
def _correlation(u: Any, v: Any, w: Any = None, centered: Any = True) -> Any:
    (u, v), w = _vectors(u, v), _weights(w)
    if len(u) != len(v):
        raise ValueError("u and v must have one length")
    if centered:
        return metrics.correlation(as_given, u, v, w)
    if w is None and any(x.dtype.kind != "f" and x.itemsize < 4 for x in (u, v)):
        what = "the cosine distance of booleans or small integers, whose products overflow in SciPy,"
        raise unsupported(what, "convert them to floats")
    return metrics.cosine(as_given, u, v, w)


@ports(distance.cosine)
def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return _correlation(u, v, w, centered=False)


@ports(distance.cityblock)
def _cityblock(u: Any, v: Any, w: Any = None) -> Any:
    u, v = _vectors(u, v)
    return metrics.cityblock(as_given, u, v, _weights(w))


@ports(distance.braycurtis)
def _braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    u, v = _vectors(u, np.asarray(v, np.float64))
    return metrics.braycurtis(as_given, u, v, _weights(w))


@ports(distance.canberra)
def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    """Unlike `cdist`, it passes over NaNs."""
    u, v = _vectors(u, np.asarray(v, np.float64))
    counts = np.isfinite(u) & np.isfinite(v)
    return metrics.canberra(as_given, np.where(counts, u, 0), np.where(counts, v, 0), _weights(w))


@ports(distance.hamming)
def _hamming(u: Any, v: Any, w: Any = None) -> Any:
    u, v = _vectors(u, v)
    if len(u) != len(v) or (w is not None and np.shape(w) != u.shape):
        raise ValueError("u, v and w must have one length")
    return metrics.hamming(as_given, u, v, _weights(w))


@ports(distance.jaccard)
def _jaccard(u: Any, v: Any, w: Any = None) -> Any:
    u, v = _vectors(u, v)
    return metrics.jaccard(as_given, u, v, _weights(w))


@ports(distance.jensenshannon)
def _jensenshannon(p: Any, q: Any, base: Any = None, *, axis: Any = 0, keepdims: Any = False) -> Any:
    p, q = [np.asarray(x) / np.sum(x, axis, keepdims=True) for x in (p, q)]
    total = np.sum(metrics.divergence(p, q), axis, keepdims=keepdims)
    if base is not None:
        total /= np.log(base)
    return primitive("root", total)


def _farthest_plainly(u: Any, v: Any, rng: Any) -> Any:
    return distance.directed_hausdorff(u, v, rng)[1:]


@ports(distance.directed_hausdorff)
def _directed_hausdorff(u: Any, v: Any, rng: Any = 0) -> tuple[Any, int, int]:
    if not isinstance(rng, int | np.integer):
        raise unsupported("directed_hausdorff with an `rng` that is no integer", "pass a seed")
    u, v = _points(np.asarray(u, np.float64)), _points(np.asarray(v, np.float64))
    i, j = search("scipy.spatial.distance.directed_hausdorff", _farthest_plainly, [(np.intp,)] * 2, u, v, rng)
    return float(np.linalg.norm(u[i] - v[j])), int(i), int(j)


def _gaps(x: Any, y: Any) -> Any:
    gaps = np.asarray(y) * np.float64(1) - np.asarray(x)
    return abs(gaps) if gaps.dtype.kind == "c" else gaps


@ports(getattr(spatial, "minkowski_distance_p", None))
def _minkowski_distance_p(x: Any, y: Any, p: Any = 2) -> Any:
    return metrics.norm(_gaps(x, y), np.inf) if p == np.inf else metrics.powers(_gaps(x, y), p)


@ports(getattr(spatial, "minkowski_distance", None))
def _minkowski_distance(x: Any, y: Any, p: Any = 2) -> Any:
    return metrics.norm(_gaps(x, y), p)


@ports(getattr(spatial, "distance_matrix", None))
def _distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = 1000000) -> Any:
    """`threshold` only says when SciPy loops to save memory, which fused code always does."""
    x, y = _points(x), _points(y)
    if x.shape[1] != y.shape[1]:
        raise ValueError("x and y must have the same number of columns")
    return _minkowski_distance(x[:, None], y, p)
