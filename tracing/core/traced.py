"""The values that user code meets while it is traced: what they hold, and when a plain value is known.

Their operators and NumPy's protocols are in `protocols`, which turns each into a call of `dispatch`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...base.errors import ErrorCode, Location, TransformError
from ...base.forms import Kind, Leaf
from ...base.types import (
    DTYPES,
    FLOAT64,
    Array,
    DType,
    Extent,
    Length,
    Shape,
    Type,
    as_complex,
    is_static,
    most,
    real_dtype,
)
from ...ir.complex.ops import unpaired
from ...ir.program import Const, Value, Var
from ...ir.renaming import value_of_extent
from . import storage
from .known import evaluate, once, token
from .registry import unsupported
from .shells import with_items
from .storage import Cell, Layout, OfParts, Reshaped, View, ViewChain
from .trace import Raises, control_refusal, current, escaped, refusal, thread
from .unfollowed import culprit

PYTHON_TYPES: dict[str, type] = {"f": float, "c": complex, "i": int, "b": bool}
MAX_ENTRIES = 2**38  # of an array with run-time lengths; work on one that is never stored must end too


class Undecided(BaseException):
    """A library function asks about run-time lengths. See Note [Cases]."""


class StandIn:
    """Takes the place of a number or an array: each operation on it goes to `dispatch`.

    A subclass other than Traced overrides `intercept`, and so sees every call that it is an argument of.
    """

    __slots__ = ()
    __array_priority__ = 1000

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def as_whole(self) -> Any:
        """An array with these contents, for a subclass other than Traced."""
        return self.intercept(np.asarray, (self,), {})

    def unbox(self, box: Any) -> Any:
        """What an object array that holds this stands for, or None. See Note [Object arrays]."""

    if TYPE_CHECKING:  # `protocols` supplies these

        def __getattr__(self, name: str) -> Any: ...
        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...


def unboxed(x: Any) -> Any:
    """`x`, with a stand-in in place of each object array that stands for one."""
    return substitute(x, _unboxed)


def _unboxed(x: Any) -> Any:
    if type(x) is np.ndarray and x.dtype.kind == "O":
        for item in x.flat:
            if isinstance(item, StandIn) and (whole := item.unbox(x)) is not None:
                return whole
    return x


class Traced(StandIn):
    """A NumPy scalar or a Python number, and the base of TracedArray.

    `isinstance` answers as for the plain value, so test for Traced before testing for float or ndarray.
    """

    __slots__ = ("__weakref__", "cell", "kind", "path", "picked_at", "read_only", "scope", "viewed")

    def __init__(self, kind: Kind, cell: Cell, path: ViewChain = (), read_only: bool = False) -> None:
        self.kind, self.cell, self.path, self.read_only = kind, cell, path, read_only
        self.scope = storage.present_scope()
        self.picked_at: Location | None = None  # see Note [Identity]
        self.viewed: Traced | None = None  # as in NumPy, a view keeps alive the array that it was taken of

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        if self.kind is Kind.PYTHON:
            return PYTHON_TYPES[self.dtype.kind]
        return np.ndarray if self.kind is Kind.ARRAY else self.dtype.type  # type: ignore[no-any-return,unused-ignore]

    @property
    def dtype(self) -> DType:
        dtype = self.cell.type.dtype
        return real_dtype(dtype) if dtype.kind == "c" and OfParts in map(type, self.path) else dtype

    @property
    def extents(self) -> Shape:
        """The shape as the IR has it. See Note [Sizes]."""
        return self.path[-1].shape if self.path else self.cell.type.shape

    @property
    def shape(self) -> Shape:
        extents = self.extents
        if is_static(extents):
            return extents
        if not self.scope.open:
            raise escaped(self.scope)
        return tuple(map(size_of, extents))

    @shape.setter
    def shape(self, new: Shape) -> None:
        raise unsupported("assigning to `.shape`", "use x = x.reshape(...)")

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def ir_type(self) -> Type:
        return Type(self.dtype, self.extents)

    def read(self) -> Value:
        """The present contents."""
        if not (self.scope.open and thread.trace) and not self.is_constant:
            raise escaped(self.scope)
        return storage.read(self.cell.value, self.path) if self.path else self.cell.value

    @property
    def is_constant(self) -> bool:
        if type(self.cell.contents) is not Const or not self.cell.type.is_static or self.cell.type.is_growing:
            return False
        return all(is_static(step.shape) and not getattr(step, "indices", ()) for step in self.path)

    def constant(self) -> Any:
        """The plain value of a constant, in memory of its own."""
        assert isinstance(self.cell.contents, Const)
        array = self.cell.contents.array
        for step in self.path:
            if isinstance(step, Reshaped):
                array = array.reshape(step.shape)
            elif isinstance(step, OfParts):
                array = array.imag if step.imaginary else array.real
            elif 0 in step.shape:
                array = np.zeros(step.shape, array.dtype)
            else:
                array = step.window.strided(array, ())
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
            message = f"this writes to what is {what} on one path, and may be a writable array on another"
            raise control_refusal(
                message, "assign a new value to the name", without=self.cell.sites
            ) from None

    def _needed(self, code: ErrorCode, what: str, hint: str, floats: bool = False) -> Any:
        value = self.known(floats)
        if value is None:
            where, hint = culprit(hint)
            raise refusal(code, f"{what} needs the value of a traced {self.ir_type}{where}", hint)
        return value

    def plain_attribute(self, name: str) -> Any:
        """A member that only the plain scalar has, such as `bit_length`."""
        return getattr(self._needed(ErrorCode.UNSUPPORTED_OP, f"`.{name}`", "use NumPy's functions"), name)

    def __bool__(self) -> bool:
        if thread.trace and thread.trace.answers is not None and not self.ndim and not self.is_constant:
            answer = thread.trace.answers.get(token(self.read()))
            if answer is None and (answer := evaluate(self.read(), False, unroll=False)) is None:  # type: ignore[assignment]
                raise Undecided(self)
            return bool(answer)
        if self.size != 1:
            return bool(np.empty(self.shape, bool))  # NumPy's own error
        hint = "use np.where, gf.cond or gf.while_loop"
        return bool(self._needed(ErrorCode.CONTROL_FLOW, "this branch", hint))

    def __index__(self) -> int:
        if self.dtype.kind in "fc" or self.ndim:
            raise TypeError(f"'{self.__class__.__name__}' object cannot be interpreted as an integer")
        hint = "here it must follow from Python numbers, shapes, or undifferentiated, unmapped data"
        what = "a size, an axis or a Python index"
        return int(operator.index(self._needed(ErrorCode.DYNAMIC_SHAPE, what, hint, True)))

    def _converted(self, to: str) -> Any:
        hint = "use NumPy functions on it directly"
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
        if self.kind is Kind.PYTHON:
            return self
        copy = wrap(self.read(), self.kind)
        if isinstance(self, TracedArray):
            copy.cell.inherit(self.is_c_ordered)
        return copy

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        if self.is_constant:
            return format(self.constant(), spec)
        if thread.trace and self.scope.open:
            return str(thread.trace.describe(self, spec))
        return f"<traced {self.ir_type}>"

    def __repr__(self) -> str:
        return repr(self.constant()) if self.is_constant else format(self, "!r")

    def __str__(self) -> str:
        return format(self)

    __iter__: Any = None  # or Python would iterate by `__getitem__`; and so it is no `Iterable`


class TracedArray(Traced):
    """An ndarray. See Note [Cells and paths]."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def through(self, step: View | Reshaped | OfParts, read_only: bool = False) -> TracedArray:
        path = storage.extended(self.path, step)
        if not self.scope.open and not self.is_constant:
            raise escaped(self.scope)
        if not is_static(step.shape):
            admit(step.shape)
        view = TracedArray(Kind.ARRAY, self.cell, path, read_only or self.read_only)
        view.viewed = self if self.viewed is None else self.viewed
        return view

    def write(self, update: Value) -> None:
        """Replace every entry, by a value of our own type."""
        if self.read_only:
            self.refuse_if_joined("read-only")
            raise ValueError("assignment destination is read-only")
        if not self.scope.open:
            raise escaped(self.scope)
        self.cell.assign(storage.written(self.cell.value, self.path, update) if self.path else update)

    @property
    def layout(self) -> Layout:
        own = Layout.PACKED if self.is_packed else Layout.GAPPED if self.is_c_ordered else Layout.UNKNOWN
        return max(own, self.cell.layout)

    @property
    def rests_on_layout(self) -> bool:
        """Whether it is a view only by a guess. See Note [Layout guesses]."""
        return any(type(step) is Reshaped and any(step.made_on) for step in self.path)

    @property
    def is_c_ordered(self) -> bool:
        """Whether NumPy would lay out an elementwise result of this array in C order."""
        if self.ndim < 2:
            return True
        if self.cell.layout is Layout.UNKNOWN or not self.path:
            return self.cell.layout is not Layout.UNKNOWN
        strides = storage.strides(self.cell.type.shape, self.path) or []
        moving = [abs(stride) for stride, extent in zip(strides, self.extents) if stride and most(extent) > 1]
        return moving == sorted(moving, reverse=True)

    @property
    def is_packed(self) -> bool:
        """Whether the array is C-contiguous if its cell is."""
        if not self.path:
            return True
        if OfParts in map(type, self.path):
            return self.ir_type.size <= 1
        found = storage.strides(self.cell.type.shape, self.path)
        packed = storage.strides(self.extents, ()) or []
        return found is not None and all(n == 1 or s == p for n, s, p in zip(self.extents, found, packed))

    def __len__(self) -> int:
        return operator.index(self.length())

    def length(self) -> Any:
        """What `len` gives, which Python itself allows only to be a plain int."""
        if not self.ndim:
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
        if not value.type.is_static:  # a pass may have found some of its lengths
            shape = tuple(
                n.value if type(n) is Length and type(n.value) is int else n for n in value.type.shape
            )
            value = current().broadcast(value, shape)
            admit(shape)
        return TracedArray(kind, Cell(value, storage.present_scope()))
    if isinstance(value, Const):
        return plain(value.data, kind)
    return Traced(kind, Cell(value, storage.present_scope()))


def wrap_as(value: Value, leaf: Leaf) -> Any:
    """Of a value that a function gave for this leaf, and so as pairs if that is complex. See Note [Pairs]."""
    return wrap(unpaired(current(), value, leaf.type), leaf.kind)


def size_of(extent: Extent) -> Any:
    """An extent as a Python int, which is traced for a run-time length. See Note [Sizes]."""
    if type(extent) is not Length:
        return extent
    if type(extent.value) is Var:
        low, high = current().bounds_of(extent.value)
        current().bounds[extent.value] = max(low, 0), min(high, extent.most)
    return wrap(value_of_extent(extent), Kind.PYTHON)


def admit(shape: Shape, is_known: bool = False) -> None:
    """Note the lengths of a new array, and raise at run time if it is impossibly large, unless `is_known`."""
    trace, lengths = current(), [n for n in shape if type(n) is Length]
    for n in lengths:
        if not (n.value in trace.lengths and trace.lengths[n.value].open):
            trace.lengths[n.value] = trace.scope

    def check() -> None:
        factors = (trace.cast(value_of_extent(n), FLOAT64) for n in shape)
        entries = functools.reduce(functools.partial(trace.apply, "multiply"), factors)
        error = Raises(MemoryError, "Unable to allocate an array of {:.0f} entries")
        trace.check(trace.apply("less", float(MAX_ENTRIES), entries), error, entries)

    if lengths and math.prod(map(most, shape)) > MAX_ENTRIES:
        once(
            ("entries", frozenset(Counter(n for n in shape if n != 1).items())),
            (lambda: None) if is_known else check,
        )


def plain(array: Array, kind: Kind) -> Any:
    return array if kind is Kind.ARRAY else array[()] if kind is Kind.SCALAR else array.item()


def plain_as(array: Array, leaf: Leaf) -> Any:
    """See `wrap_as`."""
    return plain(as_complex(array) if leaf.type.is_complex else array, leaf.kind)


def is_python_number(x: Any) -> bool:
    """Whether NumPy promotes it as a weak scalar."""
    return x.kind is Kind.PYTHON if type(x) is Traced else type(x) in (float, int, bool, complex)


def is_plain_array(x: Any) -> bool:
    is_array = type(x) in (np.ndarray, np.memmap)
    return is_array and x.dtype.kind in "biufc" and x.dtype.newbyteorder("=") in DTYPES


def stand_ins(x: Any, found: list[StandIn]) -> list[StandIn]:
    """Those in x and in the tuples, lists, dicts and slices that it is made of."""
    cls = type(x)  # `isinstance` would ask each traced value for its `__class__`
    if issubclass(cls, StandIn):
        found.append(x)
    elif issubclass(cls, (tuple, list, dict)):
        for item in x.values() if issubclass(cls, dict) else x:
            if type(item) is TracedArray or type(item) is Traced:
                found.append(item)
            elif type(item) not in (int, float):
                stand_ins(item, found)
    elif cls is slice:
        stand_ins((x.start, x.stop, x.step), found)
    return found


def wish_for(x: Any, is_direct: bool = False) -> None:
    """Note that knowing all the traced values in x might have averted a refusal. See Note [Last resort]."""
    cells = [part.cell for part in stand_ins(x, []) if isinstance(part, Traced)]
    if thread.trace and cells:
        values = [cell.contents for cell in cells if isinstance(cell.contents, Var)]
        thread.trace.wish(*values, is_direct=is_direct)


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
    return dict(zip(x, new)) if type(x) is dict else new if type(x) is list else with_items(x, new)


def cannot_write(target: Any) -> TransformError:
    """For a traced value that is to be stored in a plain ndarray."""
    where, hint = culprit("make the array inside the function, as with np.zeros_like(x), and return it")
    message = f"a traced value cannot be stored in this plain {type(target).__name__}{where}"
    return refusal(ErrorCode.SIDE_EFFECT, message, hint)
