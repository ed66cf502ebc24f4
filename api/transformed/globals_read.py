"""The globals that a trace read, named so that another process can compare its own."""

from __future__ import annotations

import hashlib
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import reduce
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import TransformError
from ..base.forms import Binding, Entries, Form, Input, Interface, Leaf, Members, Missing, Registered, Static
from ..base.guards import found_at, is_item_of, look_up
from ..base.types import Array
from ..tracing.capture.state.outside import own_dict
from ..tracing.core.trees import flatten, frozen_in
from ..tracing.policy.code import Code, code_in
from ..tracing.policy.objects import is_record


class Place(NamedTuple):
    module: str
    steps: tuple[tuple[Any, bool], ...]  # a key, and whether it is an item's and not an attribute's
    is_whole: bool  # or else the parts that were read have places of their own


def digests(interface: Interface) -> dict[Place, bytes]:
    steps, modules = defaultdict[int, list[tuple[Any, bool]]](list), dict[str, Any]()
    iterated = {id(guard.container) for guard in interface.guards if isinstance(guard, Members)}
    for read in (*interface.guards, *interface.inputs):
        if isinstance(read, Binding | Input) and type(read.key) in (str, int):
            owner = read.owner
            steps[id(owner)].append((read.key, read.item if isinstance(read, Binding) else is_item_of(owner)))
            if _is_users_namespace(owner):
                modules[owner["__name__"]] = owner

    known: dict[tuple[int, bool], tuple[Any, bytes]] = {}  # with the object, so that its id stays its own

    def below(module: str, path: tuple[Any, ...], x: Any, above: set[int]) -> Iterator[tuple[Place, bytes]]:
        is_open = isinstance(x, dict | type | FunctionType | ModuleType) or is_record(x)
        parts = steps[id(x)] if is_open and id(x) not in above else []
        if isinstance(x, type) and id(x) not in above:
            parts = [*parts, *((key, False) for key, _ in steps[id(own_dict(x))])]
        is_whole = not steps[id(x)] or not is_open or id(x) in iterated
        if (id(x), is_whole) not in known:
            known[id(x), is_whole] = x, _digest(x, is_whole)
        yield Place(module, path, is_whole), known[id(x), is_whole][1]
        for step in parts:
            yield from below(module, (*path, step), _step(x, step), above | {id(x)})

    return dict(found for name, x in modules.items() for found in below(name, (), x, set()))


def differing(theirs: Mapping[Place, bytes]) -> str | None:
    """The name of one that is not the same in this process."""
    for (module, steps, is_whole), digest in theirs.items():
        x = reduce(_step, steps, getattr(sys.modules.get(module), "__dict__", {}))
        if x is not Missing.MISSING and _digest(x, is_whole) != digest:  # a script may delete what it sent
            return ".".join([module, *(str(key) for key, _ in steps)])
    return None


def _is_users_namespace(x: Any) -> bool:
    is_namespace = type(x) is dict and "__builtins__" in x and "__name__" in x
    return is_namespace and code_in(str(x["__name__"]), x.get("__file__")) in (Code.USERS, Code.INSTALLED)


def _step(x: Any, step: tuple[Any, bool]) -> Any:
    return found_at(x, step[0]) if step[1] else look_up(x, step[0], False)


def _digest(x: Any, is_whole: bool = True) -> bytes:
    if label := _label(x):
        return hashlib.sha256(label.encode()).digest()
    digest, leaves = hashlib.sha256(), list[Any]()
    with suppress(TransformError):  # of a type that no trace computes with
        form = flatten(x if is_whole else None, leaves, kept=lambda part: bool(_label(part)))
        digest.update(repr([_labels(form), list(map(np.shape, leaves))]).encode())
        for leaf in leaves:
            digest.update(np.asarray(leaf).tobytes())
    return digest.digest()


def _labels(form: Form) -> Any:
    """Of all in a tree but its leaves."""
    if isinstance(form, Leaf | Static):
        return _label(form.value) if isinstance(form, Static) else None
    if frozen := frozen_in(form):
        array = frozen.array
        return array.dtype, array.shape, array.tolist() if array.dtype.hasobject else _fields(array)
    keys = [_digest(key.value) for key in form.keys] if isinstance(form, Entries) else ()
    context = _digest(form.context) if isinstance(form, Registered) else None
    return keys, getattr(form, "names", ()), context, list(map(_labels, form.children))


def _fields(array: Array) -> Any:
    """Without the padding between them."""
    return [_fields(array[name]) for name in array.dtype.names] if array.dtype.names else array.tobytes()


def _label(x: Any) -> str:
    """What can be said of a constant in words that do not depend on the process."""
    if isinstance(x, set | frozenset):
        return repr(sorted(map(_digest, x)))
    if isinstance(x, tuple) or is_record(x):  # trees, whose parts have labels of their own
        return ""
    if callable(x):
        return str(getattr(x, "__name__", ""))
    if isinstance(x, Enum | slice | None):
        return repr(x)
    # Such as a date or a path. What Python shows in angle brackets, such as code, may have an address in it.
    is_value = isinstance(x, Hashable) and type(x).__eq__ is not object.__eq__
    return text if is_value and not (text := repr(x)).startswith("<") else ""
