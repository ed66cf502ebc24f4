"""The docs stay true: their code runs, their links lead somewhere, and the reference is complete."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.processes import run_script

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
MODULES = [
    ".".join(["gradfuse", *path.relative_to(ROOT / "api").with_suffix("").parts]).removesuffix(".__init__")
    for path in sorted((ROOT / "api").rglob("*.py"))
    if ">>>" in path.read_text()
]
PUBLIC = {f"gf.{name}": getattr(gf, name) for name in gf.__all__} | {
    f"gf.{module}.{name}": getattr(getattr(gf, module), name)
    for module in ("nn", "optim", "random", "tree")
    for name in getattr(gf, module).__all__
}


def code_of(page):
    """The page's Python blocks as one script, on the lines that they have in the page."""
    text, lines = page.read_text(), []
    for block in BLOCK.finditer(text):
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        lines += [line.removeprefix(block[1]) for line in block[2].splitlines()]
    return "\n".join(lines)


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"  # tracing reads a function's source text
    script.write_text(code_of(page))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_links_lead_to_files():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    outcome = doctest.testmod(importlib.import_module(name), extraglobs={"gf": gf, "np": np})
    assert outcome.attempted and not outcome.failed


def test_the_reference_lists_exactly_the_public_names():
    assert set(re.findall(r"`(gf\.[\w.]+)", (ROOT / "docs" / "api.md").read_text())) == set(PUBLIC)
    assert [name for name, x in PUBLIC.items() if not x.__doc__] == []


def test_the_training_modules_load_on_first_use():
    printed = run_script("""
        print([name for name in ("nn", "optim", "random", "saving") if f"gradfuse.{name}" in sys.modules])
        print(gf.nn.__name__, "optim" in dir(gf), hasattr(gf, "absent"))
    """)
    assert printed.splitlines() == ["[]", "gradfuse.nn True False"]
