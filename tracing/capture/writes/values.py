"""Effects that store plain values, and how they make those of their operands. See Note [Homes]."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ....base.errors import ErrorCode, Location
from ....base.frozen import Frozen, is_label_array
from ....base.guards import found_at
from ....base.types import Array, Length
from ....ir.ops import Effect
from ....ir.program import Value
from ....ir.renaming import value_of_extent
from ....ir.window import Window
from ...core import trees
from ...core.ports import Twin
from ...core.storage import Cell, Guess, OfParts, Reshaped, View
from ...core.trace import current, here, refusal
from ...core.traced import Traced, TracedArray, plain
from ...policy.objects import ATOMS, Holds, holds
from ..control import returned_lists, rows
from ..control.slots import parts_of
from ..state.access import settled
from ..state.frames import Home, Shelf
from ..state.generators import at_handle, handle_of, is_own
from ..state.inputs import COPYABLE, TABLES
from ..state.markers import Marker, Shared
from ..state.outside import own_dict
from ..state.session import PLACEHOLDER, session
from ..state.snapshots import UNCHANGED, contents, is_local
from ..state.templates import Rows
from ..syntax.source import WRAPPER

Maker: TypeAlias = Callable[[Sequence[Array]], Any]  # from an effect's operands to a plain object
HINT = "return the new value instead, and store it after the call"
_TAKEN_APART: dict[type, Callable[[Any], tuple[Any, ...]]] = {  # into the arguments that make its like
    slice: lambda x: (x.start, x.stop, x.step),
    frozenset: lambda x: (tuple(x),),
    MethodType: lambda x: (x.__func__, x.__self__),
}


def cannot_store(what: str, hint: str = HINT) -> NoReturn:
    raise refusal(ErrorCode.SIDE_EFFECT, f"{what} cannot be stored outside the call", hint)


def in_doubt(message: str, sites: Any) -> NoReturn:
    """A loop that is being tried peels a trip first, which often settles it."""
    if not session().attempts:
        current().retry_without(*sites)
    raise refusal(ErrorCode.SIDE_EFFECT, message, "store a .copy(), or return the value instead")


def _constant(x: Any) -> Maker:
    return lambda _: x


class Store:
    """One effect in the making."""

    def __init__(self) -> None:
        self.operands: list[Value] = []
        self._open: set[int] = set()

    def emit(self, act: Callable[[Sequence[Array]], Any], place: Any = None) -> Effect:
        """`place` is for an effect that only overwrites it, with numbers."""

        def run(*operands: Array) -> tuple[()]:
            act(operands)
            return ()

        current().at = here()
        effect = Effect(run, (), "a write to an object from outside the call", HINT, True, place)
        current().emit(effect, *self.operands)
        return effect

    def operand(self, value: Value) -> int:
        self.operands.append(value)
        return len(self.operands) - 1

    def integers(self, values: Sequence[Value]) -> Callable[[Sequence[Array]], tuple[int, ...]]:
        places = list(map(self.operand, values))
        return (lambda operands: tuple([int(operands[k]) for k in places])) if places else _constant(())

    def found(self, home: Home) -> Maker:
        """The object that lives there, or None."""
        shelf, trips = home.shelf, self.integers(home.trips)
        shelf.is_needed = True
        session().outside.shelves.setdefault(shelf, None)
        return lambda operands: shelf.get(trips(operands))

    def _kept(self, home: Home, make: Maker) -> Maker:
        shelf, trips = home.shelf, self.integers(home.trips)

        def ensure(operands: Sequence[Array]) -> Any:
            if (x := shelf.get(key := trips(operands))) is None:
                shelf.put(key, x := make(operands))
            return x

        return ensure

    def of(self, x: Any) -> Maker:
        """What makes the object that the plain function would have in x's place."""
        outside, x = session().outside, settled(x) if type(x) is not Shared else x
        if type(x) is Traced:
            k, kind = self.operand(x.read()), x.kind
            return lambda operands: plain(operands[k], kind)
        if type(x) is TracedArray:
            return self._array(x)
        if type(x) is Shared:
            return _constant(x.real)
        if isinstance(x, Marker):
            x.refuse()
        if isinstance(x, str) and PLACEHOLDER in str.__str__(x):
            cannot_store("a string that is made of a traced value", "store the number")
        if is_own(x):
            k = self.operand(handle_of(x).read())
            return lambda operands: at_handle(operands[k])
        if id(x) in outside.homes and outside.homes[id(x)][1].shelf.is_fixed:
            return self.found(outside.homes[id(x)][1])
        if type(x) in ATOMS or (x in outside and id(x) not in outside.loose):
            return _constant(x)
        if x in outside and not isinstance(x, tuple) and holds(type(x)) is not Holds.NOTHING:
            cannot_store(f"a {type(x).__name__} that a library has given", "store a .copy()")
        if id(x) in outside.ways:  # a copy of a container that each call is given
            return self.found(Home(Shelf(way=outside.ways[id(x)])))
        if id(x) in outside.originals:
            return self.of(outside.originals[id(x)][1])
        if id(x) in session().doubtful and not isinstance(x, tuple):
            message = f"which {type(x).__name__} is stored here depends on run-time values"
            return self._held(x) or in_doubt(message, [session().doubtful[id(x)][1]])
        if id(x) in self._open:
            cannot_store(f"a {type(x).__name__} that holds itself")
        self._open.add(id(x))
        make = self._built(x)
        self._open.remove(id(x))
        return make

    def _held(self, x: Any) -> Maker | None:
        """Whatever object x is, a place that holds it has it."""
        for variable in session().outside.variables.values():
            if variable.value is x:
                owner, key = variable.place()
                return lambda _: found_at(owner, key)
        return None

    def _built(self, x: Any) -> Maker:
        cls: Any = type(x)
        if cls in _TAKEN_APART:
            whole = self.of(_TAKEN_APART[cls](x))
            return lambda operands: cls(*whole(operands))
        if rows.has_markers(x):
            return self._with_home(x, self._listed(x))
        if cls in COPYABLE:
            items = self._each([*x.items()] if isinstance(x, dict) else x)
            if cls is deque:
                return self._with_home(x, partial(_made, partial(deque, maxlen=x.maxlen), items))
            blank = partial(cls, self.of(x.default_factory)(())) if hasattr(x, "default_factory") else cls
            return self._with_home(
                x, partial(_made, (lambda pairs: blank(dict(pairs))) if isinstance(x, dict) else cls, items)
            )
        if cls in trees.REGISTERED and issubclass(cls, Twin):
            held, context = trees.REGISTERED[cls][0](x)
            if x.__class__ not in TABLES:  # the library's object cannot follow a change
                session().watched.append((x, contents(x), here()))
            return self._kept(
                self._home(x), partial(_made, partial(trees.REGISTERED[cls][1], context), self._each(held))
            )
        if cls is np.ndarray and is_label_array(x):
            return self._with_home(x, _labels(x))
        is_mine = WRAPPER in (x if isinstance(x, type) else cls).__qualname__
        if not is_mine and (parts := parts_of(x, UNCHANGED)) is not None:
            children = self._each(parts[2])
            if issubclass(cls, tuple):
                return partial(_made, partial(tuple.__new__, cls), children)
            return self._with_home(x, partial(_made, partial(_instance, cls, parts[1]), children))
        is_code = isinstance(x, type) or (cls is FunctionType and not is_local(x))
        if is_mine or not (is_code or (holds(cls) is Holds.NOTHING and not callable(x))):
            cannot_store(f"a {x.__class__.__name__} that the call has made")
        return _constant(x)

    def _each(self, items: Any) -> list[Maker]:
        return [self.of(item) for item in items]

    def _listed(self, x: list[Any]) -> Maker:
        """A list that a kept loop has built leaves as its columns."""
        markers = [item for item in x if type(item) is Rows]
        if not all(returned_lists.is_data(marker.item) for marker in markers):
            rows.write_out(x)
            return partial(_made, list, self._each(x))
        parts: list[Maker] = []
        for item in x:
            columns = [self._copy(column) for column in item.columns] if type(item) is Rows else None
            parts.append(
                self.of(item)
                if columns is None
                else partial(_made, tuple, [self.of(rows.span(item)), *columns])
            )
        return partial(_made, partial(returned_lists.as_list, returned_lists.runs_of(x)), parts)

    def _with_home(self, x: Any, make: Maker) -> Maker:
        return self._kept(self._home(x), make)

    def _home(self, x: Any) -> Home:
        outside = session().outside
        if id(x) in outside.homes:
            outside.homes[id(x)][1].shelf.is_needed = True
        else:
            depths = [seen.depth for seen in outside.observers if id(x) in getattr(seen, "older", ())]
            if (own := own_dict(x)) is not None:  # a change that goes through this would not be repeated
                session().given[id(own)] = own
            outside.homes[id(x)] = x, _new_home(x, min(depths, default=len(current().loops)))
        return outside.homes[id(x)][1]

    def _array(self, x: TracedArray) -> Maker:
        cell, outside = x.cell, session().outside
        x.read() if not x.scope.open else cell.value  # these raise if it cannot be used
        if x.path and (held := self._held(x)):  # one view, and not two that are alike
            return held
        if cell.source is not None:  # a parameter of an inner transform
            make = self.of(cell.source)
        elif cell.escaped or cell in cell.twins or any(map(outside.is_exposed, cell.twins)):
            return self._held(x) or _shares_in_doubt(cell)
        elif cell.type.is_growing:
            return self._copy(x)
        elif cell.home is None and cell in session().parameters:
            cell.home = Home(Shelf(param=session().parameters[cell]))
            make = self.found(cell.home)
        elif cell.outside or cell.given:
            make = (
                self.found(cell.home)
                if cell.home
                else cannot_store("an array of a library's object", "store a .copy()")
            )
        else:
            if cell.home is not None:
                cell.home.shelf.is_needed = True
            cell.home = cell.home or _new_home(cell, cell.scope.depth)
            k = self.operand(cell.value)
            make = self._kept(cell.home, lambda operands: operands[k])
            outside.stored.append(cell)
        _settle_layout(x)
        for step in x.path:
            make = self._through(make, step)
        return partial(_read_only, make) if x.read_only and x.path else make

    def _copy(self, x: TracedArray) -> Maker:
        """Of an array that can have no home. It must be no other's, and cannot be written to afterwards."""
        if any(map(session().outside.is_exposed, [x.cell, *x.cell.twins])):
            _shares_in_doubt(x.cell)
        x.cell.escaped, k = True, self.operand(x.read())
        session().outside.shelves[Shelf()] = x.cell  # its twins must go on seeing it
        return lambda operands: operands[k]

    def _through(self, make: Maker, step: View | Reshaped | OfParts) -> Maker:
        if isinstance(step, OfParts):
            name = "imag" if step.imaginary else "real"
            return lambda operands: getattr(make(operands), name)
        extents = self.integers([value_of_extent(n) for n in step.shape if type(n) is Length])
        known = [None if type(n) is Length else n for n in step.shape]
        coordinates = step.window.coordinates if isinstance(step, View) else None
        indices = self.integers(step.indices if isinstance(step, View) else ())
        is_packed = any(guess.about_gaps for guess in _guesses([step]))  # as by `ravel`

        def view(operands: Sequence[Array]) -> Any:
            base, rest = make(operands), iter(extents(operands))
            shape: Any = tuple([next(rest) if n is None else n for n in known])
            if coordinates is None:
                base = np.ascontiguousarray(base) if is_packed else base
                return base if is_packed and base.shape == shape else base.reshape(shape)
            if 0 in shape:
                return base.reshape(-1)[:0].reshape(shape)
            return Window.of(shape, coordinates).strided(base, indices(operands))  # type: ignore[arg-type]

        return view


def _labels(x: Array) -> Maker:
    """An array of strings or dates. It is plain while tracing, so no effect would repeat a write to it."""
    if x.base is not None or id(x) in session().given:
        cannot_store(f"an array of {x.dtype} that is an argument or a view", "store a .copy()")
    frozen, at = Frozen(x), here()

    def require_unchanged() -> None:
        if not frozen.matches(x):
            message = f"an array of {x.dtype} is changed after it is stored outside the call"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "store it after the last change", at)

    session().last_checks.append(require_unchanged)
    return lambda _: x.copy()


def _guesses(path: Sequence[View | Reshaped | OfParts]) -> frozenset[Guess]:
    return frozenset(x for step in path if isinstance(step, Reshaped) for x in step.made_on if x)


def _settle_layout(x: TracedArray) -> None:
    """Storing a reshaped array can show a guess wrong, as a write can. See Note [Layout guesses].

    The caller's own array is reshaped by NumPy, which is right unless a write to it is still to arrive. One
    that the call has made is in C order whatever NumPy would have chosen, which shows if it is stored twice.
    """
    cell = x.cell
    if cell.made_on:  # a copy, which would be a view under another layout
        cell.made_on.require()
    (ways := session().outside.guessed.setdefault(cell, set())).add(_guesses(x.path))
    is_callers = cell.given or cell.outside
    if (not cell.outside and cell.contents not in current().examples) if is_callers else len(ways) > 1:
        for guess in frozenset().union(*ways):
            guess.require()


def _new_home(subject: Any, depth: int) -> Home:
    """For an object that was made inside so many of the open loops."""
    loops = tuple(current().loops)
    shelf = Shelf(is_needed=depth < len(loops))  # each trip would store it again
    session().outside.shelves[shelf] = subject
    return Home(shelf, loops[:depth])


def _shares_in_doubt(cell: Cell) -> NoReturn:
    sites: set[Location] = {site for other in (cell, *cell.twins) for site in other.sites}
    in_doubt("whether this array is one that the caller has already depends on run-time values", sites)


def _made(build: Callable[[list[Any]], Any], parts: Sequence[Maker], operands: Sequence[Array]) -> Any:
    return build([part(operands) for part in parts])


def _instance(cls: Any, keys: Sequence[Any], children: Sequence[Any]) -> Any:
    made = cls.__new__(cls)
    for key, child in zip(keys, children):
        (dict.__setitem__ if issubclass(cls, dict) else object.__setattr__)(made, key, child)
    return made


def _read_only(make: Maker, operands: Sequence[Array]) -> Any:
    view = make(operands).view()
    view.flags.writeable = False
    return view


def is_number(x: Any) -> bool:
    return type(x) in (int, float, complex, bool) or (type(x) is Traced)
