"""Trying a function: whether it can be traced, and if not, what form its result has on plain values.

The values are those of the call that is being traced, as far as they can be worked out. What a kept loop
carries is not known yet, and a branch may not be taken, so a trial may also be on numbers that the plain
program never passes. Such a trial is cut short if it does not end.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from typing import Any

import numpy as np

from ..base.types import Array
from ..ir.effects import effects_in
from ..ir.interpreter import Frame, interpret
from ..ir.ops import Check, Loop
from ..ir.program import Block, Const, Stmt, Value, Var, lengths_of, number_in
from .capture.state.session import session
from .capture.state.snapshots import Moment
from .core.boundaries import untraced
from .core.trace import Trace, current
from .core.traced import Traced, plain
from .policy.sealed import refill

_FILLS = (0.5, 2.0, 100.0)  # for the floats that are not known, one trial each
_MOST_LINES = 1_000_000
_MOST_TRIPS = 1000  # a longer loop is slow to interpret, so its carries stand for its results


@contextmanager
def attempt() -> Iterator[list[Exception]]:
    """Tracing that may fail. The error is then put in the list, and no refusal or guard is left behind."""
    trace = current()
    before = trace.failure, trace.unwinding, dict(trace.pinned), trace.inlined
    count, inherited = len(trace.definitions), vars(Trace(set()))
    named = [*vars(trace).items(), *vars(session().outside).items()]
    states = [x for name, x in named if name not in inherited]
    saved: list[tuple[Any, Any]] = [(x, copy(x)) for x in states if isinstance(x, dict | list | set)]
    errors: list[Exception] = []
    moment = Moment()
    try:
        yield errors
    except Exception as error:
        errors.append(error)
        trace.failure, trace.unwinding, trace.pinned, trace.inlined = before
        while len(trace.definitions) > count:
            trace.definitions.popitem()
        moment.swap()
        for state, old in saved:
            refill(state, old)


def tried(function: Callable[..., Any], inputs: Sequence[Traced]) -> Any:
    """What the function returns for some values of the inputs. If no trial works, the first error."""
    trace, values, errors = current(), [x.read() for x in inputs], []
    for fill in _FILLS:
        examples = _Examples(trace, fill)
        try:
            arrays = examples.of(values)
            is_real = examples.reach_here() and examples.are_real
            with _quietly(), nullcontext() if is_real else _cut_short():
                return function(*(plain(np.array(array), x.kind) for array, x in zip(arrays, inputs)))
        except Exception as error:
            errors.append(error)
            if examples.are_real:
                break
        except _Endless:
            errors.append(RuntimeError("it did not end"))
    raise errors[0]


class _Examples(Frame):
    """Works out values from the statements that define them."""

    def __init__(self, trace: Trace, fill: float) -> None:
        super().__init__()
        self.trace, self.fill, self.are_real = trace, fill, True

    def of(self, values: Sequence[Value]) -> list[Array]:
        pending = [*values, *lengths_of(values)]
        while pending:
            if isinstance(var := pending.pop(), Var) and var not in self.arrays:
                stmt = None if var in self.trace.examples else self.trace.definitions.get(var)
                waiting = [x for x in (stmt.reads if stmt else lengths_of([var])) if x not in self.arrays]
                if waiting:
                    pending += [var, *waiting]
                elif stmt:
                    self.arrays.update(zip(stmt.results, self._run(stmt)))
                else:
                    self.arrays[var] = self._given(var)
        return [self.look(x) for x in values]

    def reach_here(self) -> bool:
        """Whether they take the open branches, and pass the assertions of this block."""
        checks = [stmt.operands[0] for stmt in self.trace.stmts if isinstance(stmt.op, Check)]
        needed = [*self.trace.conditions, *((failed, False) for failed in checks if not failed.type.shape)]
        return all(self.of([flag])[0] == holds for flag, holds in needed)

    def _given(self, var: Var) -> Array:
        """A parameter is its caller's leaf, or under a Vmap the first slice of that."""
        leaf, axis = self.trace.examples.get(var, (None, None))
        array = self.of([leaf.read()])[0] if isinstance(leaf, Traced) else leaf
        if array is not None and (axis is None or array.shape[axis]):
            return np.asarray(array if axis is None else np.take(array, 0, axis), var.type.dtype)
        self.are_real = False
        return np.array(self.look(Const(var.type, self.fill if var.type.is_inexact else 0)))

    def _run(self, stmt: Stmt) -> Sequence[Array]:
        if isinstance(stmt.op, Loop) and (number_in(stmt.operands[0]) or np.inf) > _MOST_TRIPS:
            self.are_real = False
            return self.of(stmt.operands)
        block = Block(stmt.reads, (stmt,), stmt.results)
        if effects_in(block):
            return list(map(self._given, stmt.results))
        with _quietly(), nullcontext() if self.are_real else _cut_short():
            results = interpret(block, [self.arrays[x] for x in stmt.reads])
        if stmt.regions and self.are_real:  # so that a chain of solvers does not run its first links again
            self.trace.examples.update((var, (array, None)) for var, array in zip(stmt.results, results))
        return results


class _Endless(BaseException):
    """No handler in the function may catch it."""


@contextmanager
def _quietly() -> Iterator[None]:
    with untraced(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _cut_short() -> Iterator[None]:
    lines, before = iter(range(_MOST_LINES)), sys.gettrace()

    def count(*_: Any) -> Any:
        if next(lines, None) is None:
            raise _Endless
        return count

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(before)
