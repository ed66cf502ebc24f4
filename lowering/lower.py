"""The lowering pipeline: a function in SSA goes in, and a Kernel comes out."""

from __future__ import annotations

from ..ir.program import Block
from ..ir.types import Array
from .abi import Kernel
from .accumulators import privatise
from .cost import Costs
from .emit import emit_kernel
from .layout import add_lanes, choose_layouts
from .loops import Body
from .nests import to_loops
from .reuse import write_in_place
from .scopes import mark_independent, shrink
from .sections import cut_into_sections
from .target import Target, host
from .threads import parallelise
from .vectorise import vectorise


def schedule(function: Block, costs: Costs) -> tuple[Body, tuple[Array, ...]]:
    """The finished loop IR, and the constant arrays that it reads."""
    body, constants = to_loops(function, costs.target)
    body = choose_layouts(vectorise(mark_independent(write_in_place(shrink(body))), costs))
    return add_lanes(privatise(parallelise(body, costs))), constants


def lower(function: Block, target: Target | None = None) -> Kernel:
    costs = Costs(target or host())
    body, constants = schedule(function, costs)
    return emit_kernel(function, cut_into_sections(body), constants, costs)
