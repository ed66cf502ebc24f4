"""Sums over the labelled regions of an image."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from ....tracing.core.ports import ports
from ..stencils import trailing


@ports(ndimage.sum_labels, getattr(ndimage, "sum", None))
def _sum_labels(input: Any, labels: Any = None, index: Any = None) -> Any:
    if labels is None:
        return np.sum(input)
    input, labels = np.broadcast_arrays(np.asarray(input), np.asarray(labels))
    if index is None or np.isscalar(index):
        return np.sum(np.where(labels > 0 if index is None else labels == index, input, 0))
    index, labels = np.asarray(index), labels.ravel()
    if not index.size:
        return np.zeros(index.shape)
    wanted, sums = np.sort(index, axis=None), np.zeros(index.size)
    place = np.minimum(np.searchsorted(wanted, labels), index.size - 1)
    np.add.at(sums, place, np.where(wanted[place] == labels, input.ravel(), 0).astype(float))
    return sums[np.searchsorted(wanted, index)]


@ports(ndimage.mean)
def _mean(input: Any, labels: Any = None, index: Any = None) -> Any:
    return _sum_labels(input, labels, index) / _sum_labels(np.ones(np.shape(input)), labels, index)


@ports(ndimage.center_of_mass)
def _center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    x = np.asarray(input)
    mass = _sum_labels(x, labels, index)
    positions = [trailing(np.arange(x.shape[k], dtype=float), x.ndim - 1 - k) for k in range(x.ndim)]
    centre = [_sum_labels(x * position, labels, index) / mass for position in positions]
    return [tuple(row) for row in np.array(centre).T] if np.ndim(mass) else tuple(centre)
