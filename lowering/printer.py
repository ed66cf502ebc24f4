"""The loop IR as text. Axes and temporaries are numbered in order of appearance."""

from __future__ import annotations

from collections.abc import Iterator

from ..base.types import Type
from .loops import STATUS, Apply, Axis, Body, Buffer, Expr, For, Index, Literal, Load, Parallel, Store


def format_loops(body: Body) -> str:
    axes: dict[Axis, int] = {}
    temporaries: dict[Buffer, int] = {}

    def name(buffer: Buffer) -> str:
        return (
            f"t{temporaries.setdefault(buffer, len(temporaries))}"
            if buffer.slot is None
            else f"b{buffer.slot}"
        )

    def index(of: Index) -> str:
        terms = [text(term) if step == 1 else f"{step}*{text(term)}" for term, step in of.terms]
        return "+".join(terms + [str(of.offset)] * bool(of.offset or not terms)).replace("+-", "-")

    def text(expr: Axis | Expr) -> str:
        if isinstance(expr, Axis):
            return f"i{axes.setdefault(expr, len(axes))}"
        if isinstance(expr, Load):
            return name(expr.buffer) + (f"[{', '.join(map(index, expr.at))}]" if expr.at else "")
        if isinstance(expr, Apply):
            return f"{expr.op}({', '.join(map(text, expr.operands))})"
        return str(expr.number) if isinstance(expr, Literal) else index(expr.of)

    def lines(steps: Body, indent: str) -> Iterator[str]:
        for step in steps:
            words = [] if isinstance(step, Store) else [type(step).__name__.lower()]
            if isinstance(step, For | Parallel):
                words.append(text(step.axis) + ("" if step.inputs else f" < {step.axis.extent}"))
            if isinstance(step, For):
                words += [f"lanes {text(step.lane)} < {step.width}"] if step.lane else []
                words += [f"in chunk {text(step.chunk)} of {step.chunk_size}"] if step.chunk else []
            if outputs := [text(place) for place in step.outputs if place.buffer is not STATUS]:
                words += [", ".join(outputs), f"{step.combine or ''}="]
            yield indent + " ".join([*words, ", ".join(map(text, step.inputs))]).rstrip()
            for position, inner in enumerate(step.bodies):
                yield from [f"{indent}else"] * position
                yield from lines(inner, indent + "  ")

    steps = list(lines(body, ""))
    arrays = [f"{name(buffer)}: {Type(buffer.dtype, buffer.shape)}" for buffer in temporaries if buffer.shape]
    return "\n".join([", ".join(arrays)] * bool(arrays) + steps) + "\n"
