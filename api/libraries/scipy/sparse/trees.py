"""Sparse matrices as trees: the values are a leaf, and the indices a pattern. See Note [Patterns]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....tracing.capture.state.session import follow
from ....tracing.core.operands import as_array, static
from ....tracing.core.ports import TWINS, class_of
from ....tracing.core.trace import refusal, thread
from ....tracing.core.traced import StandIn, Traced
from ....tracing.core.trees import REGISTERED, Pattern
from . import assembled, plain  # noqa: F401  # for the twins that it registers
from .dense import Matrix
from .entries import EXACT
from .formats import from_parts

_HINT = "work on its `.data`, and build the matrix inside the function from (data, indices, indptr)"


def _flatten(x: Any) -> tuple[Sequence[Any], Any]:
    blocksize = vars(x).get("_blocksize") if plain.is_twin(x) else getattr(x, "blocksize", None)
    if thread.trace and not plain.is_twin(x):
        x = plain.read_only_twin(x)
    if plain.is_twin(x):
        values, first, second, e = follow(x._parts)
        is_canonical = e and e.canonical and (e.major == 0 or x.format == "csc")
        state = (
            static((is_canonical, e.zeros, e.shuffled, e.tidied), "how the entries are stored") if e else ()
        )
        shape = static(x.shape, "the shape of a sparse matrix")
    else:
        values, first, second, is_canonical = plain.parts_of(x)
        state, shape = (is_canonical, EXACT, x.format in ("dok", "bsr"), False), x.shape
    if x.format == "dia":
        return [values], (class_of(x), shape, second)
    return [values, Pattern(first, second, "".join(str(int(k)) for k in state))], (
        class_of(x),
        shape,
        blocksize,
    )


def _unflatten(context: Any, children: Sequence[Any]) -> Any:
    (cls, shape, layout), values = context, children[0]
    is_banded = plain.format_of(cls) == "dia"
    first, second, note = (None, layout, "0") if is_banded else children[1]
    if values is None:  # the gradient of a matrix of integers
        return None
    arrays: list[Any] = [values] if is_banded else [values, first, second]
    if any(
        np.ndim(x) != 1 + is_banded or (isinstance(x, StandIn) and not isinstance(x, Traced)) for x in arrays
    ):
        message = f"a {cls.__name__} cannot hold a batch, a Jacobian or a tape's variable"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, _HINT)
    is_canonical, zeros, *doubts = (*map(int, note), EXACT, 0, 0)[:4]
    if not any(isinstance(x, Traced) for x in arrays):
        return _plain(cls, shape, layout, arrays, zeros)
    values, first, second = (as_array(values), first, second) if is_banded else map(as_array, arrays)
    result = follow(from_parts, cls, shape, values, first, second, is_canonical, zeros, *doubts)
    if plain.format_of(cls) == "bsr":
        result._blocksize = layout
    return result


def _plain(cls: Any, shape: Any, layout: Any, arrays: list[Any], zeros: int) -> Any:
    name, values = plain.format_of(cls), arrays[0]
    if name == "dia":
        return cls((values, np.array(layout, int)), shape)
    first, second = (x.copy() for x in arrays[1:])  # SciPy sorts them in place
    if name in ("csr", "csc"):
        result = cls((values, second, first), shape)
    else:
        result = plain.in_format(cls, "coo")((values, (first, second)[2 - len(shape) :]), shape)
    if zeros:  # see Note [Dropped zeros]
        result = result.copy()
        result.eliminate_zeros()
    return result.tobsr(layout) if name == "bsr" else result.asformat(name)


def _as_matrix(context: None, children: Sequence[Any]) -> Any:
    (array,) = children
    if array is not None and array.ndim != 2:
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, "an np.matrix cannot hold a batch", "return np.asarray(x)")
    return Matrix(array) if isinstance(array, StandIn) else array if array is None else np.asmatrix(array)


for _cls in plain.classes("csr", "csc", "coo", "dia", "bsr", "lil", "dok"):
    REGISTERED[_cls] = REGISTERED[TWINS[_cls]] = _flatten, _unflatten
REGISTERED[Matrix] = lambda x: ([x.A], None), _as_matrix
