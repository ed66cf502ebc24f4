"""Define-by-run gradients: NumPy computes real values, and a tape records each call.

The backward pass runs each call's cached pullback (see `tape_steps`). Those know nothing of entries that a
later call discards, so if a NaN reaches a gradient, the whole recording is differentiated once more as one
function, exactly as Grad would do it.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .base.errors import ErrorCode, TransformError
from .base.forms import Kind, Static
from .base.types import DType, Shape, Type
from .hidden import Hidden, unseen
from .nans import debugging
from .tape_bypasses import bypassed, registered_callers
from .tape_objects import PICKING, boxed, is_object_array, unboxed
from .tape_steps import (
    Call,
    Gather,
    Node,
    Plan,
    Step,
    differentiate_whole,
    invoke,
    is_basic,
    is_composite,
    plan_for,
    plans,
    put,
)
from .tracing.core import boundaries
from .tracing.core.registry import name_of
from .tracing.core.trace import here, refusal, thread
from .tracing.core.traced import StandIn, cannot_write, stand_ins
from .tracing.core.trees import flatten, leaf_forms, map_tips, unflatten
from .tracing.functions import Arguments, require_unshared
from .tree import leaves as leaves_of


class Tape:
    """Records what happens to its variables, for one backward pass.

    >>> tape = Tape()
    >>> x = tape.var(np.array([2.0]))
    >>> tape.backward(x * x)
    >>> tape.grad(x)
    array([4.])
    """

    def __init__(self) -> None:
        self._steps: list[Step] | None = []  # None once consumed
        self._inputs: list[Node] = []
        self._probes: list[tuple[Node, str]] = []  # see Note [Hidden floats]
        self._done = False  # the backward pass ran to its end
        self._made_inside = registered_callers()

    def var(self, value: Any) -> Any:
        """A variable that holds a copy of a float or a float array; or a tree of them, for a tree."""
        self._recording()
        leaves: list[Any] = []
        form = flatten(value, leaves)
        if thread.trace is not None:
            message = "a Tape needs real values, so it cannot be used inside a transformed function"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "use gf.Grad here, or an opaque gf.Custom")
        if any(isinstance(x, StandIn) for x in leaves):
            message = "tape.var takes plain values, and was given a variable or a traced value"
            raise refusal(ErrorCode.ESCAPED_VALUE, message, "pass x.value")
        floats = [leaf.type.is_float for leaf in leaf_forms(form)]
        if not any(floats):
            message = f"tape.var was given {type(value).__name__} with no float to differentiate"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "pass 3.0, not 3")
        if hidden := Hidden(form):
            form = hidden.replaced(self._probe, "tree")
        return unflatten(form, (self._input(x) if is_float else x for x, is_float in zip(leaves, floats)))

    def _input(self, x: Any) -> Variable:
        node = Node(np.array(x, x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x)
        self._inputs.append(node)
        variable = Variable(self, node)
        variable._input = node
        return variable

    def _probe(self, x: Any, path: str) -> Any:
        if isinstance(x, StandIn):  # its gradient goes to the variable that it came from
            return x
        variable = self._input(x)
        self._probes.append((variable._node, path))
        return variable

    def backward(self, result: Any) -> None:
        """Find the gradients of a variable, or of the sum of its entries. This frees the recording."""
        result = unboxed(result)
        if not isinstance(result, Variable):
            message = f"backward needs a variable of this tape, and was given {type(result).__name__}"
            hint = "compute the result from tape.var(...) without going through .value"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, hint)
        self._own(result)
        steps, last = self._recording(), result._current()
        self._steps = None
        last.adjoint = np.ones(result.shape, result.dtype)[()]
        with np.errstate(all="ignore"):
            for step in reversed(steps):
                step.pull()
        for node, path in self._probes:
            if node.adjoint is not None and np.any(node.adjoint):
                raise unseen(path)
        found = [node.adjoint for node in self._inputs if node.adjoint is not None]
        if not all(np.isfinite(x).all() for x in found) or (debugging() and np.isnan(last.value).any()):
            differentiate_whole(steps, self._inputs, last)
        self._inputs = []
        self._done = True

    def grad(self, variable: Any) -> Any:
        """The gradient for what `var` returned, after `backward`."""
        leaves: list[Any] = []
        form = flatten(variable, leaves)
        variables = [x for x in leaves if isinstance(x, Variable)]
        for x in variables:
            self._own(x)
        if not variables or any(x._input is None for x in variables):
            message = "gradients are kept only for what tape.var returned"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "pass that variable")
        if not self._done:
            message = "this tape has no gradients yet"
            raise refusal(ErrorCode.NOT_DIFFERENTIABLE, message, "call tape.backward(result) first")
        form = map_tips(form, lambda tip: Static(None) if isinstance(tip, Static) else tip)
        return unflatten(
            form, (x._input.gradient() if isinstance(x, Variable) and x._input else None for x in leaves)
        )

    def _recording(self) -> list[Step]:
        if self._steps is None:
            hint = "make a new Tape, and new variables from x.value"
            raise refusal(ErrorCode.ESCAPED_VALUE, "backward has already consumed this tape", hint)
        if boundaries.REPLACEMENTS and (names := registered_callers() - self._made_inside):
            raise bypassed(min(names))
        return self._steps

    def _own(self, variable: Variable) -> None:
        if variable._tape is not self:
            hint = "use one tape, or pass x.value as a constant"
            raise refusal(ErrorCode.ESCAPED_VALUE, "variables of two different tapes are mixed", hint)


class Variable(StandIn):
    """A real value on a tape. It works with NumPy as an array does, views and writes included.

    A write gives the owner of the memory a new node. Values keep the strides that they would have in NumPy,
    as those decide whether a later reshape is a view.
    """

    __slots__ = ("_input", "_node", "_seen", "_tape", "_view")

    def __init__(self, tape: Tape, node: Node) -> None:
        self._tape, self._node = tape, node
        self._input: Node | None = None
        # For a view: the array that owns the memory, the array viewed, and how to take the view again.
        self._view: tuple[Variable, Variable, Callable[[Any], Any]] | None = None
        self._seen: Node | None = None  # the owner's contents when `_node` was made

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
        return {np.ndarray: Kind.ARRAY, float: Kind.PYTHON}.get(type(self._node.value), Kind.SCALAR)

    @property
    def _owner(self) -> Variable:
        return self._view[0] if self._view else self

    def _current(self) -> Node:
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

    def _overwrite(self, node: Node) -> None:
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
                out[...] = boxed(_record(self._tape, callee, args, {}))
                return out
            if not isinstance(out, Variable):
                raise cannot_write(out)
            _record(self._tape, callee, args, kwargs)
            return out
        return _record(self._tape, callee, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        if thread.trace is not None:
            return self.intercept(operator.getitem, (self, key), {})
        steps, source = self._tape._recording(), self._current()
        key = key if type(key) is int else _own_key(key)
        part = Variable(self._tape, Node(source.value[key]))
        steps.append(Gather(source, key, part._node))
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

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if dtype == np.object_ or (dtype is None and self.kind is not Kind.ARRAY):
            return boxed(self)  # see Note [Object arrays]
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


def _dropped(what: str) -> TransformError:
    hint = (
        "use np.exp for math.exp, np.stack for np.array, and np.zeros_like(variable) for an array to fill; "
        "or call the code through gf.Jit, or take .value"
    )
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


_UFUNCS: tuple[np.ufunc, ...] = (
    np.add,
    np.subtract,
    np.multiply,
    np.divide,
    np.floor_divide,
    np.remainder,
    np.power,
    np.matmul,
)
for _name, _ufunc in zip(("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"), _UFUNCS):
    setattr(Variable, f"__i{_name}__", _in_place(_ufunc))

# NumPy applies a ufunc to an object array by calling each entry's method of that name.
for _name, _ufunc in vars(np).items():
    if type(_ufunc) is np.ufunc and not hasattr(np.ndarray, _name):
        setattr(Variable, _name, lambda *args, ufunc=_ufunc: ufunc(*args))

_LEAVES = {Variable, np.ndarray, float, int, bool, np.float64, np.float32, np.int64, np.bool_}
_LIKE = (np.zeros_like, np.ones_like, np.empty_like)  # these read no entry
_REREADING = (np.ndarray.view, np.ndarray.getfield)  # their integers are a float's very bits


class _Operands:
    """A call's arguments taken apart. Most calls take only numbers and arrays, and skip the tree walk."""

    __slots__ = ("callee", "fixed", "key", "leaves", "sources", "tree", "values")

    def __init__(self, tape: Tape, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_flat = not kwargs and _LEAVES.issuperset(map(type, args)) and not any(map(is_object_array, args))
        tree = None if is_flat else Arguments.of(*unboxed((args, kwargs)))
        self.callee, self.tree = callee, tree
        self.leaves: Sequence[Any] = tree.leaves if tree else args
        self.values: list[Any] = []
        self.sources: list[Node] = []
        self.fixed: list[int] = []  # the leaves that the plan is specialised on
        key: list[Any] = [callee, tree and (tree.forms, tree.keywords)]
        part: object
        for x in self.leaves:
            if type(x) is Variable:
                tape._own(x)
                node = x._current()
                self.sources.append(node)
                x, part = node.value, node.signature
            elif isinstance(x, np.ndarray):  # copied, as the caller may yet change it
                x, part = np.array(x, x.dtype.newbyteorder("=")), (None, x.dtype, x.shape)
            elif _shapes_the_call(callee, x):
                self.fixed.append(len(self.values))
                part = (None, type(x), x)
            else:
                part = (None, type(x))
            self.values.append(x)
            key.append(part)
        self.key = tuple(key)

    def run(self, values: Sequence[Any]) -> Any:
        return (
            invoke(self.callee, *self.tree.rebuild(values)) if self.tree else invoke(self.callee, values, {})
        )

    def planned(self) -> Plan:
        arguments = self.tree or Arguments.of(self.leaves, {})
        return plan_for(self.key, self.callee, arguments, self.values, self.fixed)

    def require_apart(self, written: Sequence[int]) -> None:
        """A function wrote to a copy of an argument, which another argument would not have shown."""
        arrays = [value for x, value in zip(self.leaves, self.values) if isinstance(x, Variable)]
        for k in written:
            require_unshared(self.values[k], arrays)

    def link_view(self, result: Variable, position: int, values: Sequence[Any]) -> None:
        """If a result shares memory with a variable among the arguments, make it a view of that one."""
        for k, (x, value) in enumerate(zip(self.leaves, values)):
            if type(x) is Variable and np.may_share_memory(result._node.value, value):
                take: Callable[[Any], Any] = partial(self._view_again, k, position)
                if is_composite(self.callee):
                    take = partial(_stale_view, self.callee)
                elif result._node.value is value:  # as from `astype`, which must not be applied to positions
                    take = np.asarray
                result._become_view(x, take)
                return

    def _view_again(self, k: int, position: int, array: Any) -> Any:
        return leaves_of(self.run([*self.values[:k], array, *self.values[k + 1 :]]))[position]


def _stale_view(callee: Any, _: Any) -> Any:
    message = f"{callee!r} returned a view, and its rules cannot describe a write to that memory"
    raise refusal(ErrorCode.SIDE_EFFECT, message, "take a .copy() of the view")


def _shapes_the_call(callee: Any, number: Any) -> bool:
    """Whether a plain number is an axis, a size or a small exponent, rather than data."""
    if type(callee) is np.ufunc:
        return callee is np.power and number in (-2, -1, -0.5, 0.5, 2, 3, 4)
    return type(number) in (int, bool) and not is_composite(callee)


def _record(
    tape: Tape, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plan: Plan | None = None
) -> Any:
    """Run a call on real values, and note it on the tape. One that may write to them gets copies."""
    steps, call = tape._recording(), _Operands(tape, callee, args, kwargs)
    plan, is_ufunc = plan or plans.get(call.key), type(callee) is np.ufunc
    plan = plan if plan and plan.holds(call.values) else None
    only_reads = (is_ufunc and not kwargs) or (plan and not plan.written)
    values = call.values if only_reads else list(map(_copied, call.values))
    result = call.run(values)
    outputs: list[Any] = [result] if type(result) in _LEAVES else []
    form = None if outputs else flatten(result, outputs)
    for y in outputs:
        if not _is_float(y):
            _require_flat(callee, y)
    if plan is None:
        if outputs and not any(map(_is_float, outputs)) and not is_composite(callee):
            return result  # a comparison or a count needs no derivative, and so may be any function
        plan = call.planned()
        if values is not call.values and not plan.written and plan.is_library and _has_gaps(call.values):
            return _record(tape, callee, args, kwargs, plan)  # a copy may give a view where they do not
    nodes = [Node(y if _is_float(y) else _copied(y)) for y in outputs]
    made = [Variable(tape, node) if _is_float(y) else y for node, y in zip(nodes, outputs)]
    nodes += [Node(values[k]) for k in plan.written]
    steps.append(Call(plan, call.values, call.sources, nodes, here() if debugging() else None))
    if plan.written and is_composite(callee):
        call.require_apart(plan.written)
    for k, node in zip(plan.written, nodes[len(outputs) :]):
        if not isinstance(call.leaves[k], Variable):
            raise cannot_write(call.leaves[k])
        call.leaves[k][...] = Variable(tape, node)
    for position, y in enumerate(() if is_ufunc else made):
        if type(y) is Variable and type(y._node.value) is np.ndarray:
            call.link_view(y, position, values)
    return made[0] if form is None else unflatten(form, iter(made))


def _require_flat(callee: Any, result: Any) -> None:
    """A result that is no float leaves the tape. That is right for a count or a flag, whose slope is zero."""
    is_other = type(result) is np.ndarray and result.dtype.kind not in "biu"
    if callee in _REREADING or (is_other and callee not in _LIKE):
        message = f"{name_of(callee)} gives values of {result.dtype}, which a tape cannot follow"
        hint = "compute with real floats; if no gradient should pass this way, call it on x.value"
        raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, hint)


def _is_float(x: Any) -> bool:
    return type(x) is float or (type(x) not in (int, bool) and x.dtype.kind == "f")


def _has_gaps(values: Sequence[Any]) -> bool:
    return any(isinstance(x, np.ndarray) and not x.flags.forc for x in values)


def _copied(x: Any) -> Any:
    return x.copy(order="K") if isinstance(x, np.ndarray) else x
