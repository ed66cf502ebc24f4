"""The functions that can be traced: NumPy's and Python's own. Importing a module registers its functions."""

import ast
from functools import cache
from importlib import import_module
from pkgutil import walk_packages

from ...base import forks


@cache
def load() -> None:
    """Put off until the first trace, so that importing gradfuse stays quick."""
    with forks.lock:
        for module in walk_packages(__path__, f"{__name__}."):
            import_module(module.name)
        # The standard library would import these in the middle of the first compile, outside the lock.
        import_module("atexit")
        import_module("tokenize")
        ast.unparse(ast.Pass())
