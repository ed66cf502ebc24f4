"""Libraries that only one feature needs."""

from __future__ import annotations

from importlib.util import find_spec


def require_extra(module: str, feature: str, package: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(f'{feature} needs {module}: pip install "{package}"', name=module)
