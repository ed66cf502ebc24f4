"""Filters whose frequencies are traced, and the response of a filter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import signal

from ....stopping import stop_gradient
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import static_int
from .recursive import sections

_SPELLINGS = {
    "lowpass": "l low lowpass lp",
    "highpass": "h high highpass hp",
    "bandpass": "band bandpass bp pass",
    "bandstop": "bands bandstop bs stop",
}
_BANDS = {word: band for band, words in _SPELLINGS.items() for word in words.split()}


def _moved(z: Any, p: Any, k: Any, band: str, edges: Any) -> tuple[Any, Any, Any]:
    """The zeros, poles and gain of an analog low-pass filter with the cutoff 1, moved to another band."""
    excess, is_inverted = len(p) - len(z), band in ("highpass", "bandstop")
    width = edges[0] if len(edges) == 1 else edges[1] - edges[0]
    if is_inverted:
        k = k * np.real(np.prod(-z) / np.prod(-p))
        z, p = np.concatenate([width / z, np.zeros(excess)]), width / p
    else:
        z, p, k = width * z, width * p, k * width**excess
    if len(edges) == 1:
        return z, p, k

    def doubled(roots: Any) -> Any:
        half = roots.astype(complex) / 2
        spread = np.sqrt(half**2 - edges[0] * edges[1])
        return np.concatenate([half + spread, half - spread])

    if not is_inverted:
        return np.concatenate([doubled(z), np.zeros(excess)]), doubled(p), k
    notch = np.full(excess, 1j * np.sqrt(edges[0] * edges[1]))
    return np.concatenate([doubled(z[: len(z) - excess]), notch, -notch]), doubled(p), k


def _polynomial(roots: Any) -> Any:
    """The real one with these roots."""
    c = np.zeros(len(roots) + 1, roots.dtype)
    c[0] = 1
    for root in roots:
        c[1:] = c[1:] - root * c[:-1]
    return c.real.copy()


def _take_pair(roots: Any, free: Any, distance: Any) -> tuple[Any, Any]:
    """The nearest free root, and the quadratic that it makes with its conjugate or the next real root."""
    is_real = abs(roots.imag) <= 100 * np.finfo(float).eps * abs(roots)
    first = np.argmin(np.where(free & (is_real | (roots.imag > 0)), distance, np.inf))
    free[first] = False
    second = np.argmin(np.where(free & is_real, distance, np.inf))
    free[np.where(is_real[first], second, first)] = False
    one = roots[first]
    other = np.where(is_real[first], roots[second], np.conj(one))
    return one, np.array([1.0, -(one + other).real, (one * other).real])


def _second_order_sections(z: Any, p: Any, k: Any) -> Any:
    """Last first, each gets the poles nearest to the unit circle, and the zeros nearest to those."""
    count = (len(p) + 1) // 2
    if not count:
        return np.array([[k, 0, 0, 1, 0, 0]])
    z, p = [np.pad(roots.astype(complex), (0, 2 * count - len(roots))) for roots in (z, p)]
    sos, free_z, free_p = np.zeros((count, 6)), np.ones(2 * count, bool), np.ones(2 * count, bool)
    for row in range(count - 1, -1, -1):
        pole, sos[row, 3:] = _take_pair(p, free_p, abs(1 - abs(stop_gradient(p))))
        sos[row, :3] = _take_pair(z, free_z, abs(stop_gradient(z - pole)))[1]
    sos[0, :3] *= k
    return sos


@ports(signal.iirfilter)
def _iirfilter(
    N: Any,
    Wn: Any,
    rp: Any = None,
    rs: Any = None,
    btype: Any = "band",
    analog: Any = False,
    ftype: Any = "butter",
    output: Any = "ba",
    fs: Any = None,
) -> Any:
    edges, band, output = np.ravel(np.asarray(Wn, float)), _BANDS.get(btype.lower()), output.lower()
    N, rp, rs, analog = static((N, rp, rs, analog), "the order, ripple or kind of a filter")
    if band is None or output not in ("ba", "zpk", "sos") or (analog and fs is not None):
        raise ValueError("invalid `btype` or `output`, or `fs` for an analog filter")
    if len(edges) != 1 + band.startswith("band"):
        raise ValueError("Wn must be one frequency for a low-pass or high-pass filter, and two for a band")
    edges = edges if fs is None else edges / (fs / 2)
    if np.any(edges <= 0) or not np.all(edges[:-1] < edges[1:]) or (not analog and np.any(edges >= 1)):
        raise ValueError("critical frequencies must increase, and lie between 0 and the Nyquist frequency")
    if analog and output == "sos":
        raise unsupported("an analog filter with traced frequencies and `output='sos'`", "use 'ba' or 'zpk'")
    z, p, k = signal.iirfilter(N, 1.0, rp, rs, "lowpass", True, ftype, "zpk")
    z, p, k = _moved(z, p, k, band, edges if analog else 4 * np.tan(np.pi * edges / 2))
    if not analog:  # the bilinear transform, at two samples for each unit of time
        k = k * np.real(np.prod(4 - z) / np.prod(4 - p))
        z, p = np.concatenate([(4 + z) / (4 - z), -np.ones(len(p) - len(z))]), (4 + p) / (4 - p)
    if output == "sos":
        return _second_order_sections(z, p, k)
    return (z, p, k) if output == "zpk" else (k * _polynomial(z), _polynomial(p))


@ports(signal.butter)
def _butter(
    N: Any, Wn: Any, btype: Any = "low", analog: Any = False, output: Any = "ba", fs: Any = None
) -> Any:
    return _iirfilter(N, Wn, None, None, btype, analog, "butter", output, fs)


@ports(signal.cheby1)
def _cheby1(
    N: Any, rp: Any, Wn: Any, btype: Any = "low", analog: Any = False, output: Any = "ba", fs: Any = None
) -> Any:
    return _iirfilter(N, Wn, rp, None, btype, analog, "cheby1", output, fs)


@ports(signal.cheby2)
def _cheby2(
    N: Any, rs: Any, Wn: Any, btype: Any = "low", analog: Any = False, output: Any = "ba", fs: Any = None
) -> Any:
    return _iirfilter(N, Wn, None, rs, btype, analog, "cheby2", output, fs)


@ports(signal.ellip)
def _ellip(
    N: Any,
    rp: Any,
    rs: Any,
    Wn: Any,
    btype: Any = "low",
    analog: Any = False,
    output: Any = "ba",
    fs: Any = None,
) -> Any:
    return _iirfilter(N, Wn, rp, rs, btype, analog, "ellip", output, fs)


@ports(signal.bessel)
def _bessel(
    N: Any,
    Wn: Any,
    btype: Any = "low",
    analog: Any = False,
    output: Any = "ba",
    norm: Any = "phase",
    fs: Any = None,
) -> Any:
    return _iirfilter(N, Wn, None, None, btype, analog, "bessel_" + norm, output, fs)


@ports(signal.iirnotch)
def _iirnotch(w0: Any, Q: Any, fs: Any = 2.0) -> Any:
    angle = 2 * float(w0) / fs
    if angle < 0 or angle > 1:
        raise ValueError("w0 must lie between 0 and the Nyquist frequency")
    gain = 1 / (1 + np.tan(np.pi * angle / float(Q) / 2))
    middle = -2 * gain * np.cos(np.pi * angle)
    return np.array([gain, middle, gain]), np.array([1, middle, 2 * gain - 1])


@ports(signal.iirpeak)
def _iirpeak(w0: Any, Q: Any, fs: Any = 2.0) -> Any:
    b, a = _iirnotch(w0, Q, fs)
    return a - b, a


@ports(signal.firwin)
def _firwin(
    numtaps: Any,
    cutoff: Any,
    *,
    window: Any = "hamming",
    pass_zero: Any = True,
    scale: Any = True,
    fs: Any = None,
) -> Any:
    edges = np.atleast_1d(np.asarray(cutoff, float)) / (1 if fs is None else fs / 2)
    numtaps, window, pass_zero = static((numtaps, window, pass_zero), "the length or kind of a filter")
    if edges.ndim > 1 or not np.all(np.diff(edges, prepend=0, append=1) > 0):
        raise ValueError("cutoff frequencies must increase, and lie between 0 and the Nyquist frequency")
    signal.firwin(
        numtaps, np.linspace(0.1, 0.9, len(edges)), pass_zero=pass_zero
    )  # checks the other arguments
    passes_zero = pass_zero in (True, "lowpass", "bandstop")
    passes_nyquist = passes_zero == (len(edges) % 2 == 0)
    edges = np.concatenate([np.zeros(int(passes_zero)), edges, np.ones(int(passes_nyquist))])
    time = np.arange(numtaps) - (numtaps - 1) / 2
    ideal = ((-1.0) ** np.arange(1, len(edges) + 1) * edges) @ np.sinc(np.outer(edges, time))
    taps = ideal * signal.get_window(window, numtaps, fftbins=False)
    middle = 0 if passes_zero else 1 if passes_nyquist and len(edges) == 2 else (edges[0] + edges[1]) / 2
    return taps / np.sum(taps * np.cos(np.pi * time * middle)) if static(scale, "`scale`") else taps


@ports(signal.freqz)
def _freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: Any = False,
    *,
    fs: Any = 2 * np.pi,
    include_nyquist: Any = False,
) -> Any:
    worN = 512 if worN is None else worN
    if np.ndim(worN) == 0 and np.asarray(worN).dtype.kind in "iu":
        whole, include_nyquist = static((whole, include_nyquist), "the range of frequencies")
        w = np.linspace(
            0, np.pi * (1 + bool(whole)), static_int(worN, "`worN`"), include_nyquist and not whole
        )
    else:
        w = 2 * np.pi * np.atleast_1d(np.asarray(worN)) / fs
    delay = np.exp(-1j * w)
    b, a = np.atleast_1d(np.asarray(b), np.asarray(a))
    return w * (fs / (2 * np.pi)), polyval(delay, b, tensor=False) / polyval(delay, a, tensor=False)


@ports(signal.freqz_sos, getattr(signal, "sosfreqz", None))
def _freqz_sos(sos: Any, worN: Any = 512, whole: Any = False, fs: Any = 2 * np.pi) -> Any:
    columns = sections(sos).T[..., None]
    w, responses = _freqz(columns[:3], columns[3:], worN, whole, fs=fs)
    return w, np.prod(responses, 0)
