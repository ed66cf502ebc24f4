"""`Rotation` and `Slerp`, on traced quaternions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.spatial import transform

from ....stopping import stop_gradient
from ....tracing.core.operands import axes_of
from ....tracing.core.ports import Twin, ports
from ....tracing.libraries.common import only, primitive
from . import quaternions
from .quaternions import joined, nearest_to, product, unit

_HAS_SHAPE = hasattr(transform.Rotation, "shape")  # before SciPy 1.17, a stack had one axis
_ONE = transform.Rotation.identity()
_GIVES_FLOAT = type(_ONE.magnitude()) is float
_COMPARES_AS_STACK = np.ndim(_ONE.approx_equal(_ONE)) == 1


def _stack_of(x: Any, name: str, *shape: int) -> Any:
    x = np.asarray(x, np.float64)
    if x.shape[-len(shape) :] != shape or (x.ndim > len(shape) + 1 and not _HAS_SHAPE):
        raise ValueError(f"`{name}` must have the shape {shape}, or be a stack of such")
    return x


def _normalised(q: Any) -> Any:
    length = np.linalg.norm(q, axis=-1, keepdims=True)
    if not np.all(length > 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return q / length


def _axes(seq: str, fewest: int) -> tuple[list[int], bool]:
    """And whether they are extrinsic."""
    is_valid = fewest <= len(seq) <= 3 and (set(seq) <= set("xyz") or set(seq) <= set("XYZ"))
    if not is_valid or any(a == b for a, b in pairwise(seq)):
        raise ValueError(f"{seq!r} is not {fewest} to 3 axes of 'xyz', or of 'XYZ', with none twice in a row")
    return ["xyz".index(axis) for axis in seq.lower()], seq.islower()


def _weights(weights: Any) -> Any:
    weights = np.asarray(weights, np.float64)
    if np.any(weights < 0):
        raise ValueError("`weights` must not be negative")
    return weights


def _quat_of(rotation: Any) -> Any:
    if not isinstance(rotation, transform.Rotation):
        raise TypeError(f"a Rotation is needed, not {type(rotation).__name__}")
    return rotation.as_quat()


def _orthogonalised(matrix: Any) -> Any:
    u, _, vh = np.linalg.svd(matrix)
    u[..., 2] *= np.sign(np.linalg.det(u @ vh))[..., None]
    return u @ vh


class Rotation(Twin, of=[transform.Rotation]):
    _original, _changing = transform.Rotation, ("__setitem__",)

    def __init__(self, quat: Any) -> None:
        self._quat = quat

    @classmethod
    def of(cls, plain: Any) -> Rotation:
        return Rotation(plain.as_quat())

    _joined = of

    @classmethod
    def from_quat(cls, quat: Any, *, scalar_first: Any = False) -> Rotation:
        return _rotation(quat, scalar_first=scalar_first)

    @classmethod
    def from_rotvec(cls, rotvec: Any, degrees: Any = False) -> Rotation:
        rotvec = _stack_of(rotvec, "rotvec", 3)
        return Rotation(quaternions.from_rotvec(np.radians(rotvec) if degrees else rotvec))

    @classmethod
    def from_mrp(cls, mrp: Any) -> Rotation:
        mrp = _stack_of(mrp, "mrp", 3)
        square = np.sum(mrp * mrp, -1)
        return Rotation(joined(2 * mrp, 1 - square) / (1 + square)[..., None])

    @classmethod
    def from_euler(cls, seq: str, angles: Any, degrees: Any = False) -> Rotation:
        axes, is_extrinsic = _axes(seq, 1)
        angles = np.asarray(angles, np.float64)
        if angles.ndim == 0 or (angles.ndim == len(axes) == 1 and not _HAS_SHAPE):
            angles = angles[..., None]
        angles = _stack_of(angles, "angles", len(axes))
        return Rotation(quaternions.from_euler(axes, is_extrinsic, np.radians(angles) if degrees else angles))

    @classmethod
    def from_matrix(cls, matrix: Any, *, assume_valid: Any = False) -> Rotation:
        matrix = _stack_of(matrix, "matrix", 3, 3)
        if assume_valid:
            return Rotation(quaternions.from_matrix(matrix))
        m = stop_gradient(matrix)
        if np.any(np.sum(np.cross(m[..., 0, :], m[..., 1, :]) * m[..., 2, :], -1) <= 0):
            raise ValueError("Non-positive determinant: the matrix of a rotation must be right-handed")
        if not np.all(np.isfinite(m)):
            raise np.linalg.LinAlgError("SVD did not converge")
        is_close = np.isclose(m @ np.swapaxes(m, -1, -2), np.eye(3), atol=1e-12)
        if not np.all(is_close):
            m = np.where(np.all(is_close, (-2, -1), keepdims=True), m, _orthogonalised(m))
        return Rotation(nearest_to(matrix, quaternions.from_matrix(m)))

    @classmethod
    def concatenate(cls, rotations: Any) -> Rotation:
        if isinstance(rotations, transform.Rotation):
            return Rotation(rotations.as_quat())
        return Rotation(np.concatenate([np.atleast_2d(_quat_of(rotation)) for rotation in rotations]))

    @classmethod
    def align_vectors(cls, a: Any, b: Any, weights: Any = None, return_sensitivity: Any = False) -> Any:
        a, b = np.atleast_2d(_stack_of(a, "a", 3), _stack_of(b, "b", 3))
        w = np.ones(len(a)) if weights is None else _weights(weights)
        if a.shape != b.shape or a.ndim > 2 or w.shape != (len(a),):
            raise ValueError("`a` and `b` must have one shape, (3,) or (N, 3), with a weight for each vector")
        is_exact = np.isinf(w)
        if len(a) == 1 or (weights is not None and np.any(is_exact)):
            if np.sum(is_exact) > 1 or return_sensitivity:
                raise ValueError("at most one pair can be aligned exactly, and then there is no sensitivity")
            w = np.where(is_exact, 0.0, w)
            q = _aligning_exactly(a, b, w, np.argmax(is_exact))
        else:
            moments = (w[:, None] * a).T @ b
            q = nearest_to(moments, quaternions.from_matrix(_orthogonalised(stop_gradient(moments))))
        matrix = quaternions.as_matrix(q)
        misfit = primitive("root", np.sum(w[:, None] * (a - b @ matrix.T) ** 2))
        if not return_sensitivity:
            return Rotation(q), misfit
        stiffness = quaternions.stiffness((w[:, None] * a).T @ b @ matrix.T)
        return Rotation(q), misfit, np.mean(w) * np.linalg.inv(stiffness)

    def as_quat(self, canonical: Any = False, *, scalar_first: Any = False) -> Any:
        q = quaternions.canonical(self._quat) if canonical else self._quat.copy()
        return np.roll(q, 1, -1) if scalar_first else q

    def as_rotvec(self, degrees: Any = False) -> Any:
        rotvec = quaternions.as_rotvec(self._quat)
        return np.degrees(rotvec) if degrees else rotvec

    def as_mrp(self) -> Any:
        q = self._quat * np.where(self._quat[..., 3:] < 0, -1.0, 1.0)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: str, degrees: Any = False, *, suppress_warnings: Any = False) -> Any:
        """Nothing warns at run time, so the warnings are suppressed either way."""
        angles = quaternions.as_euler(*_axes(seq, 3), self._quat)
        return np.degrees(angles) if degrees else angles

    def as_matrix(self) -> Any:
        return quaternions.as_matrix(self._quat)

    def apply(self, vectors: Any, inverse: Any = False) -> Any:
        vectors, matrix = _stack_of(vectors, "vectors", 3), self.as_matrix()
        matrix = matrix if inverse else np.swapaxes(matrix, -1, -2)
        return vectors @ matrix if self.single else np.sum(vectors[..., None] * matrix, -2)

    def inv(self) -> Rotation:
        return Rotation(self._quat * np.array([-1.0, -1.0, -1.0, 1.0]))

    def magnitude(self) -> Any:
        """As a norm, whose square has the right curvature at 0."""
        angle = np.linalg.norm(self.as_rotvec(), axis=-1)
        return float(angle) if self.single and _GIVES_FLOAT else angle

    def approx_equal(self, other: Any, atol: Any = None, degrees: Any = False) -> Any:
        atol = 1e-8 if atol is None else np.radians(atol) if degrees else atol
        is_near = Rotation(product(_quat_of(other), self.inv()._quat)).magnitude() < atol
        return np.atleast_1d(is_near) if _COMPARES_AS_STACK else is_near

    def mean(self, weights: Any = None, axis: Any = None) -> Rotation:
        """The rotation nearest to the weighted sum of the matrices."""
        q = np.atleast_2d(self._quat)
        if not len(q):
            raise ValueError("an empty stack of rotations has no mean")
        w = np.ones(q.shape[:-1]) if weights is None else _weights(weights)
        if q.ndim == 2 and w.shape != (len(q),):
            raise ValueError("`weights` must have one entry for each rotation")
        axes, w = axes_of(axis, q.ndim - 1), w[..., None, None]
        scatter = stop_gradient(np.sum(w * q[..., None] * q[..., None, :], axes))
        total = np.sum(w * quaternions.as_matrix(q), axes)
        return Rotation(nearest_to(total, np.linalg.eigh(scatter).eigenvectors[..., -1]))

    @property
    def single(self) -> bool:
        return bool(self._quat.ndim == 1)

    @property
    def shape(self) -> Any:
        return self._quat.shape[:-1]

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, transform.Rotation):
            return NotImplemented
        return Rotation(_normalised(product(self._quat, other.as_quat())))

    __imul__ = __mul__

    def __pow__(self, n: Any) -> Rotation:
        if np.size(n) != 1:
            raise ValueError("the exponent must be a scalar")
        n = np.reshape(n, ())
        keeps_sign = (abs(n) == 1) & (quaternions.canonical(self._quat) != self._quat).any(-1, keepdims=True)
        return Rotation(quaternions.from_rotvec(n * self.as_rotvec()) * np.where(keeps_sign, -1.0, 1.0))

    __ipow__ = __pow__

    def _stack(self) -> Any:
        if self.single:
            raise TypeError("a single rotation has no length and no items")
        return self._quat

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._stack())

    def __getitem__(self, indexer: Any) -> Rotation:
        return Rotation(self._stack()[indexer, ...].copy())

    _item = __getitem__

    def __setitem__(self, indexer: Any, value: Any) -> None:
        self._quat = self._stack().copy()  # a new attribute is what tracing sees as a change of the object
        self._quat[indexer, ...] = _quat_of(value)

    def __iter__(self) -> Iterator[Rotation]:
        return map(self._item, range(len(self)))


@ports(transform.Rotation)
def _rotation(quat: Any, normalize: Any = True, copy: Any = True, scalar_first: Any = False) -> Rotation:
    only("Rotation", "normalize", normalize, True)  # and normalising always makes a copy
    q = _stack_of(quat, "quat", 4)
    return Rotation(_normalised(np.roll(q, -1, -1) if scalar_first else q))


for _name, _member in vars(Rotation).items():
    if type(_member) is classmethod and (_theirs := getattr(transform.Rotation, _name, None)):
        # These were class methods before SciPy made them static.
        ports(_theirs)(_member.__func__ if inspect.ismethod(_theirs) else partial(_member.__func__, Rotation))


def _aligning_exactly(a: Any, b: Any, weights: Any, k: Any) -> Any:
    """The shortest turn that takes b[k] along a[k], and then the twist that fits the rest best."""
    if not (np.any(a[k]) and np.any(b[k])):
        raise ValueError("vectors of length zero cannot be aligned")
    target, start = unit(a[k]), unit(b[k])
    halfway = target + start
    q = joined(np.cross(start, halfway), halfway @ halfway / 2)
    if not np.any(np.cross(start, target)) and start @ target < 0:  # any axis will do, and this is SciPy's
        q = joined(np.cross(np.eye(3)[np.argmin(abs(target))], target), 0.0)
    q = unit(q)
    if len(a) == 1:
        return q
    turned = b @ quaternions.as_matrix(q).T
    sine = weights @ np.cross(turned, a) @ target
    cosine = weights @ (np.sum(turned * a, -1) - (turned @ target) * (a @ target))
    return product(quaternions.from_rotvec(np.arctan2(sine, cosine) * target), q)


class Slerp(Twin, of=[transform.Slerp]):
    _original = transform.Slerp

    def __init__(self, times: Any, rotations: Rotation, rotvecs: Any) -> None:
        self.times, self.timedelta, self.rotations, self.rotvecs = times, np.diff(times), rotations, rotvecs

    @classmethod
    def of(cls, plain: Any) -> Slerp:
        return Slerp(np.array(plain.times), Rotation.of(plain.rotations), np.array(plain.rotvecs))

    def __call__(self, times: Any) -> Rotation:
        t = np.asarray(times, np.float64)
        if t.ndim > 1:
            raise ValueError("`times` must be a number or a vector")
        if not np.all((self.times[0] <= t) & (t <= self.times[-1])):
            raise ValueError("the times must lie between those of the first and the last rotation")
        k = np.maximum(np.searchsorted(self.times, t) - 1, 0)
        share = (t - self.times[k]) / self.timedelta[k]
        return self.rotations[k] * Rotation.from_rotvec(self.rotvecs[k] * share[..., None])  # type: ignore[no-any-return]


@ports(transform.Slerp)
def _slerp(times: Any, rotations: Any) -> Slerp:
    q, times = _quat_of(rotations), np.array(times, np.float64)
    if q.ndim != 2 or times.shape != (len(q),) or len(q) < 2:
        raise ValueError("Slerp needs a sequence of at least 2 rotations, and a time for each")
    if np.any(np.diff(times) <= 0):
        raise ValueError("the times must be strictly increasing")
    starts = Rotation(q[:-1])
    return Slerp(times, starts, (starts.inv() * Rotation(q[1:])).as_rotvec())
