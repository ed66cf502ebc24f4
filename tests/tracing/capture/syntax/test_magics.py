"""Functions that a real IPython defines under its magics are followed like any others."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("IPython")
SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import math, gradfuse as gf; found = {}; slope = lambda f: gf.Grad(f)(-1.0).grads")
for cell in json.loads(sys.argv[1]):
    shell.run_cell(cell, store_history=True)
print(json.dumps(shell.user_ns["found"]))
"""
DEFINITION = "def f(x):\n    return math.exp(x) if x > 0 else 3 * x\n"
LAMBDA = "lambda x: math.exp(x) if x > 0 else 3 * x"
CLASS = """%%time
from dataclasses import dataclass
@dataclass
class Model:
    rate: float
    def __call__(self, x):
        def inner(v):
            return self.rate * v if v < 0 else v
        return inner(x)
"""
CELLS = {  # each leaves a slope of 3 under its name
    "time": [f"%%time\n{DEFINITION}", "@ = slope(f)"],
    "same cell": [f"%%time\n\n{DEFINITION}%pwd\n@ = slope(f)\nNone"],
    "last expression": [f"%%time\nx = 1\nfound.update(last=slope({LAMBDA}))", "@ = found.pop('last')"],
    "line": [f"%time g = {LAMBDA}", "@ = slope(g)"],
    "assigned": [f"h = %time {LAMBDA}", "@ = slope(h)"],
    "timeit": [f"%%timeit -n1 -r1\n{DEFINITION}@ = slope(f)"],
    "timeit's setup": [f"%%timeit -n 1 -r 1 k = {LAMBDA} + 0\n@ = slope(k)"],
    "capture": [f"%%capture\n{DEFINITION}", "@ = slope(f)"],
    "nested": [f"%%capture\n%%time\n%time g = {LAMBDA} - 0", "@ = slope(g)"],
    "prun": [f"%%prun -q\n{DEFINITION.replace('>', '>=')}", "@ = slope(f)"],
    "edited": [
        f"%%time\n{DEFINITION.replace('3', '5')}",
        "old = f",
        f"%%time\n{DEFINITION.replace('3', '8')}",
        f"%%time\n{DEFINITION.replace('3', '8')}",
        "@ = slope(f) - slope(old)",
    ],
    "class": [CLASS, "@ = slope(lambda x: Model(3.0)(x))"],
}
OTHERS = [
    "%%time\ndef bad(x):\n    return len({x})",
    "try: slope(bad)\nexcept gf.TransformError as error: found['error'] = error.location.excerpt()",
    "from gradfuse.transformed.pickling import sources_of\nfound['sent'] = sources_of(bad)[0][2]",
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    cells = [cell.replace("@ =", f"found[{name!r}] =") for name, cells in CELLS.items() for cell in cells]
    command = [sys.executable, "-c", SHELL, json.dumps(cells + OTHERS)]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", CELLS)
def test_branches_are_followed(found, name):
    assert found.get(name) == 3


def test_the_text_travels_with_a_pickle(found):
    assert found["sent"] == ["def bad(x):\n", "    return len({x})\n"]


def test_an_error_shows_the_line(found):
    assert found["error"].endswith("line 2\n    return len({x})")
