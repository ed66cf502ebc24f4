"""What `.explain` says of the values that a specialisation was made for."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import Signature
from itertools import count
from types import CellType

from ..base.forms import Form, Input, Items, Leaf, Part
from ..tracing.core.decisions import Specialise
from ..tracing.core.trees import frozen_in, in_pattern, leaf_forms, parts_of
from .cache import Specialisation
from .signatures import argument_names


def specialised_on(found: Specialisation, signature: Signature | None) -> Iterator[str]:
    """A line for each, in the order of the arguments."""
    reasons = {x.leaf: x for x in found.decisions if isinstance(x, Specialise)}
    positions, are_patterns = count(), in_pattern(Items(tuple, found.key[0]))
    for path, form in _parts(found, signature):
        if contents := frozen_in(form):
            yield f"specialised on the contents of `{path}`: compiled code holds no {contents.array.dtype}"
        elif isinstance(form, Leaf):
            k = next(positions)
            if k in found.pinned and are_patterns[k]:  # a hash of a table's labels or strings
                yield f"specialised on the contents of `{path.rpartition('.')[0]}` at {reasons[k].site}"
            elif k in found.pinned:
                value = found.pinned[k].value
                yield f"specialised on `{path}` = {value!r} at {reasons[k].site}: {reasons[k].why}"
            elif k in found.contents:
                yield f"specialised on the contents of `{path}` at {reasons[k].site}: {reasons[k].why}"


def _parts(found: Specialisation, signature: Signature | None) -> Iterator[tuple[str, Form]]:
    forms, keywords = found.key
    for name, form in zip(argument_names(signature, len(forms), keywords), forms):
        yield from parts_of(form, name)


def unrolled_in(found: Specialisation) -> Iterator[str]:
    for at, (trips, why) in found.unrolled.items():
        yield f"unrolled {trips:,} trips, as {why}  [{at.brief}]"


def inputs_of(found: Specialisation) -> list[str]:
    """A line for the outside state that each call reads as it does an argument. See Note [Inputs]."""
    names = sorted({_name(x) for x in found.interface.inputs if leaf_forms(x.form)})
    return [f"read anew in each call: {', '.join(names)}"] * bool(names)


def _name(x: Input) -> str:
    if type(x.key) is Part:
        return f"{'the length of ' * (x.key is Part.LENGTH)}a {type(x.owner).__name__}"
    return "a closure variable" if type(x.owner) is CellType else repr(x.key)
