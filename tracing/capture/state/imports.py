"""Guards for an `import` inside the function: on what it found, and on what it looked for in vain."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec, resolve_name
from types import ModuleType

from ....base.guards import look_up
from ...policy.code import is_users_module
from .exposure import guard_in_module
from .session import session


@contextmanager
def importing(name: str, package: str | None, *members: str) -> Iterator[None]:
    name, outside = resolve_name(name, package), session().outside
    try:
        yield
    finally:
        if (module := sys.modules.get(name)) is None:
            outside.probe((find_spec, name), partial(_is_found, name), _is_found(name))
        elif not isinstance(module, ModuleType):  # any object may stand there
            outside.bind(sys.modules, name, True)
            for member in members:
                outside.bind(module, member, False)
        else:
            if is_users_module(module):
                outside.bind(sys.modules, name, True)
            for member in members:
                guard_in_module(module, member)
                outside.reach(look_up(module, member, False))


def _is_found(name: str) -> tuple[bool, bool]:
    """A module that can be found may still fail to load."""
    with suppress(ImportError, ValueError):
        return sys.modules.get(name) is not None, find_spec(name) is not None
    return sys.modules.get(name) is not None, False
