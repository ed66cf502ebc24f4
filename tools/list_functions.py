"""Rewrites the tables in docs/reference/functions.md from the registry: `python tools/list_functions.py`."""

from __future__ import annotations

import inspect
from collections import defaultdict
from pathlib import Path
from typing import Any

from gradfuse.tracing import libraries
from gradfuse.tracing.core import registry

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "functions.md"
MARK = "<!-- Written by tools/list_functions.py from here on. -->\n"

# The modules of tracing/libraries under each heading. Any other gets a heading of its own.
TOPICS = {
    "Elementwise": "numpy.ufuncs numpy.ufunc_methods numpy.elementwise numpy.complex",
    "Reductions and scans": "numpy.reductions scipy.special",
    "Statistics": "numpy.statistics scipy.spatial",
    "Sorting, quantiles and searching": "numpy.sorting numpy.quantiles numpy.sets",
    "Views and shapes": "numpy.shapes",
    "New arrays": "numpy.creation",
    "Joining, splitting and padding": "numpy.joining numpy.padding",
    "Chosen entries": "numpy.picking numpy.masks",
    "Mapping your function": "numpy.mapping",
    "Products": "numpy.products numpy.einsum",
    "Differences, convolutions and polynomials": "numpy.calculus scipy.integrate",
    "Linear algebra": "numpy.linalg numpy.linalg_aliases numpy.norms scipy.linalg",
    "Fourier transforms": "numpy.fourier scipy.fft",
    "`math`": "stdlib.math",
    "`cmath`": "stdlib.cmath",
}
# Python's own operators and builtins, which other pages describe.
UNLISTED = ["numpy.indexing", "stdlib.numbers", "stdlib.operator", "stdlib.builtins", "stdlib.searching"]
PACKAGE = f"{libraries.__name__}."


def spelling(callee: Any) -> str:
    name = callee if isinstance(callee, str) else registry.name_of(callee)
    if name.endswith("AxisConcatenator.__getitem__"):
        return "np.r_`, `np.c_"
    if name.endswith("vectorize.__call__"):
        return "np.vectorize"
    if name.startswith("numpy.lib.") or "sliding_window" in name:
        return f"np.lib.stride_tricks.{name.rpartition('.')[2]}"
    return name.replace("numpy.", "np.").replace("ndarray.", ".").replace("math.integer.", "math.")


def keywords(implementation: Any) -> str:
    """The optional parameters. Any other keyword is refused by name."""
    parameters = inspect.signature(implementation).parameters.values()
    return ", ".join(p.name for p in parameters if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY)


def tables() -> str:
    libraries.load()
    topic_of = {module: topic for topic, modules in TOPICS.items() for module in modules.split()}
    found: dict[str, dict[str, list[str]]] = {topic: defaultdict(list) for topic in TOPICS}
    for callee, implementation in (registry.IMPLEMENTATIONS | registry.BY_NAME).items():
        package, _, module = getattr(implementation, "func", implementation).__module__.partition(PACKAGE)
        if not package and module not in UNLISTED:
            groups = found.setdefault(topic_of.get(module, f"`{module}`"), defaultdict(list))
            groups[keywords(implementation)].append(spelling(callee))
    lines = []
    for topic, groups in found.items():
        lines += ["", f"### {topic}", "", "| Functions | Optional arguments |", "|---|---|"]
        rows = [(sorted(set(names), key=by_last_name), options) for options, names in groups.items()]
        for names, options in sorted(rows, key=lambda row: by_last_name(row[0][0])):
            lines.append(f"| {', '.join(f'`{name}`' for name in names)} | {options} |")
    return "\n".join(lines) + "\n"


def by_last_name(name: str) -> tuple[str, int]:
    return name.rpartition(".")[2].lower(), -len(name)


def page() -> str:
    return PAGE.read_text().partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page())
