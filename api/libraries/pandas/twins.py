"""The classes that stand for pandas' own. Tracing follows their members, which only hand on their calls."""

from __future__ import annotations

from typing import Any, ClassVar

import pandas as pd
from pandas.core.resample import DatetimeIndexResampler

from ...tracing.core.ports import ports
from .calls import (
    as_ndarray,
    attribute,
    known_table,
    make,
    perform,
    set_attribute,
    shares_memory,
    twin_for,
)
from .functions import call_with_tables
from .groups import GROUPINGS
from .indexing import INDEXERS
from .iteration import Rows
from .loops import packed
from .tables import ON_A_COPY, Helper, Table
from .windows import WINDOWS

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor divmod"
_OTHERS = "eq ne lt le gt ge neg pos abs invert round bool len iter contains getitem delitem copy deepcopy"
_AUGMENTED = [f"__i{name}__" for name in _BINARY.split()]
_SPECIAL = [f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")]
_SPECIAL += [f"__{name}__" for name in (*_OTHERS.split(), "float", "int")]


def _member(name: str) -> Any:
    def member(self: Any, /, *args: Any) -> Any:
        return perform(name, self, *args)

    member.__name__ = name
    return member


class _Pandas:
    _takes_tables = True

    @classmethod
    def of(cls, plain: Any) -> Any:
        return twin_for(plain)

    def __getattr__(self, name: str) -> Any:
        return attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(self, name, packed(value))

    def _given_to(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_with_tables(function, *args, **kwargs)


class _Table(_Pandas, Table):
    _changing: ClassVar[tuple[str, ...]] = ("__setitem__", "__setattr__", "insert", "update", *_AUGMENTED)
    _advice = ON_A_COPY
    _with_arrays = staticmethod(call_with_tables)
    _as_array, _if_known = as_ndarray, known_table
    _shares_memory = staticmethod(shares_memory)
    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def _instead_of(cls, plain: Any) -> Any:
        return twin_for(plain, True)

    @classmethod
    def _joined(cls, plain: Any) -> Any:
        return twin_for(plain)

    def __setitem__(self, key: Any, value: Any) -> None:
        perform("__setitem__", self, key, packed(value))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return as_ndarray(self, dtype).__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return call_with_tables(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __repr__(self) -> str:
        return f"<traced {self.__class__.__name__}>"


class Series(_Table, of=[pd.Series]):
    _original = pd.Series
    _item = _member("_item")


class DataFrame(_Table, of=[pd.DataFrame]):
    _original = pd.DataFrame


class Indexer(_Pandas, Helper, of=INDEXERS.values()):
    _is_handle = True
    __getitem__ = _member("__getitem__")

    def __setitem__(self, key: Any, value: Any) -> None:
        perform("__setitem__", self, key, packed(value))


class Grouping(_Pandas, Helper, of=[*GROUPINGS, *WINDOWS, DatetimeIndexResampler]):
    __getitem__, __iter__, __len__ = map(_member, ("__getitem__", "__iter__", "__len__"))


class Listing(Helper, of=[Rows]):
    _item, __iter__, __len__, __next__ = map(_member, ("_item", "__iter__", "__len__", "__next__"))


for _cls in (Series, DataFrame):
    for _name in _SPECIAL:
        if hasattr(_cls._original, _name):
            setattr(_cls, _name, _member(_name))


@ports(pd.Series)
def _series(
    data: Any = None, index: Any = None, dtype: Any = None, name: Any = None, copy: Any = None
) -> Any:
    return make(pd.Series, packed(data), index=index, dtype=dtype, name=name, copy=copy)


@ports(pd.DataFrame)
def _frame(
    data: Any = None, index: Any = None, columns: Any = None, dtype: Any = None, copy: Any = None
) -> Any:
    return make(pd.DataFrame, packed(data), index=index, columns=columns, dtype=dtype, copy=copy)


@ports(pd.isna)
def _isna(obj: Any) -> Any:
    return obj != obj


@ports(pd.notna)
def _notna(obj: Any) -> Any:
    return obj == obj
