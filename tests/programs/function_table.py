"""Calls of the array functions. See function_inputs.py for the meaning of the parameters' names.

A row may write to its arguments: their final contents are compared too.
"""

import numpy as np
from numpy import s_
from numpy.lib.stride_tricks import sliding_window_view

from tests.helpers.optional import scipy
from tests.programs.function_inputs import each, named

TOTALS = named(np, "sum prod")
EXTREMES = named(np, "max min")
MOMENTS = named(np, "mean var std")

REDUCTIONS = [
    *each(lambda f, x: (f(x), f(x, -1, keepdims=True)), *TOTALS, *EXTREMES, *MOMENTS, np.ptp),
    *each(lambda f, T, m: f(T, (0, -1), where=m, initial=0.5), *TOTALS, *EXTREMES),
    *each(lambda f, x, m: f(x, where=m, dtype=np.float64), *MOMENTS),
    *each(lambda f, n, m: (f(n, axis=0), f(m)), *TOTALS, *EXTREMES, *MOMENTS),
    *each(
        lambda f, h: (f(h), f(h, axis=1, keepdims=True)), *named(np, "nansum nanprod nanmax nanmin nanmean")
    ),
    *each(lambda f, h: (f(h), f(h, axis=1)), *named(np, "nanvar nanstd nanargmax nanargmin nanmedian")),
    *each(lambda f, x, h: (f(x), f(x, -1, keepdims=True), f(h, 0)), np.argmax, np.argmin),
    *each(lambda f, n, m: (f(n), f(m, axis=-1)), np.any, np.all, np.count_nonzero),
    *each(lambda f, x, n: (f(x), f(x, -1), f(n, 0)), np.cumsum, np.cumprod),
    *each(lambda f, h: f(h, axis=0), np.nancumsum, np.nancumprod),
    *each(lambda f, x: f(x, axis=1, include_initial=True), *named(np, "cumulative_sum cumulative_prod")),
    lambda x: (x.sum(), x.prod(), x.mean(), x.cumsum(), x.cumprod()),
    lambda x: (x.max(), x.min(), x.argmax(), x.argmin(), np.amax(x), np.amin(x)),
    lambda x, m: (x.var(ddof=1), x.std(ddof=1), m.any(), m.all(where=x > 0)),
    lambda x: np.std(x, 0, mean=np.mean(x, 0, keepdims=True), correction=1),
    lambda x, v: (np.sum(x, 0, None, v), np.cumsum(x, 1, out=x)),
    lambda x, p: (np.average(x), np.average(x, weights=p, returned=True)),
    lambda x, v: np.average(x, -1, v * v, keepdims=True),
    lambda x, n: (np.median(x), np.median(x, 0, keepdims=True), np.median(n, -1)),
    lambda x, a: (np.quantile(x, a), np.quantile(x, [0.1, 1.0], axis=-1, keepdims=True)),
    lambda T, h: (np.percentile(T, 37, axis=(0, 2)), np.quantile(h, 0.5, 1)),
    *each(lambda f, x: np.quantile(x, 0.4, 1, method=f), "lower", "higher", "nearest", "midpoint"),
    lambda x, n: (np.quantile(n, 1), np.quantile(x, [0, 1]), np.percentile(n, 100)),
    lambda h: (np.nanquantile(h, 0.3), np.nanpercentile(h, [20, 75], axis=1)),
    lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True)),
    lambda v, w: np.cov(v, w, fweights=[1, 2, 1, 3], aweights=w * w),
    lambda x: (np.corrcoef(x), np.cov(x[:1], rowvar=False, bias=True)),
    *each(lambda f, x, y: scipy.spatial.distance.cdist(x, y, f), "euclidean", "sqeuclidean", "cityblock"),
    lambda x: (scipy.spatial.distance.pdist(x), scipy.spatial.distance.pdist(x, "chebyshev")),
    lambda x, v: (np.histogram_bin_edges(x, 3), np.array_equiv(x, v), np.array_equiv(v, [v, v])),
    lambda n, x: (np.bincount(n.ravel(), minlength=4), np.bincount(n.ravel(), x.ravel(), 3)),
    lambda x, y: (np.histogram(x, 4, (-1.5, 1.5), weights=y), np.histogram(x, 3)),
    lambda x, r, m: (np.histogram(x, r, density=True), np.histogram(x, 2, (-1, 1), weights=m)),
    lambda x, y: (np.array_equal(x, y), np.array_equal(x, x + 0), np.array_equal(x, y[None])),
    *each(lambda f, v, x: (f(v), f(x, axis=-1)), *named(scipy.special, "logsumexp softmax log_softmax")),
    lambda x, y: scipy.special.logsumexp(x, 1, y, keepdims=True, return_sign=True),
    lambda T: np.apply_along_axis(lambda line: [line.max(), line[0]], 1, np.tile(T, 9)),
    lambda x, v: np.vectorize(lambda s, t: s * t if s > 0 else s)(x, v),
    lambda x: np.apply_along_axis(lambda line: np.outer(line, line[:2]), 0, x),
]

SHAPES = [
    lambda x: (np.shape(x), np.ndim(x), np.size(x), np.result_type(x, 1.0, np.int8).itemsize),
    lambda x: (np.iscomplexobj(x), np.isrealobj(x), x.view()),
    lambda x: (np.reshape(x, -1), x.reshape(1, -1), x.T.reshape(-1)),
    lambda x: (x.reshape(2, 6, order="F"), x[:, ::2].reshape(-1), x[:, :3].reshape(-1)),
    lambda x: (np.ravel(x), x.ravel("F"), x.flatten(), x.T.ravel(), x.ravel()[::2].ravel()),
    lambda T: (np.transpose(T), T.transpose(), T.T),
    lambda T: (T.transpose(1, 0, 2), np.swapaxes(T, 0, -1), T.swapaxes(1, 2), T.mT, np.matrix_transpose(T)),
    lambda T: (np.moveaxis(T, (0, 1), (-1, 0)), np.rollaxis(T, 2, 1)),
    lambda x: (np.squeeze(x[None]), x[..., None].squeeze(-1), np.expand_dims(x, (0, -1))),
    lambda v: (np.atleast_1d(v), np.atleast_2d(v), np.atleast_3d(v, v[None])),
    lambda x, v: (np.broadcast_to(v, (2, 4)), np.broadcast_arrays(x, v)),
    lambda x: (np.flip(x), np.isreal(x), np.iscomplex(x), np.asarray_chkfinite(x)),
    lambda x: (np.flip(x, 1), np.flipud(x), np.fliplr(x), [np.rot90(x, turns) for turns in range(4)]),
    lambda T: (np.diagonal(T, 1, 2, 1), T.diagonal(-1), np.trace(T, 0, 1, 2), T.trace()),
    lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, axis=-1)),
    lambda x: (np.array(x), np.asarray(x), np.asanyarray(x), np.asarray(x, np.float64), np.array(x, ndmin=3)),
    lambda x: (
        np.copy(x),
        x.copy(),
        np.ascontiguousarray(x),
        np.ascontiguousarray(x.T),
        np.asfortranarray(x),
    ),
    lambda a, b: (np.array([[a, 1], [2.5, b]]), np.sum([a, b]), np.asarray(a * b), np.exp([a, b])),
    lambda x: (
        np.float32(x > 0),
        np.float64(x),
        np.bool_(x),
        np.int8(x),
        np.int16(x),
        np.int32(x),
        np.int64(x),
    ),
    lambda n: (np.uint8(n), np.uint16(n), np.uint32(n), np.uint64(n)),
    lambda n: (np.longlong(n), np.ulonglong(n), np.intc(n), np.uintc(n)),
    lambda x, n: (x.tolist(), n.item(0), x.item(-1)),
    lambda x, a: (np.zeros_like(x), np.ones_like(x, int), np.empty_like(x).shape, np.full_like(x, a)),
    lambda v, a: (np.full(3, a), np.full((2, 4), v, np.float64)),
    lambda k: np.arange(k.item(), k.item() + 3),
    lambda a, b: (np.linspace(a, b, 5), np.linspace(a, 2.0, 4, endpoint=False, retstep=True)),
    lambda v, w: np.linspace(v, w, 3, axis=-1),
    lambda a, b: (np.logspace(a, b, 4), np.geomspace(a, b, 4)),
    lambda v, u: (np.meshgrid(v, u), np.meshgrid(v, u, v, indexing="ij", sparse=True, copy=False)),
    lambda x, v: (np.diag(v), np.diag(v, -1), np.diag(x, 1), np.diagflat(v, 1)),
    lambda T, k: (np.tril(T), np.triu(T, 1), np.tril(T[0, 0], -1), np.triu(T, k)),
    lambda A: (A[np.tril_indices_from(A)], A[np.triu_indices_from(A, 1)], A[np.diag_indices_from(A)]),
    lambda v: (np.vander(v), np.vander(v, 3, increasing=True)),
    lambda x, y, n: (np.concatenate([x, y], -1), np.concatenate((x, n, np.ones((1, 4))))),
    lambda T: (np.concatenate(T, 1), np.stack(T, 1), np.vstack(T), np.hstack(T), np.column_stack(T[0])),
    lambda x, y: (np.stack([x, y], -1), np.concatenate([x, y], None), np.append(x, y)),
    *each(lambda f, x, v: (f([x, x * x]), f((v, v))), np.hstack, np.vstack, np.dstack, np.column_stack),
    lambda x, v, a: (np.block([[x, x], [v, v]]), np.block([a, v]), np.r_[a, v, 0:2], np.c_[v, v]),
    lambda x, a: (np.insert(x, 1, a, axis=1), np.insert(x, [0, 5, 5], [1, 2, a]), np.insert(x, 3, x[0], 0)),
    lambda x, k: (np.delete(x, 1, 1), np.delete(x, s_[::2]), np.delete(x, k, axis=0)),
    lambda x: (np.split(x, 2, axis=1), np.split(x, [1, 5]), np.array_split(x, 3, -1)),
    lambda T: (np.vsplit(T, 2), np.hsplit(T, [1]), np.dsplit(T, 2)),
    *each(lambda f, x: f(x, axis=-1), *named(np, "unstack")),
    lambda x, v, a: scipy.linalg.block_diag(x, v, a, [[1], [2]]),
    lambda x: np.roll(x, 5),
    lambda x, k: (np.roll(x, (1, -2), (0, 1)), np.roll(x, k, 1)),
    lambda x: (np.repeat(x, 2), np.tile(x, 2), np.tile(x, (2, 1, 3)), np.resize(x, (5, 3))),
    lambda x: (x.repeat(3, axis=-1), np.repeat(x, [2, 0, 1], 0)),
    *each(lambda f, x: np.pad(x, ((1, 2), (9, 4)), f, reflect_type="odd"), "reflect", "symmetric"),
    lambda m, n: (np.pad(m, 1, "mean"), np.pad(n, 1, "mean")),
    lambda v, u: (scipy.linalg.toeplitz(v), scipy.linalg.toeplitz(v, u), scipy.linalg.circulant(v)),
    lambda x, a: (np.pad(x, 1), np.pad(x, (2, 0), constant_values=a), np.pad(x, 1, constant_values=(a, 2))),
    *each(
        lambda f, x: np.pad(x, ((1, 2), (9, 0)), f), "edge", "reflect", "symmetric", "wrap", "mean", "maximum"
    ),
]


def assigned(array, key, value):
    array[key] = value


def added(array, key, value):
    array[key] += value


def flat_written(x, a):
    x.flat[::5] += a
    x.T.flat[[1, -1]] = 7
    x[1:, ::2].flat = [a, 2, 3]
    return x.flat[3], x.flat[2:9:2], list(x.flat)


def selection_changed(x, m):
    chosen = alias = x[m]
    chosen *= 2
    chosen[chosen > 1] = 0.5
    return np.sum(alias)


KEYS = [
    *(s_[...], s_[()], s_[1], s_[-1, 2, 0], s_[None, ::-1, ..., 1::2], s_[[1, 0, 1]], s_[:, [2, 0], [1, 1]]),
    *(
        s_[[0, 1], :, [[1], [3]]],
        s_[0, :, [1, 2]],
        s_[:, None, [0, 2], 1],
        s_[..., [True, False, True, True]],
    ),
    *(
        s_[True],
        s_[:, False],
        s_[[]],
        s_[np.arange(2), ..., np.arange(3, 1, -1)],
        s_[np.eye(2, 3, dtype=bool)],
    ),
]

INDEXING = [
    *each(lambda f, T: T[f], *KEYS),
    *each(lambda f, T, a: assigned(T, f, T[f] * a), *KEYS[2:]),
    lambda x, k: (x[k], x[k.item()], x[:, k + 0], x[k + 0, -1], x[1, k.item() : k.item() + 2]),
    lambda T, i, j, k: (T[:, i], T[0, i, j], T[i % 2, :, j], T[k % 2, :, j], T[..., j][:, ::-1]),
    lambda x, j: (x[np.arange(3), j[:3]], x[np.ix_(j, j[:2])], np.arange(5.0)[j]),
    lambda x, i, j, y: assigned(x, (i, j), y),
    lambda x, j, v: added(x.T[1:], s_[j, 1], v),
    lambda x, i: (np.take(x, i), x.take(i * 9, mode="wrap"), np.take(x, i * 9, mode="clip")),
    lambda x, j: (np.take(x, j, axis=1), np.take(x, 1, 0), np.take(x, j * 5, -1, mode="wrap")),
    lambda x, j, v: (np.put(x, j, v[:3]), x.put(j * 9, v, mode="clip"), np.put(x.T, j * 7, 1, mode="wrap")),
    lambda x, i: (np.take_along_axis(x, i, 1), np.take_along_axis(x, i[:1], axis=0)),
    lambda x, i, y: np.put_along_axis(x, i[:, :2], y[:, :2], 1),
    lambda x, m, y: (np.putmask(x, m, y * y), np.putmask(y, ~m, [1, 2, 3, 4, 5])),
    lambda x, m, v: np.place(x, m, v),
    lambda x, y, m, a: (np.copyto(x, y, where=m), y.fill(a)),
    lambda x, v: np.fill_diagonal(x, v[:2]),
    lambda x: (np.compress([1, 0, 1], x, axis=0), x.compress([0, 1], axis=1)),
    lambda x, y, m: (np.select([m, x > 1], [x, y * y], -1), np.choose(m, [x, 2.0])),
    lambda T, n: (np.choose(n, T, mode="wrap"), n.choose([1, T[0], T[1]])),
    lambda x: np.piecewise(x, [x < -1, x > 0.5], [np.sin, lambda t: np.log(t), 3]),
    lambda n: (np.unravel_index(n * 3, (2, 4)), np.ravel_multi_index((n, n), (3, 5))),
    flat_written,
    lambda x, k: x[np.index_exp[k]],
]

MASKS = [
    lambda x, m: (x[m].sum(), np.prod(x[m]), np.sum(np.log(x[x > 0]) * x[x > 0])),
    lambda x, m: (x[m].mean(), np.var(x[m]), x[m].std(ddof=1), np.linalg.norm(x[m])),
    lambda x, m: (x[m].max(), np.min(x[m]), np.ptp(x[m]), x[m].argmax(), x[m][0], x[m][-1]),
    lambda x, m: (np.median(x[m]), np.percentile(x[m], [10, 70])),
    lambda x, m: (np.any(x[m] > 1), (x[m] > -9).all(), np.count_nonzero(x[m] > 0), x[m][x[m] > 0].sum()),
    lambda x, p, m: (np.average(x[m], weights=p[m]), x[m] @ p[m], scipy.special.logsumexp(x[m])),
    lambda x, m: np.where(x[m] > 0, np.clip(x[m], 0, 1), np.polyval([1, 2], x[m])).astype(float).sum(),
    lambda h, v: np.sum((h[~np.isnan(h).any(axis=1)] @ v) ** 2),
    lambda x, v: (x[:, v > 0].sum(1), x[:, v > 0][1].sum(), x[:, v > 0] @ x[:, v > 0].T, x[0, v > 0].sum()),
    lambda T, m, v: (T[:, m].mean(-1), T[1, :, v > 0].sum(0), np.sum(T[..., v > 0].max(axis=1) ** 2)),
    lambda x, m, a: assigned(x, m, a),
    lambda x, y, m: (assigned(x, m, np.sin(y[m])), added(y, y > 0, 1)),
    lambda x, v: assigned(x, s_[:, v > 0], x[:, :1] * 2),
    lambda x, u, m: assigned(x, m, u[:6]),
    lambda x, y, m: (x[np.nonzero(m)].sum(), assigned(y, m.nonzero(), x[np.where(m)])),
    lambda v, j: (np.flatnonzero(v > 0).sum(), v[j[j > -3]].sum(), assigned(v, j[j > 0], 5)),
    lambda x, m: (np.extract(m, x).sum(), np.compress(m[0], x, axis=1).sum(1)),
    lambda m: np.argwhere(m).sum(0),
    lambda x, m: (sum(x[m], x.max()), np.nanmax(x[x > -9]), np.sum(scipy.special.softmax(x[x > -9]) ** 2)),
    lambda T, v: (T[..., v > 0].ravel().sum(), T.T[v > 0][:, [2, 0], 1].sum(0)),
    lambda n, x, m: (np.bincount(n[m], minlength=3), np.bincount(n[x > -9], x[x > -9], 3)),
    lambda v, i, x, m: np.add.at(v, i[m], x[m]),
    lambda i, m: (np.nanmin(i[m]), scipy.special.logsumexp(i[m])),
    lambda h, m: (np.nanmedian(h[m]), np.nanquantile(h[m], 0.3), np.nanpercentile(h[m], 70)),
    lambda x, m: (np.add.reduce(x[m]), np.maximum.reduce(x[m]), np.logaddexp.reduce(x[m])),
    lambda x, y, m: (np.cov(x[m]), np.cov(x[m], y[m], bias=True), np.corrcoef(x[m], y[m])),
    lambda x, v: (np.cov(x[:, v > 0]), np.cov(x.T[v > 0], rowvar=False, ddof=0)),
    lambda x, v: (np.einsum("ij,kj", x[:, v > 0], x[:, v > 0]), np.einsum("ij,i", x[:, v > 0], v[:3]).max()),
    lambda x, m: (np.polynomial.polynomial.polyval(x[m], [1, 2, 3]).sum(), np.allclose(x[m], x[m] + 1e-12)),
    lambda x, v: np.quantile(x.T[v > 0], [0.2, 0.4, 0.7, 0.9], axis=1).sum(1),
    lambda x, v: scipy.special.logsumexp(x[:, v > 0], 0, return_sign=True)[0].sum(),
    lambda x, v: (np.transpose(x[:, v > 0], axes=(1, 0)).sum(0), np.transpose(x[:, v > 0], None).sum(0)),
    selection_changed,
]

SORTING = [
    lambda x, h: (np.sort(x, None), np.argsort(h, kind="stable"), x.argsort(0, stable=True)),
    lambda x, y: (np.sort(x, 0), y.sort()),
    lambda x: (np.partition(x, 2)[:, 2], np.take_along_axis(x, np.argpartition(x, 1, 0)[1:2], 0)),
    lambda v, w: (v[v.argpartition(1)[1]], w.partition([0, 1, 2, 3])),
    lambda n: np.lexsort((n[0], n[1])),
    lambda r, h: (np.searchsorted(r, h), r.searchsorted(r, "right"), np.searchsorted(r, r)),
    lambda u, x: np.searchsorted(u, x, sorter=np.argsort(u)),
    lambda x, r: (np.digitize(x, r), np.digitize(x, r[::-1], right=True)),
    lambda x, r: np.interp(x, r, np.sin(r)),
    lambda x, r, a: (np.interp(x, r, r * r, a, 2 * a), np.interp(x, r, np.cos(r), period=2.7)),
    lambda i, j: (np.isin(i, j), np.isin(i, [0, 1], invert=True)),
]

PRODUCTS = [
    lambda x, y: (x @ y.T, np.matmul(x[0], y.T)),
    lambda T, x, n, m: (T @ x.T, n @ n.T, m @ m.T),
    lambda x, y: (np.dot(x, y.T), x.dot(y.T), np.dot(2.0, x), np.inner(x, y), np.vdot(x, y), np.outer(x, y)),
    lambda T, v: (np.dot(T, v), np.dot(T, T.mT), np.vecdot(T, v), np.vecdot(T, T, axis=1)),
    lambda T, x: (
        np.tensordot(T, x),
        np.tensordot(T, x, ([1], [0])),
        np.tensordot(x, x, 0),
        np.tensordot(x, x),
    ),
    *each(lambda f, T, v: f(T, v), *named(np, "matvec")),
    *each(lambda f, T, v: f(v, T.mT), *named(np, "vecmat")),
    lambda x, v: (np.kron(x, v), np.kron(x.T, x)),
    lambda x, y: (np.cross(x, y, axis=0), np.cross(x.T, y[:, 0])),
    lambda x, y: (np.einsum("...,...", x, y), np.einsum("...->...", x), np.einsum(x, [...], y, [...], [...])),
    lambda A: (np.einsum("ii", A), np.einsum("ii->i", A), np.einsum("ji", A), np.einsum("ij->j", A)),
    lambda T, x, v: np.einsum("bij,kj,j,kl->lib", T, x, v, x, optimize=True),
    lambda T, x: (np.einsum("...ij,...kj->...ik", T, x[None]), np.einsum("bij,ij->ib", T, x[:, :1])),
    lambda A: np.einsum("ab,bc,cd,de,ef,fg,ga", A, A, A, A, A, A, A / 100),
    *each(lambda f, u, v: (np.convolve(u, v, f), np.correlate(v, u, f)), "full", "same", "valid"),
    lambda v, x: (np.polyval(v, x), np.polynomial.polynomial.polyval(x, v)),
    lambda T, p: np.polyval(np.append(T, [1, 2]), p),
    lambda u, v: (np.polyadd(u, v), np.polysub(v, u), np.polyder(u, 2)),
    lambda u, v: (np.polymul(u, v), np.polymul([0, 0, 2, 1], v)),
    lambda x, m, a: (np.diff(x), np.diff(x, 2, 0, prepend=a), np.diff(m)),
    lambda v, a: (np.polyint(v), np.polyint(v, 2, [a, 1])),
    lambda r, u: np.polyfit(r, u[:5], 2, w=1 + r * r),
    lambda x, a: np.ediff1d(x, a, [1, 2]),
    lambda x, a: (np.gradient(x), np.gradient(x, a, axis=1, edge_order=2)),
    lambda x, k: np.gradient(x, np.uint8(k + 1), axis=0),
    lambda r, u: (np.gradient(u[:5], r), np.gradient(u[:5], r, edge_order=2)),
    lambda x, v, a: (np.trapezoid(x, v), np.trapezoid(x, dx=a, axis=0), scipy.integrate.trapezoid(x, x * x)),
    lambda x, v: scipy.integrate.cumulative_trapezoid(x, v, initial=0),
    lambda x: (np.unwrap(3 * x), np.unwrap(x, axis=0, period=1.5)),
]

ROWS = REDUCTIONS + SHAPES + INDEXING + MASKS + SORTING + PRODUCTS

# The lengths of their results depend on values.
RAGGED = [
    *each(lambda f, n: f(n), *named(np, "unique unique_all unique_counts unique_inverse")),
    lambda n: np.sort(np.unique_values(n)),
    lambda x: np.unique(np.floor(x), True, True, True),
    lambda j: np.unique(np.stack([j // 2, j * 0]), axis=1, return_inverse=True),
    *each(lambda f, i, j: f(i, j), *named(np, "union1d intersect1d setdiff1d setxor1d")),
    lambda v: np.trim_zeros(np.atleast_1d(np.where(v > 0, v, 0))),
    *each(lambda f, k: f(k + 1), np.zeros, np.ones, np.eye, np.identity, np.tri),
    lambda k: (np.empty(k).shape, np.indices((k, 2))),
    *each(lambda f, k: f(k + 1), np.tril_indices, np.triu_indices),
]
