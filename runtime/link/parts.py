"""Cuts a long module into several, for threads to compile. The cuts depend on the text alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

_SHORTEST = 16_000  # characters, which take LLVM several times as long as it takes to start on a module
_MOST = 8
_NEXT_GLOBAL = re.compile(r"\n(?=define |declare |@)")
_SYMBOL = re.compile(r"@[-$\w.]+")


def parts_of(text: str) -> list[str]:
    """Modules that link to the same code. Each function is defined in one, unless it is to be inlined.

    The module's data must be constants, as each part has its own copy.
    """
    triple, *texts = _NEXT_GLOBAL.split(text)
    named = {next(_SYMBOL.finditer(x))[0]: x for x in texts}
    functions = [
        name for name, x in named.items() if x.startswith("define") and "alwaysinline" not in _head(x)
    ]
    count = min(len(text) // _SHORTEST, len(functions), _MOST)
    if count < 2:
        return [text]
    parts: list[list[str]] = [[] for _ in range(count)]
    sizes = [0] * count
    for name in sorted(functions, key=lambda name: -len(named[name])):
        lightest = sizes.index(min(sizes))
        parts[lightest].append(name)
        sizes[lightest] += len(named[name])
    seen_from_outside = named | {name: f"declare {_head(named[name])}" for name in functions}
    return ["\n".join([triple, *_with_needs(part, named, seen_from_outside), ""]) for part in parts]


def _head(definition: str) -> str:
    """A function's signature and attributes, without its linkage."""
    return definition[: definition.index(" {\n")].removeprefix("define ").removeprefix("internal ")


def _with_needs(part: list[str], named: Mapping[str, str], others: Mapping[str, str]) -> Iterable[str]:
    found = {name: named[name].replace("define internal ", "define ", 1) for name in part}
    pending = list(found.values())
    for text in pending:  # which grows meanwhile
        for name in _SYMBOL.findall(text):
            if name not in found:
                found[name] = others[name]
                pending.append(others[name])
    return found.values()
