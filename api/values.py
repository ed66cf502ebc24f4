"""What library code needs in order to treat plain and traced values alike."""

from __future__ import annotations

from typing import Any

import numpy as np

from .base.forms import Leaf
from .ir.ops import Iota
from .tracing.core import operands
from .tracing.core.operands import value_of
from .tracing.core.trace import thread
from .tracing.core.traced import Traced, plain, wrap
from .tracing.core.trees import leaf_of


def require(holds: Any, message: str) -> None:
    """Raise ValueError unless every entry holds: now, or for a traced condition at run time."""
    if isinstance(holds, Traced):
        operands.ensure(holds, ValueError, message.replace("{", "{{").replace("}", "}}"))
    elif not (holds is True or np.all(holds)):
        raise ValueError(message)


def decided(flag: Any) -> bool:
    """A mode passed as an argument selects a specialisation, where an `if` on it would trace both modes."""
    return bool(flag)


def count_to(size: int) -> Any:
    """`np.arange(size)`, which a trace computes at run time instead of storing it."""
    return np.arange(size) if thread.trace is None else wrap(thread.trace.emit(Iota(size))[0])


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
    if np.shape(x) != shape:
        raise ValueError(f"expected shape {shape}, got shape {np.shape(x)}")
    if isinstance(x, Traced):
        return wrap(value_of(x, dtype), leaf.kind)
    return plain(np.asarray(x, dtype), leaf.kind)
