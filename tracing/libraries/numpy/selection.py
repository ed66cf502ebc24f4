"""Boolean selection by a mask that is known only at run time.

Note [Selections]
`x[mask]` has a length that no static shape can state. A Selection keeps every candidate along that axis,
beside the mask that says which of them count. Elementwise work is done on all candidates; reductions,
products and masked assignment leave out the others, which so add exactly zero to a gradient. Whatever
needs the length itself is DYNAMIC_SHAPE.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.forms import Kind
from ....base.types import BOOL, DType
from ....ir.program import Value
from ...core.dispatch import dispatch
from ...core.known import same
from ...core.operands import as_array, ensure, shape_of, stretched, value_of
from ...core.registry import implementation_of, name_of
from ...core.trace import current, here, refusal
from ...core.traced import StandIn, TracedArray, stand_ins, wrap

_HINT = "keep the full shape: reduce the selection, assign it through the same mask, or use np.where"


# What each function does with selections, by name: one entry serves it, its aliases and its method.
RULES: dict[str, Callable[..., Any]] = {}  # filled in by `selection_rules`


def needs_length(what: str, at: Location | None = None) -> TransformError:
    message = f"{what} needs the number of entries that a traced mask selects"
    return refusal(ErrorCode.DYNAMIC_SHAPE, message, _HINT, at)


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
        rule = RULES.get("ufunc" if is_elementwise else getattr(callee, "__name__", ""))
        if rule is None or implementation_of(callee) is None:
            raise needs_length(name_of(callee) if callable(callee) else f"`.{callee.__name__}`")
        try:
            return rule(callee, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise  # from inside the rule
        raise needs_length(f"this form of {name_of(callee)}")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise needs_length("using a selection as a whole array")

    __len__ = __iter__ = __bool__ = __array__ = __float__ = __int__ = __index__ = as_whole = _refuse

    @property
    def kind(self) -> NoReturn:
        """Asked of whatever is returned, or passed to a transformed function."""
        raise needs_length("passing on a selection", current().at)

    def __repr__(self) -> str:
        return f"<selection from traced {self.candidates.ir_type}>"


def _define_in_place_operators() -> None:
    def in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
        return lambda self, other: dispatch(ufunc, (self, other), {"out": self})

    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
    ufuncs: list[Any] = [np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power]
    ufuncs += [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift]
    for name, ufunc in zip(names, ufuncs):
        setattr(Selection, f"__i{name}__", in_place(ufunc))


_define_in_place_operators()


def first_of(operands: Any) -> Selection:
    """The first of the selections among some operands, which must all make the same choice."""
    first, *others = (x for x in stand_ins(operands, []) if isinstance(x, Selection))
    if not all(same(first.mask, other.mask) for other in others):
        raise needs_length("combining selections by different masks")
    return first


def lined_up(leader: Selection, x: Any) -> Any:
    """An operand that broadcasts against a selection, as one that broadcasts against its candidates."""
    if isinstance(x, Selection):
        if x.later_axes != leader.later_axes:
            raise needs_length("broadcasting one selection against another")
        return x.candidates
    if shape_of(x)[: -leader.later_axes or None][-1:] not in ((), (1,)):
        raise needs_length(f"broadcasting a selection against shape {shape_of(x)}")
    return x


def _flat_mask(mask: TracedArray) -> Value:
    return current().reshape(mask.read(), (mask.size,))


def harmless(parts: Sequence[Selection]) -> tuple[Selection, tuple[Any, ...]]:
    """Selected positions, with those that are left out made harmless."""
    leader = first_of(parts)
    if any(part.ndim != 1 or part.dtype == BOOL for part in parts):
        raise needs_length("indexing with this selection")
    return leader, tuple(part.filled(0) for part in parts)


def select(array: Any, parts: Sequence[Any], place: int) -> Selection:
    """Index the leading axes by one traced mask or by selected positions, and move the result to `place`."""
    if isinstance(parts[0], Selection):
        leader, positions = harmless(parts)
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
        value = lined_up(first_of((target, value)), value)
    else:
        message = f"cannot assign {along[0]} input values to the {{}} output values where the mask is true"
        count = np.sum(target.chosen)
        ensure(count == along[0], ValueError, message, count)
        if not along[0]:
            return
        ranks = np.cumsum(wrap(target.mask)) - 1
        value = np.take(as_array(value), ranks, axis=-1 - target.later_axes, mode="clip")
    update = wrap(stretched("assign", value_of(value, array.dtype), target.candidates.shape), Kind.ARRAY)
    if by_position:
        # Positions that are left out write to a spare row.
        first, *others = harmless(parts)[1]
        longer = np.concatenate([array, array[:1]])
        rows = np.where(wrap(target.mask), first.astype(np.int64) % len(array), len(array))
        longer[(rows, *others)] = np.moveaxis(update, place, 0)
        array[...] = longer[:-1]
    else:
        trace, mask = current(), parts[0]
        new = trace.reshape(value_of(np.moveaxis(update, place, 0)), array.shape)
        chosen = trace.broadcast(mask.read(), array.shape, range(mask.ndim))
        array.write(trace.select(chosen, new, array.read()))
