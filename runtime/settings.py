"""The settings in force: what `gf.configure` chose, else what the environment says, else a default."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .cpython import c_library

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
    return min(count, _performance_cores() if sys.platform == "darwin" else _quota())


@cache
def _performance_cores() -> int:
    """A chunk on one of a Mac's efficiency cores would keep the others waiting."""
    count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    c_library().sysctlbyname(
        b"hw.perflevel0.logicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t()
    )
    return count.value or sys.maxsize


@cache
def _quota(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """A process may see every CPU, yet its control group or one above be given the time of only a few."""
    groups, least = {Path()}, sys.maxsize
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in own.read_text().splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                groups.update([Path(path.lstrip("/")), *Path(path.lstrip("/")).parents])
    for group in groups:
        for folder, names in ((root, ["cpu.max"]), (root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
            with suppress(OSError, ValueError):  # no such controller, or its quota is "max"
                quota, period = (
                    int(x) for name in names for x in (folder / group / name).read_text().split()
                )
                least = min(least, math.ceil(quota / period)) if quota > 0 and period > 0 else least
    return least
