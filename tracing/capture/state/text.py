"""Strings that are made of traced values.

The digits are not known while tracing, so a placeholder stands for them. That is enough to print the string,
and it is filled in when an error is raised or `debug_print` runs. Padding, stripping and replacing wait until
then too. Whatever else would look at the digits is refused.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ....base.errors import ErrorCode
from ...core.trace import refusal, thread
from ...core.traced import Traced, stand_ins
from .session import PLACEHOLDER, session, spelled

_COPYING = "encode format format_map join"
_EDITING = "center expandtabs ljust lstrip replace rjust rstrip strip zfill"
_MARK = re.compile(rf"({PLACEHOLDER}[^<>]*#)\d+>")
_PADDED = re.compile(r"%(\(\w+\))?[-\d.]+[sr]")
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
        specs = [spec for _, spec in fields_in([str.__str__(self)])[0].values()] if thread.trace else []
        if any(type(spec) is _Edit and spec.may_cut for spec in specs) and not _MARK.sub("", self):
            self.require_shown()  # nothing may be left of it
        return True

    def __format__(self, spec: str) -> str:
        return _edited(format, self, spec) if spec else self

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


class _Edit(NamedTuple):
    """In place of a format, for a placeholder that has no value but is made of other texts."""

    function: Callable[..., str]
    args: tuple[Any, ...]

    @property
    def may_cut(self) -> bool:
        """Whether it may take digits away, and not only spaces."""
        return any(isinstance(x, str) for x in self.args[1:])


def _edited(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    args = tuple(
        str.__str__(x) if isinstance(x, str) else x if x is None else operator.index(x) for x in args
    )
    edit = _Edit(partial(function, **kwargs), args)
    for_now = args[0] if function is format and PLACEHOLDER in args[1] else edit.function(*args)
    if not thread.trace:
        return for_now
    number = len(session().described)  # with it, the whole text becomes the edit's placeholder
    text, count = _MARK.subn(rf"\g<1>{number}>", for_now)
    text += f"{PLACEHOLDER}text #{number}>" * (not count)
    session().described[text] = None, edit
    return Text(text)


def _waiting(method: Callable[..., str]) -> Callable[..., str]:
    return lambda *args, **kwargs: _edited(method, *args, **kwargs)


_PUBLIC = {name for name in dir(str) if not name.startswith("_")}
for _name in _PUBLIC.difference(_COPYING.split()).union(f"__{name}__" for name in _LOOKING.split()):
    setattr(Text, _name, (_waiting if _name in _EDITING.split() else _only_shown)(getattr(str, _name)))


def fields_in(texts: Iterable[str]) -> tuple[dict[str, tuple[Any, Any]], bool]:
    """The placeholders that some texts need, in order of age, and whether those are all that they hold."""
    text, found = "".join(texts), {}
    for mark, (x, spec) in reversed(session().described.items()):
        if mark in text:
            parts = spec.args if type(spec) is _Edit else [spec]  # one may give another's width
            inner = "".join(part for part in parts if isinstance(part, str))
            found[mark], text = (x, spec), text.replace(mark, inner)
    return dict(reversed(found.items())), PLACEHOLDER not in text


def filled(text: Any, specs: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """With the real text for the placeholders of `fields_in`, given their formats and values."""
    known: dict[str, str] = {}

    def fill(x: Any) -> Any:
        for mark in reversed(known) if isinstance(x, str) else ():
            x = x.replace(mark, known[mark])
        return x

    for mark, spec in specs.items():
        if type(spec) is _Edit:
            known[mark] = spec.function(*map(fill, spec.args))
        elif mark in values:
            known[mark] = spelled(values[mark], fill(spec))
    return fill(text)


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
        name = function.__name__ if isinstance(owner, str) else None
        is_copied = name in (None, *_COPYING.split()) or (name == "replace" and text is not args[0])
        if is_pattern or not is_copied:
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
    given = values.values() if isinstance(values, dict) else values if isinstance(values, tuple) else [values]
    pads_text = Text in map(type, given) and _PADDED.search(template)
    if (pads_text or stand_ins(values, [])) and "*" not in template:
        is_named = isinstance(values, dict) and "%(" in template
        rest, shown = iter(values if isinstance(values, tuple) else [values]), []

        def as_text(field: re.Match[str]) -> str:
            key, spec = field.groups()
            if spec == "%":
                return "%%"
            x = values[key] if is_named else next(rest, _TOO_FEW)
            if type(x) is Traced and not x.is_constant and spec[-1] in "eEfFgG" + "diuxXo" * session().quiet:
                x, spec = session().describe(x, f"!%{spec}"), "s"
            elif type(x) is Text and spec != "s":
                x, spec = _edited(operator.mod, f"%{spec}", x), "s"
            shown.extend([x] * (x is not _TOO_FEW))
            return f"%{spec}"

        template = re.sub(r"%(?:\((\w+)\))?([-+ #\d.]*[a-zA-Z%])", as_text, template)
        values = (*shown, *(() if is_named else rest))
    text: str = marked(template % values)
    return text
