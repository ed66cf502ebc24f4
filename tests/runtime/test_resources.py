"""Memory and stacks: what is freed, what is bounded, and what happens when there is too little."""

import gc
import weakref

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.transformed import cache
from tests.helpers.processes import needs_memory_limits, needs_proc, run_script


def test_copies_of_a_captured_array_that_keeps_changing_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(cache, "_OUTDATED_BYTES", 3 * 800)
    monkeypatch.setattr(cache, "MAX_SPECIALISATIONS", 12)
    state = {"data": np.zeros(100), "sign": "1"}  # tracing needs both, so neither can become an input
    f = gf.Jit(lambda x: x * int(state["sign"]) * np.frombuffer(state["data"].tobytes()))
    for sign in "12345" * 2:
        state["sign"] = sign
        f(1.0)
    assert f.cache_info() == (5, 5, 5)  # the array is the same, so nothing is outdated
    with pytest.warns(RuntimeWarning, match="closure variable") as warnings:
        for step in range(1, 21):
            state["data"] = state["data"].copy() if step % 2 else state["data"]
            state["data"] += 1
            assert f(1.0)[0] == 5 * step and f.cache_info().currsize == 4
    assert len(warnings) == 1


def test_old_specialisations_are_dropped_with_their_code(entry, monkeypatch):
    monkeypatch.setattr(cache, "MAX_SPECIALISATIONS", 3)
    f = gf.Jit(lambda x: x + 1)
    f(np.ones(1))
    first = weakref.ref(next(iter(f._cache.by_key.values()))[0].run.__self__)
    with pytest.warns(RuntimeWarning) as warnings:
        for n in (2, 3, 4, 5, 1):
            assert f(np.ones(n)).tolist() == [2.0] * n
    assert len(warnings) == 1 and f.cache_info() == (0, 6, 3) and first() is None


def test_it_is_collected_with_its_code_even_in_a_cycle(entry):
    f = gf.Jit(lambda x, _: x + 1)
    assert f(1.0, f) == f(1.0, f) == 2.0
    (specialisations,) = f._cache.by_key.values()
    references = weakref.ref(f), weakref.ref(specialisations[0].run.__self__._library.owner)
    del f, specialisations
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@needs_proc
def test_a_million_calls_do_not_grow_the_process(native):
    source = """
        from tests.helpers.processes import resident_bytes

        f, x = gf.Jit(gf.Grad(lambda x, n: np.sum(x * x) * (6 // n))), np.ones(8)[::2]
        def calls(count):
            for k in range(count):
                try:
                    f(x, k % 10)
                except ZeroDivisionError:
                    pass
            return resident_bytes()

        before = calls(10_000)
        print(calls(1_000_000) - before)
    """
    assert int(run_script(source)) < 500_000


def test_an_impossible_result_is_a_memory_error(entry):
    f = gf.Jit(lambda x: x[:, None, None] + x[:, None] + x)
    for _ in range(2):
        with pytest.raises(MemoryError):
            f(np.ones(2**19))


@needs_proc
def test_an_array_of_more_than_two_to_the_31_entries():
    x = np.zeros(2**31 + 9, np.int8)  # pages that are only read take no memory
    x[2**31 + 1], x[-1] = 3, 4
    f = gf.Jit(lambda x, i: (x[i], np.max(x), np.sum(x[2**31 - 99 :])))
    assert f(x, 2**31 + 1) == f(x, -8) == (3, 4, 7)


def test_a_wide_tree_and_large_temporaries_fit_a_small_stack():
    source = """
        wide, large = gf.Jit(lambda xs: xs[0] + xs[-1]), gf.Jit(lambda x: np.cumsum(np.cumsum(x)[::-1])[-1])
        def calls():
            print(wide([1.0] * 20_000), large(np.ones(10**6)))
        calls()
        threading.stack_size(64 * 1024 if gf.backend.host().is_x86 else 256 * 1024)
        threading.Thread(target=calls).start()
    """
    assert run_script(source).split() == ["2.0", "500000500000.0"] * 2


@pytest.mark.parametrize("shape", [(2**45,), (2**60 - 1,), (2**61,), (2**32, 2**32)])
def test_temporaries_too_large_for_memory_or_for_63_bits(shape):
    f = gf.Jit(lambda x: np.broadcast_to(x, shape).cumsum(0)[::-1].cumsum(-1).max())
    for _ in range(2):
        with pytest.raises(MemoryError):
            f(1.0)


@needs_memory_limits
def test_a_gradient_that_outgrows_memory_leaves_the_function_usable():
    source = """
        import resource

        @gf.Jit
        @gf.Grad
        def f(x, n):
            for _ in range(n):
                x = x * x
            return x.sum()

        x = np.ones(1000)
        f(x, 2)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, resource.getrlimit(resource.RLIMIT_AS)[1]))
        for n in (2**40, 2**63 - 1):
            try:
                f(x, n)
            except MemoryError:
                print(f(x, 3).grads[0])
    """
    assert run_script(source).split() == ["8.0"] * 2


@needs_memory_limits
def test_linear_algebra_without_room_for_its_workspace_raises_on_any_thread():
    source = """
        import resource

        la, (_, hard) = np.linalg, resource.getrlimit(resource.RLIMIT_AS)
        functions = [la.det, la.slogdet, la.inv, la.cholesky, la.eigvalsh, la.svdvals, la.qr, la.svd, la.eigh]
        for function in [*functions, lambda a: la.solve(a, a[..., :1])]:
            f = gf.Jit(lambda a, go: gf.tree.leaves(function(a))[0].sum() if go else 0.0)
            for a in (np.ones((2500, 2500)), np.ones((2, 2500, 2500))):
                f(a, False)
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + 2**23, hard))
                try:
                    print(f(a, True))
                except MemoryError:
                    print("refused")
                resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
    """
    assert run_script(source, MALLOC_ARENA_MAX="1").split() == ["refused"] * 20


@needs_proc
def test_counts_and_writes_beyond_two_to_the_31_entries():
    x = np.zeros((2**16 + 1, 2**15), np.int8)
    x[-1, -2] = 5
    y, position, zeros = gf.Jit(lambda x: (x + 1, np.argmax(x), np.sum(x == 0)))(x)
    assert (position, zeros) == (x.size - 2, x.size - 1)
    assert y[-1, -3:].tolist() == [1, 6, 1] and y.min() == 1


def test_long_programs_and_matrix_kernels_compile_and_run_on_a_small_stack():
    source = """
        def long(x):
            for f in [np.sin, np.cumsum, np.tanh] * 40:
                x = f(x)
            return x.sum()

        def algebra(x):
            return np.sort(np.outer(x, x) @ np.outer(x, x)).sum()

        def calls():
            for f, x in ((long, np.full(60, 0.1)), (algebra, np.linspace(0, 0.1, 300))):
                compiled = gf.Jit(gf.Grad(f))
                print(np.isclose(compiled(x).value, f(x)) and "kernel" in compiled.assembly(x))

        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=calls)
        thread.start()
        thread.join()
    """
    assert run_script(source).split() == ["True"] * 2
