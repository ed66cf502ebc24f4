"""The lowering pipeline: a function in SSA goes in, and a Kernel comes out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from ..base.types import Array
from ..ir.program import Block
from .abi import Kernel
from .codegen.emit import emit_kernel
from .codegen.routines.choose import routine_for
from .loops import Body, commits, foreign_names, may_fail
from .nests.statements import to_loops
from .schedule.accumulators import privatise
from .schedule.allocation import allocate
from .schedule.copies import without_copies
from .schedule.cost import Costs
from .schedule.forwarding import forward_stores
from .schedule.layout import add_lanes, choose_layouts
from .schedule.lifetimes import mark_independent, shrink
from .schedule.repeats import outline_repeats
from .schedule.reuse import write_in_place
from .schedule.sections import cut_into_sections
from .schedule.threads import parallelise
from .schedule.turns import take_turns
from .schedule.vectorise import vectorise
from .target import Target, host


def schedule(
    function: Block, costs: Costs, in_place: Mapping[int, int] | None = None
) -> tuple[Body, tuple[Array, ...]]:
    """The finished loop IR, and the constant arrays that it reads. It may decline to work `in_place`."""
    body, constants = to_loops(function, partial(routine_for, target=costs.target), in_place)
    body = without_copies(mark_independent(write_in_place(shrink(body))))
    body = choose_layouts(vectorise(forward_stores(body), costs))
    body = allocate(add_lanes(privatise(outline_repeats(take_turns(parallelise(body, costs)), costs))))
    writes = list(dropwhile(lambda step: not commits(step), body)) if in_place else []
    # What a library's loop raises comes only at the end: see Note [Foreign loops].
    if in_place and (not writes or any(map(may_fail, writes)) or foreign_names(body)):
        return schedule(function, costs)
    return body, constants


def lower(function: Block, target: Target | None = None, in_place: Mapping[int, int] | None = None) -> Kernel:
    costs = Costs(target or host())
    body, constants = schedule(function, costs, in_place)
    kernel = emit_kernel(function, cut_into_sections(body), constants, costs)
    return replace(kernel, in_place=in_place) if in_place and any(map(commits, body)) else kernel
