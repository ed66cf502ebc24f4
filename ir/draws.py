"""A use of one of NumPy's random generators.

Note [Draws]
A draw is an effect whose Python function calls the generator's own method, so it is exact whatever the method
and raises NumPy's own errors. It may also name a *sampler*: C code that gives the same numbers. Native code
runs that instead if the parameters are plainly valid and the generator's lock is free, and otherwise calls
back. So it never waits for the lock, and holds it only around C code that needs no GIL.

A generator that differs from call to call is given by its *handle*, which is the address of the object.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .ops import Effect


class Sampler(NamedTuple):
    name: str  # of one of NumPy's C functions, or of those in `lowering.codegen.routines.draws`
    arity: int  # its parameters are each a scalar or of the result's shape
    cls: type  # Generator or RandomState
    generator: Any  # None if the handle says which


@dataclass(frozen=True)
class Draw(Effect):
    """With a sampler, the operands begin with (handle, is valid, *its parameters)."""

    sampler: Sampler | None = None

    def __str__(self) -> str:
        return self.name
