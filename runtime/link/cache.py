"""The disk cache of object code. Whatever goes wrong here only costs a compile.

An entry is the file `<key>.gfo`: the SHA-256 of the key and the code, then the code. It appears by an
atomic rename. Its contents will be executed, so it is read only if nobody else could have written it.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .. import settings

MAX_BYTES = 256 * 2**20
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_TRIMS_PER_FILL = 32
_CHECKSUM_BYTES = 32
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.(gfo|[0-9a-f]{16}\.part)")


def cached(identity: Sequence[object], build: Callable[[], bytes]) -> bytes:
    """What `build()` gives. `identity` must hold everything that this depends on."""
    directory = settings.cache_directory()
    if directory is None or not _prepare(directory):
        return build()
    key = hashlib.sha256(ascii(identity).encode()).hexdigest()
    path = directory / f"{key}.gfo"
    code = _read(path)
    if code is None:
        code = build()
        with suppress(OSError):
            _write(path, code)
            # Listing a full cache takes longer than a compile, so a write does it with a chance in
            # proportion to its size. The key is the dice, which processes need not coordinate.
            if int(key[:8], 16) / 16**8 < _TRIMS_PER_FILL * (len(code) + _BLOCK_BYTES) / MAX_BYTES:
                _trim(directory)
    return code


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _prepare(directory: Path) -> bool:
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        return _is_private(directory.stat())
    except OSError:
        return False


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        # Not blocking, lest a pipe of this name hang us.
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))
        ) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MAX_BYTES):
                return None
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    part = path.with_suffix(f".{os.urandom(8).hex()}.part")
    try:
        with open(part, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, code) + code)
        os.replace(part, path)
    finally:
        part.unlink(missing_ok=True)


def _trim(directory: Path) -> None:
    """Delete the least recently used of our own files, leaving room for the writes until the next trim."""
    files = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(directory)):
        with suppress(OSError):  # another process may be trimming too
            status = (directory / name).lstat()
            files.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, name))
    room = MAX_BYTES // 2
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                (directory / name).unlink()
