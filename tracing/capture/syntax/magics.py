"""The code that IPython's magics have run, such as the body of a cell under `%%time`.

A magic compiles its text under a name like `<timed exec>`, and keeps no copy. But IPython keeps each cell in
`linecache`, where the magic is a call with that text as a string. These are only candidates: `source` takes
one if it compiles to the code that is running, so a cell that was edited and run again cannot mislead.
"""

from __future__ import annotations

import ast
import linecache
import re
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

_FILES = ("<timed exec>", "<timed eval>", "<magic-timeit>", "<string>")
_MAGICS = ("time", "timeit", "prun", "debug")
_MOST_OPTIONS = 8  # words before a magic's statement


def texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Those that may define a function, the newest first."""
    if code.co_filename not in _FILES or "get_ipython" not in namespace:
        return
    transform = namespace["get_ipython"]().input_transformer_manager.transform_cell
    for entry in reversed(list(linecache.cache.values())):
        match entry:
            case (_, None, list(lines), _) if any("get_ipython().run_" in line for line in lines):
                yield from _run_by("".join(lines), transform)  # a cell has no time of modification


@lru_cache(maxsize=256)
def _run_by(cell: str, transform: Callable[[str], str]) -> tuple[str, ...]:
    try:
        calls = [node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return ()
    found: list[str] = []
    for call in calls:
        words = [x.value for x in call.args if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        is_magic = getattr(call.func, "attr", None) in ("run_cell_magic", "run_line_magic")
        if is_magic and len(words) > 1 and words[0] in _MAGICS:
            for text in map(transform, _readings(*words[1:3])):
                found += [text, *(_run_by(text, transform) if "get_ipython().run_" in text else ())]
    return tuple(dict.fromkeys(found))


def _readings(line: str, body: str = "") -> list[str]:
    """The statement on a magic's line follows its options, and is run apart from the body or before it."""
    rests = [line[word.start() :] for word in re.finditer(r"\S+", line)][: _MOST_OPTIONS + 1]
    return [body, *rests, *(f"{rest}\n{body}" for rest in rests if body)]


def filed(text: str, code: CodeType) -> str:
    """A name under which errors find the lines of this text, and tracing its inner functions."""
    file = f"{code.co_filename[:-1]} {zlib.crc32(text.encode()):08x}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return file
