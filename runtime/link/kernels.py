"""Keeps lowered kernels in the disk cache, so that a second process skips the lowering as well as LLVM.

The key spells out all of a function that the lowering reads. What only the running kernel needs, such as the
entries of constants and the errors of checks, is taken from the function at hand, by position.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ... import base, ir, lowering
from ...base.types import Length, Type
from ...ir.draws import Draw
from ...ir.ops import Callback, Check, Rerun
from ...ir.program import Block, Const, Op, Stmt, Value, Var
from ...lowering.abi import Kernel, as_callback, buffer_types
from ...lowering.target import host
from .. import settings
from .cache import cached

_OPAQUE = (Check, Callback, Rerun)  # the lowering reads none of their parameters but the class
_PLAIN_FIELDS = (
    "llvm",
    "shared_bytes",
    "worker_bytes",
    "growing",
    "parallel",
    "long",
    "shared",
    "found_lengths",
)


class _Unspeakable(Exception):
    """The key would not tell another process all that the kernel depends on."""


def cached_kernel(function: Block, in_place: Mapping[int, int], lower: Callable[[], Kernel]) -> Kernel:
    """What `lower()` gives for this function."""
    if settings.cache_directory() is None:
        return lower()
    lowered = cache(lower)

    def build() -> bytes:
        kernel = lowered()
        _require_same_sources()
        return spelling.stored(kernel)

    try:
        spelling = _Spelling(function)
        identity = _compiler(), host(), sorted(in_place.items()), spelling.words
        _require_same_sources()
        stored = cached(identity, build)
    except (_Unspeakable, OSError):
        return lowered()
    return spelling.restored(json.loads(stored)) if stored and not lowered.cache_info().misses else lowered()


@cache
def _sources() -> list[str]:
    folders = [
        os.path.dirname(str(file)) for file in (base.__file__, ir.__file__, lowering.__file__, __file__)
    ]
    found = (os.path.join(at, name) for x in folders for at, _, names in os.walk(x) for name in names)
    return sorted(path for path in found if path.endswith(".py"))


@cache
def _compiler() -> tuple[str, ...]:
    texts = (Path(path).read_bytes() for path in _sources())
    return hashlib.sha256(b"\0".join(texts)).hexdigest(), np.__version__


def _require_same_sources() -> None:
    """Modules are imported at different times, so after an upgrade the files may not be what runs."""
    changes = (max(status.st_mtime, status.st_ctime) for status in map(os.stat, _sources()))
    if max(changes, default=math.inf) > base.IMPORTED_AT:
        raise _Unspeakable


class _Spelling:
    def __init__(self, function: Block) -> None:
        self.function, self.stmts = function, function.walk()
        self.numbers: dict[Value, int] = {}
        self.seen: dict[Op | Type, int] = {}
        self.words = self.block(function)

    def block(self, block: Block) -> Any:
        params = list(map(self.value, block.params))
        return params, list(map(self.stmt, block.stmts)), list(map(self.value, block.results))

    def stmt(self, stmt: Stmt) -> Any:
        parts = map(self.value, stmt.operands), map(self.block, stmt.regions), map(self.value, stmt.results)
        if isinstance(stmt.op, Draw):
            raise _Unspeakable
        is_opaque = isinstance(stmt.op, _OPAQUE)
        op = type(stmt.op).__name__ if is_opaque else self.once(stmt.op, self.op, stmt.is_static)
        return op, stmt.derived, *map(list, parts)

    def value(self, x: Value) -> Any:
        if x in self.numbers:
            return self.numbers[x]
        self.numbers[x] = len(self.numbers)
        fill = x.data.tobytes() if isinstance(x, Const) and x.is_uniform else None
        return type(x).__name__, self.once(x.type, self.plain, x.type.is_static), fill

    def once(self, x: Op | Type, spell: Callable[[Any], Any], is_static: bool) -> Any:
        """A number for one that has been spelled before. Equal lengths may differ in their bounds."""
        if not is_static:
            return "dynamic", spell(x)
        if (number := self.seen.get(x)) is not None:
            return number
        self.seen[x] = len(self.seen)
        return spell(x)

    def op(self, op: Op) -> Any:
        return type(op).__module__, type(op).__name__, self.plain(tuple(vars(op).items()))

    def plain(self, x: Any) -> Any:
        if x is None or type(x) in (int, str, bool):
            return x
        if isinstance(x, tuple):
            return [self.plain(item) for item in x]
        if isinstance(x, Length):
            return "length", self.value(x.value) if isinstance(x.value, Var) else x.value, x.most
        if isinstance(x, np.dtype):
            return x.str
        raise _Unspeakable

    @property
    def constants(self) -> list[Const]:
        return [x for x in self.numbers if isinstance(x, Const)]

    def stored(self, kernel: Kernel) -> bytes:
        """Nothing for a kernel that depends on what this process found in NumPy or SciPy."""
        places: dict[object, int] = {id(x.data): k for k, x in enumerate(self.constants)}
        for k, stmt in enumerate(self.stmts):
            places[stmt.results if isinstance(stmt.op, Rerun) else stmt] = k
        callbacks = [places.get(stmt, places.get(stmt.results)) for stmt in kernel.callbacks]
        if kernel.imports or None in callbacks:
            return b""
        fields = {name: getattr(kernel, name) for name in _PLAIN_FIELDS}
        checks, constants = (
            [places[stmt] for stmt in kernel.checks],
            [places[id(x)] for x in kernel.constants],
        )
        return json.dumps([fields, checks, callbacks, constants, list(kernel.in_place.items())]).encode()

    def restored(self, parts: list[Any]) -> Kernel:
        (fields, checks, callbacks, constants, in_place), known = parts, self.constants
        params, results = buffer_types(self.function)
        return Kernel(
            target=host(),
            params=params,
            results=results,
            constants=tuple(known[k].data for k in constants),
            imports={},
            checks=tuple(self.stmts[k] for k in checks),
            callbacks=tuple(as_callback(self.stmts[k]) for k in callbacks),
            in_place=dict(in_place),
            **fields,
        )
