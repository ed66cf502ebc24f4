"""What a Tape records, and how each step is undone.

A call is traced once for each form of its arguments, and pulled back by the same pass that Grad uses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import EllipsisType, NoneType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .base.errors import ErrorCode, Location, TransformError
from .base.forms import Guard, Static
from .base.guards import holds
from .base.once import cached_property
from .base.types import INT64, Type
from .ir.builder import Builder, Renaming
from .ir.calls import Custom
from .ir.program import Block, Const, Value
from .ir.straight import straight_runner
from .ir.window import Coordinate, Window
from .nans import run_interpreted
from .tracing.core.dispatch import dispatch
from .tracing.core.trace import refusal
from .tracing.core.traced import StandIn
from .tracing.functions import Arguments, trace_program
from .transforms.autodiff.reverse import pull_back
from .transforms.simplify import finalise, simplify
from .transforms.simplify.hedging import unhedged

T = TypeVar("T")
_MOST_PLANS = 4096
_BASIC = (int, slice, np.integer, NoneType, EllipsisType)


class Node:
    """A value that was computed, and during the backward pass its adjoint."""

    __slots__ = ("adjoint", "owns_adjoint", "signature", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.signature = (value.dtype, value.shape) if type(value) is np.ndarray else type(value)
        self.adjoint: Any = None
        self.owns_adjoint = False  # whether it may be added to in place

    def zeros(self) -> Any:
        return np.zeros(np.shape(self.value), np.result_type(self.value))

    def gradient(self) -> Any:
        array = self.zeros() if self.adjoint is None else np.array(self.adjoint, order="C")
        return array if type(self.value) is np.ndarray else type(self.value)(array)


@dataclass(eq=False)
class Plan:
    """One call as IR: from the leaves in `params` to its results and then the leaves in `written`."""

    function: Block
    params: list[int]
    variables: list[int]  # which of the function's parameters are on the tape
    written: list[int]
    pinned: dict[int, Static]
    guards: tuple[Guard, ...]
    is_library: bool

    def holds(self, values: Sequence[Any]) -> bool:
        if not (self.pinned or self.guards):
            return True
        return all(Static(values[k]) == x for k, x in self.pinned.items()) and all(map(holds, self.guards))

    @cached_property
    def floats(self) -> list[int]:
        return [k for k, type in enumerate(self.function.result_types) if type.is_float]

    @cached_property
    def pullback(self) -> Callable[[list[Any]], Sequence[Any]]:
        """(*params, *results, *adjoints) -> a gradient for each variable."""
        both, guards = _inside_a_trace(lambda: pull_back(self.function, self.variables, self.floats))
        self.guards += guards
        return straight_runner(finalise(unhedged(_given_results(both, self.function))))


def _given_results(both: Block, function: Block) -> Block:
    """A function with its pullback, changed to take the function's results rather than compute them."""
    b, arity, count = Builder(), len(function.params), len(function.results)

    def body(*params: Value) -> list[Value]:
        given = dict(zip(both.results[:count], params[arity:]))
        names: Renaming = dict(zip(both.params, params[:arity] + params[arity + count :]))
        for stmt in both.stmts:
            if not (stmt.results and all(result in given for result in stmt.results)):
                b.copy(stmt, names)
            names.update({result: given[result] for result in stmt.results if result in given})
        return [names.get(x, x) for x in both.results[count:]]

    return b.block([*function.param_types, *function.result_types, *both.param_types[arity:]], body)


def _inside_a_trace(work: Callable[[], T]) -> tuple[T, tuple[Guard, ...]]:
    """Custom rules are traced when a pass asks for them, which needs a trace."""
    done: dict[None, T] = {}

    def run() -> None:
        done[None] = work()

    guards = trace_program(run, Arguments.of((), {})).interface.guards
    return done[None], guards


plans: dict[tuple[Any, ...], Plan] = {}


def plan_for(
    key: tuple[Any, ...], callee: Any, arguments: Arguments, values: Sequence[Any], fixed: list[int]
) -> Plan:
    """Trace a call, and keep the plan if other calls can share it."""
    numbers = [k for k, x in enumerate(values) if not isinstance(arguments.leaves[k], StandIn)]
    try:
        plan = _traced(callee, arguments, values, fixed)
    except TransformError as error:
        if error.code not in (ErrorCode.DYNAMIC_SHAPE, ErrorCode.CONTROL_FLOW) or fixed == numbers:
            raise
        return _traced(callee, arguments, values, numbers)  # a shape depends on what a plain array holds
    if any(isinstance(stmt.op, Custom) for stmt in plan.function.walk()):
        with suppress(Exception):  # raised again if the gradient is needed
            _ = plan.pullback  # now, as what the rules read may have changed by the backward pass
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = plan
    return plan


def _traced(callee: Any, arguments: Arguments, values: Sequence[Any], fixed: list[int]) -> Plan:
    free = [k for k in range(len(values)) if k not in fixed]
    is_library = not is_composite(callee)

    def call(*leaves: Any) -> Any:
        given = dict(zip(free, leaves))
        args, kwargs = arguments.rebuild([given.get(k, x) for k, x in enumerate(values)])
        return dispatch(callee, args, kwargs) if is_library else callee(*args, **kwargs)

    block, interface, pinned, *_ = trace_program(call, Arguments.of([values[k] for k in free], {}))
    params = [k for number, k in enumerate(free) if number not in pinned]
    variables = [number for number, k in enumerate(params) if isinstance(arguments.leaves[k], StandIn)]
    if any(isinstance(arguments.leaves[free[number]], StandIn) for number in pinned):
        message = "a variable is used where a plain number is needed"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "pass x.value")
    written = [params[number] for number in interface.written]
    fixes = {free[number]: x for number, x in pinned.items()}
    return Plan(
        simplify(block), params, variables, written, fixes, interface.guards, is_library or callee is put
    )


def is_composite(callee: Any) -> bool:
    """Whether it is a transformed or Custom function, or `put`, which trace themselves when called."""
    return callee is put or hasattr(callee, "_apply")


def put(array: Any, positions: Any, update: Any) -> Any:
    """A copy of the array with new entries at positions counted in C order."""
    flat = array.reshape(-1).copy()
    flat[positions] = update
    return flat.reshape(array.shape)


def invoke(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call on plain values. An ndarray's method or property is also a scalar's."""
    if getattr(callee, "__objclass__", None) is not np.ndarray:
        return callee(*args, **kwargs)
    member = getattr(np.float64(args[0]) if type(args[0]) is float else args[0], callee.__name__)
    return member(*args[1:], **kwargs) if callable(callee) else member


class Call:
    __slots__ = ("at", "plan", "results", "sources", "values")

    def __init__(
        self, plan: Plan, values: list[Any], sources: list[Node], results: list[Node], at: Location | None
    ) -> None:
        self.plan, self.values, self.sources, self.results, self.at = plan, values, sources, results, at

    def pull(self) -> None:
        plan, results = self.plan, self.results
        if all(y.adjoint is None for y in results):
            return
        operands = [self.values[k] for k in plan.params]
        operands += [y.value for y in results]
        for k in plan.floats:
            y = results[k]
            operands.append(y.zeros() if y.adjoint is None else y.adjoint)
            y.adjoint = None
        for x, gradient in zip(self.sources, plan.pullback(operands)):
            x.adjoint = gradient if x.adjoint is None else x.adjoint + gradient

    def emit(self, b: Builder, names: dict[Node, Value]) -> None:
        function, plan = self.plan.function, self.plan
        if self.at and plan.is_library:
            function = replace(function, stmts=tuple(replace(s, at=self.at) for s in function.stmts))
        operands: list[Value] = [Const(x.type, self.values[k]) for x, k in zip(function.params, plan.params)]
        for number, source in zip(plan.variables, self.sources):
            operands[number] = names[source]
        names.update(zip(self.results, b.inline(function, operands)))


def is_basic(key: Any) -> bool:
    """Whether an index holds no array or sequence, which could name an entry twice."""
    return all(isinstance(part, _BASIC) for part in (key if type(key) is tuple else (key,)))


class Gather:
    """`source[key]`. NumPy takes any key as it is, so data-dependent ones need no tracing."""

    __slots__ = ("key", "result", "source")

    def __init__(self, source: Node, key: Any, result: Node) -> None:
        self.source, self.key, self.result = source, key, result

    def pull(self) -> None:
        source, key, adjoint = self.source, self.key, self.result.adjoint
        if adjoint is None:
            return
        if not source.owns_adjoint or not np.shape(source.value):
            source.adjoint = source.zeros() if source.adjoint is None else np.array(source.adjoint)
            source.owns_adjoint = True
        if is_basic(key):
            source.adjoint[key] += adjoint
        else:
            np.add.at(source.adjoint, key, adjoint)
        self.result.adjoint = None

    def emit(self, b: Builder, names: dict[Node, Value]) -> None:
        x = names[self.source]
        positions = np.asarray(np.arange(x.type.size).reshape(x.type.shape)[self.key])
        window = Window(positions.shape, (Coordinate(indexed=True),))
        index = Const(Type(INT64, positions.shape), positions)
        names[self.result] = b.read(b.reshape(x, (x.type.size,)), window, index)


Step: TypeAlias = Call | Gather


def differentiate_whole(steps: Sequence[Step], inputs: Sequence[Node], last: Node) -> None:
    """Set the adjoints of the inputs by pulling back the whole recording as one function."""
    b = Builder()

    def body(*params: Value) -> list[Value]:
        names = dict(zip(inputs, params))
        for step in steps:
            step.emit(b, names)
        return [names[last]]

    function = simplify(b.block([Const.of(x.value).type for x in inputs], body))
    both, _ = _inside_a_trace(lambda: pull_back(function, range(len(inputs)), [0]))
    _, *gradients = run_interpreted(finalise(both), [*(x.value for x in inputs), last.zeros() + 1])
    for node, gradient in zip(inputs, gradients):
        node.adjoint = gradient
