"""Arithmetic on LLVM values in Python's notation, and the ways a math function is called.

Note [Same bits at every width]
Fusion may compute one value twice, in loops of different widths, and then compare the two, as the gradient
of `max` does. So a function's result never depends on the lane count or on the other lanes: polynomials
have one evaluation order, and a multiply-add is fused on a target either always or never.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import NamedTuple, TypeAlias

from ....ir.coefficients import Polynomial
from ...llvm import Function, Val, constant, i64, suffix

LanesLike: TypeAlias = "Lanes | float"

# How much math a module inlines, in vector registers per call site. Compile time grows with it.
INLINE_BUDGET = 48


class Format(NamedTuple):
    """An IEEE binary format."""

    width: int
    fraction: int  # stored significand bits
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the low bits of the sum then hold."""
        return 1.5 * 2.0**self.fraction

    def bits_of(self, number: float) -> int:
        return int.from_bytes(struct.pack(">d" if self.width == 64 else ">f", number), signed=True)


FORMATS = {"float": Format(32, 23, 127), "double": Format(64, 52, 1023)}


class Lanes:
    """A scalar or vector in a function being written. Operators append instructions, with no float flags."""

    def __init__(self, fn: Function, val: Val) -> None:
        self.fn, self.val = fn, val

    @property
    def format(self) -> Format:
        return FORMATS[self.val.element]

    @property
    def is_double(self) -> bool:
        return self.val.element == "double"

    @property
    def number(self) -> float | None:
        """The float in every lane of a constant, else None."""
        match = re.fullmatch(r"(?:splat \(\w+ )?0x(\w{16})\)?", self.val.name)
        return struct.unpack(">d", bytes.fromhex(match[1]))[0] if match else None

    def like(self, x: LanesLike) -> Lanes:
        return x if isinstance(x, Lanes) else Lanes(self.fn, constant(self.val.type, x))

    def op(self, opcode: str, other: LanesLike) -> Lanes:
        return Lanes(self.fn, self.fn.op(opcode, self.val, self.like(other).val))

    def intrinsic(self, name: str, *others: LanesLike) -> Lanes:
        return Lanes(self.fn, self.fn.intrinsic(name, self.val, *(self.like(x).val for x in others)))

    def convert(self, opcode: str, element: str) -> Lanes:
        return Lanes(self.fn, self.fn.convert(opcode, self.val, element))

    def _by_kind(self, for_floats: str, for_integers: str, other: LanesLike) -> Lanes:
        return self.op(for_floats if self.val.element in FORMATS else for_integers, other)

    def __add__(self, other: LanesLike) -> Lanes:
        return self._by_kind("fadd", "add", other)

    def __sub__(self, other: LanesLike) -> Lanes:
        return self._by_kind("fsub", "sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: LanesLike) -> Lanes:
        return self._by_kind("fmul", "mul", other)

    def __truediv__(self, other: LanesLike) -> Lanes:
        return self.op("fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return Lanes(self.fn, self.fn.let(self.val.type, f"fneg {self.val}"))

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: LanesLike) -> Lanes:
        return self.op("and", other)

    def __or__(self, other: LanesLike) -> Lanes:
        return self.op("or", other)

    def __xor__(self, other: LanesLike) -> Lanes:
        return self.op("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, count: LanesLike) -> Lanes:
        return self.op("shl", count)

    def __rshift__(self, count: LanesLike) -> Lanes:
        """Shifts zeros in: AVX2 has no arithmetic shift of 64-bit lanes."""
        return self.op("lshr", count)

    def __lt__(self, other: LanesLike) -> Lanes:
        return self._by_kind("fcmp olt", "icmp slt", other)

    def __le__(self, other: LanesLike) -> Lanes:
        return self._by_kind("fcmp ole", "icmp sle", other)

    def __gt__(self, other: LanesLike) -> Lanes:
        return self.like(other) < self

    def __ge__(self, other: LanesLike) -> Lanes:
        return self.like(other) <= self

    def __eq__(self, other: LanesLike) -> Lanes:  # type: ignore[override]
        return self._by_kind("fcmp oeq", "icmp eq", other)

    def __ne__(self, other: LanesLike) -> Lanes:  # type: ignore[override]
        return self._by_kind("fcmp une", "icmp ne", other)

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def bits(self) -> Lanes:
        return self.convert("bitcast", f"i{self.format.width}")

    @property
    def as_float(self) -> Lanes:
        return self.convert("bitcast", "double" if self.val.element == "i64" else "float")


def where(condition: Lanes, if_true: LanesLike, if_false: LanesLike) -> Lanes:
    like = next(x for x in (if_true, if_false) if isinstance(x, Lanes))
    return Lanes(like.fn, like.fn.select(condition.val, like.like(if_true).val, like.like(if_false).val))


def at_most(x: Lanes, limit: float) -> Lanes:
    """Keeps NaN, and is one instruction on x86."""
    return where(x > limit, limit, x)


def at_least(x: Lanes, limit: float) -> Lanes:
    return where(x < limit, limit, x)


def copysign(x: Lanes, sign: Lanes) -> Lanes:
    return x.intrinsic("copysign", sign)


def sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


def in_double(function: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """A function of doubles, on either float type."""
    if operands[0].is_double:
        return function(*operands)
    return function(*(x.convert("fpext", "double") for x in operands)).convert("fptrunc", "float")


def muladd(a: Lanes, b: LanesLike, c: LanesLike) -> Lanes:
    """a * b + c, rounded once where the target can."""
    return a.intrinsic("fma", b, c) if a.fn.module.target.has_fma else a * b + c


def exact_product(a: Lanes, b: LanesLike) -> tuple[Lanes, Lanes]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    if a.fn.module.target.has_fma:
        return product, muladd(a, b, -product)
    a_high, b_high = ((x.bits & -(1 << a.format.fraction // 2 + 1)).as_float for x in (a, a.like(b)))
    a_low, b_low = a - a_high, b - b_high
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def exact_sum(large: LanesLike, small: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum, and what the rounding lost. `large` is zero or the greater in magnitude."""
    total = small + large
    return total, (large - total) + small


def polynomial(x: Lanes, table: Polynomial) -> Lanes:
    """Estrin's scheme, which has a short chain of dependent steps, until Horner's is no longer."""
    terms = [x.like(c) for c in table[x.format.fraction + 1]]
    while len(terms) > 3:
        pairs = [muladd(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    total = terms.pop()
    while terms:
        total = muladd(total, x, terms.pop())
    return total


def round_with(name: str, x: Lanes) -> Lanes:
    """floor, ceil, trunc or rint. Before SSE4.1, LLVM would call libm for each lane."""
    target = x.fn.module.target
    if target.has("sse4.1") or not target.is_x86:
        return x.intrinsic(name)
    size, whole = abs(x), 2.0**x.format.fraction
    nearest = copysign(where(size < whole, size + whole - whole, size), x)
    if name == "trunc":
        nearest = where(abs(nearest) > size, abs(nearest) - 1, nearest)
    elif name == "floor":
        nearest = where(nearest > x, nearest - 1, nearest)
    elif name == "ceil":
        nearest = where(nearest < x, nearest + 1, nearest)
    return copysign(nearest, x)


def widened(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """`in_double` as a function of the same name."""
    return wraps(function)(partial(in_double, function))


def bundle(results: Sequence[Lanes]) -> Val:
    """What a function defined by `call` returns."""
    fn, packed = results[0].fn, Val(f"[{len(results)} x {results[0].val.type}]", "poison")
    for k, result in enumerate(results):
        packed = fn.let(packed.type, f"insertvalue {packed}, {result.val}, {k}")
    return packed


def call(
    body: Callable[..., Lanes | Sequence[Lanes]],
    *operands: Lanes,
    result: int = 0,
    of: int = 1,
    inline: bool = True,
) -> Lanes:
    """One result of a pure function that the module defines once per type. Its results share one call."""
    fn, module, first = operands[0].fn, operands[0].fn.module, operands[0].val
    values = [x.val for x in operands]
    site = (body.__name__, *values)

    def define(inner: Function, *params: Val) -> Val:
        results = body(*(Lanes(inner, param) for param in params))
        return bundle([results] if isinstance(results, Lanes) else results)

    if site not in fn.results:
        inlining = "noinline"
        if inline and module.inlined < INLINE_BUDGET:
            size = first.lanes * (8 if operands[0].is_double else 4)
            inlining, module.inlined = (
                "alwaysinline",
                module.inlined + max(2, size // module.target.vector_bytes),
            )
        name, returns = f"math.{body.__name__}.{suffix(first)}.{inlining}", f"[{of} x {first.type}]"
        attributes = f"{inlining} willreturn memory(none)"
        module.define(name, returns, [x.type for x in values], define, attributes=attributes)
        fn.results[site] = fn.call(returns, name, *values)
    return Lanes(fn, fn.let(first.type, f"extractvalue {fn.results[site]}, {result}"))


def call_by_register(body: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """For a long function of doubles: one copy, a register wide, serves vectors of every length."""
    fn, count = operands[0].fn, operands[0].val.lanes
    width, answers = 1 if count == 1 else fn.module.target.vector_bytes // 8, []
    for start in range(0, count, width):
        chosen = [min(lane, count - 1) for lane in range(start, start + width)]
        part = call(body, *(Lanes(fn, fn.shuffle(x.val, chosen)) for x in operands), inline=False)
        answers += [fn.lane(part.val, lane) for lane in range(min(width, count - start))]
    return Lanes(fn, fn.pack(answers))


def patch(
    results: Sequence[Lanes], unusual: Lanes, slow: Callable[..., Sequence[Lanes]], *operands: Lanes
) -> list[Lanes]:
    """The results, with the unusual lanes taken from `slow`, which runs out of line on one lane at a time."""
    fn, first = unusual.fn, operands[0].val
    element, rows = first.element, max(len(results), len(operands))

    def each_lane(inner: Function, table: Val, lanes: Val) -> None:
        with inner.loop(0, lanes) as lane:
            cells = [inner.offset(table, lane, element)]
            while len(cells) < rows:
                cells.append(inner.offset(cells[-1], lanes, element))
            answers = slow(*(Lanes(inner, inner.load(element, cell)) for cell in cells[: len(operands)]))
            for answer, cell in zip(answers, cells):
                inner.store(answer.val, cell)

    name = f"math.{slow.__name__}.{element}"
    fn.module.define(name, "void", ["ptr", "i64"], each_lane, attributes="cold noinline optnone")
    table, slots = (
        fn.variable(f"[{rows * first.lanes} x {element}]"),
        [fn.variable(first.type) for _ in results],
    )
    for result, slot in zip(results, slots):
        fn.store(result.val, slot)
    with fn.when(fn.any(unusual.val), rare=True):
        starts = [fn.offset(table, row * first.lanes, element) for row in range(rows)]
        for operand, start in zip(operands, starts):
            fn.store(operand.val, start)
        fn.call("void", name, table, i64(first.lanes))
        for result, slot, start in zip(results, slots, starts):
            fn.store(fn.select(unusual.val, fn.load(first.type, start), result.val), slot)
    return [Lanes(fn, fn.load(first.type, slot)) for slot in slots]
