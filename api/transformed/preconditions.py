"""Checks a call's arguments for what their copies in a trace could not show.

An array that the function writes to must be writable, and share no memory with another that it reads.
The value of a `cached_property` follows from the leaves, so it is no leaf itself: the function computes it
anew, and the gradient passes through it. Plain Python would read the stored value, so the two must agree.
An object that a container holds twice becomes two copies, which `is` would tell apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..ir.effects import effects_in
from ..ir.ops import Effect, Print
from ..tracing.core import shells, trees
from ..tracing.core.assumptions import Assumptions
from ..tracing.core.trace import refusal
from ..tracing.functions import require_unshared
from ..tree import flattened
from .cache import Specialisation


def require_pure(found: Specialisation, why: str) -> None:
    """For a function that does not run just once in this process. It may print."""
    hint = "pass in random numbers and state, and return what changes"
    for stmt in effects_in(found.function):
        if isinstance(stmt.op, Effect) and not isinstance(stmt.op, Print):
            raise TransformError(ErrorCode.SIDE_EFFECT, f"{why}, so it refuses {stmt.op.name}", stmt.at, hint)
    if found.interface.written:
        raise refusal(ErrorCode.SIDE_EFFECT, f"{why}, so it refuses a write to an argument", hint)


def require_assumed(assumed: Assumptions, tree: Any) -> None:
    if assumed.distinct and (cls := repeated(assumed.distinct, tree)):
        message = f"the function compares items by identity, and a container holds one {cls.__name__} twice"
        raise refusal(ErrorCode.UNSUPPORTED_OP, message, "compare positions, or pass a copy in one place")
    for x in trees.nodes(tree) if assumed.current else ():
        for name, stored in shells.instance_dict(x).items():
            if (type(x), name) in assumed.current and _differ(stored, getattr(_without_caches(x), name)):
                message = f"the cached property `{name}` of a {type(x).__name__} is out of date"
                hint = f"`del x.{name}` after changing what it is computed from, or make it a field"
                raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def repeated(classes: set[type], tree: Any) -> type | None:
    """One of these classes of which a container in the tree holds an instance twice."""
    for x in trees.nodes(tree):
        items = [item for item in trees.children(x) if type(item) in classes]
        if len(set(map(id, items))) < len(items):
            return next(type(a) for k, a in enumerate(items) if any(a is b for b in items[:k]))
    return None


def _without_caches(x: Any) -> Any:
    form, leaves = flattened(x)
    return trees.unflatten(form, iter(leaves))


def _differ(a: Any, b: Any) -> bool:
    """By more than rounding, as a value may have been computed on another machine."""
    try:
        (first, ours), (second, theirs) = flattened(a), flattened(b)
    except TransformError:  # of a type that no trace computes with
        return False
    texts = [[x for x in trees.tips(f) if isinstance(getattr(x, "value", 0), str)] for f in (first, second)]
    if texts[0] != texts[1] or list(map(np.shape, ours)) != list(map(np.shape, theirs)):
        return True
    return not all(map(_is_close, ours, theirs))


def _is_close(a: Any, b: Any) -> bool:
    dtype = np.result_type(b)
    if dtype.kind not in "fc":
        return np.array_equal(a, b)
    scale = np.max(np.abs(b), where=np.isfinite(b), initial=0)
    return np.allclose(a, b, rtol=0, atol=16 * np.finfo(dtype).eps * scale, equal_nan=True)


def require_writable(specialisation: Specialisation, leaves: Sequence[Any]) -> None:
    interface = specialisation.interface
    if not interface.written and specialisation.c_order_from == np.inf:
        return
    arrays = [x for x in leaves if isinstance(x, np.ndarray)]
    if not all(x.flags.c_contiguous for x in arrays if x.ndim >= specialisation.c_order_from):
        message = "whether a write shows through a reshape or ravel here depends on memory layout"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "pass np.ascontiguousarray(x)")
    arrays += [guard.array for guard in specialisation.captured]
    for target in (leaves[position] for position in interface.written):
        if not target.flags.writeable:
            raise ValueError("assignment destination is read-only")
        require_unshared(target, arrays)
