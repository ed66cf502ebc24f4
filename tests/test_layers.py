"""Imports point one way: `ir` is the ground and `api` the roof."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "ir": set(),
    "tracing": {"ir"},
    "transforms": {"ir"},
    "lowering": {"ir"},
    "runtime": {"ir", "lowering"},
    "api": {"ir", "tracing", "transforms", "lowering", "runtime"},
}


def imported_names(source, package):
    """The absolute dotted name of everything a module imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def imported_layers(source, package):
    ours = [name[1:2] for name in imported_names(source, package) if name[0] == "gradfuse"]
    return {part[0] if part and part[0] in MAY_IMPORT else "api" for part in ours}


def modules(layer):
    for path in (ROOT / layer).rglob("*.py"):
        folders = path.relative_to(ROOT).parts[:-1]
        yield path, ["gradfuse", *folders[layer == "api" :]]


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    for path, package in modules(layer):
        assert imported_layers(path.read_text(), package) <= MAY_IMPORT[layer] | {layer}, path


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("def f():\n    from ..runtime.pool import Pool", "runtime"),
        ("from .. import tracing", "tracing"),
        ("from .. import Jit", "api"),
        ("import gradfuse", "api"),
        ("from .ops import Read", "ir"),
    ],
)
def test_every_spelling_of_an_import_is_seen(source, layer):
    assert imported_layers(source, ["gradfuse", "ir"]) == {layer}


def test_numpy_and_llvmlite_are_the_only_packages_needed():
    allowed = {"gradfuse", "numpy", "llvmlite", *sys.stdlib_module_names}
    for layer in MAY_IMPORT:
        for path, package in modules(layer):
            at_import = [
                node
                for node in ast.parse(path.read_text()).body
                if isinstance(node, ast.Import | ast.ImportFrom)
            ]
            names = imported_names("\n".join(map(ast.unparse, at_import)), package)
            assert {name[0] for name in names} <= allowed, path
