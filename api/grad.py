"""Gradients in reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .ir.errors import ErrorCode
from .ir.forms import Form, Items, Kind, Leaf, Static
from .ir.program import Const, Value
from .tape_objects import is_object_array, unboxed
from .tracing.dispatch import dispatch
from .tracing.functions import Arguments, TracedCall, trace_call
from .tracing.operands import value_of
from .tracing.registry import implements
from .tracing.trace import current, refusal
from .tracing.traced import StandIn, Traced, wrap
from .tracing.trees import flatten, leaf_forms, map_tips, unflatten
from .transformed import Transformed, by_position, signature_of


class GradResult(NamedTuple):
    """A function's value, and its gradient at the same point."""

    value: Any
    grads: Any


class _Gradient(Transformed):
    def __init__(self, function: Callable[..., Any], needed: int, aux: bool) -> None:
        super().__init__(function)
        self._needed, self._aux = needed, aux  # the function must take `needed` arguments
        require_arity(function, needed)

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> GradResult: ...

    def _positions(self, forms: Sequence[Form]) -> Sequence[int]:
        """Which of the positional arguments to differentiate."""
        raise NotImplementedError

    def _pack(self, gradients: tuple[Any, ...]) -> Any:
        return gradients

    def _spelling(self, function: str) -> str:
        return f"({function}, aux=True)" if self._aux else f"({function})"

    def _apply(self, /, *args: Any, **kwargs: Any) -> GradResult:
        from .transforms.reverse import pull_back
        from .transforms.simplify import simplify

        args, kwargs = by_position(self._function, args, kwargs, self._skipped + self._needed)
        if len(args) - self._skipped < max(self._needed, 1):
            raise bad_index(f"argument {max(self._needed - 1, 0)} is differentiated, but was not passed")
        arguments = Arguments.of(args, kwargs)
        positions = [self._skipped + k for k in self._positions(arguments.forms[self._skipped : len(args)])]
        varied = float_leaves(arguments, positions)
        call = trace_call(self._function, arguments, varied)
        output = self._output(call)
        block = pull_back(simplify(call.block), range(len(varied)), [output])
        results = current().inline(block, [*call.operands(), Const(call.block.result_types[output], 1)])
        count = len(call.block.results)
        value = call.finish(results[:count])
        gradients = gradient_trees(arguments, positions, dict(zip(varied, results[count:])))
        return GradResult(value.grads if _is_grad_result(call.result) else value, self._pack(gradients))

    def _output(self, call: TracedCall) -> int:
        """Which of the call's results is differentiated."""
        form, before = call.result, 0
        if isinstance(form, Items) and _is_grad_result(form):
            before, form = len(leaf_forms(form.children[0])), form.children[1]
        if self._aux:
            if not (isinstance(form, Items) and len(form.children) == 2):
                message = f"with aux=True the function must return (loss, extra), not {describe(form)}"
                raise refusal(
                    ErrorCode.NOT_SCALAR, message, "return a pair, or drop aux=True", call.returned_at
                )
            form = form.children[0]
        if not (isinstance(form, Leaf) and form.type.is_float and not form.type.shape):
            hint = (
                "reduce it with np.sum or np.mean; or use Vmap(Grad(f)) for a batch, Jacobian for an array, "
            )
            message = f"{type(self).__name__} needs a float scalar, and the function returns {describe(form)}"
            raise refusal(
                ErrorCode.NOT_SCALAR, message, hint + "aux=True for extra results", call.returned_at
            )
        return before


class Grad(_Gradient):
    """`Grad(f)(*args)` is `GradResult(value, grads)`, with the gradient for the first argument.

    `Grad[1](f)` differentiates the second argument, and `Grad[0, 2](f)` gives a tuple of two gradients.
    With `aux=True`, `f` returns `(loss, extra)`.

    >>> Grad(lambda x: x * x)(3.0)
    GradResult(value=9.0, grads=6.0)
    """

    def __init__(self, function: Callable[..., Any], *, aux: bool = False, _index: Any = 0) -> None:
        self._index = _index
        self._indices = _index if isinstance(_index, tuple) else (_index,)
        super().__init__(function, max(self._indices) + 1, aux)

    def __class_getitem__(cls, index: int | tuple[int, ...]) -> Callable[..., Grad]:
        indices = index if isinstance(index, tuple) else (index,)
        if not indices or not all(is_count(k, 0) for k in indices) or len(set(indices)) < len(indices):
            raise bad_index(f"Grad[{index!r}] needs distinct argument positions, counted from 0")
        return partial(cls, _index=index)

    def _positions(self, forms: Sequence[Form]) -> Sequence[int]:
        return self._indices

    def _pack(self, gradients: tuple[Any, ...]) -> Any:
        return gradients if isinstance(self._index, tuple) else gradients[0]

    def _spelling(self, function: str) -> str:
        return (str(list(self._indices)) if self._index != 0 else "") + super()._spelling(function)


class GradAll(_Gradient):
    """Like Grad, with a tuple of gradients for all arguments, or with `GradAll[K]` for the leading K.

    >>> GradAll(lambda x, y: x * y)(2.0, 5.0)
    GradResult(value=10.0, grads=(5.0, 2.0))
    """

    def __init__(self, function: Callable[..., Any], *, aux: bool = False, _count: int = 0) -> None:
        super().__init__(function, _count, aux)

    def __class_getitem__(cls, count: int) -> Callable[..., GradAll]:
        if not is_count(count, 1):
            raise bad_index(f"GradAll[{count!r}] needs a number of leading arguments, at least 1")
        return partial(cls, _count=count)

    def _positions(self, forms: Sequence[Form]) -> Sequence[int]:
        forms = forms[: self._needed or None]
        leaves = [form for form in forms if isinstance(form, Leaf)]
        types = [leaf.type for leaf in leaves]
        # A 0-d ndarray is both of rank 0 and an array, so it goes with scalars and with arrays.
        ranks = {bool(leaf.type.shape) for leaf in leaves if leaf.type.shape or leaf.kind is not Kind.ARRAY}
        if len({type.dtype for type in types}) > 1 or len(ranks) > 1:
            raise refusal(
                ErrorCode.MIXED_PARAMETER_TYPES,
                f"GradAll needs arguments of one type, and was given {', '.join(map(str, types))}",
                "name the arguments instead, as in Grad[0, 1](f), which takes any types",
            )
        return range(len(forms))

    def _spelling(self, function: str) -> str:
        return (f"[{self._needed}]" if self._needed else "") + super()._spelling(function)


class NoGrad(Transformed):
    """`f` with a gradient of zero. The value flows, and nothing inside needs a derivative."""

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = trace_call(self._function, Arguments.of(args, kwargs), {})
        return call.finish(current().inline(call.block, list(map(_stopped, call.operands()))))


def _stopped(value: Value) -> Value:
    return current().apply("stop_gradient", value) if value.type.is_float else value


def stop_gradient(x: Any) -> Any:
    """The same number, array or tree, with a gradient of zero."""
    x = unboxed(x) if is_object_array(x) else x
    if isinstance(x, StandIn):
        return dispatch(stop_gradient, (x,), {})
    leaves: list[Any] = []
    form = flatten(x, leaves)
    return unflatten(
        form, (dispatch(stop_gradient, (x,), {}) if isinstance(x, StandIn) else x for x in leaves)
    )


@implements(stop_gradient)
def _stop_gradient(x: Any) -> Any:
    return wrap(_stopped(x.read()), x.kind) if isinstance(x, Traced) else stop_gradient(x)


def relu(x: Any) -> Any:
    """`max(x, 0)` for each entry. Its slope is the step function, which has no derivative itself."""
    if isinstance(x, StandIn):
        return dispatch(relu, (x,), {})
    return np.maximum(x, 0).item() if type(x) in (float, int) else np.maximum(x, 0)


@implements(relu)
def _relu(x: Any) -> Any:
    value = value_of(x)
    result = current().apply("relu", value) if value.type.is_float else current().apply("maximum", value, 0)
    return wrap(result, x.kind if type(x) is Traced else None)


def float_leaves(arguments: Arguments, positions: Sequence[int]) -> dict[int, Leaf]:
    """The leaves to differentiate, by number: the floats in the arguments at these positions."""
    owners = arguments.owners
    varied = {
        k: leaf
        for k, leaf in enumerate(arguments.leaf_forms)
        if owners[k] in positions and leaf.type.is_float
    }
    for position in set(positions).difference(owners[k] for k in varied):
        raise refusal(
            ErrorCode.NOT_DIFFERENTIABLE,
            f"argument {position} is {describe(arguments.forms[position])}, which holds no float",
            "pass 3.0, not 3; convert an array with .astype(float), and a class with gf.tree.register",
        )
    return varied


def gradient_trees(
    arguments: Arguments, positions: Sequence[int], values: dict[int, Value]
) -> tuple[Any, ...]:
    """For each position, a tree like that argument: the values at its float leaves, and None elsewhere."""
    owners, forms = arguments.owners, arguments.leaf_forms

    def tree(position: int) -> Any:
        form = map_tips(
            arguments.forms[position], lambda tip: Static(None) if isinstance(tip, Static) else tip
        )
        numbers = [k for k, owner in enumerate(owners) if owner == position]
        return unflatten(form, (wrap(values[k], forms[k].kind) if k in values else None for k in numbers))

    return tuple(map(tree, positions))


def _is_grad_result(form: Form) -> bool:
    return isinstance(form, Items) and form.cls is GradResult


def describe(form: Form) -> str:
    if isinstance(form, Leaf):
        return str(form.type)
    if isinstance(form, Static):
        return "None" if form.value is None else f"a {type(form.value).__name__}"
    return f"a {getattr(form, 'cls', dict).__name__}"


def is_count(x: Any, least: int) -> bool:
    return isinstance(x, int | np.integer) and not isinstance(x, bool) and bool(x >= least)


def bad_index(message: str) -> Exception:
    hint = "Grad[N] counts positional arguments from 0, and GradAll[K] takes the leading K"
    return refusal(ErrorCode.BAD_ARGUMENT_INDEX, message, hint)


def require_arity(function: Callable[..., Any], needed: int) -> None:
    signature = signature_of(function)
    kinds = (
        [parameter.kind.name for parameter in signature.parameters.values()]
        if signature
        else ["VAR_POSITIONAL"]
    )
    arity = sum(kind.startswith("POSITIONAL") for kind in kinds)
    if "VAR_POSITIONAL" not in kinds and arity < max(needed, 1):
        raise bad_index(
            f"argument {max(needed - 1, 0)} is differentiated, but the function takes only {arity}"
        )
