"""Runs LLVM on threads of our own, while the caller waits.

That uses every core, needs none of the caller's stack, and keeps Ctrl-C from landing inside llvmlite.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from llvmlite.binding import ffi

from ...base.forks import lock
from ...base.garbage import no_collections
from .. import settings

_STACK_BYTES = 8 << 20


def side_by_side(jobs: Sequence[Callable[[], bytes]]) -> list[bytes]:
    """What each job gives. They start in order, and must not take `lock`, which is held for them."""
    waiting, results = deque(enumerate(jobs)), [b""] * len(jobs)
    errors: list[Exception] = []

    def work(busy: threading.Lock) -> None:
        with busy:
            while not errors:
                try:
                    k, job = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[k] = job()
                except Exception as error:
                    errors.append(error)

    count = min(len(jobs), settings.num_threads()) if _can_have_help() else 0
    busy, helpers = [threading.Lock() for _ in range(count)], list[threading.Thread]()
    # A collection on a helper could run a user's finaliser that waits for one of this thread's locks.
    with lock, no_collections():
        try:
            with suppress(RuntimeError):  # the system has no more threads, or Python is about to exit
                helpers.extend(_started(partial(work, own)) for own in busy)
            for helper in helpers:
                helper.join()
            work(threading.Lock())  # all of it, if no helper could start
        finally:
            waiting.clear()
            for own in busy:  # lest a fork catch LLVM halfway; after Ctrl-C, `join` may no longer wait
                own.acquire()
                own.release()
    if errors:
        raise errors[0]
    return results


def _can_have_help() -> bool:
    """Ctrl-C in llvmlite, as while linking, can leave its lock with this thread for good."""
    return not (sys.is_finalizing() or ffi.lib._lock._lock._is_owned())


def _started(work: Callable[[], None]) -> threading.Thread:
    usual = threading.stack_size(_STACK_BYTES)
    try:
        thread = threading.Thread(target=work, name="gradfuse compiler")
        thread.start()
    finally:
        threading.stack_size(usual)
    return thread
