"""A seeded minute of tools/fuzz.py, and proof that it notices faults."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.processes import run_script
from tools.fuzzing.arrays import programs

TOOLS = Path(__file__).parents[2] / "tools"
needs_guards = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")


def fuzz(*options):
    """How many seeds agreed."""
    done = subprocess.run([sys.executable, TOOLS / "fuzz.py", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"(\d+) agreed\n", done.stdout)[1])


@pytest.mark.parametrize("start", range(0, 300, 50))
@pytest.mark.sweep
def test_numpy_the_interpreter_and_native_code_agree(start):
    guards = ["--guards"] * (start >= 150 and sys.platform != "win32")
    assert fuzz("--count=50", f"--start={start}", *guards) > 36


@pytest.mark.filterwarnings("ignore")
def test_every_form_of_statement_can_be_written():
    def is_written(form, target):
        return any(programs.Writer(seed, False).attempt([form], target) for seed in range(200))

    defining = [*sum(programs.EXPRESSIONS, programs.NUMBERS), *programs.Writer(0, False).running("v9")]
    assert [form for form in defining if not is_written(form, "v9")] == []
    assert [form for form in programs.WRITES + programs.UPDATES if not is_written(form, None)] == []


@needs_guards
def test_random_ir_neither_strays_nor_races():
    assert fuzz("--ir", "--guards", "--count=100") == 100


@needs_guards
@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize(
    "kind", ["buffer.slot == 0", "buffer in self.memory.arena", "buffer in self.memory.growing"]
)
def test_one_entry_outside_a_buffer_hits_a_guard_page(kind, shift):
    source = f"""
        from tools.fuzzing.arrays import guards
        from gradfuse.lowering.codegen.access import Accessor

        def f(x, n):
            for _ in range(n):
                x = np.sin(x[::-1] * x)
            return x.sum()

        def shifted(self, buffer, base=Accessor.base):
            return self.fn.offset(base(self, buffer), {shift} * ({kind}), "double")

        guards.install()
        gf.Jit(gf.Grad(f))(np.ones(13), 3)
        Accessor.base = shifted
        print("sound until shifted", flush=True)
        gf.Jit(gf.Grad(f))(np.ones(13), 3)
    """
    crash = signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV
    assert run_script(source, returncode=-crash) == "sound until shifted"


@needs_guards
def test_a_race_is_a_failure():
    source = """
        from tools.fuzzing.arrays import guards
        from gradfuse.lowering.schedule import threads

        guards.install()
        threads.shared_by_trips = lambda *_: {}
        try:
            gf.Jit(lambda x: np.sin(x).sum())(np.ones(100_000))
        except AssertionError as error:
            print(error)
    """
    assert run_script(source) == "two threads write one entry"


def test_a_slightly_wrong_result_is_a_failure():
    source = """
        from tools.fuzzing.arrays.trials import case, judge

        run = Executable.run
        Executable.run = lambda *args: [x * 1.001 if x.dtype.kind == "f" else x for x in run(*args)]
        print(sum(judge(*case(seed), seed)[0] == "FAILED" for seed in range(10)))
    """
    assert int(run_script(source)) >= 6
