"""What library code needs in order to treat plain and traced values alike."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from .base.forms import Leaf
from .base.types import Shape
from .ir.ops import Iota
from .tracing.core import operands
from .tracing.core.operands import extents_of, value_of
from .tracing.core.sizes import Size, extent
from .tracing.core.trace import current, thread
from .tracing.core.traced import Traced, plain, size_of, wrap
from .tracing.core.trees import leaf_of


def require(holds: Any, message: str) -> None:
    """Raise ValueError unless every entry holds: now, or for a traced condition at run time."""
    if isinstance(holds, Traced):
        operands.ensure(holds, ValueError, message.replace("{", "{{").replace("}", "}}"))
    elif not (holds is True or np.all(holds)):
        raise ValueError(message)


def same_shape(ours: Shape, theirs: Shape) -> Any:
    """Of the shapes in two types. With run-time lengths the answer is traced."""
    unlike = [size_of(m) == size_of(n) for m, n in zip(ours, theirs) if m != n]
    return len(ours) == len(theirs) and reduce(operator.and_, unlike, True)


def decided(flag: Any) -> bool:
    """A mode passed as an argument selects a specialisation, where an `if` on it would trace both modes."""
    return bool(flag)


def count_to(size: Size) -> Any:
    """`np.arange(size)`, which a trace computes at run time instead of storing it."""
    return np.arange(size) if thread.trace is None else wrap(thread.trace.emit(Iota(extent(size)))[0])


def form_of(x: Any) -> Leaf:
    leaf = leaf_of(x)
    if leaf is None:
        raise TypeError(f"expected a number or an array, got {type(x).__name__}")
    return leaf


def cast_like(x: Any, model: Any) -> Any:
    """`x` with the dtype of `model`, and as an array, a NumPy scalar or a Python number as that is.

    State that keeps its types from step to step is compiled for once.
    """
    leaf = form_of(model)
    dtype, shape = leaf.type
    require(same_shape(extents_of(x), shape), f"expected shape {shape}, got shape {extents_of(x)}")
    if isinstance(x, Traced):
        return wrap(current().broadcast(value_of(x, dtype), shape), leaf.kind)
    return plain(np.asarray(x, dtype), leaf.kind)
