"""Peaks. SciPy finds the samples that matter at run time, and heights and widths are computed from those."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.libraries.common import only
from ...searches import search

_PLATEAUS, _BASES = ("plateau_sizes", "left_edges", "right_edges"), ("left_bases", "right_bases")


def _outer_samples(x: Any, heights: Any, left: Any, right: Any, left_bases: Any, right_bases: Any) -> Any:
    """Those just beyond where a width is measured. Rounding may have put a crossing on the inner sample."""
    left, right = np.floor(left).astype(np.intp), np.ceil(right).astype(np.intp)
    left -= (x[left] > heights) & (left > left_bases)
    right += (x[right] > heights) & (right < right_bases)
    return left, right


def _find_peaks_plainly(names: tuple[str, ...], x: Any, *options: Any) -> list[Any]:
    peaks, found = signal.find_peaks(x, *options)
    if "widths" in found:
        crossings = [found[name] for name in ("width_heights", "left_ips", "right_ips", *_BASES)]
        found["left"], found["right"] = _outer_samples(x, *crossings)
    return [peaks, *[found[name] for name in names]]


def _bases_plainly(x: Any, peaks: Any, wlen: Any) -> Any:
    return signal.peak_prominences(x, peaks, wlen)[1:]


def _outer_samples_plainly(x: Any, peaks: Any, rel_height: Any, data: Any) -> Any:
    return _outer_samples(x, *signal.peak_widths(x, peaks, rel_height, data)[1:], *data[1:])


def _samples(x: Any) -> Any:
    x = np.asarray(x, np.float64)
    if x.ndim != 1:
        raise ValueError("`x` must be a 1-D array")
    return x


def _positions(peaks: Any) -> Any:
    peaks = np.asarray(peaks)
    if not np.can_cast(peaks.dtype, np.intp) and peaks.size:
        raise TypeError("`peaks` must be integers")
    if peaks.ndim != 1:
        raise ValueError("`peaks` must be a 1-D array")
    return peaks.astype(np.intp)


def _prominences(x: Any, peaks: Any, left_bases: Any, right_bases: Any) -> Any:
    return x[peaks] - np.maximum(x[left_bases], x[right_bases])


def _widths(x: Any, peaks: Any, depths: Any, left: Any, right: Any) -> tuple[Any, ...]:
    heights = x[peaks] - depths

    def inwards(outer: Any, inner: Any) -> Any:
        rise = x[inner] - x[outer]
        return np.where((x[outer] <= heights) & (rise > 0), (heights - x[outer]) / rise, 0.0)

    start = left + inwards(left, np.minimum(left + 1, peaks))
    stop = right - inwards(right, np.maximum(right - 1, peaks))
    return stop - start, heights, start, stop


@ports(signal.find_peaks)
def _find_peaks(
    x: Any,
    height: Any = None,
    threshold: Any = None,
    distance: Any = None,
    prominence: Any = None,
    width: Any = None,
    wlen: Any = None,
    rel_height: Any = 0.5,
    plateau_size: Any = None,
) -> tuple[Any, dict[str, Any]]:
    x, plateaus = _samples(x), _PLATEAUS * (plateau_size is not None)
    bases = _BASES * (prominence is not None or width is not None)
    names = plateaus + bases + ("left", "right") * (width is not None)
    options = height, threshold, distance, prominence, width, wlen, rel_height, plateau_size
    results = [(np.intp, "peaks")] * (1 + len(names))
    peaks, *columns = search("scipy.signal.find_peaks", _find_peaks_plainly, results, names, x, *options)
    found = dict(zip(names, columns))
    properties = {name: found[name] for name in plateaus}
    if height is not None:
        properties["peak_heights"] = x[peaks]
    if threshold is not None:
        properties["left_thresholds"] = x[peaks] - x[peaks - 1]
        properties["right_thresholds"] = x[peaks] - x[peaks + 1]
    if bases:
        properties["prominences"] = _prominences(x, peaks, found["left_bases"], found["right_bases"])
        properties.update({name: found[name] for name in bases})
    if width is not None:
        widths = _widths(x, peaks, properties["prominences"] * rel_height, found["left"], found["right"])
        properties.update(zip(("widths", "width_heights", "left_ips", "right_ips"), widths))
    return peaks, properties


@ports(signal.peak_prominences)
def _peak_prominences(x: Any, peaks: Any, wlen: Any = None) -> tuple[Any, ...]:
    x, peaks = _samples(x), _positions(peaks)
    results = [(np.intp, len(peaks))] * 2
    bases = search("scipy.signal.peak_prominences", _bases_plainly, results, x, peaks, wlen)
    return _prominences(x, peaks, *bases), *bases


@ports(signal.peak_widths)
def _peak_widths(
    x: Any, peaks: Any, rel_height: Any = 0.5, prominence_data: Any = None, wlen: Any = None
) -> tuple[Any, ...]:
    x, peaks = _samples(x), _positions(peaks)
    data = _peak_prominences(x, peaks, wlen) if prominence_data is None else prominence_data
    results = [(np.intp, len(peaks))] * 2
    outer = search("scipy.signal.peak_widths", _outer_samples_plainly, results, x, peaks, rel_height, data)
    return _widths(x, peaks, data[0] * rel_height, *outer)


def _find_peaks_cwt_plainly(*args: Any) -> list[Any]:
    return [signal.find_peaks_cwt(*args).astype(np.intp)]


@ports(signal.find_peaks_cwt)
def _find_peaks_cwt(
    vector: Any,
    widths: Any,
    wavelet: Any = None,
    max_distances: Any = None,
    gap_thresh: Any = None,
    min_length: Any = None,
    min_snr: Any = 1,
    noise_perc: Any = 10,
    window_size: Any = None,
) -> Any:
    only("scipy.signal.find_peaks_cwt", "wavelet", wavelet, None)
    options = (
        np.asarray(widths),
        None,
        max_distances,
        gap_thresh,
        min_length,
        min_snr,
        noise_perc,
        window_size,
    )
    name = "scipy.signal.find_peaks_cwt"
    return search(name, _find_peaks_cwt_plainly, [(np.intp, "peaks")], np.asarray(vector), *options)[0]


@ports(signal.argrelextrema)
def _argrelextrema(data: Any, comparator: Any, axis: Any = 0, order: Any = 1, mode: Any = "clip") -> Any:
    if int(order) != order or order < 1:
        raise ValueError("`order` must be a positive integer")
    places, is_extreme = np.arange(data.shape[static(axis, "the axis")]), np.ones(data.shape, bool)
    for shift in range(1, int(order) + 1):
        for beside in (places + shift, places - shift):
            is_extreme &= comparator(data, np.take(data, beside, axis, mode=mode))
    return np.nonzero(is_extreme)


@ports(signal.argrelmax)
def _argrelmax(data: Any, axis: Any = 0, order: Any = 1, mode: Any = "clip") -> Any:
    return _argrelextrema(data, np.greater, axis, order, mode)


@ports(signal.argrelmin)
def _argrelmin(data: Any, axis: Any = 0, order: Any = 1, mode: Any = "clip") -> Any:
    return _argrelextrema(data, np.less, axis, order, mode)
