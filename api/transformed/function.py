"""The base class of transformed functions, and the path of a call in Python."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.errors import ErrorCode, Misjudged, TransformError
from ..base.garbage import few_collections
from ..base.once import cached_property
from ..base.types import Array, as_complex, as_pairs
from ..ir.interpreter import interpret
from ..ir.printer import format_function
from ..ir.program import Block
from ..tracing import capture
from ..tracing.core.assumptions import collecting
from ..tracing.core.decisions import EXPECT_NOTHING, Generalise, Regroup
from ..tracing.core.dispatch import dispatch
from ..tracing.core.trace import escaped, here, refusal, thread
from ..tracing.core.traced import StandIn, Traced, plain_as, stand_ins, unboxed
from ..tracing.core.trees import Subclasses, leaf_forms, unflatten
from ..tracing.functions import Arguments
from ..tracing.programs import trace_program
from ..transforms.simplify import finalise
from . import pickling
from .cache import CacheInfo, Runner, Specialisation, SpecialisationCache
from .living import LIVING
from .preconditions import require_assumed, require_writable
from .signatures import true_signature

# The interpreter that runs every function in place of its own code, inside `debug_nans`.
debugger: ContextVar[Callable[[Block, Sequence[Any]], list[Array]] | None] = ContextVar(
    "debugger", default=None
)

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
        self._cache = SpecialisationCache()
        LIVING[id(self)] = self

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
        self._cache.drop(specialisation)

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
            arguments = self._taken_apart(args, kwargs)
        except TransformError as error:  # a tape's variables may come in object arrays
            if error.code is not ErrorCode.UNSUPPORTED_TYPE:
                raise
            args, kwargs = unboxed((args, kwargs))
            arguments = self._taken_apart(args, kwargs)
        if any(isinstance(x, StandIn) for x in arguments.leaves) or stand_ins((args, kwargs), []):
            return self._call_on_stand_ins(args, kwargs)
        cache = self._cache
        with cache.lock:
            specialisation, arguments = self._select(arguments, args, kwargs)
            if specialisation.run is None:
                with few_collections():
                    specialisation.run = self._load(specialisation)
                cache.misses += 1
            else:
                cache.hits += 1
        if (leaves := specialisation.operands(arguments.leaves)) is None:  # another thread has changed one
            return self._call(args, kwargs)
        require_writable(specialisation, leaves)
        for arg in (*args, *kwargs.values()):
            require_assumed(specialisation.assumptions, arg)
        if not (opening := specialisation.interface.opening):
            return self._run(specialisation, leaves, args, kwargs)
        with contextlib.closing(opening.open((*(leaves[k] for k in opening.arrays), *arguments.trees))):
            leaves = [np.array(x) if k in opening.patched else x for k, x in enumerate(leaves)]
            return self._run(specialisation, leaves, args, kwargs)

    def _run(
        self, specialisation: Specialisation, leaves: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        cache, interface = self._cache, specialisation.interface
        assert specialisation.run is not None
        watched = debugger.get()
        try:
            operands = list(map(as_pairs, leaves)) if specialisation.takes_complex else leaves
            results = watched(specialisation.function, operands) if watched else specialisation.run(operands)
        except Misjudged as error:  # see Note [Expected lengths]
            with cache.lock:
                decisions = cache.misjudged.setdefault(specialisation.key, set())
                made = Generalise(error.site)
                decisions.add(EXPECT_NOTHING if made in specialisation.decisions else made)
                self._forget(specialisation)
            results = None
        if results is None:
            return self._call(args, kwargs)
        forms = leaf_forms(interface.result)
        for position, contents in zip(interface.written, results[len(forms) :]):
            leaves[position][...] = as_complex(contents) if leaves[position].dtype.kind == "c" else contents
        return unflatten(interface.result, map(plain_as, results, forms))

    def _taken_apart(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], subclasses: Subclasses = Subclasses.TRY
    ) -> Arguments:
        changed = self._cache.changed
        return Arguments.of(
            self._prepared(args), kwargs, subclasses, (lambda x: id(x) in changed) if changed else None
        )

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
        """The specialisation for a call, and the arguments as it takes them."""
        with self._cache.lock:
            changed = self._cache.changed
            try:
                while True:
                    try:
                        return self._select_opened(arguments, args, kwargs)
                    except Regroup as stop:
                        self._cache.changed = self._cache.changed | {id(stop.args[0]): stop.args[0]}
                        arguments = self._taken_apart(args, kwargs)
            except BaseException:
                self._cache.changed = changed
                raise

    def _select_opened(
        self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Arguments]:
        """A random generator is a run-time value where that works, and otherwise a static one."""
        opened = arguments.with_handles()
        if opened is arguments:
            return self._select_for(arguments, args, kwargs)
        if (key := (opened.forms, opened.keywords)) not in self._cache.kept_whole:
            with contextlib.suppress(Exception):
                return self._specialise(opened), opened
        found = self._select_for(arguments, args, kwargs)
        self._cache.kept_whole.add(key)
        return found

    def _select_for(
        self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialisation, Arguments]:
        """See Note [Subclasses]."""
        key, kept_whole, failure = (arguments.forms, arguments.keywords), self._cache.kept_whole, None
        if not (kept_whole and key in kept_whole):
            try:
                return self._specialise(arguments), arguments
            except Exception as error:
                failure = error
        whole = self._taken_apart(args, kwargs, Subclasses.KEEP)
        if failure is None:
            return self._specialise(whole), whole
        if whole.forms != arguments.forms:
            with contextlib.suppress(Exception):
                found = self._specialise(whole)
                kept_whole.add(key)
                return found, whole
        raise failure

    def _specialise(self, arguments: Arguments) -> Specialisation:
        """Find or trace the specialisation for these arguments, without counting a call."""
        key, cache = (arguments.forms, arguments.keywords), self._cache
        with cache.lock:
            found = cache.find(key, arguments.leaves)
            if not isinstance(found, str):
                return found
            with few_collections(), collecting(arguments.leaves) as assumed:
                program = trace_program(self._apply, arguments, cache.learnt(key), may_write=True)
                block, interface, pinned, c_order_from, decisions, unrolled = program
                block = finalise(block)
            made = Specialisation(block, interface, key, pinned, c_order_from, assumed, decisions, unrolled)
            cache.count_trace(self, reason=found)
            cache.add(made, self._forget)
            return made

    def _inspect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        """What a call with these arguments would run."""
        return self._select(self._taken_apart(args, kwargs), args, kwargs)[0]

    def ir(self, /, *args: Any, **kwargs: Any) -> str:
        """The program that a call with these arguments runs, as text."""
        return format_function(self._inspect(args, kwargs).function)

    def cache_info(self) -> CacheInfo:
        """The calls that found a specialisation, those that needed a new one, and how many are kept."""
        return CacheInfo(self._cache.hits, self._cache.misses, len(self._cache.kept()))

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
        state = {key: x for key, x in vars(self).items() if key not in ("_cache", "_as_method")}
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


class Method(functools.partial[Any]):
    """A transformed function bound to an instance, which also goes first in `.ir` and the like."""

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.func, name)
        takes_arguments = name in ("ir", "llvm", "assembly", "explain", "__wrapped__")
        return functools.partial(member, *self.args) if takes_arguments else member

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__


def require_function(function: Any, transform: str) -> None:
    if not callable(function) or isinstance(function, StandIn):
        message = f"{transform} needs a function, and was given {type(function).__name__}"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, f"write {transform}(f)(x), not {transform}(f(x))")
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined,unused-ignore]
        hint = "wrap it in gf.Custom with `result_like`, and give it a derivative rule"
        raise refusal(ErrorCode.NOT_SPECIALIZABLE, f"{transform} cannot see into a ctypes function", hint)
