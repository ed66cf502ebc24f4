"""Scratch memory is bounded by the calls in flight, and is reused whichever function is called."""

import gc
import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.types import INDEX
from gradfuse.lowering import abi
from gradfuse.runtime import scratch
from gradfuse.runtime.executable import Executable
from tests.helpers import kernels
from tests.helpers.processes import needs_memory_limits, run_script

MB = 2**20


@pytest.fixture
def held():
    """Gives the megabytes in large blocks. The test starts with no idle workspace."""
    Executable(kernels.scale(1.0, shared_bytes=64 * MB)).run([np.ones(3)])  # they go with this kernel
    tracemalloc.start()
    yield lambda: sum(x.size for x in tracemalloc.take_snapshot().traces if x.size >= MB / 2) / MB
    tracemalloc.stop()


def rollout(u, n):
    for _ in range(n):
        u = 0.3 * np.sin(u[::-1]) * u + 0.5
    return u.sum()


def one_long_tape(count):
    """Has `count` slots, and grows the one that it is told to."""

    def body(f, context, which, size):
        slot = f.offset(kernels.arena(f, context), f.op("mul", f.load("i64", which), abi.SLOT_BYTES))
        f.call("i64", "gf_grow", context, slot, f.load("i64", size))

    return kernels.kernel(body, [INDEX, INDEX], [], growing=count, worker_bytes=count * 64)


@pytest.mark.parametrize("function", [rollout, lambda u, n: rollout(u, 30)], ids=["tapes", "arena"])
def test_many_shapes_and_functions_hold_what_one_does(function, held):
    functions = [gf.Jit(gf.Grad(function)) for _ in range(2)]
    functions[0](np.ones(20_000), 30)
    one = held()
    for extra in range(1, 6):
        x = np.linspace(0, 1, 20_000 + extra)
        np.testing.assert_allclose(functions[extra % 2](x, 30).grads, gf.Grad(function)(x, 30).grads, 1e-9)
    assert one > 4 and held() <= 2 * one
    del functions
    gc.collect()
    assert held() == 0


def test_tapes_that_are_long_in_different_calls_do_not_add_up(held):
    executable = Executable(one_long_tape(12))
    for which in range(12):
        executable.run([which, 4 * MB])
        assert held() <= 8


def test_kernels_that_take_turns_allocate_nothing(held):
    tapes, other = Executable(one_long_tape(2)), Executable(kernels.scale(2.0, shared_bytes=8 * MB))
    for _ in range(2):
        tracemalloc.clear_traces()
        tapes.run([0, 4 * MB]), other.run([np.ones(3)]), tapes.run([1, 4 * MB])
    assert tracemalloc.get_traced_memory()[1] < MB / 2


def test_workspaces_go_once_calls_stop_overlapping(held):
    all_inside = Barrier(4)
    kernel = kernels.around(lambda x: [0.0 * all_inside.wait(60) if x else x], long=True)
    executable = Executable(replace(kernel, shared_bytes=4 * MB))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda x: executable.run([x])[0], range(1, 9))) == list(range(1, 9))
    assert round(held()) == 16
    executable.run([0.0])
    time.sleep(1.1e-9 * scratch._SPARE_NANOSECONDS)
    executable.run([0.0])
    assert round(held()) == 4


def test_threads_and_callbacks_never_see_another_calls_scratch():
    inner = gf.Jit(gf.Grad(rollout))
    nested = gf.Custom(lambda u: u + 0 * inner(np.ones(700), 40).value, result_like=lambda u: u)
    nested.pullback(lambda u, dy: dy)

    def outer(u, n):
        for _ in range(n):
            u = nested(np.cos(u[::-1]) * u)
        return u.sum()

    functions = [inner, gf.Jit(gf.Grad(outer))]
    calls = [(f, np.linspace(0, 1, size), n) for f in functions for size in (90, 30_000) for n in (2, 9)]
    expected = [f._function(x, n).grads for f, x, n in calls]

    def call(k):
        f, x, n = calls[k % len(calls)]
        np.testing.assert_allclose(f(x, n).grads, expected[k % len(calls)], 1e-9, 1e-12)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, np.random.default_rng(0).permutation(200)))


def test_a_kernel_may_die_while_another_works_in_what_it_left(held):
    dying = [Executable(replace(kernels.grown_sum(), worker_bytes=4 * MB))]
    dying[0].run([2, MB])
    executable = Executable(kernels.around(lambda x: dying.clear() or [x]))
    assert executable.run([3.0])[0] == 6.0


def test_a_failed_call_returns_its_workspace(held):
    executable = Executable(replace(kernels.around(lambda x: [1 // int(x)]), shared_bytes=4 * MB))
    for _ in range(5):
        with pytest.raises(ZeroDivisionError):
            executable.run([0.0])
    assert executable.run([1.0])[0] == 2.0 and round(held()) == 4


def test_a_call_that_ran_python_is_not_repeated_for_lack_of_memory():
    calls = []
    kernel = kernels.around(lambda x: calls.append(x) or [x])
    starved = kernel.llvm.replace(
        "  ret void\n}", f"  store i64 {abi.OUT_OF_MEMORY}, ptr %p0\n  ret void\n}}"
    )
    first = Executable(kernel)
    first.run([1.0])
    with pytest.raises(MemoryError):
        Executable(replace(kernel, llvm=starved)).run([2.0])
    assert calls == [1.0, 2.0]


@needs_memory_limits
def test_what_earlier_calls_left_never_causes_a_memory_error():
    source = """
        import resource

        tape = Executable(kernels.grown_sum())
        arena = Executable(kernels.scale(2.0, 1, shared_bytes=2**28))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 2**27, resource.getrlimit(resource.RLIMIT_AS)[1]))
        for _ in range(2):
            print(tape.run([2, 2**27])[0], arena.run([[3.0]])[0][0])
    """
    assert run_script(source).split() == ["1", "6.0"] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_child_forked_inside_a_call_finishes_it_and_makes_others():
    source = """
        tape = Executable(kernels.grown_sum())
        tape.run([1000, 8])
        result = Executable(kernels.around(lambda x: [float(os.fork() > 0)])).run([5.0])[0]
        total = tape.run([2000, 8])[0]
        if result == 5.0:
            os._exit(int(total != sum(range(2000))))
        print(result, total, os.wait()[1])
    """
    assert run_script(source).split() == ["6.0", str(sum(range(2000))), "0"]
