"""Bringing existing code along: classes without derivatives, and a survey of library calls."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .base.errors import TransformError
from .ir.ops import Callback
from .stopping import stop_gradient
from .tracing import capture
from .tracing.core import boundaries
from .tracing.core.boundaries import Boundary
from .tracing.core.trace import current, thread
from .tracing.core.traced import StandIn, Traced, plain, substitute, unboxed, wrap
from .tracing.core.trees import flatten, is_node, leaf_forms, unflatten
from .tracing.functions import Arguments
from .tracing.programs import trace_program
from .transformed import require_function

C = TypeVar("C", bound=type)
_MACHINERY = frozenset(
    f"__{name}__"
    for name in [
        "new",
        "del",
        "getattr",
        "getattribute",
        "setattr",
        "delattr",
        "init_subclass",
        "class_getitem",
        "hash",
        "eq",
        "repr",
    ]
)


def nondifferentiable(cls: C) -> C:
    """Mark a class as carrying no differentiable data.

    Its instances are static values with the gradient None, even if it is a dataclass. What its constructor
    stores and what its methods and properties return are constants to every derivative.
    """
    if not isinstance(cls, type):
        raise TypeError("nondifferentiable marks a class; for a function, use gf.NoGrad")
    if cls not in boundaries.CONSTANT_CLASSES:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        for name, member in members.items():
            if name not in _MACHINERY and (constant := _constant_member(name, member)):
                setattr(cls, name, constant)
        boundaries.CONSTANT_CLASSES.add(cls)
    return cls


def _constant_member(name: str, member: Any) -> Any:
    if isinstance(member, classmethod | staticmethod):
        return type(member)(_constant(name, member.__func__))
    if isinstance(member, property) and member.fget:
        return member.getter(_constant(name, member.fget))
    return _constant(name, member) if inspect.isfunction(member) else None


def _constant(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def constant(*args: Any, **kwargs: Any) -> Any:
        result = capture.call(function, *args, **kwargs) if thread.trace else function(*args, **kwargs)
        if name == "__init__":
            slots = [slot for base in type(args[0]).__mro__ for slot in vars(base).get("__slots__", ())]
            for attribute in [*getattr(args[0], "__dict__", ()), *slots]:
                held = getattr(args[0], attribute, None)
                if (stopped := _stopped(held)) is not held:
                    object.__setattr__(args[0], attribute, stopped)
        return _stopped(result)

    return constant


def _stopped(tree: Any) -> Any:
    """Unlike `stop_gradient`, this takes objects of any type, and keeps those that hold nothing traced."""

    def stop(x: Any) -> Any:
        if isinstance(x, StandIn):
            return x if isinstance(x, Traced) and x.is_constant else stop_gradient(x)
        return stop_gradient(x) if is_node(type(x)) and thread.trace else x

    return substitute(unboxed(tree), stop)


class PortingHints(tuple[Boundary, ...]):
    """The boundaries in the order met. `error` is what ended the survey early, if anything did."""

    error: TransformError | None = None

    def __str__(self) -> str:
        parts = [*map(str, self), *([f"tracing stopped at {self.error}"] if self.error else [])]
        return "\n\n".join(parts) or "tracing meets no installed library and no opaque call"

    __repr__ = __str__


def porting_hints(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PortingHints:
    """Each place where tracing `function(*args)` enters an installed library or meets an opaque call.

    Nothing is compiled or cached. To get past an opaque call, it is tried on arrays filled with 0.5.
    """
    require_function(function, "porting_hints")
    state, error = boundaries.state, None
    outer, found = (state.found, state.pretend), dict[Boundary, None]()
    state.found, state.pretend = found, _pretend
    try:
        arguments = Arguments.of(args, kwargs)  # any float among them may be meant to be differentiated
        floats = [k for k, leaf in enumerate(arguments.leaf_forms) if leaf.type.is_inexact]
        trace_program(
            functools.partial(capture.call, function), arguments._replace(trees=()), (), floats, True
        )
    except TransformError as stop:
        error = stop
    finally:
        state.found, state.pretend = outer
    hints = PortingHints(found)
    hints.error = error
    return hints


def _pretend(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Traced values typed like an opaque call's result, or NotImplemented if a trial call fails."""

    def sample(x: Any) -> Any:
        if not isinstance(x, Traced):
            return x
        return x.constant() if x.is_constant else plain(np.full(x.shape, 0.5).astype(x.dtype), x.kind)

    trial_args, trial_kwargs = substitute((args, kwargs), sample)
    with contextlib.suppress(Exception):
        with boundaries.untraced(), np.errstate(all="ignore"):
            form = flatten(callee(*trial_args, **trial_kwargs), [])
        leaves = leaf_forms(form)
        values = current().emit(Callback(callee, tuple(leaf.type for leaf in leaves)))
        return unflatten(form, (wrap(value, leaf.kind) for value, leaf in zip(values, leaves)))
    return NotImplemented
