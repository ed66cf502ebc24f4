"""Compiling, linking and running kernels: statuses, callbacks, arenas and what frees them."""

import ctypes
import gc
import math
import platform
import re
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest

from gradfuse.base.types import FLOAT64, INDEX, Type
from gradfuse.lowering.target import Target
from gradfuse.runtime import native, support, threads
from gradfuse.runtime.entry import machine
from gradfuse.runtime.executable import Executable
from gradfuse.runtime.link import compiler
from tests.helpers import kernels
from tests.helpers.kernels import REAL
from tests.helpers.processes import IS_EMULATED, needs_proc, run_script
from tests.helpers.routines import object_code


def unaligned(values):
    array = np.frombuffer(bytearray(8 * len(values) + 1), np.float64, offset=1)
    array[:] = values
    return array


@pytest.mark.parametrize(
    "x", [np.arange(3.0), np.arange(6.0)[::-2], np.arange(3, dtype=">f8"), unaligned([1, 2, 3]), [1, 2, 3]]
)
def test_arguments_of_any_layout_are_converted(x):
    (y,) = Executable(kernels.scale(2.0)).run([x])
    assert y.tolist() == [2.0 * entry for entry in x]


def test_arguments_that_do_not_fit_never_reach_native_code():
    executable = Executable(kernels.scale(2.0))
    for arguments in ([np.zeros(2)], [], [np.zeros(3)] * 2):
        with pytest.raises(ValueError):
            executable.run(arguments)


def test_constants_imports_and_the_c_library_are_linked():
    twice = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 2 * x)

    def body(f, context, x, y, table):
        remainder = f.op("frem", f.load("double", x), f.load("double", f.offset(table, 8)))
        f.store(f.call("double", "twice", f.call("double", "cbrt", remainder)), y)

    imports = {"twice": ctypes.cast(twice, ctypes.c_void_p).value}
    kernel = kernels.kernel(
        body, [REAL], [REAL], constants=(np.array([0.0, 1.0, 10.0])[::2],), imports=imports
    )
    assert Executable(kernel).run([17.0])[0] == 2 * math.cbrt(7.0)


def test_bad_llvm_is_an_exception_not_a_crash():
    def use_before_definition(f, context):
        f.do("%a = add i64 %b, 1")
        f.do("%b = add i64 %a, 1")

    for body in (use_before_definition, lambda f, _: f.do("nonsense"), lambda f, _: f.call("void", "absent")):
        with pytest.raises(RuntimeError):
            Executable(kernels.kernel(body, [], []))
    assert Executable(kernels.scale(3.0)).run([np.ones(3)])[0].tolist() == [3.0] * 3


def test_local_variables_become_registers():
    def body(f, context, x, y):
        local = f.variable("double")
        f.store(f.op("fmul", f.load("double", x), 2), local)
        f.store(f.load("double", local), y)

    executable = Executable(kernels.kernel(body, [REAL], [REAL]))
    assert "alloca" not in compiler.listing(executable.kernel.llvm, executable.kernel.target, False)
    assert "kernel:" in compiler.listing(executable.kernel.llvm, executable.kernel.target, True)
    assert executable.run([4.0])[0] == 8.0


@pytest.mark.parametrize(
    "target",
    [Target("aarch64-unknown-linux-gnu", "generic", ""), Target("arm64-apple-darwin", "apple-m1", "")],
)
@pytest.mark.parametrize("part", [support, threads, machine])
def test_the_runtime_compiles_for_other_processors(target, part, monkeypatch):
    monkeypatch.setattr(native, "host", lambda: target)
    code = object_code(str(native.write_module(part.FUNCTIONS)), target, thorough=False)
    assert all(name.encode() in code for name in part.FUNCTIONS if name.startswith("gf_"))


@pytest.mark.skipif(platform.system() != "Linux", reason="links ELF objects")
def test_code_for_windows_links_without_jitlink():
    """llvmlite is made to refuse it, as it does there."""
    source = """
        from llvmlite import binding
        from gradfuse.lowering.target import Target

        def without_jitlink(create=binding.create_lljit_compiler, *, use_jit_link, **options):
            if use_jit_link:
                raise RuntimeError("JITLink is not currently available on Windows")
            return create(**options)

        binding.create_lljit_compiler, Target.is_windows = without_jitlink, True
        def f(x):
            return np.sum(np.sin(x @ x) * np.linalg.inv(x))
        x = np.eye(300) + 0.01
        print(np.allclose(gf.Jit(gf.Grad(f))(x).grads, gf.Grad(f)(x).grads))
    """
    assert run_script(source, GRADFUSE_CACHE="0") == "True"


def test_code_for_windows_reaches_its_constants_at_any_distance():
    target = Target("x86_64-pc-windows-msvc", "x86-64", "")
    assembly = compiler.listing(kernels.scale(1.2345, target=target).llvm, target, as_assembly=True)
    assert "movabsq" in assembly and not re.search(r"LCPI\w+\(%rip\)", assembly)


def test_a_frame_of_many_pages_is_entered_safely():
    """Windows extends a stack one page at a time, so such a function calls a routine that touches each."""

    def body(f, context, x, y):
        far = f.variable("[20000 x double]")
        f.do(f"store volatile {f.load('double', x)}, {far}")
        f.store(f.let("double", f"load volatile double, {far}"), y)

    executable = Executable(kernels.kernel(body, [REAL], [REAL]))
    with ThreadPoolExecutor(1) as fresh_thread:
        assert fresh_thread.submit(executable.run, [2.5]).result()[0] == 2.5


def test_a_failed_check_raises_its_error_at_its_line_and_leaves_the_kernel_usable():
    executable = Executable(kernels.refuse_negative())
    with pytest.raises(IndexError) as caught:
        executable.run([-3])
    assert [(type(x), x) for x in caught.value.args] == [(np.int64, -3), (np.float32, -3.0)]
    assert '"user.py", line 7' in caught.value.__notes__[0]
    assert executable.run([5])[0] == 5


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_the_exception_of_a_callback_arrives_intact(long, error):
    def function(x):
        if x < 0:
            raise error
        return [10 * x]

    executable = Executable(kernels.around(function, long=long))
    with pytest.raises(type(error)) as caught:
        executable.run([-1.0])
    assert caught.value is error
    assert executable.run([2.0])[0] == 22.0


@pytest.mark.parametrize("results", [[], [np.zeros(5)], [1.0, 2.0]])
def test_a_callback_cannot_write_outside_its_results(results):
    with pytest.raises(ValueError):
        Executable(kernels.around(lambda x: results)).run([1.0])


def test_a_call_from_a_callback_has_its_own_arena():
    executable = Executable(kernels.around(lambda x: executable.run([x - 1]) if x else [0.0]))
    assert executable.run([20.0])[0] == sum(range(21))


def test_calls_on_several_threads_have_their_own_arenas():
    all_inside = Barrier(8)
    executable = Executable(kernels.around(lambda x: [0.0 * all_inside.wait(60)], long=True))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda x: executable.run([x])[0], range(16))) == list(range(16))


def test_the_arena_is_aligned_and_kept_from_call_to_call():
    def body(f, context, address):
        f.store(kernels.arena(f, context), address)

    executable = Executable(kernels.kernel(body, [], [INDEX], shared_bytes=192))
    (address,) = {int(executable.run([])[0]) for _ in range(3)}
    assert address % 64 == 0


def test_slots_grow_and_keep_their_contents():
    executable = Executable(kernels.grown_sum())
    for count in (0, 5, 100_000, 7):
        assert executable.run([count, 8])[0] == sum(range(count))


def test_impossible_allocations_are_memory_errors():
    executable = Executable(kernels.grown_sum())
    with pytest.raises(MemoryError):
        executable.run([1, 2**60])
    assert executable.run([4, 8])[0] == 6
    for size in (2**60, 2**70):
        with pytest.raises(MemoryError):
            Executable(kernels.scale(1.0, shared_bytes=size)).run([np.zeros(3)])
    with pytest.raises(MemoryError):
        Executable(kernels.kernel(lambda *_: None, [], [Type(FLOAT64, (2**57,))])).run([])


def test_a_call_that_ran_out_of_memory_keeps_none():
    executable = Executable(kernels.grown_sum())
    tracemalloc.start()
    try:
        executable.run([2, 2**23])
        with pytest.raises(MemoryError):
            executable.run([1, 2**60])
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()


def test_code_arenas_and_slots_go_with_their_executable():
    kernel = replace(kernels.grown_sum(), worker_bytes=2**24)
    Executable(kernel)
    gc.disable()
    tracemalloc.start()
    try:
        executable = Executable(kernel)
        executable.run([2, 2**23])
        code = weakref.ref(executable._library.owner)
        assert tracemalloc.get_traced_memory()[0] > 2**25
        del executable
        assert tracemalloc.get_traced_memory()[0] < 2**20 and code() is None
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_finaliser_may_run_a_kernel_that_dies_with_it():
    source = """
        class Last:
            def __del__(self):
                print(self.executable.run([4, 8])[0])

        executable = Executable(kernels.grown_sum())
        executable.run([100, 8])
        last = Last()
        last.cycle, last.executable = last, executable
        del last, executable
        gc.collect()
    """
    assert run_script(source) == "6"


@needs_proc
@pytest.mark.skipif(IS_EMULATED, reason="qemu keeps memory for each thread that has ended")
def test_compiling_leaks_nothing():
    source = """
        import gc

        from tests.helpers.processes import resident_bytes

        def compile_some(count):
            for k in range(count):
                assert Executable(kernels.scale(float(k), 1)).run([[1.0]])[0] == k
                gc.collect(0)  # a free-threaded Python seldom does
            return resident_bytes()

        # A leak shows in every round. malloc takes a one-off step when a new thread gets a new arena.
        compile_some(76)
        print(int(np.median(np.diff([compile_some(64) for _ in range(6)]))) // 64)
    """
    assert int(run_script(source, GRADFUSE_CACHE="0")) < 4000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's malloc")
def test_dropped_results_are_reused_without_page_faults():
    source = """
        import resource

        f, x = gf.Jit(lambda x: (x + 1, x + 2, x + 3)), np.ones(200_000)
        def faults(calls):
            for _ in range(calls):
                f(x)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        before = faults(3)
        print((faults(50) - before) // 50)
    """
    assert int(run_script(source)) < 20
