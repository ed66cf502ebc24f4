"""Three ways to state the derivatives of a ufunc, and how they become the partials of its op.

    slopes("j0", x=lambda y, x: -sp.j1(x))                         # from the result and the arguments
    like("chdtr", lambda v, x: sp.gammainc(v / 2, x / 2))          # those of an equal formula
    inverse("chdtri", lambda y, v, p: sp.chdtrc(v, y) - p)         # those of the root of a residual

Formulas are written in terms, and are differentiated in turn. They get float64, or int64 where the loop takes
an integer. If one argument is complex then all the floats are, so one formula serves both.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....base.types import FLOAT64
from ....ir.builder import Builder
from ....ir.complex.formulas import Z, real
from ....ir.complex.splitting import split
from ....ir.foreign import Foreign, width
from ....ir.program import Block, Const, Value
from ....ir.terms import Term, where
from ....transforms.autodiff.forward import push_forward
from ....transforms.autodiff.rules.special import horner

Formula: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[[Foreign, int, Term, Sequence[Term]], Term]  # (op, operand, result, operands)

RULES: dict[tuple[str, int], Rule] = {}  # by the ufunc's own name, and the place of the argument
REAL_ONLY: set[tuple[str, int]] = set()  # those that do not hold for complex arguments
COMPLEX = np.dtype(np.complex128)


class Plane(NamedTuple):
    """The slopes along the two axes of a function that is not analytic."""

    real: Term
    imaginary: Term


def slopes(names: str, **formulas: Formula) -> None:
    """Each is `formula(y, *arguments)`, under the name of its argument. For several results, `y`
    and the slope are tuples.
    """
    for argument, formula in formulas.items():
        _enter(names, _parameters(formula)[1:], argument, partial(_stated, formula))


def like(names: str, formula: Formula, only: str = "") -> None:
    """The formula is not run for its value, so it may cancel where its slopes do not."""
    _enter(names, _parameters(formula), only, partial(_of_formula, formula))


def inverse(names: str, residual: Formula, only: str = "") -> None:
    _enter(names, _parameters(residual)[1:], only, partial(_of_root, residual))


def near_zero(x: Term, radius: float, series: Sequence[float], otherwise: Term) -> Term:
    """A function whose formula cancels at 0, where its Taylor series has all the derivatives."""
    return where(abs(x) < radius, horner(x, series), otherwise)


def _parameters(formula: Formula) -> list[str]:
    return list(inspect.signature(formula).parameters)


def _enter(names: str, parameters: list[str], only: str, rule: Rule) -> None:
    places = [parameters.index(name) for name in only.split() or parameters]
    RULES.update({(name, place): rule for name in names.split() for place in places})


def owners(codes: str) -> list[int]:
    """For each real, the place of the value that it is a part of."""
    return [k for k, code in enumerate(codes) for _ in range(width(code))]


def joined(codes: str, reals: Sequence[Term]) -> list[Term]:
    rest = iter(reals)
    return [
        Z(next(rest), next(rest)).joined() if code == "D" else next(rest).cast(np.dtype(code))
        for code in codes
    ]


def parts(codes: str, values: Sequence[Term]) -> list[Term]:
    sides = (
        Z.of(x.cast(COMPLEX)) if code == "D" else [real(x).cast(FLOAT64)] for code, x in zip(codes, values)
    )
    return [part for side in sides for part in side]


def _arguments(takes: str, reals: Sequence[Term]) -> list[Term]:
    given = joined(takes, reals)
    return [x.cast(COMPLEX) if "D" in takes and code == "d" else x for code, x in zip(takes, given)]


def _block(body: Callable[..., Term], reals: Sequence[Term]) -> Block:
    """A formula in real arithmetic. It sees which operands are plain numbers."""
    b = Builder(reals[0].builder.at, derived=True)

    def results(*params: Value) -> list[Value]:
        return [body(*(Term(b, new if x.number is None else x.value) for x, new in zip(reals, params))).value]

    return split(b.block([x.value.type for x in reals], results))


def _inlined(block: Block, reals: Sequence[Term], *more: Value) -> Term:
    b = reals[0].builder
    return Term(b, b.inline(block, [*(x.value for x in reals), *more])[-1])


def _derivative(block: Block, k: int, reals: Sequence[Term]) -> Term:
    return _inlined(push_forward(block, [k], [0]), reals, Const(reals[k].value.type, 1))


def _each(results: Any) -> Sequence[Any]:
    return results if type(results) is tuple else (results,)


def _stated(formula: Formula, op: Foreign, k: int, y: Term, reals: Sequence[Term]) -> Term:
    is_imaginary = k > 0 and owners(op.takes)[k - 1] == owners(op.takes)[k]

    def along(slope: Term | Plane) -> Term:
        if isinstance(slope, Plane):
            return slope[is_imaginary]
        return Z.of(slope).turned.joined() if is_imaginary else slope

    def body(y: Term, *reals: Term) -> Term:
        b, values = y.builder, [x.value for x in reals]
        own = [
            y if j == op.part else Term(b, b.one(replace(op, part=j), *values))
            for j in range(width(op.gives))
        ]
        results = tuple(joined(op.gives, own))
        found = formula(results if len(results) > 1 else results[0], *_arguments(op.takes, reals))
        return parts(op.gives, [*map(along, _each(found))])[op.part]

    return _inlined(_block(body, [y, *reals]), [y, *reals])


def _of_formula(formula: Formula, op: Foreign, k: int, y: Term, reals: Sequence[Term]) -> Term:
    block = _block(lambda *xs: parts(op.gives, _each(formula(*_arguments(op.takes, xs))))[op.part], reals)
    return _derivative(block, k, reals)


def _of_root(residual: Formula, op: Foreign, k: int, y: Term, reals: Sequence[Term]) -> Term:
    given = [y, *reals]
    block = _block(lambda y, *xs: residual(y, *_arguments(op.takes, xs)), given)
    rise, run = _derivative(block, k + 1, given), _derivative(block, 0, given)
    return -rise / where(rise.equals(0) & run.equals(0), 1, run)  # an end of the support stays where it is
