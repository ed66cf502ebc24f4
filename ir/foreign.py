"""A library's ufunc as an elementwise op, which native code computes with the ufunc's own C loop.

Note [Foreign loops]
NumPy runs these loops without the GIL, so any thread may. But a loop that has a warning or an error to report
takes the GIL, sets it, and carries on. So a kernel that hands such a loop to workers releases the GIL,
however short it is, and an exception that is found set after a kernel, or before a callback, is raised. One
that was set on a worker is lost, and the entry is what the loop gives when errors are ignored.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base.types import Array, as_complex
from .elementwise import Elementwise, Primitive

_COST = 2500  # some 50 ns for each lane of a vector


def width(codes: str) -> int:
    """How many reals the values with these type codes take."""
    return len(codes) + codes.count("D")


@dataclass(frozen=True)
class Foreign(Elementwise):
    """One of the reals that a loop gives. All operands are float64: an integer is one, a complex number two.

    So the passes need know nothing of it, and the results of one call share it as `sin` and `cos` do.
    """

    ufunc: np.ufunc
    takes: str  # NumPy's type codes: "d", "D", or that of an integer
    gives: str
    part: int
    partials: tuple[Any, ...] = field(compare=False)  # as in `transforms.autodiff.rules.partials`
    addresses: Callable[[], tuple[int, int] | None] = field(compare=False)  # of the loop and its data

    @property
    def primitive(self) -> Primitive:
        return Primitive(self._evaluate, width(self.takes), "f", cost=_COST)

    def _evaluate(self, *reals: Array) -> Array:
        rest = iter(np.broadcast_arrays(*reals))
        operands = [
            as_complex(np.stack([next(rest), next(rest)], -1)) if code == "D" else next(rest).astype(code)
            for code in self.takes
        ]
        results = self.ufunc(*operands)
        results = results if len(self.gives) > 1 else [results]
        parts = [x for y, code in zip(results, self.gives) for x in (y.real, y.imag)[: width(code)]]
        return np.array(parts[self.part])

    def __str__(self) -> str:
        return self.name + f"[{self.part}]" * (width(self.gives) > 1)
