"""Where releases of NumPy and SciPy disagree. We follow the installed one, and ask it how it behaves."""

from __future__ import annotations

import sys
import warnings
from functools import cache

import numpy as np


@cache
def counts_in_python_ints() -> bool:
    """Whether `np.count_nonzero(x)` is a Python int, which does not widen a float32 that it scales."""
    count: object = np.count_nonzero([])
    return type(count) is int


@cache
def clips_by_value() -> bool:
    """Whether a Python int that bounds an integer array may lie beyond its dtype."""
    try:
        np.clip(np.zeros(1, np.uint8), -1, 1)
    except OverflowError:
        return False
    return True


@cache
def ranks_quantiles_in_float32() -> bool:
    """Whether a Python float `q` is rounded to a float32 array's dtype, which may pick the next entry."""
    return bool(np.quantile(np.arange(101, dtype=np.float32), 0.6, method="higher") == 61)


@cache
def cov_transposes_one_row() -> bool:
    """Whether `rowvar=False` makes a matrix of one row a single observation."""
    return np.cov([[0.0, 1.0]], rowvar=False, bias=True).ndim == 2


@cache
def cho_factor_zeroes_a_triangle() -> bool:
    """Otherwise the unused triangle keeps the entries of the argument."""
    return bool(sys.modules["scipy.linalg"].cho_factor(np.eye(2) + 1)[0][1, 0] == 0)


@cache
def poly_takes_a_scalar() -> bool:
    """And `np.roots` likewise."""
    try:
        np.poly(1.0)
    except TypeError:
        return False
    return True


@cache
def crosses_plane_vectors() -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            np.cross([1, 0], [0, 1])
    except ValueError:
        return False
    return True


@cache
def cho_factor_flag_is_an_array() -> bool:
    """For a single matrix. A stack always has an array of flags."""
    return isinstance(sys.modules["scipy.linalg"].cho_factor(np.eye(1))[1], np.ndarray)


@cache
def ranks_are_floats() -> bool:
    """For every method of `rankdata`, and in the precision of the data."""
    return bool(sys.modules["scipy.stats"].rankdata([0], "min").dtype.kind == "f")


@cache
def gmean_widens_short_integers() -> bool:
    return bool(sys.modules["scipy.stats"].gmean(np.ones(1, np.int16)).dtype == np.float64)


@cache
def euclidean_gives_python_floats() -> bool:
    return type(sys.modules["scipy.spatial.distance"].euclidean([0.0], [1.0])) is float
