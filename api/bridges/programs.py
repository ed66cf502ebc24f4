"""What both bridges run: a function of a flat list of arrays, and the programs that derive from it.

A derivative is a program like any other, so a framework can differentiate and map it in turn. It runs the
function again instead of keeping its insides, which is right only if that gives the same answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.forms import Form, Leaf, Static
from ..base.guards import holds
from ..derivatives import Jvp, Vjp
from ..ir.effects import silent
from ..jit import Jit
from ..tracing import capture
from ..tracing.capture.state.inputs import fits
from ..tracing.core.trace import current, here, refusal, thread
from ..tracing.core.trees import flatten, map_tips, unflatten
from ..tracing.functions import Arguments, trace_call
from ..transformed import Specialisation, Transformed, require_function
from ..transformed.preconditions import require_pure
from ..tree import flattened
from ..vmap import Vmap


class _Hole(Enum):
    """Where a framework's array stood among the arguments."""

    ARRAY = auto()
    NUMBER = auto()  # one that the framework made of a Python number


def taken_apart(
    tree: Any, is_theirs: Callable[[Any], bool], is_number: Callable[[Any], bool] = lambda _: False
) -> tuple[Any, list[Any]]:
    """A template of the tree, and the framework's arrays that fill it. NumPy's stay in it, as copies."""
    if thread.trace is not None:
        hint = "call the plain function here"
        raise refusal(ErrorCode.UNSUPPORTED_OP, "a function for PyTorch or JAX cannot be traced", hint)
    own: list[Any] = []
    theirs: list[Any] = []

    def hole(tip: Leaf | Static) -> Form:
        if isinstance(tip, Leaf) or not is_theirs(tip.value):
            return tip
        theirs.append(tip.value)
        return Static(_Hole.NUMBER if is_number(tip.value) else _Hole.ARRAY)

    form = map_tips(flatten(tree, own, kept=is_theirs), hole)
    return unflatten(form, (np.array(x) if isinstance(x, np.ndarray) else x for x in own)), theirs


def _filled(template: Any, arrays: Iterator[Any]) -> Any:
    def fill(tip: Leaf | Static) -> Form:
        if isinstance(tip, Leaf) or not isinstance(tip.value, _Hole):
            return tip
        return Static(next(arrays).item() if tip.value is _Hole.NUMBER else next(arrays))

    form, own = flattened(template)
    return unflatten(map_tips(form, fill), iter(own))


class Program:
    """`jitted(template, *arrays)` gives a tree."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.jitted, self.name = Jit(function), name
        self.linearises: tuple[Program, tuple[int, ...]] | None = None  # what a pushforward is that of
        self._derived: dict[object, Program] = {}

    @staticmethod
    def of(function: Callable[..., Any], name: str) -> Program:
        require_function(function, name)
        return Program(partial(_on_arrays, function), name)

    def __repr__(self) -> str:
        return f"gf.{self.name}"

    def checked(self, template: Any, arrays: Sequence[Any]) -> Specialisation:
        """What a call would run, if running that again does no harm."""
        found = self.jitted._inspect((template, *arrays), {})
        require_pure(found, f"{self!r} runs a function again for its derivatives")
        return found

    def pushforward(self, moving: tuple[int, ...]) -> Program:
        """(*arrays, a tangent for each of `moving`) -> a tangent for each inexact output."""
        program = self._derive(_pushed, moving)
        program.linearises = self, moving
        return program

    def pullback(self, count: int, wanted: tuple[int, ...]) -> Program:
        """(*arrays, a cotangent or None for each output) -> a gradient for each of `wanted`."""
        return self._derive(_pulled, count, wanted)

    def mapped(self, axes: tuple[int | None, ...]) -> Program:
        if axes not in self._derived:
            self._derived[axes] = Program(Vmap(self.jitted, in_axes=(None, *axes)), self.name)
        return self._derived[axes]

    def _derive(self, rule: Callable[..., Any], *how: Any) -> Program:
        if (rule, how) not in self._derived:
            self._derived[rule, how] = Program(partial(rule, _Silent(self.jitted), *how), self.name)
        return self._derived[rule, how]


class _Silent(Transformed):
    """The function has printed once already."""

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        call = trace_call(self._function, Arguments.passed(args, kwargs), {}, once=True)
        return call.finish(current().inline(silent(call.block), call.operands()))


def _on_arrays(function: Callable[..., Any], template: Any, *arrays: Any) -> Any:
    args, kwargs = _filled(template, iter(arrays))
    return capture.call(function, *args, **kwargs)


def _of_some(
    function: Transformed, template: Any, arrays: Sequence[Any], some: Sequence[int]
) -> Callable[..., Any]:
    def outputs(*given: Any) -> tuple[Any, ...]:
        merged = dict(enumerate(arrays)) | dict(zip(some, given))
        return tuple(flattened(function(template, *merged.values()))[1])

    return outputs


def _pushed(function: Transformed, moving: tuple[int, ...], template: Any, *given: Any) -> Any:
    arrays, tangents = given[: -len(moving)], given[-len(moving) :]
    return Jvp(_of_some(function, template, arrays, moving))([arrays[k] for k in moving], tangents).tangent


def _pulled(function: Transformed, count: int, wanted: tuple[int, ...], template: Any, *given: Any) -> Any:
    _, pullback = Vjp(_of_some(function, template, given[:count], wanted))(*(given[k] for k in wanted))
    return pullback(given[count:])


class Surroundings:
    """The globals and other outside state that a call has read."""

    def __init__(self, found: Specialisation) -> None:
        self.interface, self.at = found.interface, here()
        self.inputs = self._inputs()

    def _inputs(self) -> list[bytes] | None:
        leaves: list[Any] = []
        are_alike = all(fits(x, leaves, self.interface.changed) for x in self.interface.inputs)
        return [np.asarray(x).tobytes() for x in leaves] if are_alike else None

    def require_unchanged(self) -> None:
        if not all(map(holds, self.interface.guards)) or self._inputs() != self.inputs:
            message = "outside state that this call read has changed before the framework ran it again"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, self.at, "pass what changes as an argument")


def unsupported(what: str, hint: str) -> TransformError:
    return refusal(ErrorCode.UNSUPPORTED_TYPE, f"{what} cannot be passed to a NumPy function", hint)
