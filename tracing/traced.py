"""The values that user code meets while it is traced, and how their operations reach the library."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..ir.errors import ErrorCode, TransformError
from ..ir.forms import Kind
from ..ir.program import Const, Value
from ..ir.types import DTYPES, Array, DType, Shape, Type
from . import boundaries, storage
from .known import evaluate
from .registry import implementation_of, name_of, unsupported
from .storage import Cell, Path, Reshaped, View
from .trace import escaped, here, refusal, thread

PYTHON_TYPES: dict[str, type] = {"f": float, "i": int, "b": bool}
_TAKING_SIZES = (np.zeros, np.ones, np.eye, np.identity, np.tri, np.indices, np.triu_indices, np.tril_indices)
_NO_SOURCE = "gradfuse follows Python only in functions whose source file it can read, unchanged since import"


class StandIn:
    """Takes the place of a number or an array: each operation on it goes to `dispatch`.

    A subclass other than Traced overrides `intercept`, and so sees every call that it is an argument of.
    """

    __slots__ = ()
    __array_priority__ = 1000

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if len(kwargs.get("out", ())) == 1:
            (kwargs["out"],) = kwargs["out"]
        if method == "__call__":
            return dispatch(ufunc, args, kwargs)
        return dispatch(getattr(np.ufunc, method), (ufunc, *args), kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, tuple(map(_listed, args)), {k: _listed(x) for k, x in kwargs.items()})

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("_") else getattr(np.ndarray, name, None)
        if member is None:
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return partial(call_method, member, self) if callable(member) else dispatch(member, (self,), {})

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, (self, key, value), {})

    def __round__(self, digits: Any = None) -> Any:
        return dispatch(round, (self,) if digits is None else (self, digits), {})

    def __floor__(self) -> Any:
        return dispatch(math.floor, (self,), {})

    def __ceil__(self) -> Any:
        return dispatch(math.ceil, (self,), {})

    def __trunc__(self) -> Any:
        return dispatch(math.trunc, (self,), {})


def _listed(x: Any) -> Any:
    """NumPy finds stand-ins in any sequence, such as a deque, and `stand_ins` only in the built-in ones."""
    is_other = not issubclass(type(x), StandIn | np.ndarray | list | tuple | dict | str | range)
    is_sequence = is_other and hasattr(type(x), "__len__") and hasattr(type(x), "__getitem__")
    return list(x) if is_sequence and not isinstance(x, np.dtype) and stand_ins(list(x), []) else x


def call_method(member: Any, *args: Any, **kwargs: Any) -> Any:
    return dispatch(member, args, kwargs)


class Traced(StandIn):
    """A NumPy scalar or a Python number, and the base of TracedArray.

    `isinstance` answers as for the plain value, so test for Traced before testing for float or ndarray.
    """

    __slots__ = ("cell", "kind", "path", "read_only", "scope")

    def __init__(self, kind: Kind, cell: Cell, path: Path = (), read_only: bool = False) -> None:
        self.kind, self.cell, self.path, self.read_only = kind, cell, path, read_only
        self.scope = storage.present_scope()

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        if self.kind is Kind.PYTHON:
            return PYTHON_TYPES[self.dtype.kind]
        return np.ndarray if self.kind is Kind.ARRAY else self.dtype.type  # type: ignore[no-any-return,unused-ignore]

    @property
    def dtype(self) -> DType:
        return self.cell.type.dtype

    @property
    def shape(self) -> Shape:
        return self.path[-1].shape if self.path else self.cell.type.shape

    @shape.setter
    def shape(self, new: Shape) -> None:
        raise unsupported("assigning to `.shape`", "use x = x.reshape(...)")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def ir_type(self) -> Type:
        return Type(self.dtype, self.shape)

    def read(self) -> Value:
        """The present contents."""
        if not (self.scope.open and thread.trace) and not self.is_constant:
            raise escaped(self.scope)
        return storage.read(self.cell.value, self.path)

    @property
    def is_constant(self) -> bool:
        moved = any(isinstance(step, View) and step.indices for step in self.path)
        return type(self.cell.contents) is Const and not moved

    def constant(self) -> Any:
        """The plain value of a constant, in memory of its own."""
        assert isinstance(self.cell.contents, Const)
        array = self.cell.contents.array
        for step in self.path:
            if isinstance(step, Reshaped):
                array = array.reshape(step.shape)
            else:
                array = (
                    np.zeros(step.shape, self.dtype) if 0 in step.shape else step.window.strided(array, ())
                )
        return plain(np.array(array, order="C"), self.kind)

    def known(self, floats: bool = False) -> Any:
        """The plain value if tracing can know it, else None. It may specialise on Python number arguments."""
        if self.is_constant:
            return self.constant()
        array = evaluate(self.read(), floats)
        return None if array is None else plain(array, self.kind)

    def refuse_if_joined(self, what: str) -> None:
        """Before a write fails: after a join, NumPy may have allowed it on another path."""
        if self.cell.sites and thread.trace:
            thread.trace.retry_without(*self.cell.sites)
            message = f"this writes to what is {what} on one path, and may be a writable array on another"
            raise refusal(ErrorCode.CONTROL_FLOW, message, "assign a new value to the name") from None

    def _needed(self, code: ErrorCode, what: str, hint: str, floats: bool = False) -> Any:
        value = self.known(floats)
        if value is None:
            raise refusal(code, f"{what} needs the value of a traced {self.ir_type}", hint)
        return value

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.empty(self.shape, bool))  # NumPy's own error
        hint = f"use np.where, gf.cond or gf.while_loop; {_NO_SOURCE}, and not in generators or library code"
        return bool(self._needed(ErrorCode.CONTROL_FLOW, "this branch", hint))

    def __index__(self) -> int:
        if self.dtype.kind == "f" or self.shape:
            raise TypeError(f"'{self.__class__.__name__}' object cannot be interpreted as an integer")
        hint = "shapes and positions in Python containers must follow from shapes and Python numbers"
        return int(self._needed(ErrorCode.DYNAMIC_SHAPE, "a size, an axis or a Python index", hint, True))

    def _converted(self, to: str) -> Any:
        hint = f"use NumPy functions on it directly; {_NO_SOURCE}"
        return self._needed(ErrorCode.UNSUPPORTED_OP, f"conversion to {to}", hint)

    def __int__(self) -> int:
        return int(self._converted("int"))

    def __float__(self) -> float:
        return float(self._converted("float"))

    def __complex__(self) -> complex:
        return complex(self._converted("complex"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        array: Array = np.asarray(self._converted("a plain ndarray"), dtype)
        array.flags.writeable = bool(copy)  # a write to it would be lost
        return array

    def __hash__(self) -> int:
        hint = "key dicts and sets by strings or by Python ints"
        return hash(self._needed(ErrorCode.UNSUPPORTED_OP, "hashing", hint, floats=True))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._converted("bytes").__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return wrap(self.read(), self.kind)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        if self.is_constant:
            return format(self.constant(), spec)
        if thread.trace and thread.trace.capture and self.scope.open:
            return str(thread.trace.capture.describe(self, spec))
        return f"<traced {self.ir_type}>"

    def __repr__(self) -> str:
        return repr(self.constant()) if self.is_constant else format(self)

    def __str__(self) -> str:
        return format(self)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"'{self.__class__.__name__}' object is not iterable")


class TracedArray(Traced):
    """An ndarray. See Note [Cells and paths]."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def through(self, step: View | Reshaped, read_only: bool = False) -> TracedArray:
        path = storage.extended(self.path, step)
        if not self.scope.open and not self.is_constant:
            raise escaped(self.scope)
        return TracedArray(Kind.ARRAY, self.cell, path, read_only or self.read_only)

    def write(self, update: Value) -> None:
        """Replace every entry, by a value of our own type."""
        if self.read_only:
            self.refuse_if_joined("read-only")
            raise ValueError("assignment destination is read-only")
        if not self.scope.open:
            raise escaped(self.scope)
        self.cell.assign(storage.written(self.cell.value, self.path, update) if self.path else update)

    @property
    def flat(self) -> Any:
        return dispatch(np.ndarray.flat, (self,), {})

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[...] = values

    @property
    def is_c_ordered(self) -> bool:
        """Whether NumPy would lay out an elementwise result of this array in C order."""
        if self.ndim < 2 or not self.path:
            return self.ndim < 2 or self.cell.c_order
        strides = storage.strides(self.cell.type.shape, self.path) or []
        moving = [abs(stride) for stride, extent in zip(strides, self.shape) if stride and extent > 1]
        return self.cell.c_order and moving == sorted(moving, reverse=True)

    @property
    def is_packed(self) -> bool:
        """Whether the array is C-contiguous if its cell is."""
        if not self.path:
            return True
        found, packed = (
            storage.strides(self.cell.type.shape, self.path),
            storage.strides(self.shape, ()) or [],
        )
        return found is not None and all(n == 1 or s == p for n, s, p in zip(self.shape, found, packed))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))


def wrap(value: Value, kind: Kind | None = None) -> Any:
    """A new traced value; by default what a ufunc gives, a scalar for rank 0. A constant scalar is plain."""
    kind = Kind.ARRAY if value.type.shape else kind or Kind.SCALAR
    if kind is Kind.ARRAY:
        return TracedArray(kind, Cell(value, storage.present_scope()))
    if isinstance(value, Const):
        return plain(value.data, kind)
    return Traced(kind, Cell(value, storage.present_scope()))


def plain(array: Array, kind: Kind) -> Any:
    return array if kind is Kind.ARRAY else array[()] if kind is Kind.SCALAR else array.item()


def is_python_number(x: Any) -> bool:
    """Whether NumPy promotes it as a weak scalar."""
    return x.kind is Kind.PYTHON if type(x) is Traced else type(x) in (float, int, bool)


def is_plain_array(x: Any) -> bool:
    return type(x) in (np.ndarray, np.memmap) and x.dtype.newbyteorder("=") in DTYPES


def stand_ins(x: Any, found: list[StandIn]) -> list[StandIn]:
    """Those in x and in the tuples, lists, dicts and slices that it is made of."""
    if isinstance(x, StandIn):
        found.append(x)
    elif isinstance(x, tuple | list | dict):
        for item in x.values() if isinstance(x, dict) else x:
            if type(item) not in (int, float):
                stand_ins(item, found)
    elif type(x) is slice:
        stand_ins((x.start, x.stop, x.step), found)
    return found


def substitute(x: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the leaves of what `stand_ins` searches. Unchanged containers are kept."""
    if type(x) is slice:
        return slice(*substitute((x.start, x.stop, x.step), change))
    if not isinstance(x, tuple) and type(x) not in (list, dict):
        return change(x)
    old = list(x.values() if type(x) is dict else x)
    new = [substitute(item, change) for item in old]
    if all(map(operator.is_, old, new)):
        return x
    return dict(zip(x, new)) if type(x) is dict else getattr(type(x), "_make", type(x))(new)


def dispatch(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `callee(*args, **kwargs)` gives when there are stand-ins among the arguments."""
    if boundaries.REPLACEMENTS and (registered := boundaries.replacement(callee)):
        return registered(*args, **kwargs)
    traced = []
    for x in stand_ins((args, kwargs), []):
        if not isinstance(x, Traced):
            return x.intercept(callee, args, kwargs)
        traced.append(x)
    if thread.trace:
        thread.trace.at = here()
    implementation = implementation_of(callee)
    if implementation is None:
        if callee in _TAKING_SIZES:
            args = substitute(args, lambda x: operator.index(x) if type(x) is Traced else x)
            traced = [x for x in traced if type(x) is not Traced]
        if any(x.known() is None for x in traced):
            return boundaries.opaque_call(callee, args, kwargs)
        return run_plainly(callee, args, kwargs)
    try:
        if all(x.is_constant for x in traced) and not (thread.trace and _is_basic_indexing(callee, args)):
            return run_plainly(callee, args, kwargs, implementation)
        result = _run(callee, implementation, args, kwargs)
    except (TypeError, ValueError) as error:
        if thread.trace:
            thread.trace.misuse = error  # under a traced branch, it is raised only if the branch is taken
        raise
    if type(result) is TracedArray and result.ndim > 1 and callee not in _ORDERING:
        arrays = [x for x in traced if isinstance(x, TracedArray)]
        if all(x.cell is not result.cell for x in arrays):  # it inherits its layout, however we made it
            result.cell.c_order &= all(x.is_c_ordered for x in arrays)
            result.cell.laid_out = False
    return result


_ORDERING = (np.copy, np.ndarray.copy, np.ascontiguousarray)  # these choose their result's layout themselves


def _is_basic_indexing(callee: Any, args: tuple[Any, ...]) -> bool:
    """Basic indexing must not cost a copy of the whole constant."""
    if callee not in (operator.getitem, operator.setitem) or not isinstance(args[0], TracedArray):
        return False
    key = args[1] if type(args[1]) is tuple else args[1:2]
    return all(type(part) in (int, slice) or part is None or part is ... for part in key)


def _run(
    callee: Any, implementation: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call an implementation, refusing by name the arguments that it does not take."""
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if type(target := kwargs.get("out")) is Traced:
            target.refuse_if_joined("a scalar")
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise  # from inside the implementation
        parameters = inspect.signature(implementation).parameters
        unknown = [name for name in kwargs if name not in parameters]
        if not unknown and len(args) <= len(parameters):
            raise
    if unknown == ["out"]:
        rest = {name: value for name, value in kwargs.items() if name != "out"}
        return deliver(_run(callee, implementation, args, rest), kwargs["out"])
    unknown = [name for name in unknown if name != "out"]
    what = f"the keyword `{unknown[0]}`" if unknown else f"{len(args)} positional arguments"
    raise unsupported(f"{name_of(callee)} with {what}", "leave it out, or get its effect in a separate step")


def deliver(result: Any, out: Any, casting: Any = "same_kind", broadcasts: bool = False) -> Any:
    """Serve an `out` argument, which may be None."""
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot cast output from {result.dtype!r} to {out.dtype!r} by the rule {casting!r}")
    if len(result.shape) > len(out.shape) if broadcasts else result.shape != out.shape:
        raise ValueError(f"the output has shape {out.shape}, and the result {result.shape}")
    dispatch(operator.setitem, (out, ..., result), {})
    return out


def run_plainly(
    callee: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    implementation: Callable[..., Any] | None = None,
) -> Any:
    """Run the callee itself on values that are known, and carry over its writes and the views it returns."""
    lent: dict[int, tuple[Traced, Any]] = {}

    def lend(x: Any) -> Any:
        if isinstance(x, Traced) and id(x) not in lent:
            lent[id(x)] = x, x.known()
        return lent[id(x)][1] if isinstance(x, Traced) else x

    plain_args, plain_kwargs = substitute((args, kwargs), lend)
    arrays = [(x, array, array.tobytes()) for x, array in lent.values() if isinstance(x, TracedArray)]
    result = callee(*plain_args, **plain_kwargs) if callable(callee) else callee.__get__(plain_args[0])
    if thread.trace is None:
        return result
    views: list[tuple[TracedArray, TracedArray]] = []

    def adopt(item: Any) -> Any:
        if not is_plain_array(item):
            return item
        sources = [(x, array) for x, array, _ in arrays if np.may_share_memory(item, array) or item is array]
        if sources and item is sources[0][1]:
            return sources[0][0]
        adopted = wrap(Const.of(item), Kind.ARRAY)
        adopted.cell.c_order = item.flags.c_contiguous and all(x.is_c_ordered for x, _, _ in arrays)
        views.extend((adopted, x) for x, _ in sources)
        return adopted

    adopted = substitute(result, adopt)
    is_handle = isinstance(result, np.flatiter | np.nditer | memoryview)  # it would write to our copy
    if implementation and (views or is_handle):
        return _run(callee, implementation, args, kwargs)
    if is_handle:
        raise unsupported(name_of(callee))
    for x, array, before in arrays:
        if array.tobytes() != before:
            x.write(Const.of(array))
    for view, x in views:
        view.cell.entangle([x.cell, *x.cell.twins], here())
    return adopted


def cannot_write(target: Any) -> TransformError:
    """For a traced value that is to be stored in a plain ndarray."""
    return refusal(
        ErrorCode.SIDE_EFFECT,
        f"a traced value cannot be stored in this plain {type(target).__name__}",
        f"make the array inside the function, as with np.zeros_like(x), and return it; {_NO_SOURCE}",
    )


def _is_bool_array(x: Any) -> bool:
    return isinstance(x, TracedArray) and x.dtype.kind == "b"


def _define_operators() -> None:
    def binary(python: Any, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
        def method(self: Any, other: Any) -> Any:
            args = (other, self) if reflected else (self, other)
            if is_python_number(self) and is_python_number(other) and ufunc is not np.matmul:
                return dispatch(python, args, {})
            if isinstance(other, list | tuple | str) and python is operator.mul and type(self) is Traced:
                return other * operator.index(self)
            if not isinstance(
                other, StandIn | np.ndarray | np.generic | int | float | complex | list | tuple | range
            ):
                return NotImplemented
            if ufunc is np.power and type(args[1]) is int and args[1] == 2 and _is_bool_array(args[0]):
                return dispatch(np.square, args[:1], {})  # NumPy's shortcut gives int8, and `power` int64
            return dispatch(ufunc, args, {})

        return method

    def unary(python: Any, ufunc: np.ufunc) -> Callable[[Any], Any]:
        return lambda self: dispatch(python if is_python_number(self) else ufunc, (self,), {})

    def in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
        return lambda self, other: dispatch(ufunc, (self, other), {"out": self})

    arithmetic = (
        "add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power "
        "matmul:matmul and:bitwise_and or:bitwise_or xor:bitwise_xor lshift:left_shift rshift:right_shift "
        "divmod:divmod"
    )
    for name, ufunc in (pair.split(":") for pair in arithmetic.split()):
        python = getattr(operator, f"__{name}__", divmod)
        setattr(StandIn, f"__{name}__", binary(python, getattr(np, ufunc), False))
        setattr(StandIn, f"__r{name}__", binary(python, getattr(np, ufunc), True))
        setattr(TracedArray, f"__i{name}__", in_place(getattr(np, ufunc)))
    comparisons = "eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal"
    for name, ufunc in (pair.split(":") for pair in comparisons.split()):
        setattr(StandIn, f"__{name}__", binary(getattr(operator, name), getattr(np, ufunc), False))
    for name, ufunc in [("neg", "negative"), ("pos", "positive"), ("abs", "absolute"), ("invert", "invert")]:
        setattr(StandIn, f"__{name}__", unary(getattr(operator, name), getattr(np, ufunc)))


_define_operators()
