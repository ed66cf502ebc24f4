"""The values that `functools.cached_property` keeps in the containers of a tree.

Such a value follows from the leaves, so it is no leaf itself: a function computes it anew, and the gradient
passes through it. Plain Python would read the stored value, so a call is refused if the two differ.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from .ir.errors import ErrorCode, TransformError
from .tracing import shells, trees
from .tracing.trace import refusal


def require_current(tree: Any, read: Collection[tuple[type, str]]) -> None:
    """For the cached properties that a function reads, by class and name."""
    pending = [(tree, 0)]
    while pending:
        x, depth = pending.pop()
        cls = type(x)
        if depth > trees.MAX_DEPTH or not trees.is_node(cls) or cls in trees.REGISTERED:
            continue
        parts, shell = shells.take_apart(x)
        pending += [(part, depth + 1) for part in parts]
        for name, stored in shells.instance_dict(x).items():
            if (cls, name) in read and _differ(stored, getattr(shells.put_together(shell, parts), name)):
                message = f"the cached property `{name}` of a {cls.__name__} is out of date"
                hint = f"`del x.{name}` after changing what it is computed from, or make it a field"
                raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def _differ(a: Any, b: Any) -> bool:
    """By more than rounding, as a value may have been computed on another machine."""
    ours: list[Any] = []
    theirs: list[Any] = []
    try:
        forms = trees.flatten(a, ours), trees.flatten(b, theirs)
    except TransformError:  # of a type that no trace computes with
        return False
    texts = [[tip for tip in trees.tips(form) if isinstance(getattr(tip, "value", 0), str)] for form in forms]
    if texts[0] != texts[1] or list(map(np.shape, ours)) != list(map(np.shape, theirs)):
        return True
    return not all(map(_is_close, ours, theirs))


def _is_close(a: Any, b: Any) -> bool:
    dtype = np.result_type(b)
    if dtype.kind != "f":
        return np.array_equal(a, b)
    scale = np.max(np.abs(b), where=np.isfinite(b), initial=0)
    return np.allclose(a, b, rtol=0, atol=16 * np.finfo(dtype).eps * scale, equal_nan=True)
