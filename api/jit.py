"""`Jit`: the same function, as native code that a call reaches without running Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import GenericAlias, ModuleType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from .base import forks
from .base.errors import TransformError
from .base.forms import Pinned
from .runtime.entry import vectorcall
from .tracing.core.decisions import Specialise, Treat
from .tracing.core.trace import current
from .tracing.core.trees import leaf_forms
from .tracing.functions import Arguments, trace_call
from .tracing.programs import trace_program
from .transformed import CacheInfo, Runner, Specialisation, Transformed
from .transformed.reasons import inputs_of, specialised_on, unrolled_in
from .transformed.tapes import saved_by

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _backend() -> ModuleType:
    with forks.lock:
        from . import backend
    return backend


def _listings() -> ModuleType:
    with forks.lock:
        from . import listings
    return listings


@vectorcall.with_call_slot
class Jit(Transformed, Generic[P, R]):
    """Compiles a function to fused, vectorised native code, once for each form of its arguments.

    >>> Jit(lambda x: np.sum(x * x))(np.arange(4.0))
    np.float64(14.0)

    With `dynamic=True`, an axis whose size has changed between calls gets a run-time length, so that one
    compilation serves many sizes.
    """

    _dynamic = False  # as in a pickle that lacks it

    def __init__(self, function: Callable[P, R], *, dynamic: bool = False) -> None:
        super().__init__(function)
        self._dynamic = bool(dynamic)

    if TYPE_CHECKING:  # the signature is the function's; a `__call__` here would bypass the native entry

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self: Jit[Concatenate[Any, Q], R], instance: object, owner: Any = None) -> Jit[Q, R]: ...
        def __get__(self, instance: Any, owner: Any = None) -> Any: ...

    else:
        __class_getitem__ = classmethod(GenericAlias)  # Generic's own does not reach the class with the slot

    def llvm(self, /, *args: Any, **kwargs: Any) -> str:
        """The optimised LLVM IR that a call with these arguments runs."""
        return str(_listings().code(self._inspect(args, kwargs), as_assembly=False))

    def assembly(self, /, *args: Any, **kwargs: Any) -> str:
        """The machine code that a call with these arguments runs."""
        return str(_listings().code(self._inspect(args, kwargs), as_assembly=True))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How such a call runs and why, what it saves and is specialised on, and why it was last traced."""
        found = self._inspect(args, kwargs)
        others = (decision for decision in found.decisions if not isinstance(decision, Specialise | Treat))
        restarts = "".join(f"{line}\n" for line in (*saved_by(found.function), *unrolled_in(found)))
        restarts += "".join(sorted(f"traced again to {decision}\n" for decision in others))
        restarts += "".join(f"{line}\n" for line in specialised_on(found, self._signature()))
        restarts += "".join(f"{line}\n" for line in inputs_of(found))
        kernels = _listings().explain(found)
        restarts += "".join(f"kept the shapes static: {why}\n" for why in {*self._cache.kept_static.values()})
        return f"{kernels}\n{restarts}last traced because of: {self._cache.last_reason}\n"

    def export(
        self, path: str | os.PathLike[str], /, *args: Any, cpu: str | None = None, **kwargs: Any
    ) -> None:
        """Write `path.o` and `path.h`: a C function named after the file, for arguments like these.

        The code is for this machine's CPU, or for a level such as `cpu="x86-64-v2"` or `cpu="baseline"`.
        """
        with forks.lock:
            from . import exporting
        exporting.export(self, os.fsdecode(path), cpu, args, kwargs)

    def cache_info(self) -> CacheInfo:
        """The calls that found a specialisation, those that needed a new one, and how many are kept."""
        info = super().cache_info()
        return info._replace(hits=info.hits + vectorcall.native_hits(self))

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Traced apart, so that its results are fresh here too."""
        call = trace_call(self._function, Arguments.passed(args, kwargs), {}, once=True)
        return call.finish(current().inline(call.block, call.operands()))

    def _prepared(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        inner = self._function
        while isinstance(inner, Jit):  # no recursion, so that too deep a nest gets its own error
            inner = inner._function
        return inner._prepared(args) if isinstance(inner, Transformed) else args

    def _spelling(self, function: str) -> str:
        return f"({function}, dynamic=True)" if self._dynamic else f"({function})"

    def _specialise(self, arguments: Arguments) -> Specialisation:
        """What cannot be traced with run-time lengths is compiled for each shape."""
        if not self._dynamic:
            return super()._specialise(arguments)
        with self._cache.lock:
            loose, kept_static = self._cache.history.loosened(arguments), self._cache.kept_static
            key = loose.forms, loose.keywords
            if loose.forms == arguments.forms or key in kept_static:
                return super()._specialise(arguments)
            try:
                found = super()._specialise(loose)
                if found.run or not found.contents or self._needs_contents(arguments):
                    return found
                self._forget(found)
                why = "run-time lengths would need the contents of an argument"
            except Exception as error:
                why = (
                    f"{error.message} at {error.location}"
                    if isinstance(error, TransformError)
                    else repr(error)
                )
            found = super()._specialise(arguments)  # if this fails too, the lengths were not at fault
            kept_static[key] = why
            return found

    def _needs_contents(self, arguments: Arguments) -> bool:
        forms = trace_program(self._apply, arguments, may_write=True).interface.arguments
        return any(isinstance(leaf, Pinned) for form in forms for leaf in leaf_forms(form))

    def _load(self, specialisation: Specialisation) -> Runner:
        runner: Runner = _backend().load(self, specialisation)
        return runner

    def _forget(self, specialisation: Specialisation) -> None:
        super()._forget(specialisation)
        if plans := vectorcall.plans_of(self):
            self._plans = tuple(plan for plan in plans if plan.label is not specialisation)
