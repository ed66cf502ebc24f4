"""The former names of what has moved, by which released pickles still ask for it.

Python consults the finder only for a module that it cannot find, and a package's `__getattr__` only for a
name that it lacks, so nothing here costs time until such a pickle is loaded.
"""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import custom, tape

# For each module of release 7d1b9a2, those that now hold what it held.
_MODULES = {
    "checking": "debug.checking",
    "custom": "custom.opaque",
    "custom_rules": "custom.rules",
    "differentiated": "transformed.differentiating",
    "nans": "debug.nans",
    "nn.images": "nn.convolution",
    "tape": "tape.recording",
    "tape_bypasses": "tape.bypasses",
    "tape_steps": "tape.steps tape.pullbacks",
    "tracing.capture.snapshots": "tracing.capture.state.snapshots",
    **{f"ir.{name}": f"base.{name}" for name in ("errors", "forms", "types")},
    **{f"tracing.{x}": f"tracing.core.{x}" for x in ("boundaries", "operands", "trace", "traced", "trees")},
}
_RENAMED = {
    "custom._Opaque": "Opaque",
    "tape._Operands": "_TapedArguments",
    "tape_steps.Call": "CallStep",
    "tape_steps.Gather": "IndexStep",
    "tape_steps.Node": "TapeNode",
    "tape_steps.Plan": "PullbackPlan",
}


def _look_up(module: str, name: str) -> Any:
    """What a release had under this name in this module."""
    old = module.removeprefix("gradfuse.")
    for place in () if name.startswith("__") else _MODULES[old].split():
        members = vars(import_module(f"gradfuse.{place}"))
        if (new := _RENAMED.get(f"{old}.{name}", name)) in members:
            return members[new]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Finder:
    """Imports a module that is gone as an empty one, which looks its members up."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = name.startswith("gradfuse.") and name.removeprefix("gradfuse.") in _MODULES
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


sys.meta_path.append(_finder := _Finder())
for _package in (custom, tape):  # each was one module, and has kept its name
    _finder.exec_module(_package)
