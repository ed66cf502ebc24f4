"""The globals that a trace read, named so that another process can compare its own."""

from __future__ import annotations

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from ..base.errors import TransformError
from ..base.forms import Binding, Input, Interface, Members, Missing, Static
from ..base.guards import found_at
from ..tracing.capture.state.outside import own_dict
from ..tracing.core.trees import tips
from ..tracing.policy.code import is_users_module
from ..tree import flattened

Path = tuple[Any, ...]  # the name of a module, and then attributes and keys


def digests(interface: Interface) -> dict[Path, bytes]:
    keys, modules = defaultdict[int, list[Any]](list), dict[int, Any]()
    whole = {id(guard.container) for guard in interface.guards if isinstance(guard, Members)}
    for read in (*interface.guards, *interface.inputs):
        if isinstance(read, Binding | Input) and type(read.key) in (str, int):
            keys[id(read.owner)].append(read.key)
            if type(read.owner) is dict and "__builtins__" in read.owner:
                modules[id(read.owner)] = read.owner

    def below(path: Path, x: Any, above: frozenset[int]) -> Iterator[tuple[Path, bytes]]:
        parts = [*keys[id(x)], *(keys[id(own_dict(x))] if isinstance(x, type) else ())]
        if not parts or id(x) in whole:
            yield path, _digest(x)
        for key in parts if id(x) not in above else ():
            yield from below((*path, key), found_at(x, key), above | {id(x)})

    return dict(found for x in modules.values() for found in below((x.get("__name__"),), x, frozenset()))


def differing(theirs: Mapping[Path, bytes]) -> str | None:
    """The name of one that is not the same in this process."""
    for (name, *keys), digest in theirs.items():
        if (module := sys.modules.get(name)) and is_users_module(module):
            x: Any = reduce(found_at, keys, vars(module))
            if x is not Missing.MISSING and _digest(x) != digest:  # a script may have deleted what it sent
                return ".".join(map(str, (name, *keys)))
    return None


def _digest(x: Any) -> bytes:
    """Of its numbers and strings."""
    digest = hashlib.sha256()
    with suppress(TransformError, OverflowError):  # of a type that no trace computes with
        form, leaves = flattened(x)
        statics = [tip.value for tip in tips(form) if isinstance(tip, Static)]
        texts = [value for value in statics if value is None or isinstance(value, str | bytes)]
        digest.update(repr([texts, list(map(np.shape, leaves))]).encode())
        for leaf in leaves:
            digest.update(np.asarray(leaf).tobytes())
    return digest.digest()
