"""Tables as trees, and the guards for one that is captured.

Each column of numbers is a leaf. All else is a pattern that holds a token: see Note [Tokens].
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...base.errors import ErrorCode, TransformError
from ...base.forms import Binding, Contents, Guard, Registered, Static
from ...tracing.capture.state.inputs import TABLES
from ...tracing.capture.state.outside import Probe
from ...tracing.capture.state.session import session
from ...tracing.core.decisions import How
from ...tracing.core.operands import value_of
from ...tracing.core.ports import TWINS
from ...tracing.core.registry import unsupported
from ...tracing.core.trace import current, here, refusal, thread
from ...tracing.core.traced import StandIn, Traced
from ...tracing.core.trees import REGISTERED, Label, Outline, Pattern, flatten
from ...tracing.policy.sealed import GUARDS, fingerprint
from . import twins  # noqa: F401 (it makes the classes)
from .callers import as_input
from .held import Held, held, is_numeric, named_by, passed, state_of
from .tables import (
    Box,
    Unknown,
    built,
    is_table,
    parts_of,
    plain_name,
    require_settled,
    table,
    twin_of,
    with_attrs,
)


class _Outline(Outline):
    """Two are equal if their columns' labels are. It keeps alive what the tokens stand for."""

    def __init__(self, rows: Held, keys: Any, name: Any, data: Sequence[Any], attrs: Any) -> None:
        self.attrs = attrs and copy.deepcopy(attrs)  # None if they are not known
        self.rows, self.keys, self.name = rows, keys, name
        self.others = {k: x for k, x in enumerate(data) if isinstance(x, Held)}
        self.trace = thread.trace and weakref.ref(thread.trace)
        size = rows.size if len(self.others) == len(data) else None  # otherwise the leaves show it
        named = None if name is None or type(name) is str else (type(name), name)  # or it is in the pattern
        kinds = [(k, x.numbers) for k, x in self.others.items() if x.numbers]
        self.key = keys and keys.token, named, size, fingerprint(attrs) if attrs else (), *kinds

    def __eq__(self, other: object) -> bool:
        return type(other) is _Outline and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"columns {list(self.keys.get())}" if self.keys else f"name {self.key[1] and self.name!r}"

    def labels(self) -> list[Label]:
        if not self.keys:
            return [Label("values", True), Label("index", True)]
        keys = list(self.keys.get())
        are_names = all(type(key) is str for key in keys) and len(set(keys)) == len(keys)
        return [*map(Label, keys if are_names else range(len(keys))), Label("index", True)]

    def require_differentiable(self) -> None:
        for x in self.others.values():
            if x.numbers.lower().startswith(("float", "double", "halffloat", "object", "sparse[float")):
                message = f"a column of dtype {x.numbers} would get no gradient"
                raise refusal(ErrorCode.UNSUPPORTED_TYPE, message, 'convert it with .astype("float64")')

    def require_mappable(self) -> None:
        message = f"a {'DataFrame' if self.keys else 'Series'} cannot be mapped, as its rows have labels"
        raise refusal(ErrorCode.BATCH_MISMATCH, message, "map its .to_numpy(), or give None in in_axes")


def _flatten(x: Any) -> tuple[Sequence[Any], Any]:
    if thread.trace is None and not is_table(x):
        return _taken_apart(x, *parts_of(x), x._attrs or ())
    x = x if is_table(x) else twin_of(x)
    require_settled(x)
    attrs = () if x._attrs is None else x._attrs.value if type(x._attrs) is Box else None
    return _taken_apart(x, x._rows, x._keys, plain_name(x), x._data, attrs)


def _taken_apart(x: Any, rows: Held, keys: Any, name: Any, data: Any, attrs: Any) -> tuple[list[Any], Any]:
    try:
        children = [
            (None if y.is_blank else Pattern(y.token, None, "")) if isinstance(y, Held) else y for y in data
        ]
        children.append(Pattern(rows.token, None, name if type(name) is str else None))  # type: ignore[arg-type]
        return children, _Outline(rows, keys, name, data, attrs)
    except Unknown:
        what = (
            f"a {x.__class__.__name__} that is passed on or returned, with labels or objects that are traced,"
        )
        raise unsupported(what, "pass on its .to_numpy()") from None


def _unflatten(outline: _Outline, children: Sequence[Any]) -> Any:
    *data, (token, _, name) = children
    name = outline.name if outline.key[1] else name
    arrays = [x for x in data if x is not None and type(x) is not Pattern]
    if any(isinstance(x, StandIn) and not isinstance(x, Traced) for x in arrays):
        message = f"a {'DataFrame' if outline.keys else 'Series'} cannot hold a tape's variable"
        raise refusal(
            ErrorCode.UNSUPPORTED_TYPE, message, "make a variable of its .to_numpy(), or use gf.Grad"
        )
    shapes: list[Any] = [x.shape if isinstance(x, np.ndarray) else () for x in arrays]
    if (
        token is None
        or np.ndim(token)
        or any(len(shape) != 1 for shape in shapes)
        or (not outline.keys and data[0] is None)
    ):
        return _bare(outline, data)
    size = shapes[0][0] if shapes else outline.rows.size
    if thread.trace is None:
        rows: Any = named_by(token)
        if any(shape != (rows.size,) for shape in shapes):
            return _bare(outline, data)
        columns = [named_by(x.rows).fresh() if type(x) is Pattern else x for x in data]
        columns = [np.full(size, None) if x is None else x for x in columns]
        if outline.attrs is None:
            message = "a table is returned or stored that may have taken over the `attrs` of another"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "clear them first, with `.attrs = {}`")
        result = built(rows.fresh(), outline.keys and outline.keys.get(), name, columns)
        if outline.attrs:
            result.attrs = copy.deepcopy(outline.attrs)
        return result
    rows = _resumed(outline, outline.rows, token, size)
    if any(type(n) is type(rows.size) is int and n != rows.size for (n,) in shapes):
        return _bare(outline, data)
    for k, x in enumerate(data):
        if type(x) is Pattern:
            data[k] = _resumed(outline, outline.others[k], x.rows, size)
        elif x is None:
            data[k] = held(np.full(int(size), None))
    return with_attrs(table(rows, outline.keys, name, data), outline.attrs)


def _bare(outline: _Outline, data: Sequence[Any]) -> Any:
    """Labels do not fit a batch, a Jacobian or a sum. Those give an array, or a dict of one per column."""
    data = [None if type(x) is Pattern else x for x in data]
    return dict(zip(outline.keys.get(), data)) if outline.keys else data[0]


def _resumed(outline: _Outline, before: Held, token: Any, size: Any) -> Held:
    """A token that has been through a solver or `gf.scan` is unknown, so it is checked to be what it was."""
    if not (isinstance(token, Traced) and outline.trace and outline.trace() is current()):
        return passed(token, size, before.numbers)
    if token is not before.token:
        message, at = "the labels of a table depend on traced values", here()
        hint = "give it the same labels on every path"
        current().check(
            value_of(token != before.token), lambda: TransformError(ErrorCode.CONTROL_FLOW, message, at, hint)
        )
    return before


def _structure(x: Any) -> Any:
    """All of a plain table but the numbers in its blocks."""
    manager = x._mgr
    blocks = [
        (b.mgr_locs.as_array.tobytes(), id(b.values) if is_numeric(b.values) else state_of(b.values))
        for b in manager.blocks
    ]
    return blocks, [*map(state_of, manager.axes)], vars(x).get("_name"), len(x._attrs)


def _is_odd(x: Any, parts: Any) -> bool:
    """Whether it has objects or attributes that may hold anything."""
    has_objects = any(y.mutable for y in (parts[0], *parts[3]) if isinstance(y, Held))
    return bool(has_objects or x._attrs or any(not name.startswith("_") for name in vars(x)))


def _input(x: Any, way: tuple[Any, ...], parameter: Any, is_pinned: bool) -> Any:
    """None for a table that stays a constant."""
    if _is_odd(x, parts := parts_of(x)) or (is_pinned and not session().outside.treats(How.PATCHED, x)):
        return None
    leaves: list[Any] = []
    children, outline = _taken_apart(x, *parts, ())
    outline.trace = None  # its tokens are passed anew in each call
    form = Registered(type(x), _flatten, _unflatten, outline, tuple(flatten(y, leaves) for y in children))
    return as_input(x, form, leaves, way, parameter, is_pinned)


def _guards(x: Any) -> list[Guard] | None:
    """Native code compares the numbers. An odd table needs a fingerprint."""
    if _is_odd(x, parts := parts_of(x)):
        return None
    before, arrays = _structure(x), [b.values for b in x._mgr.blocks]
    kept = (
        parts,
        arrays,
        [y.copy() for y in arrays if y.dtype == object],
        x._mgr.axes[:],
    )  # for their addresses
    numbers = [y if y.flags.c_contiguous else y.T for y in filter(is_numeric, arrays)]
    is_same = Probe(lambda: _structure(x) == before, kept)
    return [
        Binding(is_same, "value", False, Static(True), part_of=x),
        *(Contents.of(y, part_of=x) for y in numbers),
    ]


for _cls in (pd.Series, pd.DataFrame):
    REGISTERED[_cls] = REGISTERED[TWINS[_cls]] = _flatten, _unflatten
    GUARDS[_cls], TABLES[_cls] = _guards, _input
