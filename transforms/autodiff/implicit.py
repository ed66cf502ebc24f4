"""Differentiating a solver as the root of its residual, by the implicit function theorem.

While `r(p, x)` stays zero, `A dx = -(dr/dp) dp`, where `A = dr/dx`. That linear solve is a root in turn, of
`A v - b`, so one rule serves every order and no solver's steps are ever differentiated.

Note [Trusting a root]
The theorem needs a root at which A is regular, and rounding hides the lack of either: Newton's method on
`cos(x) - 1` stops at 1e-8, where the residual is exactly 0 and A is not. So before a derivative is given,

1. `A z = w` is solved for a w that makes z large, and must still hold after z is changed in its last bits.
   The real right side would not do: a singular system can be solved for some;
2. a Newton step is taken for the residual plus its rounding error, and must be short;
3. `A z = w` must still hold a step away, on one side at least, since a kink may lie on the other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...base.errors import Location
from ...base.types import FLAG, FLOAT64, Shape, Type
from ...ir.builder import Builder
from ...ir.calls import Custom
from ...ir.elementwise import Cast, Elementwise, Select
from ...ir.ops import Check
from ...ir.program import Block, Const, Value
from ...ir.terms import Term, call, where
from ...ir.window import Window, along
from ..simplify import simplify
from .activity import active_values
from .forward import push_forward
from .linear_solvers import Dense, Diagonal, Iterative, Operator
from .reverse import pull_back
from .rounding import with_rough_results

MOST_DENSE = 1024  # unknowns
_STEP = 1e-3  # the longest Newton step from a root, relative to its size plus
_NEAR_ZERO = 1e-2
_CHANGE = 0.1  # in A z, relative to w
_MOST_STEPS = 12  # of Newton's method, from near a root


def root(b: Builder, solve: Block, residual: Block, operands: Sequence[Value]) -> tuple[Value, ...]:
    """Emit `solve(*operands) -> x`, with the slopes of the root of `residual(*operands, *x)`.

    Both are closed. The residual's results are floats, with as many entries as the floats in x have.
    """
    return _System(simplify(residual), len(operands), b.at).emit(b, solve, operands)


def refined_root(b: Builder, residual: Block, operands: Sequence[Value], box: Sequence[Value]) -> Value:
    """As `root`, for one array, by Newton's method from `start` within `box = (start, low, high)`.

    It is NaN where that does not converge.
    """
    *known, x = residual.param_types
    count = len(known)

    def ignoring_box(*params: Value) -> list[Value]:
        return b.inline(residual, [*params[:count], params[-1]])

    system = _System(simplify(b.block([*known, x, x, x, x], ignoring_box)), count + 3, b.at)
    solve = b.block([*known, x, x, x], lambda *params: system.newton(b, params))
    return system.emit(b, simplify(solve), [*operands, *box])[0]


class _System:
    """The rules for one residual. Its parameters, the operands and then x, are a *point*."""

    def __init__(self, residual: Block, count: int, at: Location, outer: _System | None = None) -> None:
        self.residual, self.count, self.at, self.is_checked = residual, count, at, outer is None
        self.unknowns = [k for k, x in enumerate(residual.param_types) if k >= count and x.is_float]
        self.x_types, self.r_types = [residual.param_types[k] for k in self.unknowns], residual.result_types
        self.eps = max(float(np.finfo(x.dtype).eps) for x in (*self.x_types, *self.r_types))
        self.solver: type[Operator] = outer.solver if outer else self._solver()
        size = sum(x.size for x in self.x_types)
        self.shape: Shape = self.x_types[0].shape if self.solver is Diagonal else (size,)
        self.linearised, self.product = cache(self._linearised), cache(self._product)

    def _solver(self) -> type[Operator]:
        size = sum(x.size for x in self.x_types)
        if len(self.x_types) == len(self.r_types) == 1:
            active = active_values(self.residual, self.unknowns, [0])
            moving = (stmt.op for stmt in self.residual.stmts if not active.isdisjoint(stmt.results))
            if size <= 1 or all(isinstance(op, Elementwise | Select | Cast) for op in moving):
                return Diagonal
        return Dense if size <= MOST_DENSE else Iterative

    def emit(self, b: Builder, solve: Block, operands: Sequence[Value]) -> tuple[Value, ...]:
        return b.emit(Custom(cache(self.pushforward), cache(self.pullback)), *operands, regions=[solve])

    def pushforward(self, varying: tuple[bool, ...]) -> Block:
        b, types = Builder(self.at, derived=True), self.residual.param_types
        wrt = tuple(k for k, varies in enumerate(varying) if varies)

        def rule(*params: Value) -> list[Value]:
            point, tangents = params[: len(types)], params[len(types) :]
            drift = b.inline(self.linearised(wrt, False), [*point, *(tangents[k] for k in wrt)])
            slopes = dict(zip(self.unknowns, self.cancelling(b, point, drift, False)))
            return [slopes.get(k) or Const(types[k], 0) for k in range(self.count, len(types))]

        return simplify(b.block([*types, *types[: self.count]], rule))

    def pullback(self, varying: tuple[bool, ...]) -> Block:
        b, types = Builder(self.at, derived=True), self.residual.param_types
        wrt = tuple(k for k, varies in enumerate(varying) if varies)

        def rule(*params: Value) -> list[Value]:
            point, adjoints = params[: len(types)], params[len(types) :]
            weights = self.cancelling(b, point, [adjoints[k - self.count] for k in self.unknowns], True)
            slopes = dict(zip(wrt, b.inline(self.linearised(wrt, True), [*point, *weights])))
            return [slopes.get(k) or Const(types[k], 0) for k in range(self.count)]

        return simplify(b.block([*types, *types[self.count :]], rule))

    def _linearised(self, wrt: tuple[int, ...], transposed: bool) -> Block:
        """(*point, *seeds) -> the product of the seeds with the residual's Jacobian for some parameters."""
        count = len(self.r_types)
        both = (pull_back if transposed else push_forward)(self.residual, wrt, range(count))
        return simplify(replace(both, results=both.results[count:]))

    def _product(self, transposed: bool) -> Block:
        """That for x, from one vector to one vector."""
        b, linear = Builder(self.at, derived=True), self.linearised(tuple(self.unknowns), transposed)

        def body(*params: Value) -> list[Value]:
            seeds = _unpacked(Term(b, params[-1]), self.r_types if transposed else self.x_types)
            return [self.packed(b, b.inline(linear, [*params[:-1], *seeds])).value]

        return b.block([*self.residual.param_types, Type(FLOAT64, self.shape)], body)

    def packed(self, b: Builder, parts: Sequence[Value]) -> Term:
        if len(parts) == 1:
            return Term(b, b.reshape(parts[0], self.shape)).cast(FLOAT64)
        whole: Value = Const(Type(FLOAT64, self.shape), 0)
        for part, window in zip(parts, _stretches([x.type for x in parts])):
            whole = b.write(whole, window, b.cast(b.reshape(part, window.shape), FLOAT64))
        return Term(b, whole)

    def cancelling(
        self, b: Builder, point: Sequence[Value], given: Sequence[Value], transposed: bool
    ) -> Sequence[Value]:
        """The v with `A v + given = 0`, or with the transpose of A."""
        n, types = len(point), self.r_types if transposed else self.x_types
        operands, linear = [*point, *given], self.linearised(tuple(self.unknowns), transposed)
        if not math.prod(self.shape):
            return [Const(type, 0) for type in types]

        def solve(*params: Value) -> list[Value]:
            a = self.solver(b, self.product, params[:n], transposed, self.eps)
            is_finite = self.verified(a) if self.is_checked else None
            v = a.solve(-self.packed(b, params[n:]))
            return _unpacked(v if is_finite is None else v * where(is_finite, v.full(1), math.nan), types)

        def residual(*params: Value) -> list[Value]:
            images = b.inline(linear, [*params[:n], *params[len(operands) :]])
            return [b.apply("add", image, x) for image, x in zip(images, params[n:])]

        known = [x.type for x in operands]
        inner = _System(b.block([*known, *types], residual), len(known), self.at, self)
        return inner.emit(b, b.block(known, solve), operands)

    def newton(self, b: Builder, operands: Sequence[Value]) -> Sequence[Value]:
        """See `refined_root`. The box is the last of the operands."""
        start, low, high = (self.packed(b, [x]) for x in operands[-3:])
        pooled = self.solver(b, self.product, operands, False, self.eps).pooled

        def trip(_: Value, going: Value, position: Value, last: Value) -> list[Value]:
            x = Term(b, position)
            point = [*operands, *_unpacked(x, self.x_types)]
            a = self.solver(b, self.product, point, False, self.eps)
            step = a.solve(self.packed(b, b.inline(self.residual, point)))
            is_long = abs(step) > math.sqrt(self.eps) * (abs(x) + 1e-4 * pooled("maximum", abs(x)))
            going = b.reduce("bitwise_or", is_long.value, range(len(self.shape)))
            return [going, call("minimum", call("maximum", x - step, low), high).value, step.value]

        carries = [Const(FLAG, True), start.value, start.value]
        x, step = (Term(b, v) for v in b.loop(_MOST_STEPS, carries, trip, stoppable=True)[2:])
        is_short = abs(step) <= self.eps ** (1 / 3) * (pooled("maximum", abs(x)) + _NEAR_ZERO)
        return _unpacked(where(pooled("bitwise_and", is_short), x, math.nan), self.x_types)

    def verified(self, a: Operator) -> Term:
        """Raise as Note [Trusting a root] says. Where a number is not finite, the result is false instead."""
        b, arbitrary = a.builder, a.arbitrary()
        x = self.packed(b, [a.point[k] for k in self.unknowns])
        both, count = b.inline(with_rough_results(self.residual, self.unknowns), a.point), len(self.r_types)
        r, rough = self.packed(b, both[:count]), self.packed(b, both[count:])
        is_finite = a.pooled("bitwise_and", abs(x) + abs(r) + abs(a(arbitrary)) < math.inf)
        weakest = a.solve(arbitrary, transpose=True)  # the signs of a right side that A responds most to
        w = call("copysign", arbitrary * a.row_sizes(), weakest)
        z = a.solve(w)

        def is_off(image: Term) -> Term:
            return abs(image - w) > _CHANGE * abs(w)

        def moved(to: Term) -> Operator:
            parts = dict(zip(self.unknowns, _unpacked(to, self.x_types)))
            return replace(a, point=[parts.get(k, old) for k, old in enumerate(a.point)])

        is_singular = ~(abs(z) < math.inf) | is_off(a(z + z * arbitrary * (4 * self.eps)))
        b.emit(Check(_singular), (is_finite & is_singular).value)
        noise = call(
            "copysign", where(abs(rough) < math.inf, rough - r, 0), z if a.is_transposed else weakest
        )
        step = a.solve(r + noise, transpose=a.is_transposed)
        longest = max(_STEP, self.eps**0.25) * (a.pooled("maximum", abs(x)) + _NEAR_ZERO)
        b.emit(Check(_no_root), (is_finite & ~(abs(step) <= longest)).value, x.value, (x - step).value)
        is_unsteady = is_off(moved(x - step)(z)) & is_off(moved(x + step)(z))
        b.emit(Check(_singular), (is_finite & is_unsteady).value)
        return is_finite


def _stretches(types: Sequence[Type]) -> list[Window]:
    starts = np.cumsum([0, *(type.size for type in types)]).tolist()
    return [Window.of((type.size,), [along(0, start)]) for type, start in zip(types, starts)]


def _unpacked(vector: Term, types: Sequence[Type]) -> list[Value]:
    b, whole = vector.builder, vector.value
    parts = [whole] if len(types) == 1 else [b.read(whole, window) for window in _stretches(types)]
    return [b.cast(b.reshape(part, type.shape), type.dtype) for part, type in zip(parts, types)]


def _singular() -> Exception:
    return np.linalg.LinAlgError(
        "the root has no derivative: the residual's Jacobian is singular there, to within rounding and the "
        "solver's accuracy"
    )


def _no_root(entry: float, better: float) -> Exception:
    return np.linalg.LinAlgError(
        f"the solver's result is no root of the residual: a Newton step moves {entry:.6g} to {better:.6g}. "
        "Check that the solver converged, and that both describe one well-conditioned problem"
    )
