"""The Fourier transform is linear, and its transpose is the transform in the other direction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....ir.builder import Builder
from ....ir.fourier import Fourier
from ....ir.program import Value
from ....ir.terms import Term, where
from .matrices import emit, position
from .rule import Rule, Seeds


def _push(b: Builder, op: Fourier, x: Sequence[Value], y: Sequence[Value], d: Seeds, _: object) -> Seeds:
    return b.emit(op, *filter(None, d))


def _pull(b: Builder, op: Fourier, x: Sequence[Value], y: Sequence[Value], d: Seeds, _: object) -> Seeds:
    def weighted(half: Term, factor: float) -> Term:
        """Each frequency but the first and the Nyquist stands for two."""
        k = position(half, op.axis - 3)
        return half * where((k > 0) & (2 * k < (op.real_size or 0)), half.full(factor), 1)

    adjoint = Term(b, next(filter(None, d)))
    (back,) = emit(replace(op, inverse=not op.inverse), weighted(adjoint, 0.5) if op.takes_reals else adjoint)
    return [(weighted(back, 2) if op.real_size and op.inverse else back).value]


RULE = Rule(_push, _pull)
