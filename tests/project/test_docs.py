"""The docs stay true: their code runs and prints what they show, and all that they name exists."""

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
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOLDERS = (
    "api",
    "base",
    "ir",
    "tracing",
    "transforms",
    "lowering",
    "runtime",
    "tests",
    "tools",
    "benchmarks",
)
SOURCES = [path for folder in (*FOLDERS, "examples") for path in sorted((ROOT / folder).rglob("*.py"))]
PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(FOLDERS)}|examples|docs|\.ci)/[\w./-]*(?<!\.)")
BLOCK = re.compile(r"^```(python|output)\n(.*?)^```", re.MULTILINE | re.DOTALL)
END_OF_BLOCK = "<end of block>"
# What depends on the CPU, or on where the code was saved.
VARYING = {
    r"vector width \d+": "vector width N",
    r"<\d+ x ": "<N x ",
    r"%([a-z]+)\d[\w.]*": r"%\1",  # LLVM's names; those of our IR begin with a digit
    r'[^\s"\[]*example\.py(", line |:)[\d,]+': "example.py",
}
MODULES = [
    ".".join(["gradfuse", *path.relative_to(ROOT / "api").with_suffix("").parts]).removesuffix(".__init__")
    for path in sorted((ROOT / "api").rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]
PUBLIC = {f"gf.{name}": getattr(gf, name) for name in gf.__all__} | {
    f"gf.{module}.{name}": getattr(getattr(gf, module), name)
    for module in ("distributed", "nn", "optim", "random", "tree")
    for name in getattr(gf, module).__all__
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def code_of(page):
    """The page's Python blocks as one script, on the lines that they have in the page."""
    text, lines = page.read_text("utf-8"), []
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
            lines += [*block[2].splitlines(), f"print({END_OF_BLOCK!r})"]
    return "\n".join(lines)


def is_excerpt(shown, printed):
    """Whether these are whole lines of what was printed. `...` is any lines, or within a line any text."""
    for pattern, constant in VARYING.items():
        shown, printed = re.sub(pattern, constant, shown), re.sub(pattern, constant, printed)
    lines = [
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    ]
    return bool(re.search("^" + "".join(lines), printed, re.MULTILINE))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_of(page):
    """The file and the anchor of each link within the repository."""
    prose = re.sub(r"`.*?`", "", prose_of(page), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=name_of)
def test_the_code_on_a_page_runs_and_prints_what_is_shown(page, tmp_path):
    script = tmp_path / "example.py"  # tracing reads a function's source text
    script.write_text(code_of(page), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    outputs, printed = iter(done.stdout.split(END_OF_BLOCK)), ""
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            printed = next(outputs)
        else:
            assert is_excerpt(text, printed), f"the page shows\n{text}\nbut the code prints\n{printed}"


def test_an_excerpt_may_differ_only_by_cuts_and_by_the_cpu():
    printed = "entry:\n  %v7 = fmul <8 x double> %v6, %v6\n  %1 = exp %0\n  ret void\n"
    assert is_excerpt("  %v2 = fmul <4 x double> ...\n...\n  ret void\n", printed)
    for wrong in ("  %v2 = fadd <4 x double> ...", "  %2 = exp %0", "entry:\n  ret void", "  ret"):
        assert not is_excerpt(wrong, printed)


def test_links_lead_to_files_and_headings():
    broken = [
        f"{name_of(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert set(PAGES) - {target for target, _ in links_of(index)} == {ROOT / "README.md", index}


def test_the_paths_that_the_docs_mention_exist():
    mentions = {(name_of(page), path) for page in PAGES for path in PATH.findall(page.read_text("utf-8"))}
    assert mentions and not sorted((page, path) for page, path in mentions if not (ROOT / path).exists())


def test_the_pages_that_the_source_mentions_exist():
    mentions = {page for path in SOURCES for page in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert mentions and not sorted(page for page in mentions if not (ROOT / page).exists())


def test_the_notes_that_the_docs_mention_exist():
    source = "\n".join(path.read_text("utf-8") for path in SOURCES)
    titles = set(re.findall(r"^[ #]*Note \[(.*)\]$", source, re.MULTILINE))
    mentioned = {title for page in PAGES for title in re.findall(r"Note\s\[(.*?)\]", prose_of(page))}
    assert mentioned and not mentioned - titles


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    outcome = doctest.testmod(importlib.import_module(name), extraglobs={"gf": gf, "np": np})
    assert outcome.attempted and not outcome.failed


def test_the_reference_lists_exactly_the_public_names():
    reference = (ROOT / "docs" / "reference" / "api.md").read_text("utf-8")
    assert set(re.findall(r"`(gf\.[\w.]+)", reference)) == set(PUBLIC)
    assert [name for name, x in PUBLIC.items() if not x.__doc__] == []


def test_the_training_modules_load_on_first_use():
    printed = run_script("""
        print([name for name in ("nn", "optim", "random", "saving") if f"gradfuse.{name}" in sys.modules])
        print(gf.nn.__name__, "optim" in dir(gf), hasattr(gf, "absent"))
    """)
    assert printed.splitlines() == ["[]", "gradfuse.nn True False"]
