"""The specialisations of one function: which one fits a call, and which to drop to make room."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any, NamedTuple, TypeAlias

from ..base.errors import Location
from ..base.forms import Contents, Form, Interface, Items, Pinned, Static
from ..base.frozen import Frozen
from ..base.guards import holds
from ..base.once import cached_property
from ..base.types import Array, native_order
from ..ir.program import Block
from ..tracing.capture.state.inputs import fits, varying
from ..tracing.core.assumptions import Assumptions
from ..tracing.core.decisions import Decision, Treat
from ..tracing.core.trace import here
from ..tracing.core.trees import frozen_in, leaf_forms, parts_of, tips
from .lengths import History

Runner: TypeAlias = Callable[[Sequence[Any]], Sequence[Array]]  # from plain leaves to fresh arrays
MAX_SPECIALISATIONS = 256
_OUTDATED_BYTES = 64 * 2**20  # of captured arrays, kept for one form of arguments in case they come back
_FROZEN_BYTES = 256 * 2**20  # of the arguments that older specialisations were made for


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    currsize: int


@dataclass(eq=False)
class Specialisation:
    """A simplified function for arguments of one form, valid while its guards hold."""

    function: Block
    interface: Interface
    key: tuple[tuple[Form, ...], tuple[str, ...]]  # the arguments' forms, none pinned, and keywords
    pinned: dict[int, Static]  # the Python numbers it was specialised on, by position among the leaves
    c_order_from: float  # it is right only if arguments of this rank and above are C-contiguous
    assumptions: Assumptions
    decisions: set[Decision]
    unrolled: dict[Location, tuple[int, str]]
    run: Runner | None = None  # loaded on the first call
    serial: int = 0  # the larger, the newer

    @cached_property
    def takes_complex(self) -> bool:
        forms = (*self.interface.arguments, *(x.form for x in self.interface.inputs))
        return any(leaf.type.is_complex for form in forms for leaf in leaf_forms(form))

    def operands(self, leaves: Sequence[Any]) -> list[Any] | None:
        """The parameters for a call with these leaves, inputs included. None if an input does not fit."""
        interface, found = self.interface, [x for k, x in enumerate(leaves) if k not in self.pinned]
        is_alike = all(fits(x, found, interface.changed) for x in interface.inputs)
        return found if is_alike and all(found[j] is found[k] for j, k in interface.repeats) else None

    @cached_property
    def contents(self) -> dict[int, Frozen]:
        """The arrays of numbers it was specialised on, by position among the leaves."""
        forms = leaf_forms(Items(tuple, self.interface.arguments))
        positions = (k for k in range(len(forms) + len(self.pinned)) if k not in self.pinned)
        return {k: leaf.contents for k, leaf in zip(positions, forms) if isinstance(leaf, Pinned)}

    @cached_property
    def frozen(self) -> list[Frozen]:
        """Those, and the arrays of strings and the like."""
        parts = (part for form in self.interface.arguments for _, part in parts_of(form))
        return [*self.contents.values(), *filter(None, map(frozen_in, parts))]

    def has_contents(self, leaves: Sequence[Any]) -> bool:
        pairs = [(x, native_order(leaves[k])) for k, x in self.contents.items()]
        return all(x.may_match(leaf) for x, leaf in pairs) and all(x.matches(leaf) for x, leaf in pairs)

    @cached_property
    def whole(self) -> list[Any]:
        """The containers that a call must pass as they are, if they are among its arguments."""
        statics = (tip.value for form in self.key[0] for tip in tips(form) if isinstance(tip, Static))
        return [*self.interface.changed, *(x for x in statics if type(x) in (list, dict) or is_dataclass(x))]

    @property
    def captured(self) -> list[Contents]:
        return [guard for guard in self.interface.guards if isinstance(guard, Contents)]


class SpecialisationCache:
    """Whoever looks up and then adds holds `lock`. Dropping needs none."""

    def __init__(self) -> None:
        self.by_key: dict[object, list[Specialisation]] = {}
        self.kept_whole: set[object] = set()  # the keys of calls whose subclasses must be static values
        self.history = History()
        self.kept_static: dict[object, str] = {}  # the keys with lengths that could not be traced, and why
        self.misjudged: dict[object, set[Decision]] = {}  # what runs have shown, by key
        self.changed: dict[int, Any] = {}  # what the function writes to, which is no tree when it is passed
        self.hits = self.misses = self.traces = 0
        self.last_reason = ""  # for which the function was last traced
        self.lock = threading.RLock()

    def kept(self) -> list[Specialisation]:
        """Oldest form of arguments first."""
        return [known for group in list(self.by_key.values()) for known in list(group)]

    def find(self, key: object, leaves: Sequence[Any]) -> Specialisation | str:
        """The newest that fits a call, or the reason why none does."""
        reason = "arguments of new types, shapes or static values" if self.by_key else "first call"
        reason = "a length or a count that was not expected" if key in self.misjudged else reason
        for known in self.by_key.get(key, [])[::-1]:
            if not all(Static(leaves[k]) == value for k, value in known.pinned.items()):
                reason = "a new value of a Python number that tracing needs"
            elif not known.assumptions.fit(leaves):
                reason = "another answer to `is` on an argument"
            elif not all(map(holds, known.interface.guards)) or (
                known.interface.inputs and known.operands(leaves) is None
            ):
                reason = "a change to a global, closure variable or attribute that the function reads"
            elif known.contents and not known.has_contents(leaves):
                reason = "new contents of an array that tracing needs"
            else:
                return known
        return reason

    def learnt(self, key: object) -> set[Decision]:
        """What a new trace starts with: all that runs, and changes between calls, have shown."""
        newest = self.by_key.get(key, [])[-1:]
        guards = [guard for known in newest for guard in known.interface.guards]
        inputs = [x for known in self.kept() for x in known.interface.inputs]
        kept = [x for known in newest for x in known.decisions if isinstance(x, Treat)]
        return {*self.misjudged.get(key, ()), *varying(guards, inputs), *kept}

    def add(self, new: Specialisation, forget: Callable[[Specialisation], None]) -> None:
        """Bounds the count of specialisations, and the memory in copies of arrays that have since changed."""
        current, outdated = {id(guard.array) for guard in new.captured}, 0
        for age, known in enumerate(self.by_key.get(new.key, [])[::-1]):
            old = [guard for guard in known.captured if id(guard.array) not in current or not holds(guard)]
            outdated += sum(guard.snapshot.nbytes for guard in old)
            if age and old and outdated > _OUTDATED_BYTES:  # the last stays, for a program that alternates
                forget(known)
        if new.frozen:
            self._make_room_for_contents(new, forget)
        if len(kept := self.kept()) >= MAX_SPECIALISATIONS:
            forget(kept[0])
        self.by_key.setdefault(new.key, []).append(new)
        self.changed = {id(x): x for known in self.kept() for x in known.whole}

    def _make_room_for_contents(self, new: Specialisation, forget: Callable[[Specialisation], None]) -> None:
        new.serial, held = self.traces, 0
        older = sorted((known for known in self.kept() if known.frozen), key=lambda known: -known.serial)
        for age, known in enumerate(older):
            held += sum(x.array.nbytes for x in known.frozen)
            if age and held > _FROZEN_BYTES:  # the last stays, as for captured arrays
                forget(known)
            else:
                for ours, theirs in zip(new.frozen, known.frozen):
                    ours.tell_from(theirs)

    def drop(self, specialisation: Specialisation) -> None:
        """Unless another thread just has."""
        siblings = self.by_key.get(specialisation.key, [])
        with suppress(ValueError):
            siblings.remove(specialisation)
        if not siblings:
            self.by_key.pop(specialisation.key, None)

    def count_trace(self, function: object, reason: str) -> None:
        self.last_reason, self.traces = reason, self.traces + 1
        if self.traces == MAX_SPECIALISATIONS + 1:
            message = f"{function!r} has been traced {MAX_SPECIALISATIONS} times, last because of {reason}"
            warnings.warn_explicit(message, RuntimeWarning, *here())
