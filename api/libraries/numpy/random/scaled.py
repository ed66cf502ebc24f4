"""Distributions with a location or a scale.

NumPy computes these from a standard draw, and so do we, by the same operations. So the bits are NumPy's, and
the derivatives follow from ordinary arithmetic.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import FLOAT64, Array, Shape
from ....ir.foreign import Foreign
from ....ir.ops import Callback
from ....lowering.codegen.routines.draws import c_function
from ....stopping import stop_gradient
from ....tracing.core.operands import as_array, can_stretch, dtype_of, ensure, extents_of, static, value_of
from ....tracing.core.sizes import require
from ....tracing.core.trace import current
from ....tracing.core.traced import size_of, wrap
from ....transforms.autodiff.rules.partials import PARTIALS
from .samplers import ROWS, bound, direct, over, sized, small
from .uses import drawn, is_legacy, method, varies

_STANDARD = {  # the method of the standard draw, and the names of the location and the scale
    "normal": ("standard_normal", "loc", "scale"),
    "lognormal": ("standard_normal", "mean", "sigma"),
    "uniform": ("random", "low", "high"),
    "laplace": ("laplace", "loc", "scale"),
    "logistic": ("logistic", "loc", "scale"),
    "gumbel": ("gumbel", "loc", "scale"),
    "exponential": ("standard_exponential", None, "scale"),
    "gamma": ("standard_gamma", None, "scale"),
    "rayleigh": ("rayleigh", None, "scale"),
}
_APPLY_TO_DOUBLES = 5  # the place of PyUFunc_d_d in NumPy's public ufunc API


def with_value(exact: Any, formula: Any) -> Any:
    """The derivatives of a formula, with a value that differs from its own only by rounding."""
    change = stop_gradient(formula) - formula
    return exact - np.where(np.isfinite(change), change, 0.0)


@cache
def _c_exp() -> Foreign:
    """The C library's `exp`, whose last bit is not always that of ours or of `np.exp`."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._UFUNC_API
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    loop = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_APPLY_TO_DOUBLES]
    each: Any = np.vectorize(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(c_function("exp")), "d")
    return Foreign("libm.exp", each, "d", "d", 0, PARTIALS["exp"], lambda: (loop, c_function("exp")))


@cache
def _rounds_plainly(cls: Any, name: str) -> bool:
    """False where NumPy was compiled to fuse products and sums, or `exp` is out of reach."""
    standard, loc_name, _ = _STANDARD[name]
    if loc_name is None or (name == "lognormal" and not c_function("exp")):
        return loc_name is None
    z = getattr(cls(np.random.PCG64(0)), standard)(size=64)
    ours = 0.3 + (1.7 - 0.3 * (name == "uniform")) * z
    ours = _c_exp().ufunc(ours) if name == "lognormal" else ours
    return np.array_equal(ours, getattr(cls(np.random.PCG64(0)), name)(0.3, 1.7, 64))


def _scaled(name: str, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    given, (standard, loc_name, scale_name) = bound(generator, name, args, kwargs), _STANDARD[name]
    parameters, placing = (
        [given[key] for key in ROWS[name].examples],
        [given.get(loc_name or "", 0.0), given[scale_name]],
    )
    size, shape = sized(given["size"], parameters)
    is_usual = all(
        can_stretch(extents_of(x), shape) and np.can_cast(dtype_of(x), FLOAT64) for x in parameters
    )
    if not (varies(placing) and is_usual):
        return direct(generator, name, given)
    loc, scale = (wrap(value_of(x, FLOAT64)) for x in placing)
    if name == "uniform":
        scale = scale - loc
        _require_range(generator, scale)
    else:
        ensure(~np.any(np.signbit(scale) & (scale == scale)), ValueError, f"{scale_name} < 0")
    loc, scale = (wrap(over(x, FLOAT64, shape)) for x in (loc, scale))
    size = tuple(map(size_of, shape)) if shape else size
    if _rounds_plainly(generator.__class__, name):
        shapes = {"shape": given["shape"]} if name == "gamma" else {}
        z = direct(generator, standard, bound(generator, standard, (), shapes | {"size": size}))
        result = loc + scale * z if loc_name else scale * z
        result = wrap(current().one(_c_exp(), value_of(result))) if name == "lognormal" else result
    else:
        result = direct(generator, name, stop_gradient(given) | {"size": size})
        offset = (np.log(result) if name == "lognormal" else result) - loc
        z = stop_gradient(np.where(scale == 0, 1.0, offset) / np.where(scale == 0, 1.0, scale))
        scale = scale + np.sqrt(np.where(scale == 0, scale, 0.0)) ** 2  # at 0, z is lost: the slope is NaN
        result = with_value(result, np.exp(loc + scale * z) if name == "lognormal" else loc + scale * z)
    return wrap(value_of(result), Kind.PYTHON if size is None else Kind.ARRAY)


def _require_range(generator: Any, span: Any) -> None:
    is_scalar = not (extents_of(span) or is_legacy(generator))
    message = f"{'high - low range' if is_scalar else 'Range'} exceeds valid bounds"
    ensure(np.all(np.isfinite(span)), OverflowError, message)
    if not is_legacy(generator):
        ensure(~np.any(np.signbit(span)), ValueError, "high - low < 0")


for _name in _STANDARD:
    method(_name)(partial(_scaled, _name))


@cache
def _replaying(cls: Any) -> Callable[[Array], Any]:
    """Makes generators whose standard normal numbers are given."""

    class Replay(cls):  # type: ignore[misc]
        def standard_normal(self, size: Any) -> Array:
            return self.__dict__.pop("numbers").reshape(size)  # type: ignore[no-any-return]

    def make(numbers: Array) -> Any:
        generator = Replay(bits)
        generator.numbers = numbers
        return generator

    bits = np.random.PCG64(0)
    return make


def _coloured(cls: type, options: dict[str, Any], z: Array, mean: Array, cov: Array) -> list[Array]:
    """NumPy's own method on these standard numbers, since its last bits are those of LAPACK and BLAS."""
    generator = _replaying(cls)(z)
    result = generator.multivariate_normal(mean, cov, z.shape[:-1], **options)
    if vars(generator):
        raise RuntimeError(f"multivariate_normal of NumPy {np.__version__} is not the one gradfuse knows")
    return [result]


def _factor(cov: Any, how: str) -> Any:
    """The matrix that NumPy multiplies rows of standard numbers by."""
    if how == "eigh":
        values, vectors = np.linalg.eigh(cov)
        return (vectors * np.sqrt(np.abs(values))).T
    u, values, vh = np.linalg.svd(cov)
    return np.sqrt(values)[:, None] * (vh if how == "legacy" else u.T)


@method("multivariate_normal")
def _multivariate_normal(
    generator: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: Any = 1e-8,
    **how: Any,
) -> Any:
    mean, cov = as_array(mean), as_array(cov)
    options = {"check_valid": check_valid, "tol": static(tol, "`tol`")} | how
    if mean.ndim != 1:
        raise ValueError("mean must be 1 dimensional")
    require(
        cov.ndim == 2 and cov.shape[0] == cov.shape[1], ValueError, "cov must be 2 dimensional and square"
    )
    require(mean.shape[0] == cov.shape[0], ValueError, "mean and cov must have same length")
    size, stack = sized(size)
    shape: Shape = (*stack, *mean.extents)
    if not varies(mean, cov) or "c" in (mean.dtype.kind, cov.dtype.kind):
        examples = {"mean": [0.0], "cov": [[1.0]], "size": small(size)}
        given = {"mean": mean, "cov": cov, "size": size} | options
        return drawn(generator, "multivariate_normal", given, examples, shape)
    _coloured(type(generator), options, np.zeros(1), np.zeros(1), np.ones((1, 1)))  # for NumPy's errors
    z = direct(generator, "standard_normal", {"size": tuple(map(size_of, shape))})
    mean, cov = (wrap(value_of(x, FLOAT64)) for x in (mean, cov))
    operands = [value_of(stop_gradient(x)) for x in (z, mean, cov)]
    op = Callback(partial(_coloured, type(generator), options), (operands[0].type,), "multivariate_normal")
    exact = wrap(current().one(op, *operands))
    if not varies(cov):
        return with_value(exact, mean)
    rule = "legacy" if is_legacy(generator) else how.get("method", "svd")
    if rule == "cholesky":
        return with_value(exact, mean + z @ np.linalg.cholesky(cov).T)
    # Eigenvectors have no derivative at a multiple of the identity, but stay as they are if it remains one.
    fixed, eye = stop_gradient(cov), np.eye(cov.shape[0])
    variance = np.max(fixed)
    is_round = np.all(fixed == variance * eye) & (variance > 0)
    ratio = np.where(is_round, cov, eye) / np.where(is_round, variance, 1.0)
    stretch = (1 + eye) / 2 * ratio / np.sqrt(np.diag(ratio))
    return with_value(exact, mean + z @ _factor(np.where(is_round, fixed, cov), rule) @ stretch)
