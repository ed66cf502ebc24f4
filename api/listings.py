"""What `Jit` shows of a compilation: its LLVM, its machine code, and why its loops run as they do."""

from __future__ import annotations

from .backend import prepared
from .lowering.explain import explain_loops
from .lowering.loops import commits
from .lowering.lower import lower, schedule
from .lowering.reasons import copies_an_argument
from .lowering.schedule.cost import Costs
from .lowering.target import host
from .runtime import settings
from .runtime.link.compiler import listing
from .transformed import Specialisation
from .transforms.committing import is_large


def code(specialisation: Specialisation, as_assembly: bool) -> str:
    function, in_place = prepared(specialisation)
    return listing(lower(function, in_place=in_place).llvm, host(), as_assembly)


def explain(specialisation: Specialisation) -> str:
    (function, in_place), costs = prepared(specialisation), Costs(host())
    body = schedule(function, costs, in_place)[0]
    has_large = any(is_large(function.params[k]) for k in specialisation.interface.written)
    is_copied = has_large and (not any(map(commits, body)) or copies_an_argument(body))
    why = "\ncopies the arguments that it writes to, so that an error or Ctrl-C would leave them unchanged"
    return explain_loops(body, costs, settings.num_threads()) + why * is_copied
