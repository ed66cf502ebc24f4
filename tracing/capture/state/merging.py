"""What a join forgets of its paths, for the code that asks: a number's class, and the order of attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import ErrorCode, Location, TransformError
from ....base.forms import Kind
from ...core.trace import Raises, control_refusal, current, here
from ...core.traced import Traced, TracedArray, wrap
from .session import session


class Mixed(NamedTuple):
    """A number that a branch has converted, or the cell of an array whose dtype comes of one."""

    subject: Any
    paths: Sequence[set[type]]  # the classes that it may have had on each
    site: Location
    flag: Any  # whether the first was taken, if that is known


def note_classes(x: Any, sources: Sequence[Any], flag: Traced | None, site: Location) -> None:
    """A number stands for one of these two. A float and NumPy's are as good as each other."""
    if type(x) is Traced and all(isinstance(y, Traced | int | float | complex | np.generic) for y in sources):
        paths = list(map(_classes, sources))
        if len({np.dtype(cls).kind for classes in paths for cls in classes if cls is not np.ndarray}) > 1:
            session().mixed[id(x)] = Mixed(x, paths, site, flag)


def keep_classes(carried: Sequence[Any], starts: Sequence[Any], site: Location) -> None:
    """A loop may hand a converted number on as it got it."""
    for x, start in zip(carried, starts):
        if id(start) in session().mixed:
            note_classes(x, [start, x], None, site)


def _classes(x: Any) -> set[type]:
    return set().union(*session().mixed[id(x)].paths) if id(x) in session().mixed else {x.__class__}


def on_its_path(x: Any, question: Callable[[type], bool]) -> Any:
    """The answer for the class that a converted number had, which may be traced. None for any other."""
    if (mixed := session().mixed.get(id(x))) is None:
        return None
    if (answer := _by_flag(mixed, question)) is None:
        require_one_answer(x, question)
        return question(next(iter(mixed.paths[0])))
    return answer


def _by_flag(mixed: Mixed, question: Callable[[type], bool]) -> Any:
    first, second = (set(map(question, classes)) for classes in mixed.paths)
    if len(first) == len(second) == 1 and first != second and mixed.flag is not None:
        return wrap((mixed.flag == first.pop()).read(), Kind.PYTHON)
    return None


def require_one_answer(x: Any, question: Callable[[type], Any]) -> None:
    if id(x) in session().mixed and len(set(map(question, _classes(x)))) > 1:
        message, hint = "the type of a number here depends on run-time values", "use one on all paths"
        raise control_refusal(message, hint, without=[session().mixed[id(x)].site])


def note_built(array: Any, items: Any) -> None:
    """An array takes its dtype from its items, so on some path this one may hold only integers."""
    mixed = session().mixed
    if type(array) is TracedArray and array.dtype.kind in "fc":
        numbers = _flattened(items)
        found = [mixed[id(x)] for x in numbers if id(x) in mixed]
        if found and all(any(map(_is_whole, _classes(x))) for x in numbers):
            flags = [_by_flag(x, _is_whole) for x in found]
            flag = None if any(x is None for x in flags) else reduce(operator.and_, flags)
            mixed[id(array.cell)] = Mixed(array.cell, [{int}, {float}], found[0].site, flag)


def _flattened(x: Any) -> list[Any]:
    return [y for item in x for y in _flattened(item)] if type(x) in (list, tuple) else [x]


def _is_whole(cls: type) -> bool:
    return issubclass(cls, int | np.integer | np.bool_)


def require_untruncated(array: Any, value: Any) -> None:
    """Before a store, which in an array of integers would drop a fraction."""
    mixed = session().mixed.get(id(array.cell)) if type(array) is TracedArray else None
    if mixed is None or _is_whole(value.__class__):
        return
    if mixed.flag is None or current().is_fixed(mixed.flag.read()):
        return require_one_answer(array.cell, _is_whole)
    error = partial(TransformError, ErrorCode.CONTROL_FLOW, at=here(), hint="give the array a dtype")
    current().check(mixed.flag.read(), Raises(error, "on this path the array would hold only integers"))


def note_reordered(cls: type, site: Location) -> None:
    """A join here has made one instance of several whose attributes were set in different orders."""
    session().reordered[cls] = site
    _require_ordered(cls)


def note_listed(x: Any) -> None:
    """Some code may see the order of an object's attributes. In a loop, that comes before the join."""
    if x not in session().outside:
        session().listed.add(type(x))
        _require_ordered(type(x))


def _require_ordered(cls: type) -> None:
    if cls in session().listed and (site := session().reordered.get(cls)):
        message = f"the order of a {cls.__name__}'s attributes depends on run-time values"
        raise control_refusal(message, "set them in one order on every path", without=[site])
