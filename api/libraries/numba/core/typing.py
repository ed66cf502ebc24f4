"""Numba's types for the values of a trace, and the conversions that Numba makes between them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.np.numpy_support import as_dtype, from_dtype

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import DType
from ....tracing.capture.control import rows
from ....tracing.capture.state.access import load
from ....tracing.capture.state.generators import is_generator
from ....tracing.capture.state.templates import Rows
from ....tracing.core.operands import value_of
from ....tracing.core.registry import unsupported
from ....tracing.core.shells import with_items
from ....tracing.core.sizes import require
from ....tracing.core.trace import current, refusal
from ....tracing.core.traced import Traced, TracedArray, wrap
from ....tracing.policy.objects import kept_by_numba

NUMBERS = (types.Number, types.Boolean)
_OF_PYTHON = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


def refuse(what: str, hint: str) -> Exception:
    return unsupported(f"{what} of Numba's", hint)


def require_plain(x: Any) -> None:
    """Numba's containers and objects keep their state where it cannot be read or checked."""
    if is_generator(x):  # Numba has its own code for each method, whose numbers need not be NumPy's
        message = "a function of Numba's is given a random generator, and its draws cannot be followed"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "draw the numbers outside it, and pass them in")
    if what := kept_by_numba(x if isinstance(x, type) else type(x)):
        raise unsupported(f"a {what}", "use arrays, tuples, named tuples or a plain list")


def type_of(x: Any, order: str = "C") -> Any:
    """Layout is not traced. It decides which signatures fit, and never what a function computes."""
    if isinstance(x := load(x), Traced):
        number = from_dtype(x.dtype)
        return types.Array(number, x.ndim, order if x.ndim > 1 else "C") if type(x) is TracedArray else number
    if isinstance(x, tuple):
        return types.BaseTuple.from_types([type_of(item, order) for item in x], type(x))
    if type(x) is list and x:
        return types.List(type_of(rows.row(x[0], 0) if type(x[0]) is Rows else x[0], order), reflected=True)
    require_plain(x)
    return numba.typeof(x)


def dtype_of(type: Any) -> DType:
    """Of a number or an array."""
    dtype: DType = as_dtype(types.unliteral(type.dtype if isinstance(type, types.Array) else type))
    return dtype


def is_narrow(type: Any) -> bool:
    """Whether Numba may promote it otherwise than NumPy does."""
    if isinstance(type, types.BaseTuple):
        return any(map(is_narrow, type))
    item = type.dtype if isinstance(type, types.Array | types.List) else type
    return isinstance(item, types.Number) and item not in (types.int64, types.float64, types.complex128)


@lru_cache(maxsize=1024)
def signature_of(callee: Any, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...] = ()) -> Any:
    """How Numba types a call of an operator, or of something of this type. None if it cannot."""
    context = cpu_target.typing_context
    try:
        function = callee if isinstance(callee, types.Type) else context.resolve_value_type(callee)
        return context.resolve_function_type(function, args, dict(keywords))
    except (numba.core.errors.NumbaError, ValueError):
        return None


def cast(x: Any, dtype: DType, kind: Kind = Kind.SCALAR) -> Any:
    """As in C: an integer wraps, and a float is truncated."""
    if type(x) is TracedArray:
        return x if x.dtype == dtype else x.astype(dtype)
    if not isinstance(x, Traced):
        with np.errstate(all="ignore"):
            number = np.asarray(x).astype(dtype)
        return number.item() if kind is Kind.PYTHON else number[()]
    return x if (x.dtype, x.kind) == (dtype, kind) else wrap(current().cast(value_of(x), dtype), kind)


def converted(x: Any, type: Any, boxed: bool = False) -> Any:
    """A value as one of this type. If `boxed`, as Python gets it from a call: a scalar is a Python number."""
    x, type = load(x), types.unliteral(type)
    if isinstance(type, types.Optional):
        return None if x is None else converted(x, type.type, boxed)
    if isinstance(type, NUMBERS):
        x, dtype = cast(x[()] if isinstance(x, TracedArray) else x, dtype_of(type)), dtype_of(type)
        if boxed and dtype == np.uint64:
            require(x < 2**63, OverflowError, "a uint64 does not fit in a traced Python int")
        return cast(x, np.dtype(_OF_PYTHON[dtype.kind]), Kind.PYTHON) if boxed or dtype == np.int64 else x
    if isinstance(type, types.BaseTuple):
        return with_items(x, [converted(item, part, boxed) for item, part in zip(x, type, strict=True)])
    if isinstance(type, types.Array) and isinstance(x, Traced) and x.dtype != dtype_of(type):
        raise refuse(f"an array of {type.dtype} where NumPy has {x.dtype}, in a function", "use .astype")
    if isinstance(type, types.DictType | types.ListType):
        raise refuse("a `numba.typed` container", "use arrays, tuples or a plain list")
    if isinstance(type, types.List) and boxed:
        return [converted(item, type.dtype, boxed) for item in rows.written_out(x)]
    return x
