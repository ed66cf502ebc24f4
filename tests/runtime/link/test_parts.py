"""A long kernel is compiled in parts, on several threads."""

import re
import signal
import threading
import time

import numpy as np
import pytest
from llvmlite.binding import ffi

import gradfuse as gf
from gradfuse.runtime.link import linker, parts
from gradfuse.runtime.link.side_by_side import side_by_side
from tests.helpers.processes import run_script


def stages(x):
    for f in (np.sin, np.exp, np.tanh, np.log1p, np.arctan, np.sinh) * 2:
        x = f(x / x.max())
    return x.sum()


def test_each_function_is_compiled_once_and_the_numbers_are_those_of_one_module(monkeypatch):
    x, seen = np.linspace(0.1, 1, 100_000), []
    monkeypatch.setattr(linker, "parts_of", lambda text: seen.append(text) or [text])
    whole = gf.Jit(gf.Grad(stages))(x)
    monkeypatch.undo()
    in_parts = gf.Jit(gf.Grad(stages))(x)
    assert in_parts.value == whole.value and np.array_equal(in_parts.grads, whole.grads)

    def defined(text):
        return re.findall(r"^define [^@]*(@[\w.]+)(?!.*alwaysinline)\(", text, re.MULTILINE)

    cut = parts.parts_of(seen[-1])
    assert len(cut) > 1 and sorted(defined("".join(cut))) == sorted(defined(seen[-1]))


def test_a_short_kernel_stays_whole(monkeypatch):
    counts, compiled = [], linker.object_codes
    monkeypatch.setattr(linker, "object_codes", lambda x, to: counts.append(len(x)) or compiled(x, to))
    assert gf.Jit(lambda x: x + 1)(1.0) == 2 and counts == [1]


@pytest.mark.parametrize("threads", [1, 3])
def test_as_many_jobs_run_at_once_as_there_are_threads(threads, restore_settings):
    gf.configure(num_threads=threads)
    together, seen, stack = threading.Barrier(threads, timeout=60), set(), threading.stack_size()

    def job(k):
        together.wait()
        seen.add(threading.get_ident())
        return bytes([k])

    assert side_by_side([lambda k=k: job(k) for k in range(6)]) == [bytes([k]) for k in range(6)]
    assert len(seen) == threads and threading.stack_size() == stack


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_comes_out_when_the_jobs_under_way_are_done(error, restore_settings):
    gf.configure(num_threads=2)
    together, done = threading.Barrier(2, timeout=60), []

    def job():
        if together.wait():
            time.sleep(0.5)
            done.append(1)
        elif error is MemoryError:
            raise error
        else:
            time.sleep(0.1)
            interrupt()
            time.sleep(0.2)

    with pytest.raises(error):
        side_by_side([job] * 2)
    assert done == [1]


def interrupt():
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


def test_a_caller_that_is_left_with_llvmlites_lock_compiles_alone():
    with ffi.lib._lock:
        assert gf.Jit(lambda x: np.sort(x @ x)[0, 0])(np.ones((70, 70))) == 70


def test_the_caller_compiles_if_no_thread_can_start(monkeypatch, restore_settings):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    gf.configure(num_threads=2)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert side_by_side([lambda: b"a", lambda: b"b"]) == [b"a", b"b"]


def test_a_kernel_with_several_modules_compiles_as_python_exits():
    source = """
        import atexit

        gf.configure(num_threads=2, cache=False)
        atexit.register(lambda: print(gf.Jit(lambda x: np.sort(x @ x)[0, 0])(np.ones((90, 90)))))
        gf.Jit(np.sin)(1.0)
    """
    assert run_script(source).split() == ["90.0"]
