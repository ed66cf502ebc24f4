"""Run-time calls of library routines that find indices. No gradient passes through them.

    (pairs,) = search("KDTree.query_pairs", _pairs, [(np.intp, "count", 2)], tree, radius)

Note [Found lengths]
A Callback's results have lengths that are known before it runs. So a routine that finds its own takes two.
The first runs it, puts the results aside under a new ticket, and gives the ticket and the lengths. The second
trades the ticket for the results. No two runs share a ticket, so threads, loops and batches cannot mix them.

Note [Built objects]
An object such as a k-d tree is built once and may be asked many times. The program holds its ticket, and
never says when it is done with it, so only the last few objects are kept. A search that finds its object gone
says so, and another Callback then builds it again. Only that one is handed the points, which costs a copy.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..base.forms import Kind
from ..base.types import INDEX, Array, Type
from ..ir.ops import Callback
from ..ir.program import Value
from ..stopping import stop_gradient
from ..tracing.core.operands import value_of
from ..tracing.core.sizes import extent, extents
from ..tracing.core.trace import current
from ..tracing.core.traced import MAX_ENTRIES, Traced, plain, wrap

Reader: TypeAlias = Callable[[Sequence[Array]], Any]  # from a Callback's operands to an argument

_GONE, _KEPT = -1, 8
_tickets = itertools.count()
_results: dict[int, Sequence[Any]] = {}
_objects: OrderedDict[int, Any] = OrderedDict()


class Built(NamedTuple):
    """Stands for `make(*args)` among the arguments of a search. See Note [Built objects]."""

    ticket: Any
    make: Callable[..., Any]
    args: tuple[Any, ...]


class _Gone(Exception):
    pass


def _kept(ticket: int, made: Any) -> Any:
    _objects[ticket] = made
    if len(_objects) > _KEPT:
        _objects.popitem(last=False)
    return made


def _recalled(ticket: int) -> Any:
    try:
        _objects.move_to_end(ticket)
        return _objects[ticket]
    except KeyError:
        raise _Gone from None


class _Call:
    """A function and its arguments, of which the traced ones are the operands of a Callback."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], rebuilds: bool = False) -> None:
        self.function, self.rebuilds, self.operands = function, rebuilds, list[Value]()
        self.readers = list(map(self._reader, args))

    def __call__(self, *arrays: Array) -> Any:
        return self.function(*[read(arrays) for read in self.readers])

    def _reader(self, x: Any) -> Reader:
        if type(x) is Built and self.rebuilds:
            ticket, make, args = self._reader(x.ticket), x.make, self._reader(x.args)
            return lambda arrays: _kept(ticket(arrays), make(*args(arrays)))
        if type(x) is Built:
            ticket = self._reader(x.ticket)
            return lambda arrays: _recalled(ticket(arrays))
        if type(x) in (tuple, list):
            cls, parts = type(x), list(map(self._reader, x))
            return lambda arrays: cls([read(arrays) for read in parts])
        if not isinstance(x, Traced | np.ndarray):
            return lambda arrays: x
        k, kind = len(self.operands), x.kind if isinstance(x, Traced) else Kind.ARRAY
        self.operands.append(value_of(stop_gradient(x)))
        return itemgetter(k) if kind is Kind.ARRAY else lambda arrays: plain(arrays[k], kind)


def build(name: str, make: Callable[..., Any], *args: Any) -> Built:
    """`make(*args)` at run time. The arguments must not be changed afterwards."""
    call = _Call(make, args)

    def run(*arrays: Array) -> list[Any]:
        _kept(ticket := next(_tickets), call(*arrays))
        return [ticket]

    return Built(wrap(current().one(Callback(run, (INDEX,), name), *call.operands), Kind.PYTHON), make, args)


def search(name: str, function: Callable[..., Any], results: Sequence[Any], *args: Any) -> list[Any]:
    """The arrays that `function(*args)` returns at run time, each declared as `(dtype, *shape)`.

    A string in a shape names a length that the function finds. See Note [Found lengths].
    """
    trace, call = current(), _Call(function, args)
    places = {n: (k, axis) for k, x in enumerate(results) for axis, n in enumerate(x[1:]) if type(n) is str}
    found: dict[str, Any] = {}

    def answer(run: Callable[..., Any], name: str, *operands: Value) -> list[Any]:
        shapes = [extents([found[n] if type(n) is str else n for n in x[1:]]) for x in results]
        types = tuple(Type(np.dtype(x[0]), shape) for x, shape in zip(results, shapes))
        return list(map(wrap, trace.emit(Callback(run, types, name), *operands)))

    def put_aside(call: _Call, name: str) -> Sequence[Value]:
        def run(*arrays: Array) -> list[Any]:
            try:
                parts = call(*arrays)
            except _Gone:
                return [_GONE] * (1 + len(places))
            _results[ticket := next(_tickets)] = parts
            return [ticket, *[parts[k].shape[axis] for k, axis in places.values()]]

        return trace.emit(Callback(run, (INDEX,) * (1 + len(places)), name), *call.operands)

    has_objects = Built in map(type, args)
    if not (places or has_objects):
        return answer(call, name, *call.operands)
    ticket, *lengths = first = put_aside(call, name)
    if has_objects:
        again = _Call(function, args, rebuilds=True)
        is_gone = trace.apply("equal", ticket, _GONE)
        ticket, *lengths = trace.branch(is_gone, lambda: put_aside(again, f"{name}, anew"), lambda: first)
    for label, length in zip(places, lengths):
        trace.bounds[length] = 0, MAX_ENTRIES
        found[label] = extent(wrap(length, Kind.PYTHON))
    return answer(_handed_over, f"{name}, its results", ticket)


def _handed_over(ticket: Array) -> Sequence[Any]:
    return _results.pop(int(ticket))
