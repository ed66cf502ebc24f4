"""Losses, each a mean over the batch. None broadcasts: shapes (n, 1) and (n,) would make n * n pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tracing.core.operands import extents_of, fits
from ..values import count_to, form_of, require, same_shape
from .activations import log_softmax, softplus
from .layers import flags


def mean_squared_error(predictions: Any, targets: Any) -> Any:
    """The mean of the squared differences.

    >>> float(mean_squared_error(np.array([1.0, 2.0]), np.array([1.0, 4.0])))
    2.0
    """
    _require_same_shape(predictions, targets)
    errors = np.multiply(predictions, 1.0) - targets
    return np.mean(np.real(errors * np.conj(errors)))


def binary_cross_entropy(logits: Any, targets: Any) -> Any:
    """The cross-entropy of `sigmoid(logits)`, for targets from 0 to 1. Pass logits, not probabilities.

    >>> float(binary_cross_entropy(np.array([-1000.0, -1000.0]), np.array([0, 1])))
    500.0
    """
    _require_same_shape(logits, targets)
    require((targets >= 0) & (targets <= 1), "the targets of binary_cross_entropy must lie between 0 and 1")
    targets = _in_dtype_of(logits, targets)
    return np.mean(_weighted(targets, softplus(-logits)) + _weighted(1 - targets, softplus(logits)))


def cross_entropy(logits: Any, targets: Any, mask: Any = None) -> Any:
    """The cross-entropy of `softmax(logits)`, with the classes on the last axis.

    The targets are integer labels, which lack that axis, or probabilities of the shape of the logits. With a
    `mask` of the labels' shape, the mean is over the examples where it is true, and 0 if there are none.

    >>> float(cross_entropy(np.array([[0.0, -1000.0]]), np.array([1])))
    1000.0
    """
    if mask is None:
        return np.mean(_surprises(logits, targets, True))
    ours, theirs = extents_of(logits)[:-1], extents_of(mask)
    require(same_shape(ours, theirs), f"the mask needs the shape {ours}, not {theirs}")
    surprises = _surprises(logits, targets, mask := flags(mask))
    return np.sum(np.where(mask, surprises, 0)) / np.maximum(np.sum(mask), 1).astype(surprises.dtype)


def _surprises(logits: Any, targets: Any, counts: Any) -> Any:
    shape, given = extents_of(logits), form_of(targets).type
    if shape and fits(given.shape, shape):
        _require_same_shape(logits, targets)
        return np.sum(_weighted(_in_dtype_of(logits, targets), -log_softmax(logits)), axis=-1)
    wanted = f"integer labels of shape {shape[:-1]} or probabilities of shape {shape}"
    are_labels = bool(shape) and not given.is_float and same_shape(given.shape, shape[:-1])
    require(are_labels, f"logits of shape {shape} need {wanted}, not {given}")
    classes = np.shape(logits)[-1]
    is_class = (targets >= 0) & (targets < classes)
    require(is_class if counts is True else is_class | ~counts, f"a label lies outside range({shape[-1]})")
    chosen = np.expand_dims(targets, -1) == count_to(classes)
    return -np.sum(np.where(chosen, log_softmax(logits), 0), axis=-1)


def _weighted(probability: Any, surprise: Any) -> Any:
    """An outcome that never happens costs nothing, even if the model rules it out."""
    return probability * np.where((probability == 0) & (surprise == np.inf), 0, surprise)


def _in_dtype_of(logits: Any, targets: Any) -> Any:
    """Integer targets would make the loss of a float32 model float64."""
    model = form_of(logits).type
    return np.reshape(targets, np.shape(targets)).astype(model.dtype) if model.is_float else targets


def _require_same_shape(predictions: Any, targets: Any) -> None:
    ours, theirs = form_of(predictions).type.shape, form_of(targets).type.shape
    require(
        same_shape(ours, theirs), f"the predictions have shape {ours}, but the targets have shape {theirs}"
    )
