"""`cmath` and `complex`. Results are Python numbers; where Python would raise they are infinite or NaN."""

from __future__ import annotations

import cmath
from functools import partial
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import COMPLEX128, FLOAT64
from ...capture.python.calls import overrides
from ...capture.python.operators import applied
from ...core.operands import dtype_of, shape_of, value_of
from ...core.registry import implements
from ...core.traced import Traced, wrap
from ..numpy.complex import from_parts, is_complex, storable


def _number(x: Any, dtype: Any = None) -> Any:
    if shape_of(x):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return wrap(value_of(x, dtype), Kind.PYTHON)


def _as_in_numpy(function: Any, z: Any, /) -> Any:
    return _number(function(_number(z, COMPLEX128)))


for _name in ("exp", "log10", "sqrt", "isnan", "isinf", "isfinite"):
    implements(getattr(cmath, _name))(partial(_as_in_numpy, getattr(np, _name)))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    implements(getattr(cmath, _name))(partial(_as_in_numpy, getattr(np, _name)))
    implements(getattr(cmath, f"a{_name}"))(partial(_as_in_numpy, getattr(np, f"arc{_name}")))
implements(cmath.phase)(partial(_as_in_numpy, np.angle))


@implements(cmath.log)
def _log(z: Any, base: Any = None, /) -> Any:
    return _as_in_numpy(np.log, z) if base is None else _log(z) / _log(base)


@implements(cmath.polar)
def _polar(z: Any, /) -> Any:
    return _as_in_numpy(np.absolute, z), _as_in_numpy(np.angle, z)


@implements(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Any:
    r, phi = _number(r, FLOAT64), _number(phi, FLOAT64)
    return from_parts(r * np.cos(phi), r * np.sin(phi), Kind.PYTHON)


@implements(cmath.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _number(a, COMPLEX128), _number(b, COMPLEX128)
    is_near = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return _number((a == b) | (is_near & np.isfinite(a) & np.isfinite(b)))


@overrides(complex)
def _complex(*args: Any, **kwargs: Any) -> Any:
    if not any(isinstance(x, Traced) and not x.is_constant for x in (*args, *kwargs.values())):
        return (
            applied(complex, "__complex__", *args, **kwargs) if len(args) == 1 else complex(*args, **kwargs)
        )
    return _made(*args, **kwargs)


def _made(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return _number(real, COMPLEX128)
    a, b = _number(real, COMPLEX128 if is_complex(real) else FLOAT64), _as_python(imag)
    parts = a.real - b.imag if is_complex(b) else a.real, b.real + a.imag if is_complex(a) else b.real
    return from_parts(*parts, Kind.PYTHON)


def _as_python(x: Any) -> Any:
    """Of a second argument of complex64, which is no subclass of `complex`, Python sees the real part."""
    return _number(x, COMPLEX128) if dtype_of(x) == COMPLEX128 else _number(storable(x, FLOAT64), FLOAT64)
