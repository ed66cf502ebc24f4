"""Branches. On a plain condition they act as Python does; on a traced one both arms go into an If."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import CellType
from typing import Any, NamedTuple, TypeAlias

from ....base.errors import Location
from ....base.forms import Kind, Static
from ....base.types import FLAG, INDEX
from ....ir.intervals import hull
from ....ir.ops import If
from ....ir.program import Block, Const, Value
from ...core.decisions import Unroll
from ...core.operands import value_of
from ...core.storage import Cell, Stale
from ...core.trace import Scope, control_refusal, current, here
from ...core.traced import Traced, wrap
from ..state.identity import doubt
from ..state.markers import ABSENT, UNBOUND, Clash
from ..state.merging import note_classes
from ..state.session import session
from ..state.snapshots import Ending, Place, Snapshot, put
from ..state.templates import Rows, Template, build, common_extent, slots
from .joins import Aliasing, Joiner, count_of
from .raising import can_wait, note_leaving, raise_where
from .slots import leaves_of, objects_in, read_at, take_apart

MAX_RECURSION = 16
Flag: TypeAlias = Any  # True, False or a traced Python bool


class Exit(NamedTuple):
    """How a block ended. At most one flag holds; with none, a `while` has just failed its test."""

    falls: Flag = False
    skips: Flag = False
    breaks: Flag = False
    returns: Flag = False
    value: Any = ABSENT


FALL, CONTINUE, BREAK = Exit(falls=True), Exit(skips=True), Exit(breaks=True)
Thunk: TypeAlias = Callable[..., Exit | None]


def leave(value: Any) -> Exit:
    session().returned_at = here()
    return Exit(returns=True, value=value)


def negation(flag: Flag) -> Flag:
    return not flag if type(flag) is bool else wrap(current().apply("invert", flag.read()), Kind.PYTHON)


def any_of(a: Flag, b: Flag) -> Flag:
    return b if a is False or b is True else a if b is False or a is True else a | b


def _flow(arm: Thunk | None) -> Exit:
    return (arm() if arm else None) or FALL


def branch(flag: Flag, then: Thunk | None, otherwise: Thunk | None, roots: Sequence[Any] = ()) -> Exit | None:
    if type(flag) is bool:
        arm = then if flag else otherwise
        return arm() if arm else None
    flow: Exit = fork(flag, partial(_flow, then), partial(_flow, otherwise), roots or (then, otherwise))
    return flow


def proceed(flow: Exit | None, rest: Thunk | None, roots: Sequence[Any] = ()) -> Exit | None:
    """Run what follows a block, where the block did not jump."""
    if flow is None or flow.falls is True:
        return rest() if rest else None
    if flow.falls is False or rest is None:
        return flow
    current().fixed.add(flow.falls.read())  # a counter stays fixed past a jump, as in a kept loop
    jumped = flow._replace(falls=False)
    possible = [name for name in ("skips", "breaks", "returns") if getattr(flow, name) is not False]
    if len(possible) == 1:
        jumped = jumped._replace(**{possible[0]: True})
    return branch(flow.falls, rest, lambda: jumped, (*(roots or [rest]), flow.value))


def result_of(flow: Exit | None, at: Location | None = None) -> Any:
    """What a function returns, given how its body ended and the line of its last `return`."""
    if flow is None or flow.value is None or flow.value is ABSENT:
        return None
    falls = flow.falls if type(flow.falls) is bool else flow.falls.known()
    if falls is None:
        hint = "end the function with a `return` or a `raise`"
        raise control_refusal("the function returns a value on only some paths", hint, at)
    return None if falls else _usable(flow.value, at)


def _usable(x: Any, at: Location | None = None) -> Any:
    return x.refuse(at) if isinstance(x, Clash) else x


def choose(
    flag: Flag, then: Callable[[], Any], otherwise: Callable[[], Any], roots: Sequence[Any] = ()
) -> Any:
    if type(flag) is bool:
        return then() if flag else otherwise()
    return _usable(fork(flag, then, otherwise, roots or (then, otherwise)))


def fork(flag: Traced, then: Callable[[], Any], otherwise: Callable[[], Any], roots: Sequence[Any]) -> Any:
    """Trace both arms, and join their results and all that they changed."""
    trace, forks, site = current(), session().forks, here()
    if Unroll(site) in trace.decisions and (known := flag.known()) is not None:
        return then() if known else otherwise()
    if forks[site] >= MAX_RECURSION:
        message = "the depth of this recursion depends on traced values"
        raise control_refusal(message, "write it as a loop, or use gf.Tape", without=[site])
    before, endings = Snapshot(roots), []
    forks[site] += 1
    try:
        for arm, taken in ((then, True), (otherwise, False)):
            trace.conditions.append((flag.read(), taken))
            try:
                ending = _run(arm, before, site)
            finally:
                trace.conditions.pop()
            if isinstance(ending, Scope):  # it raises, so the other arm is simply what comes next
                _raise_if(flag if taken else negation(flag), ending, site)
                return otherwise() if taken else then()
            endings.append(ending)
    finally:
        forks[site] -= 1
    return _join(flag, endings, Joiner(site, before))


def _run(arm: Callable[[], Any], before: Snapshot, site: Location) -> Ending | Scope:
    """How an arm ends, or only its statements if it raises."""
    unwinding = current().unwinding
    with current().inside(Scope(site=site)) as scope:
        try:
            result = arm()
        except BaseException as error:
            if not isinstance(error, Exception) or not can_wait(error):
                note_leaving(site, error)
                before.rewind(scope, strict=False)
                raise
            current().unwinding = unwinding
            raise_where(Const(FLAG, True), error)
            before.rewind(scope, strict=False)
            return scope
        return before.rewind(scope, result)


def _raise_if(flag: Traced, scope: Scope, site: Location) -> None:
    trace, condition = current(), flag.read()
    if len(scope.stmts) == 1:
        (check,) = scope.stmts
        trace.at = check.at
        trace.emit(check.op, condition, *check.operands[1:])
    else:
        trace.at = site
        trace.emit(If(), condition, regions=[Block((), tuple(scope.stmts), ()), Block((), (), ())])


def _appended(joiner: Joiner, place: Place, endings: Sequence[Ending]) -> tuple[Template, list[Any]] | None:
    """If the arms only append to a list, and not as many plain items: a template for those, and them."""
    if type(joiner.before.holder(place)) is not list:
        return None
    old, ends = joiner.before.value(place), [joiner.before.value(place, ending) for ending in endings]
    if not all(len(new) >= len(old) and all(map(operator.is_, old, new)) for new in ends):
        return None
    first, second = added = [new[len(old) :] for new in ends]
    if len(first) == len(second) and Rows not in map(type, first + second):
        return None
    joiner.name = joiner.before.name(place)
    ours, theirs = map(joiner.of_items, added, endings)
    item = joiner.merged(ours, theirs, reshapes=Rows not in map(type, first + second))
    return joiner.listed(tuple, item, common_extent(*map(count_of, added))), added


def _template(joiner: Joiner, place: Place, endings: Sequence[Ending]) -> tuple[Template, list[Any]]:
    """The template for a place, and its value in each arm."""
    values = [joiner.before.value(place, ending) for ending in endings]
    flows = [ending.result if type(ending.result) is Exit else FALL for ending in endings]
    joiner.name, joiner.fresh_conflict = joiner.before.name(place), False
    for value, other, flow in zip(values, values[::-1], flows):
        if value is UNBOUND and other is not UNBOUND and flow.falls is not False:
            return joiner.conflict("is assigned on only one path"), values
    template = joiner.widen(Static(values[0]), values[1], endings[1], endings[0])
    is_variable = type(joiner.before.holder(place)) is CellType
    if is_variable and (joiner.fresh_conflict or any(isinstance(value, Clash) for value in values)):
        # What an arm that returns leaves in a variable is seldom wanted.
        values = [UNBOUND if flow.returns is True else value for value, flow in zip(values, flows)]
        template = joiner.widen(Static(values[0]), values[1], endings[1], endings[0])
    return template, values


def _stale(cells: Iterable[Cell], endings: Sequence[Ending]) -> dict[Cell, Stale]:
    """The cells that are stale at the end of either arm. See Note [Twins]."""
    ends = [(cell, ending.cells.get(cell, cell.contents)) for cell in cells for ending in endings]
    return {cell: held for cell, held in ends if isinstance(held, Stale)}


def _join(flag: Traced, endings: Sequence[Ending], joiner: Joiner) -> Any:
    trace, (first, second) = current(), endings
    places = list(dict.fromkeys(first.places + second.places))
    joiner.name = "the result"
    returned = joiner.widen(Static(first.result), second.result, second, first)
    joining = [(returned, [first.result, second.result])]
    appends = {place: found for place in places if (found := _appended(joiner, place, endings))}
    joining += [appends.get(place) or _template(joiner, place, endings) for place in places]
    forms = [form for template, _ in joining for form in slots(template)]
    leaves: list[list[Any]] = [[], []]
    objects: list[list[Any]] = [[], []]
    for template, values in joining:
        for arm in (0, 1):
            take_apart(template, values[arm], endings[arm], leaves[arm], objects[arm])
    # Names that hold one array on both paths still do afterwards.
    keys = [(id(a), id(b), form) for a, b, form in zip(*leaves, forms)]
    distinct = {key: k for k, key in enumerate(keys)}
    leaves = [[path[k] for k in distinct.values()] for path in leaves]
    forms = [forms[k] for k in distinct.values()]
    written = first.cells | second.cells
    stale = _stale(written, endings)
    cells = [cell for cell in written if cell not in stale]
    trace.at = joiner.site
    results = [read_at(ending, path, forms, cells) for ending, path in zip(endings, leaves)]
    regions = [Block((), tuple(end.scope.stmts), tuple(values)) for end, values in zip(endings, results)]
    outputs = trace.emit(If(), flag.read(), regions=regions)
    if trace.is_fixed(flag.read()):
        trace.fixed.update(x for x, *arms in zip(outputs, *results) if all(map(trace.is_fixed, arms)))
    for cell, held in [*zip(cells, outputs[len(forms) :]), *stale.items()]:
        cell.hold(held)
    joined = leaves_of([_joined(flag, *values) for values in zip(outputs[: len(forms)], *results)], forms)
    Aliasing(*leaves).impose(joined, joiner.site)
    for x, *sources in zip(joined, *leaves):
        note_classes(x, sources, flag, joiner.site)
    made: list[Any] = []
    by_key = dict(zip(distinct, joined))
    remaining = (by_key[key] for key in keys)
    result, *values = [build(template, remaining, made) for template, _ in joining]
    for place, value in zip(places, values):
        if place in appends:
            value = (
                *joiner.before.value(place),
                *([Rows.lost(value)] if isinstance(value, Clash) else value),
            )
        put(joiner.before.holder(place), place.key, value)
    copied = objects_in([*leaves[0], *leaves[1]])
    joiner.watch(made, objects, copied)
    joiner.watch_copied(copied)
    doubt(joined, joiner.site)
    return result


def _joined(flag: Traced, output: Value, first: Value, second: Value) -> Value:
    """A choice between constant flags or counts depends on nothing else in the branch."""
    trace, type = current(), output.type
    if type in (FLAG, INDEX) and isinstance(first, Const) and isinstance(second, Const):
        if type == FLAG and first.data != second.data:
            return value_of(flag if first.data else negation(flag))
        output = trace.select(flag.read(), first, second)
    if type.dtype.kind == "i" and not type.shape:
        trace.bounds[output] = hull(map(trace.bounds_of, (first, second)))
    return output
