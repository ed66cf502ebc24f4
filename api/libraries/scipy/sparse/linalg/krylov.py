"""Krylov methods. Each improves `x` until the residual is below `limit`, and gives it with SciPy's `info`.

`apply` multiplies by the matrix, and `precondition` by something near its inverse.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def conjugate_gradients(apply: Any, precondition: Any, b: Any, x: Any, limit: Any, most: Any) -> Any:
    residual, direction, last = b - apply(x), np.zeros_like(b), b.dtype.type(1)
    info = most
    for _ in range(most):
        if np.linalg.norm(residual) < limit:
            info = 0
            break
        smoothed = precondition(residual)
        weight = np.vdot(residual, smoothed)
        direction = smoothed + weight / last * direction
        image = apply(direction)
        step = weight / np.vdot(direction, image)
        x, residual, last = x + step * direction, residual - step * image, weight
    return x, info


def stabilised(apply: Any, precondition: Any, b: Any, x: Any, limit: Any, most: Any, noise: Any = 0) -> Any:
    """BiCGStab. With `noise` in the shadow residual, a right side that is mostly zeros does not break it."""
    residual, direction, image = b - apply(x), np.zeros_like(b), np.zeros_like(b)
    shadow = residual + noise * np.sin(np.arange(len(b)) ** 2.0 + 1).astype(b.dtype) if noise else residual
    last = step = smoothing = b.dtype.type(1)
    info, tiny = most, float(np.finfo(b.dtype).eps) ** 2
    for _ in range(most):
        weight = np.vdot(shadow, residual)
        is_done = np.linalg.norm(residual) < limit
        if is_done or abs(weight) < tiny or abs(smoothing) < tiny:
            info = 0 if is_done else -10 if abs(weight) < tiny else -11
            break
        direction = residual + weight / last * (step / smoothing) * (direction - smoothing * image)
        move = precondition(direction)
        image = apply(move)
        overlap = np.vdot(shadow, image)
        if overlap == 0:
            info = -11
            break
        step, last = weight / overlap, weight
        x, residual = x + step * move, residual - step * image
        if np.linalg.norm(residual) < limit:
            info = 0
            break
        move = precondition(residual)
        bend = apply(move)
        smoothing = np.vdot(bend, residual) / np.vdot(bend, bend)
        x, residual = x + smoothing * move, residual - smoothing * bend
    return x, info


def minimal_residuals(
    apply: Any, precondition: Any, b: Any, x: Any, limit: Any, most: Any, restart: int
) -> Any:
    """GMRES, preconditioned on the right, so that it sees the true residual. `most` counts the restarts."""
    residual = b - apply(x)
    for _ in range(most):
        if not np.linalg.norm(residual) > limit:
            break
        x = x + precondition(_cycle(lambda v: apply(precondition(v)), residual, limit, restart))
        residual = b - apply(x)
    return x, 0 if np.linalg.norm(residual) <= limit else most


def _cycle(apply: Any, residual: Any, limit: Any, size: int) -> Any:
    """Arnoldi's process. The product of the Givens rotations keeps its Hessenberg matrix a triangle."""
    dtype, length = residual.dtype, np.linalg.norm(residual)
    basis, triangle = np.zeros((size + 1, len(residual)), dtype), np.eye(size, dtype=dtype)
    rotations, count = np.eye(size + 1, dtype=dtype), 0
    basis[0] = residual / length
    while count < size and abs(rotations[count, 0]) * length > limit:
        vector, column = apply(basis[count]), np.zeros(size + 1, dtype)
        for k in range(count + 1):
            column[k] = np.vdot(basis[k], vector)
            vector = vector - column[k] * basis[k]
        column, height = rotations @ column, np.linalg.norm(vector)
        pivot = np.hypot(abs(column[count]), height)
        if not pivot > 0:
            break
        cosine, sine = column[count] / pivot, height / pivot
        upper, lower = rotations[count].copy(), rotations[count + 1].copy()
        rotations[count], rotations[count + 1] = (
            np.conj(cosine) * upper + sine * lower,
            cosine * lower - sine * upper,
        )
        column[count] = pivot
        triangle[:, count] = column[:size]
        basis[count + 1] = vector / (height + (height == 0))
        count += 1
    weights = np.where(np.arange(size) < count, rotations[:size, 0] * length, 0)
    for k in range(count - 1, -1, -1):
        weight = weights[k] / triangle[k, k]
        weights -= weight * triangle[:, k]
        weights[k] = weight
    return weights @ basis[:size]
