"""A seeded minute of tools/fuzz.py, and proof that it notices faults."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run_script

import gradfuse as gf

TOOLS = Path(__file__).parents[1] / "tools"


@pytest.mark.parametrize(("start", "options"), [(0, []), (150, ["--guard-pages"])], ids=["plain", "guarded"])
def test_numpy_the_interpreter_and_native_code_agree(start, options):
    command = [sys.executable, TOOLS / "fuzz.py", f"--start={start}", "--count=150", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) agreed\n", done.stdout)[1]) > 110, done.stdout


@pytest.mark.parametrize(("at_back", "shift"), [(False, -8), (True, 8)])
def test_one_entry_outside_a_buffer_hits_a_guard_page(at_back, shift):
    source = f"""
        sys.path.append({str(TOOLS)!r})
        import fuzz_guard_pages

        run_at = Executable.run_at
        Executable.run_at = lambda self, addresses: run_at(self, [addresses[0] + {shift}, *addresses[1:]])
        Executable.run = lambda self, xs: fuzz_guard_pages.run_guarded(self.kernel, xs, {at_back})
        gf.Jit(lambda x: x + 1)(np.ones(13))
    """
    run_script(source, returncode=-(signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV))


def test_a_slightly_wrong_result_is_a_failure():
    source = f"""
        sys.path.append({str(TOOLS)!r})
        import fuzz

        run = Executable.run
        Executable.run = lambda *args: [x * 1.001 if x.dtype.kind == "f" else x for x in run(*args)]
        print(sum(fuzz.judge(*fuzz.case(seed), seed)[0] == "FAILED" for seed in range(10)))
    """
    assert int(run_script(source)) >= 6


def test_the_square_of_a_mask_has_the_dtype_that_numpy_gives_it():
    def powers(mask):
        return mask**2, mask**3, mask[0] ** 2, np.power(mask, 2)

    mask = np.array([True, False])
    assert repr(gf.Jit(powers)(mask)) == repr(powers(mask))
