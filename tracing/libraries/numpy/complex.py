"""The functions that take complex numbers apart, and put them together."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np

from ....base.errors import ErrorCode, TransformError
from ....base.forms import Kind
from ....base.types import COMPLEX128, Type
from ....ir.complex.ops import FromParts, Part
from ....ir.program import Const
from ....ir.window import Window
from ...core.operands import (
    as_array,
    broadcast_together,
    dtype_of,
    ensure,
    extents_of,
    static,
    value_of,
    view,
)
from ...core.registry import implements
from ...core.sizes import require
from ...core.storage import OfParts
from ...core.trace import current, here
from ...core.traced import Traced, TracedArray, wrap
from ..common import variant


def is_complex(*operands: Any) -> bool:
    return any(dtype_of(x).kind == "c" for x in operands)


def from_parts(real: Any, imaginary: Any, kind: Kind | None = None) -> Any:
    parts = broadcast_together("complex", [value_of(real), value_of(imaginary, dtype_of(real))])
    return wrap(current().one(FromParts(), *parts), kind)


def conjugated(x: Any) -> Any:
    """A real array is not copied."""
    return np.conjugate(as_array(x)) if is_complex(x) else x


def squared_modulus(x: Any) -> Any:
    """Unlike `abs(x) ** 2`, it is smooth at 0."""
    return x.real * x.real + x.imag * x.imag if is_complex(x) else x * x


def storable(x: Any, dtype: Any) -> Any:
    """What the user casts to a dtype. NumPy drops imaginary parts with a warning, but not Python's."""
    if dtype is None or np.dtype(dtype).kind in "bc" or not is_complex(x):
        return x
    if x.__class__ is complex:
        raise TypeError(f"a complex number cannot be converted to {np.dtype(dtype)}")
    message = "Casting complex values to real discards the imaginary part"
    warnings.warn_explicit(message, np.exceptions.ComplexWarning, *current().at)
    return _part(False, x)


@variant(np.real, np.ndarray.real, imaginary=False)
@variant(np.imag, np.ndarray.imag, imaginary=True)
def _part(imaginary: bool, val: Any) -> Any:
    val = val if isinstance(val, Traced) else as_array(val)
    if not is_complex(val):
        if current().roots and val.dtype.kind == "f":  # Python may have it complex: see `with_checks`
            current().cast(val.read(), COMPLEX128)
        return _read_only_zeros(val) if imaginary else val
    if isinstance(val, TracedArray):
        return val.through(OfParts(val.extents, imaginary))
    return wrap(current().one(Part(imaginary), val.read()), val.kind)


def _read_only_zeros(like: Any) -> Any:
    zeros = wrap(Const(Type(like.dtype, extents_of(like)), 0), like.kind)
    return view(zeros, Window.whole(zeros.extents), read_only=True) if like.kind is Kind.ARRAY else zeros


def reinterpreted(a: Any) -> Any:
    """Complex entries as twice as many reals, or the reverse. Neither array may be written afterwards."""
    if is_complex(a):
        result: Any = np.stack([a.real, a.imag], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
    else:
        require(a.shape[-1] % 2 == 0, ValueError, "the last axis must hold whole pairs")
        result = from_parts(a[..., ::2], a[..., 1::2])
    result.cell.entangle([a.cell, *a.cell.twins], here())
    return result


@implements(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate(a: Any) -> Any:
    return wrap(value_of(np.conjugate(a)), a.kind if a.kind is Kind.PYTHON else None) if is_complex(a) else a


@implements(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    z = as_array(z)
    angle = np.arctan2(z.imag if is_complex(z) else 0, z.real)
    return angle * (180 / np.pi) if static(deg, "deg") else angle


@variant(np.isrealobj, of_complex=False)
@variant(np.iscomplexobj, of_complex=True)
def _of_the_dtype(of_complex: bool, x: Any) -> bool:
    return is_complex(x) == of_complex


@variant(np.isreal, compare=np.equal)
@variant(np.iscomplex, compare=np.not_equal)
def _of_each_entry(compare: Any, x: Any) -> Any:
    return compare(as_array(x).imag, 0)


def require_real(holds: Any, message: str, hint: str) -> None:
    """Where a library's result is real or complex according to the values, and ours is real."""
    ensure(holds, partial(TransformError, ErrorCode.UNSUPPORTED_TYPE, at=current().at, hint=hint), message)


@implements(np.real_if_close)
def _real_if_close(a: Any, tol: Any = 100) -> Any:
    if not is_complex(a := as_array(a)):
        return a
    bound = np.where(tol > 1, np.finfo(a.dtype).eps * tol, tol)
    message = "np.real_if_close met an imaginary part that is not negligible, and its result must be real"
    require_real(np.abs(a.imag) < bound, message, "leave the call out, or take .real")
    return a.real


def _in_its_domain(name: str, x: Any) -> Any:
    """A function of `np.emath`, whose result NumPy makes complex if any entry needs that."""
    if not is_complex(x := as_array(x)):
        is_outside = np.abs(x) > 1 if name.startswith("arc") else np.less(x, 0)
        message = f"np.emath.{name} of these real values is complex, and its result must be real"
        require_real(np.logical_not(is_outside), message, "add 0j to its argument")
    return getattr(np, name)(x)


for _name in ("sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"):
    implements(getattr(np.emath, _name))(partial(_in_its_domain, _name))


@implements(np.sort_complex)
def _sort_complex(a: Any) -> Any:
    return np.sort(as_array(a)).astype(np.sort_complex(np.zeros(1, dtype_of(a))).dtype)
