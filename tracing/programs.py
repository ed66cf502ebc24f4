"""Tracing a call on plain arguments to a whole program, starting over as often as that takes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import NOWHERE, ErrorCode, Location, TransformError
from ..base.forms import Interface, Items, Kind, Leaf, Pinned, Static, least
from ..base.frozen import Frozen
from ..base.types import Length, as_pairs, native_order
from ..ir.builder import Builder
from ..ir.ops import Callback
from ..ir.program import Block, Const, Value, Var
from . import capture, libraries
from .contents import with_contents
from .core.decisions import Decision, How, Regroup, Restart, Specialise, Treat
from .core.known import require_small_sizes
from .core.sizes import require_no_expectation
from .core.trace import Trace, refusal, thread
from .core.trees import map_tips
from .functions import Arguments, trace_root
from .varying import input_leaves, with_inputs, with_outside

MAX_WASTED = 50_000  # statements in the traces that were given up
_PER_TRACE = 150  # what even an empty one counts as
_FREE_RESTARTS = 3  # so that a large program can have some


class Program(NamedTuple):
    """A whole trace."""

    block: Block
    interface: Interface
    pinned: dict[int, Static]  # the leaves that were specialised on, and so are not parameters
    c_order_from: float  # see Note [Layout guesses]
    decisions: set[Decision]
    unrolled: dict[Location, tuple[int, str]]  # the trips of long loops that were, and why


def trace_program(
    function: Callable[..., Any],
    arguments: Arguments,
    decided: Iterable[Decision] = (),
    varying: Container[int] = (),
    may_write: bool = False,
) -> Program:
    """Trace a call on plain arguments, in a trace of its own.

    If it must, it specialises on the contents of leaves, except those that the caller will be `varying`.
    Only for a caller that honours the whole Interface `may_write` be true: see Note [Writes].
    """
    libraries.load()
    forms, given = arguments.leaf_forms, list(decided)
    data = [k for k, leaf in enumerate(forms) if k not in varying and leaf.type.is_static]

    def attempt(fixed: Sequence[Decision], last: list[Trace]) -> Program:
        return with_inputs(partial(_restarting, function, arguments, last, may_write), {*given, *fixed}, last)

    return with_contents(attempt, forms, data)


def _restarting(
    function: Callable[..., Any],
    arguments: Arguments,
    last: list[Trace],
    may_write: bool,
    decisions: set[Decision],
) -> Program:
    restarts, wasted = 0, 0
    while True:
        outer, trace = thread.trace, capture.new_trace(decisions, may_write)
        thread.trace, earlier, last[:] = trace, set(decisions), [trace]
        try:
            try:
                return _trace_program(trace, function, arguments)
            finally:
                if isinstance(sys.exception(), Exception | Restart | Regroup):
                    capture.abandon()
                if decisions != earlier and not isinstance(sys.exception(), KeyboardInterrupt | Regroup):
                    raise Restart  # code written in C may have swallowed the first
        except Restart:
            restarts, wasted = restarts + 1, wasted + _PER_TRACE + len(trace.definitions) - trace.inlined
            if restarts > _FREE_RESTARTS and wasted > MAX_WASTED:
                raise _too_many_restarts(restarts, min(decisions - earlier, key=str)) from None
        except RecursionError:
            hint = "write the recursion as a loop, or raise sys.setrecursionlimit"
            raise refusal(ErrorCode.LIMIT_EXCEEDED, "calls are nested too deeply to trace", hint) from None
        except Exception as error:
            if isinstance(error, TransformError) and error.location == NOWHERE:  # a pass on an empty function
                raise refusal(error.code, error.message, error.hint) from None
            if trace.failure is None or trace.failure is error:
                raise
            raise trace.failure from None
        finally:
            thread.trace, trace.root.open = outer, False


def _too_many_restarts(count: int, last: Decision) -> TransformError:
    message = (
        f"tracing has started over {count} times, after {MAX_WASTED:,} operations in all, lastly to {last}"
    )
    hint = "keep what changes in loops and branches in numbers and arrays, so that they need no unrolling"
    return TransformError(ErrorCode.LIMIT_EXCEEDED, message, last.site, hint)


def _trace_program(trace: Trace, function: Callable[..., Any], arguments: Arguments) -> Program:
    forms = arguments.leaf_forms
    params = trace.params = [Var(leaf.type) for leaf in forms]
    fixed = {decision.leaf for decision in trace.decisions if isinstance(decision, Specialise)}
    constants = {k: Frozen(native_order(arguments.leaves[k])) for k in fixed if forms[k].kind is Kind.ARRAY}
    trace.needed = {params[k] for k in fixed.difference(constants)}
    for param, leaf, x in zip(params, forms, arguments.leaves):
        if leaf.kind is Kind.PYTHON or param in trace.needed:
            trace.numbers[param] = x
    for leaf, x in zip(forms, arguments.leaves):
        for n, size in zip(leaf.type.shape, np.shape(x)) if not leaf.type.is_static else ():
            if isinstance(n, Length):
                trace.lengths[n.value], trace.bounds[n.value] = trace.root, (least(n), n.most)
                trace.examples[n.value] = size, None
    capture.begin(function, Items(tuple, arguments.forms))
    try:
        call = trace_root(function, arguments, params, constants)
        guards = capture.end(call.result, call.returned_at)
    except TransformError:
        trace.retry_without(*trace.ragged)  # plain lengths may do
        raise
    if trace.has_dynamic_arguments:
        require_small_sizes(call.block)
    if call.captures:  # values of another thread's trace, or of one that this call interrupts
        raise refusal(ErrorCode.ESCAPED_VALUE, "a traced value from another call is used", "pass it in")
    if any(isinstance(stmt.op, Callback) for stmt in call.block.walk()):
        require_no_expectation(call.block)
    pinned = {k: Static(arguments.leaves[k]) for k, param in enumerate(params) if param in trace.pinned}
    values = dict(zip(params, arguments.leaves)) | input_leaves()
    kept = [param for param in values if param not in trace.pinned]
    block = call.block
    if len(kept) < len(values):
        builder, types = Builder(), dict(zip(values, block.param_types))

        def specialised(*rest: Value) -> list[Value]:
            given = dict(zip(kept, rest))
            return builder.inline(
                call.block, [given.get(p) or Const(types[p], as_pairs(x)) for p, x in values.items()]
            )

        block = builder.block([types[k] for k in kept], specialised)
    forms = [Pinned(x.kind, x.type, constants[k]) if k in constants else x for k, x in enumerate(forms)]
    replaced = iter([pinned.get(k, leaf) for k, leaf in enumerate(forms)])
    lasting = {x for x in trace.decisions if not isinstance(x, Treat) or x.how in (How.PINNED, How.COPIED)}
    decisions = lasting | {
        Specialise(trace.pinned[params[k]], k, "tracing needs its value") for k in pinned if k not in fixed
    }
    tops = [
        map_tips(f, lambda tip: next(replaced) if isinstance(tip, Leaf) else tip) for f in arguments.forms
    ]
    written = tuple(kept.index(params[k]) for k in call.written_leaves)
    interface = with_outside(Interface(tuple(tops), arguments.keywords, call.result, written, guards), kept)
    return Program(block, interface, pinned, trace.c_order_from, decisions, trace.unrolled)
