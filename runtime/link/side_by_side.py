"""Runs LLVM on threads of our own: to use every core, and as a user's thread may have too little stack."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...base.forks import lock
from ...base.garbage import no_collections
from .. import settings

_STACK_BYTES = 8 << 20


def side_by_side(jobs: Sequence[Callable[[], bytes]]) -> list[bytes]:
    """What each job gives. They start in order, and must not take `lock`, which is held for them."""
    waiting, results = deque(enumerate(jobs)), [b""] * len(jobs)
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                k, job = waiting.popleft()
            except IndexError:
                return
            try:
                results[k] = job()
            except Exception as error:
                errors.append(error)

    is_main = threading.current_thread() is threading.main_thread()
    count = 0 if sys.is_finalizing() else min(len(jobs), settings.num_threads()) - is_main
    helpers: list[threading.Thread] = []
    # A collection on a helper could run a user's finaliser that waits for one of this thread's locks.
    with lock, no_collections():
        try:
            with suppress(RuntimeError):  # the system has no more threads, or Python is about to exit
                while len(helpers) < count:
                    helpers.append(_started(work))
            if is_main or not helpers:
                work()
            for helper in helpers:
                helper.join()
        finally:
            waiting.clear()
            for helper in helpers:  # after Ctrl-C, so that a fork cannot catch LLVM halfway
                helper.join()
    if errors:
        raise errors[0]
    return results


def _started(work: Callable[[], None]) -> threading.Thread:
    usual = threading.stack_size(_STACK_BYTES)
    try:
        thread = threading.Thread(target=work, name="gradfuse compiler")
        thread.start()
    finally:
        threading.stack_size(usual)
    return thread
