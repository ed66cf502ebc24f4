"""Strings that are made of traced values.

The digits are not known while tracing, so a placeholder stands for them. That is enough to print the string,
and an error's message is filled in when it is raised. Whatever would look at the digits is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from ....base.errors import ErrorCode
from ...core.trace import refusal, thread
from ...core.traced import Traced, stand_ins
from .session import PLACEHOLDER, session

_LAYING_OUT = "center encode expandtabs format format_map join ljust lstrip replace rjust rstrip strip zfill"
_LOOKING = "contains eq ge getitem gt hash iter le len lt ne"
_TOO_FEW = object()


class Text(str):
    """A string with a placeholder in it."""

    __slots__ = ()

    def require_shown(self) -> None:
        if thread.trace and not session().quiet:
            message = "the text of a traced value is not known while tracing"
            hint = "use the values themselves, and format them only to print or to raise"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, hint)

    def __bool__(self) -> bool:
        return True

    def __float__(self) -> float:
        self.require_shown()
        return float(str.__str__(self))

    def __int__(self) -> int:
        self.require_shown()
        return int(str.__str__(self))


def _only_shown(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(text: Text, *args: Any, **kwargs: Any) -> Any:
        text.require_shown()
        return method(text, *args, **kwargs)

    return checked


_PUBLIC = {name for name in dir(str) if not name.startswith("_")}
for _name in _PUBLIC.difference(_LAYING_OUT.split()).union(f"__{name}__" for name in _LOOKING.split()):
    setattr(Text, _name, _only_shown(getattr(str, _name)))


def one_of(index: Any, texts: Sequence[str]) -> str:
    """`texts[index]`, for an index that may be traced."""
    if not stand_ins(index, []):
        return texts[int(index)]
    text = f"{PLACEHOLDER}text #{len(session().described)}>"
    session().described[text] = index, texts
    return Text(text)


def marked(x: Any) -> Any:
    """The result of something that may have made a string."""
    return Text(x) if type(x) is str and PLACEHOLDER in x else x


def require_unsearched(function: Any, args: tuple[Any, ...]) -> None:
    """Before a call of the standard library. Code written in C reads a Text without asking it."""
    for text in (x for x in args if type(x) is Text):
        owner = getattr(function, "__self__", None)
        is_pattern = isinstance(owner, re.Pattern) or getattr(function, "__module__", None) == "re"
        if is_pattern or (isinstance(owner, str) and function.__name__ not in _LAYING_OUT.split()):
            text.require_shown()


def quietly(make: Callable[[], Any], quiet: bool = True) -> Any:
    """Evaluate something whose text is only shown, so that formatting it needs no values."""
    state = session()
    was, state.quiet = state.quiet, quiet
    try:
        return make()
    finally:
        state.quiet = was


def formatted(template: str, values: Any) -> str:
    """`template % values`, where a traced number can only be shown as text."""
    if stand_ins(values, []) and "*" not in template:
        is_named = isinstance(values, dict) and "%(" in template
        rest, shown = iter(values if isinstance(values, tuple) else [values]), []

        def as_text(field: re.Match[str]) -> str:
            key, spec = field.groups()
            if spec == "%":
                return "%%"
            x = values[key] if is_named else next(rest, _TOO_FEW)
            if type(x) is Traced and not x.is_constant and spec[-1] in "eEfFgG" + "diuxXo" * session().quiet:
                x, spec = session().describe(x, f"!%{spec}"), "s"
            shown.extend([x] * (x is not _TOO_FEW))
            return f"%{spec}"

        template = re.sub(r"%(?:\((\w+)\))?([-+ #\d.]*[a-zA-Z%])", as_text, template)
        values = (*shown, *(() if is_named else rest))
    text: str = marked(template % values)
    return text
