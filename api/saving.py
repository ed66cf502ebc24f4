"""Trees in `.npz` files: written whole or not at all, and read without pickle.

See docs/reference/file-format.md. A change that an older reader would misread needs a new VERSION,
and older ones stay readable.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from enum import Enum
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from .base.errors import ErrorCode
from .base.forms import Form, Leaf, Registered, Static
from .base.types import Array, Type
from .files import replacing
from .tracing.core import shells
from .tracing.core.trace import refusal, thread
from .tracing.core.traced import plain
from .tracing.core.trees import NodeType, Outline, flatten, frozen_in, labels, parts_of, shell_of, unflatten

VERSION = 1
_MANIFEST = "gradfuse"
_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}

Tree = TypeVar("Tree")


class _Outline(NamedTuple):
    """A tree's parts, by their paths."""

    form: Form
    values: list[Any]
    leaves: dict[str, Leaf]
    static: dict[str, str]
    containers: dict[str, str]  # those that the paths of their children do not describe
    orders: dict[str, list[str]]  # of each OrderedDict's keys


class _Unreadable(Exception):
    """Why a file cannot be loaded."""


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Store a tree of arrays and numbers, such as parameters with their optimiser's state.

    The file gets exactly this name. If saving fails or is interrupted, an earlier file is left as it was.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/run.npz", {"step": 7, "w": np.ones(2)})
    ...     load(f"{folder}/run.npz", like={"step": 0, "w": np.zeros(2)})
    {'step': 7, 'w': array([1., 1.])}
    """
    _refuse_in_trace("save")
    outline = _outline(tree)
    manifest = {"version": VERSION, "leaves": list(outline.leaves), "static": outline.static}
    manifest |= {"containers": outline.containers, "orders": outline.orders}
    arrays: dict[str, Any] = {_MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
    for k, (x, leaf) in enumerate(zip(outline.values, outline.leaves.values())):
        arrays[f"leaf_{k}"] = np.asarray(x, leaf.type.dtype)
    with replacing(path) as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str], like: Tree, *, partial: bool = False) -> Tree:
    """The tree that `save` stored. `like` has its structure, shapes and dtypes, as a fresh model has.

    With `partial`, what `like` leaves out or has None for is not read.

    A file that is damaged, foreign, or holds another tree is a ValueError that names the cause.
    """
    _refuse_in_trace("load")
    outline = _outline(like)
    with open(path, "rb") as file:
        try:
            arrays, orders = _read(file, outline, partial)
        except _Unreadable as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error.__cause__
    form = _in_order(outline.form, "tree", orders)
    found = (
        plain(arrays[path], part.kind) for path, part in parts_of(form, "tree") if isinstance(part, Leaf)
    )
    tree: Tree = unflatten(form, found)
    return tree


def _refuse_in_trace(name: str) -> None:
    if thread.trace is not None:
        message = f"gf.{name} would run only while the function is traced"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "call it outside the transformed function")


def _outline(tree: Any) -> _Outline:
    values: list[Any] = []
    outline, seen = _Outline(flatten(tree, values), values, {}, {}, {}, {}), set()
    for path, part in parts_of(outline.form, "tree"):
        if path in seen:
            raise ValueError(f"two keys are both written {path}")
        seen.add(path)
        if isinstance(part, Leaf):
            outline.leaves[path] = part
        elif isinstance(part, Static):
            outline.static[path] = _describe(part.value, path)
        elif contents := frozen_in(part):
            message = f"{path} is an array of {contents.array.dtype}, which cannot be saved"
            raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, "use integer codes, or a list of strings")
        elif isinstance(part, Registered) and not shell_of(part):
            outline.containers[path] = f"a {part.cls.__name__} with the context {_spelled(part.context)}"
        elif not part.children:
            outline.containers[path] = "empty"
        elif len(keys := _keys(part)) > 1:
            outline.orders[path] = keys
    return outline


def _keys(form: NodeType) -> list[str]:
    """Those of an OrderedDict, as they are written in paths. No other dict's order is part of its value."""
    is_ordered = (shell := shell_of(form)) and issubclass(shell.cls, OrderedDict)
    return [str(label) for label in labels(form) if not label.is_attribute] if is_ordered else []


def _in_order(form: Form, path: str, orders: dict[str, list[str]]) -> Form:
    """The form with the keys of its OrderedDicts in the order in which they were saved."""
    if isinstance(form, Leaf | Static):
        return form
    children = [_in_order(child, f"{path}{step}", orders) for step, child in zip(labels(form), form.children)]
    keys, saved = _keys(form), orders.get(path, [])
    if keys != saved and set(keys) == set(saved):
        places = {key: k for k, key in enumerate(keys)}

        def ordered(parts: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(parts[places[key]] for key in saved)

        children[: len(keys)] = ordered(children)
        if isinstance(form, Registered) and (shell := shell_of(form)):
            form = replace(form, context=shell._replace(keys=ordered(shell.keys)))
    return replace(form, children=tuple(children))


def _name(x: Any) -> str | None:
    """What stands in the file for a value that is no number, so that `load` can compare it."""
    if isinstance(x, Enum):
        return f"{type(x).__name__}.{x.name}"
    if x is None or isinstance(x, str | bytes | np.dtype):
        return repr(x.item() if isinstance(x, np.generic) else x)
    if inspect.isfunction(x) or inspect.isbuiltin(x) or isinstance(x, type | np.ufunc):
        return str(x.__name__)
    return None


def _spelled(x: Any, within: tuple[int, ...] = ()) -> str:
    """A context as text that is the same in every process: by what it holds, and with no address in it."""
    if (name := "..." if id(x) in within else _name(x)) is not None:
        return name
    cls: Any = type(x)
    within = (*within, id(x))
    if isinstance(x, np.ndarray | np.generic):
        digest = hashlib.sha256(x.astype(x.dtype.newbyteorder("<")).tobytes()).hexdigest()[:16]
        is_short = x.size <= 8 or x.dtype == object
        return _spelled(x.tolist(), within) if is_short else f"array({x.shape}, sha256={digest})"
    if isinstance(x, Set):
        return f"{{{', '.join(sorted(_spelled(item, within) for item in x))}}}"
    if isinstance(x, Mapping):
        return f"{{{', '.join(f'{_spelled(k, within)}: {_spelled(v, within)}' for k, v in x.items())}}}"
    if isinstance(x, Outline):
        return repr(x)
    if not shells.base_of(cls) or cls.__module__.partition(".")[0] in ("logging", "pathlib"):
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(x))
    parts, shell = shells.take_apart(x)
    items, values = parts[: len(shell.keys)], parts[len(shell.keys) :]
    named = sorted(f"{name}={_spelled(part, within)}" for name, part in zip(shell.names, values))
    inside = ", ".join([*(_spelled(item, within) for item in items), *named])
    return f"{'' if cls in (tuple, list) else cls.__name__}({inside})"


def _describe(x: Any, path: str) -> str:
    if (name := _name(x)) is not None:
        return name
    hint = "use a dict, list, tuple or dataclass, or gf.tree.register"
    raise TypeError(f"{path} is a {type(x).__name__}, whose contents would not be saved: {hint}")


def _read(file: IO[bytes], outline: _Outline, partial: bool) -> tuple[dict[str, Array], dict[str, list[str]]]:
    """The arrays by path, and the order of each OrderedDict's keys."""
    start = file.read(2)
    if start != b"PK":
        raise _Unreadable("it is not an .npz file" if start else "it is empty")
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive)
            _compare(manifest, outline, partial)
            numbers = {path: k for k, path in enumerate(manifest["leaves"])}
            arrays = {
                path: _read_array(archive, f"leaf_{numbers[path]}.npy", path, leaf.type)
                for path, leaf in outline.leaves.items()
            }
            return arrays, {path: list(keys) for path, keys in manifest.get("orders", {}).items()}
    except Exception as error:  # damage surfaces from zipfile, zlib and NumPy's parser as many classes
        if isinstance(error, _Unreadable | MemoryError):
            raise
        raise _Unreadable(f"it is truncated or damaged ({error})") from error


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if f"{_MANIFEST}.npy" not in archive.namelist():
        raise _Unreadable("it was not written by gf.save, as it has no manifest; try np.load")
    with archive.open(f"{_MANIFEST}.npy") as member:
        manifest: dict[str, Any] = json.loads(np.lib.format.read_array(member, allow_pickle=False).tobytes())
    if manifest["version"] != VERSION:
        raise _Unreadable(f"it has format version {manifest['version']!r}, and this gradfuse reads {VERSION}")
    return manifest


def _compare(manifest: dict[str, Any], outline: _Outline, partial: bool) -> None:
    stored = dict.fromkeys(manifest["leaves"], "an array") | manifest["static"]
    wanted = dict.fromkeys(outline.leaves, "an array") | outline.static
    if partial:
        stored, wanted = _asked_for(stored, wanted, "None")
    if "containers" in manifest and stored == wanted:  # an older file has none
        stored, wanted = manifest["containers"], outline.containers
        stored, wanted = _asked_for(stored, wanted, "empty") if partial else (stored, wanted)
    differences = [
        f"{path} is {stored.get(path, 'missing')} in the file, but {wanted.get(path, 'missing')} in `like`"
        for path in wanted | stored
        if stored.get(path) != wanted.get(path)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise _Unreadable(f"it holds another tree: {'; '.join(differences[:3])}{more}")


def _asked_for(
    stored: dict[str, str], wanted: dict[str, str], blank: str
) -> tuple[dict[str, str], dict[str, str]]:
    wanted = {path: what for path, what in wanted.items() if what != blank}
    return {path: stored[path] for path in wanted if path in stored}, wanted


def _read_array(archive: zipfile.ZipFile, name: str, path: str, wanted: Type) -> Array:
    with archive.open(name) as member:
        shape, _, dtype = _HEADERS[np.lib.format.read_magic(member)](member)  # before anything is allocated
        if Type(dtype.newbyteorder("="), shape) != wanted:
            raise _Unreadable(
                f"{path} is {dtype} of shape {shape} in the file, but {_words(wanted)} in `like`"
            )
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is tested only at the member's end
            raise ValueError(f"{name} is longer than its array")
    return array.astype(wanted.dtype, order="C", copy=False)


def _words(type: Type) -> str:
    return f"{type.dtype} of shape {type.shape}"
