"""Trends, analytic signals, resampling and power spectra."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from ....stopping import stop_gradient
from ....tracing.core.operands import axis_of, static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import only, static_int
from ..stencils import floating


@ports(signal.detrend)
def _detrend(
    data: Any, axis: Any = -1, type: Any = "linear", bp: Any = 0, overwrite_data: Any = False
) -> Any:
    only("scipy.signal.detrend", "overwrite_data", overwrite_data, False)
    x = floating(data)
    if type in ("constant", "c"):
        return x - np.mean(x, axis, keepdims=True)
    if type not in ("linear", "l"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    x, breaks = np.moveaxis(x, axis, -1), sorted(set(np.ravel(static(bp, "`bp`")).tolist()) - {0})
    if breaks and breaks[-1] > x.shape[-1]:
        raise ValueError("Breakpoints must be less than length of data along given axis.")
    if not np.all(np.isfinite(x)):
        raise ValueError("array must not contain infs or NaNs")
    pieces = []
    for piece in np.split(x, breaks, -1):
        n = piece.shape[-1]
        time = np.arange(n) - (n - 1) / 2
        slope = (piece @ time)[..., None] * (12 / max(n * (n * n - 1.0), 1))
        pieces.append(piece - np.sum(piece, -1, keepdims=True) / max(n, 1) - slope * time)
    return np.moveaxis(np.concatenate(pieces, -1).astype(x.dtype), -1, axis)


@ports(signal.hilbert)
def _hilbert(x: Any, N: Any = None, axis: Any = -1) -> Any:
    x = np.moveaxis(np.asarray(x), axis, -1)
    n = x.shape[-1] if N is None else static_int(N, "`N`")
    if x.dtype.kind == "c" or n <= 0:
        raise ValueError("x must be real, and N positive")
    spectrum = fft.rfft(x, n)
    spectrum[..., 1 : (n + 1) // 2] *= 2
    return np.moveaxis(fft.ifft(spectrum, n), -1, axis)


@ports(signal.resample)
def _resample(x: Any, num: Any, t: Any = None, axis: Any = 0) -> Any:
    x, num = np.moveaxis(np.asarray(x), axis, -1), static_int(num, "`num`")
    n = x.shape[-1]

    def resampled(x: Any) -> Any:
        shared = min(n, num)
        spectrum = fft.rfft(x)[..., : shared // 2 + 1] * (num / n)
        if shared % 2 == 0 and num != n:  # the shorter signal has one bin where the longer has two
            spectrum[..., -1] *= 2 if num < n else 0.5
        return fft.irfft(spectrum, num)

    y = np.moveaxis(
        resampled(x.real) + 1j * resampled(x.imag) if x.dtype.kind == "c" else resampled(x), -1, axis
    )
    return y if t is None else (y, t[0] + (t[1] - t[0]) * (n / num) * np.arange(num))


def _cross_spectra(
    x: Any, y: Any, fs: Any, window: Any, sizes: Any, detrend: Any, onesided: Any, scaling: Any, axis: Any
) -> tuple[Any, Any]:
    """The frequencies, and `conj(X) * Y` by segment and frequency. A `y` of None stands for `x`."""
    given = [np.asarray(one) for one in ([x] if y is None else [x, y])]
    signals = [np.moveaxis(floating(one), axis, -1) for one in given]
    n = static_int(max([one.shape[-1] for one in signals]), "the length of a signal")
    length, overlap, nfft = static(sizes, "the size of a segment")
    if isinstance(window, str | tuple):
        window = signal.get_window(static(window, "`window`"), min(n, 256 if length is None else int(length)))
    elif np.ndim(window) != 1 or len(window) > n or length not in (None, len(window)):
        raise ValueError("the window must have nperseg entries, and be no longer than the signal")
    window, length = np.asarray(window), len(window)
    overlap, nfft = length // 2 if overlap is None else int(overlap), length if nfft is None else int(nfft)
    if overlap >= length or nfft < length or scaling not in ("density", "spectrum"):
        raise ValueError("this needs noverlap < nperseg <= nfft, and the scaling 'density' or 'spectrum'")
    onesided = static(onesided, "`return_onesided`") and not any(map(np.iscomplexobj, signals))
    spectra = []
    for one in signals:
        one = np.pad(one, [(0, 0)] * (one.ndim - 1) + [(0, n - one.shape[-1])])
        segments = sliding_window_view(one, length, -1)[..., :: length - overlap, :]
        if callable(detrend):
            segments = detrend(segments)
        elif detrend:
            segments = _detrend(segments, type=detrend)
        spectra.append((fft.rfft if onesided else fft.fft)(segments * window, nfft))
    power = spectra[0].real ** 2 + spectra[0].imag ** 2 if y is None else spectra[0].conj() * spectra[1]
    power = power / (fs * np.sum(window**2) if scaling == "density" else np.sum(window) ** 2)
    if onesided:
        power[..., 1 : (nfft + 1) // 2] *= 2
    dtype = np.result_type(*given, np.complex64)
    frequencies = (fft.rfftfreq if onesided else fft.fftfreq)(nfft, 1 / fs)
    return frequencies, power.astype(np.finfo(dtype).dtype if y is None else dtype)


def _averaged(power: Any, average: Any, axis: Any) -> Any:
    if average == "mean":
        return np.moveaxis(np.mean(power, -2), -1, axis)
    if average != "median":
        raise ValueError("average must be 'median' or 'mean'")
    median = np.median(power.real, -2)
    median = median + 1j * np.median(power.imag, -2) if np.iscomplexobj(power) else median
    terms = np.arange(1, 2 * ((power.shape[-2] - 1) // 2) + 2)
    bias = float(np.sum((-1.0) ** (terms + 1) / terms))  # the expected median of exponential variables
    return np.moveaxis(median / bias, -1, axis)


@ports(signal.csd)
def _csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> Any:
    other, sizes = None if y is x else y, (nperseg, noverlap, nfft)
    f, power = _cross_spectra(x, other, fs, window, sizes, detrend, return_onesided, scaling, axis)
    return f, _averaged(power, average, axis)


@ports(signal.welch)
def _welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> Any:
    return _csd(x, x, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)


@ports(signal.periodogram)
def _periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
) -> Any:
    x = np.moveaxis(np.moveaxis(np.asarray(x), axis, 0)[: static(nfft, "`nfft`")], 0, axis)
    window = "boxcar" if window is None else window
    return _welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


@ports(signal.coherence)
def _coherence(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    axis: Any = -1,
) -> Any:
    options = fs, window, nperseg, noverlap, nfft, detrend
    f, cross = _csd(x, y, *options, axis=axis)
    return f, abs(cross) ** 2 / _welch(x, *options, axis=axis)[1] / _welch(y, *options, axis=axis)[1]


@ports(getattr(signal, "spectrogram", None))
def _spectrogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    mode: Any = "psd",
) -> Any:
    only("scipy.signal.spectrogram", "mode", mode, "psd")
    axis, is_named = axis_of(axis, np.ndim(x)), isinstance(window, str | tuple)
    length = static(nperseg, "`nperseg`") or (256 if is_named else len(window))
    length = min(length, np.shape(x)[axis]) if is_named else length
    overlap = length // 8 if noverlap is None else noverlap
    f, power = _cross_spectra(
        x, None, fs, window, (length, overlap, nfft), detrend, return_onesided, scaling, axis
    )
    times = (length / 2 + (length - overlap) * np.arange(power.shape[-2])) / fs
    return f, times, np.moveaxis(power, -1, axis)


@ports(signal.lombscargle)
def _lombscargle(
    x: Any, y: Any, freqs: Any, *, normalize: Any = False, weights: Any = None, floating_mean: Any = False
) -> Any:
    """A weighted fit of a cosine and a sine, at the phase that makes them orthogonal."""
    x, y, freqs = np.asarray(x, float), np.asarray(y, float), np.asarray(freqs, float)
    w = np.ones(y.shape) if weights is None else np.asarray(weights, float)
    normalize, floating_mean = static((normalize, floating_mean), "the kind of a periodogram")
    if x.ndim != 1 or freqs.ndim != 1 or not (x.size and freqs.size and x.shape == y.shape == w.shape):
        raise ValueError("x, y and weights must be vectors of one length, and freqs a vector; none empty")
    if not (np.all(w >= 0) and np.sum(w) > 0):
        raise ValueError("weights must not be negative, nor all zero")
    if normalize not in (False, True, "power", "normalize", "amplitude"):
        raise ValueError("normalize must be a bool, 'power', 'normalize' or 'amplitude'")
    w, angles = w / np.sum(w), np.outer(freqs, x)
    cos, sin = np.cos(angles), np.sin(angles)
    if floating_mean:
        y, cos, sin = y - y @ w, cos - (cos @ w)[:, None], sin - (sin @ w)[:, None]
    # The fit does not depend on the phase, which has no slope where the two are orthogonal at any.
    phase = stop_gradient(np.arctan2(2 * (cos * sin) @ w, (cos * cos - sin * sin) @ w) / 2)
    c, s = np.cos(phase)[:, None], np.sin(phase)[:, None]
    cos, sin = c * cos + s * sin, c * sin - s * cos
    least = float(np.finfo(float).epsneg)
    cc, ss, cs = np.maximum(cos**2 @ w, least), np.maximum(sin**2 @ w, least), (cos * sin) @ w
    yc, ys, determinant = cos @ (w * y), sin @ (w * y), cc * ss - cs * cs
    a, b = (yc * ss - ys * cs) / determinant, (ys * cc - yc * cs) / determinant
    if normalize == "amplitude":
        return np.squeeze((a + 1j * b) * np.exp(1j * phase))
    return np.squeeze((a * yc + b * ys) * (len(x) / 2 if normalize in (False, "power") else 1 / (y**2 @ w)))
