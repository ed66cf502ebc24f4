"""Floats that a differentiated tree holds in its static parts, where they can have no gradient.

Note [Hidden floats]
In `{"w": w, "layer": Layer(0.5)}` the layer is no tree, so its gradient is None. That is right unless the
result depends on the 0.5. To find out, the function is traced once more on a copy of the layer that holds a
traced float, a *probe*. If the result depends on a probe, or cannot be traced with one, the call is refused.
Where a float cannot be replaced, as inside an object written in C, a tripwire takes that object's place.
`is` takes each copy for its original. If one serves as a key, the call is traced again with a copy that also
hashes as its original does.
"""

from __future__ import annotations

import dataclasses
import gc
from abc import ABCMeta
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import islice
from traceback import walk_tb
from types import (
    BuiltinMethodType,
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NoReturn

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Leaf, Registered, Static
from ..base.guards import look_up
from ..ir.program import Value, Var
from ..tracing import capture
from ..tracing.capture.state.identity import Doubles, doubling, original
from ..tracing.capture.state.snapshots import Moment
from ..tracing.core import shells, trees
from ..tracing.core.boundaries import is_constant_class
from ..tracing.core.trace import current, place_of, refusal
from ..tracing.core.traced import StandIn, is_plain_array, wrap
from ..tracing.functions import Arguments, TracedCall, trace_call
from ..tracing.policy.code import PLAIN_DATA, file_of, is_standard
from ..transforms.autodiff.activity import active_values
from .function import Method

_HOLDING_NOTHING = frozenset({type(None), bool, int, str, bytes, np.ufunc})
_CODE = (type, ModuleType, FrameType, GeneratorType, Enum, partial)
_HINT = (
    "to differentiate it, keep it in a dict, a list or a dataclass, or make it a child with "
    "gf.tree.register; to hold it constant, pass it in another argument"
)


def unseen(path: str, at: Location | None = None) -> TransformError:
    message = f"the function reads {path}, which would get no gradient, as it is no leaf of the tree"
    return refusal(ErrorCode.NOT_DIFFERENTIABLE, message, _HINT, at)


def _is_float(x: Any) -> bool:
    if isinstance(x, StandIn | np.ndarray | np.generic):
        return any(np.dtype(part).kind in "fc" for part, *_ in (x.dtype.fields or {0: [x.dtype]}).values())
    return isinstance(x, float | complex) or (isinstance(x, array) and x.typecode in "fd")


def _is_data(x: Any) -> bool:
    """Functions are not, nor a service of the standard library's such as a logger, nor a constant class."""
    cls: Any = type(x)
    if cls in (MethodType, BuiltinMethodType):
        return _is_data(x.__self__)
    if cls is Method or cls is FunctionType:
        return cls is Method or bool(x.__closure__)
    if cls in _HOLDING_NOTHING or issubclass(cls, (*_CODE, trees.Outline)) or is_constant_class(cls):
        return False
    package = str(cls.__module__).partition(".")[0]
    if package in (*PLAIN_DATA, "collections", "array", "gradfuse"):
        is_written_in_c = shells.base_of(cls) is None
        return not (callable(x) and (is_written_in_c or hasattr(cls, "_apply")))
    return not is_standard(package, file_of(package))


def _owners(function: FunctionType, most: int) -> dict[int, Any]:
    """The trees that hold a function, by their places in its closure. It is as good as their method.

    Only a tree of at `most` so many containers can be the one that is differentiated, or a part of it.
    """
    held = (look_up(cell, "cell_contents", False) for cell in function.__closure__ or ())
    return {
        k: tree
        for k, tree in enumerate(held)
        if any(
            child is function for node in islice(trees.nodes(tree), most) for child in trees.children(node)
        )
    }


def _containers(form: Form) -> int:
    return 0 if isinstance(form, Leaf | Static) else 1 + sum(map(_containers, form.children))


def _enclosing(function: FunctionType, cells: dict[int, CellType]) -> FunctionType:
    closure = tuple(cells.get(k, cell) for k, cell in enumerate(function.__closure__ or ()))
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, vars(function)
    return copy


def _taken_apart(x: Any) -> tuple[Sequence[Any], Iterable[object], Callable[[list[Any]], Any] | None]:
    """An object's parts, how each is reached, and what makes its like of other parts, if anything does."""
    cls: Any = type(x)
    if cls is MethodType:
        return [x.__self__], [".__self__"], lambda parts: _Bound(x, x.__func__, *parts)
    if cls is BuiltinMethodType and (unbound := getattr(type(x.__self__), x.__name__, None)):
        return [x.__self__], [".__self__"], lambda parts: _Bound(x, unbound, *parts)
    if cls is Method:
        return x.args, [".__self__"], lambda parts: Method(x.func, *parts)
    if cls is MappingProxyType:
        return [dict(x)], [""], lambda parts: MappingProxyType(*parts)
    if cls in (set, frozenset):  # a probe has no hash
        return list(x), [""] * len(x), deque
    if shells.base_of(cls) and not hasattr(cls, "__del__"):
        parts, shell = shells.take_apart(x, caches=True)
        return parts, trees.shell_labels(shell), partial(shells.put_together, shell)
    if issubclass(cls, np.ndarray):
        parts = list(x.flat) if x.dtype == object else []
    else:
        parts = [] if issubclass(cls, StandIn) else gc.get_referents(x)
    return parts, [""] * len(parts), None


def _as_key(double: Any, x: Any, path: str) -> None:
    """Make a copy of x equal to it, by a subclass. It is refused if making one would run the user's code."""
    cls: Any = type(double)
    is_hooked = any("__init_subclass__" in vars(b) for b in cls.__mro__[:-1] if b.__module__ != "typing")
    if is_hooked or type(cls) not in (type, ABCMeta) or not shells.base_of(cls):
        raise unseen(path)
    methods = {"__hash__": lambda _: hash(x), "__eq__": lambda _, other: original(other) is original(x)}
    subclass = type(cls.__name__, (cls,), {"__slots__": (), "__module__": cls.__module__, **methods})
    object.__setattr__(double, "__class__", subclass)


class _Bound:
    """A method that is bound to a copy of its object, and still equal to the original."""

    def __init__(self, method: Any, function: Any, instance: Any) -> None:
        self._method, self.__func__, self.__self__ = method, function, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return capture.call(self.__func__, self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._method == original(other))

    def __hash__(self) -> int:
        return hash(self._method)


class _Tripwire:
    """Stands for an object that holds floats and cannot be copied. Any use of it but `len` reads them."""

    __slots__ = ("_length", "_path")

    def __init__(self, original: Any, path: str) -> None:
        self._length, self._path = partial(len, original), path

    def __len__(self) -> int:
        return self._length()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._trip()

    def _trip(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unseen(self._path)

    __iter__ = __getitem__ = __float__ = __array_ufunc__ = _trip


class Hidden:
    """The floats in the static values and the contexts of a form. True if there are any."""

    def __init__(self, form: Form, contexts: bool = True) -> None:
        self._form, self._contexts = form, contexts
        self._objects: dict[int, Any] = {}  # all that was looked at, kept so that no id is used again
        self._parts: dict[int, Any] = {}
        self._holders: set[int] = set()  # the floats, and whatever leads to one
        self.paths: list[str] = []  # of what `replaced` has replaced
        owners, pending, floats = defaultdict(list), list(self._roots(form)), []
        containers = _containers(form) if pending else 0
        while pending:
            x = pending.pop()
            if id(x) not in self._objects and _is_data(x):
                self._objects[id(x)] = x
                if _is_float(x):
                    floats.append(id(x))
                    continue
                if type(x) is FunctionType:
                    parts = self._parts.setdefault(id(x), _owners(x, containers)).values()
                else:
                    parts, *_ = self._parts[id(x)] = _taken_apart(x)
                pending += parts
                for part in parts:
                    owners[id(part)].append(id(x))
        while floats:
            self._holders.add(number := floats.pop())
            floats += owners.pop(number, ())

    def __bool__(self) -> bool:
        return bool(self._holders)

    def is_in(self, x: Any) -> bool:
        return id(x) in self._holders

    def _roots(self, form: Form) -> Iterator[Any]:
        if isinstance(form, Static):
            yield form.value
        elif not isinstance(form, Leaf):
            if self._has_context(form):
                yield form.context  # type: ignore[union-attr]
            for child in form.children:
                yield from self._roots(child)

    def _has_context(self, form: Form) -> bool:
        return self._contexts and isinstance(form, Registered) and not trees.shell_of(form)

    def replaced(self, probe: Callable[[Any, str], Any], path: str, doubles: Doubles | None = None) -> Form:
        """The form, with copies that hold `probe(float, path)` in place of the objects that hold floats."""
        copies: dict[int, Any] = {}
        originals, keys = doubles or Doubles({}, set())
        self.paths, unfilled = [], list[tuple[CellType, Any, str]]()

        def noted(double: Any, x: Any) -> Any:
            originals[id(double)] = double, x
            return double

        def copy(x: Any, path: str, depth: int = 0) -> Any:
            if not self.is_in(x):
                return x
            if _is_float(x) and _is_leaf(x):  # each time, as equal floats may be one object
                self.paths.append(path)
                return noted(probe(x, path), x)
            if id(x) not in copies and type(x) is FunctionType:  # its cells wait, as they lead back to it
                held, names = self._parts[id(x)], x.__code__.co_freevars
                cells = {k: CellType() for k in held}
                copies[id(x)] = _enclosing(x, cells)
                unfilled.extend((cells[k], held[k], f"{path}'s {names[k]}") for k in held)
            elif id(x) not in copies:
                copies[id(x)] = noted(_Tripwire(x, path), x)  # also for a way back to it from its own parts
                parts, steps, make = self._parts.get(id(x), ((), (), None))
                if make and depth < trees.MAX_DEPTH:
                    copies[id(x)] = make(
                        [copy(y, f"{path}{step}", depth + 1) for y, step in zip(parts, steps)]
                    )
                else:
                    self.paths.append(path)
                if id(x) in keys:
                    _as_key(copies[id(x)], x, path)
            return noted(copies[id(x)], x)

        def rewrite(form: Form, path: str) -> Form:
            if isinstance(form, Leaf | Static):
                return form if isinstance(form, Leaf) else Static(copy(form.value, path))
            steps = trees.labels(form)
            children = tuple(rewrite(child, f"{path}{step}") for child, step in zip(form.children, steps))
            if isinstance(form, Registered) and self._has_context(form):
                form = dataclasses.replace(form, context=copy(form.context, f"({path}'s context)"))
            return dataclasses.replace(form, children=children)

        form = rewrite(self._form, path)
        for cell, tree, way in unfilled:
            cell.cell_contents = copy(tree, way)
        return form


def _is_leaf(x: Any) -> bool:
    is_array = issubclass(type(x), StandIn) or is_plain_array(x)
    return type(x) in (float, np.float64, np.float32) or (is_array and x.dtype.kind != "c")


def trace_differentiated(
    function: Callable[..., Any],
    arguments: Arguments,
    varied: dict[int, Leaf],
    hidden: dict[int, Hidden],
    outputs: Callable[[TracedCall], Iterable[int]] = lambda call: range(len(call.block.results)),
) -> TracedCall:
    """`trace_call`, refused if the outputs depend on the hidden floats, which are given by position."""
    if not any(hidden.values()):
        return trace_call(function, arguments, varied, once=True)
    trace, before = current(), Moment(function, *arguments.statics)
    call = trace_call(function, arguments, varied, once=True)
    outputs(call)  # its own refusals come first
    probes: dict[Value, str] = {}

    def probe(x: Any, path: str) -> Any:
        leaf = trees.leaf_of(x)
        assert leaf is not None
        probes[value := Var(leaf.type)] = path
        return wrap(value, leaf.kind)

    def trace_probed(doubles: Doubles) -> TracedCall:
        forms, known = list(arguments.forms), len(doubles.keys)
        for k, floats in hidden.items():
            forms[k] = floats.replaced(probe, f"argument {k}", doubles)
        try:
            # Revisited, so that what the function does to objects of the trace happens once.
            with before.revisited(), doubling(doubles):
                probed = trace_call(function, arguments._replace(forms=tuple(forms)), varied, once=True)
            if len(doubles.keys) == known:
                return probed
        except Exception:
            if len(doubles.keys) == known:
                raise
        trace.failure = trace.unwinding = None
        return trace_probed(doubles)

    try:
        probed = trace_probed(Doubles({}, set()))
        results = list(outputs(probed))
    except Exception as error:
        if isinstance(error, TransformError) and error.hint == _HINT:  # a tripwire's, which knows the path
            raise
        trace.failure = trace.unwinding = None
        paths = [path for floats in hidden.values() for path in floats.paths]
        raise unseen(" or ".join(paths[:3]) + " or the like" * (len(paths) > 3), _line_of(error)) from error
    block = probed.block
    active = active_values(block, [k for k, param in enumerate(block.params) if param in probes], results)
    for value in filter(active.__contains__, probes):
        readers = (stmt.at for stmt in block.walk() if value in stmt.operands)
        raise unseen(probes[value], next(readers, probed.returned_at))
    return call


def _line_of(error: Exception) -> Location | None:
    if isinstance(error, TransformError):
        return error.location
    places = [place_of(frame, line) for frame, line in walk_tb(error.__traceback__)]
    return next(filter(None, reversed(places)), None)
