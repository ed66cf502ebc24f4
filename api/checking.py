"""Checking a gradient against central differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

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
    arguments = Arguments.of(args, {})
    forms = arguments.leaf_forms
    floats = [k for k, leaf in enumerate(forms) if leaf.type.is_float]
    if not any(forms[k].type.size for k in floats):
        raise refusal(ErrorCode.NOT_DIFFERENTIABLE, "no argument holds a float to check", "pass 3.0, not 3")

    def outputs(result: Any) -> list[Any]:
        return [y for y in tree.leaves(result) if _is_float(y)]

    def copies() -> list[Any]:
        return [np.array(x, leaf.type.dtype) for x, leaf in zip(arguments.leaves, forms)]

    def rebuilt(arrays: list[Any]) -> tuple[Any, ...]:
        return arguments.rebuild([plain(x, leaf.kind) for x, leaf in zip(arrays, forms)])[0]

    def evaluate(k: int, index: tuple[int, ...], step: float) -> tuple[float, list[Any]]:
        arrays = copies()
        arrays[k][index] += step
        return float(arrays[k][index]), outputs(function(*rebuilt(arrays)))

    def total(inputs: tuple[Any, ...]) -> Any:
        return sum((np.sum(y) for y in outputs(capture.call(function, *inputs))), 0.0)

    gradients = dict(zip(floats, tree.leaves(Grad(total)(rebuilt(copies())).grads)))
    is_coarse = any(
        np.result_type(x) == np.float32 for x in [*arguments.leaves, *outputs(function(*rebuilt(copies())))]
    )
    step = eps or (1e-2 if is_coarse else 1e-6)
    allowed = (1e-2 if is_coarse else 1e-5) if tolerance is None else tolerance
    names = [f"argument {k}{path}" for k, form in enumerate(arguments.forms) for path in _paths(form)]

    def compare(k: int, index: tuple[int, ...], step: float) -> GradCheck:
        (high, above), (low, below) = evaluate(k, index, step), evaluate(k, index, -step)
        with np.errstate(all="ignore"):  # differences first, so that large outputs which do not move cancel
            rise = sum(np.sum(np.subtract(a, b, dtype=float)) for a, b in zip(above, below))
            analytic, numeric = float(np.asarray(gradients[k])[index]), float(np.divide(rise, high - low))
        error = abs(analytic - numeric) / max(1.0, abs(analytic), abs(numeric))
        entry = names[k] + (str(list(index)) if index else "")
        return GradCheck(entry, analytic, numeric, math.inf if math.isnan(error) else error, allowed)

    def check(k: int, index: tuple[int, ...]) -> GradCheck:
        report, size = compare(k, index, step), abs(float(np.asarray(arguments.leaves[k])[index]))
        if report or eps or not 1 < size < math.inf:
            return report
        return min(report, compare(k, index, step * size), key=lambda report: report.error)

    reports = (check(k, index) for k in floats for index in np.ndindex(forms[k].type.shape))
    return max(reports, key=lambda report: report.error)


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
