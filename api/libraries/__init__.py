"""Optional libraries: a folder for each, and in it a module or a package for each of its subpackages.

They stand above the transforms, as solvers and derivative rules are written with those. Each part is imported
when tracing first meets a function or an object of its subpackage, so it may import that subpackage.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from pkgutil import iter_modules, walk_packages

from ..base import forks
from ..tracing.core import boundaries, registry

_WHOLE = ("pandas",)  # these have no subpackages that users see


@cache
def _parts(library: str) -> frozenset[str]:
    return frozenset(part.name for part in iter_modules([f"{__path__[0]}/{library}"]))


@cache
def load(module: str) -> None:
    """Register what we have for a module such as "scipy.stats._continuous_distns"."""
    library, part, *_ = f"{module}.".split(".")
    if library in _WHOLE or (library in _parts("") and part in _parts(library)):
        with forks.lock, boundaries.untraced():
            package = import_module(f"{__name__}.{library}" + f".{part}" * (library not in _WHOLE))
            for inner in walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
                import_module(inner.name)


def load_all() -> None:
    for library in sorted(_parts("")):
        for part in sorted(_parts(library)):
            load(f"{library}.{part}")


registry.LOADERS.append(load)
