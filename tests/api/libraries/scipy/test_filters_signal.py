"""The filters of `scipy.signal`, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import signal as sg

import gradfuse as gf
from gradfuse.lowering.target import host
from tests.helpers.calculus import check, check_values

from .filter_tables import check_error, check_interpreted, check_refusal, drawn, table

X, ROWS, KERNEL, TAPS = drawn(40), drawn(3, 40), drawn(2, 3), drawn(4)
A = np.array([1.5, -0.6, 0.2])
SEASONAL = np.r_[1, 0.05 * drawn(12)]
SOS = sg.butter(3, 0.3, output="sos")

SMOOTH = {
    "convolve": (lambda x, w: sg.correlate(sg.convolve(x, w, "same"), w, "valid", "fft"), X, TAPS),
    "planar": (lambda x, w: sg.correlate2d(sg.convolve2d(x, w, "same", "symm"), w), ROWS, KERNEL),
    "by fft": (lambda x, w: sg.oaconvolve(sg.fftconvolve(x, w), w, "same"), ROWS, KERNEL),
    "lfilter": (lambda b, a, x, z: sg.lfilter(b, a, x, zi=z), TAPS, A, X, drawn(3)),
    "many delays": (lambda a, x: sg.lfilter(TAPS, a, sg.lfilter(a, 2, x)), SEASONAL, ROWS),
    "filtfilt": (lambda w, x: sg.filtfilt(*sg.butter(2, w), x), 0.3, X),
    "sosfiltfilt": (lambda w, x: sg.sosfiltfilt(sg.butter(2, w, output="sos"), x), 0.3, X),
    "band": (lambda w: sg.cheby1(1, 1, w, "band", output="sos"), np.array([0.2, 0.5])),
    "savgol": (lambda x, d: sg.savgol_filter(x, 7, 3, 1, d), X, 0.5),
    "response": (lambda w: abs(sg.freqz(sg.firwin(7, w), sg.iirnotch(w, 3)[1], 9)[1]), 0.3),
    "spectra": (lambda x: sg.welch(abs(sg.hilbert(sg.detrend(x))), nperseg=16)[1], X),
}


@table(SMOOTH)
def test_derivatives(row):
    check(*row)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_in_each_mode(mode):
    def f(x, w):
        results = [sg.fftconvolve(x, w[:1], mode, axes=1), sg.fftconvolve(x[:1], w[:, :1], mode)]
        for one, other in ((x, w), (w, x), (x[0], w[:, 0]), (w[0], x[0])):
            for method in ("direct", "fft"):
                results += [sg.convolve(one, other, mode, method), sg.correlate(one, other, mode, method)]
        for one, other in ((x, w), (w, x)):
            for boundary in ("fill", "wrap", "symm"):
                results += [g(one, other, mode, boundary, 2) for g in (sg.convolve2d, sg.correlate2d)]
        return results

    check_interpreted(f, drawn(4, 6), KERNEL + 1j * KERNEL[::-1])
    check_interpreted(f, np.arange(24).reshape(4, 6), np.arange(6).reshape(2, 3))


@pytest.mark.parametrize("band", ["low", "high", "bandpass", "bandstop"])
@pytest.mark.parametrize("order", [3, 4])
def test_designs(band, order):
    def f(w):
        return (
            [sg.butter(order, w, band, output=form) for form in ("ba", "zpk", "sos")],
            sg.cheby2(order, 30, 50 * w, band, output="sos", fs=100),
            sg.ellip(order, 1, 40, w, band, output="sos"),
            sg.bessel(order, w, band, analog=True, norm="mag"),
            sg.iirfilter(order, w, 1, btype=band, ftype="cheby1"),
            sg.firwin(9, w, pass_zero=band if band.startswith("band") else band + "pass"),
        )

    check_interpreted(f, np.array([0.1, 0.72]) if band.startswith("band") else 0.62)


VALUES = {
    "states": lambda x: (
        sg.lfilter(TAPS, A, x.T, 0, x[:, :1]),
        sg.lfilter(TAPS, 2, x, zi=x[:, :3]),
        sg.lfilter(SEASONAL, A, x[0], zi=x[1, :12]),
        sg.lfilter([1j], A, x[0]),
        sg.sosfilt(SOS, x.T, 0, x[:, :4].T.reshape(2, 2, 3)),
        sg.lfilter_zi(x[0, :4], A),
        sg.sosfilt_zi(np.c_[x[:, :3], [1, 1, 1], x[:, 3:5]]),
        sg.lfiltic(TAPS, A, x[0, :1], x[1, :5]),
    ),
    "padding": lambda x: (
        [sg.filtfilt(TAPS, A, x, padtype=kind) for kind in ("even", "constant", None)],
        sg.filtfilt(TAPS, 1, x.T, 0, padlen=5),
        sg.sosfiltfilt(SOS, x.T, 0, padlen=0),
    ),
    "savgol": lambda x: (
        [sg.savgol_filter(x, 5, 2, mode=mode, cval=1) for mode in ("mirror", "constant", "nearest", "wrap")],
        [sg.savgol_filter(x.T, *sizes, axis=0) for sizes in ((6, 2), (9, 4, 2, 0.1), (5, 1, 2), (1, 0))],
    ),
    "responses": lambda x: (
        sg.freqz(x[0], worN=32, whole=True),
        sg.freqz(TAPS, x[0, :3], x[1], fs=10),
        sg.freqz(x[0, :3], A, 5, include_nyquist=True),
        sg.freqz_sos(SOS, x[0]),
        sg.sosfreqz(SOS, x[0]),
        sg.iirpeak(abs(x[0, 0]), 5, 20),
    ),
    "rates": lambda x: (
        [sg.decimate(x, 3, ftype=kind, zero_phase=both) for kind in ("iir", "fir") for both in (True, False)],
        [sg.resample(x, n, axis=1) for n in (16, 17, 64)],
        sg.resample(x[0] + 1j * x[1], 16, np.arange(40)),
    ),
    "trends": lambda x: (sg.detrend(x, bp=[7, 20]), sg.detrend(x, 0, "constant"), sg.hilbert(x.T, 33, 0)),
    "spectra": lambda x: (
        sg.welch(x.T, 3.0, "hamming", 9, 2, 13, "linear", scaling="spectrum", axis=0, average="median"),
        sg.welch(x[0] + 1j * x[1], window=np.hanning(8), detrend=False),
        sg.periodogram(x, 2.0, nfft=31),
        sg.csd(x, x[::-1, :30], nperseg=8),
        sg.coherence(x[0], x[1], nperseg=8),
        sg.spectrogram(x.T, 2.0, nperseg=16, axis=0),
    ),
}


@table(VALUES)
def test_keywords(row):
    check_interpreted(row, ROWS)


def test_float32():
    def f(x):
        kept = sg.lfilter(x[:2], np.float32([1, 0.5]), x), sg.fftconvolve(x, x), sg.savgol_filter(x, 5, 2)
        return kept, sg.sosfilt(SOS, x), sg.welch(x, nperseg=8), sg.detrend(x), sg.hilbert(x)

    check_interpreted(f, X.astype(np.float32), rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not host().is_x86, reason="there SciPy's own loop is built with fused multiply-adds")
def test_an_ill_conditioned_filter_rounds_as_in_scipy():
    check_values(sg.lfilter, *sg.butter(8, 0.02), drawn(3000), rtol=1e-12)


def test_the_program_does_not_grow_with_the_signal():
    f = gf.Jit(gf.Grad(lambda x: np.sum(sg.sosfiltfilt(SOS, sg.lfilter(TAPS, SEASONAL, x)) ** 2)))
    assert f.ir(np.ones(100)).count("\n") == f.ir(np.ones(10_000)).count("\n")


ERRORS = {
    "valid": lambda x: sg.convolve2d(x[None], x[:, None], "valid"),
    "ranks": lambda x: sg.convolve(x, ROWS),
    "leading zero": lambda x: sg.lfilter(TAPS, 0 * x[:2] ** 2, x),
    "state": lambda x: sg.lfilter(TAPS, A, x, zi=x),
    "sections": lambda x: sg.sosfilt(x[:6], X),
    "short": lambda x: sg.filtfilt(TAPS, A, x[:12]),
    "cutoff": lambda x: sg.butter(2, 1 + x[0] ** 2),
    "window": lambda x: sg.savgol_filter(x, 41, 2),
}


@table(ERRORS)
def test_errors(row):
    check_error(row, X)


def test_refusals():
    check_refusal(lambda x: sg.filtfilt(TAPS, A, x, method="gust"), X, "gust")
    check_refusal(lambda x: sg.butter(2, x[0], analog=True, output="sos"), X, "analog")
    check_refusal(lambda x: sg.resample(x, 5, window="hann"), X, "window")
    check_refusal(gf.Grad(lambda r: sg.cheby1(2, r, 0.3)[0][0]), 1.0, "ripple")
