"""The thread pool, fork, exit and Ctrl-C."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradfuse import Grad, GradAll, Jit, configure, tree
from gradfuse.runtime.executable import Executable
from tests.helpers import kernels
from tests.helpers.processes import IS_EMULATED, needs_proc, run_script

pytestmark = pytest.mark.usefixtures("restore_settings")
forks_amid_threads = pytest.mark.skipif(IS_EMULATED, reason="qemu aborts if such a child starts a thread")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses fork or interval timers")


@pytest.mark.parametrize("chunks", [0, 1, 2, 7, 1000])
def test_every_chunk_runs_exactly_once_at_any_thread_count(chunks):
    executable = Executable(kernels.tally(chunks, loops=300, work=200))
    for threads in (1, 2, 64, 3):
        configure(num_threads=threads)
        table, seen = executable.run([])
        assert seen == threads
        assert (table[:, 0] == 300).all() and (table[:, 1] < threads).all()


def test_concurrent_callers_share_the_pool_while_it_is_resized():
    executable = Executable(kernels.tally(16, loops=50, work=500))

    def call(k):
        if k % 40 == 0:
            configure(num_threads=2 + k // 40 % 3)
        table, threads = executable.run([])
        return (table[:, 0] == 50).all() and (table[:, 1] < threads).all()

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, range(400)))


def test_a_sleeping_pool_wakes_and_each_worker_starts_on_its_own_range():
    threads = 9
    configure(num_threads=threads)
    executable = Executable(kernels.rendezvous(threads))
    assert sorted(executable.run([])[0]) == list(range(threads))
    for _ in range(3):
        time.sleep(0.1)
        assert np.array_equal(executable.run([])[0], np.arange(threads))


@needs_proc
def test_threads_start_with_the_first_parallel_kernel_then_sleep_and_end_when_retired():
    source = """
        def tasks():
            return set(os.listdir("/proc/self/task"))

        def eventually(holds):
            while not holds():
                time.sleep(0.01)

        def is_asleep(task):
            return open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[0] == "S"

        before = tasks()
        serial, parallel = Executable(kernels.scale(1.0)), Executable(kernels.tally(8))
        eventually(lambda: tasks() == before)  # the compiler's threads outlast their join by a moment
        serial.run([np.zeros(3)])
        print(len(tasks() - before))
        parallel.run([])
        print(len(tasks() - before))
        eventually(lambda: all(map(is_asleep, tasks() - before)))
        gf.configure(num_threads=1)
        eventually(lambda: tasks() == before)
    """
    assert run_script(source, GRADFUSE_NUM_THREADS="4").split() == ["0", "3"]


@needs_posix
@forks_amid_threads
def test_a_child_forked_amid_parallel_work_and_compiling_has_its_own_pool():
    source = """
        tally, meet = Executable(kernels.tally(8, 100, 1000)), Executable(kernels.rendezvous(3))
        meet.run([])
        def forever(action):
            while True:
                action()
                time.sleep(0.001)
        for action in (lambda: tally.run([]), lambda: Executable(kernels.scale(time.time()))):
            threading.Thread(target=forever, args=[action], daemon=True).start()
        for k in range(5):
            if not (child := os.fork()):
                signal.alarm(60)
                good = (tally.run([])[0][:, 0] == 100).all() and sorted(meet.run([])[0]) == [0, 1, 2]
                (fresh,) = Executable(kernels.scale(k + 0.5, 1)).run([[2.0]])
                os._exit(0 if good and fresh == 2 * k + 1 else 1)
            print(os.waitpid(child, 0)[1])
    """
    assert run_script(source, GRADFUSE_NUM_THREADS="3").split() == ["0"] * 5


def test_the_interpreter_exits_while_workers_and_daemon_threads_run_kernels():
    source = """
        for kernel in (kernels.endless(), kernels.endless_worker()):
            threading.Thread(target=Executable(kernel).run, args=[[]], daemon=True).start()
        time.sleep(0.2)
        sys.exit(3)
    """
    run_script(source, returncode=3, GRADFUSE_NUM_THREADS="2")


@needs_posix
def test_ctrl_c_stops_an_endless_loop_on_any_thread():
    source = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for kernel in (kernels.endless(), kernels.endless(long=False), kernels.endless_worker()):
            executable = Executable(kernel)
            for _ in range(2):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.15)
                    executable.run([])
                except KeyboardInterrupt:
                    print("stopped")
    """
    assert run_script(source, GRADFUSE_NUM_THREADS="2").split() == ["stopped"] * 6


@needs_posix
def test_ctrl_c_stops_an_endless_while_and_leaves_the_function_usable():
    source = """
        def halve_until_small(x):
            while x > 1.0:
                x = x / 2
            return x

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for f in (gf.Jit(halve_until_small), gf.Jit(gf.Grad(halve_until_small))):
            usual = f(3.0)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                f(np.inf)
            except KeyboardInterrupt:
                print(f(3.0) == usual)
    """
    assert run_script(source).split() == ["True"] * 2


@needs_posix
def test_ctrl_c_stops_every_kind_of_long_loop():
    source = """
        def nested(x, n):
            for i in range(n):
                for j in range(n):
                    x = np.sin(x)
            return x

        def products(x, n):
            for i in range(n):
                x = np.tanh(x @ x)
            return x

        def sorts(x, n):
            for i in range(n):
                x = np.sort(np.sin(9 * x))
            return x

        def one_sum(x, n):
            return np.sin(x[:, None, None] * x[:, None] + x).sum() if n else 0.0

        def many_sums(x, n):
            if n:
                for f in [np.sin, np.cos] * 60:
                    x = f(x[:, None] * x).sum(0)
            return x

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        cases = [(nested, ()), (gf.Vmap(nested, (0, None)), 5000), (products, (300, 300)), (sorts, 10**5)]
        for function, shape in [*cases, (one_sum, 10**5), (one_sum, 1600), (many_sums, 5000)]:
            f, x = gf.Jit(function), np.ones(shape)
            f(x, 0)
            try:
                start = time.thread_time()
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                f(x, 2**62)
            except KeyboardInterrupt:
                print(time.thread_time() - start < 1)  # the thread's own time, whatever the machine's load
    """
    assert run_script(source).split() == ["True"] * 7


def test_the_main_thread_is_interrupted_on_any_system():
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        executable = Executable(kernels.endless())
        try:
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            executable.run([])
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_script(source) == "stopped"


def test_a_section_of_unknown_length_polls_as_it_starts():
    def f(y, n):
        while y < 2:
            while y < n:
                y = y + 1
            for step in iter([lambda y: y * 0.5 + 0.25] * 900):
                y = step(y)
        return y

    functions = Jit(f).llvm(3.0, 1).split("\ndefine ")[1:]
    polls = [text.count("call i64 @gf_poll") for text in functions if "@task" in text.partition("\n")[0]]
    assert len(polls) > 1 and max(polls) == 2  # there, and at the end of a trip of the inner loop


@pytest.mark.parametrize("long", [True, False])
def test_a_kernel_releases_the_gil_if_it_is_long_or_once_it_polls(long):
    source = """
        def body(f, context, flags):
            if not LONG:
                f.call("i64", "gf_poll", context, f.op("and", f.load("i64", flags), 0))
            f.do(f"store atomic i64 1, {flags} seq_cst, align 8")
            answer = f"load atomic i64, {f.offset(flags, 8)} seq_cst, align 8"
            with f.repeat(lambda: f.op("icmp eq", f.let("i64", answer), 0)):
                pass

        flags = np.zeros(2, np.int64)
        executable = Executable(kernels.kernel(body, [], [kernels.Type(flags.dtype, (2,))], long=LONG))
        caller = threading.Thread(target=executable.run_at, args=[[flags.ctypes.data]])
        caller.start()
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1
        caller.join()
        print("ran meanwhile")
    """
    assert run_script(source.replace("LONG", str(long))) == "ran meanwhile"


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (Grad(lambda w, x: np.sum(np.tanh(x @ w) * np.sum(np.exp(x), axis=0))), [(64, 64), (4099, 64)]),
        (
            GradAll(lambda w, x: np.sum(np.tanh(x @ w) ** 2) + np.sum(np.exp(x).mean(axis=0) * w[:, 0])),
            [(70, 33), (5003, 70)],
        ),
    ],
)
def test_a_jit_gives_the_same_bits_at_any_thread_count(function, shapes):
    f, random = Jit(function), np.random.default_rng(0)
    w, x = (random.normal(size=shape).astype("f4") for shape in shapes)
    assert "gf_parallel" in f.llvm(w, x)
    results = set()
    for threads in (1, 2, 3, 7, 64, 2):
        configure(num_threads=threads)
        results.add(b"".join(part.tobytes() for part in tree.leaves(f(w, x))))
    assert len(results) == 1 and f.cache_info().misses == 1


@needs_posix
@forks_amid_threads
def test_a_child_can_call_a_function_that_another_thread_was_compiling_at_the_fork():
    source = """
        from gradfuse import backend

        gf.configure(cache=False)
        parent, compiling, lower = os.getpid(), threading.Event(), backend.lower
        def stall_in_the_parent(function, **options):
            compiling.set()
            time.sleep(1000 * (os.getpid() == parent))
            return lower(function, **options)
        backend.lower = stall_in_the_parent

        f = gf.Jit(lambda x: x + 1)
        threading.Thread(target=f, args=[1.0], daemon=True).start()
        compiling.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(f(6.0)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(source) == "7"


@needs_posix
@forks_amid_threads
def test_a_child_can_compile_whatever_another_thread_was_doing_at_the_fork():
    source = """
        from gradfuse.base.detours import detours

        def loss(x):
            return np.sum(np.sin(x) * x.sum())

        def compile_for_ever():
            for n in range(3, 10**6):
                gf.Jit(gf.Grad(loss))(np.ones(n))

        threading.Thread(target=compile_for_ever, daemon=True).start()
        for _ in range(25):  # the first few meet the loading of LLVM
            time.sleep(0.013)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(int(gf.Jit(gf.Grad(loss))(np.zeros(2)).value + len(detours)))
            print(os.waitpid(child, 0)[1])
    """
    assert run_script(source).split() == ["0"] * 25


def test_threads_may_register_rules_while_they_trace():
    source = """
        import logging
        both_tracing = threading.Barrier(2)
        meeting = logging.getLogger("meeting")  # logging runs while tracing
        meeting.addFilter(lambda record: both_tracing.wait() < 0)

        def work(_):
            def loss(x):
                def square(v):
                    return v * v

                if x.size > 1:
                    meeting.warning("")
                gf.Custom(square).register()
                return np.sum(square(x))

            f = gf.Grad(loss)
            return [f(np.ones(n)).grads.sum() for n in range(1, 9)]

        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as threads:
            print(list(threads.map(work, range(2))) == [[*range(2, 18, 2)]] * 2)
    """
    assert run_script(source) == "True"
