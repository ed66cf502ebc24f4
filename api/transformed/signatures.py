"""Which position each argument of a call has, though it was passed by keyword or left to its default.

`Grad[1]` and `in_axes` count positions, and the function must still get the call as it was written.

Note [Decorators]
`functools.wraps` makes a wrapper show the signature of what it wraps, whatever it does with the arguments.
So a wrapper's own parameters come first. Its `*args` take the names of the parameters that they reach in its
call of the wrapped function. Where the source does not show that, they take the names that follow its own,
if those are the first that it shows and it is not seen to move them. The defaults that it shows count only if
its source hands `*args, **kwargs` on untouched, since it may supply values of its own.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from inspect import Parameter, Signature
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..tracing import capture
from ..tracing.core import shells

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def signature_of(function: Callable[..., Any]) -> Signature | None:
    """The signature that a callable shows."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def true_signature(function: Any) -> Signature | None:
    """The signature by which a callable takes its arguments, as far as that is certain."""
    cls = type(function)
    if hasattr(cls, "_signature") and cls.__module__.startswith("gradfuse."):
        return function._signature()  # type: ignore[no-any-return]
    if cls is MethodType:
        return signature_of(MethodType(_showing(true_signature(function.__func__)), function.__self__))
    if isinstance(function, partial):
        return signature_of(
            partial(_showing(true_signature(function.func)), *function.args, **function.keywords)
        )
    if cls is FunctionType:
        return _through(function, function, 0)
    if type(cls.__call__) is FunctionType and hasattr(function, "__wrapped__"):
        return _through(function, cls.__call__, 1)
    if hasattr(cls, "__call__") and hasattr(cls.__call__, "__wrapped__"):  # noqa: B004
        return true_signature(MethodType(cls.__call__, function))
    return true_signature(function.__wrapped__) if hasattr(cls, "cache_info") else signature_of(function)


def _showing(signature: Signature | None) -> Callable[..., None]:
    def blank(*args: Any, **kwargs: Any) -> None:
        """For `inspect` to bind arguments to."""

    vars(blank)["__signature__"] = signature
    return blank


def _through(wrapper: Any, body: FunctionType, bound: int) -> Signature | None:
    """See Note [Decorators]. `body` is what a call of the wrapper runs, with so many arguments bound."""
    bare = FunctionType(body.__code__, {}, None, body.__defaults__, body.__closure__)
    bare.__kwdefaults__ = body.__kwdefaults__
    own = inspect.signature(MethodType(bare, wrapper) if bound else bare)
    inner, shown = getattr(wrapper, "__wrapped__", None), getattr(wrapper, "__signature__", None)
    is_stated = isinstance(shown, Signature) and shown is not getattr(inner, "__signature__", None)
    named = [p for p in own.parameters.values() if p.kind in _POSITIONAL]
    if not body.__code__.co_flags & inspect.CO_VARARGS or not (is_stated or callable(inner)):
        return own
    shown = shown if is_stated else true_signature(inner)
    later = [p for p in shown.parameters.values() if p.kind <= p.VAR_POSITIONAL] if shown else []
    is_alike = [p.name for p in later[: len(named)]] == [p.name for p in named]
    start, touches = _handling(body.__code__, _names_for(inner, body, wrapper), len(named), is_alike)
    if is_stated:
        start = len(named) if is_alike else None
    if not shown or start is None:
        return own
    later = [p for k, p in enumerate(later) if k >= start or p.kind is p.VAR_POSITIONAL]
    later = [p.replace(default=p.empty) if touches else p for p in later]
    if not body.__code__.co_flags & inspect.CO_VARKEYWORDS:
        later = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind in _POSITIONAL else p for p in later]
    rest = [p for p in own.parameters.values() if p.kind > p.VAR_POSITIONAL]
    try:
        return Signature([*named, *later, *rest])
    except ValueError:  # the wrapper keeps one of the names for itself
        return own


def _names_for(inner: Any, body: FunctionType, wrapper: Any) -> frozenset[str]:
    """How a wrapper's source may spell the function that it wraps."""
    code = body.__code__
    known = {name: body.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, body.__closure__ or ()):
        with suppress(ValueError):  # it is empty
            known[name] = cell.cell_contents
    if body is not wrapper and code.co_argcount:
        known |= {f"{code.co_varnames[0]}.{name}": x for name, x in shells.attributes(wrapper).items()}
    return frozenset(name for name, x in known.items() if x is inner)


@lru_cache(maxsize=256)
def _handling(code: CodeType, callees: frozenset[str], named: int, is_alike: bool) -> tuple[int | None, bool]:
    """At which position a wrapper hands its `*args` on, if known, and whether it may touch them."""
    usual = named if is_alike else None
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):
        return usual, True
    _, args, kwargs = inspect.getargs(code)
    uses = {node for node in nodes if isinstance(node, ast.Name) and node.id in (args, kwargs)}
    is_rebound = any(use.id == args and not isinstance(use.ctx, ast.Load) for use in uses)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    direct = [call for call in calls if ast.unparse(call.func) in callees]
    untouched: set[ast.expr] = set()
    starts: set[int | None] = set()
    for call in direct or calls:
        starred = [(k, x.value) for k, x in enumerate(call.args) if isinstance(x, ast.Starred)]
        if not starred or (kwargs and all(keyword.arg for keyword in call.keywords)):
            continue  # not the call that hands them on
        position, value = starred[0]
        if direct and ast.unparse(call.args[position]) == f"*{args}" and not is_rebound:
            starts.add(position)
        else:
            moves = position != named or len(starred) > 1 or isinstance(value, ast.Subscript | ast.BinOp)
            starts.add(None if moves else usual)
        if len(call.args) == position + 1 and len(call.keywords) == bool(kwargs):
            untouched |= {value, *(keyword.value for keyword in call.keywords)}
    start = None if len(starts) > 1 else next(iter(starts), usual)
    return start, not uses or not uses <= untouched


def unplaced(function: Callable[..., Any], keywords: Iterable[str]) -> list[str]:
    """Those of the keywords that a function shows as positional, though its decorator hides where they go."""
    shown, true = signature_of(function), true_signature(function)
    if not (shown and true) or all(p.kind is not p.VAR_POSITIONAL for p in true.parameters.values()):
        return []
    names = {p.name for p in shown.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD}
    return [name for name in keywords if name in names and name not in true.parameters]


def positional_count(function: Callable[..., Any]) -> int | None:
    """The most positional arguments that a function takes; None if that is unknown or unlimited."""
    signature = true_signature(function)
    kinds = [parameter.kind for parameter in signature.parameters.values()] if signature else []
    if not signature or Parameter.VAR_POSITIONAL in kinds:
        return None
    return sum(kind in _POSITIONAL for kind in kinds)


class Spelling(NamedTuple):
    """How a call was written, before `by_position` moved its arguments."""

    positional: int  # how many are passed by position
    names: tuple[str, ...]  # of the parameters that follow them
    keywords: tuple[str, ...]  # in the order passed

    def restore(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        named = dict(zip(self.names, args[self.positional :])) | kwargs
        return args[: self.positional], {name: named[name] for name in self.keywords}

    def calling(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What takes the arguments by position, and calls the function with them as they were written."""
        return partial(_call_as_written, self, function) if self.names else function


def _call_as_written(spelling: Spelling, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = spelling.restore(args, kwargs)
    return capture.call(function, *args, **kwargs)


def by_position(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    count: int = 0,
    needed: Container[int] | None = None,
    most: int | None = None,
) -> tuple[tuple[Any, ...], dict[str, Any], Spelling]:
    """A call with its keywords in their positions, up to the `most`, and the way back.

    The first `count` positions are filled if they can be: by the default if the position is `needed`, as
    all are unless told, and otherwise by a None that the function does not get.
    """
    signature = true_signature(function) if kwargs or len(args) < count else None
    parameters = [p for p in signature.parameters.values() if p.kind in _POSITIONAL] if signature else []
    shown = signature_of(function) if signature else None
    optional = [p.name for p in shown.parameters.values() if p.default is not p.empty] if shown else []
    passed, names, keywords, rest = len(args), [], list(kwargs), dict(kwargs)
    for k, parameter in list(enumerate(parameters))[passed:most]:
        name, is_named = parameter.name, parameter.kind is not parameter.POSITIONAL_ONLY
        is_needed = needed is None or k in needed or not is_named
        if is_named and name in rest:
            value = rest.pop(name)
        elif k < count and is_needed and parameter.default is not parameter.empty:
            value = parameter.default
            keywords += [name] * is_named
        elif k < count and not is_needed and (name in optional or parameter.default is not parameter.empty):
            value = None
        else:
            break
        args, passed = (*args, value), passed + (not is_named)
        names += [name] * is_named
    return args, rest, Spelling(passed, tuple(names), tuple(keywords))


def argument_names(signature: inspect.Signature | None, count: int, keywords: Sequence[str]) -> list[str]:
    """For a call with so many arguments in all, the last of them by keyword."""
    named = [
        p.name
        for p in (signature.parameters.values() if signature else ())
        if p.kind <= p.POSITIONAL_OR_KEYWORD
    ]
    return [*(named[k] if k < len(named) else f"args[{k}]" for k in range(count - len(keywords))), *keywords]
