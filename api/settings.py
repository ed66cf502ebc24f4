"""`configure`, which overrides the GRADFUSE_* environment variables from Python."""

from __future__ import annotations

import os
from numbers import Integral

from .runtime import settings


def configure(
    *,
    num_threads: int | None = None,
    cache: bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    tape_bytes: int | None = None,
) -> None:
    """Change settings for the whole process, at any time. One that is left out stays as it is.

    `num_threads` is the most threads that a call of a `Jit` uses, the caller included. `cache` says whether
    compiled code is kept on disk, and `cache_dir` where. A loop whose gradient would save more than
    `tape_bytes` recomputes instead; that applies to functions traced from now on.
    """
    changes: dict[str, object] = {}
    if num_threads is not None:
        if isinstance(num_threads, bool) or not isinstance(num_threads, Integral):
            raise TypeError(f"num_threads must be an integer, not {num_threads!r}")
        if not 1 <= num_threads <= settings.MAX_THREADS:
            raise ValueError(f"num_threads must be from 1 to {settings.MAX_THREADS}, not {num_threads}")
        changes["num_threads"] = num_threads
    if tape_bytes is not None:
        if isinstance(tape_bytes, bool) or not isinstance(tape_bytes, Integral):
            raise TypeError(f"tape_bytes must be an integer, not {tape_bytes!r}")
        if tape_bytes < 1:
            raise ValueError(f"tape_bytes must be positive, not {tape_bytes}")
        changes["tape_bytes"] = tape_bytes
    if cache is not None:
        if not isinstance(cache, bool):
            raise TypeError(f"cache must be True or False, not {cache!r}")
        changes["cache"] = cache
    if cache_dir is not None:
        if not isinstance(cache_dir, str | os.PathLike):
            raise TypeError(f"cache_dir must be a path, not {cache_dir!r}")
        path = os.fsdecode(cache_dir)
        if not path or "\0" in path:
            raise ValueError(f"cache_dir must name a directory, not {cache_dir!r}")
        changes["cache_dir"] = os.path.abspath(os.path.expanduser(path))
    settings.change(changes)
