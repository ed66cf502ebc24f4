"""`Implicit`: a solver that is differentiated as the equation it solves."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Signature
from typing import Any

from .base.errors import ErrorCode, Location, TransformError
from .base.forms import Form, Kind, Leaf, Static
from .base.types import FLOAT64, Array, Type
from .custom.opaque import Opaque
from .ir.builder import Builder
from .ir.ops import Callback
from .ir.program import Block, Value, Var
from .tracing.core.registry import name_of
from .tracing.core.trace import current, here, refusal
from .tracing.core.traced import StandIn, Traced, wrap
from .tracing.core.trees import flatten, leaf_forms, tips
from .tracing.detached import Detached
from .tracing.functions import Arguments, TracedCall, closed_over, trace_call
from .tracing.trials import attempt, tried
from .transformed import Transformed, require_function
from .transformed.differentiating import describe
from .transformed.signatures import Spelling, by_position, signature_of, true_signature
from .transforms.autodiff.implicit import root
from .transforms.simplify import simplify

_DECLARE = "declare it: pass gf.Custom(solve, result_like=...) to Implicit in place of solve"


class Implicit(Transformed):
    """`solve(*args)`, differentiated as the root `x` of `residual(x, *args)`.

    `x` may be a tree, and the residual has as many entries. The steps of `solve` play no part, so it may be
    opaque, such as a C routine. Differentiating raises LinAlgError if `x` is no root, or a singular one.

    >>> cube_root = Implicit(lambda a: round(a ** (1 / 3), 9), lambda x, a: x**3 - a)
    >>> gf.Grad(cube_root)(0.125)
    GradResult(value=0.5, grads=1.3333333333333333)
    """

    _function: functools.partial[Any]

    def __init__(self, solve: Callable[..., Any], residual: Callable[..., Any]) -> None:
        if not callable(solve) or isinstance(solve, StandIn):  # unlike the residual, it may be ctypes'
            require_function(solve, "Implicit")
        require_function(residual, "Implicit")
        # As one partial, both are seen by whatever looks into a transformed function: guards and pickles.
        super().__init__(
            functools.update_wrapper(functools.partial(_solved, solve, residual), solve, updated=())
        )

    def _signature(self) -> Signature | None:
        return true_signature(self._function.args[0])

    def _spelling(self, function: str) -> str:
        return f"({', '.join(getattr(f, '__qualname__', None) or repr(f) for f in self._function.args)})"

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        (solve, residual), at = self._function.args, here()
        equation = _Equation.of(solve, residual, args, kwargs, self._skipped)
        solver = _solver(solve, args, kwargs, equation)
        balance = equation.traced(solver.result)
        operands, b = list(dict.fromkeys([*solver.captures, *balance.captures])), Builder(at)

        def on_operands(call: TracedCall) -> Block:
            """Both take all that either reads, and the residual then takes x."""

            def body(*params: Value) -> list[Value]:
                given = dict(zip(operands, params))
                return b.inline(call.block, [*params[len(operands) :], *(given[x] for x in call.captures)])

            return b.block([x.type for x in (*operands, *call.block.params[: len(call.varied)])], body)

        current().at = at
        return solver.finish(root(current(), simplify(on_operands(solver)), on_operands(balance), operands))


def _solved(solve: Callable[..., Any], residual: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return solve(*args, **kwargs)


def _for_residual(
    solve: Signature, residual: Signature, count: int, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The keywords for the residual, in a call of `solve` with `count` positional arguments.

    A keyword or a default goes to the parameter of its name, or else to the one in its position.
    """
    ours, theirs = list(solve.parameters.values())[count:], list(residual.parameters.values())
    places = [p for p in theirs if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [p.name for p in theirs if p not in places[: 1 + count]]
    given = {p.name: p.default for p in ours if p.default is not p.empty} | kwargs
    found = {name: x for name, x in given.items() if name in names}
    for own, place in zip((p for p in ours if p.kind <= p.POSITIONAL_OR_KEYWORD), places[1 + count :]):
        is_free = own.name not in names and place.name not in solve.parameters
        if is_free and own.name in (given if place.default is place.empty else kwargs):
            found[place.name] = given.pop(own.name)
    if any(p.kind is p.VAR_KEYWORD for p in theirs):
        found |= {name: x for name, x in kwargs.items() if name in given and name not in residual.parameters}
    return found


@dataclass(frozen=True)
class _Equation:
    """A call of the residual that lacks only x, which goes between `before` and `after`."""

    residual: Callable[..., Any]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    keywords: dict[str, Any]

    @staticmethod
    def of(solve: Any, residual: Any, args: tuple[Any, ...], kwargs: dict[str, Any], bound: int) -> _Equation:
        """`bound` counts the `self` of a method, which the residual may also take first."""
        ours, theirs = signature_of(solve), signature_of(residual)
        if not (ours and theirs):
            return _Equation(residual, (), args, kwargs)
        if any(p.kind is p.VAR_POSITIONAL for p in theirs.parameters.values()):
            args, kwargs, _ = by_position(solve, args, kwargs)
        lead = bound if list(theirs.parameters)[:bound] == list(ours.parameters)[:bound] else 0
        return _Equation(residual, args[:lead], args[lead:], _for_residual(ours, theirs, len(args), kwargs))

    def require_fit(self) -> None:
        """Asked only after a TypeError, since a decorator may make the signature untrue."""
        try:
            if signature := signature_of(self.residual):
                signature.bind(*self.before, None, *self.after, **self.keywords)
        except TypeError as error:
            message = f"the residual {name_of(self.residual)} cannot take this call's arguments: {error}"
            hint = "give it a parameter for the root, and then the parameters of the solver"
            raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, hint) from None

    def traced(self, x: Form) -> TracedCall:
        """As a function of the leaves of an x of this form, which must have as many floats as the result."""
        unknowns, (forms, keywords, leaves, *_) = (
            leaf_forms(x),
            Arguments.of((*self.before, *self.after), self.keywords),
        )
        count, start = len(self.before), len(Arguments.of(self.before, {}).leaves)
        blanks = [*leaves[:start], *(wrap(Var(leaf.type), leaf.kind) for leaf in unknowns), *leaves[start:]]
        arguments = Arguments((*forms[:count], x, *forms[count:]), keywords, blanks)
        try:
            call = trace_call(self.residual, arguments, dict(enumerate(unknowns, start)))
        except TypeError:
            self.require_fit()
            raise
        _require_pure(self.residual, call)
        results = leaf_forms(call.result)
        if not results or not all(leaf.type.is_inexact for leaf in results):
            message = f"the residual returns {describe(call.result)}, which is not made of floats"
            hint = "return the difference of the two sides of each equation, which is zero at the root"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, hint, call.returned_at)
        if not all(leaf.type.is_static for leaf in (*results, *unknowns)):
            raise _unknown_count(call.returned_at)
        sizes = [
            sum(leaf.type.paired.size for leaf in part if leaf.type.is_inexact)
            for part in (results, unknowns)
        ]
        if sizes[0] != sizes[1]:
            message = (
                f"the residual has {sizes[0]} entries, as {describe(call.result)}, "
                f"and the root has {sizes[1]}, as {describe(x)}"
            )
            hint = "return one equation for each unknown; for a minimum, gf.Grad(objective)(x, ...).grads"
            raise refusal(ErrorCode.SHAPE_MISMATCH, message, hint, call.returned_at)
        return call

    def guess(self) -> Form | None:
        """A form of x that fits: a float, or else that of an argument."""
        for x in (Leaf(Kind.PYTHON, Type(FLOAT64)), *Arguments.of(self.after, self.keywords).forms):
            if any(leaf.type.is_inexact for leaf in leaf_forms(x)):
                with attempt() as errors:
                    self.traced(x)
                    return x
                if isinstance(error := errors[0], TransformError) and error.code is ErrorCode.ESCAPED_VALUE:
                    raise error  # whatever x is
        return None


def _unknown_count(at: Location) -> TransformError:
    message = "the number of unknowns or equations is known only at run time"
    return refusal(
        ErrorCode.DYNAMIC_SHAPE, message, "solve for each entry with Vmap, or pad to a fixed size", at
    )


def _require_pure(function: Any, call: TracedCall) -> None:
    if call.written:
        message = f"{name_of(function)} writes to an argument, which would change the equation"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "change a .copy() instead", call.returned_at)


def _solver(solve: Any, args: tuple[Any, ...], kwargs: dict[str, Any], equation: _Equation) -> TracedCall:
    """The call of `solve`: traced if it can be, and otherwise made at run time."""
    arguments, at, call = Arguments.of(args, kwargs), here(), None
    inputs: list[Traced] = []
    detached = Detached(solve, args, kwargs, inputs)  # before a failed attempt has half changed anything
    with attempt():
        call = trace_call(solve, arguments, {})
    call = call or _at_run_time(detached, inputs, name_of(solve), equation, at)
    _require_pure(solve, call)
    is_report = any(cls.__module__.startswith("scipy") for cls in getattr(call.result, "cls", dict).__mro__)
    if is_report or not any(leaf.type.is_inexact for leaf in leaf_forms(call.result)):
        message = f"{name_of(solve)} returns {describe(call.result)}, which is not made of floats"
        hint = "return the root itself, as floats, arrays or a tree of them; of SciPy's result, return `.x`"
        raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, hint, call.returned_at)
    return call


def _at_run_time(
    detached: Detached, inputs: list[Traced], name: str, equation: _Equation, at: Location
) -> TracedCall:
    trace = current()
    try:
        returned = tried(detached, inputs)
    except Exception as error:  # on this call's values or on others, and the program may never meet it
        if not (form := equation.guess()):
            equation.require_fit()
            message = f"the type of the result of {name} is not known, as a trial call failed: {error!r}"
            raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, f"mend that, or {_DECLARE}", at) from error
    else:
        form = flatten(float(returned) if type(returned) is int else returned, [])  # as after `return 0`
    if trace.has_dynamic_arguments and any(leaf.type.shape for leaf in leaf_forms(form)):
        raise _unknown_count(at)  # one trial cannot tell whether the root grows with the arguments
    if not {(), *(x.extents for x in inputs)}.issuperset(leaf.type.shape for leaf in leaf_forms(form)):
        for x in inputs:  # a Python int may be where the shape comes from
            if x.kind is Kind.PYTHON:
                x.known()
    arguments = Arguments.of(inputs, {})
    varied, values = dict(enumerate(arguments.leaf_forms)), [x.read() for x in inputs]
    blank, spelling = arguments._replace(leaves=[None] * len(inputs)), Spelling(len(inputs), (), ())
    run = _OpaqueSolver(detached, name, blank, spelling, varied, form, at)
    op, trace.at = Callback(run, tuple(leaf.type for leaf in leaf_forms(form)), name), at
    body = trace.block([], lambda: trace.emit(op, *values))
    closed, captures = closed_over(body)
    return TracedCall(closed, [], captures, form, [], [], at)


class _OpaqueSolver(Opaque):
    """An opaque call whose result was not declared, but found."""

    casting = "safe"

    def conformed(self, returned: Any, form: Form) -> Sequence[Array]:
        ours, theirs = (
            [x for x in tips(f) if isinstance(x, Static)] for f in (self.result, flatten(returned, []))
        )
        if set(ours) != set(theirs):
            raise self.broken("a part that is no number or array has changed")
        return super().conformed(returned, form)

    def broken(self, what: str) -> TransformError:
        message = f"{self.name} was expected to return {describe(self.result)} in every call: {what}"
        hint = f"return the root alone, with one shape for arguments of one shape; or {_DECLARE}"
        return TransformError(ErrorCode.BAD_CUSTOM_RULE, message, self.at, hint)
