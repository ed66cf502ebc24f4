"""Boolean selection by a mask that is known only at run time.

Note [Selections]
`x[mask]` has a length that no static shape can state. A Selection keeps every candidate along that axis,
beside the mask that says which of them count. Elementwise work is done on all candidates; reductions,
products and masked assignment leave out the others, which so add exactly zero to a gradient. Whatever
needs the length itself is DYNAMIC_SHAPE.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ...ir.errors import ErrorCode, TransformError
from ...ir.forms import Kind
from ...ir.ops import identity
from ...ir.program import Const, Value
from ...ir.types import BOOL, DType
from ..operands import as_array, axes_of, shape_of, static, stretched, value_of
from ..registry import implementation_of, name_of
from ..trace import current, here, refusal
from ..traced import StandIn, TracedArray, dispatch, stand_ins, substitute, wrap
from .checks import require
from .reductions import reduced
from .sorting import quantile_where

_HINT = "keep the full shape: reduce the selection, assign it through the same mask, or use np.where"


def needs_length(what: str) -> TransformError:
    message = f"{what} needs the number of entries that a traced mask selects"
    return refusal(ErrorCode.DYNAMIC_SHAPE, message, _HINT)


class Selection(StandIn):
    """See Note [Selections]. `mask` is a vector along the axis `axis` of `candidates`."""

    __slots__ = ("axis", "candidates", "mask")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, candidates: Any, mask: Value, axis: int = 0) -> None:
        self.candidates, self.mask, self.axis = candidates, mask, axis

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        return np.ndarray

    @property
    def dtype(self) -> DType:
        return self.candidates.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.candidates.shape)

    @property
    def later_axes(self) -> int:
        return self.ndim - 1 - self.axis

    @property
    def chosen(self) -> Any:
        """The mask, ready to broadcast against the candidates."""
        return wrap(self.mask)[(..., *[None] * self.later_axes)]

    def filled(self, number: Any) -> Any:
        return np.where(self.chosen, self.candidates, self.dtype.type(number))

    def around(self, candidates: Any) -> Selection:
        """The same choice among other candidates, whose axes line up with ours from the end."""
        return Selection(candidates, self.mask, candidates.ndim - 1 - self.later_axes)

    def intercept(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        current().at = here()
        is_elementwise = isinstance(callee, np.ufunc) and callee.signature is None
        rule = _entrywise if is_elementwise else _RULES.get(getattr(callee, "__name__", ""))
        if rule is None or implementation_of(callee) is None:
            raise needs_length(name_of(callee) if callable(callee) else f"`.{callee.__name__}`")
        return rule(callee, *args, **kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise needs_length("using a selection as a whole array")

    __len__ = __iter__ = __bool__ = __array__ = __float__ = __int__ = __index__ = _refuse

    def __repr__(self) -> str:
        return f"<selection from traced {self.candidates.ir_type}>"


def _define_in_place_operators() -> None:
    def in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
        return lambda self, other: dispatch(ufunc, (self, other), {"out": self})

    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
    ufuncs = [np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power]
    ufuncs += [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift]
    for name, ufunc in zip(names, ufuncs):
        setattr(Selection, f"__i{name}__", in_place(ufunc))


_define_in_place_operators()


def _same(a: Value, b: Value) -> bool:
    """Whether two values are computed alike, as the masks of `x[x > 0] * y[x > 0]` are."""
    definitions, pending, seen = current().definitions, [(a, b)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if isinstance(a, Const) and isinstance(b, Const):
            if a.type != b.type or a.data.tobytes() != b.data.tobytes():
                return False
            continue
        ours, theirs = definitions.get(a), definitions.get(b)
        if not ours or not theirs or ours.op != theirs.op or ours.regions or ours.has_effect:
            return False
        if ours.results.index(a) != theirs.results.index(b):  # type: ignore[arg-type]
            return False
        pending += zip(ours.operands, theirs.operands)
    return True


def _leader(operands: Any) -> Selection:
    """The first of the selections among some operands, which must all make the same choice."""
    first, *others = (x for x in stand_ins(operands, []) if isinstance(x, Selection))
    if not all(_same(first.mask, other.mask) for other in others):
        raise needs_length("combining selections by different masks")
    return first


def _lined_up(leader: Selection, x: Any) -> Any:
    """An operand that broadcasts against a selection, as one that broadcasts against its candidates."""
    if isinstance(x, Selection):
        if x.later_axes != leader.later_axes:
            raise needs_length("broadcasting one selection against another")
        return x.candidates
    if shape_of(x)[: -leader.later_axes or None][-1:] not in ((), (1,)):
        raise needs_length(f"broadcasting a selection against shape {shape_of(x)}")
    return x


def _entrywise(callee: Any, *args: Any, **kwargs: Any) -> Any:
    leader, out = _leader((args, kwargs)), kwargs.get("out")

    def lined_up(x: Any) -> Any:
        if isinstance(x, list | tuple) and any(isinstance(item, Selection) for item in x):
            return [lined_up(item) for item in x]
        if isinstance(x, Selection) and callee is np.power and x.dtype.kind == "i" and x is not out:
            x = x.around(x.filled(1))  # an entry that is left out must not raise
        return _lined_up(leader, x)

    result = dispatch(callee, tuple(map(lined_up, args)), {name: lined_up(x) for name, x in kwargs.items()})
    if out is not None and not isinstance(out, Selection):
        raise needs_length("storing a selection in an array")
    return out if out is not None else substitute(result, leader.around)


def _entrywise_in(position: int) -> Callable[..., Any]:
    """For a function that maps one argument entry by entry, and takes the others as tables."""

    def rule(callee: Any, *args: Any, **kwargs: Any) -> Any:
        x = args[position] if position < len(args) else None
        if not isinstance(x, Selection):
            raise needs_length(name_of(callee))
        return x.around(dispatch(callee, (*args[:position], x.candidates, *args[position + 1 :]), kwargs))

    return rule


def _where(callee: Any, condition: Any, *choices: Any) -> Any:
    if not choices:
        raise needs_length("numpy.where of a selection")
    return _entrywise(callee, condition, *choices)


def _directly(callee: Any, *args: Any, **kwargs: Any) -> Any:
    """For an implementation that is written with functions which take selections."""
    return implementation_of(callee)(*args, **kwargs)  # type: ignore[misc]


def _reduction(across: Callable[..., Any]) -> Callable[..., Any]:
    """`across(reduce, x, **options)` serves the case in which the selected axis is among those reduced."""

    def rule(callee: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = list(inspect.signature(implementation_of(callee)).parameters)  # type: ignore[arg-type]
        options = dict(zip(parameters, args)) | kwargs
        x = options.pop(parameters[0])
        if len(args) > len(parameters) or not isinstance(x, Selection) or {"where", "out"} & set(options):
            raise needs_length(name_of(callee))

        def reduce(array: Any, **more: Any) -> Any:
            return dispatch(callee, (array,), options | more)

        axes = axes_of(options.get("axis"), x.ndim)
        if x.axis in axes:
            return across(reduce, x, **options)
        gone = 0 if static(options.get("keepdims"), "keepdims") else sum(axis < x.axis for axis in axes)
        return Selection(reduce(x.candidates), x.mask, x.axis - gone)

    return rule


def _extreme(combine: str) -> Callable[..., Any]:
    def across(reduce: Any, x: Selection, axis: Any = None, keepdims: Any = False, **options: Any) -> Any:
        if options:
            return reduce(x.candidates, where=x.chosen)
        _require_some(x, f"zero-size array to reduction operation {combine} which has no identity")
        return reduced(combine, x.candidates, axis, keepdims, where=x.chosen)

    return across


def _position(combine: str) -> Callable[..., Any]:
    def across(reduce: Any, x: Selection, **options: Any) -> Any:
        if x.ndim > 1:
            raise needs_length("a position in a selection of several axes")
        _require_some(x, f"attempt to get arg{combine[:3]} of an empty sequence")
        found = reduce(x.filled(identity(combine, x.dtype)))
        return np.maximum(np.cumsum(x.chosen)[found] - 1, 0)

    return across


def _quantile(scale: int | None) -> Callable[..., Any]:
    def across(reduce: Any, x: Selection, q: Any = 0.5, **options: Any) -> Any:
        return quantile_where(x.candidates, x.chosen, q if scale is None else q / scale, **options)

    return across


def _norm(reduce: Any, x: Selection, ord: Any = None, **options: Any) -> Any:
    if ord not in (None, "fro") and not (x.ndim == 1 and ord > 0):
        raise needs_length(f"a norm of order {ord}")
    return reduce(x.filled(0))


def _logsumexp(reduce: Any, x: Selection, b: Any = None, **options: Any) -> Any:
    if b is not None or x.dtype.kind != "f":
        raise needs_length("logsumexp of integers or with weights")
    return reduce(x.filled(-np.inf))


def _require_some(x: Selection, message: str) -> None:
    require(np.any(x.chosen), ValueError, message)


def _product(callee: Any, a: Any, b: Any, **kwargs: Any) -> Any:
    """Entries that are left out become zeros first: beyond a product, a NaN among them would show."""
    leader, ranks = _leader((a, b)), [np.ndim(x) for x in (a, b)]
    is_flat = ranks == [1, 1] or callee.__name__ in ("dot", "matmul")
    if not (is_flat and set(ranks) <= {1, 2}) or kwargs:
        raise needs_length(name_of(callee))
    left, right = (x.axis if isinstance(x, Selection) else None for x in (a, b))
    product = dispatch(callee, tuple(x.filled(0) if isinstance(x, Selection) else x for x in (a, b)), {})
    if (left, right) == (ranks[0] - 1, 0):
        return product
    if (left, right, ranks[0]) == (0, None, 2):
        return Selection(product, leader.mask)
    if (left, right) == (None, 1):
        return Selection(product, leader.mask, product.ndim - 1)
    raise needs_length(name_of(callee))


def _transpose(callee: Any, x: Selection, *axes: Any) -> Selection:
    order = axes_of(axes[0] if len(axes) == 1 else axes, x.ndim) if axes else range(x.ndim)[::-1]
    return Selection(np.transpose(x.candidates, order), x.mask, order.index(x.axis))


def _kept_axis(x: Selection, key: Any) -> int:
    """Where the selected axis ends up under a basic key that leaves it whole."""
    key = key if isinstance(key, tuple) else (key,)
    gap = next((k for k, part in enumerate(key) if part is ...), len(key))
    spare = x.ndim - sum(part is not None and part is not ... for part in key)
    old, new = 0, 0
    for part in (*key[:gap], *[slice(None)] * spare, *key[gap + 1 :]):
        if not (part is None or type(part) is slice or isinstance(part, int | np.integer)):
            break
        if part is not None and old == x.axis:
            if type(part) is slice and part.start is part.stop is part.step is None:
                return new
            break
        old, new = old + (part is not None), new + (part is None or type(part) is slice)
    raise needs_length("this index into a selection")


def _refines(x: Selection, key: Any) -> bool:
    return isinstance(key, Selection) and key.dtype == BOOL and key.ndim == 1 and x.axis == 0


def _getitem(callee: Any, x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return _directly(callee, x, key)
    if _refines(x, key):
        return Selection(x.candidates.copy(), value_of(_leader((key, x)).filled(False)))
    if x.axis == 0 and isinstance(key, int | np.integer) and not isinstance(key, bool):
        ranks = np.cumsum(x.chosen)
        count = np.sum(x.chosen)
        message = "index {} is out of bounds for axis 0 with size {}"
        require((-count <= key) & (key < count), IndexError, message, key, count)
        if x.ndim == 1:  # a row would have to be a view
            return x.candidates[np.argmax(ranks > np.where(key < 0, key + count, key))]
    axis = _kept_axis(x, key)
    return Selection(x.candidates[key], x.mask, axis)


def _setitem(callee: Any, x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        _directly(callee, x, key, value)
    elif _refines(x, key):
        x.candidates[_leader((key, x)).filled(False)] = value
    else:
        axis = _kept_axis(x, key)
        target = Selection(x.candidates[key], x.mask, axis)
        target.candidates[...] = _lined_up(_leader((target, value)), value)


def _rules(names: str, rule: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), rule)


# By name, so that one entry serves a function, its aliases and its method.
_RULES: dict[str, Callable[..., Any]] = {
    **_rules("clip round around nan_to_num sinc isclose astype copy real imag conj conjugate", _entrywise),
    **_rules("select fix isposinf isneginf relu stop_gradient zeros_like ones_like full_like", _entrywise),
    **_rules("interp digitize", _entrywise_in(0)),
    **_rules("polyval searchsorted", _entrywise_in(1)),
    **_rules("ptp average allclose ndim result_type", _directly),
    **_rules(
        "sum prod mean var std any all nansum nanprod nanmean nanvar nanstd",
        _reduction(lambda reduce, x, **_: reduce(x.candidates, where=x.chosen)),
    ),
    **_rules("max amax", _reduction(_extreme("maximum"))),
    **_rules("min amin", _reduction(_extreme("minimum"))),
    **_rules("median quantile", _reduction(_quantile(None))),
    **_rules("dot matmul inner vdot", _product),
    **_rules("T transpose", _transpose),
    "percentile": _reduction(_quantile(100)),
    "argmax": _reduction(_position("maximum")),
    "argmin": _reduction(_position("minimum")),
    "count_nonzero": _reduction(lambda reduce, x, **_: reduce(x.filled(0))),
    "norm": _reduction(_norm),
    "logsumexp": _reduction(_logsumexp),
    "where": _where,
    operator.getitem.__name__: _getitem,
    operator.setitem.__name__: _setitem,
}


def _flat_mask(mask: TracedArray) -> Value:
    return current().reshape(mask.read(), (mask.size,))


def _positions(parts: Sequence[Selection]) -> tuple[Selection, tuple[Any, ...]]:
    """Selected positions, with those that are left out made harmless."""
    leader = _leader(parts)
    if any(part.ndim != 1 or part.dtype == BOOL for part in parts):
        raise needs_length("indexing with this selection")
    return leader, tuple(part.filled(0) for part in parts)


def select(array: Any, parts: Sequence[Any], place: int) -> Selection:
    """Index the leading axes by one traced mask or by selected positions, and move the result to `place`."""
    if isinstance(parts[0], Selection):
        leader, positions = _positions(parts)
        mask, candidates = leader.mask, array[positions]
    else:
        mask, rest = _flat_mask(parts[0]), array.shape[parts[0].ndim :]
        candidates = wrap(current().reshape(array.read(), (mask.type.size, *rest)))
    return Selection(np.moveaxis(candidates, 0, place), mask, place)


def assign(array: Any, parts: Sequence[Any], place: int, value: Any) -> None:
    """Write to the entries that `select` reads."""
    by_position = isinstance(parts[0], Selection)
    target = select(array, parts, place)
    along = shape_of(value.candidates if isinstance(value, Selection) else value)
    along = along[: -target.later_axes or None][-1:]
    if isinstance(value, Selection) or along in ((), (1,)):
        value = _lined_up(_leader((target, value)), value)
    else:
        message = f"cannot assign {along[0]} input values to the {{}} output values where the mask is true"
        count = np.sum(target.chosen)
        require(count == along[0], ValueError, message, count)
        if not along[0]:
            return
        ranks = np.cumsum(wrap(target.mask)) - 1
        value = np.take(as_array(value), ranks, axis=-1 - target.later_axes, mode="clip")
    update = wrap(stretched("assign", value_of(value, array.dtype), target.candidates.shape), Kind.ARRAY)
    if by_position:
        # Positions that are left out write to a spare row.
        first, *others = _positions(parts)[1]
        longer = np.concatenate([array, array[:1]])
        rows = np.where(wrap(target.mask), first.astype(np.int64) % len(array), len(array))
        longer[(rows, *others)] = np.moveaxis(update, place, 0)
        array[...] = longer[:-1]
    else:
        trace, mask = current(), parts[0]
        new = trace.reshape(value_of(np.moveaxis(update, place, 0)), array.shape)
        chosen = trace.broadcast(mask.read(), array.shape, range(mask.ndim))
        array.write(trace.select(chosen, new, array.read()))
