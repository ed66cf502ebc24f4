"""What loops run over, as a count and the item at a traced position."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ....base.forms import Kind
from ....base.types import INT64
from ....ir.ops import ENDLESS
from ....ir.program import Value
from ...core.known import distance
from ...core.operands import value_of
from ...core.ports import Twin, twin_class
from ...core.sizes import integer, larger, require, smaller
from ...core.trace import current
from ...core.traced import Traced, TracedArray, wrap
from ..state.session import follow
from . import rows
from .picking import item_at


@dataclass
class Indexed:
    count: Any  # an int, ENDLESS or a traced Python int; None if the items can only be taken in turn
    at: Callable[[Any], Any]
    plain: Callable[[], Any]  # the iterable that Python would have made
    lists: tuple[Any, ...] = ()  # the lists that `at` takes to be unchanging


def indexed(x: Any) -> Indexed | None:
    if isinstance(x, Indexed):
        return x if x.count is not None else None
    if type(x) is range and max(map(abs, (x.start, x.stop))) < 2**62:
        nth = _progression(x.start, x.step, min(x.start, x.stop + 1), max(x.start, x.stop - 1))
        return Indexed(len(x), nth, lambda: x)
    if isinstance(x, TracedArray) and x.ndim:
        return Indexed(x.length(), x.__getitem__, lambda: x)
    if type(x) in (list, tuple):
        at = partial(item_at, x, exact=True)
        return Indexed(rows.length(x), at, lambda: rows.walk(x) if rows.has_markers(x) else x, (x,))
    if is_listing(x) or hasattr(cls := twin_class(x), "_item"):
        twin = x if is_listing(x) else follow(cls.of, x)  # type: ignore[union-attr]
        return Indexed(follow(len, twin), partial(follow, twin._item), lambda: x)
    return None


def is_listing(x: Any) -> bool:
    """Whether this is a twin whose items are `x._item(k)` for k in `range(len(x))`."""
    return issubclass(type(x), Twin) and hasattr(type(x), "_item")


def _progression(start: Any, step: int, low: int, high: int) -> Callable[[Any], Any]:
    """`start + index * step`, which is known to lie within bounds."""

    def at(index: Any) -> Any:
        trace, value = current(), value_of(index, INT64)
        first, last = (bound * step for bound in trace.bounds_of(value))
        least, most = trace.bounds_of(value_of(start, INT64))
        moved: Value = value if step == 1 else trace.apply("multiply", value, step)
        if isinstance(start, Traced) or start:
            moved = trace.apply("add", moved, value_of(start, INT64))
        trace.bounds[moved] = max(low, least + min(first, last)), min(high, most + max(first, last))
        return wrap(moved, Kind.PYTHON)

    return at


def _range(*args: Any) -> Any:
    if not any(isinstance(x, Traced) for x in args) or len(args) > 3:
        return indexed(range(*args))
    trace = current()
    start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    start, stop, step = integer(start, specialise=False), integer(stop, specialise=False), integer(step)
    if isinstance(step, Traced):
        require(operator.ne(step, 0), ValueError, "range() arg 3 must not be zero")
        count = larger(-((start - stop) // step), 0)
        return Indexed(count, lambda k: start + k * step, lambda: range(start, stop, step))
    step = range(0, 0, step).step
    (least, most), (low, high) = (trace.bounds_of(value_of(end)) for end in (start, stop))
    span = stop if len(args) == 1 else stop - start if step > 0 else start - stop
    count = span if abs(step) == 1 else (span + (abs(step) - 1)) // abs(step)
    if isinstance(start, Traced) and isinstance(stop, Traced):  # as in range(i, i + 3)
        fixed = distance(value_of(start), value_of(stop), specialise=False)
        count = count if fixed is None else len(range(0, fixed, step))
    bounds = (least, max(high - 1, least)) if step > 0 else (min(low + 1, most), most)
    at = _progression(start, step, *bounds)
    if isinstance(count, Traced):
        return Indexed(larger(count, 0), at, lambda: range(start, stop, step))
    return Indexed(count, at, lambda: map(at, range(count)))


def plain(x: Any) -> Any:
    return x.plain() if isinstance(x, Indexed) else x


def _enumerate(iterable: Any, start: Any = 0) -> Indexed | None:
    inner = indexed(iterable)
    if inner is None:
        return None

    def items() -> Iterator[Any]:
        return ((start + k, item) for k, item in enumerate(inner.plain()))

    return Indexed(inner.count, lambda k: (k + start, inner.at(k)), items, inner.lists)


def _zip(*iterables: Any, strict: bool = False) -> Indexed | None:
    parts = [part for part in map(indexed, iterables) if part is not None]
    counts = [part.count for part in parts]
    if not parts or len(parts) < len(iterables):
        return None
    is_fixed = not any(isinstance(count, Traced) for count in counts)
    if strict and not (is_fixed and len(set(counts)) == 1):
        return None
    count = min(counts) if is_fixed else reduce(smaller, counts)
    lists = tuple(x for part in parts for x in part.lists)
    return Indexed(
        count, lambda k: tuple(p.at(k) for p in parts), lambda: zip(*(p.plain() for p in parts)), lists
    )


def _reversed(iterable: Any) -> Indexed | None:
    inner = indexed(iterable)
    if inner is None or inner.count is ENDLESS:
        return None
    last = inner.count - 1
    backwards = _progression(last, -1, 0, max(current().bounds_of(value_of(last))[1], 0))

    def items() -> Any:
        source = inner.plain()
        return reversed(source if hasattr(source, "__len__") else list(source))

    return Indexed(inner.count, lambda k: inner.at(backwards(k)), items, inner.lists)


def _product(*iterables: Any, repeat: int = 1) -> Indexed | None:
    """Only of ranges, since the product of anything else takes a copy of its items first."""
    ranges = [x.plain() if isinstance(x, Indexed) and type(x.count) is int else x for x in iterables] * repeat
    parts = [part for x in ranges if type(x) is range and (part := indexed(x))]
    if len(parts) < len(ranges):
        return None
    counts = [part.count for part in parts]

    def at(index: Any) -> tuple[Any, ...]:
        return tuple(p.at(index // math.prod(counts[k + 1 :]) % p.count) for k, p in enumerate(parts))

    return Indexed(math.prod(counts), at, lambda: itertools.product(*ranges))


def _ndindex(*shape: Any) -> Indexed | None:
    return _product(*map(range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))


def _count(start: Any = 0, step: Any = 1) -> Indexed | None:
    if not isinstance(start, int) or not isinstance(step, int):
        return None
    return Indexed(ENDLESS, lambda k: start + k * step, lambda: (start + k * step for k in itertools.count()))


def _combinations(iterable: Any, r: int) -> Indexed | None:
    items = iterable.plain() if isinstance(iterable, Indexed) and type(iterable.count) is int else iterable
    fits_a_table = type(items) is range and math.comb(len(items), r) <= 10**6
    return indexed(list(itertools.combinations(items, r))) if fits_a_table else None


MAKERS: dict[int, Callable[..., Indexed | None]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(np.ndindex): _ndindex,
    id(itertools.product): _product,
    id(itertools.count): _count,
    id(itertools.combinations): _combinations,
}
