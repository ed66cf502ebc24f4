"""Every example runs as a user would run it, and checks its own result."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.optional import require_c_compiler
from tests.helpers.processes import IS_EMULATED

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_passes_its_own_checks(example, tmp_path):
    assert "assert" in example.read_text("utf-8")
    if example.stem == "call_from_c":
        require_c_compiler()
    if example.stem == "char_transformer" and IS_EMULATED:
        pytest.skip("qemu takes too long over its training")
    plot = ["--plot", "loss.png"] if example.stem in ("xor", "ode_fit", "standard_errors") else []
    done = subprocess.run(
        [sys.executable, example, *plot], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout
    assert [path.read_bytes()[1:4] for path in tmp_path.iterdir()] == ([b"PNG"] if plot else [])
