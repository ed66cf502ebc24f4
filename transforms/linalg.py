"""The derivative rules of the linear algebra ops. See `rules` for their form."""

from __future__ import annotations

from ..ir.program import Op
from .rules import Rule

RULES: dict[type[Op], Rule] = {}
