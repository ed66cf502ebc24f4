"""The derivatives that a solver's error control watches.

Note [Probes]
A solver picks its steps for the values. They may be far too long for the slopes: at rest, y' = -k y allows
any step, though its slope in y0 decays. So slopes come from a second run, whose error control also watches
a *probe*: the change of the solution when all that is differentiated moves in one arbitrary direction.

That probe may be at rest too, as for y' = a a sin(t) at a = 0. So a derivative of order k needs the first k
derivatives along that direction. The order is not known while the solver is traced, as transforms come
later. What depends on it is a `ByOrder` call, which is traced again when a transform raises the order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..base.forms import Items
from ..ir.builder import Builder
from ..ir.calls import ByOrder
from ..ir.program import Block, Value
from ..tracing import capture
from ..tracing.core.operands import as_array, pairs_of
from ..tracing.core.trace import current, here
from ..tracing.core.traced import Traced, wrap_as
from ..tracing.core.trees import leaf_forms, unflatten
from ..tracing.functions import Arguments, trace_call
from ..tracing.libraries.common import cast, primitive
from ..tracing.trials import attempt
from ..transforms.autodiff.forward import push_forward
from ..transforms.simplify import simplify
from .runtime import Compiled, Subroutine


def held(x: Any) -> Any:
    """`stop_gradient` of one number or array. What follows from it is never worked out while tracing."""
    if not _may_vary(x):
        return x
    return _at_run_time(primitive("stop_gradient", x))


def _may_vary(x: Any) -> bool:
    return isinstance(x, Traced) and x.dtype.kind in "fc" and not x.is_constant


def _at_run_time(x: Traced) -> Any:
    """Or a count of steps would specialise the trace on the floats that it follows from."""
    current().hopeless.add(x.read())
    return x


def witness(*values: Any) -> Any:
    """A number that is differentiated whenever one of these is. Its value is never needed."""
    return sum((np.sum(np.real(x) + np.imag(x)) for x in values if _may_vary(x)), np.float64(0))


def is_differentiated(*values: Any) -> Any:
    """A flag that becomes a constant once all transforms are done, so that a branch on it costs nothing."""
    total = witness(*values)
    return _may_vary(total) and ~_at_run_time(primitive("undifferentiated", total))


def nudge(x: Any, number: int = -1) -> Any:
    """The probe's direction for one input: of about its size, and zero unless it is differentiated."""
    size = held(abs(as_array(x)))
    count = capture.call(np.arange, size.size).reshape(size.shape)
    weights = 1 + 0.5 * np.cos(count * count + math.e * number)
    return np.where(is_differentiated(x) & (size < np.inf), weights * np.where(size > 0, size, 1), 0)[()]


def by_order(function: Callable[..., Any], watched: Any, *args: Any) -> Any:
    """`function(order, *args)`, held. The order is how often `watched` gets differentiated, and at least 1.

    The function may be traced long after this call, so it must find every traced value among its arguments.
    """
    arguments = Arguments.of((watched, *args), {})
    forms, blanks = arguments.leaf_forms, arguments._replace(leaves=[None] * len(arguments.leaves))

    @cache
    def traced(order: int) -> tuple[Block, Any]:
        at = current().at
        call = trace_call(partial(_for_order, function, order), blanks, dict(enumerate(forms)))
        current().at = at
        return simplify(call.block), call.result

    (body, result), trace = traced(1), current()
    operands = [pairs_of(held(x) if k else x) for k, x in enumerate(arguments.leaves)]
    trace.at = here()
    found = trace.emit(ByOrder(lambda order: traced(order)[0]), *operands, regions=[body])
    return unflatten(result, (_at_run_time(held(x)) for x in map(wrap_as, found, leaf_forms(result))))


def _for_order(function: Callable[..., Any], order: int, watched: Any, *args: Any) -> Any:
    return capture.call(function, order, *args)


class Jets:
    """A function's derivatives along a path, on which its captures move, and its last argument if an array.

    `code(k)` takes the arguments, then k derivatives of the last one; and captures the function's own
    captures, then a constant rate for each that is a float. It gives the value and k derivatives.
    """

    def __init__(self, code: Compiled) -> None:
        self._code, block, self._last = code, code.block, len(code.arguments) - 1
        self._floats = [k for k, x in enumerate(block.param_types[self._last + 1 :]) if x.is_float]
        types = [*block.param_types, *(block.param_types[self._last + 1 + k] for k in self._floats)]
        b = Builder()
        self._blocks = [b.block(types, lambda *xs: b.inline(block, xs[: len(block.params)]))]
        self._codes: dict[int, Compiled] = {}

    def code(self, order: int) -> Compiled:
        while len(self._blocks) <= order:
            self._blocks.append(self._next())
        if order not in self._codes:
            arguments = [*self._code.arguments, *[self._code.arguments[-1]] * order]
            result = Items(tuple, (self._code.result,) * (order + 1))
            self._codes[order] = Compiled(simplify(self._blocks[order], final=True), arguments, result)
        return self._codes[order]

    def _next(self) -> Block:
        """What has no derivative is left out, as it will be refused if it is ever differentiated."""
        block, last = self._blocks[-1], self._last
        end = last + len(self._blocks)  # of the arguments
        first_rate = len(block.params) - len(self._floats)
        # From each parameter that moves to the place of its rate, once the new argument is in.
        rates = {k: k + 1 for k in range(last, end) if self._code.arguments[-1].type.shape}
        sparse = range(end, first_rate)  # not the argument's rates, whose zeros have slopes at the next order
        rates |= {end + k: first_rate + 1 + j for j, k in enumerate(self._floats)}

        def along(moving: Sequence[int]) -> Block | None:
            def body(*xs: Value) -> list[Value]:
                return b.inline(both, [*xs[:end], *xs[end + 1 :], *(xs[rates[k]] for k in moving)])

            with attempt():
                both, b = push_forward(block, moving, [len(block.results) - 1], sparse), Builder()
                types = block.param_types
                return simplify(b.block([*types[:end], types[last], *types[end:]], body))
            return None

        found = along([*rates]) or along([k for k in rates if along([k])]) or along([])
        assert found is not None
        return found


@dataclass(frozen=True, eq=False)
class Probes:
    """`Jets` with what they capture, which is held. As a tree it can be passed to `by_order`."""

    jets: Jets
    captures: tuple[Any, ...]
    rates: tuple[Any, ...]

    @staticmethod
    def of(jets: Jets, captures: Sequence[Any]) -> Probes:
        rates = [cast(nudge(x, k), x.dtype) for k, x in enumerate(captures) if x.dtype.kind == "f"]
        return Probes(jets, tuple(map(held, captures)), tuple(map(held, rates)))

    def moved(self, by: Any) -> Probes:
        """With the captures moved so far in the probe's direction."""
        rates = iter(self.rates)
        moved = [cast(x + by * next(rates), x.dtype) if x.dtype.kind == "f" else x for x in self.captures]
        return Probes(self.jets, tuple(moved), self.rates)

    def up_to(self, order: int) -> Subroutine:
        return Subroutine(self.jets.code(order), self.captures + self.rates)

    def __call__(self, x: Any, rows: Any) -> Any:
        """For a function of two arguments. The second and its derivatives are in rows, as is the result."""
        current().at = here()
        return held(np.stack(self.up_to(len(rows) - 1)(x, *[rows[k] for k in range(len(rows))])))
