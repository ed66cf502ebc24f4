"""Keeps Python's cycle collector from sweeping the whole heap in the middle of a compilation.

A compilation makes many objects that live just long enough to be counted as old. That sets off a full
collection, which takes longer than a small compilation once SciPy or pandas is loaded.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG = 100_003  # objects between collections, which also bounds the garbage that waits


@contextmanager
def few_collections() -> Iterator[None]:
    """Only whoever raised the threshold lowers it, and only if nobody has set another since."""
    usual = gc.get_threshold()[0]
    if raises := 0 < usual < _YOUNG:
        gc.set_threshold(_YOUNG)
    try:
        yield
    finally:
        if raises and gc.get_threshold()[0] == _YOUNG:
            gc.set_threshold(usual)


@contextmanager
def no_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
