"""How Python values correspond to a function's parameters and results.

The tracer writes these descriptions; the runtime turns them into the native entry's checks.
Forms are hashable, and equal forms of the arguments select the same specialisation.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .frozen import Frozen
from .types import Array, Length, Type


class Kind(Enum):
    ARRAY = auto()  # an ndarray, of rank 0 too
    SCALAR = auto()  # a NumPy scalar
    PYTHON = auto()  # a float, complex, int or bool, held as f64, c128, i64 or bool


def ceiling(size: int) -> int:
    """Code for an argument's run-time length is tuned to its order of magnitude: up to this power of 8."""
    return 1 << -(-(size - 1).bit_length() // 3) * 3


def least(length: Length) -> int:
    """The least size with the ceiling of this one."""
    return length.most // 8 + 1


@dataclass(frozen=True)
class Leaf:
    """One IR value."""

    kind: Kind
    type: Type


@dataclass(frozen=True)
class Pinned(Leaf):
    """An array that the trace took for a constant. It is still a parameter, as it may be written."""

    contents: Frozen


@dataclass(frozen=True, eq=False)
class Static:
    """A value that the trace depends on: matched by `key`, and returned as it is."""

    value: Any

    @property
    def key(self) -> object:
        """Strings and numbers match by type and exact value, all else by identity."""
        value = self.value
        if type(value) in (str, bytes, int):
            return type(value), value
        if type(value) in (float, complex) or issubclass(type(value), np.number):
            return type(value), np.asarray(value).dtype.str, np.asarray(value).tobytes()  # with a time's unit
        if type(value) is MethodType:  # a new object each time it is looked up
            return id(value.__self__), id(value.__func__)
        return id(value)

    def matches(self, x: Any) -> bool:
        return x is self.value or Static(x) == self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Items:
    """Exactly a tuple, a list or a named tuple class."""

    cls: type
    children: tuple[Form, ...]


@dataclass(frozen=True)
class Entries:
    """Exactly a dict, with these keys in this order."""

    keys: tuple[Static, ...]
    children: tuple[Form, ...]


@dataclass(frozen=True)
class Fields:
    """Exactly this dataclass, with these attributes. Rebuilt without running `__init__`."""

    cls: type
    names: tuple[str, ...]
    children: tuple[Form, ...]


@dataclass(frozen=True)
class Registered:
    """Exactly this class, taken apart and rebuilt by Python functions."""

    cls: type
    flatten: Callable[[Any], tuple[Sequence[Any], Hashable]]  # gives (children, context)
    unflatten: Callable[[Any, Sequence[Any]], Any]  # takes (context, children)
    context: Hashable
    children: tuple[Form, ...]
    key: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", context_key(self.context))


def context_key(context: Hashable) -> Hashable:
    """Contexts match by ==, except that 1, 1.0 and True would each give another program."""
    if isinstance(context, tuple):
        return type(context), tuple(map(context_key, context))
    return (
        Static(context)
        if isinstance(context, int | float | complex | np.number)
        else (type(context), context)
    )


Form: TypeAlias = Leaf | Static | Items | Entries | Fields | Registered


class Missing(Enum):
    """What a guard sees where the name, key or cell content does not exist."""

    MISSING = auto()


@dataclass(frozen=True, eq=False)
class Binding:
    """Guard: `getattr(owner, key)`, or with `item` `owner[key]`, still matches `expected`.

    A global is an item of the module's dict, and a closure variable a cell's `cell_contents`.
    """

    owner: Any
    key: Any
    item: bool
    expected: Static
    part_of: Any = None  # the table that has changed if this fails


@dataclass(frozen=True, eq=False)
class Contents:
    """Guard: an array still has the snapshot's dtype, shape and bytes."""

    array: Array
    snapshot: Array
    part_of: Any = None  # as for a Binding

    @staticmethod
    def of(array: Array, part_of: Any = None) -> Contents:
        if array.dtype.names and not array.dtype.hasobject:  # a copy leaves out the padding between fields
            return Contents(array, np.ndarray(array.shape, array.dtype, np.ndarray.tobytes(array)), part_of)
        return Contents(array, np.array(array, order="C"), part_of)


@dataclass(frozen=True, eq=False)
class Members:
    """Guard: a list, set or dict still holds these, in order (for a dict: key, value, key, ...)."""

    container: Any
    expected: tuple[Static, ...]


Guard: TypeAlias = Binding | Contents | Members


class Part(Enum):
    """What an input may read of its owner, besides an item or an attribute."""

    WHOLE = auto()
    LENGTH = auto()


@dataclass(frozen=True, eq=False)
class Input:
    """Outside state that each call fetches, and takes apart as it does an argument. See Note [Inputs]."""

    owner: Any
    key: Any  # of an item if the owner is a container, and otherwise of an attribute
    form: Form


class Opening(NamedTuple):
    """What a call does first if its effects need the caller's own objects. See Note [Homes]."""

    open: Callable[
        [tuple[Any, ...]], Any
    ]  # from these arrays and then the arguments, to a frame that it keeps
    arrays: tuple[int, ...]  # by the numbers of their parameters
    patched: tuple[int, ...]  # those that effects write to, so that the function must read a copy


@dataclass(frozen=True, eq=False)
class Interface:
    """The Python side of one specialisation.

    The function's parameters are the leaves of `arguments` and then of `inputs`. Its results are the
    leaves of `result`, followed by the new contents of each parameter listed in `written`.
    """

    arguments: tuple[Form, ...]  # the positional ones, then those passed by keyword
    keywords: tuple[str, ...]
    result: Form
    written: tuple[int, ...] = ()
    guards: tuple[Guard, ...] = ()
    inputs: tuple[Input, ...] = ()
    repeats: tuple[tuple[int, int], ...] = ()  # pairs of parameters that must be one array
    changed: tuple[Any, ...] = ()  # the objects that it writes to, which no tree may hold as a node
    opening: Opening | None = None
