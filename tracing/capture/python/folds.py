"""`sum`, `min`, `any` and their like as loops, so that their items and filters may be traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.operands import value_of
from ...core.traced import Traced, wrap
from ..control import rows
from ..control.branches import Exit, branch, choose, negation, proceed, result_of
from ..control.loops import for_loop
from ..control.raising import raised
from ..state.access import load
from ..state.markers import ABSENT
from .calls import call
from .operators import binary, truth

Producer = Callable[[Callable[[Any], Any]], Exit | None]  # hands each item to a function, in a loop
NOTHING: Any = ...


def each(iterable: Any) -> Producer:
    return lambda emit: for_loop(iterable, emit, None)


def accumulated(produce: Producer, combine: Callable[[Any, Any], Any], start: Any = NOTHING) -> Any:
    total = start

    def emit(item: Any) -> None:
        nonlocal total
        total = load(item) if total is NOTHING else combine(load(total), load(item))

    produce(emit)
    return load(total)


def added(a: Any, b: Any) -> Any:
    return binary("add", a, b)


def search(produce: Producer, wanted: bool) -> Any:
    def emit(item: Any) -> Exit | None:
        flag = truth(load(item))
        return branch(flag if wanted else negation(flag), lambda: Exit(returns=True, value=wanted), None)

    return result_of(proceed(produce(emit), lambda: Exit(returns=True, value=not wanted)))


def extreme(name: str, produce: Producer, key: Any = None, default: Any = NOTHING) -> Any:
    """As in Python, the first of equal items wins, and NaN wins only if it comes first."""
    seen: Any = False
    best = ABSENT  # with a key, the pair of an item's key and the item

    def better(best: Any, item: Any) -> Any:
        a, b = (item, best) if key is None else (load(item[0]), load(best[0]))
        flag = truth(binary("lt" if name == "min" else "gt", a, b))
        if isinstance(flag, Traced) and all(isinstance(x, np.number) for x in (best, item)):
            dtype = np.result_type(best.dtype, item.dtype)
            best, item = (wrap(value_of(x, dtype)) for x in (best, item))
        elif isinstance(flag, Traced) and {_kind(best), _kind(item)} == {"python float", "numpy int"}:
            best, item = best * 1.0, item * 1.0
        return choose(flag, lambda: item, lambda: best)

    def emit(item: Any) -> None:
        nonlocal seen, best
        item = item if key is None else (call(key, item), item)
        best, seen = choose(seen, lambda: better(load(best), load(item)), lambda: load(item)), True

    def empty() -> Any:
        if default is NOTHING:
            raise raised(lambda: ValueError(f"{name}() arg is an empty sequence"))
        return default

    produce(emit)
    return choose(seen, lambda: load(best if key is None else load(best)[1]), empty)


def _kind(x: Any) -> str:
    return "python float" if x.__class__ is float else "numpy int" if isinstance(x, np.integer) else ""


def collect(produce: Producer) -> list[Any]:
    items: list[Any] = []
    produce(items.append)
    return items


def fold(function: Any, produce: Producer, is_list: bool, /, *args: Any, **kwargs: Any) -> Any:
    """A call on a comprehension. With no list in between, its filters may depend on traced values."""
    if function is sum:
        return accumulated(produce, added, *(args or [kwargs.get("start", 0)]))
    if (function is min or function is max) and not args:
        return extreme(function.__name__, produce, **kwargs)
    if (function is any or function is all) and not is_list:
        return search(produce, function is any)
    items = collect(produce)
    takes_list = is_list or function is list or function is tuple
    return call(function, items if takes_list else iter(rows.expanded(items)), *args, **kwargs)
