"""The source that is rewritten is that of the function that runs."""

import subprocess
import sys

import pytest

import gradfuse as gf
from tests.helpers.sources import load


def test_a_file_edited_since_import_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    text = "def f(x):\n    return 2 * x\ndef g(x):\n    return 2 * x if x > 0 else x\n"
    namespace = load(text, path)
    path.write_text(text.replace("2", "3"))
    assert gf.Grad(namespace["f"])(1.0).grads == 2.0
    with pytest.raises(gf.TransformError, match="unchanged since import"):
        gf.Grad(namespace["g"])(1.0)
    assert gf.Grad(load(path.read_text(), path)["g"])(1.0).grads == 3.0


def test_two_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: 2 * x if x > 0 else x), (lambda x: 3 * x if x > 0 else x)
    assert (gf.Grad(first)(1.0).grads, gf.Grad(second)(1.0).grads) == (2.0, 3.0)


def test_ipython_cells():
    pytest.importorskip("IPython")
    cell = "import math, gradfuse as gf\ndef f(x):\n    return math.exp(x) if x > 0 else 3 * x\n"
    cell += "print(gf.Grad(f)(-1.0))"
    script = f"from IPython.core.interactiveshell import InteractiveShell as S; S().run_cell({cell!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert "GradResult(value=-3.0, grads=3.0)" in done.stdout
