"""The values on a tape, with NumPy's views and writes."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..base.errors import ErrorCode, TransformError
from ..base.forms import Kind
from ..base.types import DType, Shape, Type
from ..tracing.core.protocols import ARITHMETIC
from ..tracing.core.trace import refusal, thread
from ..tracing.core.traced import StandIn, cannot_write, stand_ins, unboxed
from . import scipy_fft
from .object_arrays import PICKING, boxed, is_object_array
from .pullbacks import put
from .steps import IndexStep, TapeNode, TapeStep, is_basic

_NUMPY = "use np.exp for math.exp, np.stack for np.array, and np.zeros_like(variable) for an array to fill"


class Recorder(Protocol):
    """What a variable asks of its Tape."""

    def _recording(self) -> list[TapeStep]: ...
    def _record(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class Variable(StandIn):
    """A real value on a tape. It works with NumPy as an array does, views and writes included.

    A write gives the owner of the memory a new node. Values keep the strides that they would have in NumPy,
    as those decide whether a later reshape is a view.
    """

    __slots__ = ("_input", "_node", "_seen", "_tape", "_view")

    def __init__(self, tape: Recorder, node: TapeNode) -> None:
        self._tape, self._node = tape, node
        self._input: TapeNode | None = None
        # For a view: the array that owns the memory, the array viewed, and how to take the view again.
        self._view: tuple[Variable, Variable, Callable[[Any], Any]] | None = None
        self._seen: TapeNode | None = None  # the owner's contents when `_node` was made

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        """Code that asks `isinstance(x, np.ndarray)` must take the path that it takes for the plain value."""
        return type(self._node.value)

    @property
    def value(self) -> Any:
        """The number or (read-only) array, which the gradient does not follow."""
        value = self._node.value
        if self._view and self._view[0]._node is not self._seen:
            value = self._view_of(self._owner._node.value)
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    @property
    def dtype(self) -> DType:
        return np.result_type(self._node.value)

    @property
    def shape(self) -> Shape:
        return getattr(self._node.value, "shape", ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.ir_type.size

    @property
    def ir_type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def kind(self) -> Kind:
        return {np.ndarray: Kind.ARRAY, float: Kind.PYTHON, complex: Kind.PYTHON}.get(
            type(self._node.value), Kind.SCALAR
        )

    @property
    def _owner(self) -> Variable:
        return self._view[0] if self._view else self

    def _require_on(self, tape: Recorder) -> None:
        if self._tape is not tape:
            hint = "use one tape, or pass x.value as a constant"
            raise refusal(ErrorCode.ESCAPED_VALUE, "variables of two different tapes are mixed", hint)

    def _current(self) -> TapeNode:
        """The present contents; a view catches up with writes to its owner."""
        if self._view and self._view[0]._node is not self._seen:
            owner = self._owner
            self._node, self._seen = owner.reshape(-1)[self._positions(), ...]._node, owner._node
            self._node.value = self._view_of(owner._node.value)
        return self._node

    def _view_of(self, whole: Any) -> Any:
        """The part of an array shaped like the owner that corresponds to this variable."""
        takes, array = [], self
        while array._view:
            _, array, take = array._view
            takes.append(take)
        for take in reversed(takes):
            whole = take(whole)
        return whole

    def _positions(self) -> Any:
        """Where each entry lies among its owner's, counted in C order."""
        return self._view_of(np.arange(self._owner.size).reshape(self._owner.shape))

    def _become_view(self, source: Variable, take: Callable[[Any], Any]) -> None:
        self._view, self._seen = (source._owner, source, take), source._owner._node

    def _overwrite(self, node: TapeNode) -> None:
        """Give an owner new contents, in its present layout."""
        if self.ndim > 1 and node.value.strides != self._node.value.strides:
            contents, node.value = node.value, np.empty_like(self._node.value)
            node.value[...] = contents
        self._node = node

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if thread.trace is not None:
            message = "a tape's variable is read by a traced function, but is not among its arguments"
            raise refusal(ErrorCode.ESCAPED_VALUE, message, "pass it as an argument, or use x.value")
        if callee in PICKING:
            return PICKING[callee](*args, **kwargs)
        if kwargs.get("out") is not None:
            out = kwargs["out"]
            if is_object_array(out) and len(kwargs) == 1:  # see Note [Object arrays]
                out[...] = boxed(self._tape._record(callee, args, {}))
                return out
            if not isinstance(out, Variable):
                raise cannot_write(out)
            self._tape._record(callee, args, kwargs)
            return out
        return self._tape._record(callee, args, kwargs)

    def unbox(self, box: Any) -> Any:
        return np.stack(list(box.flat)).reshape(box.shape) if box.shape else self

    def __getitem__(self, key: Any) -> Any:
        if thread.trace is not None:
            return self.intercept(operator.getitem, (self, key), {})
        steps, source = self._tape._recording(), self._current()
        key = key if type(key) is int else _own_key(key)
        part = Variable(self._tape, TapeNode(source.value[key]))
        steps.append(IndexStep(source, key, part._node))
        if type(part._node.value) is np.ndarray and np.may_share_memory(part._node.value, source.value):
            part._become_view(self, operator.itemgetter(key))
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.kind is not Kind.ARRAY:
            raise TypeError("a scalar does not support item assignment")
        if not self._node.value.flags.writeable:
            raise ValueError("assignment destination is read-only")
        positions = np.asarray(self._positions()[_own_key(key)])
        self._owner._overwrite(self.intercept(put, (self._owner, positions, value), {})._node)

    def __len__(self) -> int:
        return len(self._node.value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        raise _dropped("a float")

    def __complex__(self) -> complex:
        hint = "use np.exp for cmath.exp, np.angle for cmath.phase and a + 1j * b for complex(a, b)"
        raise _dropped("a complex number", hint)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if dtype == np.object_ or (dtype is None and self.kind is not Kind.ARRAY):
            return boxed(self)  # see Note [Object arrays]
        if scipy_fft.listen():
            hint = f"import scipy.fft before tape.var if you call it; else {_NUMPY}"
            raise _dropped("a plain ndarray", hint)
        raise _dropped("a plain ndarray")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return super().__array_function__(function, types, *unboxed((args, kwargs)))

    def __copy__(self) -> Any:
        return np.copy(self) if self._view else Variable(self._tape, self._node)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle's own way would go by `__class__`."""
        return object.__new__, (Variable,), (None, {name: getattr(self, name) for name in self.__slots__})

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return f"Variable({self.value!r})"


def _dropped(what: str, way: str = _NUMPY) -> TransformError:
    hint = f"{way}; or call the code through gf.Jit, or take .value"
    return refusal(ErrorCode.UNSUPPORTED_OP, f"converting a variable to {what} would drop its gradient", hint)


def _own_key(key: Any) -> Any:
    """The index, safe from what the caller does to its arrays and lists before the backward pass."""
    if stand_ins(key, []):
        message = "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
        raise IndexError(message)
    return key if is_basic(key) else copy.deepcopy(key)


def _in_place(ufunc: np.ufunc) -> Callable[[Variable, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        result = ufunc(self, other)
        if self.kind is not Kind.ARRAY:
            return result
        if self._view or result.ir_type != self.ir_type or result.kind is not Kind.ARRAY:
            self[...] = result
        else:
            self._overwrite(result._node)
        return self

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Variable, f"__i{_name}__", _in_place(ARITHMETIC[_name]))

# NumPy applies a ufunc to an object array by calling each entry's method of that name.
for _name, _ufunc in vars(np).items():
    if type(_ufunc) is np.ufunc and not hasattr(np.ndarray, _name):
        setattr(Variable, _name, lambda *args, ufunc=_ufunc: ufunc(*args))
