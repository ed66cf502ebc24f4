"""What must reach every transformed function that is alive: a change of a rule, and a fork."""

from __future__ import annotations

import os
import threading
from typing import Any
from weakref import WeakValueDictionary

from ..base.detours import Detour, detours
from ..tracing.core.trace import thread

LIVING: WeakValueDictionary[int, Any] = WeakValueDictionary()  # each `Transformed`, by its id


def _living() -> list[Any]:
    """Safe while other threads make functions, unlike iterating."""
    return [function for reference in LIVING.valuerefs() if (function := reference()) is not None]


def forget_all() -> None:
    """Drop every specialisation, as a derivative rule that any of them may have used has changed.

    It takes no lock: the caller may be tracing, and hold one that another such caller waits for.
    """
    for function in _living():
        for specialisation in function._cache.kept():
            function._forget(specialisation)


def _unlock_after_fork() -> None:
    """A thread that was compiling stayed with the parent, and would hold its function's lock for ever."""
    for function in _living():
        function._cache.lock = threading.RLock()
    detours[:] = [x for x in detours if x is not Detour.TRACING] + [Detour.TRACING] * bool(thread.trace)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)
