"""The times at which SciPy's implicit methods step, for a result that shows them."""

from __future__ import annotations

from typing import Any


def steps_of_scipy(*args: Any) -> Any:
    raise NotImplementedError
