"""Checking a gradient against central differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .. import tree
from ..base.errors import ErrorCode, Location
from ..base.forms import Leaf
from ..base.once import cached_property
from ..base.types import as_pairs
from ..grad import Grad
from ..ir.ops import Loop
from ..ir.program import Const
from ..tracing import capture
from ..tracing.core.decisions import EXPECT_NOTHING
from ..tracing.core.trace import refusal
from ..tracing.core.traced import plain
from ..tracing.core.trees import leaf_forms, parts_of
from ..tracing.functions import Arguments
from ..tracing.programs import Program, trace_program
from ..transformed import require_function
from ..values import cast_like
from .paths import parting

MultiIndex: TypeAlias = tuple[int, ...]

_WIDE = 0.01  # a relative step that is likely to change a trip count
_OF_THE_PATH = (
    "The gradient follows the path taken, and a trip count or a branch that changes has no derivative. "
    "For a solver, use gf.Implicit; for a loop that stops at an event, interpolate within its last step."
)


@dataclass(frozen=True)
class GradCheck:
    """How a gradient compares with central differences, at its worst entry. True if they agree."""

    entry: str  # such as "argument 0['w'][2, 1]"
    analytic: float
    numeric: float
    error: float  # |analytic - numeric| / max(1, |analytic|, |numeric|); infinite for a NaN
    tolerance: float
    explanation: str = ""  # of a disagreement, or of an agreement that holds only over a tiny step

    def __bool__(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return (
            f"the gradient {'agrees' if self else 'disagrees'} with central differences; the worst entry is "
            f"{self.entry}: analytic {self.analytic:.9g}, numeric {self.numeric:.9g}, "
            f"error {self.error:.3g}, tolerance {self.tolerance:.3g}\n{self.explanation}"
        ).rstrip()


def grad_check(
    function: Callable[..., Any], /, *args: Any, eps: float | None = None, tolerance: float | None = None
) -> GradCheck:
    """Compare the gradient of the sum of `function`'s outputs, for every float in `args`, with differences.

    The step is `eps`, by default 1e-6, and `tolerance` is by default 1e-5. With float32 among the arguments
    or results both default to 1e-2. An entry above 1 that fails with the default step is tried again with
    a step in proportion to it, as rounding may have swallowed the first.
    A complex number counts as two floats.

    Where a branch, a trip count or a kink explains a difference, the report names its line.
    """
    require_function(function, "grad_check")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be positive and finite, not {eps}")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance must not be negative, and is {tolerance}")
    arguments = Arguments.of(args, {})
    if any(leaf.type.is_complex for leaf in arguments.leaf_forms):
        function = partial(_on_pairs, function, arguments._replace(leaves=[]))
        arguments = Arguments.of(tree.map(as_pairs, args), {})
    forms = arguments.leaf_forms
    floats = [k for k, leaf in enumerate(forms) if leaf.type.is_inexact]
    if not any(forms[k].type.size for k in floats):
        raise refusal(ErrorCode.NOT_DIFFERENTIABLE, "no argument holds a float to check", "pass 3.0, not 3")
    point = _Point(function, arguments)
    gradients, is_coarse = dict(zip(floats, point.gradients(point.copies()))), point.has_float32()
    step = eps or (1e-2 if is_coarse else 1e-6)
    allowed = (1e-2 if is_coarse else 1e-5) if tolerance is None else tolerance
    parts = (part for k, form in enumerate(arguments.forms) for part in parts_of(form, f"argument {k}"))
    names = [path for path, form in parts if isinstance(form, Leaf)]

    def compare(k: int, index: MultiIndex, step: float) -> GradCheck:
        analytic, numeric = float(np.asarray(gradients[k])[index]), point.slope(k, index, step)
        error = abs(analytic - numeric) / max(1.0, abs(analytic), abs(numeric))
        entry = names[k] + (str(list(index)) if index else "")
        return GradCheck(entry, analytic, numeric, math.inf if math.isnan(error) else error, allowed)

    def check(k: int, index: MultiIndex) -> tuple[GradCheck, int, MultiIndex, float]:
        tries = [(compare(k, index, step), k, index, step)]
        size = abs(float(np.asarray(point.arguments.leaves[k])[index]))
        if not (tries[0][0] or eps) and 1 < size < math.inf:
            tries.append((compare(k, index, step * size), k, index, step * size))
        return min(tries, key=lambda found: found[0].error)

    reports = (check(k, index) for k in floats for index in np.ndindex(forms[k].type.shape))
    report, k, index, used = max(reports, key=lambda found: found[0].error)
    with suppress(Exception), np.errstate(all="ignore"):  # the function may not be defined further off
        return replace(report, explanation=point.caveat() if report else point.cause(k, index, used))
    return report


def _on_pairs(function: Callable[..., Any], like: Arguments, /, *args: Any) -> Any:
    """The function, with a last axis for the real and the imaginary part of each complex argument."""
    leaves = [
        cast_like(x[..., 0] + 1j * x[..., 1], plain(np.zeros(leaf.type.shape, leaf.type.dtype), leaf.kind))
        if leaf.type.is_complex
        else x
        for x, leaf in zip(tree.flattened(args)[1], like.leaf_forms)
    ]
    return capture.call(function, *like.rebuild(leaves)[0])


class _Point:
    """The sum of a function's float outputs, near some arguments. Each call gets copies of them."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.function, self.arguments, self.forms = function, arguments, arguments.leaf_forms
        forms = enumerate(arguments.forms)
        floats = [k for k, form in forms if any(x.type.is_inexact for x in leaf_forms(form))]
        self._gradient = Grad[tuple(floats)](lambda *inputs: self._total(inputs))

    def gradients(self, arrays: list[Any]) -> list[Any]:
        return tree.leaves(self._gradient(*self._rebuilt([np.array(x) for x in arrays])).grads)

    def has_float32(self) -> bool:
        values = [*self.arguments.leaves, *self._outputs(self._rebuilt(self.copies()))]
        return any(np.result_type(x) == np.float32 for x in values)

    def slope(self, k: int, index: MultiIndex, step: float) -> float:
        """The central difference for one entry of leaf k."""
        high, low = self._beside(k, index, step)
        run = float(high[k][index]) - float(low[k][index])
        above, below = self._outputs(self._rebuilt(high)), self._outputs(self._rebuilt(low))
        with np.errstate(all="ignore"):  # differences first, so that large outputs which do not move cancel
            rise = sum(np.sum(np.subtract(a, b, dtype=float)) for a, b in zip(above, below))
            return float(np.divide(rise, run))

    def cause(self, k: int, index: MultiIndex, step: float) -> str:
        """Why the gradient may differ from the central difference for an entry."""
        if at := self._parting(self._beside(k, index, step)):
            return f"Within the step, the function takes another path at\n{at.excerpt()}\n{_OF_THE_PATH}"
        return "The path is the same across the step: look at custom rules, stop_gradient, NaNs and `eps`."

    def caveat(self) -> str:
        """A loop that stops at an event makes a sawtooth, and a tiny step stays on one tooth."""
        loops = (stmt for stmt in self._program.block.walk() if isinstance(stmt.op, Loop))
        if not any(
            stmt.op == Loop(stoppable=True) or not isinstance(stmt.operands[0], Const) for stmt in loops
        ):
            return ""
        floats = [k for k, leaf in enumerate(self.forms) if leaf.type.is_inexact]
        high, _, low = points = [self.copies() for _ in range(3)]
        for k in floats:
            high[k] *= 1 + _WIDE
            low[k] *= 1 - _WIDE
        at = self._parting([high, low])
        rises = [
            sum(np.sum(slope * (high[k] - low[k])) for k, slope in zip(floats, self.gradients(arrays)))
            for arrays in points
        ]
        above, below = (self._total(self._rebuilt(arrays)) for arrays in (high, low))
        rise, slack = above - below, 0.05 * max(map(abs, rises)) + 1e-6 * abs(above)
        if not (at and (rise < min(rises) - slack or rise > max(rises) + slack)):
            return ""
        return (
            f"But over {_WIDE:.0%} of the arguments each way the function changes by {rise:.3g}, and the "
            f"gradient predicts {rises[1]:.3g}. It takes another path at\n{at.excerpt()}\n{_OF_THE_PATH}"
        )

    @cached_property
    def _program(self) -> Program:
        arguments = Arguments.of([self._rebuilt(self.copies())], {})
        floats = [k for k, leaf in enumerate(arguments.leaf_forms) if leaf.type.is_inexact]
        return trace_program(self._total, arguments, [EXPECT_NOTHING], floats)

    def _parting(self, others: Sequence[list[Any]]) -> Location | None:
        """Where the path for any of the other arguments leaves that for ours."""
        block, _, pinned, *_ = self._program
        ours, *rest = ([x for k, x in enumerate(xs) if k not in pinned] for xs in (self.copies(), *others))
        return next(filter(None, (parting(block, ours, theirs) for theirs in rest)), None)

    def _beside(self, k: int, index: MultiIndex, step: float) -> tuple[list[Any], list[Any]]:
        high, low = self.copies(), self.copies()
        high[k][index] += step
        low[k][index] -= step
        return high, low

    def _total(self, inputs: tuple[Any, ...]) -> Any:
        return sum((np.sum(y) for y in self._outputs(inputs)), 0.0)

    def copies(self) -> list[Any]:
        return [np.array(x, leaf.type.dtype) for x, leaf in zip(self.arguments.leaves, self.forms)]

    def _rebuilt(self, arrays: list[Any]) -> tuple[Any, ...]:
        return self.arguments.rebuild([plain(x, leaf.kind) for x, leaf in zip(arrays, self.forms)])[0]

    def _outputs(self, inputs: tuple[Any, ...]) -> list[Any]:
        outputs = tree.leaves(capture.call(self.function, *inputs))
        parts = ((y.real, y.imag) if np.iscomplexobj(y) else (y,) for y in outputs)
        return [y for part in parts for y in part if _is_float(y)]


def _is_float(y: Any) -> bool:
    return isinstance(y, float) or getattr(getattr(y, "dtype", None), "kind", None) == "f"
