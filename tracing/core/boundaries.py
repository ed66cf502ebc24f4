"""Where the user's code meets other code: registered stand-ins, constant classes and installed libraries."""

from __future__ import annotations

import inspect
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakSet

from ...base.errors import Location, TransformError
from ..policy.code import CONVERSIONS
from .registry import name_of, unsupported
from .trace import current, here, thread

REPLACEMENTS: dict[Hashable, tuple[Any, Callable[..., Any]]] = {}  # the callee and its stand-in, by identity
CONSTANT_CLASSES: WeakSet[type] = WeakSet()


class Boundary(NamedTuple):
    """A call that leaves the user's code, and what to write to take charge of it."""

    function: str
    location: Location
    opaque: bool  # tracing cannot follow it; otherwise it descends into the library's source
    advice: str

    def __str__(self) -> str:
        what = "an opaque call of" if self.opaque else "tracing descends into"
        return f"{self.location}: {what} {self.function}\n{self.advice}"


class _State(threading.local):
    def __init__(self) -> None:
        self.entered: list[Any] = []  # callees that now mean themselves, whatever is registered
        self.found: dict[Boundary, None] | None = None  # collected only for `porting_hints`
        self.pretend: Callable[..., Any] | None = None  # and how that gets past an opaque call


state = _State()


def replacement(callee: Any) -> Callable[..., Any] | None:
    """What was registered to be called in place of a function or method."""
    if not REPLACEMENTS:
        return None
    if identity(callee) in REPLACEMENTS:
        return None if is_inside(callee) else REPLACEMENTS[identity(callee)][1]
    callee = _as_method(callee)
    function = replacement(callee.__func__) if isinstance(callee, types.MethodType) else None
    return function and types.MethodType(function, callee.__self__)


def _as_method(callee: Any) -> Any:
    """For a callable object, its bound `__call__`, which is what a rule is registered for."""
    method = getattr(type(callee), "__call__", None)  # noqa: B004
    return types.MethodType(method, callee) if inspect.isfunction(method) else callee


def identity(callee: Any) -> Hashable:
    """A key for a callee, which may be unhashable. Each look-up of a bound method makes a new, equal one."""
    return callee if type(callee) in (types.MethodType, types.BuiltinMethodType) else id(callee)


def is_inside(function: Any) -> bool:
    return identity(function) in state.entered


@contextmanager
def inside(function: Any) -> Iterator[None]:
    state.entered.append(identity(function))
    try:
        yield
    finally:
        state.entered.pop()


@contextmanager
def untraced() -> Iterator[None]:
    """Run Python as if no trace were under way."""
    outer, thread.trace = thread.trace, None
    try:
        yield
    finally:
        thread.trace = outer


def is_constant_class(cls: type) -> bool:
    return bool(CONSTANT_CLASSES) and any(base in CONSTANT_CLASSES for base in cls.__mro__)


def owner_of(callee: Any) -> type | None:
    """The class that a callee constructs, or is a bound method or an instance of."""
    owner = callee.__self__ if isinstance(callee, types.MethodType) else callee
    return None if inspect.isroutine(owner) else owner if isinstance(owner, type) else type(owner)


@contextmanager
def descending(function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[None]:
    """Trace into an installed package. What fails in there is reported at the user's call."""
    at, trace = here(), current()
    bases = type(args[0]).__mro__ if args else ()
    is_method = any(vars(base).get(function.__name__) is function for base in bases)
    callee, given = (types.MethodType(function, args[0]), args[1:]) if is_method else (function, args)
    if state.found is not None:
        note(callee, given, kwargs, False, at)
    outer, trace.caller = trace.caller, at
    try:
        yield
    except TransformError as error:
        if error.location == at:
            hint = f"{error.hint}\nor call it at run time:\n{advice(callee, len(given), list(kwargs), True)}"
            TransformError.__init__(error, error.code, error.message, at, hint)
        raise
    finally:
        trace.caller = outer


@contextmanager
def calling_back(callee: Any, args: Sequence[Any]) -> Iterator[None]:
    """Run library code on plain arguments. It can still meet traced values, in a function among them."""
    at = here()
    try:
        yield
    except TransformError as error:
        if any(inspect.isfunction(x) and x.__closure__ for x in args):
            comment = f"call {_public_name(callee)} here; x is what its callback reads"
            text = _wrapper_template("solve", comment)
            if state.found is not None:
                state.found[Boundary(name_of(callee), at, True, text)] = None
            hint = f"{error.hint}\nor call it at run time:\n{text}"
            TransformError.__init__(error, error.code, error.message, error.location, hint)
        raise


def parameter_names(function: Any, count: int) -> list[str]:
    """Names for a function's first arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[k] if k < len(names) else f"x{k}" for k in range(count)]


def _short_name(function: Any) -> str:
    name = str(getattr(function, "__name__", ""))
    return name if name.isidentifier() else "function"


def _public_name(x: Any) -> str:
    """The shortest dotted name that reaches it. SciPy's ufuncs do not know their module."""
    parts = str(getattr(x, "__module__", None) or "scipy.special").split(".")
    for module in (".".join(parts[: k + 1]) for k in range(len(parts))):
        if module != "__main__" and getattr(sys.modules.get(module), "__dict__", {}).get(_short_name(x)) is x:
            return f"{module}.{_short_name(x)}"
    return name_of(x).removeprefix("__main__.").removeprefix("ctypes.")  # a C function is in no module


def rule_template(function: Any, count: int, which: str, keywords: Sequence[str] = (), name: str = "") -> str:
    """The source of an empty rule for a call with `count` positional arguments."""
    names, rest = parameter_names(function, count), [f"{keyword}=None" for keyword in keywords]
    taken = {*names, *keywords}
    y = "out" if "y" in taken else "y"
    dy, *slopes = (f"d_{x}" if f"d{x}" in taken else f"d{x}" for x in [y, *names])
    seeds, gives = slopes, f"{y}, {dy}"
    if which == "pullback":
        seeds, gives = [dy], ", ".join(slopes) + "," * (count == 1)
    parameters = ", ".join([*names, *seeds, *["*"] * bool(rest), *rest])
    return f"    @{name or _short_name(function)}.{which}\n    def _({parameters}): ...  # return {gives}"


def _wrapper_template(name: str, comment: str) -> str:
    head = f"    @gf.Custom(result_like=lambda x: ...)\n    def {name}(x): ...  # {comment}\n"
    return head + rule_template(lambda x: x, 1, "pullback", name=name)


def _unsupported_package(callee: Any) -> str | None:
    """The callee's package, if a Custom can neither take nor return its objects."""
    module = f"{getattr(owner_of(callee) or callee, '__module__', None)}."
    return next((package for package in CONVERSIONS if module.startswith(f"{package}.")), None)


def _on_arrays(package: str) -> str:
    return _wrapper_template("wrapped", f"use {package} here; take and return arrays")


def conversion_hint(package: str) -> str:
    """For a traced value that meets an object of one of the packages in `CONVERSIONS`."""
    first = f"use NumPy, and make each {package} object x an array with {CONVERSIONS[package]}"
    return f"{first}\nor call it at run time:\n{_on_arrays(package)}"


def advice(callee: Any, count: int, keywords: Sequence[str], opaque: bool) -> str:
    """What to write so that a call has a derivative of the user's choosing."""
    if package := _unsupported_package(callee):
        return _on_arrays(package)
    owner, callee = owner_of(callee), _as_method(callee)
    if isinstance(callee, types.MethodType):
        callee, count = callee.__func__, count + 1
    name = f"custom_{_short_name(callee).strip('_')}"
    parameters = ", ".join([*parameter_names(callee, count), *keywords])
    like = f", result_like=lambda {parameters}: ..." if opaque else ""
    text = f"    {name} = gf.Custom({_public_name(callee)}{like}).register()\n"
    text += rule_template(callee, count, "pullback", keywords, name)
    if owner and not opaque:  # the methods of a constant class are still traced
        text += (
            f"\n  or, if it carries no differentiable data:\n    gf.nondifferentiable({_public_name(owner)})"
        )
    return text


def note(callee: Any, args: Sequence[Any], kwargs: dict[str, Any], opaque: bool, at: Location) -> str:
    """Enter a boundary in the survey, if one is under way, and give the advice for it."""
    text = advice(callee, len(args), list(kwargs), opaque)
    if state.found is not None:
        state.found[Boundary(name_of(callee), at, opaque, text)] = None
    return text


def opaque_call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Refuse a call that tracing cannot follow. A survey goes on with a made-up result."""
    text = note(callee, args, kwargs, True, here())
    if state.pretend and (result := state.pretend(callee, args, kwargs)) is not NotImplemented:
        return result
    if package := _unsupported_package(callee):
        raise unsupported(name_of(callee), conversion_hint(package))
    raise unsupported(name_of(callee), f"write it with supported functions, or call it at run time:\n{text}")
