"""Taking Python values apart into a form and leaves, and putting them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...base.errors import ErrorCode, TransformError
from ...base.forms import Entries, Fields, Form, Items, Kind, Leaf, Registered, Static
from ...base.frozen import Frozen, is_label_array
from ...base.types import BOOL, COMPLEX128, DTYPES, FLOAT64, INT64, DType, Extent, Type
from ..policy.code import CONVERSIONS, WITH_TREES, per_class
from . import shells
from .boundaries import is_constant_class
from .ports import class_of
from .registry import load_for
from .shells import Shell
from .trace import refusal, thread
from .traced import StandIn

MAX_DEPTH = 100
REGISTERED: dict[type, tuple[Callable[[Any], tuple[Sequence[Any], Hashable]], Callable[..., Any]]] = {}

NodeType: TypeAlias = Items | Entries | Fields | Registered
Kept: TypeAlias = Callable[[Any], bool] | None

_TIPS = (Leaf, Static)
_DTYPES = {float: FLOAT64, complex: COMPLEX128, int: INT64, bool: BOOL}
_NUMBERS = {cls: Leaf(Kind.PYTHON, Type(dtype)) for cls, dtype in _DTYPES.items()}


def _unsupported(what: str, conversion: str) -> TransformError:
    return refusal(ErrorCode.UNSUPPORTED_TYPE, f"{what} is not supported", f"use {conversion}")


def supported(dtype: Any) -> DType:
    """The dtype in native byte order, if the IR has it."""
    if dtype in DTYPES:
        return dtype  # type: ignore[no-any-return]
    native: DType = np.dtype(dtype).newbyteorder("=")
    if native not in DTYPES:
        wide = "float32" if native == np.float16 else "complex128" if native.kind == "c" else "float64"
        raise _unsupported(f"the dtype {native}", f"x.astype(np.{wide})")
    return native


def leaf_of(x: Any) -> Leaf | None:
    """The form of a number or an array; None for anything else that is allowed."""
    cls = type(x)
    if cls in _NUMBERS:
        if cls is int and not -(2**63) <= x < 2**63:
            raise OverflowError(f"the Python int {x} does not fit in 64 bits")
        return _NUMBERS[cls]
    if cls is np.ndarray or cls is np.memmap:
        return Leaf(Kind.ARRAY, Type(supported(x.dtype), x.shape))
    if isinstance(x, StandIn):
        return Leaf(x.kind, x.ir_type)
    if isinstance(x, str | bytes | Enum | type) or x is None:
        return None
    if isinstance(x, np.generic):
        return Leaf(Kind.SCALAR, Type(supported(np.asarray(x).dtype)))
    for module, conversion in CONVERSIONS.items():
        if f"{cls.__module__}.".startswith(f"{module}."):
            raise _unsupported(f"the type {cls.__name__}", conversion)
    if isinstance(x, np.ndarray) or hasattr(cls, "__array__"):
        raise _unsupported(f"the type {cls.__name__}", "np.asarray(x)")
    if isinstance(x, float | complex):
        raise _unsupported(f"the type {cls.__name__}", "float(x)" if isinstance(x, float) else "complex(x)")
    return None


class Subclasses(Enum):
    """What `flatten` does with a subclass of tuple, list or dict, such as a defaultdict.

    Note [Subclasses]
    Such a class often holds settings, which may be of any type and may be needed as constants. So it is a
    tree where that works, and otherwise a static value like any other object: if a part of it is refused
    here, or if a function cannot be traced with its parts as run-time values.
    """

    TRY = auto()
    OPEN = auto()  # inside one that is being tried
    KEEP = auto()


class Pattern(NamedTuple):
    """Where the entries of a sparse matrix lie, or which labels those of a table have.

    Note [Patterns]
    A pattern is passed at run time, like any leaves, so a new one does not compile again. But it is no data:
    `gf.tree` does not show it or map over it, and a derivative has the pattern of its value.
    """

    rows: Any
    columns: Any
    note: str  # what else is known of it


class Outline:
    """The base of a context of ours that holds only labels, and may rule out a transform."""

    def labels(self) -> list[Label]:
        raise NotImplementedError

    def require_differentiable(self) -> None:
        """Refuse floats that are no leaves."""

    def require_mappable(self) -> None:
        """Refuse to be taken for a batch."""


def outlines(form: Form) -> list[Outline]:
    contexts = (part.context for _, part in parts_of(form) if isinstance(part, Registered))
    return [context for context in contexts if isinstance(context, Outline)]


def in_pattern(form: Form) -> list[bool]:
    """For each leaf, whether it is part of a `Pattern`."""
    if isinstance(form, Leaf | Static):
        return [False] * isinstance(form, Leaf)
    return [flag or is_pattern(form) for child in form.children for flag in in_pattern(child)]


def is_pattern(form: Form) -> bool:
    return type(form) is Items and form.cls is Pattern


def patterns(form: Form, leaves: Iterable[Any]) -> list[Any]:
    """Those of the leaves that are."""
    return list(compress(leaves, in_pattern(form)))


@per_class
def _load_trees(cls: type) -> None:
    if str(cls.__module__).startswith(WITH_TREES):
        load_for(cls)


def is_node(cls: type) -> bool:
    """Whether instances of a class are containers in a tree."""
    if is_constant_class(cls):
        return False
    _load_trees(cls)
    if cls in (tuple, list, dict) or cls in REGISTERED:
        return True
    is_container = issubclass(cls, (tuple, list, dict)) or hasattr(cls, "__dataclass_fields__")
    return is_container and shells.base_of(cls) is not None


def children(x: Any) -> Sequence[Any]:
    """What a container in a tree stores. For a registered class that may be more than its children."""
    cls: Any = type(x)
    if cls in (tuple, list, dict):
        return list(x.values() if cls is dict else x)
    return shells.take_apart(x)[0] if shells.base_of(cls) else list(shells.attributes(x).values())


def nodes(tree: Any) -> Iterator[Any]:
    """The containers in a tree, each once and before its children."""
    pending, seen = [tree], {}
    while pending:
        x = pending.pop()
        if type(x) not in _NUMBERS and id(x) not in seen and is_node(type(x)):
            seen[id(x)] = x
            yield x
            pending += reversed(children(x))


def flatten(
    x: Any, leaves: list[Any], subclasses: Subclasses = Subclasses.TRY, depth: int = 0, kept: Kept = None
) -> Form:
    """The form of a value. Its numbers and arrays are appended to `leaves`. What is `kept` is static."""
    cls: Any = type(x)
    if kept and kept(x):
        return Static(x)
    if depth > MAX_DEPTH:
        message = f"a tree is nested more than {MAX_DEPTH} deep, or contains itself"
        raise refusal(ErrorCode.LIMIT_EXCEEDED, message, "keep the leaves in a flatter container")

    def forms(parts: Any) -> tuple[Form, ...]:
        return tuple([flatten(part, leaves, subclasses, depth + 1, kept) for part in parts])

    if not is_node(cls):
        if is_label_array(x):
            return Registered(cls, _freeze, _thaw, Frozen(x), ())
        leaf = None if is_constant_class(cls) else leaf_of(x)
        if leaf is None:
            return Static(x)
        leaves.append(x)
        return leaf
    if cls in REGISTERED:
        parts, context = REGISTERED[cls][0](x)
        return Registered(class_of(x), *REGISTERED[cls], context, forms(parts))
    if cls is tuple or cls is list or (_is_named_tuple(cls) and not shells.instance_dict(x)):
        return Items(cls, forms(x if cls is list else tuple.__iter__(x)))
    if cls is dict:
        return Entries(tuple(map(_key, x)), forms(x.values()))
    is_record = shells.base_of(cls) is object
    if is_record and (names := _field_names(x)) is not None:
        return Fields(cls, names, forms(getattr(x, name) for name in names))
    if subclasses is Subclasses.OPEN or is_record or cls is OrderedDict:
        parts, shell = shells.take_apart(x)
        return Registered(cls, shells.take_apart, shells.put_together, shell, forms(parts))
    is_kept = subclasses is Subclasses.KEEP or hasattr(cls, "__del__")  # a copy would release what x holds
    return Static(x) if is_kept else _tried(x, leaves, depth, kept)


def _freeze(x: Any) -> tuple[Sequence[Any], Hashable]:
    return (), Frozen(x) if is_label_array(x) else None


def _thaw(contents: Frozen, _: Sequence[Any]) -> Any:
    return contents.thawed()


def frozen_in(form: Form) -> Frozen | None:
    """An array of strings or the like is a tree with no leaves, so its contents select the specialisation."""
    return form.context if isinstance(form, Registered) and type(form.context) is Frozen else None


def _tried(x: Any, leaves: list[Any], depth: int, kept: Kept) -> Form:
    """See Note [Subclasses]."""
    count, failure = len(leaves), thread.trace.failure if thread.trace else None
    try:
        return flatten(x, leaves, Subclasses.OPEN, depth, kept)
    except (TransformError, OverflowError):
        del leaves[count:]
        if thread.trace:
            thread.trace.failure = failure
        return Static(x)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _field_names(x: Any) -> tuple[str, ...] | None:
    """A dataclass's attributes, unless it has other slots, or a descriptor stands before its dict."""
    cls: Any = type(x)
    stored, fields = shells.instance_dict(x), [field.name for field in dataclasses.fields(x)]
    if shells.slots_of(cls).keys() - fields or not shells.managed_by(cls).isdisjoint(stored):
        return None
    declared = [name for name in fields if hasattr(x, name)]
    return tuple(dict.fromkeys(declared + [name for name in stored if not shells.is_left_out(cls, name)]))


_TUPLE_KEYS: dict[str, tuple[Any, ...]] = {}


def _key(key: Any) -> Static:
    """A tuple matches by identity, so equal tuples of strings and ints are made the same object."""
    if type(key) is tuple and all(type(part) in (str, int) for part in key):
        key = _TUPLE_KEYS.setdefault(repr(key), key)
    return Static(key)


def unflatten(form: Form, leaves: Iterator[Any]) -> Any:
    if isinstance(form, Leaf):
        return next(leaves)
    if isinstance(form, Static):
        return form.value
    parts = [unflatten(child, leaves) for child in form.children]
    if isinstance(form, Items):
        return parts if form.cls is list else tuple.__new__(form.cls, parts)
    if isinstance(form, Entries):
        return {key.value: part for key, part in zip(form.keys, parts)}
    if isinstance(form, Registered):
        return form.unflatten(form.context, parts)
    instance: Any = object.__new__(form.cls)
    for name, part in zip(form.names, parts):
        object.__setattr__(instance, name, part)
    return instance


class Label(NamedTuple):
    """What a child is known by: its key or position, or its name as an attribute."""

    key: Any
    is_attribute: bool = False

    def __str__(self) -> str:
        key = self.key.item() if isinstance(self.key, np.generic) else self.key
        return f".{key}" if self.is_attribute else f"[{key!r}]"


def shell_of(form: Form) -> Shell | None:
    """For a container that is rebuilt from what it stores, and not by functions that the user registered."""
    return form.context if isinstance(form, Registered) and type(form.context) is Shell else None


def labels(form: NodeType) -> list[Label]:
    if isinstance(form, Entries):
        return [Label(key.value) for key in form.keys]
    if isinstance(form, Fields):
        return [Label(name, True) for name in form.names]
    if isinstance(form, Registered) and isinstance(form.context, Outline):
        return form.context.labels()
    shell = shell_of(form)
    return shell_labels(shell or Shell(form.cls, range(len(form.children)), (), None, False))


def shell_labels(shell: Shell) -> list[Label]:
    fields = getattr(shell.cls, "_fields", ()) if issubclass(shell.cls, tuple) else ()
    is_named = len(fields) == len(shell.keys)
    items = [Label(name, True) for name in fields] if is_named else map(Label, shell.keys)
    return [*items, *(Label(name, True) for name in shell.names)]


def parts_of(form: Form, path: str = "") -> Iterator[tuple[str, Form]]:
    """The form and every form inside it, each with how Python would spell the way there."""
    yield path, form
    if not isinstance(form, Leaf | Static):
        for label, child in zip(labels(form), form.children):
            yield from parts_of(child, f"{path}{label}")


def tips(form: Form) -> list[Leaf | Static]:
    """The leaves and static values of a form, in order."""
    if isinstance(form, _TIPS):
        return [form]
    return [tip for child in form.children for tip in tips(child)]


def leaf_forms(form: Form) -> list[Leaf]:
    return [tip for tip in tips(form) if isinstance(tip, Leaf)]


def map_tips(form: Form, change: Callable[[Leaf | Static], Form]) -> Form:
    if isinstance(form, Leaf | Static):
        return change(form)
    return dataclasses.replace(form, children=tuple([map_tips(child, change) for child in form.children]))


def resized(form: Form, extents: Iterable[Extent]) -> Form:
    """The form with these extents for the axes of its leaves, in order."""
    rest = iter(extents)

    def change(tip: Leaf | Static) -> Form:
        if isinstance(tip, Static):
            return tip
        return Leaf(tip.kind, Type(tip.type.dtype, tuple([next(rest) for _ in tip.type.shape])))

    return map_tips(form, change)
