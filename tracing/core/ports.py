"""Plain Python that is followed in place of a library's function or object.

    @ports(scipy.optimize.bisect)
    def _bisect(f, a, b, args=(), xtol=2e-12): ...

A *port* is traced as the user's own code is, so it may branch, loop, mutate and use the transforms. It is
called only if a traced value can be reached from the arguments, through closures and objects too. Otherwise
the library's own function runs. As in the registry, the signature lists what is supported.

A *twin* is the same for an object: it holds traced values where the library's object could not.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, NoReturn

from ...base.forms import Missing
from ..policy.code import FOLLOWED, Code
from ..policy.objects import class_member, home_of, is_sealed
from .registry import F, load_for, load_module, name_of, unsupported, unsupported_arguments
from .trace import code_of_frame

PORTS: dict[int, tuple[Any, Callable[..., Any]]] = {}  # the callee and its port, by the id of the callee
ALWAYS: set[int] = set()  # the ids of the callees whose ports are called even on plain values
TWINS: dict[type, type[Twin]] = {}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
_OPERATORS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")),
    *(
        f"__{name}__"
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "round", "bool")
    ),
    *(f"__{name}__" for name in ("len", "iter", "contains", "getitem", "setitem", "call")),
]


def ports(*callees: Any, always: bool = False) -> Callable[[F], F]:
    """None stands for a function that the installed release lacks. A class method's port takes the class.

    With `always`, the port is called on plain values too, as for a function that draws random numbers.
    """

    def register(port: F) -> F:
        for callee in filter(None, callees):
            callee = callee.__func__ if inspect.ismethod(callee) else callee
            PORTS[id(callee)] = callee, port
            ALWAYS.update([id(callee)] * always)
        return port

    return register


def port_of(callee: Any) -> Callable[..., Any] | None:
    load_for(callee)
    return PORTS[id(callee)][1] if id(callee) in PORTS else None


def require_supported(name: str, port: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Refuse by name the arguments that a port does not take."""
    parameters = inspect.signature(port).parameters.values()
    kinds, names = [p.kind for p in parameters], [p.name for p in parameters]
    unknown = [] if inspect.Parameter.VAR_KEYWORD in kinds else [key for key in kwargs if key not in names]
    places = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    if unknown or (len(args) > places and inspect.Parameter.VAR_POSITIONAL not in kinds):
        raise unsupported_arguments(name, unknown, len(args))


class Twin:
    """`class Spline(Twin, of=[CubicSpline, PPoly])` stands for instances of exactly those classes.

    It answers `isinstance` and `type` as its `_original` would, and refuses by name whatever it does not
    define. When a method or an operator of a plain instance meets a traced value, it is called on the twin
    that `of` makes, unless it is among those `_changing` it: see Note [Storing in a library's object].
    """

    _original: type
    _changing: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, of: Any = ()) -> None:
        originals = [x for x in of if x is not None]
        TWINS.update(dict.fromkeys(originals, cls))
        originals += [cls._original] if "_original" in vars(cls) else []
        for name in _OPERATORS:
            inherited = getattr(object, name, Missing.MISSING)
            if (
                any(class_member(x, name) is not inherited for x in originals)
                and class_member(cls, name) is inherited
            ):
                setattr(cls, name, _refusing(name))

    @classmethod
    def of(cls, plain: Any) -> Any:
        """The twin of one of the library's own objects."""
        raise unsupported(f"a {type(plain).__name__} that meets a traced value")

    def _given_to(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a library's function that has no port, and has this among its arguments."""
        raise unsupported(f"{name_of(function)} of a {self.__class__.__name__} with traced values")

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        return vars(self).get("_original") or getattr(type(self), "_original", type(self))  # type: ignore[no-any-return,unused-ignore]


def class_of(x: Any) -> type:
    """The class that the user's code is to see."""
    return getattr(x, "_original", x.__class__) if issubclass(type(x), Twin) else type(x)


def _refusing(name: str) -> Callable[..., NoReturn]:
    return lambda self, *args, **kwargs: refuse_member(self, name)


def refuse_member(twin: Twin, name: str) -> NoReturn:
    raise unsupported(f"`{name}` of a {twin.__class__.__name__} with traced values")


def require_settable(twin: Twin, name: str) -> None:
    """The library's object might read an attribute that its twin lacks, so only we may add one."""
    member = class_member(type(twin), name)
    if isinstance(member, property) and member.fset is None:
        raise unsupported(
            f"setting `{name}` of a {twin.__class__.__name__} with traced values", "build a new one"
        )
    if name not in vars(twin) and member is Missing.MISSING:
        callers = (code_of_frame(frame) for frame, _ in traceback.walk_stack(None))
        if next((code for code in callers if code in FOLLOWED), None) is not Code.BUNDLED:
            refuse_member(twin, name)


def twin_class(x: Any) -> type[Twin] | None:
    """For one of a library's own objects."""
    if is_sealed(x):
        load_for(type(x))
    elif home := home_of(type(x)):
        load_module(home)
    return TWINS.get(type(x))


def method_name(method: Any) -> str:
    """The name under which a bound method was found, which a decorator or an alias may hide."""
    function, cls = getattr(method, "__func__", None), type(method.__self__)
    if type(function) is not FunctionType or class_member(cls, method.__name__) is function:
        return str(method.__name__)
    return next((name for name in dir(cls) if class_member(cls, name) is function), str(method.__name__))
