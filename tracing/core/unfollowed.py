"""Why the code that is running now is not followed, for a refusal to name the real cause."""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import Any

from ..policy.code import CONVERSIONS, FOLLOWED, Code
from .boundaries import conversion_hint
from .trace import code_of_frame


def _is_rewritten(frame: FrameType) -> bool:
    return "_gf" in frame.f_code.co_freevars  # the variable through which it reaches the hooks


def culprit(hint: str) -> tuple[str, str]:
    """Words for the end of a message, and the hint that then applies in place of this one."""
    frame: Any = sys._getframe(1)
    library = None  # the outermost frame of a library's, below the user's line
    while frame is not None and (code := code_of_frame(frame)) not in FOLLOWED:
        library, frame = library if code is Code.OURS else frame, frame.f_back
    if library is not None:
        module = str(library.f_globals.get("__name__"))
        package = ".".join(part for part in module.split(".")[:2] if not part.startswith(("_", "core")))
        if module.startswith("numba."):
            return ", inside Numba", "call `gf.Jit(f)` in place of its `f`"
        if package in CONVERSIONS:
            return f", inside {package}, whose objects cannot hold traced values", conversion_hint(package)
        where = f", inside {package}'s `{library.f_code.co_name}`, which cannot be traced"
        return where, "write it with NumPy's functions, or wrap the call in gf.Custom with `result_like`"
    if frame is None:
        return "", hint
    if not _is_rewritten(frame):
        why = "its source is not in a file that is unchanged since import, or a library or Python calls it"
        return f", in `{frame.f_code.co_name}`, which is not followed: {why}", hint
    return (", in a generator" if frame.f_code.co_flags & inspect.CO_GENERATOR else ""), hint
