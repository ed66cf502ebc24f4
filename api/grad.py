"""Gradients in reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .base.errors import ErrorCode
from .base.forms import Form, Items, Kind, Leaf
from .ir.program import Const
from .tracing.core.trace import refusal
from .tracing.core.trees import leaf_forms
from .tracing.functions import Arguments, TracedCall
from .transformed.differentiating import (
    ByArgument,
    Differentiating,
    bad_index,
    describe,
    float_leaves,
    gradient_trees,
    hidden_in,
    is_count,
    run_with_derivatives,
    tape_budget,
)
from .transformed.hidden import trace_differentiated
from .transformed.signatures import unplaced
from .transforms.autodiff.activity import active_values
from .transforms.autodiff.reverse import pull_back
from .transforms.simplify import simplify
from .transforms.simplify.rolling import rolled


class GradResult(NamedTuple):
    """A function's value, and its gradient at the same point."""

    value: Any
    grads: Any


class _Gradient(Differentiating):
    _aux: bool

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **kwargs: Any) -> GradResult: ...

    def _spelling(self, function: str) -> str:
        return f"({function}, aux=True)" if self._aux else f"({function})"

    def _apply(self, /, *args: Any, **kwargs: Any) -> GradResult:
        function, arguments = self._arguments(self._function, args, kwargs)
        positions = self._positions(arguments)
        varied = float_leaves(arguments, positions)
        hidden = hidden_in(arguments, positions)
        call = trace_differentiated(function, arguments, varied, hidden, lambda call: [self._output(call)])
        output = self._output(call)
        wrt = range(len(varied))
        forward = simplify(rolled(call.block, lambda block: active_values(block, wrt, [output])))
        block = pull_back(forward, wrt, [output], budget=tape_budget())
        value, slopes = run_with_derivatives(call, block, Const(call.block.result_types[output], 1))
        gradients = gradient_trees(arguments, positions, slopes)
        return GradResult(value.grads if _is_grad_result(call.result) else value, self._pack(gradients))

    def _output(self, call: TracedCall) -> int:
        """Which of the call's results is differentiated."""
        form, before = call.result, 0
        if isinstance(form, Items) and _is_grad_result(form):
            before, form = len(leaf_forms(form.children[0])), form.children[1]
        if self._aux:
            if not (isinstance(form, Items) and len(form.children) == 2):
                message = f"with aux=True the function must return (loss, extra), not {describe(form)}"
                hint = "return a pair, or drop aux=True"
                raise refusal(ErrorCode.NOT_SCALAR, message, hint, call.returned_at)
            form = form.children[0]
        if not (isinstance(form, Leaf) and form.type.is_float and not form.type.shape):
            hint = (
                "reduce it with np.sum or np.mean; or use Vmap(Grad(f)) for a batch, Jacobian for an array, "
                "aux=True for extra results"
            )
            message = f"{type(self).__name__} needs a float scalar, and the function returns {describe(form)}"
            raise refusal(ErrorCode.NOT_SCALAR, message, hint, call.returned_at)
        return before


class Grad(ByArgument, _Gradient):
    """`Grad(f)(*args)` is `GradResult(value, grads)`, with the gradient for the first argument.

    `Grad[1](f)` differentiates the second argument, and `Grad[0, 2](f)` gives a tuple of two gradients.
    With `aux=True`, `f` returns `(loss, extra)`.

    >>> Grad(lambda x: x * x)(3.0)
    GradResult(value=9.0, grads=6.0)
    """

    def __init__(self, function: Callable[..., Any], *, aux: bool = False, _index: Any = 0) -> None:
        super().__init__(function, _index=_index)
        self._aux = aux


class GradAll(_Gradient):
    """Like Grad, with a tuple of gradients for all arguments, or with `GradAll[K]` for the leading K.

    >>> GradAll(lambda x, y: x * y)(2.0, 5.0)
    GradResult(value=10.0, grads=(5.0, 2.0))
    """

    def __init__(self, function: Callable[..., Any], *, aux: bool = False, _count: int = 0) -> None:
        super().__init__(function, _count or 1)
        self._aux, self._count = aux, _count

    def __class_getitem__(cls, count: int) -> Callable[..., GradAll]:
        if not is_count(count, 1):
            raise bad_index(f"GradAll[{count!r}] needs a number of leading arguments, at least 1")
        return partial(cls, _count=count)

    def _positions(self, arguments: Arguments) -> Sequence[int]:
        split = len(arguments.forms) - len(arguments.keywords)
        forms = arguments.forms[self._skipped : split][: self._count or None]
        named = dict(zip(arguments.keywords, arguments.forms[split:]))
        for name in () if self._count else unplaced(self._function, named):
            if any(leaf.type.is_inexact for leaf in leaf_forms(named[name])):
                message = f"a decorator hides the position of `{name}`, so it would get no gradient"
                hint = "pass it by position, or leave it out with GradAll[K]"
                raise refusal(ErrorCode.BAD_ARGUMENT_INDEX, message, hint)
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
        return range(self._skipped, self._skipped + len(forms))

    def _spelling(self, function: str) -> str:
        return (f"[{self._count}]" if self._count else "") + super()._spelling(function)


def _is_grad_result(form: Form) -> bool:
    return isinstance(form, Items) and form.cls is GradResult
