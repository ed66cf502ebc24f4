"""Imports point one way, between folders and inside them, and make no circle."""

import ast
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "base": "",
    "ir": "base",
    "tracing": "base ir",
    "transforms": "base ir",
    "lowering": "base ir",
    "runtime": "base ir lowering",
    "api": "base ir tracing transforms lowering runtime",
}
# In each of these folders, a part may import only those to its right. `*` stands for the modules not named.
ORDERS = {
    "api": "moved libraries bridges nn debug * custom tape transformed tree values",
    "api/tape": "tape recording variable steps *",
    "api/transformed": "differentiating hidden function preconditions *",
    "tracing": "* libraries capture core policy",
    "tracing/libraries": "* stdlib numpy common versions",
    "tracing/capture": "* python writes control state syntax",
    "transforms": (
        "autodiff committing distribution totals cuts pieces stencils batching contractions simplify *"
    ),
    "transforms/autodiff": "* rules",
    "lowering": "lower explain reasons codegen schedule nests *",
    "runtime": "entry export * link settings cpython",
}
EXTRAS = {  # these are imported on first use
    "api/bridges/for_jax.py": {"jax"},
    "api/bridges/for_torch.py": {"torch"},
    "api/distributed.py": {"cloudpickle", "dask"},
}


def dotted(path):
    """The name under which a source file is installed."""
    parts = [part for part in path.with_suffix("").parts if part != "__init__"]
    return ".".join(["gradfuse", *parts[parts[0] == "api" :]])


PATHS = [path.relative_to(ROOT) for folder in MAY_IMPORT for path in sorted((ROOT / folder).rglob("*.py"))]
MODULES = {dotted(path): path for path in PATHS}


def imported_names(tree, package):
    """The dotted name of all that a module imports, also inside functions and by `import_module`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            if isinstance(node.args[0], ast.Constant):
                yield resolve_name(node.args[0].value, package)
            else:  # a computed name may be that of any module in the package
                yield from (name for name in MODULES if name.startswith(f"{package}."))


def imported_paths(source, path):
    names = imported_names(ast.parse(source), dotted(path.parent / "__init__.py"))
    modules = (name if name in MODULES else name.rpartition(".")[0] for name in names)
    return {MODULES[name] for name in modules if name in MODULES} - {path}


IMPORTS = {path: imported_paths((ROOT / path).read_text("utf-8"), path) for path in PATHS}


def points_up(importer, imported):
    top = importer.parts[0]
    if imported.parts[0] != top:
        return imported.parts[0] not in MAY_IMPORT[top].split()
    for folder, order in ORDERS.items():
        if importer.is_relative_to(folder) and imported.is_relative_to(folder):
            parts = [path.relative_to(folder).parts[0].removesuffix(".py") for path in (importer, imported)]
            ours, theirs = (order.split().index(part if part in order.split() else "*") for part in parts)
            if ours > theirs and parts[0] != "__init__":
                return True
    return False


def test_no_import_points_up():
    assert not [(str(a), str(b)) for a in PATHS for b in IMPORTS[a] if points_up(a, b)]


def test_there_is_no_circle():
    TopologicalSorter(IMPORTS).prepare()
    with pytest.raises(CycleError):
        TopologicalSorter(IMPORTS | {Path("tracing/core/trace.py"): {Path("tracing/functions.py")}}).prepare()


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from ..capture.hooks import call",
        "from .. import capture",
        "from ... import Jit",
        "import gradfuse.runtime.threads",
        "import_module('..libraries', __package__)",
        "importlib.import_module('gradfuse.tracing.functions')",
    ],
)
def test_every_spelling_of_an_upward_import_is_seen(source):
    path = Path("tracing/core/trace.py")
    (imported,) = imported_paths(source, path)
    assert points_up(path, imported)


def test_numpy_and_llvmlite_are_the_only_packages_needed():
    for path in PATHS:
        tree = ast.parse((ROOT / path).read_text("utf-8"))
        packages = {
            name.partition(".")[0] for name in imported_names(tree, dotted(path.parent / "__init__.py"))
        }
        packages -= set(path.parts[2:3] if path.is_relative_to("api/libraries") else ())  # its own library
        packages -= EXTRAS.get(path.as_posix(), set())
        assert packages <= {"gradfuse", "numpy", "llvmlite", *sys.stdlib_module_names}, path
