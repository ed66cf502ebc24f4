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
    for name, count, most in (
        ("num_threads", num_threads, settings.MAX_THREADS),
        ("tape_bytes", tape_bytes, None),
    ):
        if count is not None:
            changes[name] = _positive(name, count, most)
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


def _positive(name: str, count: int, most: int | None) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(f"{name} must be an integer, not {count!r}")
    if not 1 <= count <= (most or count):
        raise ValueError(f"{name} must be {f'from 1 to {most}' if most else 'positive'}, not {count}")
    return count
