"""Checking a gradient against central differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import tree
from .grad import Grad
from .ir.errors import ErrorCode
from .ir.forms import Entries, Fields, Form, Leaf, Static
from .tracing import capture
from .tracing.functions import Arguments
from .tracing.trace import refusal
from .tracing.traced import plain
from .transformed import require_function

Index: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class GradCheck:
    """How a gradient compares with central differences, at its worst entry. True if they agree."""

    entry: str  # such as "argument 0['w'][2, 1]"
    analytic: float
    numeric: float
    error: float  # |analytic - numeric| / max(1, |analytic|, |numeric|); infinite for a NaN
    tolerance: float

    def __bool__(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return (
            f"the gradient {'agrees' if self else 'disagrees'} with central differences; the worst entry is "
            f"{self.entry}: analytic {self.analytic:.9g}, numeric {self.numeric:.9g}, "
            f"error {self.error:.3g}, tolerance {self.tolerance:.3g}"
        )


def grad_check(
    function: Callable[..., Any], /, *args: Any, eps: float | None = None, tolerance: float | None = None
) -> GradCheck:
    """Compare the gradient of the sum of `function`'s outputs, for every float in `args`, with differences.

    The step is `eps`, by default 1e-6, and `tolerance` is by default 1e-5. With float32 among the arguments
    or results both default to 1e-2. An entry above 1 that fails with the default step is tried again with
    a step in proportion to it, as rounding may have swallowed the first.
    """
    require_function(function, "grad_check")
    if eps is not None and not 0 < eps < math.inf:
        raise ValueError(f"eps must be positive and finite, not {eps}")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance must not be negative, and is {tolerance}")
    point = _Point(function, Arguments.of(args, {}))
    forms = point.forms
    floats = [k for k, leaf in enumerate(forms) if leaf.type.is_float]
    if not any(forms[k].type.size for k in floats):
        raise refusal(ErrorCode.NOT_DIFFERENTIABLE, "no argument holds a float to check", "pass 3.0, not 3")
    gradients, is_coarse = dict(zip(floats, point.gradients())), point.has_float32()
    step = eps or (1e-2 if is_coarse else 1e-6)
    allowed = (1e-2 if is_coarse else 1e-5) if tolerance is None else tolerance
    names = [f"argument {k}{path}" for k, form in enumerate(point.arguments.forms) for path in _paths(form)]

    def compare(k: int, index: Index, step: float) -> GradCheck:
        analytic, numeric = float(np.asarray(gradients[k])[index]), point.slope(k, index, step)
        error = abs(analytic - numeric) / max(1.0, abs(analytic), abs(numeric))
        entry = names[k] + (str(list(index)) if index else "")
        return GradCheck(entry, analytic, numeric, math.inf if math.isnan(error) else error, allowed)

    def check(k: int, index: Index) -> GradCheck:
        report, size = compare(k, index, step), abs(float(np.asarray(point.arguments.leaves[k])[index]))
        if report or eps or not 1 < size < math.inf:
            return report
        return min(report, compare(k, index, step * size), key=lambda report: report.error)

    reports = (check(k, index) for k in floats for index in np.ndindex(forms[k].type.shape))
    return max(reports, key=lambda report: report.error)


class _Point:
    """The sum of a function's float outputs, near some arguments. Each call gets copies of them."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.function, self.arguments, self.forms = function, arguments, arguments.leaf_forms

    def gradients(self) -> list[Any]:
        def total(inputs: tuple[Any, ...]) -> Any:
            return sum((np.sum(y) for y in self._outputs(inputs)), 0.0)

        inputs = self._rebuilt(self._copies())
        floats = [k for k, x in enumerate(inputs) if any(map(_is_float, tree.leaves(x)))]
        return tree.leaves(Grad[tuple(floats)](lambda *xs: total(xs))(*inputs).grads)

    def has_float32(self) -> bool:
        values = [*self.arguments.leaves, *self._outputs(self._rebuilt(self._copies()))]
        return any(np.result_type(x) == np.float32 for x in values)

    def slope(self, k: int, index: Index, step: float) -> float:
        """The central difference for one entry of leaf k."""
        high, low = self._copies(), self._copies()
        high[k][index] += step
        low[k][index] -= step
        run = float(high[k][index]) - float(low[k][index])
        above, below = self._outputs(self._rebuilt(high)), self._outputs(self._rebuilt(low))
        with np.errstate(all="ignore"):  # differences first, so that large outputs which do not move cancel
            rise = sum(np.sum(np.subtract(a, b, dtype=float)) for a, b in zip(above, below))
            return float(np.divide(rise, run))

    def _copies(self) -> list[Any]:
        return [np.array(x, leaf.type.dtype) for x, leaf in zip(self.arguments.leaves, self.forms)]

    def _rebuilt(self, arrays: list[Any]) -> tuple[Any, ...]:
        return self.arguments.rebuild([plain(x, leaf.kind) for x, leaf in zip(arrays, self.forms)])[0]

    def _outputs(self, inputs: tuple[Any, ...]) -> list[Any]:
        return [y for y in tree.leaves(capture.call(self.function, *inputs)) if _is_float(y)]


def _is_float(y: Any) -> bool:
    return isinstance(y, float) or getattr(getattr(y, "dtype", None), "kind", None) == "f"


def _paths(form: Form) -> Iterator[str]:
    """How each leaf is reached, as Python would spell it."""
    if isinstance(form, Leaf):
        yield ""
    elif not isinstance(form, Static):
        for k, child in enumerate(form.children):
            step = f"[{form.keys[k].value!r}]" if isinstance(form, Entries) else f"[{k}]"
            yield from (
                f".{form.names[k]}{path}" if isinstance(form, Fields) else step + path
                for path in _paths(child)
            )
