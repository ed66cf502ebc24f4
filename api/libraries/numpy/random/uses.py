"""One call of a library's function on random generators: made now, or by the running program."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Form, Kind, Leaf, Static
from ....base.types import BOOL, INDEX, Array, Shape, Type
from ....ir.draws import Draw, Sampler
from ....ir.ops import Callback
from ....ir.program import Const, Value
from ....tracing.capture import fresh
from ....tracing.capture.state import generators
from ....tracing.capture.state.generators import Late, is_generator
from ....tracing.capture.state.session import follow, session
from ....tracing.core.decisions import DrawLate
from ....tracing.core.operands import value_of
from ....tracing.core.ports import ports
from ....tracing.core.registry import F
from ....tracing.core.trace import here, refusal
from ....tracing.core.traced import StandIn, Traced, plain, stand_ins, substitute, wrap
from ....tracing.core.trees import flatten, leaf_forms, tips, unflatten

CLASSES = np.random.Generator, np.random.RandomState
_HINT = "use gf.random with a key, or draw the numbers first and pass them in"
_Reader = Callable[[Sequence[Array]], Any]


class Native(NamedTuple):
    """How native code makes a draw, where `is_valid` holds. See Note [Draws]."""

    sampler: str
    is_valid: Any
    parameters: Sequence[Value] = ()


@dataclass
class _Idle:
    """Stands for a generator that nothing will draw from."""

    blank: Any


def method(name: str, classes: Sequence[type] = CLASSES) -> Callable[[F], F]:
    """Port a method of those of these classes that have it."""

    def register(port: F) -> F:
        @wraps(port)
        def guarded(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_generator(generator):
                message = f"a {type(generator).__name__} is not one of NumPy's own random generators"
                raise refusal(ErrorCode.SIDE_EFFECT, message, "use NumPy's class itself, or gf.random")
            try:
                named = {key: x if key == "out" else _as_array(x) for key, x in kwargs.items()}
                return port(generator, *map(_as_array, args), **named)
            except (TypeError, ValueError) as error:
                session().misuse = error  # under a traced branch, it is raised only if the branch is taken
                raise

        ports(*(getattr(cls, name, None) for cls in classes), always=True)(guarded)
        return port

    return register


def _as_array(x: Any) -> Any:
    """NumPy reads a library's container, such as a Series, as an array."""
    is_container = hasattr(type(x), "__array__") and not isinstance(x, StandIn | np.ndarray | np.generic)
    return follow(np.asarray, x) if is_container else x


def is_legacy(generator: Any) -> bool:
    return type(generator) is np.random.RandomState


def varies(*values: Any) -> bool:
    return not all(isinstance(x, Traced) and x.is_constant for x in stand_ins(values, []))


def _generators_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    substitute(tree, lambda x: found.extend([x] * is_generator(x)) or x)  # type: ignore[func-returns-value]
    return found


def is_known(*arguments: Any) -> bool:
    """Whether a call on these can be made now. That is worth specialising only where it cannot be later."""
    if not all(map(generators.is_constant_here, _generators_in(arguments))):
        return False
    if session().repeating:
        return all(
            isinstance(x, Traced) and x.known(floats=True) is not None for x in stand_ins(arguments, [])
        )
    return not varies(arguments)


def now(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call whose arguments are known."""
    session().draws += 1
    given = substitute((tuple(args), kwargs), lambda x: x.known(floats=True) if isinstance(x, Traced) else x)
    with generators.drawing_now():
        result = function(*given[0], **given[1])
    for made in _generators_in(result):
        generators.note_constant(made, _generators_in(given))
    return fresh(result)


def use(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    example: Callable[[], Any],
    shape: Shape | None = None,
    native: Callable[[], Native | None] = lambda: None,
    is_repeatable: bool = True,
    only_makes: bool = False,
) -> Any:
    """What a call gives. That is like the `example`, but an array has this `shape` if one is given.

    A call that takes a seed from the system is not repeatable. For `native`, the generator comes first.
    """
    trace = session()
    trace.at = here()
    if is_repeatable and DrawLate(trace.at) not in trace.decisions and is_known(args, kwargs):
        return now(function, args, kwargs)
    trace.draws += 1
    sample = example()
    is_single = type(sample) in (np.ndarray, float, int, bool) or isinstance(sample, np.generic)
    form = _form_of(name, sample)
    types = [leaf.type for leaf in leaf_forms(form)]
    operands: list[Value] = []
    sampler = None
    if shape is not None:
        assert isinstance(form, Leaf)
        types = [Type(form.type.dtype, shape)]
    if route := native():
        origin = generators.origin_of(args[0])
        handle = origin.handle.read() if type(origin) is Late else Const(INDEX, 0)
        operands += [handle, value_of(route.is_valid, BOOL), *route.parameters]
        sampler = Sampler(route.sampler, len(route.parameters), type(args[0]), None if origin else args[0])
    # Any draw from it will be refused, but there may be none. With no order kept, no handle stays valid.
    is_idle = only_makes and trace.repeating
    if is_idle:
        args, kwargs = substitute((args, kwargs), lambda x: _Idle(blank_of(x)) if is_generator(x) else x)
    run = _Call(function, [_reader(x, operands) for x in args], kwargs, operands, types, is_single)
    op: Callback = Draw(run, tuple(types), f"drawing with `{name}`", _HINT, sampler=sampler)
    if is_idle:
        op = Callback(run, tuple(types), name)
    results = trace.emit(op, *operands)
    return unflatten(form, (wrap(x, leaf.kind) for x, leaf in zip(results, leaf_forms(form))))


def _form_of(name: str, sample: Any) -> Form:
    try:
        form = generators.with_handles(flatten(sample, leaves := list[Any]()), leaves)[0]
    except OverflowError:
        form = Static(sample)
    if any(type(tip) is Static and not isinstance(tip.value, str | None) for tip in tips(form)):
        message = f"what `{name}` gives is neither an array nor a number of up to 64 bits"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, "draw integers, or call it before the function")
    return form


def _reader(x: Any, operands: list[Value]) -> _Reader:
    """What rebuilds an argument at run time, from the operands that it appends."""
    k = len(operands)
    if type(x) is _Idle:
        return lambda arrays: x.blank
    if is_generator(x) and generators.origin_of(x):
        operands.append(generators.handle_of(x).read())
        return lambda arrays: generators.at_handle(arrays[k])
    if isinstance(x, StandIn):
        if varies(x):
            operands.append(value_of(x))
            kind = x.kind if isinstance(x, Traced) else Kind.ARRAY
            return lambda arrays: plain(arrays[k], kind)
        x = x.constant()
    if type(x) is dict:
        items = {key: _reader(item, operands) for key, item in x.items()}
        return lambda arrays: {key: read(arrays) for key, read in items.items()}
    if isinstance(x, list | tuple):
        parts, cls = [_reader(item, operands) for item in x], list if isinstance(x, list) else tuple
        return lambda arrays: cls([read(arrays) for read in parts])
    return lambda arrays: x


class _Call:
    """The Python function of a draw."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: list[_Reader],
        kwargs: dict[str, Any],
        operands: list[Value],
        types: list[Type],
        is_single: bool,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, _reader(kwargs, operands)
        self.dtype, self.kept = types[0].dtype if is_single else None, threading.local()

    def __call__(self, *arrays: Array) -> Sequence[Any]:
        result = self.function(*[read(arrays) for read in self.args], **self.kwargs(arrays))
        if self.dtype is not None:
            return [np.asarray(result, self.dtype)]
        leaves = generators.with_handles(flatten(result, found := list[Any]()), found)[1]
        self.keep(result)
        return list(map(np.asarray, leaves))

    def keep(self, made: Any) -> None:
        """Generators live until this thread comes here again, since no loop can carry a handle.

        The exception is a call from inside a callback, which is told by its deeper stack.
        """
        depth, frame = 0, sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            depth += 1
        outer = [pair for pair in getattr(self.kept, "pairs", ()) if pair[0] < depth]
        self.kept.pairs = [*outer, (depth, made)]


def blank_of(generator: Any) -> Any:
    """Another of its class, to try a call on."""
    return generators.blank(generators.classes_of(generator))


def drawn(
    generator: Any,
    name: str,
    arguments: dict[str, Any],
    examples: dict[str, Any],
    shape: Shape,
    native: Callable[[], Native | None] = lambda: None,
) -> Any:
    """A method's one result. Its dtype, and whether it is a Python number, are learnt from `examples`."""
    function = getattr(type(generator), name)

    def example() -> Any:
        sample = function(blank_of(generator), **arguments | examples)
        is_narrow = type(sample) is float and np.dtype(arguments.get("dtype", float)) == np.float32
        return np.float32(sample) if is_narrow else sample

    result = use(name, function, [generator], arguments, example, shape, native)
    if type(result) is Traced and result.dtype == np.float32:
        return wrap(value_of(result, np.dtype(float)), Kind.PYTHON)
    return result
