"""`Jit`: the same function, as native code that a call reaches without running Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from .ir.forms import Binding, Form, Guard, Leaf, Members, Missing, Static
from .ir.types import Array
from .runtime import layout, vectorcall
from .tracing.trace import tracing_threads
from .tracing.trees import REGISTERED
from .transformed import CacheInfo, Specialisation, Transformed

if TYPE_CHECKING:  # at run time, lowering and LLVM load with the first compile
    from .lowering.abi import Kernel
    from .runtime.plan import Plan

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_NEVER_REGISTERED = {tuple, list, dict, str, bytes, int, float, bool, type(None)}


@vectorcall.with_call_slot
class Jit(Transformed, Generic[P, R]):
    """Compiles a function to fused, vectorised native code, once for each form of its arguments.

    >>> Jit(lambda x: np.sum(x * x))(np.arange(4.0))
    np.float64(14.0)
    """

    if TYPE_CHECKING:  # the signature is the function's; a `__call__` here would bypass the native entry

        def __init__(self, function: Callable[P, R]) -> None: ...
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
        from .runtime.compiler import optimised_llvm

        kernel = _lower(self._inspect(args, kwargs))
        return optimised_llvm(kernel.llvm, kernel.target)

    def assembly(self, /, *args: Any, **kwargs: Any) -> str:
        """The machine code that a call with these arguments runs."""
        from .runtime.compiler import assembly

        kernel = _lower(self._inspect(args, kwargs))
        return assembly(kernel.llvm, kernel.target)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels that a call with these arguments runs, and why the function was last traced."""
        from .lowering.cost import Costs
        from .lowering.explain import explain_loops
        from .lowering.lower import schedule
        from .lowering.target import host
        from .runtime.settings import num_threads

        specialisation = self._inspect(args, kwargs)
        costs = Costs(host())
        body, _ = schedule(specialisation.function, costs)
        return f"{explain_loops(body, costs, num_threads())}\nlast traced because of: {self._last_reason}\n"

    def cache_info(self) -> CacheInfo:
        """The calls that found a specialisation, those that needed a new one, and how many are kept."""
        info = super().cache_info()
        return info._replace(hits=info.hits + vectorcall.native_hits(self))

    def _prepared(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._function._prepared(args) if isinstance(self._function, Transformed) else args

    def _load(self, specialisation: Specialisation) -> Callable[[Sequence[Any]], Sequence[Array]]:
        from .runtime.executable import Executable
        from .runtime.plan import entry_address, write_plan

        executable = Executable(_lower(specialisation))
        if vectorcall.has_call_slot(self) and layout.holds():
            interface = specialisation.interface
            interface = replace(interface, guards=(*_entry_guards(interface.arguments), *interface.guards))
            plan = write_plan(interface, executable, specialisation, specialisation.c_order_from)
            vectorcall.install(self, entry_address(), (plan, *self._installed()))
        return executable.run

    def _forget(self, specialisation: Specialisation) -> None:
        super()._forget(specialisation)
        if self._installed():
            self._plans = tuple(plan for plan in self._installed() if plan.label is not specialisation)

    def _installed(self) -> tuple[Plan, ...]:
        return getattr(self, "_plans", ())


def _lower(specialisation: Specialisation) -> Kernel:
    from .lowering.lower import lower

    return lower(specialisation.function)


def _entry_guards(arguments: Sequence[Form]) -> Iterator[Guard]:
    """What the call path in Python looks at anew on each call, and a plan would take for granted."""
    yield Members(tracing_threads, ())  # inside a trace, a call must be inlined
    for cls in dict.fromkeys(_classes(arguments)):
        if cls not in _NEVER_REGISTERED:
            yield Binding(REGISTERED, cls, True, Static(REGISTERED.get(cls, Missing.MISSING)))


def _classes(forms: Sequence[Form]) -> Iterator[type]:
    for form in forms:
        if isinstance(form, Static):
            yield type(form.value)
        elif not isinstance(form, Leaf):
            yield getattr(form, "cls", dict)
            yield from _classes(form.children)
