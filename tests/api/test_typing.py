"""What a user's type checker shows of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER = """\
from typing import assert_type

import gradfuse as gf


@gf.Jit
def scaled(x: float, *, by: float = 2.0) -> float:
    return x * by


class Spring:
    @gf.Jit
    def energy(self, x: float) -> float:
        return x * x


def loss(x: float, y: float) -> float:
    return x * y


assert_type(scaled(1.0, by=3.0), float)
assert_type(Spring().energy(1.0), float)
assert_type(scaled.ir(1.0), str)
assert_type(scaled.cache_info().misses, int)
value, slope = gf.Jit(gf.Grad(loss))(1.0, 2.0)
gf.Grad[1](loss)(1.0, 2.0), gf.GradAll[2](loss)(1.0, 2.0), gf.Jacobian[0, 1](loss)(1.0, 2.0)
params = gf.nn.MLP([2, 3], gf.nn.tanh).init(gf.random.key(0))
assert_type(gf.optim.Adam(gf.optim.CosineDecay(0.1, 10)).init(params).step, int)
assert_type(gf.load("saved.npz", like={"w": 1.0}), dict[str, float])
scaled("one")  # wrong
scaled(1.0, times=3.0)  # wrong
Spring().energy()  # wrong
gf.Grad(loss)(1.0, 2.0).gradient  # wrong
gf.optim.Adom  # wrong
"""


def test_mypy_finds_the_users_mistakes_and_nothing_else(tmp_path):
    shutil.copytree(ROOT / "api", tmp_path / "gradfuse")
    for layer in ("base", "ir", "tracing", "transforms", "lowering", "runtime"):
        shutil.copytree(ROOT / layer, tmp_path / "gradfuse" / layer)
    (tmp_path / "user.py").write_text(USER)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300).stdout
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert flagged == {k for k, line in enumerate(USER.splitlines(), 1) if line.endswith("# wrong")}, report
