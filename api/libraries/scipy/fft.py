"""The cosine, sine and Hankel transforms of scipy.fft. The rest of it is in numpy/fourier.py.

Each of the first two is twice a sum of `x[n] * cos(pi * (n + a) * (k + b) / m)`, or of the sines. That is the
real or the imaginary part of a Fourier transform of 2 m points, with a twist before it and one after.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from ...tracing.core.operands import as_array, axis_of, static
from ...tracing.core.registry import implements
from ...tracing.core.sizes import integer, require
from ...tracing.libraries.common import cast, only, static_int
from ...tracing.libraries.numpy.complex import from_parts, is_complex
from ...tracing.libraries.numpy.creation import arange
from ...tracing.libraries.numpy.fourier import (
    along,
    distinct,
    precision,
    resized,
    scaled,
    sizes_and_axes,
    transformed,
)

_SHIFTS = {  # by name and type: a, b, and m less the number of entries
    "dct": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "dst": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


def _along_axis(name: str, type: int, x: Any, axis: int, orthogonal: bool) -> tuple[Any, Any]:
    """The transform, and the factor by which it and its inverse together enlarge a signal."""
    (a, b, extra), n = _SHIFTS[name][type], x.shape[axis]
    m, k = n + extra, arange(n)[(..., *[None] * (x.ndim - 1 - axis))]
    require((n > 0) & (m > 0), ValueError, "invalid number of data points ({}) specified", n)

    def weights(shift: float, at_ends: float) -> Any:
        """An entry that the symmetric signal does not repeat counts for less."""
        return np.where((k + shift == 0) | (k + shift == m), at_ends, 1.0)

    def twist(factor: Any, turns: Any) -> Any:
        angle = turns * (-math.pi / m)
        return from_parts(*(cast(factor * wave(angle), x.dtype) for wave in (np.cos, np.sin)))

    twisted = x * twist(2 * weights(a, math.sqrt(0.5) if orthogonal else 0.5), k * b)
    spectrum = transformed(resized(twisted, 2 * m, axis), axis, inverse=False)[along(axis, slice(n))]
    y = spectrum * twist(weights(b, math.sqrt(0.5) if orthogonal else 1.0), a * (k + b))
    return y.real.copy() if name == "dct" else -y.imag, 2 * m


def _transform(name: str, inverse: bool, x: Any, type: Any, where: Any, norm: Any, orthogonalize: Any) -> Any:
    if is_complex(x):
        only(f"{name} of complex values", "orthogonalize", orthogonalize, None)  # SciPy ignores it
        return from_parts(
            *(_transform(name, inverse, y, type, where, norm, orthogonalize) for y in (x.real, x.imag))
        )
    if (type := static_int(type, "the type of a transform")) not in _SHIFTS[name]:
        raise ValueError(f"invalid {name.upper()} type")
    type = {2: 3, 3: 2}.get(type, type) if inverse else type
    orthogonal = norm == "ortho" if orthogonalize is None else bool(static(orthogonalize, "orthogonalize"))
    count = 1
    for n, axis in zip(*where):
        x = as_array(cast(x, precision(x)))
        x, factor = _along_axis(name, type, x if n is None else resized(x, n, axis), axis, orthogonal)
        count *= factor
    return scaled(x, count, norm, inverse)


def _register(name: str, inverse: bool) -> None:
    @implements(f"scipy.fft.{'i' * inverse}{name}")
    def one(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        where = [n if n is None else integer(n)], [axis_of(axis, as_array(x).ndim)]
        return _transform(name, inverse, as_array(x), type, where, norm, orthogonalize)

    @implements(f"scipy.fft.{'i' * inverse}{name}n")
    def many(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        where = distinct(*sizes_and_axes(as_array(x), s, axes))
        return _transform(name, inverse, as_array(x), type, where, norm, orthogonalize)


def _hankel(name: str, sign: int) -> None:
    """Between two ramps it is a circular convolution, reversed. SciPy gives its response to an impulse."""

    @implements(f"scipy.fft.{name}")
    def transform(a: Any, /, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
        a, grid = as_array(a), static((dln, mu, offset, bias), "the grid and the order of a Hankel transform")
        n = static_int(a.shape[-1], "the length of a Hankel transform")
        ramp = np.exp(sign * grid[3] * grid[0] * (np.arange(n) - (n - 1) / 2))
        response = getattr(sys.modules["scipy.fft"], name)(np.eye(1, n)[0] / ramp, *grid) / ramp
        spectrum = np.fft.rfft(a * ramp if grid[3] else a) * np.fft.rfft(response[::-1])
        result = np.fft.irfft(spectrum, n)[..., ::-1] * ramp
        return result if grid[3] else cast(result, precision(a))


_hankel("fht", -1)
_hankel("ifht", 1)
for _name in _SHIFTS:
    _register(_name, inverse=False)
    _register(_name, inverse=True)
