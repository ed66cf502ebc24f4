"""A recorded call is traced once for each form of its arguments, and pulled back by Grad's own pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ..base.errors import ErrorCode
from ..base.forms import Guard, Items, Pinned, Static
from ..base.frozen import Frozen
from ..base.guards import holds
from ..base.types import INDEX
from ..ir.builder import Builder
from ..ir.calls import Custom
from ..ir.effects import repeatable
from ..ir.program import Block, Value, Var
from ..ir.renaming import Renaming
from ..ir.straight import straight_runner
from ..tracing.core.decisions import EXPECT_NOTHING
from ..tracing.core.dispatch import dispatch
from ..tracing.core.trace import refusal
from ..tracing.core.traced import StandIn
from ..tracing.core.trees import leaf_forms
from ..tracing.functions import Arguments
from ..tracing.programs import trace_program
from ..transforms.autodiff.reverse import pull_back
from ..transforms.simplify import finalise, simplify
from ..transforms.simplify.hedging import unhedged

T = TypeVar("T")
_MOST_PLANS = 4096


@dataclass(eq=False)
class PullbackPlan:
    """One call as IR: from the leaves in `params` to its results and then the leaves in `written`."""

    function: Block
    params: list[int]
    variables: list[int]  # which of the function's parameters are on the tape
    written: list[int]
    pinned: dict[int, Static | Frozen]
    guards: tuple[Guard, ...]
    is_library: bool
    has_complex: bool = False  # which the function takes and gives as pairs

    def holds(self, values: Sequence[Any]) -> bool:
        if not (self.pinned or self.guards):
            return True
        return all(x.matches(values[k]) for k, x in self.pinned.items()) and all(map(holds, self.guards))

    @cached_property
    def floats(self) -> list[int]:
        return [k for k, type in enumerate(self.function.result_types) if type.is_float]

    @cached_property
    def pullback(self) -> Callable[[list[Any]], Sequence[Any]]:
        """(*params, *results, *adjoints) -> a gradient for each variable."""
        both, guards = inside_a_trace(lambda: pull_back(self.function, self.variables, self.floats))
        self.guards += guards
        return straight_runner(finalise(unhedged(_given_results(both, self.function))))


def _given_results(both: Block, function: Block) -> Block:
    """A function with its pullback, changed to take the function's results rather than compute them."""
    b, arity, count = Builder(), len(function.params), len(function.results)

    def body(*params: Value) -> list[Value]:
        given = {y: x for y, x in zip(both.results[:count], params[arity:]) if y.type.is_static}
        names = Renaming(zip(both.params, params[:arity] + params[arity + count :]))
        for stmt in both.stmts:
            if not (stmt.results and all(result in given for result in stmt.results)):
                b.copy(stmt, names)
            names.update({result: given[result] for result in stmt.results if result in given})
        return [names[x] for x in both.results[count:]]

    unnamed = Renaming({length: Var(INDEX) for length in function.found_lengths})
    return b.block(
        [*function.param_types, *map(unnamed.type, function.result_types), *both.param_types[arity:]], body
    )


def inside_a_trace(work: Callable[[], T]) -> tuple[T, tuple[Guard, ...]]:
    """Custom rules are traced when a pass asks for them, which needs a trace."""
    done: dict[None, T] = {}

    def run() -> None:
        done[None] = work()

    guards = trace_program(run, Arguments.of((), {}), [EXPECT_NOTHING]).interface.guards
    return done[None], guards


plans: dict[tuple[Any, ...], PullbackPlan] = {}


def plan_for(
    key: tuple[Any, ...], callee: Any, arguments: Arguments, values: Sequence[Any], fixed: list[int]
) -> PullbackPlan:
    """Trace a call, and keep the plan for other calls to share."""
    plan = _traced(callee, arguments, values, fixed)
    if any(isinstance(stmt.op, Custom) for stmt in plan.function.walk()):
        with suppress(Exception):  # raised again if the gradient is needed
            _ = plan.pullback  # now, as what the rules read may have changed by the backward pass
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = plan
    return plan


def _traced(callee: Any, arguments: Arguments, values: Sequence[Any], fixed: list[int]) -> PullbackPlan:
    free = [k for k in range(len(values)) if k not in fixed]
    is_library = not is_composite(callee)

    def call(*leaves: Any) -> Any:
        given = dict(zip(free, leaves))
        args, kwargs = arguments.rebuild([given.get(k, x) for k, x in enumerate(values)])
        return dispatch(callee, args, kwargs) if is_library else callee(*args, **kwargs)

    on_tape = [number for number, k in enumerate(free) if isinstance(arguments.leaves[k], StandIn)]
    block, interface, pinned, *_ = trace_program(
        call, Arguments.of([values[k] for k in free], {}), [EXPECT_NOTHING], on_tape
    )
    params = [k for number, k in enumerate(free) if number not in pinned]
    variables = [number for number, k in enumerate(params) if isinstance(arguments.leaves[k], StandIn)]
    if any(isinstance(arguments.leaves[free[number]], StandIn) for number in pinned):
        message = "a variable is used where a plain number is needed"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "pass x.value")
    written = [params[number] for number in interface.written]
    has_complex = any(
        x.type.is_complex for form in (*interface.arguments, interface.result) for x in leaf_forms(form)
    )
    fixes: dict[int, Static | Frozen] = {free[number]: x for number, x in pinned.items()}
    forms = leaf_forms(Items(tuple, interface.arguments))
    fixes |= {k: leaf.contents for k, leaf in zip(params, forms) if isinstance(leaf, Pinned)}
    return PullbackPlan(
        simplify(repeatable(block, "in a function that a Tape records")),
        params,
        variables,
        written,
        fixes,
        interface.guards,
        is_library or callee is put,
        has_complex,
    )


def is_composite(callee: Any) -> bool:
    """Whether it is a transformed or Custom function, or `put`, which trace themselves when called."""
    return callee is put or hasattr(callee, "_apply")


def put(array: Any, positions: Any, update: Any) -> Any:
    """A copy of the array with new entries at positions counted in C order."""
    flat = array.reshape(-1).copy()
    flat[positions] = update
    return flat.reshape(array.shape)
