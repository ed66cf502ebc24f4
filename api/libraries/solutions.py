"""The results of a library's solver: their values are the solver's, and their slopes are the problem's.

Whatever only a derivative needs lies inside a rule. So a call for the value alone does not compute it, and
is not refused if that has no derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.types import BOOL, FLAG, Array, Type
from ..ir import calls
from ..ir.builder import Builder
from ..ir.ops import Callback
from ..ir.program import Block, Const, Value
from ..stopping import stop_gradient
from ..tracing.capture.state.session import session
from ..tracing.capture.state.snapshots import reachable
from ..tracing.capture.state.text import Text, one_of
from ..tracing.core import boundaries
from ..tracing.core.operands import pairs_of, value_of
from ..tracing.core.registry import unsupported
from ..tracing.core.trace import current, here
from ..tracing.core.traced import Traced, plain_as, wrap_as
from ..tracing.core.trees import flatten, leaf_forms, leaf_of
from ..tracing.functions import Arguments, trace_call
from ..tracing.trials import attempt
from ..transforms.autodiff.forward import push_forward
from ..transforms.autodiff.implicit import refined_root
from ..transforms.autodiff.reverse import pull_back
from ..transforms.simplify import simplify
from .runtime import Compiled

_MESSAGES = [""]  # a message crosses native code as its place in here


def code_of(message: str) -> int:
    if message not in _MESSAGES:
        _MESSAGES.append(message)
    return _MESSAGES.index(message)


def message_of(code: Any) -> str:
    """For a traced code, a text that can be printed or raised."""
    return one_of(code, _MESSAGES)


def code_behind(x: Any) -> Any:
    """The traced code that `message_of` made this of, or else None."""
    code, spec = session().described.get(str.__str__(x), (None, None)) if type(x) is Text else (None, None)
    return code if spec is _MESSAGES else None


def at_run_time(
    name: str, routine: Callable[..., Any], like: dict[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Some fields of the dict `routine(*args, **kwargs)`. None of them has a derivative.

    `like` has an example for each, which also stands in if it is None or missing; a float is NaN then.
    """
    at, arguments = here(), Arguments.of(args, kwargs)
    forms, blank = arguments.leaf_forms, arguments._replace(leaves=[])
    for key, option in kwargs.items():
        if any(callable(x) and type(x) is not Compiled for x in Arguments.of([option], {}).statics):
            raise unsupported(f"{name} with a function in `{key}`", "leave it out: it would run as Python")
    is_text = [type(x) is str for x in like.values()]
    results = leaf_forms(flatten([np.int64(0) if type(x) is str else x for x in like.values()], []))
    names = list(like)

    def run(*arrays: Array) -> list[Any]:
        given, named = blank.rebuild(list(map(plain_as, arrays, forms)))
        with boundaries.untraced():
            found = routine(*given, **named)
        return [_field(found.get(key), leaf.type) for key, leaf in zip(names, results)]

    operands = [pairs_of(x) for x in arguments.leaves]
    stopped = [pairs_of(stop_gradient(x)) for x in arguments.leaves]
    current().at = at
    values = current().emit(Callback(run, tuple(leaf.type for leaf in results), name), *stopped)
    fields = {}
    for key, value, leaf, text in zip(names, values, results, is_text):
        hint = "it depends on the steps that the solver took; compute what you need from the solution"
        error = TransformError(ErrorCode.NOT_DIFFERENTIABLE, f"`{key}` of {name} has no derivative", at, hint)
        field = wrap_as(_refusing(value, operands, error) if value.type.is_float else value, leaf)
        fields[key] = message_of(field) if text else field
    return fields


def _field(x: Any, type: Type) -> Any:
    if isinstance(x, str):
        return code_of(x)
    if x is None:
        return np.full(type.shape, np.nan if type.is_float else 0, type.dtype)
    return np.reshape(x, type.shape) if type.is_static else x


def _ruled(value: Value, operands: Sequence[Value], op: calls.Custom) -> Value:
    trace, given = current(), [*operands, value]
    return trace.emit(
        op, *given, regions=[Builder(trace.at).block([x.type for x in given], lambda *xs: xs[-1:])]
    )[0]


def _refusing(value: Value, operands: Sequence[Value], error: TransformError) -> Value:
    def refuse(varying: tuple[bool, ...]) -> Block:
        raise error

    return _ruled(value, operands, calls.Custom(refuse, refuse))


def with_slopes(x: Any, exact: Callable[[], Any], converged: Any) -> Any:
    """A number or an array, with the derivatives of `exact()`, of which it is an approximation.

    Unless it has `converged` those may be NaN. They then add nothing if the program did not use x.
    """
    leaf, at, call = leaf_of(x), here(), None
    assert leaf is not None
    value, flag = pairs_of(stop_gradient(x)), value_of(converged, BOOL)
    with attempt() as errors:
        call = trace_call(exact, Arguments.of((), {}), {})
    current().at = at
    if call is None:
        if not isinstance(errors[0], TransformError):
            raise errors[0]
        reads = [pairs_of(y) for y in reachable([exact]) if isinstance(y, Traced)]
        return wrap_as(_refusing(value, reads, errors[0]), leaf)
    block, b, count = call.block, Builder(at, derived=True), len(call.captures)
    known = [*block.param_types, FLAG, value.type]

    @cache
    def function() -> Block:
        def fitted(*params: Value) -> list[Value]:
            (y,) = b.inline(block, params[:count])
            return [b.cast(b.reshape(y, params[-1].type.shape), value.type.dtype)]

        return simplify(b.block(known, fitted))

    @cache
    def pushforward(varying: tuple[bool, ...]) -> Block:
        wrt = [k for k in range(count) if varying[k]]

        def rule(*params: Value) -> list[Value]:
            point, tangents = params[: len(known)], params[len(known) + 1 :]
            return b.inline(push_forward(function(), wrt, [0]), [*point, *(tangents[k] for k in wrt)])[1:]

        return simplify(b.block([*known, value.type, *known], rule))

    @cache
    def pullback(varying: tuple[bool, ...]) -> Block:
        wrt = [k for k in range(count) if varying[k]]

        def rule(*params: Value) -> list[Value]:
            *point, _, adjoint = params
            zeros: list[Value] = [Const(y.type, 0) for y in point]
            is_used = b.reduce("bitwise_or", b.apply("not_equal", adjoint, 0), range(adjoint.type.rank))
            found = b.branch(
                b.apply("bitwise_or", point[count], is_used),
                lambda: b.inline(pull_back(function(), wrt, [0]), [*point, adjoint])[1:],
                lambda: [zeros[k] for k in wrt],
            )
            return list((dict(enumerate(zeros)) | dict(zip(wrt, found))).values())

        return simplify(b.block([*known, value.type, value.type], rule))

    return wrap_as(_ruled(value, [*call.captures, flag], calls.Custom(pushforward, pullback)), leaf)


def refined(residual: Callable[[Any], Any], start: Any, low: Any, high: Any) -> Any:
    """The root that Newton's method finds between the limits, or else NaN. Its slopes are `Implicit`'s."""
    at, arguments = here(), Arguments.of((start,), {})
    (leaf,) = arguments.leaf_forms
    call = trace_call(residual, arguments, {0: leaf})
    unknown, *captures = call.block.params
    box = [pairs_of(stop_gradient(x), leaf.type.dtype) for x in (start, low, high)]
    current().at = at
    equations = replace(call.block, params=(*captures, unknown))
    return wrap_as(refined_root(current(), equations, call.captures, box), leaf)
