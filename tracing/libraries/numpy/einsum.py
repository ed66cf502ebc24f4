"""`np.einsum`, as a series of Contracts on the operands as they lie."""

from __future__ import annotations

import math
import operator
import string
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import ErrorCode
from ....base.types import Extent, Length, most
from ....ir.program import Value
from ....ir.window import Coordinate, Window, along
from ...core.dispatch import deliver
from ...core.operands import as_array, dtype_of, extents_of, mismatch, shape_of, static, value_of, view
from ...core.registry import implements
from ...core.sizes import common_shape, may_equal, spread
from ...core.trace import current
from ...core.traced import wrap
from ..common import only, require_cast
from .products import contract
from .reductions import reduced

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # an ellipsis takes the labels after these
_LONG = 1000  # what a run-time length counts for
_SEARCHED = 5  # up to this many operands every order is tried


class _Factor(NamedTuple):
    value: Value
    labels: list[int]


def _spelled(term: str) -> list[Any]:
    before, dots, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"invalid subscripts '{term}' in einstein sum, which takes letters and one '...'")
    return [*map(_LETTERS.index, before), *([...] if dots else []), *map(_LETTERS.index, after)]


def _parsed(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[list[Any]], list[Any] | None]:
    """The operands, their subscripts, and those of the result if they are given."""
    if isinstance(arguments[0], str):
        inputs, arrow, output = arguments[0].replace(" ", "").partition("->")
        return arguments[1:], list(map(_spelled, inputs.split(","))), _spelled(output) if arrow else None
    pairs = len(arguments) // 2 * 2
    terms = [*arguments[1:pairs:2], *arguments[pairs:]]
    terms = [[k if k is ... else operator.index(k) for k in static(list(t), "a subscript")] for t in terms]
    if not all(k is ... or 0 <= k < len(_LETTERS) for term in terms for k in term):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    return arguments[:pairs:2], terms[: pairs // 2], terms[-1] if len(arguments) % 2 else None


def _labelled(ranks: list[int], terms: list[list[Any]], output: list[Any] | None) -> list[list[int]]:
    """A label for every axis of every operand and, last, of the result."""
    spare = [rank - len(term) + (... in term) for rank, term in zip(ranks, terms)]
    if len(ranks) != len(terms) or any(n < 0 or (n and ... not in term) for n, term in zip(spare, terms)):
        raise ValueError(f"the subscripts of einstein sum do not fit operands of ranks {ranks}")
    stack, counts = max(spare), Counter(k for term in terms for k in term if k is not ...)
    if output is None:
        output = [..., *sorted(k for k, count in counts.items() if count == 1)]
    if len(set(output)) < len(output) or not set(output) <= {..., *counts} or (stack and ... not in output):
        raise ValueError("the output of einstein sum must name subscripts of the inputs once, and any '...'")
    end = len(_LETTERS) + stack
    return [
        [label for k in term for label in (range(end - n, end) if k is ... else [k])]
        for term, n in zip([*terms, output], [*spare, stack])
    ]


def _window(labels: list[int], kept: list[int], extents: dict[int, Extent]) -> Window:
    """A repeated label is a diagonal, and one that is not kept is a unit axis."""
    coordinates = [along(kept.index(k)) if k in kept else Coordinate() for k in labels]
    return Window.of([extents[k] for k in kept], coordinates)


def _cheapest(
    groups: list[set[int]], output: set[int], extents: dict[int, Extent]
) -> tuple[int, tuple[int, int]]:
    """The multiplications of the best order found, and the pair it begins with."""

    def size(labels: set[int]) -> int:
        return math.prod(
            min(most(extents[k]), _LONG) if type(extents[k]) is Length else extents[k] for k in labels
        )

    def cost(pair: tuple[int, int]) -> int:
        rest = [group for k, group in enumerate(groups) if k not in pair]
        both = groups[pair[0]] | groups[pair[1]]
        result = both & output.union(*rest)
        if len(groups) > _SEARCHED:  # greedy: shrink the operands the most
            return size(result) - size(groups[pair[0]]) - size(groups[pair[1]])
        return size(both) + (_cheapest([*rest, result], output, extents)[0] if rest else 0)

    return min((cost(pair), pair) for pair in combinations(range(len(groups)), 2))


def _alone(factor: _Factor, needed: set[int]) -> _Factor:
    """Sum over the labels that nothing else has."""
    axes = tuple(k for k, label in enumerate(factor.labels) if label not in needed)
    total = value_of(reduced("add", wrap(factor.value), axes, False))
    return _Factor(total, [label for label in factor.labels if label in needed])


def _product(factors: list[_Factor], output: list[int], extents: dict[int, Extent]) -> Value:
    def needed(others: list[_Factor]) -> set[int]:
        return set(output).union(*(other.labels for other in others))

    factors = [_alone(x, needed(factors[:k] + factors[k + 1 :])) for k, x in enumerate(factors)]
    while len(factors) > 1:
        _, (i, j) = _cheapest([set(x.labels) for x in factors], set(output), extents)
        right, left = factors.pop(j), factors.pop(i)
        kept = [k for k in dict.fromkeys(left.labels + right.labels) if k in needed(factors)]
        kept = kept if factors else output
        factors.append(_Factor(contract(left.value, right.value, left.labels, right.labels, kept), kept))
    ((value, labels),) = factors
    return current().transpose(value, [labels.index(label) for label in output])


@implements(np.einsum)
def _einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    """The order of the products is always chosen by cost, which satisfies every value of `optimize`."""
    only("numpy.einsum", "order", order, "K", "C")
    arrays, terms, given = _parsed(operands)
    shapes = [extents_of(x) for x in arrays]
    *labels, output = _labelled([len(shape) for shape in shapes], terms, given)
    extents: dict[int, Extent] = {}
    for shape, term in zip(shapes, labels):
        own = dict(zip(term, shape))
        fit = [
            may_equal(own[k], n) and (1 in (n, extents.get(k, 1)) or may_equal(extents[k], n))
            for k, n in zip(term, shape)
        ]
        if not all(fit):
            hint = "axes with the same subscript must have the same extent"
            raise mismatch(ErrorCode.SHAPE_MISMATCH, "einsum", [value_of(x).type for x in arrays], hint)
        extents |= {k: common_shape((n,), (extents.get(k, 1),))[0] for k, n in own.items()}
    wanted = [tuple(n if n == 1 else extents[k] for k, n in zip(*pair)) for pair in zip(labels, shapes)]
    arrays = [
        x if old == new else wrap(spread(value_of(x), new)) for x, old, new in zip(arrays, shapes, wanted)
    ]
    shapes = wanted
    if len(arrays) == 1 and set(labels[0]) == set(output) and output and out is None and dtype is None:
        return view(arrays[0], _window(labels[0], output, extents))
    everyone = [*arrays, *([] if out is None else [out])]
    dtype = np.result_type(*map(dtype_of, everyone)) if dtype is None else np.dtype(dtype)
    factors = []
    for x, shape, term in zip(map(as_array, arrays), shapes, labels):
        require_cast(x.dtype, dtype, casting, "an operand cannot be cast")
        kept = list(dict.fromkeys(k for k, n in zip(term, shape) if n == extents[k]))
        factors.append(_Factor(current().read(value_of(x, dtype), _window(term, kept, extents)), kept))
    result = wrap(_product(factors, output, extents))
    if len(output) > 1:
        result.cell.inherit(order == "C")
    return deliver(result, out, casting, broadcasts=result.ndim == len(shape_of(out)))
