"""A few dozen seeds of `tools/fuzz.py --objects`, and proof that its programs and its referee are sound."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradfuse as gf
from tools.fuzzing.objects import runs
from tools.fuzzing.objects.programs import KINDS, PARTS, UNROLLED, Program, write_program

TOOLS = Path(__file__).parents[2] / "tools"

for library in ("scipy", "pandas"):
    pytest.importorskip(library)

pytestmark = pytest.mark.filterwarnings("ignore")

SCALED = """
g1 = [2.0]
def f(x):
    spare = 1.0
    return g1[0] * x.sum()
def calls(f):
    yield lambda: f(np.ones(N))
    g1[0] = 3.0
    yield lambda: f(np.ones(N))
"""
LOGARITHM = """
def f(x):
    return math.log(x[0] - 1.0)
def calls(f):
    yield lambda: f(np.ones(N))
"""


def fuzz(*options):
    return subprocess.run([sys.executable, TOOLS / "fuzz.py", *options], capture_output=True, text=True)


def verdicts(body, stack):
    return [run.verdict for run in runs.judge(Program(body, (), (8, 9), (stack,)))]


def stale(f):
    """A faulty transform, which never notices a change."""
    results = {}
    return lambda x: results.setdefault(x.tobytes(), f(x))


@pytest.mark.parametrize("seed", [161121, 162047, 163323, 165160, 168265])
def test_programs_that_were_once_wrong(seed):
    assert "wrong" not in [run.verdict for run in runs.judge(write_program(seed))]


def test_every_program_is_right_or_refused():
    done = fuzz("--objects", "--count=70")
    assert done.returncode == 0, done.stdout + done.stderr
    right = {kind: int(count) for kind, count in re.findall(r"^(\w+) +(\d+)", done.stdout, re.MULTILINE)}
    assert all(right[kind] for kind in KINDS), "a refusal of everything would be clean too"


def test_programs_use_every_part_on_both_sides_of_the_threshold():
    programs = [write_program(seed) for seed in range(2500)]
    used = {part for program in programs for part in program.parts}
    assert {f"{table}.{name}" for table in PARTS for name in PARTS[table]} <= used
    assert all(program.trips[0] <= UNROLLED < program.trips[1] for program in programs)


def test_a_plain_function_agrees_with_its_own_fresh_copy(monkeypatch):
    for name in ("Checkpoint", "Grad", "Jit"):
        monkeypatch.setattr(gf, name, lambda f: f)
    for seed in range(300):
        assert {run.verdict for run in runs.judge(write_program(seed))} == {"right"}, seed


def test_a_stale_value_is_wrong_and_is_shrunk(monkeypatch):
    assert verdicts(SCALED, "Jit") == ["right", "right"]
    monkeypatch.setattr(gf, "Jit", stale)
    program = Program(SCALED, (), (9,), ("Jit",))
    program, run = runs.shrink(program, *runs.judge(program))
    assert (run.verdict, run.reason) == ("wrong", "call 2: 18.0, not 27.0")
    assert "spare" not in program.body


def test_a_slightly_wrong_gradient_is_wrong(monkeypatch):
    assert verdicts(SCALED, "Grad") == ["right", "right"]
    monkeypatch.setattr(
        gf, "Grad", lambda f, grad=gf.Grad: lambda x: gf.GradResult(f(x), 1.01 * grad(f)(x).grads)
    )
    assert verdicts(SCALED, "Grad") == ["wrong", "wrong"]


def test_a_refusal_must_be_placed_in_the_program(monkeypatch):
    assert verdicts(SCALED.replace("x.sum()", "np.float16(x[0])"), "Jit") == ["refused", "refused"]
    monkeypatch.setattr(gf, "Jit", lambda f: lambda x: gf.Pmap(f))
    assert verdicts(SCALED, "Jit") == ["wrong", "wrong"]


def test_ieee_rules_may_apply_but_not_at_one_trip_count_only(monkeypatch):
    assert verdicts(LOGARITHM, "Jit") == ["right", "right"]
    monkeypatch.setattr(gf, "Jit", lambda f, jit=gf.Jit: lambda x: f(x) if len(x) == 8 else jit(f)(x))
    assert verdicts(LOGARITHM, "Jit") == ["right", "wrong"]


def test_a_shown_seed_is_a_script(tmp_path):
    (tmp_path / "seed.py").write_text(fuzz("--objects", "--show", "4").stdout)
    done = subprocess.run([sys.executable, tmp_path / "seed.py"], capture_output=True, text=True, check=True)
    printed = re.findall(r"^(plain|Checkpoint|Grad|Jit) ", done.stdout, re.MULTILINE)
    assert printed.count("plain") == len(printed) / 2 > 0


def test_comparing_lists_a_run_that_is_no_longer_right(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    fuzz("--objects", "--count=7", f"--verdicts={old}")
    assert fuzz("--compare", old, old).returncode == 0
    new.write_text(old.read_text("utf-8").replace("=right", "=refused", 1))
    done = fuzz("--compare", old, new)
    assert done.returncode == 1
    assert len(re.findall(r"^seed \d+ was", done.stdout, re.MULTILINE)) == 1
