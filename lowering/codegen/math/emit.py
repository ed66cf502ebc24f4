"""Emits one elementwise op, on scalars or on vectors of any length, for any target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps

from ....base.types import DType
from ....ir import special
from ....ir.elementwise import Cast, Elementwise, Select
from ....ir.foreign import Foreign
from ...llvm import Function, Val, element_of, suffix, vector
from . import circular, division, exponential
from .foreign import call_loop
from .lanes import (
    Lanes,
    call,
    call_by_register,
    copysign,
    exact_product,
    in_double,
    polynomial,
    round_with,
    sqrt,
    where,
    widened,
)

MathFunction = Callable[..., Lanes]

# The primitives that are one instruction, for floats, signed integers, and unsigned ones or bools.
INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
}
DIVISIONS = ("fmod", "remainder", "floor_divide")


def emit_elementwise(
    fn: Function,
    op: Elementwise | Select | Cast,
    dtype: DType,
    operands: Sequence[Val],
    relaxed: bool = False,
) -> Val:
    """`dtype` is the operands'. A `relaxed` product and sum may be fused into one multiply-add."""
    if isinstance(op, Select):
        return fn.select(*operands)
    if isinstance(op, Elementwise) and op.name in INSTRUCTIONS:
        opcode = INSTRUCTIONS[op.name][{"f": 0, "i": 1}.get(dtype.kind, 2)]
        contract = relaxed and opcode in ("fadd", "fsub", "fmul")
        return fn.op(opcode + " contract" * contract, *operands)
    lanes = [Lanes(fn, operand) for operand in operands]
    if isinstance(op, Foreign):
        return call_loop(op, *lanes).val
    if isinstance(op, Cast):
        return _cast(lanes[0], dtype, op).val
    if dtype.kind == "f":
        return FLOAT_RULES[op.name](*lanes).val
    return _on_integers(op.name, dtype, lanes[0], lanes[-1]).val


def _extreme(name: str, a: Lanes, b: Lanes) -> Lanes:
    """The maximum or minimum, NaN if either is. Of two zeros, the one that NumPy picks on this CPU."""
    if not a.fn.module.target.is_x86:
        return a.intrinsic(name, b)
    order = "gt" if name == "maximum" else "lt"
    if b.number is not None:  # the test of a constant for NaN folds away
        return where(b != b, b, where(a.op(f"fcmp u{order}", b), a, b))
    return where(a != a, a, where(a.op(f"fcmp o{order}", b), a, b))


def _power(x: Lanes, y: Lanes) -> Lanes:
    if y.number in (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5):
        return exponential.half_integer_power(x, y.number)
    return call(exponential.power, x, y)


def _results(names: str, body: Callable[..., Sequence[Lanes]], of: int = 2) -> dict[str, MathFunction]:
    return {name: partial(call, body, result=k, of=of) for k, name in enumerate(names.split())}


def _called(*bodies: MathFunction) -> dict[str, MathFunction]:
    return {body.__name__: partial(call, body) for body in bodies}


def _special(name: str) -> MathFunction:
    kit = special.Kit(where, polynomial, exact_product, lambda name, *operands: FLOAT_RULES[name](*operands))
    body = wraps(special.FUNCTIONS[name])(partial(special.FUNCTIONS[name], kit))
    if name in ("gamma", "gammaln", "digamma", "betaln"):
        return partial(in_double, partial(call_by_register, body))
    return partial(call, body if name in ("erf", "erfc", "xlogy", "xlog1py", "direction") else widened(body))


FLOAT_RULES: dict[str, MathFunction] = {
    "negative": lambda x: -x,
    "absolute": abs,
    "sign": lambda x: where(abs(x) > 0, copysign(x.like(1), x), abs(x)),
    "copysign": copysign,
    "sqrt": sqrt,
    "root": sqrt,
    "relu": lambda x: _extreme("maximum", x, x.like(0)),
    "step": lambda x: where(x > 0, x.like(1), 0),
    "stop_gradient": lambda x: x,
    "surrogate": lambda x, _: x,
    "power": _power,
    **{name: partial(_extreme, name) for name in ("maximum", "minimum")},
    **{name: partial(round_with, name) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: partial(division.divide_floats, name) for name in DIVISIONS},
    **_called(exponential.exp, exponential.expm1, exponential.logaddexp, exponential.cbrt),
    **_called(exponential.log, exponential.log1p, exponential.log2, widened(exponential.log10)),
    **_called(exponential.arcsinh, exponential.arccosh, exponential.arctanh),
    **_called(circular.tan, circular.arcsin, circular.arccos, circular.arctan2, widened(circular.hypot)),
    **{name: _special(name) for name in special.FUNCTIONS if name != "expit"},
    **_results("sin cos", circular.sin_cos),
    **_results("sinh cosh", exponential.sinh_cosh),
    **_results("tanh sech2", exponential.tanh_family, of=3),
    "expit": lambda x: call(exponential.tanh_family, x * 0.5, result=2, of=3),  # shares work with its slope
}


def _on_integers(name: str, dtype: DType, a: Lanes, b: Lanes) -> Lanes:
    signed, width = dtype.kind == "i", 8 * dtype.itemsize
    match name:
        case "negative":
            return 0 - a
        case "absolute":
            return where(a < 0, 0 - a, a) if signed else a
        case "sign":
            return a.intrinsic("smin", 1).intrinsic("smax", -1) if signed else a.intrinsic("umin", 1)
        case "invert":
            return ~a
        case "maximum" | "minimum" if dtype.kind == "b":
            return a | b if name == "maximum" else a & b
        case "maximum" | "minimum":
            return a.intrinsic(("s" if signed else "u") + name[:3], b)
        case "right_shift" if signed:
            return a.op("ashr", b.intrinsic("umin", width - 1))
        case "left_shift" | "right_shift":
            return where(b.op("icmp ult", width), a << b if name == "left_shift" else a >> b, 0)
        case "gcd":
            return call(division.gcd, *(_on_integers("absolute", dtype, x, x) for x in (a, b)))
        case "bitwise_count":
            count = _on_integers("absolute", dtype, a, a).intrinsic("ctpop")
            return count if width == 8 else count.convert("trunc", "i8")
        case "power":
            return call(division.integer_power, a, b)
    assert name in DIVISIONS, name
    return division.divide_integers(name, a, b, signed)


def _cast(x: Lanes, source: DType, op: Cast) -> Lanes:
    dtype, element = op.dtype, element_of(op.dtype)
    if element == x.val.element:
        return x
    if op.bitwise:
        return x.convert("bitcast", element)
    if dtype.kind == "b":
        return x != 0
    widens = source.kind == "b" or dtype.itemsize > source.itemsize
    if source.kind == "f":
        return (
            x.convert("fpext" if widens else "fptrunc", element) if dtype.kind == "f" else _truncate(x, dtype)
        )
    if dtype.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", element)
    return x.convert(("sext" if source.kind == "i" else "zext") if widens else "trunc", element)


def _truncate(x: Lanes, dtype: DType) -> Lanes:
    """A float as an integer. Out of range, NumPy's answer is the CPU's, which on x86 is the least."""
    if not x.fn.module.target.is_x86:
        return _saturated(x, dtype)
    width = 64 if dtype.itemsize == 8 or dtype == "u4" else 32
    limit = 2 ** (width - 1)
    result = where(abs(x) < limit, x.convert("fptosi", f"i{width}"), -limit)
    if dtype == "u8":
        upper = where(x < 2 * limit, x.convert("fptoui", "i64"), 0)
        return where(x >= limit, upper, result)
    return result if width == 8 * dtype.itemsize else result.convert("trunc", element_of(dtype))


def _saturated(x: Lanes, dtype: DType) -> Lanes:
    """AArch64 converts to 32 or 64 bits, and NaN to 0."""
    wide = Val(vector(f"i{max(8 * dtype.itemsize, 32)}", x.val.lanes), "")
    name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{suffix(wide)}.{suffix(x.val)}"
    result = Lanes(x.fn, x.fn.call(wide.type, name, x.val))
    return result if dtype.itemsize >= 4 else result.convert("trunc", element_of(dtype))
