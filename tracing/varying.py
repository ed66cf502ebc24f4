"""Outside state that varies, as a whole program has it. See Notes [Inputs] and [Homes]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Input, Interface, Kind, Leaf, Opening, Registered, Static
from ..base.types import Array
from ..ir.program import Var
from .capture.state.frames import Frame, Shelf
from .capture.state.session import Session, session
from .capture.state.templates import COUNT
from .capture.writes.ending import constants, is_stored
from .core.decisions import Decision, Treat
from .core.traced import wrap
from .core.trees import leaf_forms, map_tips

T = TypeVar("T")
_MOST_TRIED = 8  # of the fall-backs, one by one; more are all kept


def with_inputs(attempt: Callable[[set[Decision]], T], given: set[Decision], last: Sequence[Any]) -> T:
    """What `attempt` gives with the fewest inputs pinned. It keeps its last trace in `last`."""
    taken: dict[Decision, None] = {}
    while True:
        decisions = given | taken.keys()
        try:
            result = attempt(decisions)
            break
        except Exception:
            trace: Session = last[-1]
            if not (new := [x for x in trace.outside.fall_backs() if x not in decisions]):
                raise
            taken |= dict.fromkeys(new)
            given = given | {x for x in decisions if isinstance(x, Treat) and x not in taken}
    for decision in list(taken) if 1 < len(taken) <= _MOST_TRIED else ():
        with suppress(Exception):
            result = attempt(given | taken.keys() - {decision})
            del taken[decision]
    return result


def input_leaves() -> dict[Var, Any]:
    """The parameters for the inputs so far, with their values in this call."""
    return {param: x for taken in session().outside.taken.values() for param, x in taken.leaves.items()}


def with_stored(result: Form, outputs: list[Any]) -> Form:
    """The form of a result in which an array that the call has stored is that very array. It adds outputs."""
    rest, seen = iter(list(outputs)), set()
    outputs.clear()

    def change(tip: Leaf | Static) -> Form:
        if isinstance(tip, Static):
            return tip
        outputs.append(x := next(rest))
        if not is_stored(x) or x.cell.home.shelf in seen:
            return tip
        shelf, trips = x.cell.home
        outputs.extend(wrap(trip, Kind.PYTHON) for trip in trips)
        seen.add(shelf)
        shelf.is_needed = True
        return Registered(np.ndarray, _whole, _stored, shelf, (tip, *[COUNT] * len(trips)))

    return map_tips(result, change)


def _whole(x: Array) -> tuple[Sequence[Any], None]:
    return [x], None


def _stored(shelf: Shelf, parts: Sequence[Any]) -> Array:
    """The path that was taken may not have stored it."""
    found = shelf.get(tuple(parts[1:]))
    return parts[0] if found is None else found  # type: ignore[no-any-return]


def with_outside(interface: Interface, params: Sequence[Var]) -> Interface:
    """The interface of a finished trace whose parameters are these, with what it has to do with outside."""
    outside, numbers = session().outside, {param: k for k, param in enumerate(params)}
    inputs = []
    for taken in outside.taken.values():
        rest = iter(zip(taken.leaves.items(), leaf_forms(taken.input.form)))
        tips = iter([leaf if param in numbers else Static(x) for (param, x), leaf in rest])
        form = map_tips(taken.input.form, lambda tip, tips=tips: next(tips) if isinstance(tip, Leaf) else tip)  # type: ignore[misc]
        inputs.append(Input(taken.input.owner, taken.input.key, form))
    repeats = tuple((numbers[a], numbers[b]) for a, b in outside.repeats)
    changed = tuple(x for x, _ in outside.changed.values())
    interface = replace(interface, inputs=tuple(inputs), repeats=repeats, changed=changed)
    opening = _opening(interface, numbers)
    for shelf in outside.shelves:
        shelf.seen, shelf.param = shelf.seen if shelf.is_fixed else None, None
    return replace(interface, opening=opening)


def _opening(interface: Interface, numbers: dict[Var, int]) -> Opening | None:
    outside = session().outside
    needed = [shelf for shelf in outside.shelves if shelf.is_needed and not shelf.is_fixed]
    by_number = {numbers[shelf.param]: shelf for shelf in needed if shelf.param is not None}
    patched = {cell.home.shelf: at for cell, at in outside.patched.items()}
    if not (needed or patched):
        return None
    leaves = [
        leaf
        for form in (*interface.arguments, *(x.form for x in interface.inputs))
        for leaf in leaf_forms(form)
    ]
    repeated = {k for _, k in interface.repeats}
    every = [k for k, leaf in enumerate(leaves) if leaf.kind is Kind.ARRAY and k not in repeated]
    arrays = every if patched else sorted(by_number)
    check = None
    if patched:
        fixed = {id(shelf.seen): shelf.seen for shelf in patched if shelf.is_fixed}
        others = [x for x in constants(interface.guards) if id(x) not in fixed]
        same = {id(x): numbers[param] for param, x in input_leaves().items() if id(x) in fixed}
        arrays = [k for k in arrays if k not in same.values()]
        targets = [len(arrays) + k for k in range(len(fixed))]
        targets += [arrays.index(numbers[shelf.param]) for shelf in patched if shelf.param is not None]
        check = partial(_require_apart, targets, [*fixed.values(), *others], next(iter(patched.values())))
    open_frame = partial(Frame, [by_number.get(k) for k in arrays], [x for x in needed if x.way], check)
    copied = tuple(numbers[shelf.param] for shelf in patched if shelf.param is not None)
    return Opening(open_frame, tuple(arrays), copied)


def _require_apart(
    targets: Sequence[int], known: Sequence[Any], at: Location, given: Sequence[Array]
) -> None:
    """The program reads an array as it was on entry, so it would miss a write that came by another name."""
    arrays = [*given, *known]
    owners = {id(x) for x in arrays if type(x) is np.ndarray and x.flags.owndata}
    if len(owners) == len(arrays):
        return
    for k in targets:
        if overlaps_itself(arrays[k]) or sum(np.shares_memory(arrays[k], x) for x in arrays) > 1:
            message = (
                "this changes an array from outside the call that overlaps another that it uses, or itself"
            )
            raise TransformError(
                ErrorCode.SIDE_EFFECT, message, at, "return the new value instead, or use a .copy()"
            )


def overlaps_itself(x: Array) -> bool:
    """If two entries overlap, so do all that lie equally far apart: the first row can stand for every row."""
    while not x.flags.forc:
        if np.shares_memory(x[:1], x[1:]):
            return True
        x = x[0, ...]
    return False
