"""Trees in `.npz` files: written whole or not at all, and read without pickle.

The format is described in docs/training.md. A change to it needs a new VERSION, and older ones stay readable.
"""

from __future__ import annotations

import inspect
import json
import os
import secrets
import stat
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

import numpy as np

from .ir.errors import ErrorCode
from .ir.forms import Entries, Fields, Form, Leaf, Registered, Static
from .ir.types import Array, Type
from .tracing.trace import refusal, thread
from .tracing.traced import plain
from .tracing.trees import flatten, unflatten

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
    arrays: dict[str, Any] = {_MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
    for k, (x, leaf) in enumerate(zip(outline.values, outline.leaves.values())):
        arrays[f"leaf_{k}"] = np.asarray(x, leaf.type.dtype)
    with _replacing(Path(os.path.realpath(path))) as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str], like: Tree) -> Tree:
    """The tree that `save` stored. `like` has its structure, shapes and dtypes, as a fresh model has.

    A file that is damaged, foreign, or holds another tree is a ValueError that names the cause.
    """
    _refuse_in_trace("load")
    outline = _outline(like)
    with open(path, "rb") as file:
        try:
            arrays = _read(file, outline)
        except _Unreadable as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error.__cause__
    tree: Tree = unflatten(outline.form, map(plain, arrays, (leaf.kind for leaf in outline.leaves.values())))
    return tree


def _refuse_in_trace(name: str) -> None:
    if thread.trace is not None:
        message = f"gf.{name} would run only while the function is traced"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "call it outside the transformed function")


def _outline(tree: Any) -> _Outline:
    values: list[Any] = []
    outline = _Outline(flatten(tree, values), values, {}, {})
    for path, tip in _tips(outline.form, "tree"):
        if path in outline.leaves or path in outline.static:
            raise ValueError(f"two keys are both written {path}")
        if isinstance(tip, Leaf):
            outline.leaves[path] = tip
        else:
            outline.static[path] = _describe(tip.value, path)
    return outline


def _tips(form: Form, path: str) -> Iterator[tuple[str, Leaf | Static]]:
    if isinstance(form, Leaf | Static):
        yield path, form
        return
    if isinstance(form, Entries):
        steps = [f"[{_describe_key(key.value)}]" for key in form.keys]
    elif isinstance(form, Registered) and form.cls is OrderedDict:
        steps = [f"[{_describe_key(key)}]" for key in cast(tuple[Any, ...], form.context)]
    elif names := form.names if isinstance(form, Fields) else getattr(form.cls, "_fields", ()):
        steps = [f".{name}" for name in names]
    else:
        steps = [f"[{k}]" for k in range(len(form.children))]
    for step, child in zip(steps, form.children):
        yield from _tips(child, path + step)


def _describe_key(key: Any) -> str:
    return repr(key.item() if isinstance(key, np.generic) else key)


def _describe(x: Any, path: str) -> str:
    """What stands in the file for a value that is no number, so that `load` can compare it."""
    if isinstance(x, Enum):
        return f"{type(x).__name__}.{x.name}"
    if x is None or isinstance(x, str | bytes | np.dtype):
        return _describe_key(x)
    if inspect.isfunction(x) or inspect.isbuiltin(x) or isinstance(x, type | np.ufunc):
        return str(x.__name__)
    hint = "use a dict, list, tuple or dataclass, or gf.tree.register"
    raise TypeError(f"{path} is a {type(x).__name__}, whose contents would not be saved: {hint}")


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the target's place once all of it is on the disk."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {target}: there is no directory {target.parent}")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot save {target}: it exists, and is not a regular file")
    draft = target.with_name(f".gradfuse-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):  # there may be no earlier file, or no modes on this file system
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _read(file: IO[bytes], outline: _Outline) -> list[Array]:
    start = file.read(2)
    if start != b"PK":
        raise _Unreadable("it is not an .npz file" if start else "it is empty")
    try:
        with zipfile.ZipFile(file) as archive:
            paths, static = _read_manifest(archive)
            _compare(dict.fromkeys(paths, "an array") | static, outline)
            numbers = {path: k for k, path in enumerate(paths)}
            return [
                _read_array(archive, f"leaf_{numbers[path]}.npy", path, leaf.type)
                for path, leaf in outline.leaves.items()
            ]
    except Exception as error:  # damage surfaces from zipfile, zlib and NumPy's parser as many classes
        if isinstance(error, _Unreadable | MemoryError):
            raise
        raise _Unreadable(f"it is truncated or damaged ({error})") from error


def _read_manifest(archive: zipfile.ZipFile) -> tuple[list[str], dict[str, str]]:
    if f"{_MANIFEST}.npy" not in archive.namelist():
        raise _Unreadable("it was not written by gf.save, as it has no manifest; try np.load")
    with archive.open(f"{_MANIFEST}.npy") as member:
        manifest = json.loads(np.lib.format.read_array(member, allow_pickle=False).tobytes())
    if manifest["version"] != VERSION:
        raise _Unreadable(f"it has format version {manifest['version']!r}, and this gradfuse reads {VERSION}")
    return manifest["leaves"], manifest["static"]


def _compare(stored: dict[str, str], outline: _Outline) -> None:
    wanted = dict.fromkeys(outline.leaves, "an array") | outline.static
    differences = [
        f"{path} is {stored.get(path, 'missing')} in the file, but {wanted.get(path, 'missing')} in `like`"
        for path in wanted | stored
        if stored.get(path) != wanted.get(path)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise _Unreadable(f"it holds another tree: {'; '.join(differences[:3])}{more}")


def _read_array(archive: zipfile.ZipFile, name: str, path: str, wanted: Type) -> Array:
    with archive.open(name) as member:
        shape, _, dtype = _HEADERS[np.lib.format.read_magic(member)](member)  # before anything is allocated
        if (dtype.newbyteorder("="), shape) != wanted:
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
