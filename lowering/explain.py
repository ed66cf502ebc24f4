"""A summary of the finished loops for users: what runs, from which lines, and how."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ..base.errors import NOWHERE
from ..ir.ops import Callback
from ..ir.program import Stmt
from .codegen.routines.draws import sampler_of
from .entries import Axis
from .loops import (
    Body,
    Branch,
    ExternalCall,
    Fold,
    For,
    Parallel,
    Product,
    Repeat,
    Step,
    commits,
    foreign_names,
    points,
    walk,
)
from .reasons import handing_on, why_one_thread, why_scalar, why_sequential
from .schedule.cost import Costs
from .schedule.lifetimes import local_buffers
from .schedule.memory import plan_memory
from .schedule.threads import is_worth_threads

_NEGLIGIBLE = 0.005  # of the estimated time of a loop's neighbours together
_MOST_ALIKE = 2  # equal lines; an unrolled loop would give hundreds


def explain_loops(body: Body, costs: Costs, threads: int) -> str:
    report = _Report(body, costs, threads)
    kernels = list(report.describe(body, "", frozenset())) or ["no loops: scalar code only"]
    memory = report.memory
    if names := foreign_names(body):
        kernels.append(f"library routines, called without Python: {', '.join(names)}")
    total = f"temporaries: {memory.shared_bytes:,} bytes, and {memory.worker_bytes:,} for each thread"
    growing = f", and {memory.slots} whose size is found at run time" if memory.slots else ""
    return "\n".join([*kernels, total + growing])


class _Report:
    def __init__(self, body: Body, costs: Costs, threads: int) -> None:
        self.memory, self.local = plan_memory(body), local_buffers(body)
        self.costs, self.threads = costs, threads

    def describe(self, body: Body, indent: str, outer: frozenset[Axis]) -> Iterator[str]:
        least, omitted = _NEGLIGIBLE * sum(map(self.costs.duration, body)), 0
        seen = Counter[str]()
        for step in body:
            if isinstance(step, Repeat):
                yield from self.describe(step.bodies[0], indent, outer)
            elif isinstance(step.bodies[0][0] if isinstance(step, Parallel) else step, Fold):
                continue  # it belongs to the loop before
            elif isinstance(step, For) and not step.independent:
                length = "a run-time number of" if step.inputs else f"{step.axis.extent:,}"
                writes = handing_on(step, outer, self.local[step.axis])
                why = why_sequential(step, writes, _lines(writes))
                yield f"{indent}sequential loop of {length} trips, as {why}  [{_lines([step])}]"
                yield from self.describe(step.body, indent + "  ", outer | {step.axis})
            elif isinstance(step, Branch) and any(
                isinstance(s, ExternalCall) and s.rare for s in step.bodies[0]
            ):
                yield f"{indent}second run, only if a derivative is not finite: an unused NaN may be why"
            elif isinstance(step, Branch):
                inner = [line for arm in step.bodies for line in self.describe(arm, indent + "  ", outer)]
                yield from [f"{indent}branch  [{_lines([step])}]", *inner] if inner else ()
            elif step.bodies or isinstance(step, Product | ExternalCall):
                steps = (s for s, _ in walk([step]))
                calls_back = any(isinstance(s, ExternalCall) and isinstance(s.callee, Stmt) for s in steps)
                if self.costs.duration(step) < least and not calls_back:
                    omitted += 1
                    continue
                seen[text := self.kernel(step)] += 1
                if seen[text] <= _MOST_ALIKE:
                    yield indent + text
                    yield from (f"{indent}  {line}" for line in self.reasons(step))
        if repeated := sum(max(count - _MOST_ALIKE, 0) for count in seen.values()):
            yield f"{indent}and {repeated} more like the above"
        if omitted:
            yield f"{indent}and {omitted} short loop{'s' * (omitted > 1)}"

    def reasons(self, kernel: Step) -> Iterator[str]:
        if is_worth_threads(kernel, self.costs) and (why := why_scalar(kernel)):
            yield f"no vectors, as {why}"
        if self.threads > 1 and (why := why_one_thread(kernel, self.costs)):
            yield f"no threads, as {why}"

    def kernel(self, kernel: Step) -> str:
        steps = walk([kernel])
        largest = max(
            ([s.axis for s in (*path, step) if isinstance(s, For)] for step, path in steps), key=points
        )
        facts = (
            ["loop over " + " x ".join("?" if x.counts else f"{x.extent:,}" for x in largest)]
            if largest
            else []
        )
        for step, _ in steps:
            if isinstance(step, Product):
                sides = (
                    "?" if x[0].counts else str(points(x)) for x in (step.rows, step.summed, step.columns)
                )
                facts.append(f"matrix product {' x '.join(sides)}")
            elif isinstance(step, ExternalCall):
                op = step.callee.op if isinstance(step.callee, Stmt) else None
                what = f"Python callback {op.name}".strip() if isinstance(op, Callback) else "library routine"
                is_native = isinstance(op, Callback) and sampler_of(op)
                facts.append(what.replace("Python callback", "library routine") if is_native else what)
        if largest:
            facts.append(f"vector width {max(step.width for step, _ in steps if isinstance(step, For))}")
        used = min(self.threads, max((s.axis.extent for s, _ in steps if isinstance(s, Parallel)), default=1))
        stored = {
            place.buffer for step, _ in steps for place in step.outputs if place.buffer in self.memory.arena
        }
        facts += [f"{used} thread{'s' * (used > 1)}", f"{sum(b.nbytes for b in stored):,} temporary bytes"]
        facts += ["writes into an argument"] * commits(kernel)
        return f"{', '.join(dict.fromkeys(facts))}  [{_lines(step for step, _ in steps)}]"


def _lines(steps: Iterable[Step]) -> str:
    files: defaultdict[str, set[int]] = defaultdict(set)
    for at in (at for step in steps for at in step.sources if at != NOWHERE):
        files[os.path.basename(at.file)].add(at.line)
    return "; ".join(f"{file}:{','.join(map(str, sorted(lines)))}" for file, lines in files.items())
