"""Solving `A v = b` in IR, where A is known only as a function that multiplies by it.

Vectors are float64 whatever the function computes in. Nothing here is differentiated: see `implicit`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from ...base.once import cached_property
from ...base.types import FLAG, FLOAT64, INDEX, Type
from ...ir.builder import Builder
from ...ir.linalg import Solve
from ...ir.ops import Check
from ...ir.program import Block, Const, Value, Var
from ...ir.terms import Term, call, where
from ...ir.window import Coordinate, Window
from ..batching import batch
from .activity import active_values
from .rules.matrices import emit, folded, per_row, shape_of, transposed

_MOST_BATCHED = 1 << 22  # entries in a temporary, when all columns of a matrix are computed at once
_MOST_TRIPS = 2500  # of four products each
_MOST_PASSES = 5
_NO = Const(FLAG, False)
_MatVec: TypeAlias = Callable[[Term], Term]


@dataclass(frozen=True)
class Operator:
    """A square matrix, as the closed function `(*point, v) -> A v` that `product(transposed)` gives."""

    builder: Builder
    product: Callable[[bool], Block]
    point: Sequence[Value]
    is_transposed: bool
    eps: float  # of the arithmetic in the product

    def __call__(self, v: Term) -> Term:
        (image,) = self.builder.inline(self.product(self.is_transposed), [*self.point, v.value])
        return Term(self.builder, image)

    @property
    def type(self) -> Type:
        return self.product(self.is_transposed).result_types[0]

    def solve(self, b: Term, transpose: bool = False) -> Term:
        """The v with `A v = b`, or `A.T v = b`. It is not finite if A is exactly singular."""
        raise NotImplementedError

    def arbitrary(self) -> Term:
        """A fixed vector with no pattern, whose entries are between 1 and 2 in size."""
        scrambled = np.sin(np.arange(1, self.type.size + 1) * 12.9898) * 43758.5453 % 2 - 1
        entries = (scrambled + np.copysign(1, scrambled)).reshape(self.type.shape)
        return Term(self.builder, Const(self.type, entries))

    def row_sizes(self) -> Term:
        """How the equations are scaled, as far as `solve` allows for it."""
        return Term(self.builder, Const(self.type, 1))

    def pooled(self, combine: str, x: Term) -> Term:
        """For each entry, a reduction over all those that are solved for together with it."""
        return _spread(folded(combine, x, -1), x)


class Diagonal(Operator):
    """Each equation has an unknown to itself. Vectors may have any shape."""

    def __call__(self, v: Term) -> Term:
        return self._entries * v

    def solve(self, b: Term, transpose: bool = False) -> Term:
        return b / self._entries

    @cached_property
    def _entries(self) -> Term:
        """Once, since the simplifier does not merge two copies of a product that has loops."""
        return super().__call__(self.arbitrary())

    def arbitrary(self) -> Term:
        return Term(self.builder, Const(self.type, 1))

    def pooled(self, combine: str, x: Term) -> Term:
        return x


class Dense(Operator):
    """Builds the matrix and factorises it."""

    def solve(self, b: Term, transpose: bool = False) -> Term:
        matrix, builder = self._columns if transpose else transposed(self._columns), self.builder
        sizes = folded("maximum", abs(matrix), -1)  # so that the units of an equation do not pick the pivots
        column = Term(builder, builder.reshape((b / sizes).value, (self.type.size, 1)))
        solution, _ = emit(Solve(), matrix / per_row(sizes, matrix), column)
        return Term(builder, builder.reshape(solution.value, self.type.shape))

    def row_sizes(self) -> Term:
        return folded("maximum", abs(self._columns), -2)

    @cached_property
    def _columns(self) -> Term:
        """The transpose of the matrix."""
        b, product, n = self.builder, self.product(self.is_transposed), self.type.size
        varying = active_values(product, [len(self.point)], [0])
        if n * max((x.type.size for x in varying if isinstance(x, Var)), default=0) <= _MOST_BATCHED:
            basis = b.cast(b.apply("equal", b.iota((n, n), 0), b.iota((n, n), 1)), FLOAT64)
            products = batch(product, [False] * len(self.point) + [True], n)
            return Term(b, b.inline(products, [*self.point, basis])[0])

        def column(k: Value, out: Value) -> list[Value]:
            unit = Term(b, b.apply("equal", b.iota((n,), 0), b.broadcast(k, (n,)))).cast(FLOAT64)
            return [b.write(out, Window.row((n, n)), self(unit).value, k)]

        return Term(b, b.loop(n, [Const(Type(FLOAT64, (n, n)), 0)], column)[1])


class Iterative(Operator):
    """Needs only products and a few vectors. Raises if it does not converge.

    A small residual does not imply a small error. So each pass solves for what the last one left of `b`, and
    the answer stands once such a correction is negligible. A pass is by a Krylov method, unless A proves
    tridiagonal: that would take such a method a product for each unknown.

    BiCGStab is quickest for most, but fails if the eigenvalues surround zero, as a permutation's do. CGLS
    minds only the condition number, squared. So it goes first for as long as it gains fast, and again last.
    """

    def solve(self, b: Term, transpose: bool = False) -> Term:
        a, builder = replace(self, is_transposed=self.is_transposed != transpose), self.builder
        flipped = replace(a, is_transposed=not a.is_transposed)
        arbitrary, bands = self.arbitrary(), _bands(a)
        image = a(arbitrary)
        norm = _largest(image)
        banded = sum((band * _rolled(arbitrary, 1 - k) for k, band in enumerate(bands)), -image)
        is_tridiagonal = _largest(banded) < math.sqrt(self.eps) * norm

        def scaled(matrix: Operator) -> _MatVec:
            return lambda u: _times(1 / norm, matrix(u))

        def refine(_: Value, going: Value, settled: Value, solution: Value) -> list[Value]:
            v = Term(builder, solution)
            rest = b - a(v)
            size = _largest(rest)
            unit = _times(_ratio(size.full(1), size), rest)

            def directly() -> list[Value]:
                step = _cyclic_reduction(bands, unit)
                worked = _largest(unit - a(step)) < 1e-4
                return [step.value, worked.value, worked.value]

            def by(method: Callable[[], tuple[Term, Term]], enough: float) -> list[Value]:
                step, left = method()
                return [_times(1 / norm, step).value, (left <= self.eps).value, (left < enough).value]

            normal = partial(_cgls, scaled(a), scaled(flipped), unit, self.eps)
            found = builder.branch(is_tridiagonal.value, directly, lambda: [unit.value, _NO, _NO])
            for attempt in (
                partial(by, partial(normal, 0.5), self.eps),
                partial(by, partial(_bicgstab, scaled(a), unit, self.eps), 1e-4),
                partial(by, partial(normal, 1), 1e-4),
            ):
                found = builder.branch(found[-1], partial(list, found), attempt)
            step, converged, gained = (Term(builder, x) for x in found)
            step = _times(size, step)
            done = converged & (_largest(step) <= self.eps ** (1 / 3) * _largest(v + step))
            return [(gained & ~done).value, done.value, (v + step).value]

        is_posed = (norm < math.inf) & (_largest(b) < math.inf)  # otherwise the NaN just flows on
        start = [is_posed.value, _NO, b.full(0).value]
        *_, settled, solution = builder.loop(_MOST_PASSES, start, refine, stoppable=True)
        builder.emit(Check(_not_converged), (is_posed & ~Term(builder, settled)).value)
        return where(_spread(Term(builder, settled), b), Term(builder, solution), math.nan)


def _not_converged() -> Exception:
    return np.linalg.LinAlgError(
        "the iterative solve with the residual's Jacobian did not converge: it is singular or ill-conditioned"
        " at the root. Scale or precondition the residual, or give the solver a rule with gf.Custom"
    )


def _bicgstab(a: _MatVec, b: Term, eps: float) -> tuple[Term, Term]:
    """BiCGStab(2) of Sleijpen and Fokkema: v, and the squared relative residual, which it takes below `eps`.

    Unlike BiCGStab it copes with eigenvalues far from the real axis, and unlike GMRES it keeps no basis.
    """
    builder, whole = b.builder, _dot(b, b)

    def trip(_: Value, going: Value, *state: Value) -> list[Value]:
        v, residual, direction, rho, alpha = (Term(builder, x) for x in state)
        r, u = [residual], [direction]  # and their products with A and A squared
        for _power in range(2):
            rho, before = _dot(r[-1], b), rho
            beta = alpha * _ratio(rho, before)
            u = [ri - _times(beta, ui) for ri, ui in zip(r, u)]
            u.append(a(u[-1]))
            alpha = _ratio(rho, _dot(u[-1], b))
            r = [ri - _times(alpha, ui) for ri, ui in zip(r, u[1:])]
            r.append(a(r[-1]))
            v += _times(alpha, u[0])
        square = _dot(r[1], r[1])  # the weights of r[1] and r[2] that leave the least of r[0]
        overlap = _ratio(_dot(r[2], r[1]), square)
        across = r[2] - _times(overlap, r[1])
        second = _ratio(_dot(r[0], across), _dot(across, across))
        first = _ratio(_dot(r[0], r[1]), square) - overlap * second
        v += _times(first, r[0]) + _times(second, r[1])
        residual, direction = (x[0] - _times(first, x[1]) - _times(second, x[2]) for x in (r, u))
        left = _dot(residual, residual)
        is_going = (left > eps * whole) & (left < whole / eps**2)
        return [x.value for x in (is_going, v, residual, direction, -second * rho, alpha)]

    start = [whole > 0, b.full(0), b, b.full(0), whole.full(1), whole.full(0)]
    _, _, v, residual, *_ = builder.loop(_MOST_TRIPS, [x.value for x in start], trip, stoppable=True)
    left = Term(builder, residual)
    return Term(builder, v), _ratio(_dot(left, left), whole)


def _cgls(a: _MatVec, flipped: _MatVec, b: Term, eps: float, rate: float) -> tuple[Term, Term]:
    """As `_bicgstab`, by conjugate gradients on `A.T A`, while each trip shrinks that by `rate`."""
    builder, whole = b.builder, _dot(b, b)

    def trip(_: Value, going: Value, *state: Value) -> list[Value]:
        v, residual, direction, before, left = (Term(builder, x) for x in state)
        descent = flipped(residual)
        square = _dot(descent, descent)
        direction = descent + _times(_ratio(square, before), direction)
        image = a(direction)
        alpha = _ratio(square, _dot(image, image))
        v, residual = v + _times(alpha, direction), residual - _times(alpha, image)
        now = _dot(residual, residual)
        return [
            x.value for x in ((now > eps * whole) & (now < rate * left), v, residual, direction, square, now)
        ]

    start = [whole > 0, b.full(0), b, b.full(0), whole.full(0), whole]
    _, _, v, *_, left = builder.loop(2 * _MOST_TRIPS, [x.value for x in start], trip, stoppable=True)
    return Term(builder, v), _ratio(Term(builder, left), whole)


def _bands(a: Operator) -> list[Term]:
    """The three middle diagonals with their corners, if A has no others: columns three apart share no row."""
    builder, n = a.builder, a.type.size
    index = Term(builder, builder.iota((n,), 0))
    groups = where(index < n - n % 3, call("remainder", index, 3), index - (n - n % 3 - 3))

    def probe(group: Value, *bands: Value) -> list[Value]:
        chosen = groups.equals(_spread(Term(builder, group), groups))
        image = a(chosen.cast(FLOAT64)).value
        return [builder.select(_rolled(chosen, 1 - k).value, image, band) for k, band in enumerate(bands)]

    return [Term(builder, x) for x in builder.loop(3 + n % 3, [Const(a.type, 0)] * 3, probe)[1:]]


def _cyclic_reduction(bands: Sequence[Term], b: Term) -> Term:
    """Each level removes an equation's two neighbours, and leaves it coupled to those twice as far away."""
    builder, n, (below, diagonal, above) = b.builder, b.value.type.size, bands

    def level(_: Value, *state: Value) -> list[Value]:
        reach, low, high, v = (Term(builder, x) for x in state)
        pivot = 1 - low * _rolled(high, reach) - high * _rolled(low, -reach)
        v = v - low * _rolled(v, reach) - high * _rolled(v, -reach)
        low, high = -low * _rolled(low, reach), -high * _rolled(high, -reach)
        return [x.value for x in (call("remainder", 2 * reach, n), low / pivot, high / pivot, v / pivot)]

    start = [Const(INDEX, 1), *((x / diagonal).value for x in (below, above, b))]
    return Term(builder, builder.loop(n.bit_length() + 6, start, level)[-1])  # in a ring, coupling only fades


def _rolled(x: Term, by: Term | int) -> Term:
    """As `np.roll`, by less than the length."""
    builder, (n,) = x.builder, shape_of(x)
    index = Term(builder, builder.iota((n,), 0)) - (_spread(by, x) if isinstance(by, Term) else by)
    index = where(index < 0, index + n, where(index < n, index, index - n))
    return Term(builder, builder.read(x.value, Window((n,), (Coordinate(indexed=True),)), index.value))


def _spread(number: Term, like: Term) -> Term:
    return Term(like.builder, like.builder.broadcast(number.value, shape_of(like)))


def _times(number: Term, vector: Term) -> Term:
    return _spread(number, vector) * vector


def _dot(x: Term, y: Term) -> Term:
    return folded("add", x * y, -1)


def _largest(x: Term) -> Term:
    return folded("maximum", call("absolute", x), -1)


def _ratio(x: Term, y: Term) -> Term:
    """Zero for a zero divisor, which is what is left when the answer comes early in a trip."""
    return where(y.equals(0), 0, x / y)
