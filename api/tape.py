"""Define-by-run gradients: NumPy computes real values, and a tape records each call.

The backward pass runs each call's cached pullback (see `tape_steps`). Those know nothing of entries that a
later call discards, so if a NaN reaches a gradient, the whole recording is differentiated once more as one
function, exactly as Grad would do it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .ir.errors import ErrorCode, TransformError
from .ir.forms import Kind
from .ir.types import DType, Shape, Type
from .nans import debugging
from .tape_steps import (
    Call,
    Gather,
    Node,
    Step,
    differentiate_whole,
    invoke,
    is_composite,
    plan_for,
    plans,
    put,
)
from .tracing.functions import Arguments, overlapping
from .tracing.trace import here, refusal, thread
from .tracing.traced import StandIn, cannot_write, substitute
from .tracing.trees import flatten, leaf_forms, unflatten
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
        self._done = False  # the backward pass ran to its end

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
        return unflatten(form, (self._input(x) if is_float else x for x, is_float in zip(leaves, floats)))

    def _input(self, x: Any) -> Variable:
        node = Node(np.array(x, x.dtype.newbyteorder("=")) if isinstance(x, np.ndarray) else x)
        self._inputs.append(node)
        variable = Variable(self, node)
        variable._input = node
        return variable

    def backward(self, result: Any) -> None:
        """Find the gradients of a variable, or of the sum of its entries. This frees the recording."""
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
        found = [node.adjoint for node in self._inputs if node.adjoint is not None]
        if any(np.isnan(x).any() for x in ([*found, last.value] if debugging() else found)):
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
        return unflatten(
            form, (x._input.gradient() if isinstance(x, Variable) and x._input else None for x in leaves)
        )

    def _recording(self) -> list[Step]:
        if self._steps is None:
            hint = "make a new Tape, and new variables from x.value"
            raise refusal(ErrorCode.ESCAPED_VALUE, "backward has already consumed this tape", hint)
        return self._steps

    def _own(self, variable: Variable) -> None:
        if variable._tape is not self:
            hint = "use one tape, or pass x.value as a constant"
            raise refusal(ErrorCode.ESCAPED_VALUE, "variables of two different tapes are mixed", hint)


class Variable(StandIn):
    """A real value on a tape. It works with NumPy as an array does, views and writes included."""

    __slots__ = ("_input", "_node", "_seen", "_tape", "_view")

    def __init__(self, tape: Tape, node: Node) -> None:
        self._tape, self._node = tape, node
        self._input: Node | None = None
        # For a view: the array that owns the memory, the array viewed, and how to take the view again.
        self._view: tuple[Variable, Variable, Callable[[Any], Any]] | None = None
        self._seen: Node | None = None  # the owner's contents when `_node` was made

    @property
    def value(self) -> Any:
        """The number or (read-only) array, which the gradient does not follow."""
        value = self._node.value
        if self._view and self._view[0]._node is not self._seen:
            value = self._view[0]._node.value.reshape(-1)[self._positions()]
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

    def _current(self) -> Node:
        """The present contents; a view catches up with writes to its owner."""
        if self._view and self._view[0]._node is not self._seen:
            owner = self._view[0]
            self._node, self._seen = owner.reshape(-1)[self._positions()]._node, owner._node
        return self._node

    def _positions(self) -> Any:
        """Where each entry lies among its owner's, counted in C order."""
        takes, array = [], self
        while array._view:
            _, array, take = array._view
            takes.append(take)
        positions = np.arange(array.size).reshape(array.shape)
        for take in reversed(takes):
            positions = take(positions)
        return positions

    def _become_view(self, source: Variable, take: Callable[[Any], Any]) -> None:
        owner = source._view[0] if source._view else source
        self._view, self._seen = (owner, source, take), owner._node

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if thread.trace is not None:
            message = "a tape's variable is read by a traced function, but is not among its arguments"
            raise refusal(ErrorCode.ESCAPED_VALUE, message, "pass it as an argument, or use x.value")
        if kwargs.get("out") is not None:
            out = kwargs["out"]
            if not isinstance(out, Variable):
                raise cannot_write(out)
            _record(self._tape, callee, args, kwargs)
            return out
        return _record(self._tape, callee, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        if thread.trace is not None:
            return self.intercept(operator.getitem, (self, key), {})
        steps, source = self._tape._recording(), self._current()
        key = key if type(key) is int else substitute(key, _as_index)
        part = Variable(self._tape, Node(source.value[key]))
        steps.append(Gather(source, key, part._node))
        if type(part._node.value) is np.ndarray and np.may_share_memory(part._node.value, source.value):
            part._become_view(self, operator.itemgetter(key))
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.kind is not Kind.ARRAY:
            raise TypeError("a scalar does not support item assignment")
        owner = self._view[0] if self._view else self
        positions = np.asarray(self._positions()[substitute(key, _as_index)])
        owner._node = self.intercept(put, (owner, positions, value), {})._node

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
        raise _dropped("a plain ndarray")

    def __copy__(self) -> Any:
        return Variable(self._tape, self._current())

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return f"Variable({self.value!r})"


def _dropped(what: str) -> TransformError:
    hint = "use np.exp for math.exp and np.stack for np.array, call the code through gf.Jit, or take .value"
    return refusal(ErrorCode.UNSUPPORTED_OP, f"converting a variable to {what} would drop its gradient", hint)


def _as_index(part: Any) -> Any:
    if isinstance(part, StandIn):
        raise IndexError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
        )
    return part.copy() if isinstance(part, np.ndarray) else part


def _in_place(ufunc: np.ufunc) -> Callable[[Variable, Any], Any]:
    def method(self: Variable, other: Any) -> Any:
        result = ufunc(self, other)
        if self.kind is not Kind.ARRAY:
            return result
        if self._view or result.ir_type != self.ir_type or result.kind is not Kind.ARRAY:
            self[...] = result
        else:
            self._node = result._node
        return self

    return method


for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
}.items():
    setattr(Variable, f"__i{_name}__", _in_place(_ufunc))


def _record(tape: Tape, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a call on real values, and note it on the tape."""
    steps = tape._recording()
    is_flat = not kwargs and all(type(x) in _FLAT for x in args)
    arguments = None if is_flat else Arguments.of(args, kwargs)
    leaves: Sequence[Any] = arguments.leaves if arguments else args
    values, sources = [], []
    key = [callee, arguments and (arguments.forms, arguments.keywords)]
    is_ufunc = type(callee) is np.ufunc
    for x in leaves:
        if type(x) is Variable:
            if x._tape is not tape:
                tape._own(x)
            sources.append(x._current())
            values.append(x._node.value)
            key.append(x._node.signature)
        elif isinstance(x, np.ndarray):
            values.append(np.array(x, x.dtype.newbyteorder("=")))  # the caller may yet change it
            key.append((None, x.dtype, x.shape))
        else:
            values.append(x)
            is_fixed = callee is np.power if is_ufunc else type(x) in (int, bool)
            key.append((None, type(x), x if is_fixed else None))
    plan = plans.get(tuple(key))
    if plan and not plan.holds(values):
        plan = None
    scratch = (
        values if (is_ufunc and not kwargs) or (plan and not plan.written) else list(map(_copied, values))
    )
    result = _run(callee, arguments, scratch)
    if type(result) in _FLAT:
        form, outputs = None, [result]
    else:
        form = flatten(result, outputs := [])
    floats = [type(y) is float or getattr(y, "dtype", _NO_FLOAT).kind == "f" for y in outputs]
    if plan is None:
        if outputs and not any(floats) and not is_composite(callee):
            return result  # a comparison or a count, which needs no derivative and so may be anything
        plan = plan_for(tuple(key), callee, arguments or Arguments.of(args, {}), values)
    if plan.written and is_composite(callee) and _overlap(leaves, values, plan.written):
        raise overlapping()
    nodes = [Node(y if is_float else _copied(y)) for y, is_float in zip(outputs, floats)]
    made = [Variable(tape, node) if is_float else y for node, y, is_float in zip(nodes, outputs, floats)]
    for k in plan.written:
        nodes.append(Node(scratch[k]))
    steps.append(Call(plan, values, sources, nodes, here() if debugging() else None))
    for k, node in zip(plan.written, nodes[len(outputs) :]):
        if not isinstance(leaves[k], Variable):
            raise cannot_write(leaves[k])
        leaves[k][...] = Variable(tape, node)
    if not is_ufunc and callee is not put:
        _link_views(callee, arguments, leaves, scratch, made)
    return made[0] if form is None else unflatten(form, iter(made))


def _run(callee: Any, arguments: Arguments | None, values: Sequence[Any]) -> Any:
    return invoke(callee, *arguments.rebuild(values)) if arguments else invoke(callee, values, {})


def _overlap(leaves: Sequence[Any], values: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether a write to a copy of one argument should have shown in another."""
    arrays = [value for x, value in zip(leaves, values) if isinstance(x, Variable)]
    return any(sum(np.shares_memory(values[k], array) for array in arrays) > 1 for k in written)


def _copied(x: Any) -> Any:
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


def _link_views(
    callee: Any,
    arguments: Arguments | None,
    leaves: Sequence[Any],
    values: Sequence[Any],
    made: Sequence[Any],
) -> None:
    """Tie each result that shares an argument's memory to that variable."""
    for position, y in enumerate(made):
        array = y._node.value if isinstance(y, Variable) else None
        for k, value in enumerate(values if isinstance(array, np.ndarray) else ()):
            if (
                isinstance(leaves[k], Variable)
                and isinstance(value, np.ndarray)
                and np.may_share_memory(array, value)
            ):

                def take(positions: Any, k: int = k, position: int = position) -> Any:
                    given = [*values[:k], positions, *values[k + 1 :]]
                    return leaves_of(_run(callee, arguments, given))[position]

                y._become_view(leaves[k], take)
                break


_NO_FLOAT = np.dtype(int)
_FLAT = {Variable, np.ndarray, float, int, bool, np.float64, np.float32, np.int64, np.bool_}
