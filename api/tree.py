"""Trees: nested tuples, lists and dicts, their subclasses, dataclasses and registered classes.

Their leaves are numbers and arrays. Anything else in them, such as None or a string, is kept as it is.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .base.errors import ErrorCode
from .base.forms import Entries, Form, Leaf, Registered, Static
from .tracing import capture
from .tracing.core import trees
from .tracing.core.operands import ensure, value_of
from .tracing.core.trace import refusal
from .tracing.core.traced import StandIn, Traced, plain, wrap

__all__ = ["leaves", "map", "ravel", "register", "zeros_like"]

_OTHER_PATTERN = "the sparse matrices store their entries in different places, or the tables' labels differ"
_ZEROS: dict[type, Callable[[Any], Any] | None] = {}


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Sequence[Any], Hashable]],
    unflatten: Callable[[Any, Sequence[Any]], Any],
    zero: Callable[[Any], Any] | None = None,
) -> None:
    """Make a class a tree: `flatten(x)` gives `(children, context)`, `unflatten(context, children)` an x.

    `zero(x)` gives the zero adjoint of an x, for `zeros_like`, where zeroing each leaf would not do.
    """
    if not (
        isinstance(cls, type) and callable(flatten) and callable(unflatten) and callable(zero or flatten)
    ):
        raise TypeError("tree.register takes a class and functions")
    _ZEROS[cls] = zero
    trees.REGISTERED[cls] = flatten, unflatten


def leaves(tree: Any) -> list[Any]:
    """The numbers and arrays in a tree, in order. A sparse matrix has one: its stored values."""
    form, own = flattened(tree)
    return [x for x, is_hidden in zip(own, trees.in_pattern(form)) if not is_hidden]


def flattened(tree: Any) -> tuple[Form, list[Any]]:
    """The form of a tree, and all its leaves: see Note [Patterns]."""
    found: list[Any] = []
    return trees.flatten(tree, found), found


def map(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """A tree of `function(leaf, *leaves)`, over trees of one structure.

    Keys and fields are matched by name, and registered classes must have equal contexts.
    Where another tree has None for a leaf, as a gradient has for an integer, the first tree's leaf is kept.
    """
    form, own = flattened(tree)
    rows = zip(own, *(aligned(form, other, trees.patterns(form, own)) for other in rest))
    mapped = [
        row[0] if is_kept or any(x is None for x in row) else capture.call(function, *row)
        for row, is_kept in zip(rows, trees.in_pattern(form))
    ]
    return trees.unflatten(form, iter(mapped))


def aligned(form: Form, tree: Any, patterns: Sequence[Any] = ()) -> list[Any]:
    """What another tree has in the place of each of the form's leaves. Keys and fields match by name.

    Its sparse matrices must have these `patterns`, if they are given.
    """
    given, found = flattened(tree)

    def walk(ours: Form, theirs: Form, first: int) -> list[Any]:
        if isinstance(ours, Static):
            return []
        if theirs == Static(None):
            return [None] * len(trees.leaf_forms(ours))
        if isinstance(ours, Leaf) and isinstance(theirs, Leaf):
            return [found[first]]
        if isinstance(ours, Leaf) or isinstance(theirs, Leaf | Static) or not _correspond(ours, theirs):
            raise ValueError(f"the trees differ in structure: {_outline(ours)} and {_outline(theirs)}")
        starts = accumulate((len(trees.leaf_forms(child)) for child in theirs.children), initial=first)
        parts = dict(zip(trees.labels(theirs), zip(theirs.children, starts)))
        return [x for key, child in _children(ours).items() if key in parts for x in walk(child, *parts[key])]

    matching = walk(form, given, 0)
    for ours, theirs in zip(patterns, trees.patterns(form, matching) if patterns else ()):
        if theirs is not None and theirs is not ours:
            is_same = np.array_equal(ours, theirs)
            if isinstance(is_same, Traced):
                ensure(is_same, ValueError, _OTHER_PATTERN)
            elif not is_same:
                raise ValueError(_OTHER_PATTERN)
    return matching


def _children(form: trees.NodeType) -> dict[trees.Label, Form]:
    return dict(zip(trees.labels(form), form.children))


def _context(form: trees.NodeType) -> Hashable:
    return form.context if isinstance(form, Registered) and not trees.shell_of(form) else None


def _family(form: trees.NodeType) -> str:
    """A class counts by name, as a cell may be run again. Keys mean the same in any kind of dict."""
    is_dict = isinstance(form, Entries) or (trees.shell_of(form) and issubclass(form.cls, dict))
    return "dict" if is_dict else getattr(form, "cls", dict).__name__


def _correspond(a: trees.NodeType, b: trees.NodeType) -> bool:
    """Whether they have the same children, but for attributes that hold no leaf, such as a name."""
    ours, theirs = _children(a), _children(b)
    odd = [(key, ours.get(key) or theirs[key]) for key in ours.keys() ^ theirs.keys()]
    if any(not key.is_attribute or trees.leaf_forms(child) for key, child in odd):
        return False
    return (_family(a), _context(a)) == (_family(b), _context(b))


def _outline(form: Form) -> str:
    if isinstance(form, Leaf | Static):
        return "a leaf" if isinstance(form, Leaf) else repr(form.value)
    keys, context = [label.key for label in trees.labels(form)], _context(form)
    children = len(keys) if _family(form) != "dict" and keys == list(range(len(keys))) else keys
    suffix = "" if context is None else f" with the context {context!r}"
    return f"a {getattr(form, 'cls', dict).__name__} of {children}{suffix}"


def zeros_like(tree: Any) -> Any:
    """A tree of fresh zeros with the same structure, shapes and dtypes."""
    form, own = flattened(tree)
    rest = iter(own)

    def zero(part: Form) -> Any:
        if isinstance(part, Static):
            return part.value
        if isinstance(part, Leaf):
            x = next(rest)
            if not part.type.is_static:
                return np.zeros_like(x)
            return capture.fresh(plain(np.zeros(part.type.shape, part.type.dtype), part.kind))
        if trees.is_pattern(part):
            return trees.unflatten(part, rest)
        if make := _ZEROS.get(getattr(part, "cls", dict)):  # copied, as it may hand back the value's arrays
            return map(copy.copy, capture.call(make, trees.unflatten(part, rest)))
        children = tuple(Static(zero(child)) for child in part.children)
        return trees.unflatten(dataclasses.replace(part, children=children), rest)

    return zero(form)


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The float leaves as one vector, and the function that makes such a vector a tree again."""
    form, own = flattened(tree)
    forms = trees.leaf_forms(form)
    floats = [k for k, leaf in enumerate(forms) if leaf.type.is_inexact]
    if not all(forms[k].type.is_static for k in floats):
        message = "ravel needs leaves whose lengths are known while tracing"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, "join them with np.concatenate")
    ends = np.cumsum([0, *(forms[k].type.size for k in floats)]).tolist()
    dtype = np.result_type(*(forms[k].type.dtype for k in floats)) if floats else np.dtype(float)
    taped = [x for x in own if isinstance(x, StandIn) and not isinstance(x, Traced)]
    vector = (
        np.zeros_like(taped[0], dtype, shape=ends[-1]) if taped else capture.fresh(np.zeros(ends[-1], dtype))
    )
    for k, start, stop in zip(floats, ends, ends[1:]):
        vector[start:stop] = np.reshape(own[k], -1)
    kept = [None if leaf.type.is_inexact else x for x, leaf in zip(own, forms)]

    def unravel(vector: Any) -> Any:
        if np.shape(vector) != (ends[-1],):
            raise ValueError(f"expected a vector of shape ({ends[-1]},), got shape {np.shape(vector)}")
        parts = list(kept)
        for k, start, stop in zip(floats, ends, ends[1:]):
            (dtype, shape), kind = forms[k].type, forms[k].kind
            part = np.reshape(vector[start:stop], shape)
            part = part if dtype.kind == "c" else part.real
            parts[k] = (
                wrap(value_of(part, dtype), kind)
                if isinstance(part, Traced)
                else plain(part.astype(dtype), kind)
            )
        return trees.unflatten(form, iter(parts))

    return vector, unravel
