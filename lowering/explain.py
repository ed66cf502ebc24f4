"""A summary of the finished loops for users: what runs, from which lines, and how."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..base.errors import NOWHERE
from ..ir.ops import Callback
from ..ir.program import Stmt
from .codegen.routines.draws import sampler_of
from .loops import Body, Branch, ExternalCall, For, Parallel, Product, Step, foreign_names, points, walk
from .schedule.cost import Costs
from .schedule.memory import Memory, plan_memory

_NEGLIGIBLE = 0.005  # of the estimated time of a loop's neighbours together


def explain_loops(body: Body, costs: Costs, threads: int) -> str:
    memory = plan_memory(body)
    kernels = list(_describe(body, memory, costs, threads, "")) or ["no loops: scalar code only"]
    if names := foreign_names(body):
        kernels.append(f"library routines, called without Python: {', '.join(names)}")
    total = f"temporaries: {memory.shared_bytes:,} bytes, and {memory.worker_bytes:,} for each thread"
    growing = f", and {memory.slots} whose size is found at run time" if memory.slots else ""
    return "\n".join([*kernels, total + growing])


def _describe(body: Body, memory: Memory, costs: Costs, threads: int, indent: str) -> Iterator[str]:
    least, omitted = _NEGLIGIBLE * sum(map(costs.duration, body)), 0
    for step in body:
        if isinstance(step, Branch) or (isinstance(step, For) and not step.independent):
            inner = [
                line for arm in step.bodies for line in _describe(arm, memory, costs, threads, indent + "  ")
            ]
            if isinstance(step, For):
                length = "a run-time number of" if step.inputs else f"{step.axis.extent:,}"
                yield f"{indent}sequential loop of {length} trips  [{_lines([step])}]"
            elif inner:
                yield f"{indent}branch  [{_lines([step])}]"
            yield from inner
        elif isinstance(step, ExternalCall) and step.rare:
            yield f"{indent}second run that leaves out discarded entries, if a derivative is not finite"
        elif step.bodies or isinstance(step, Product | ExternalCall):
            calls_back = any(
                isinstance(s, ExternalCall) and isinstance(s.callee, Stmt) for s, _ in walk([step])
            )
            if costs.duration(step) < least and not calls_back:
                omitted += 1
            else:
                yield indent + _kernel(step, memory, threads)
    if omitted:
        yield f"{indent}and {omitted} short loop{'s' * (omitted > 1)}"


def _kernel(kernel: Step, memory: Memory, threads: int) -> str:
    steps = list(walk([kernel]))
    largest = max(([s.axis for s in (*path, step) if isinstance(s, For)] for step, path in steps), key=points)
    facts = (
        ["loop over " + " x ".join("?" if x.counts else f"{x.extent:,}" for x in largest)] if largest else []
    )
    for step, _ in steps:
        if isinstance(step, Product):
            sides = ("?" if x[0].counts else str(points(x)) for x in (step.rows, step.summed, step.columns))
            facts.append(f"matrix product {' x '.join(sides)}")
        elif isinstance(step, ExternalCall):
            op = step.callee.op if isinstance(step.callee, Stmt) else None
            what = f"Python callback {op.name}".strip() if isinstance(op, Callback) else "library routine"
            is_native = isinstance(op, Callback) and sampler_of(op)
            facts.append(what.replace("Python callback", "library routine") if is_native else what)
    if largest:
        facts.append(f"vector width {max(step.width for step, _ in steps if isinstance(step, For))}")
    used = min(threads, max((step.axis.extent for step, _ in steps if isinstance(step, Parallel)), default=1))
    stored = {place.buffer for step, _ in steps for place in step.outputs if place.buffer in memory.arena}
    facts += [f"{used} thread{'s' * (used > 1)}", f"{sum(b.nbytes for b in stored):,} temporary bytes"]
    return f"{', '.join(dict.fromkeys(facts))}  [{_lines(step for step, _ in steps)}]"


def _lines(steps: Iterable[Step]) -> str:
    files: defaultdict[str, set[int]] = defaultdict(set)
    for at in (at for step in steps for at in step.sources if at != NOWHERE):
        files[os.path.basename(at.file)].add(at.line)
    return "; ".join(f"{file}:{','.join(map(str, sorted(lines)))}" for file, lines in files.items())
