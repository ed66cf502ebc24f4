"""Unit quaternions, stored as (x, y, z, w) along the last axis. All is smooth at the identity."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....custom import Custom

# The series of sin(x) / x, cos(x) and arctan(x) / x in x², which are exact to rounding while that is small.
_SINC = 1 / 362880, -1 / 5040, 1 / 120, -1 / 6, 1
_COSINE = 1 / 40320, -1 / 720, 1 / 24, -1 / 2, 1
_ARCTANC = -1 / 11, 1 / 9, -1 / 7, 1 / 5, -1 / 3, 1
_SMALL = 1e-3
_IN_LOCK = 1e-7  # radians from gimbal lock, within which SciPy sets the third Euler angle to zero


def _entries(x: Any) -> list[Any]:
    return [x[..., k] for k in range(x.shape[-1])]


def joined(vector: Any, w: Any) -> Any:
    return np.concatenate([vector, np.asarray(w)[..., None]], -1)


def unit(x: Any) -> Any:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def product(p: Any, q: Any) -> Any:
    (a, b, c, d), (x, y, z, w) = _entries(p), _entries(q)
    i, j, k = b * z - c * y, c * x - a * z, a * y - b * x
    vector = d * x + w * a + i, d * y + w * b + j, d * z + w * c + k
    return np.stack([*vector, d * w - a * x - b * y - c * z], -1)


def canonical(q: Any) -> Any:
    """Of q and -q, the one for which the first of w, x, y and z that is not zero is positive."""
    x, y, z, w = _entries(q)
    leading = np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z)))
    return q * np.where(leading < 0, -1.0, 1.0)[..., None]


def from_rotvec(v: Any) -> Any:
    """A small angle is never taken out of its square, since the root has no derivative at 0."""
    square = np.sum(v * v, -1) / 4
    is_small = square < _SMALL
    half = np.sqrt(np.where(is_small, 1.0, square))
    sinc = np.where(is_small, np.polyval(_SINC, square), np.sin(half) / half)
    cosine = np.where(is_small, np.polyval(_COSINE, square), np.cos(half))
    return joined(v * (sinc / 2)[..., None], cosine)


def as_rotvec(q: Any) -> Any:
    q = canonical(q)
    vector, w = q[..., :3], q[..., 3]
    square = np.sum(vector * vector, -1)
    is_small = square < _SMALL
    sine, cosine = np.sqrt(np.where(is_small, 1.0, square)), np.where(is_small, w, 1.0)
    series = np.polyval(_ARCTANC, square / (cosine * cosine)) / cosine
    return vector * (2 * np.where(is_small, series, np.arctan2(sine, w) / sine))[..., None]


def as_matrix(q: Any) -> Any:
    x, y, z, w = _entries(q)
    rows = [
        *(x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), -(x * x) - y * y + z * z + w * w),
    ]
    return np.stack(rows, -1).reshape(*q.shape[:-1], 3, 3)


def _skew_part(m: Any) -> list[Any]:
    return [m[..., 2, 1] - m[..., 1, 2], m[..., 0, 2] - m[..., 2, 0], m[..., 1, 0] - m[..., 0, 1]]


def from_matrix(m: Any) -> Any:
    """Each row of 4 q qᵀ is linear in an orthogonal matrix. That of q's largest entry is the safest."""
    a, b, c = m[..., 0, 0], m[..., 1, 1], m[..., 2, 2]
    xy, xz, yz = m[..., 0, 1] + m[..., 1, 0], m[..., 0, 2] + m[..., 2, 0], m[..., 1, 2] + m[..., 2, 1]
    trace, (xw, yw, zw) = a + b + c, _skew_part(m)
    largest, q = a, np.stack([1 - trace + 2 * a, xy, xz, xw], -1)
    for size, row in (
        (b, [xy, 1 - trace + 2 * b, yz, yw]),
        (c, [xz, yz, 1 - trace + 2 * c, zw]),
        (trace, [xw, yw, zw, 1 + trace]),
    ):
        largest, q = np.maximum(size, largest), np.where((size > largest)[..., None], np.stack(row, -1), q)
    return unit(q)


def from_euler(axes: list[int], is_extrinsic: bool, angles: Any) -> Any:
    q = None
    for axis, angle in zip(axes, _entries(angles)):
        turn = joined(np.sin(angle / 2)[..., None] * np.eye(3)[axis], np.cos(angle / 2))
        q = turn if q is None else product(turn, q) if is_extrinsic else product(q, turn)
    return q


def as_euler(axes: list[int], is_extrinsic: bool, q: Any) -> Any:
    """By the method of Bernardes and Viollet, which finds half the sum and difference of the outer angles."""
    i, j, k = axes if is_extrinsic else axes[::-1]
    handedness = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = q[..., 3], q[..., i], q[..., j], handedness * q[..., 3 - i - j]
    if i != k:  # a quarter turn about the middle axis makes the outer axes the same
        a, b, c, d = a - c, b + d, c + a, d - b
    middle, mean, gap = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b)), np.arctan2(b, a), np.arctan2(d, c)
    is_folded = middle <= _IN_LOCK
    is_locked = is_folded | (np.pi - middle <= _IN_LOCK)
    whole = 2 * np.where(is_folded, mean, -gap if is_extrinsic else gap)
    first = np.where(is_locked, whole if is_extrinsic else 0.0, mean - gap)
    last = np.where(is_locked, 0.0 if is_extrinsic else whole, mean + gap)
    if i != k:
        middle, last = middle - np.pi / 2, handedness * last
    angles = np.stack([first, middle, last] if is_extrinsic else [last, middle, first], -1)
    return angles - np.where(abs(angles) > np.pi, np.copysign(2 * np.pi, angles), 0.0)


def stiffness(aligned: Any) -> Any:
    """How fast the trace of Rᵀ M falls off as R turns away from its best, given Rᵀ M there."""
    return np.trace(aligned, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - aligned


@Custom
def nearest_to(matrix: Any, q: Any) -> Any:
    """q, which is known to be the rotation nearest to the matrix, with the derivatives of that.

    Those of the SVD that finds it are NaN at repeated singular values, which every rotation has.
    """
    return q.copy()


@nearest_to.pushforward
def _(matrix: Any, q: Any, change: Any, _: Any, *, result: Any) -> tuple[Any, Any]:
    """The rotation turns so that Rᵀ M stays symmetric."""
    back = np.swapaxes(as_matrix(result), -1, -2)
    torque = np.stack(_skew_part(back @ change), -1)
    turn = np.linalg.solve(stiffness(back @ matrix), torque[..., None])[..., 0]
    return result, product(result, joined(turn / 2, np.zeros(turn.shape[:-1])))
