"""The classes of the two IRs, whose objects are made by the hundred thousand.

Building frozen dataclasses, and `dataclasses.replace`, stood high in the profile of a first call.
So here only the type checker forbids assignment.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
def record(*, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """Immutable, and compared by identity."""
    return dataclass(eq=False, kw_only=kw_only)


def changed(x: T, **fields: Any) -> T:
    """`dataclasses.replace` for a record."""
    old, names = x.__dict__, x.__dataclass_fields__  # type: ignore[attr-defined]
    return type(x)(**{name: old[name] for name in names} | fields)
