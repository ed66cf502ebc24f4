"""The elementwise primitives. Those named after a NumPy ufunc mean exactly that ufunc."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.types import BOOL, GROWING, Array, DType, Type, real_dtype
from . import special
from .program import Block, Op, require


class Primitive(NamedTuple):
    evaluate: Callable[..., Any]
    arity: int
    kinds: str  # the dtype kinds it takes; all operands share one dtype
    result: DType | None = None  # None for the operands' dtype
    cost: int = 1  # in vector additions, roughly; steers recomputing and threading


def _ufuncs(names: str, kinds: str, result: DType | None = None, cost: int = 1) -> dict[str, Primitive]:
    ufuncs = {name: getattr(np, name) for name in names.split()}
    return {name: Primitive(ufunc, ufunc.nin, kinds, result, cost) for name, ufunc in ufuncs.items()}


def _specials(names: str, cost: int) -> dict[str, Primitive]:
    functions = {name: special.FUNCTIONS[name] for name in names.split()}
    return {
        name: Primitive(
            partial(special.evaluate, function), function.__code__.co_argcount - 1, "f", cost=cost
        )
        for name, function in functions.items()
    }


def _sech2(x: Array) -> Any:
    decay = np.exp(-2 * np.abs(x))
    return 4 * decay / (1 + decay) ** 2


PRIMITIVES: dict[str, Primitive] = {
    **_ufuncs("add subtract multiply negative absolute sign", "iuf"),
    **_ufuncs("maximum minimum", "biuf"),
    **_ufuncs("equal not_equal less less_equal", "biuf", BOOL),
    **_ufuncs("bitwise_and bitwise_or bitwise_xor invert", "biu"),
    **_ufuncs("left_shift right_shift", "iu"),
    **_ufuncs("floor ceil trunc rint copysign", "f"),
    **_ufuncs("divide sqrt", "f", cost=8),
    **_ufuncs("floor_divide remainder fmod", "iuf", cost=40),
    **_ufuncs("exp log log1p sin cos tanh", "f", cost=25),
    **_ufuncs("expm1 log2 tan sinh cosh hypot", "f", cost=30),
    **_ufuncs("arcsin arccos arctan2 arcsinh arccosh arctanh logaddexp log10 cbrt", "f", cost=50),
    **_ufuncs("power", "iuf", cost=70),
    **_ufuncs("gcd", "iu", cost=400),
    **_ufuncs("bitwise_count", "iu", np.dtype(np.uint8), cost=8),
    **_specials("erf erfc expit xlogy xlog1py direction", cost=40),
    **_specials("log_ndtr log_ndtr_slope erfinv ndtri gamma gammaln digamma betaln", cost=150),
    **_specials("i0e i1e i0 i1", cost=90),
    "sech2": Primitive(_sech2, 1, "f", cost=25),  # the slope of tanh, which 1 - tanh**2 loses in the tails
    "relu": Primitive(lambda x: np.maximum(x, 0), 1, "f"),
    "step": Primitive(lambda x: (x > 0).astype(x.dtype), 1, "f"),  # the slope of relu; has none itself
    "root": Primitive(np.sqrt, 1, "f", cost=8),  # the sqrt of a sum of squares, as in a norm: slope 0 at 0
    "surrogate": Primitive(lambda x, _: np.array(x), 2, "f", cost=0),  # x, with the other operand's slopes
    "stop_gradient": Primitive(np.array, 1, "f", cost=0),
    "hedge": Primitive(np.array, 1, "b", cost=0),  # a mask that a first run may take as true: Note [Hedges]
    # True, until a pass differentiates the operand: Note [Constant entries]
    "undifferentiated": Primitive(lambda x: np.ones(np.shape(x), BOOL), 1, "f", BOOL, cost=0),
}
_ON_COMPLEX = """
    add subtract multiply divide power negative absolute sign rint maximum minimum stop_gradient surrogate
    equal not_equal less less_equal sqrt exp expm1 log log1p log2 log10
    sin cos tan sinh cosh tanh arcsin arccos arcsinh arccosh arctanh
"""
for _name in _ON_COMPLEX.split():
    PRIMITIVES[_name] = PRIMITIVES[_name]._replace(kinds=PRIMITIVES[_name].kinds + "c")


@dataclass(frozen=True)
class Elementwise(Op):
    """A primitive applied entry by entry to operands of one type."""

    name: str

    @property
    def primitive(self) -> Primitive:
        return PRIMITIVES[self.name]

    @property
    def folds(self) -> bool:
        return self.name != "hedge"

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        primitive, first = self.primitive, operands[0]
        fits = len(operands) == primitive.arity == operands.count(first) and GROWING not in first.shape
        if not (fits and first.dtype.kind in primitive.kinds):
            require(False, self, *operands)
        if self.name == "absolute":
            return (Type(real_dtype(first.dtype), first.shape),)
        return (first if primitive.result is None else Type(primitive.result, first.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (self.primitive.evaluate(*operands),)

    def __str__(self) -> str:
        return self.name


class Select(Op):
    """`np.where(condition, if_true, if_false)`, all of one shape."""

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        condition, if_true, if_false = operands
        require(if_true == if_false and condition == Type(BOOL, if_true.shape), self, *operands)
        return (if_true,)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        return (np.where(*operands),)


@dataclass(frozen=True)
class Cast(Op):
    """`astype`, or with `bitwise` the same bits read as another dtype of the same size."""

    dtype: DType
    bitwise: bool = False

    def infer(self, operands: Sequence[Type], regions: Sequence[Block]) -> tuple[Type, ...]:
        (x,) = operands
        same_size = x.dtype.itemsize == self.dtype.itemsize and BOOL not in (x.dtype, self.dtype)
        require(same_size or not self.bitwise, self, x)
        return (Type(self.dtype, x.shape),)

    def evaluate(self, *operands: Array) -> Sequence[Any]:
        (x,) = operands
        return (np.array(x).view(self.dtype) if self.bitwise else x.astype(self.dtype),)

    def __str__(self) -> str:
        return "bitcast" if self.bitwise else "cast"
