"""Rewrites the tables of supported functions from the registry: `python tools/list_functions.py`."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gradfuse.libraries import load_all
from gradfuse.tracing import libraries
from gradfuse.tracing.core import ports, registry

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
MARK = "<!-- Written by tools/list_functions.py from here on. -->\n"

# The modules of tracing/libraries under each heading. Any other gets a heading of its own.
TOPICS = {
    "Elementwise": "numpy.ufuncs numpy.ufunc_methods numpy.elementwise numpy.complex",
    "Reductions and scans": "numpy.reductions",
    "Statistics": "numpy.statistics",
    "Sorting, quantiles and searching": "numpy.sorting numpy.quantiles numpy.sets",
    "Views and shapes": "numpy.shapes",
    "New arrays": "numpy.creation",
    "Joining, splitting and padding": "numpy.joining numpy.padding",
    "Chosen entries": "numpy.picking numpy.masks",
    "Mapping your function": "numpy.mapping",
    "Products": "numpy.products numpy.einsum",
    "Differences, convolutions and polynomials": "numpy.calculus",
    "Linear algebra": "numpy.linalg numpy.linalg_aliases numpy.norms",
    "Fourier transforms": "numpy.fourier",
    "`math`": "stdlib.math",
    "`cmath`": "stdlib.cmath",
}
# Python's own operators and builtins, which other pages describe.
UNLISTED = ["numpy.indexing", "stdlib.numbers", "stdlib.operator", "stdlib.builtins", "stdlib.searching"]
Row = tuple[str, str, str]  # a topic, a name and its options
PACKAGE = f"{libraries.__name__}."


def spelling(callee: Any) -> str:
    name = callee if isinstance(callee, str) else registry.name_of(callee)
    if name.endswith("AxisConcatenator.__getitem__"):
        return "np.r_`, `np.c_"
    if name.endswith("vectorize.__call__"):
        return "np.vectorize"
    if "scimath." in name:
        return f"np.emath.{name.rpartition('.')[2]}"
    if name.startswith("numpy.lib.") or "sliding_window" in name:
        return f"np.lib.stride_tricks.{name.rpartition('.')[2]}"
    return name.replace("numpy.", "np.").replace("ndarray.", ".").replace("math.integer.", "math.")


def keywords(implementation: Any) -> str:
    """The optional parameters. Any other keyword is refused by name."""
    parameters = inspect.signature(implementation).parameters.values()
    return ", ".join(p.name for p in parameters if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY)


def numpy_rows() -> Iterator[Row]:
    topic_of = {module: topic for topic, modules in TOPICS.items() for module in modules.split()}
    named = [resolved(name) for name in registry.BY_NAME if name.startswith("scipy.")]
    of_scipy = {id(x) for x in named if not registry.name_of(x).startswith("numpy")}
    for callee, implementation in (registry.IMPLEMENTATIONS | registry.BY_NAME).items():
        package, _, module = getattr(implementation, "func", implementation).__module__.partition(PACKAGE)
        is_scipys = callee.startswith("scipy.") if isinstance(callee, str) else id(callee) in of_scipy
        if not package and module not in UNLISTED and not is_scipys:
            yield topic_of.get(module, f"`{module}`"), spelling(callee), keywords(implementation)


def scipy_rows() -> Iterator[Row]:
    entries = [
        (name, x) for name, x in registry.BY_NAME.items() if name.startswith("scipy.") and resolved(name)
    ]
    entries += [(public_name(callee), port) for callee, port in ports.PORTS.values()]
    for name, implementation in entries:
        if name and "._" not in name:
            _, package, rest = name.split(".", 2)
            is_ufunc = isinstance(resolved(name), np.ufunc)
            yield f"`scipy.{package}`", rest, "" if is_ufunc else keywords(implementation)
    for cls, twin in ports.TWINS.items():
        if name := public_name(cls):
            members = ", ".join(f".{member}" for member in dir(twin) if member[0] != "_" and member != "of")
            yield f"`scipy.{name.split('.')[1]}`", name.split(".", 2)[2], members


def resolved(name: str) -> Any:
    owner, _, attribute = name.rpartition(".")
    return getattr(resolve_name(owner), attribute, None)


@cache
def exported() -> dict[int, str]:
    """SciPy's public names by the id of what they name, with the methods of its classes."""
    modules = [name for name in sys.modules if name.startswith("scipy.") and "._" not in name]
    names: dict[int, str] = {}
    for module in sorted(modules, key=lambda name: (name.count("."), name)):
        for name, x in sorted(vars(sys.modules[module]).items()):
            home = str(getattr(x, "__module__", None) or module)
            if name[0] != "_" and callable(x) and home.startswith((module, "scipy.special")):
                names.setdefault(id(x), f"{module}.{name}")
                for member, method in vars(x).items() if isinstance(x, type) else ():
                    names.setdefault(id(getattr(method, "__func__", method)), f"{module}.{name}.{member}")
    return names


def public_name(x: Any) -> str:
    return exported().get(id(x), "")


def tables(rows: Iterable[Row], topics: Iterable[str], heading: str) -> str:
    found: dict[str, dict[str, list[str]]] = {topic: defaultdict(list) for topic in topics}
    for topic, name, options in rows:
        found.setdefault(topic, defaultdict(list))[options].append(name)
    lines = []
    for topic, groups in found.items():
        lines += ["", f"### {topic}", "", f"| Functions | {heading} |", "|---|---|"]
        entries = [(sorted(set(names), key=by_last_name), options) for options, names in groups.items()]
        for names, options in sorted(entries, key=lambda entry: by_last_name(entry[0][0])):
            lines.append(f"| {', '.join(f'`{name}`' for name in names)} | {options} |")
    return "\n".join(lines) + "\n"


def by_last_name(name: str) -> tuple[str, int, str]:
    return name.rpartition(".")[2].lower(), -len(name), name


def pages() -> dict[Path, str]:
    libraries.load()
    load_all()
    written = {
        REFERENCE / "functions.md": tables(numpy_rows(), TOPICS, "Optional arguments"),
        REFERENCE / "scipy" / "README.md": tables(sorted(scipy_rows()), (), "Optional arguments, or members"),
    }
    return {path: path.read_text("utf-8").partition(MARK)[0] + MARK + text for path, text in written.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
