"""Calls of ufuncs: NumPy's choice of dtypes, broadcasting and keywords around each formula."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.types import BOOL, FLOAT32, FLOAT64, INT64, DType, Type
from ....ir.program import Value
from ....ir.terms import Term
from ...core.dispatch import deliver
from ...core.operands import broadcast_together, dtype_of, extents_of, fits, mismatch, stretched, value_of
from ...core.registry import implements
from ...core.trace import current
from ...core.traced import Traced, is_python_number, wrap
from ...core.trees import supported
from .complex import storable
from .formulas import UFUNCS, Formula

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def terms(name: str, values: Sequence[Value]) -> list[Term]:
    """The values at their common shape, for a formula."""
    return [Term(current(), value) for value in broadcast_together(name, values)]


def mask_of(where: Any) -> Value:
    """A `where=` argument."""
    if isinstance(where, np.ndarray) and where.dtype != BOOL:
        raise TypeError(
            f"Cannot cast array data from {where.dtype!r} to {BOOL!r} according to the rule 'safe'"
        )
    return value_of(where, BOOL)


@dataclass(frozen=True)
class Ufunc:
    """The implementation of one elementwise ufunc."""

    module: str
    name: str
    formula: Formula

    @property
    def original(self) -> np.ufunc:
        ufunc: np.ufunc = getattr(sys.modules[self.module], self.name)
        return ufunc

    def __call__(
        self,
        *operands: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
    ) -> Any:
        operands, outs = self._with_outs(operands, out)
        values = list(map(value_of, operands, self.dtypes(operands, outs, dtype, casting)))
        if where is True:
            results = self.apply(terms(self.name, values))
            return self._delivered([result.value for result in results], outs)
        mask, *inputs = terms(self.name, [mask_of(where), *values])
        if self.name == "power" and inputs[1].dtype.kind == "i":  # an exponent that is left out cannot raise
            inputs[1] = inputs[1] * mask.cast(inputs[1].dtype)
        trace, merged = current(), []
        for result, target in zip(self.apply(inputs), outs):
            if target is None:  # NumPy leaves the other entries uninitialised
                merged.append(trace.select(mask.value, result.value, 0))
            else:
                parts = [mask.value, trace.cast(result.value, dtype_of(target)), value_of(target)]
                merged.append(trace.select(*broadcast_together(self.name, parts)))
        return self._delivered(merged, outs)

    def apply(self, inputs: Sequence[Term]) -> tuple[Term, ...]:
        results = self.formula(*inputs)
        return results if isinstance(results, tuple) else (results,)

    def dtypes(
        self, operands: Sequence[Any], outs: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
    ) -> list[DType]:
        """What NumPy casts the operands to. It raises NumPy's own errors."""
        given = [x.__class__ if _is_weak(x) else supported(dtype_of(x)) for x in operands]
        if self.name in _COMPARISONS and all(np.dtype(own).kind in "iu" for own in given):
            given = [_wide_enough(x, own, given) for x, own in zip(operands, given)]
        if self.name.startswith("logical"):
            given = [np.dtype(own) for own in given]
        keywords = {"casting": casting}
        if dtype is not None:
            keywords["signature"] = (None,) * len(operands) + (np.dtype(dtype),) * len(outs)
        targets = [None if target is None else dtype_of(target) for target in outs]
        loop = self.original.resolve_dtypes((*given, *targets), **keywords)
        for result in loop[len(operands) :]:
            supported(result)
        return [FLOAT32 if own == np.float16 else supported(own) for own in loop[: len(operands)]]

    def _with_outs(self, arguments: tuple[Any, ...], out: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The operands, and an array or None for each result."""
        ufunc = self.original
        outs = arguments[ufunc.nin :]
        if not ufunc.nin <= len(arguments) <= ufunc.nargs or (outs and out is not None):
            raise TypeError(f"{self.name}() takes {ufunc.nin} operands and up to {ufunc.nout} outputs")
        if out is not None:
            outs = out if isinstance(out, tuple) else (out,)
            if len(outs) != ufunc.nout:
                raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
        if not all(target is None or isinstance(target, np.ndarray) for target in outs):
            raise TypeError("return arrays must be of ArrayType")
        return arguments[: ufunc.nin], outs + (None,) * (ufunc.nout - len(outs))

    def _delivered(self, values: Sequence[Value], outs: Sequence[Any]) -> Any:
        shapes = [extents_of(target) for target in outs if target is not None]
        for target in outs:
            if target is not None and (
                not fits(shapes[0], extents_of(target)) or values[0].type.rank > target.ndim
            ):
                types = [Type(target.dtype, extents_of(target)), values[0].type]
                raise mismatch(ErrorCode.SHAPE_MISMATCH, self.name, types, "the result must fit `out`")
        results = []
        for value, target in zip(values, outs):
            if target is None:
                results.append(wrap(stretched(self.name, value, shapes[0]) if shapes else value))
            else:
                update = wrap(value_of(storable(wrap(value), dtype_of(target)), dtype_of(target)))
                results.append(deliver(update, target, broadcasts=True))
        return results[0] if len(results) == 1 else tuple(results)


def _is_weak(x: Any) -> bool:
    return is_python_number(x) and not isinstance(x, bool)


def _wide_enough(x: Any, own: Any, given: Sequence[Any]) -> Any:
    """A Python int is compared by its value, even with a dtype that cannot hold it."""
    if own is not int:
        return own
    low, high = current().bounds_of(x.read()) if isinstance(x, Traced) else (x, x)
    for dtype in [*(other for other in given if other is not int), INT64, np.dtype(np.uint64)]:
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return dtype
    return FLOAT64


for _name, _formula in UFUNCS.items():
    implements(getattr(np, _name))(Ufunc("numpy", _name, _formula))
