"""The settings in force: what `gf.configure` chose, else what the environment says, else a default."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

MAX_THREADS = 1024
_SWITCH = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}

chosen: dict[str, Any] = {}  # by the keywords of `gf.configure`, which has checked the values
on_change: list[Callable[[], None]] = []


def change(changes: Mapping[str, Any]) -> None:
    chosen.update(changes)
    for follow in on_change:
        follow()


def num_threads() -> int:
    if "num_threads" in chosen:
        return int(chosen["num_threads"])
    if text := os.environ.get("GRADFUSE_NUM_THREADS", "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(f"GRADFUSE_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {text!r}")
        return int(text)
    # This one may list nested levels, and is not ours to complain about.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(text) if text.isdecimal() and int(text) else usable_cpus(), MAX_THREADS)


def tape_bytes() -> int:
    if "tape_bytes" in chosen:
        return int(chosen["tape_bytes"])
    text = os.environ.get("GRADFUSE_TAPE_BYTES", "").strip() or str(2**30)
    if not (text.isdecimal() and int(text)):
        raise ValueError(f"GRADFUSE_TAPE_BYTES must be a positive integer, not {text!r}")
    return int(text)


def cache_directory() -> Path | None:
    """Where object code is kept, or None if it is not."""
    if not (chosen["cache"] if "cache" in chosen else _switch("GRADFUSE_CACHE")):
        return None
    if directory := chosen.get("cache_dir") or os.environ.get("GRADFUSE_CACHE_DIR"):
        return Path(os.path.expanduser(directory))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual))
    return root / "gradfuse" if root.is_absolute() else None


def _switch(name: str) -> bool:
    text = os.environ.get(name, "").strip() or "1"
    if text.lower() not in _SWITCH:
        raise ValueError(f"{name} must be 0 or 1, not {text!r}")
    return _SWITCH[text.lower()]


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, _container_quota())


@cache
def _container_quota(root: Path = Path("/sys/fs/cgroup")) -> int:
    """A container may see every CPU of its host, yet be given the time of only a few."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in (root / name).read_text().split())
        except (OSError, ValueError):  # no such controller, or its quota is "max"
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return sys.maxsize
