"""Filters with feedback.

They run in transposed direct form II, with SciPy's order of operations: a filter of high order magnifies any
other rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import only, static_int
from ..stencils import correlated, extended, floating, trailing

_FEW = 8  # delays, which are separate variables up to this count, so that they stay in registers
_LFILTIC_NORMALISES = bool(signal.lfiltic([1], [2, 1], [1])[0] != -1)  # SciPy 1.15 takes `a[0]` to be 1


def _recurrence(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """The output and the last state. Time and the delays are first axes, and `a[0]` is 1."""
    y, count = np.empty_like(x), len(state)
    if count <= _FEW:
        delays = tuple([state[k] for k in range(count)])
        for t in range(len(x)):
            out = delays[0] + b[0] * x[t]
            fed = [delays[k] + x[t] * b[k] for k in range(1, count)] + [x[t] * b[count]]
            delays = tuple([fed[k] - out * a[k + 1] for k in range(count)])
            y[t] = out
        return y, np.stack(delays)
    state = np.concatenate([state, np.zeros_like(state[:1])])
    ahead, back = trailing(b[1:], x.ndim - 1), trailing(a[1:], x.ndim - 1)
    for t in range(len(x)):
        out = state[0] + b[0] * x[t]
        state[:-1] = state[1:] + x[t] * ahead - out * back
        y[t] = out
    return y, state[:-1]


def _coefficients(b: Any, a: Any) -> tuple[Any, Any]:
    b, a = np.atleast_1d(np.asarray(b), np.asarray(a))
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("b and a must be vectors, and not empty")
    return b, a


def _normalised(b: Any, a: Any) -> tuple[Any, Any]:
    """Of equal lengths, and with `a[0] == 1`."""
    if a[0] == 0:
        raise ValueError("the first coefficient of the denominator must not be 0")
    n = static_int(max(len(a), len(b)), "the order of a filter")
    return np.pad(b, (0, n - len(b))) / a[0], np.pad(a, (0, n - len(a))) / a[0]


def _signal(x: Any, axis: Any) -> tuple[Any, int]:
    x = np.asarray(x)
    if not x.ndim:
        raise ValueError("x must be at least 1-D")
    return x, axis_of(axis, x.ndim)


def _common_dtype(*arrays: Any) -> Any:
    dtype = np.result_type(*[np.asarray(x).dtype for x in arrays if x is not None])
    if dtype.kind not in "fc":
        raise NotImplementedError(f"input type '{dtype}' not supported")
    return dtype


@ports(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    (b, a), (x, axis) = _coefficients(b, a), _signal(x, axis)
    dtype = _common_dtype(b, a, x, zi)
    b, a, x = b.astype(dtype), a.astype(dtype), np.moveaxis(x, axis, 0).astype(dtype)
    n, count = len(x), max(len(a), len(b)) - 1
    state = np.zeros((count, *x.shape[1:]), dtype)
    if zi is not None:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != count:
            raise ValueError(f"zi must have the axes of x, with {count} entries along the filtered one")
        state[...] = np.moveaxis(np.asarray(zi), axis, 0)
    if len(a) == 1:
        full = correlated(extended(x, 0, count, count, "constant"), b[::-1] / a[0], [0])
        full[:count] += state
        y, state = full[:n], full[n:]
    else:
        y, state = _recurrence(*_normalised(b, a), x, state)
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(state, 0, axis))


@ports(signal.lfilter_zi)
def _lfilter_zi(b: Any, a: Any) -> Any:
    """At rest the input is 1 and the output is the gain, and each delay sums the terms behind it."""
    b, a = _normalised(*_coefficients(b, a))
    if len(a) < 2:
        raise ValueError("a filter needs at least two coefficients to have a state")
    if np.sum(a) == 0:
        raise np.linalg.LinAlgError("Singular matrix")
    return np.cumsum((b - np.sum(b) / np.sum(a) * a)[:0:-1])[::-1]


@ports(signal.lfiltic)
def _lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Any:
    b, a = _coefficients(b, a)
    scale = 1 if _LFILTIC_NORMALISES else a[0]
    b, a = _normalised(b, a)
    count = len(a) - 1

    def pending(taps: Any, past: Any) -> Any:
        past = np.asarray(past)[:count]
        return scale * correlated(np.pad(taps[1:], (0, len(past))), past, [0])[:count]

    return -pending(a, y) if x is None else pending(b, x) - pending(a, y)


def sections(sos: Any) -> Any:
    sos = np.atleast_2d(np.asarray(sos))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must have the shape (n_sections, 6)")
    if np.any(sos[:, 3] != 1):
        raise ValueError("sos[:, 3] should be all ones")
    return sos


@ports(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, (x, axis) = sections(sos), _signal(x, axis)
    dtype, shape = _common_dtype(sos, x, zi), (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])
    if zi is not None and np.shape(zi) != shape:
        raise ValueError(f"zi must have the shape {shape}")
    states = np.zeros(shape, dtype) if zi is None else np.array(zi, dtype)
    sos, y, delays = (
        sos.astype(dtype),
        np.moveaxis(x, axis, 0).astype(dtype),
        np.moveaxis(states, axis + 1, 1),
    )
    for k in range(len(sos)):
        y, delays[k] = _recurrence(sos[k, :3], sos[k, 3:], y, delays[k])
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, states)


@ports(signal.sosfilt_zi)
def _sosfilt_zi(sos: Any) -> Any:
    sos = np.asarray(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must have the shape (n_sections, 6)")
    b, a = sos[:, :3] / sos[:, 3:4], sos[:, 3:] / sos[:, 3:4]
    if np.any(np.sum(a, 1) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    gains = np.sum(b, 1, keepdims=True) / np.sum(a, 1, keepdims=True)
    inputs = np.cumprod(np.concatenate([np.ones_like(gains[:1]), gains[:-1]]), 0)
    return inputs * np.cumsum((b - gains * a)[:, :0:-1], 1)[:, ::-1]


def _both_ways(run: Callable[[Any], Any], x: Any, axis: Any, padtype: Any, edge: Any) -> Any:
    """Filter forwards and then backwards. `run` works along the first axis."""
    if padtype not in ("odd", "even", "constant", None):
        raise ValueError("padtype must be 'even', 'odd', 'constant' or None")
    x, axis = _signal(x, axis)
    x, edge = np.moveaxis(x, axis, 0), 0 if padtype is None else max(edge, 0)
    if len(x) <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {edge}.")
    n, padded = len(x), extended(x, 0, edge, edge, "edge" if padtype == "constant" else "reflect")
    if padtype == "odd":
        padded[:edge] = 2 * x[0] - padded[:edge]
        padded[edge + n :] = 2 * x[-1] - padded[edge + n :]
    return np.moveaxis(run(run(padded)[::-1])[::-1][edge : edge + n], 0, axis)


@ports(signal.filtfilt)
def _filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: Any = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: Any = "pad",
) -> Any:
    only("scipy.signal.filtfilt", "method", method, "pad")
    b, a = _coefficients(b, a)
    steady = signal.lfilter_zi(b, a)

    def run(x: Any) -> Any:
        return _lfilter(b, a, x, 0, trailing(steady, x.ndim - 1) * x[:1])[0]

    edge = 3 * max(len(a), len(b)) if padlen is None else static(padlen, "`padlen`")
    return _both_ways(run, x, axis, padtype, edge)


@ports(signal.sosfiltfilt)
def _sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos = sections(sos)
    steady = signal.sosfilt_zi(sos)

    def run(x: Any) -> Any:
        return _sosfilt(sos, x, 0, trailing(steady, x.ndim - 1) * x[:1])[0]

    order = 2 * len(sos) - int(min(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0)))
    return _both_ways(
        run, x, axis, padtype, 3 * (order + 1) if padlen is None else static(padlen, "`padlen`")
    )


@ports(signal.decimate)
def _decimate(
    x: Any, q: Any, n: Any = None, ftype: Any = "iir", axis: Any = -1, zero_phase: Any = True
) -> Any:
    only("scipy.signal.decimate", "ftype", ftype if isinstance(ftype, str) else "a system", "iir", "fir")
    (x, axis), q, n = _signal(x, axis), static_int(q, "`q`"), static(n, "`n`")
    x, zero_phase = floating(x), static(zero_phase, "`zero_phase`")
    if ftype == "iir":
        sos = signal.cheby1(8 if n is None else n, 0.05, 0.8 / q, output="sos").astype(x.dtype)
        y = _sosfiltfilt(sos, x, axis) if zero_phase else _sosfilt(sos, x, axis)
    else:
        n = 20 * q if n is None else n
        taps, delay = signal.firwin(n + 1, 1 / q).astype(x.dtype), n // 2 if zero_phase else 0
        y = correlated(extended(x, axis, n - delay, delay, "constant"), taps[::-1], [axis])
    return y[(*[slice(None)] * axis, slice(None, None, q))]
