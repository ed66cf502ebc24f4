"""What the derivative transforms share: which arguments are differentiated, and trees of derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.forms import Form, Leaf, Static
from ..ir.program import Block, Value
from ..runtime import settings
from ..tracing.capture.state.markers import Shared
from ..tracing.capture.state.outside import side_effect
from ..tracing.capture.state.session import session
from ..tracing.capture.writes.ending import is_passed
from ..tracing.core.decisions import Generalise
from ..tracing.core.sizes import expectation
from ..tracing.core.trace import current, refusal
from ..tracing.core.traced import wrap_as
from ..tracing.core.trees import (
    frozen_in,
    in_pattern,
    is_pattern,
    leaf_forms,
    outlines,
    patterns,
    tips,
    unflatten,
)
from ..tracing.functions import Arguments, TracedCall
from ..transforms.autodiff.checkpointing import Budget
from .function import Transformed
from .hidden import Hidden
from .signatures import by_position, positional_count


class Differentiating(Transformed):
    """A transform that differentiates some of a function's first `needed` positional arguments."""

    def __init__(self, function: Callable[..., Any], needed: int) -> None:
        super().__init__(function)
        self._needed = needed
        arity = positional_count(function)
        if arity is not None and arity < needed:
            raise bad_index(f"argument {needed - 1} is differentiated, but the function takes only {arity}")

    def _arguments(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[..., Any], Arguments]:
        """A call's arguments with those that are needed in their positions, and what takes them so."""
        count = self._skipped + self._needed
        args, rest, spelling = by_position(self._function, args, kwargs, count, self._chosen())
        if len(args) < count:
            message = f"argument {self._needed - 1} is differentiated, but was not passed"
            if kwargs or hasattr(self._function, "__wrapped__"):
                hint = (
                    "pass it, and those before it, by position: a decorator may hide their names and defaults"
                )
                raise refusal(ErrorCode.BAD_ARGUMENT_INDEX, f"{message} in a known position", hint)
            raise bad_index(message)
        return spelling.calling(function), Arguments.passed(args, rest)

    def _chosen(self) -> Sequence[int]:
        """The positions that are differentiated in every call."""
        return range(self._skipped, self._skipped + self._needed)

    def _positions(self, arguments: Arguments) -> Sequence[int]:
        """Those that are differentiated in this call."""
        return self._chosen()

    def _pack(self, derivatives: tuple[Any, ...]) -> Any:
        """What the caller gets for a derivative per position."""
        return derivatives


class ByArgument(Differentiating):
    """One that takes an argument's position, or several, in brackets."""

    def __init__(self, function: Callable[..., Any], *, _index: Any = 0) -> None:
        self._index, self._indices = _index, _index if isinstance(_index, tuple) else (_index,)
        super().__init__(function, max(self._indices) + 1)

    def __class_getitem__(cls, index: int | tuple[int, ...]) -> Callable[..., Self]:
        indices = index if isinstance(index, tuple) else (index,)
        if not indices or not all(is_count(k, 0) for k in indices) or len(set(indices)) < len(indices):
            raise bad_index(f"{cls.__name__}[{index!r}] needs distinct argument positions, counted from 0")
        return partial(cls, _index=index)

    def _chosen(self) -> Sequence[int]:
        return [self._skipped + k for k in self._indices]

    def _pack(self, derivatives: tuple[Any, ...]) -> Any:
        return derivatives if isinstance(self._index, tuple) else derivatives[0]

    def _spelling(self, function: str) -> str:
        return (str(list(self._indices)) if self._index != 0 else "") + super()._spelling(function)


def is_count(x: Any, least: int) -> bool:
    return isinstance(x, int | np.integer) and not isinstance(x, bool) and bool(x >= least)


def bad_index(message: str) -> TransformError:
    hint = "Grad[N] counts positional arguments from 0, and GradAll[K] takes the leading K"
    return refusal(ErrorCode.BAD_ARGUMENT_INDEX, message, hint)


def float_leaves(arguments: Arguments, positions: Sequence[int]) -> dict[int, Leaf]:
    """The leaves to differentiate, by number: the floats in the arguments at these positions."""
    for outline in (x for k in positions for x in outlines(arguments.forms[k])):
        outline.require_differentiable()
    for x in _statics(arguments, positions):
        if type(x) is Shared:
            x.refuse()
        if is_passed(x):
            raise side_effect(f"a {type(x).__name__} that is differentiated")
    owners = arguments.owners
    varied = {
        k: leaf
        for k, leaf in enumerate(arguments.leaf_forms)
        if owners[k] in positions and leaf.type.is_inexact
    }
    for position in set(positions).difference(owners[k] for k in varied):
        raise refusal(
            ErrorCode.NOT_DIFFERENTIABLE,
            f"argument {position} is {describe(arguments.forms[position])}, which holds no float",
            "pass 3.0, not 3; convert an array with .astype(float), and a class with gf.tree.register",
        )
    return varied


def _statics(arguments: Arguments, positions: Iterable[int]) -> list[Any]:
    return [tip.value for k in positions for tip in tips(arguments.forms[k]) if isinstance(tip, Static)]


def require_unread(arguments: Arguments, positions: Iterable[int]) -> None:
    """A container that was passed as it is gets no gradient, so the function may only have added to it."""
    for x in _statics(arguments, positions):
        if type(x) is Shared and id(x.real) in session().outside.asked_for:
            x.refuse()


def hidden_in(arguments: Arguments, positions: Iterable[int]) -> dict[int, Hidden]:
    return {k: Hidden(arguments.forms[k]) for k in positions}


def tape_budget() -> Budget:
    """See Note [Budget]."""
    decisions = current().decisions
    return Budget(settings.tape_bytes(), lambda at: Generalise(at) in decisions, expectation)


def run_with_derivatives(call: TracedCall, block: Block, *seeds: Value) -> tuple[Any, Iterator[Value]]:
    """Inline a block that gives the call's results and then derivatives. Returns its value, and those."""
    results, count = current().inline(block, [*call.operands(), *seeds]), len(call.block.results)
    return call.finish(results[:count]), iter(results[count:])


def per_float(form: Form, make: Callable[[Leaf], Any], patterns: Iterable[Any] = ()) -> Any:
    """A tree of this form with `make(leaf)` for each float leaf, in order, and None for all else.

    Its sparse matrices get these patterns. See Note [Patterns].
    """
    rest = iter(patterns)
    leaves = (
        next(rest, None) if is_kept else make(leaf) if leaf.type.is_inexact else None
        for leaf, is_kept in zip(leaf_forms(form), in_pattern(form))
    )
    return unflatten(_bare(form), leaves)


def _bare(form: Form) -> Form:
    if frozen_in(form):
        return Static(None)
    if isinstance(form, Leaf | Static) or is_pattern(form):
        return Static(None) if isinstance(form, Static) else form
    return replace(form, children=tuple(map(_bare, form.children)))


def gradient_trees(
    arguments: Arguments, positions: Sequence[int], values: Iterable[Value]
) -> tuple[Any, ...]:
    """For each position, a tree like that argument. The values are in the order of `float_leaves`."""
    rest, owners, trees = iter(values), arguments.owners, {}
    for k in sorted(positions):
        form, own = arguments.forms[k], (x for x, owner in zip(arguments.leaves, owners) if owner == k)
        trees[k] = per_float(form, lambda x: wrap_as(next(rest), x), patterns(form, own))
    return tuple(trees[k] for k in positions)


def describe(form: Form) -> str:
    if isinstance(form, Leaf):
        return str(form.type)
    if isinstance(form, Static):
        return "None" if form.value is None else f"a {type(form.value).__name__}"
    return f"a {getattr(form, 'cls', dict).__name__}"
