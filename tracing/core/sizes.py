"""Lengths that are known only at run time, as the tracer works with them.

Note [Sizes]
The IR's types have *extents*: ints, and Lengths, which are equal only if they name one variable. The user's
code and the library see *sizes* instead: Python ints that may be traced. So `x.shape`, `x.size` and
`shape_of(x)` take part in arithmetic, and code that needs one as a plain number is refused.
`x.extents` and `value.type.shape` are the IR's view, and `extent` leads back to it.

Note [Expected lengths]
`x[i:i + k]` nearly always has k entries, and two lengths that meet in `a + b` are nearly always equal. The
general code for a slice that is cut short, or a length of 1 that is stretched, is slower. So tracing expects
the usual and checks it. A call in which it does not hold starts over with the general code for that line.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import ErrorCode, Location, Misjudged, TransformError
from ...base.forms import Kind
from ...base.types import INT64, LONGEST, Extent, Length, Shape, Type, is_static, most
from ...ir.intervals import INTERVALS, Interval
from ...ir.ops import Check
from ...ir.program import Block, Const, Value, Var
from ...ir.renaming import value_of_extent
from ...ir.window import Coordinate, Window, along
from .decisions import EXPECT_NOTHING, Generalise
from .known import bounds_here, distance, evaluate, expanded, once
from .trace import Raises, Unhandled, current, refusal
from .traced import MAX_ENTRIES, Traced, size_of, wrap

Size: TypeAlias = Any  # an int, or a traced Python int
_NEGATIVE = "negative dimensions are not allowed"


def integer(x: Any, specialise: bool = True) -> Size:
    """`operator.index`, but it stays traced if tracing cannot know it."""
    if not isinstance(x, Traced) or x.is_constant or x.dtype.kind in "fc" or x.ndim:
        return operator.index(x)
    trace, value = current(), x.read()
    if specialise and (known := evaluate(value, floats=True, unroll=trace.is_fixed(value))) is not None:
        return int(known)
    low, high = trace.bounds_of(value)
    if high >= 2**63:  # of a uint64; as a size or a position, all that is so large is alike
        value, high = trace.apply("minimum", value, 2**63 - 1), 2**63 - 1
    value = trace.cast(value, INT64)
    trace.bounds[value] = low, high
    return x if x.__class__ is int else wrap(value, Kind.PYTHON)


def sizes_in(shape: Any) -> tuple[Size, ...]:
    """A shape as the user gives it: one integer, or a sequence of them."""
    return tuple(map(integer, shape if isinstance(shape, list | tuple) or np.ndim(shape) else [shape]))


def _value(n: Size) -> Value:
    return n.read() if isinstance(n, Traced) else Const(Type(INT64), n)


def bounds(n: Size) -> Interval:
    return current().bounds_of(n.cell.value) if isinstance(n, Traced) else (n, n)


def _spelling(value: Value, met: dict[int, Value]) -> frozenset[Any]:
    return frozenset(pair for pair in expanded(value, met).items() if pair[1])


def extent(n: Size | Extent, negative: str = _NEGATIVE) -> Extent:
    """A size as an extent. A negative one raises ValueError, and an impossible one MemoryError."""
    if not isinstance(n, Traced):
        if type(n) is not Length and n < 0:
            raise ValueError(negative.format(n))
        return n if type(n) is Length else int(n)
    trace, value, met = current(), n.read(), dict[int, Value]()
    terms = dict(spelling := _spelling(value, met))
    if not terms.keys() - {()}:
        return extent(terms.get((), 0), negative)
    alone = [var for key, var in met.items() if terms == {(key,): 1}]
    for var in (value, *alone):
        if var in trace.lengths:
            return Length(var, trace.bounds_of(var)[1])

    def checked() -> Length:
        var, (low, high) = value, trace.bounds_of(value)
        if low < 0:
            (var,) = trace.check(trace.apply("less", var, 0), Raises(ValueError, negative), var)
        if high > MAX_ENTRIES:
            error = Raises(MemoryError, "Unable to allocate an array with an axis of length {}")
            (var,) = trace.check(trace.apply("less", MAX_ENTRIES, var), error, var)
        trace.bounds[var] = max(low, 0), max(min(high, MAX_ENTRIES), 0)
        trace.lengths[var] = trace.scope
        return Length(var, trace.bounds[var][1])

    return once(("length", spelling), checked)


def extents(shape: Sequence[Size | Extent]) -> Shape:
    return tuple([n if type(n) is int and n >= 0 else extent(n) for n in shape])


def _difference(a: Size, b: Size) -> Interval:
    """Bounds on a - b, in which what the two have in common cancels."""
    low, high = plain = INTERVALS["subtract"](bounds(a), bounds(b)) or (0, 0)
    if max(map(abs, plain)) > LONGEST:  # a sum may have wrapped
        return plain
    met: dict[int, Value] = {}
    terms = expanded(_value(a), met)
    terms.subtract(expanded(_value(b), met))
    total: Any = 0, 0
    for factors, coefficient in terms.items():
        term: Any = coefficient, coefficient
        for factor in factors:
            term = INTERVALS["multiply"](term, current().bounds_of(met[factor]))
        total = INTERVALS["add"](total, term)
    return (max(low, total[0]), min(high, total[1])) if max(map(abs, total)) <= LONGEST else plain


def _extreme(name: str, a: Size, b: Size) -> Size:
    low, high = _difference(a, b) if Traced in (type(a), type(b)) else (a - b, a - b)
    if high <= 0 or low >= 0:
        return a if (high <= 0) == (name == "minimum") else b
    trace, operands = current(), (_value(a), _value(b))
    value = once((name, frozenset(_spelling(x, {}) for x in operands)), lambda: trace.apply(name, *operands))
    if value not in trace.bounds:
        trace.bounds[value] = INTERVALS[name](bounds(a), bounds(b)) or (0, 0)
    return wrap(value, Kind.PYTHON)


def smaller(a: Size, b: Size) -> Size:
    return _extreme("minimum", a, b)


def larger(a: Size, b: Size) -> Size:
    return _extreme("maximum", a, b)


def chosen(flag: Any, a: Size, b: Size) -> Size:
    """`a if flag else b`, without a branch."""
    if not isinstance(flag, Traced):
        return a if flag else b
    trace = current()
    value = trace.select(flag.read(), _value(a), _value(b))
    trace.bounds[value] = min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1])
    return wrap(value, Kind.PYTHON)


def sliced(part: slice, size: Size) -> tuple[Size, Size, Size]:
    """The first position, the step and the length of a slice of so many entries."""
    try:
        start, stop = (x if x is None else integer(x, specialise=False) for x in (part.start, part.stop))
        step = 1 if part.step is None else integer(part.step)
    except TypeError:
        raise TypeError("slice indices must be integers or None or have an __index__ method") from None
    if type(step) is int and step and (expected := _expected(start, stop, step, size)):
        return expected[0], step, expected[1]
    start, stop = (x if x is None else integer(x) for x in (start, stop))
    if Traced not in map(type, (start, stop, step, size)):
        positions = range(size)[start:stop:step]
        return (positions.start if positions else 0), step, len(positions)
    require(step != 0, ValueError, "slice step cannot be zero")
    step = larger(smaller(step, MAX_ENTRIES), -MAX_ENTRIES)
    if type(step) is int:
        first, length = _stepped(start, stop, step, size, abs(step))
    else:
        ways = [_stepped(start, stop, sign, size, larger(sign * step, 1)) for sign in (1, -1)]
        first, length = (chosen(step > 0, *pair) for pair in zip(*ways))
    return first, step, length


def require(holds: Any, error: Callable[[str], BaseException], message: str, *sizes: Size) -> None:
    """Of a condition on sizes: raise now if that is known, and otherwise at run time."""
    if isinstance(holds, Traced):
        failed = current().apply("invert", holds.read())
        current().check(failed, Raises(error, message), *map(_value, sizes))
    elif not holds:
        raise error(message.format(*(n if type(n) is int else "?" for n in sizes)))


def assume(holds: Any, hint: str, message: str, *sizes: Size) -> None:
    """A condition on sizes, without which the result would have another rank or type."""
    trace = current()
    if isinstance(holds, Traced) and (trace.has_dynamic_arguments or trace.is_fixed(holds.read())):
        # The sizes can be made plain instead, by a static shape or by unrolling.
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message.format(*"?" * len(sizes)), hint)
    require(
        holds, partial(TransformError, ErrorCode.DYNAMIC_SHAPE, at=current().at, hint=hint), message, *sizes
    )


def may_expect() -> bool:
    """See Note [Expected lengths]."""
    return expectation(current().at) is not None


def expectation(site: Location) -> Check | None:
    """A check that starts the call over with the general code for this line, if it still can."""
    trace = current()
    is_open = not trace.calls_back and trace.decisions.isdisjoint((Generalise(site), EXPECT_NOTHING))
    return Check(_Unexpected(site)) if is_open else None


def expect(failed: Value, *details: Value) -> tuple[Value, ...]:
    return current().check(failed, _Unexpected(current().at), *details)


def _flag(x: Any) -> Value:
    return x.read() if isinstance(x, Traced) else Const.of(x)


def _stepped(start: Size, stop: Size, direction: int, size: Size, stride: Size) -> tuple[Size, Size]:
    """Each end is held only on the side where it makes the slice longer, so `[1:]` and `[:-1]` agree."""
    if direction > 0:
        first = 0 if start is None else _placed(start, size, 0, None)
        span = (size if stop is None else _placed(stop, size, None, size)) - first
    else:
        first = size - 1 if start is None else _placed(start, size, None, size - 1)
        span = first - (-1 if stop is None else _placed(stop, size, -1, None))
    span = larger(span, 0)
    return first, span if type(stride) is int and stride == 1 else (span + (stride - 1)) // stride


def _placed(end: Size, size: Size, least: Size | None, greatest: Size | None) -> Size:
    end = larger(smaller(end, MAX_ENTRIES + 1), -MAX_ENTRIES - 1)  # so that nothing overflows
    low, high = bounds(end)
    place = end if low >= 0 else end + size if high < 0 else chosen(end < 0, end + size, end)
    return smaller(place, greatest) if least is None else larger(place, least)


def _expected(start: Size, stop: Size, step: int, size: Size) -> tuple[Size, int] | None:
    """The start and the full length of `x[i:i + k]`. See Note [Expected lengths]."""
    trace = current()
    if not (isinstance(start, Traced) and isinstance(stop, Traced)) or not may_expect():
        return None
    span = distance(start.read(), stop.read())
    if span is None or not 0 < span * np.sign(step) <= bounds(size)[1]:
        return None
    first, last = (0, size - span) if span > 0 else (-span, size - 1)
    (low, high), length = bounds_here(start.read()), len(range(0, span, step))
    if first <= low and high <= bounds(last)[0] and (low, high) == bounds(start):
        return start, length
    met: dict[int, Value] = {}
    expanded(start.read(), met)
    is_counted = all(var in trace.loops and type(trace.loops[var][1]) is Const for var in met.values())
    if is_counted and not (first <= low and high <= bounds(last)[0]):  # so some trip is sure to be cut short
        return None
    start = larger(smaller(start, LONGEST), -LONGEST)
    start = chosen(start < min(0, -span), start + size, start)  # both ends count from the back
    (checked,) = expect(_flag((start < first) | (last < start)), _value(start))
    return wrap(checked, Kind.PYTHON), length


@dataclass(frozen=True)
class _Unexpected:
    """The error of a check of what tracing expected: of two lengths, if it has a message."""

    site: Location
    message: str = ""

    def __call__(self, *lengths: Any) -> BaseException:
        is_wrong = self.message and 1 not in lengths
        return ValueError(self.message.format(*lengths)) if is_wrong else Misjudged(self.site)


def require_no_expectation(block: Block) -> None:
    """Of code that cannot start over."""
    errors = [stmt.op.error for stmt in block.walk() if isinstance(stmt.op, Check)]
    if any(isinstance(x.error if isinstance(x, Unhandled) else x, _Unexpected) for x in errors):
        current().retry_with(EXPECT_NOTHING)


def may_equal(a: Extent, b: Extent) -> bool:
    return a == b or Length in (type(a), type(b))


def require_equal(a: Extent, b: Extent, error: Callable[..., BaseException]) -> None:
    """Of two extents that `may_equal`. The error is made from both."""
    if a != b:
        trace, values = current(), (value_of_extent(a), value_of_extent(b))
        once(
            ("equal", frozenset((a, b))),
            lambda: trace.check(trace.apply("not_equal", *values), error, *values),
        )


def _unequal(name: str, *lengths: int) -> ValueError:
    return ValueError("{}: the lengths {} and {} must be equal".format(name, *lengths))


def matched(name: str, value: Value, shape: Shape) -> Value:
    """The value under extents that `may_equal` its own. Where one does not, ValueError is raised."""
    for own, wanted in zip(value.type.shape, shape, strict=True):
        require_equal(own, wanted, partial(_unequal, name))
    return current().broadcast(value, shape)


def as_arguments(name: str, values: Sequence[Value], params: Sequence[Type]) -> list[Value]:
    """Values that `fit` the parameters of a block, checked to agree wherever those name one length."""
    lengths: dict[Length, Extent] = {}

    def wanted(n: Extent, own: Extent) -> Extent:
        return lengths.setdefault(n, own) if type(n) is Length and type(n.value) is Var else n

    return [matched(name, x, tuple(map(wanted, p.shape, x.type.shape))) for x, p in zip(values, params)]


def _is_general(*lengths: Extent) -> bool:
    return not may_expect() or any(most(n) <= 1 for n in lengths if n != 0)


def common_shape(*shapes: Shape) -> Shape:
    """The extents of a broadcast. It is `stretchable` that checks run-time lengths against them."""
    if len(shaped := [shape for shape in shapes if shape]) == 1:
        return tuple(shaped[0])
    common = []
    for found in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        lengths = [n for n in dict.fromkeys(found) if type(n) is Length]
        known = set(found).difference(lengths, [1])
        if len(known) > 1:
            raise ValueError(f"shape mismatch: {' '.join(map(str, shapes))} cannot be broadcast together")
        if known or len(lengths) < 2 or not _is_general(*lengths):
            common.append([*known, *lengths, 1][0])
            continue
        size = size_of(lengths[0])
        for other in map(size_of, lengths[1:]):
            size = chosen(size == 1, other, size)
        common.append(extent(size))
    return tuple(common[::-1])


def stretchable(own: Shape, shape: Shape) -> list[int]:
    """Check that one shape broadcasts to another. Gives its axes that may be stretched at run time."""
    trace, axes = current(), []
    message = "operands could not be broadcast together: their lengths are {} and {}"
    for axis, (n, wanted) in enumerate(zip(own, shape[len(shape) - len(own) :])):
        if n == 1 or n == wanted:
            continue
        if type(n) is Length and _is_general(n, wanted):
            fails = (size_of(n) != size_of(wanted)) & (size_of(n) != 1)
            trace.check(_flag(fails), Raises(ValueError, message), *map(value_of_extent, (n, wanted)))
            axes.append(axis)
        else:
            error = _Unexpected(trace.at, message) if type(n) is Length else Raises(ValueError, message)
            require_equal(n, wanted, error)
    return axes


def spread(value: Value, shape: Shape) -> Value:
    """Broadcast to extents that the value's own `may_equal`, where they are not 1."""
    trace, own = current(), value.type.shape
    if own == shape:
        return value
    if is_static(own + shape) or not (axes := stretchable(own, shape)):
        return trace.broadcast(value, shape)
    spare = len(shape) - len(own)
    steps = [trace.broadcast(_value(chosen(size_of(own[k]) == 1, 0, 1)), shape) for k in axes]
    indices = [trace.apply("multiply", trace.iota(shape, spare + k), step) for k, step in zip(axes, steps)]
    places = [
        Coordinate(indexed=k in axes) if k in axes or n == 1 else along(spare + k) for k, n in enumerate(own)
    ]
    return trace.read(value, Window.of(shape, places), *indices)


def at(start: Size, axis: int, step: int = 1) -> tuple[Coordinate, tuple[Value, ...]]:
    """The coordinate that follows a window's axis from a position, and its index operand if it has one."""
    if isinstance(start, Traced) and type(start.read()) is Var:
        return along(axis, 0, step)._replace(indexed=True), (start.read(),)
    return along(axis, int(start), step), ()


def box(shape: Shape, axis: int, start: Size) -> tuple[Window, tuple[Value, ...]]:
    """Where an array of these extents lies in a longer one, if it begins at a position along an axis."""
    moved, indices = at(start, axis)
    return Window.of(shape, [moved if k == axis else along(k) for k in range(len(shape))]), indices


def concatenated(parts: Sequence[Value], axis: int = 0) -> Value:
    """Values of one dtype, as a chain of writes into a uniform constant, which the lowering need not fill."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, Const) and part.type.is_static for part in parts):
        return Const.of(np.concatenate([part.array for part in parts], axis))  # type: ignore[union-attr]
    trace, shapes = current(), [part.type.shape for part in parts]
    shape = [next((n for n in found if type(n) is int), found[0]) for found in zip(*shapes)]
    starts = [0]
    for own in shapes:
        starts.append(starts[-1] + size_of(own[axis]))
    result: Value = Const(
        Type(parts[0].type.dtype, extents([*shape[:axis], starts[-1], *shape[axis + 1 :]])), 0
    )
    for part, start in zip(parts, starts):
        shape[axis] = part.type.shape[axis]
        part = matched("concatenate", part, tuple(shape))
        if part.type.size:
            window, indices = box(part.type.shape, axis, start)
            result = trace.write(result, window, part, *indices)
    return result
