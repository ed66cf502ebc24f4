"""What all transformed functions share: the cache of specialisations, and the call path in Python."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from . import assumed, pickling
from .base.detours import Detour, detours
from .base.errors import ErrorCode, TransformError
from .base.forms import Contents, Interface, Static
from .base.guards import holds
from .base.once import cached_property
from .base.types import Array
from .ir.interpreter import interpret
from .ir.printer import format_function
from .ir.program import Block
from .nans import debugging, run_interpreted
from .signatures import true_signature
from .tape_objects import unboxed
from .tracing import capture
from .tracing.core.assumptions import Assumptions, collecting
from .tracing.core.decisions import Decision
from .tracing.core.dispatch import dispatch
from .tracing.core.trace import escaped, here, refusal, thread
from .tracing.core.traced import StandIn, Traced, plain, stand_ins
from .tracing.core.trees import Subclasses, leaf_forms, unflatten
from .tracing.functions import Arguments, require_unshared, trace_program
from .transforms.simplify import finalise

Runner: TypeAlias = Callable[[Sequence[Any]], Sequence[Array]]  # from plain leaves to fresh arrays

MAX_SPECIALISATIONS = 256
_OUTDATED_BYTES = 64 * 2**20  # of captured arrays, kept for one form of arguments in case they come back
_LIVING: WeakValueDictionary[int, Transformed] = WeakValueDictionary()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    currsize: int


@dataclass(eq=False)
class Specialisation:
    """A simplified function for arguments of one form, valid while its guards hold."""

    function: Block
    interface: Interface
    key: object  # the forms and keywords of the arguments, before any was pinned
    pinned: dict[int, Static]  # the Python numbers it was specialised on, by position among the leaves
    c_order_from: float  # it is right only if arguments of this rank and above are C-contiguous
    assumptions: Assumptions
    decisions: set[Decision]
    run: Runner | None = None  # loaded on the first call

    def takes(self, leaves: Sequence[Any]) -> bool:
        return all(Static(leaves[k]) == value for k, value in self.pinned.items())

    @property
    def captured(self) -> list[Contents]:
        return [guard for guard in self.interface.guards if isinstance(guard, Contents)]


if TYPE_CHECKING:  # checkers ignore `__class_getitem__`, and would take `Grad[1]` for a type

    class _Indexable(type):
        def __getitem__(cls, index: int | tuple[int, ...]) -> Callable[..., Transformed]: ...

else:
    _Indexable = type


class Transformed(metaclass=_Indexable):
    """A function made by a transform.

    A subclass says in `_apply` what a call means inside a trace. A call from outside traces that once for
    each form of the arguments, and runs the result by whatever `_load` gives.
    """

    _skipped = 0  # the leading arguments that positions do not count: 1 for a method's `self`
    _unbound: Transformed  # for such a twin, the function that stands in the class

    def __init__(self, function: Callable[..., Any]) -> None:
        require_function(function, type(self).__name__)
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._specialisations: dict[object, list[Specialisation]] = {}
        self._kept_whole: set[object] = set()  # the keys of calls whose subclasses must be static values
        self._hits = self._misses = self._traces = 0
        self._lock = threading.RLock()
        _LIVING[id(self)] = self

    def _apply(self, /, *args: Any, **kwargs: Any) -> Any:
        """The call, on values of the current trace."""
        return capture.call(self._function, *args, **kwargs)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call from another function that is being traced."""
        return self._apply(*args, **kwargs)

    def _prepared(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Plain positional arguments that mean the same, in a form that is cheaper to pass."""
        return args

    def _signature(self) -> inspect.Signature | None:
        """By which a call's keywords have positions."""
        return true_signature(self._function)

    def _load(self, specialisation: Specialisation) -> Runner:
        """What runs a specialisation."""
        return functools.partial(interpret, specialisation.function)

    def _forget(self, specialisation: Specialisation) -> None:
        """Drop a specialisation from the cache, unless another thread just has."""
        siblings = self._specialisations.get(specialisation.key, [])
        with contextlib.suppress(ValueError):
            siblings.remove(specialisation)
        if not siblings:
            self._specialisations.pop(specialisation.key, None)

    def _kept(self) -> list[Specialisation]:
        """Oldest form of arguments first."""
        return [known for group in list(self._specialisations.values()) for known in list(group)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call path in Python. Inside a trace it inlines the function."""
        if thread.trace is not None:
            thread.trace.at = here()
            try:
                return self._inline(args, kwargs)
            except TransformError as error:
                thread.trace.failure = thread.trace.failure or error
                raise
        try:
            arguments = Arguments.of(self._prepared(args), kwargs)
        except TransformError as error:  # a tape's variables may come in object arrays
            if error.code is not ErrorCode.UNSUPPORTED_TYPE:
                raise
            args, kwargs = unboxed((args, kwargs))
            arguments = Arguments.of(self._prepared(args), kwargs)
        if any(isinstance(x, StandIn) for x in arguments.leaves) or stand_ins((args, kwargs), []):
            return self._call_on_stand_ins(args, kwargs)
        with self._lock:
            specialisation, arguments = self._select(arguments, args, kwargs)
            if specialisation.run is None:
                specialisation.run = self._load(specialisation)
                self._misses += 1
            else:
                self._hits += 1
        interface = specialisation.interface
        leaves = [x for k, x in enumerate(arguments.leaves) if k not in specialisation.pinned]
        _require_writable(specialisation, leaves)
        for arg in (*args, *kwargs.values()):
            assumed.require(specialisation.assumptions, arg)
        results = (
            run_interpreted(specialisation.function, leaves) if debugging() else specialisation.run(leaves)
        )
        forms = leaf_forms(interface.result)
        for position, contents in zip(interface.written, results[len(forms) :]):
            leaves[position][...] = contents
        return unflatten(interface.result, (plain(x, form.kind) for x, form in zip(results, forms)))

    def _call_on_stand_ins(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Outside a trace, they are a tape's variables or have escaped."""
        found = stand_ins((args, kwargs, Arguments.of(args, kwargs).leaves), [])
        if not found or any(isinstance(x, Traced) and not x.is_constant for x in found):
            raise escaped()
        foreign = [x for x in found if not isinstance(x, Traced)]
        return foreign[0].intercept(self, args, kwargs) if foreign else dispatch(self, args, kwargs)

    def _select(
        self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Arguments]:
        """The specialisation for a call, and the arguments as it takes them. See Note [Subclasses]."""
        key, failure = (arguments.forms, arguments.keywords), None
        if not (self._kept_whole and key in self._kept_whole):
            try:
                return self._specialise(arguments), arguments
            except Exception as error:
                failure = error
        whole = Arguments.of(self._prepared(args), kwargs, Subclasses.KEEP)
        if failure is None:
            return self._specialise(whole), whole
        if whole.forms != arguments.forms:
            with contextlib.suppress(Exception):
                found = self._specialise(whole)
                self._kept_whole.add(key)
                return found, whole
        raise failure

    def _specialise(self, arguments: Arguments) -> Specialisation:
        """Find or trace the specialisation for these arguments, without counting a call."""
        key = arguments.forms, arguments.keywords
        with self._lock:
            reason = (
                "arguments of new types, shapes or static values" if self._specialisations else "first call"
            )
            for known in self._specialisations.get(key, [])[::-1]:
                if not known.takes(arguments.leaves):
                    reason = "a new value of a Python number that tracing needs"
                elif not known.assumptions.fit(arguments.leaves):
                    reason = "another answer to `is` on an argument"
                elif all(map(holds, known.interface.guards)):
                    return known
                else:
                    reason = "a change to a global, closure variable or attribute that the function reads"
            with collecting(arguments.leaves) as assumptions:
                block, interface, pinned, c_order_from, decisions = trace_program(self._apply, arguments)
            made = Specialisation(
                finalise(block), interface, key, pinned, c_order_from, assumptions, decisions
            )
            self._count_trace(reason)
            self._make_room(made)
            self._specialisations.setdefault(key, []).append(made)
            return made

    def _count_trace(self, reason: str) -> None:
        self._last_reason, self._traces = reason, self._traces + 1
        if self._traces == MAX_SPECIALISATIONS + 1:
            at = here()
            message = f"{self!r} has been traced {MAX_SPECIALISATIONS} times, last because of {reason}"
            warnings.warn_explicit(message, RuntimeWarning, at.file, at.line)

    def _make_room(self, new: Specialisation) -> None:
        """Bounds the count of specialisations, and the memory in copies of arrays that have since changed."""
        current, outdated = {id(guard.array) for guard in new.captured}, 0
        for age, known in enumerate(self._specialisations.get(new.key, [])[::-1]):
            old = [guard for guard in known.captured if id(guard.array) not in current or not holds(guard)]
            outdated += sum(guard.snapshot.nbytes for guard in old)
            if age and old and outdated > _OUTDATED_BYTES:  # the last stays, for a program that alternates
                self._forget(known)
        if len(kept := self._kept()) >= MAX_SPECIALISATIONS:
            self._forget(kept[0])

    def _inspect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        """What a call with these arguments would run."""
        return self._select(Arguments.of(self._prepared(args), kwargs), args, kwargs)[0]

    def ir(self, /, *args: Any, **kwargs: Any) -> str:
        """The program that a call with these arguments runs, as text."""
        return format_function(self._inspect(args, kwargs).function)

    def cache_info(self) -> CacheInfo:
        """The calls that found a specialisation, those that needed a new one, and how many are kept."""
        return CacheInfo(self._hits, self._misses, len(self._kept()))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Method(self._as_method, instance)

    @cached_property
    def _as_method(self) -> Transformed:
        """The twin that takes `self` first, and counts positions after it."""
        inner = self._function._as_method if isinstance(self._function, Transformed) else self._function
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__)
        Transformed.__init__(twin, inner)
        twin._skipped, twin._unbound = 1, self
        return twin

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickled by name where it has one, as a function is. Otherwise a copy starts with an empty cache."""
        if self._skipped:
            return getattr, (self._unbound, "_as_method")
        by_value = pickling.is_for_cloudpickle()
        if name := pickling.importable_name(self, by_value):
            return name
        local = ("_specialisations", "_kept_whole", "_lock", "_as_method")
        state = {key: x for key, x in vars(self).items() if key not in local}
        return object.__new__, (type(self),), (state, pickling.sources_of(self._function) if by_value else [])

    def __setstate__(self, sent: tuple[dict[str, Any], pickling.Sources]) -> None:
        state, sources = sent
        pickling.remember(sources)
        vars(self).update(state)
        Transformed.__init__(self, self._function)

    def __repr__(self) -> str:
        inner = self._function
        name = repr(inner) if isinstance(inner, Transformed) else getattr(inner, "__qualname__", repr(inner))
        return f"{type(self).__name__}{self._spelling(name)}"

    def _spelling(self, function: str) -> str:
        """What follows the transform's name where it is applied to a function."""
        return f"({function})"


def _living() -> list[Transformed]:
    """Safe while other threads make functions, unlike iterating."""
    return [function for reference in _LIVING.valuerefs() if (function := reference()) is not None]


def _unlock_after_fork() -> None:
    """A thread that was compiling stayed with the parent, and would hold its function's lock for ever."""
    for function in _living():
        function._lock = threading.RLock()
    detours[:] = [x for x in detours if x is not Detour.TRACING] + [Detour.TRACING] * bool(thread.trace)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)


class Method(functools.partial[Any]):
    """A transformed function bound to an instance, which also goes first in `.ir` and the like."""

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.func, name)
        takes_arguments = name in ("ir", "llvm", "assembly", "explain", "__wrapped__")
        return functools.partial(member, *self.args) if takes_arguments else member

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__


def forget_all() -> None:
    """Drop every specialisation, as a derivative rule that any of them may have used has changed.

    It takes no lock: the caller may be tracing, and hold one that another such caller waits for.
    """
    for function in _living():
        for specialisation in function._kept():
            function._forget(specialisation)


def require_function(function: Any, transform: str) -> None:
    if not callable(function) or isinstance(function, StandIn):
        message = f"{transform} needs a function, and was given {type(function).__name__}"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, f"write {transform}(f)(x), not {transform}(f(x))")
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined,unused-ignore]
        hint = "wrap it in gf.Custom with `result_like`, and give it a derivative rule"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, f"{transform} cannot see into a ctypes function", hint)


def _require_writable(specialisation: Specialisation, leaves: Sequence[Any]) -> None:
    interface = specialisation.interface
    if not interface.written and specialisation.c_order_from == np.inf:
        return
    arrays = [x for x in leaves if isinstance(x, np.ndarray)]
    if not all(x.flags.c_contiguous for x in arrays if x.ndim >= specialisation.c_order_from):
        message = "whether a write shows through a reshape or ravel here depends on memory layout"
        raise refusal(ErrorCode.SIDE_EFFECT, message, "pass np.ascontiguousarray(x)")
    arrays += [guard.array for guard in specialisation.captured]
    for target in (leaves[position] for position in interface.written):
        if not target.flags.writeable:
            raise ValueError("assignment destination is read-only")
        require_unshared(target, arrays)
