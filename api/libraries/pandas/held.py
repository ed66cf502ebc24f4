"""What only pandas can hold: labels, and columns of strings, dates, categories and the like.

Note [Tokens]
Each such part of an argument is passed as a Python int, its *token*, which is a hash of its contents. Like
any Python number, that is specialised on only if tracing needs it. So a batch with other row labels runs the
same code unless the function looks at them, and a result gets its labels by handing the token back.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode
from ...base.types import DTYPES
from ...tracing.core.known import once
from ...tracing.core.operands import value_of
from ...tracing.core.sizes import expect, may_expect
from ...tracing.core.trace import current, refusal
from ...tracing.core.traced import Traced
from ...tracing.policy.objects import Holds, holds
from ...tracing.policy.sealed import fingerprint

_SHOWN_WHOLE = ("builtins", "numpy", "pandas", "datetime", "decimal", "fractions")  # by their values' `repr`
_SCALARS = (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval, type(pd.NaT), type(pd.NA))
_BY_TOKEN: weakref.WeakValueDictionary[int, Held] = weakref.WeakValueDictionary()
_SEEN: dict[int, tuple[Any, list[Held], Any, Any]] = {}  # by the id of an index or an array


class Held:
    """An index or a column. One that is made from another has an `origin`, and is made only if it is needed.

    `numbers` names the dtype if it holds numbers, as a nullable column does.
    """

    mutable: Sequence[Any] = ()  # the objects in it that may change
    is_blank = False  # it holds only None, as the gradient of a column of integers does

    def __init__(self, make: Callable[[], Any], size: Any, numbers: str = "", token: Any = None) -> None:
        self.get, self.size, self.numbers, self._token = make, size, numbers, token
        self.origin: tuple[Held, Hashable] | None = None

    @property
    def token(self) -> Any:
        if self._token is None:
            self._kept = held(self.get())
            self._token = self._kept.token
        return self._token

    def derived(self, make: Callable[[Any], Any], size: Any, how: Hashable) -> Held:
        """Two that are derived in the same way from equal ones are equal."""
        result = Held(lambda: make(self.get()), size, self.numbers)
        result.origin = self, how
        return result


class Known(Held):
    def __init__(self, values: Any, token: int) -> None:
        super().__init__(self._checked, len(values), _numbers_in(values), token)
        self.values, cells = values, values if values.dtype == object else ()
        classes = set(map(type, cells))
        self.is_blank = classes == {type(None)}
        self.mutable = [] if all(map(_is_scalar, classes)) else [x for x in cells if not _is_fixed(x)]

    def _checked(self) -> Any:
        for x in self.mutable[:1]:
            message = f"a column or an index holds a {type(x).__name__}, which may change unnoticed"
            raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, "use strings, or a column for each number")
        return self.fresh()

    def fresh(self) -> Any:
        return self.values.view() if isinstance(self.values, pd.Index) else self.values.copy()


def _is_scalar(cls: type) -> bool:
    return holds(cls) is Holds.NOTHING or cls in _SCALARS


def _is_fixed(x: Any) -> bool:
    return all(map(_is_fixed, x)) if type(x) is tuple else _is_scalar(type(x))


def _numbers_in(values: Any) -> str:
    if isinstance(values, pd.Index):
        return ""
    if values.dtype == object:
        kind = pd.api.types.infer_dtype(values, skipna=True)
        is_numeric = kind in ("floating", "integer", "mixed-integer-float", "complex", "boolean")
        return "object" * (is_numeric and not pd.isna(values).all())
    return str(values.dtype) * (values.dtype.kind in "biufc")


def is_numeric(values: Any) -> bool:
    """Whether compiled code can take the array of a column."""
    return isinstance(values, np.ndarray) and (
        values.dtype in DTYPES or values.dtype.newbyteorder() in DTYPES
    )


def state_of(x: Any) -> Any:
    """Something that is quick to make, and equal for as long as an index or an array is unchanged."""
    cls = type(x)
    if cls is np.ndarray:
        return x.dtype, x.shape, x.tobytes()
    if cls is pd.RangeIndex:
        return x._range, x._name
    if cls is pd.MultiIndex:
        return list(x.names), [*map(state_of, x._levels)], [codes.tobytes() for codes in x._codes]
    if isinstance(x, pd.Index):
        return x._name, state_of(x._data)
    if hasattr(x, "_pa_array"):  # which is immutable
        return (x._pa_array,)
    if cls is pd.Categorical:
        return x._ndarray.tobytes(), x.ordered, state_of(x.categories)
    if hasattr(x, "_ndarray"):
        return x.dtype, getattr(x, "_freq", None), x._ndarray.tobytes()
    return (x._data.tobytes(), x._mask.tobytes()) if hasattr(x, "_mask") else fingerprint(x)


def _spelled(x: Any) -> bytes:
    """All that an index or an array holds, alike in every process."""
    if type(x) is pd.RangeIndex:
        return repr(state_of(x)).encode()
    if isinstance(x, pd.MultiIndex):
        return b"".join([*map(_spelled, x.levels), *map(_spelled, map(np.asarray, x.codes))])
    head = f"{type(x).__name__} {x.dtype} {len(x)} {getattr(x, '_freq', '')};".encode()
    if isinstance(x, pd.Index):
        return head + repr(x.name).encode() + _spelled(x._data)
    if isinstance(x, pd.Categorical):
        return head + bytes([x.ordered]) + _spelled(x.codes) + _spelled(x.categories)
    if isinstance(array := getattr(x, "_ndarray", x), np.ndarray) and array.dtype != object:
        return head + array.tobytes()
    cells = x.tolist()
    if not all(_is_scalar(cls) and cls.__module__.startswith(_SHOWN_WHOLE) for cls in set(map(type, cells))):
        cells = [*map(_cell, cells)]
    return head + repr(cells).encode(errors="backslashreplace")


def _cell(x: Any) -> Any:
    if type(x) is tuple:
        return tuple(map(_cell, x))
    return x if _is_scalar(type(x)) and type(x).__module__.startswith(_SHOWN_WHOLE) else [id(x)]


def _interned(values: Any) -> Held:
    token = int.from_bytes(hashlib.sha256(_spelled(values)).digest()[:8]) >> 1
    return _BY_TOKEN.get(token) or _BY_TOKEN.setdefault(token, Known(values, token))


def each_held(x: Any) -> list[Held]:
    """For an index or a column, or for each column of a block. Equal contents give the same object."""
    state, seen = state_of(x), _SEEN.get(number := id(x))
    if seen is None or seen[0] != state:
        copy = x.copy(deep=True) if isinstance(x, pd.Index) else x.copy()  # its objects keep their addresses
        found = [_interned(copy[k]) for k in range(len(x))] if x.ndim == 2 else [_interned(copy)]
        seen = _SEEN[number] = state, found, copy, weakref.ref(x, lambda _, pop=_SEEN.pop: pop(number, None))  # type: ignore[misc]
    return seen[1]


def held(x: Any) -> Held:
    return each_held(x)[0]


def named_by(token: Any) -> Known:
    if (found := _BY_TOKEN.get(int(token))) is None:
        raise ValueError("the labels of a Series or a DataFrame are not those that it was made with")
    return found  # type: ignore[return-value]


def passed(token: Any, size: Any, numbers: str = "") -> Held:
    """What a token stands for. See Note [Tokens]."""
    if not isinstance(token, Traced):
        return named_by(token)

    def get() -> Any:
        if (value := token.known()) is None:
            message = "the labels or the strings of this table depend on traced values"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "give it the same ones on every path")
        return named_by(value).get()

    return once(("held", token.read()), lambda: Held(get, size, numbers, token))


def are_same(a: Held, b: Held) -> bool:
    """Whether two indexes are equal. If their tokens are in this call, that is expected of later calls."""
    if a is b or (
        a.origin and b.origin and a.origin[1] == b.origin[1] and are_same(a.origin[0], b.origin[0])
    ):
        return True
    trace, tokens = current(), (a._token, b._token)
    first, second = (trace.numbers.get(x.read()) if isinstance(x, Traced) else x for x in tokens)
    if first is not None and first == second and Traced in map(type, tokens) and may_expect():
        once(("same", a, b), lambda: expect(value_of(a.token != b.token)))
        return True
    return bool(a.get().equals(b.get()))
