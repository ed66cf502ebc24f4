"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the path's place once all of it is on the disk."""
    target = Path(os.path.realpath(path))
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
        try:
            os.replace(draft, target)
        except PermissionError as error:
            why = "it is read-only or, on Windows, still open, as np.load keeps it until `close`"
            raise PermissionError(f"cannot save {target}: {why}. It has not changed") from error
    finally:
        draft.unlink(missing_ok=True)
