"""Forward mode, vector-Jacobian products, Jacobians, Hessians and checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import Signature
from itertools import islice
from typing import Any, NamedTuple

from .base.errors import ErrorCode, TransformError
from .base.forms import Form, Leaf
from .base.types import BOOL, FLAG, Type
from .ir import calls
from .ir.builder import Builder
from .ir.complex.ops import paired, unpaired
from .ir.effects import can_repeat
from .ir.program import Block, Const, Value
from .tracing.core.operands import extents_of, fits, mismatch, value_of
from .tracing.core.sizes import as_arguments, matched, require_no_expectation
from .tracing.core.trace import current, refusal
from .tracing.core.traced import wrap, wrap_as
from .tracing.core.trees import flatten, in_pattern, leaf_forms, patterns, resized
from .tracing.functions import Arguments, TracedCall, trace_call
from .transformed import Transformed
from .transformed.differentiating import (
    ByArgument,
    describe,
    float_leaves,
    gradient_trees,
    hidden_in,
    per_float,
    require_unread,
    run_with_derivatives,
    tape_budget,
)
from .transformed.hidden import Hidden, trace_differentiated
from .transformed.signatures import by_position, signature_of
from .transforms.autodiff.forward import push_forward
from .transforms.autodiff.jacobian import jacobian
from .transforms.autodiff.reverse import pull_back
from .transforms.autodiff.staging import split
from .transforms.simplify import simplify
from .tree import aligned, flattened


class JvpResult(NamedTuple):
    """A function's value, and its derivative along the given tangents."""

    value: Any
    tangent: Any


class Jvp(Transformed):
    """`Jvp(f)(primals, tangents)` is `JvpResult(value, tangent)`, by forward mode.

    Both are tuples with one entry per argument. A tangent, or any part of one, may be None for zero.

    >>> Jvp(lambda x, y: x * y)((3.0, 4.0), (1.0, None))
    JvpResult(value=12.0, tangent=4.0)
    """

    def _apply(self, /, *args: Any, **kwargs: Any) -> JvpResult:
        if len(args) - self._skipped + len(kwargs.keys() & {"primals", "tangents"}) != 2:
            raise _not_two_tuples()
        return self._push(args[: self._skipped], *args[self._skipped :], **kwargs)

    def _signature(self) -> Signature | None:
        method, function = lambda self, primals, tangents, **_: None, lambda primals, tangents, **_: None
        return signature_of(method if self._skipped else function)

    def _push(self, bound: tuple[Any, ...], /, primals: Any, tangents: Any, **kwargs: Any) -> JvpResult:
        if not all(isinstance(x, tuple | list) for x in (primals, tangents)) or len(primals) != len(tangents):
            raise _not_two_tuples()
        arguments = Arguments.passed((*bound, *primals), kwargs)
        given = {k: tangent for k, tangent in enumerate(tangents, len(bound)) if tangent is not None}
        floats = float_leaves(arguments, list(given))
        parts = [
            seed
            for k, (form, x) in enumerate(zip(arguments.forms, (*bound, *primals, *kwargs.values())))
            for seed in _seeds(form, given.get(k), "tangent", _patterns_of(x))
        ]
        seeds = {k: seed for k, seed in enumerate(parts) if seed}
        moved = [k for k, tangent in given.items() if Hidden(flatten(tangent, []), contexts=False)]
        hidden = {k: Hidden(arguments.forms[k], contexts=False) for k in moved}  # None would say zero
        call = trace_differentiated(self._function, arguments, {k: floats[k] for k in seeds}, hidden)
        outputs = _float_outputs(call.result)
        block = push_forward(simplify(call.block), range(len(seeds)), outputs)
        value, slopes = run_with_derivatives(call, block, *seeds.values())
        return JvpResult(
            value, per_float(call.result, lambda y: wrap_as(next(slopes), y), _patterns_of(value))
        )


def _patterns_of(tree: Any) -> list[Any]:
    return patterns(*flattened(tree))


def _not_two_tuples() -> TransformError:
    message = "Jvp takes two tuples of equal length: the arguments, and a tangent for each"
    return refusal(ErrorCode.BAD_ARGUMENT_INDEX, message, "write Jvp(f)((x, y), (dx, None))")


def _seeds(form: Form, tree: Any, role: str, places: Sequence[Any]) -> list[Value | None]:
    """For each leaf of the form, its tangent or cotangent in the tree, in the leaf's own dtype."""
    leaves = leaf_forms(form)
    try:
        parts = aligned(form, tree, places)
    except ValueError as error:
        hint = f"give the {role} the structure of its value"
        raise refusal(ErrorCode.SHAPE_MISMATCH, f"the {role} does not fit: {error}", hint) from None
    seeds = [
        None if x is None or not y.type.is_inexact else value_of(x, y.type.dtype)
        for x, y in zip(parts, leaves)
    ]
    for seed, leaf in zip(seeds, leaves):
        if seed and not fits(seed.type.shape, leaf.type.shape):
            code = ErrorCode.SHAPE_MISMATCH if seed.type.rank == leaf.type.rank else ErrorCode.RANK_MISMATCH
            raise mismatch(code, role, [leaf.type, seed.type], f"a {role} has the shape of its value")
    return [
        seed and paired(current(), matched(role, seed, leaf.type.shape)) for seed, leaf in zip(seeds, leaves)
    ]


def _float_outputs(result: Form) -> list[int]:
    return [k for k, leaf in enumerate(leaf_forms(result)) if leaf.type.is_inexact]


@dataclass(frozen=True, eq=False)
class Pullback:
    """Maps a cotangent of a function's result to a tuple with a gradient for each argument."""

    residuals: tuple[Any, ...]
    finish: Callable[[Any, Any], tuple[Any, ...]]

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        return self.finish(self.residuals, cotangent)


class Vjp(Transformed):
    """`Vjp(f)(*args)` is `(value, pullback)`. The pullback may be called any number of times.

    >>> value, pullback = Vjp(lambda x, y: x * y)(3.0, 4.0)
    >>> pullback(2.0)
    (8.0, 6.0)
    """

    def _apply(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
        args, kwargs, spelling = by_position(self._function, args, kwargs)
        arguments, positions = Arguments.passed(args, kwargs), range(self._skipped, len(args))
        floats = [k for k in positions if _float_outputs(arguments.forms[k])]
        varied = float_leaves(arguments, floats or positions)
        call = trace_differentiated(
            spelling.calling(self._function), arguments, varied, hidden_in(arguments, floats)
        )
        require_unread(arguments, positions)
        count = len(call.block.results)
        gated = _gated(simplify(call.block), _float_outputs(call.result))
        both = pull_back(gated, range(len(varied)), range(count, len(gated.results)), budget=tape_budget())
        both = replace(both, results=both.results[:count] + both.results[len(gated.results) :])
        first, second = split(simplify(both), len(call.block.params), count)
        require_no_expectation(second)
        value, residuals = run_with_derivatives(call, first)
        finish = _backward(second, call.result, arguments._replace(leaves=[], trees=()), positions)
        types = [leaf.type for leaf in leaf_forms(flatten(value, []))] if _has_lengths(call.result) else []
        shapes = [Const(Type(BOOL, (0, *type.shape)), 0) for type in types]  # empty, but they show lengths
        places = map(value_of, _patterns_of((value, args, kwargs)))
        return value, Pullback(tuple(map(wrap, (*shapes, *places, *residuals))), Transformed(finish))


def _has_lengths(form: Form) -> bool:
    return not all(leaf.type.is_static for leaf in leaf_forms(form))


def _gated(function: Block, outputs: Sequence[int]) -> Block:
    """The function, with a flag for each output and a second copy of it that the flag can discard."""
    b, arity = Builder(current().at), len(function.params)

    def body(*params: Value) -> list[Value]:
        results = b.inline(function, params[:arity])
        pairs = zip(params[arity:], (results[k] for k in outputs))
        return results + [b.select(b.broadcast(flag, y.type.shape), y, 0) for flag, y in pairs]

    return b.block([*function.param_types, *[FLAG] * len(outputs)], body)


def _backward(
    block: Block, result: Form, arguments: Arguments, positions: Sequence[int]
) -> Callable[[Any, Any], tuple[Any, ...]]:
    """What runs the second half of a split function: (*residuals, *flags, *adjoints) -> gradients."""
    outputs, shown = _float_outputs(result), len(leaf_forms(result)) * _has_lengths(result)
    are_places = [flag for form in arguments.forms for flag in in_pattern(form)]

    def pullback(residuals: Any, cotangent: Any) -> tuple[Any, ...]:
        sizes = [n for x in residuals[:shown] for n in extents_of(x)[1:]]
        form = resized(result, sizes) if shown else result
        rest = iter(residuals[shown:])  # the patterns of the result and of the arguments come first
        places = list(islice(rest, sum(in_pattern(result))))
        given = arguments._replace(leaves=[next(rest) if flag else None for flag in are_places])
        leaves, seeds = leaf_forms(form), _seeds(form, cotangent, "cotangent", places)
        operands = [value_of(x) for x in rest]
        operands += [Const(FLAG, seeds[k] is not None) for k in outputs]
        operands += [seeds[k] or Const(leaves[k].type.paired, 0) for k in outputs]
        pairs = zip((x.type for x in operands), block.param_types, strict=True)
        if not all(own.dtype == type.dtype and fits(own.shape, type.shape) for own, type in pairs):
            message = "a pullback cannot be carried out of the Vmap that made it"
            raise refusal(ErrorCode.BATCH_MISMATCH, message, "call it inside the mapped function")
        operands = as_arguments("pullback", operands, block.param_types)
        return gradient_trees(given, positions, current().inline(block, operands))

    return pullback


class _Matrix(ByArgument):
    def _jacobian(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        function, arguments = self._arguments(function, args, kwargs)
        positions = self._positions(arguments)
        varied = float_leaves(arguments, positions)
        if any(leaf.type.is_complex for leaf in varied.values()):
            message = f"{type(self).__name__} takes real arguments only"
            raise refusal(
                ErrorCode.UNSUPPORTED_TYPE, message, "pass the real and imaginary parts, or use Jvp or Vjp"
            )
        call = trace_differentiated(function, arguments, varied, hidden_in(arguments, positions))
        if not _float_outputs(call.result):
            message = f"the function returns {describe(call.result)}, which has no float to differentiate"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "return floats", call.returned_at)
        _, blocks = run_with_derivatives(call, _cheaper_jacobian(call))

        def row(y: Leaf) -> Any:
            own = (
                _of_complex(block, y.type) if y.type.is_complex else block
                for block in islice(blocks, len(varied))
            )
            return self._pack(gradient_trees(arguments, positions, own))

        return per_float(call.result, row)


def _of_complex(block: Value, output: Type) -> Value:
    """The axis of an output's pairs lies in front of the argument's axes."""
    order = [*range(output.rank), *range(output.rank + 1, block.type.rank), output.rank]
    return unpaired(current(), current().transpose(block, order), output)


def _cheaper_jacobian(call: TracedCall) -> Block:
    block, wrt, outputs = simplify(call.block), range(len(call.varied)), _float_outputs(call.result)
    forwards = sum(block.params[k].type.size for k in wrt) <= sum(block.results[k].type.size for k in outputs)
    if replace(block, results=tuple(block.results[k] for k in outputs)).found_lengths:
        return jacobian(block, wrt, outputs, forwards=True)  # how many rows there are is not known before
    try:
        return jacobian(block, wrt, outputs, forwards)
    except TransformError as error:
        if error.code is not ErrorCode.BAD_CUSTOM_RULE or current().failure:
            raise
    return jacobian(block, wrt, outputs, not forwards)  # an opaque function may have a rule for one mode only


class Jacobian(_Matrix):
    """The derivative of each entry of the result by each entry of argument 0, or N: output axes first.

    For trees it is the result's tree, with a tree like the argument in place of each leaf.

    >>> Jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jacobian(self._function, *args, **kwargs)


class Hessian(_Matrix):
    """The Jacobian of the Jacobian, by argument 0 or N.

    >>> Hessian(lambda x: x**3)(2.0)
    12.0
    """

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jacobian(partial(self._jacobian, self._function), *args, **kwargs)


class Checkpoint(Transformed):
    """`f` itself, but a backward pass runs it again instead of storing what it computed."""

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = trace_call(self._function, Arguments.passed(args, kwargs), {}, once=True)
        body, trace = simplify(call.block), current()
        if body.found_lengths or not can_repeat(body):  # the lengths cannot leave a region
            return call.finish(trace.inline(body, call.operands()))
        return call.finish(trace.emit(calls.Checkpoint(), *call.operands(), regions=[body]))
