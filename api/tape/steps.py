"""What a Tape records, and how each step is undone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

import numpy as np

from ..base.errors import Location
from ..base.types import INT64, Type, as_complex, as_pairs
from ..ir.builder import Builder
from ..ir.interpreter import interpret
from ..ir.program import Const, Value
from ..ir.window import Coordinate, Window
from ..transformed import debugger
from ..transforms.autodiff.reverse import pull_back
from ..transforms.simplify import finalise, simplify
from .pullbacks import PullbackPlan, inside_a_trace

_BASIC = (int, slice, np.integer, NoneType, EllipsisType)


class TapeNode:
    """A value that was computed, and during the backward pass its adjoint."""

    __slots__ = ("adjoint", "owns_adjoint", "signature", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.signature = (value.dtype, value.shape) if type(value) is np.ndarray else type(value)
        self.adjoint: Any = None
        self.owns_adjoint = False  # whether it may be added to in place

    def zeros(self) -> Any:
        return np.zeros(np.shape(self.value), np.result_type(self.value))

    def unpaired(self, gradient: Any) -> Any:
        return as_complex(gradient) if np.iscomplexobj(self.value) else gradient

    def gradient(self) -> Any:
        array = self.zeros() if self.adjoint is None else np.array(self.adjoint, order="C")
        return array if type(self.value) is np.ndarray else type(self.value)(array)


@dataclass(eq=False, repr=False, slots=True)
class CallStep:
    plan: PullbackPlan
    values: list[Any]
    sources: list[TapeNode]
    results: list[TapeNode]
    at: Location | None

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
        gradients = plan.pullback(list(map(as_pairs, operands)) if plan.has_complex else operands)
        for x, gradient in zip(self.sources, gradients):
            gradient = x.unpaired(gradient) if plan.has_complex else gradient
            x.adjoint = gradient if x.adjoint is None else x.adjoint + gradient

    def emit(self, b: Builder, names: dict[TapeNode, Value]) -> None:
        function, plan = self.plan.function, self.plan
        if self.at and plan.is_library:
            function = replace(function, stmts=tuple(replace(s, at=self.at) for s in function.stmts))
        operands: list[Value] = [
            Const(x.type, as_pairs(self.values[k])) for x, k in zip(function.params, plan.params)
        ]
        for number, source in zip(plan.variables, self.sources):
            operands[number] = names[source]
        names.update(zip(self.results, b.inline(function, operands)))


def is_basic(key: Any) -> bool:
    """Whether an index holds no array or sequence, which could name an entry twice."""
    return all(isinstance(part, _BASIC) for part in (key if type(key) is tuple else (key,)))


@dataclass(eq=False, repr=False, slots=True)
class IndexStep:
    """`source[key]`. NumPy takes any key as it is, so data-dependent ones need no tracing."""

    source: TapeNode
    key: Any
    result: TapeNode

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

    def emit(self, b: Builder, names: dict[TapeNode, Value]) -> None:
        x = names[self.source]
        value = self.source.value
        positions = np.asarray(np.arange(np.size(value)).reshape(np.shape(value))[self.key])
        positions = 2 * positions[..., None] + [0, 1] if np.iscomplexobj(value) else positions
        window = Window(positions.shape, (Coordinate(indexed=True),))
        index = Const(Type(INT64, positions.shape), positions)
        names[self.result] = b.read(b.reshape(x, (x.type.size,)), window, index)


TapeStep: TypeAlias = CallStep | IndexStep


def differentiate_whole(steps: Sequence[TapeStep], inputs: Sequence[TapeNode], last: TapeNode) -> None:
    """Set the adjoints of the inputs by pulling back the whole recording as one function."""
    b = Builder()

    def body(*params: Value) -> list[Value]:
        names = dict(zip(inputs, params))
        for step in steps:
            step.emit(b, names)
        return [names[last]]

    function = simplify(b.block([Const.of(x.value).type.paired for x in inputs], body))
    both, _ = inside_a_trace(lambda: pull_back(function, range(len(inputs)), [0]))
    run = debugger.get() or interpret
    _, *gradients = run(finalise(both), [*(as_pairs(x.value) for x in inputs), last.zeros() + 1])
    for node, gradient in zip(inputs, gradients):
        node.adjoint = node.unpaired(gradient)
