"""Specialising on the contents of arguments, when a function cannot be traced otherwise.

Note [Last resort]
One compilation should serve all contents, so a trace first takes each array argument for unknown, and only
notes where it would have liked a value. If the trace fails, it is made again with the arguments behind the
most likely of those values as constants, and so on until it succeeds or nothing is left to try.

Grad, Vmap and the like give what they vary a parameter of its own, which follows from no argument. So a value
that is differentiated or mapped never leads here, and could not become a constant if its argument did.

Floats seldom repeat. To fix them when nothing else is left to vary would be to run the function as Python for
each new input, so the refusal stands then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from ..base.errors import ErrorCode, InLibrary, Location, TransformError
from ..base.forms import Kind, Leaf
from ..ir.program import Value, Var
from .core.decisions import Specialise
from .core.trace import Trace, Wish

T = TypeVar("T")
_CURABLE = (
    ErrorCode.CONTROL_FLOW, ErrorCode.DYNAMIC_SHAPE, ErrorCode.LIMIT_EXCEEDED, ErrorCode.NOT_SPECIALIZABLE,
    ErrorCode.SIDE_EFFECT, ErrorCode.UNSUPPORTED_OP, ErrorCode.UNSUPPORTED_TYPE,
)  # fmt: skip
_UNKNOWABLE = -1  # as a set of leaves it has every bit, so a union keeps it


def with_contents(
    attempt: Callable[[list[Specialise], list[Trace]], T], forms: Sequence[Leaf], data: Sequence[int]
) -> T:
    """What `attempt` gives with the fewest of the leaves in `data` fixed. It lists its last trace."""
    fixed: list[Specialise] = []
    guesses: list[list[Specialise]] = []  # those that were not wanted by the very line that failed
    while True:
        traces: list[Trace] = []
        try:
            result = attempt(fixed, traces)
            break
        except TransformError as error:
            taken = {decision.leaf for decision in fixed}
            wishes = _wishes(traces[-1], error.location) if error.code in _CURABLE else ()
            left = ((site, leaves - taken) for site, leaves in wishes if leaves.issubset(data))
            site, new = next(((at, new) for at, new in left if _may_fix(forms, taken, new)), (None, set()))
            if not new:
                raise
            made = [Specialise(error.location, k, error.message) for k in sorted(new)]
            fixed, guesses = fixed + made, [*guesses, made if site != error.location else []]
    for guess in filter(None, guesses[:-1]):
        fewer = [decision for decision in fixed if decision not in guess]
        with suppress(TransformError):
            result, fixed = attempt(fewer, []), fewer
    return result


def _may_fix(forms: Sequence[Leaf], taken: set[int], new: set[int]) -> bool:
    """Whether the program would still be more than a table of answers. See Note [Last resort]."""
    rest = (leaf for k, leaf in enumerate(forms) if k not in taken and k not in new)
    has_data = any(leaf.kind is Kind.ARRAY or leaf.type.is_inexact for leaf in rest)
    return bool(new) and (has_data or not any(forms[k].type.is_inexact for k in new))


def _wishes(trace: Trace, failed_at: Location) -> Iterator[tuple[Location, set[int]]]:
    """The leaves behind each value that a failed trace wanted, the likeliest cause of its failure first."""
    sources: dict[Value, int] = {
        param: 0 if param in trace.numbers and not param.type.is_inexact else 1 << k  # ints are had on demand
        for k, param in enumerate(trace.params)
    }

    def behind(values: Sequence[Value]) -> int:
        found = 0
        for x in values:
            found |= sources.get(x, _UNKNOWABLE) if type(x) is Var else 0
        return found

    for result, stmt in trace.definitions.items():
        sources[result] = behind(stmt.reads)
    lengths = [Wish([n], trace.definitions[n].at, False) for n in trace.lengths if n in trace.definitions]
    wishes = [*trace.wishes[::-1], *lengths[::-1]]
    for wish in sorted(wishes, key=lambda wish: (_users(wish.site) != failed_at, not wish.is_direct)):
        if (bits := behind(wish.values)) > 0:
            yield _users(wish.site), {k for k in range(bits.bit_length()) if bits >> k & 1}


def _users(site: Location) -> Location:
    return site.caller if isinstance(site, InLibrary) else site
