"""IR as text. Variables are numbered in order of appearance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..base.types import Type
from .program import Block, Const, Value, Var
from .renaming import value_of_extent

_LONGEST_LITERAL = 8


def format_function(function: Block) -> str:
    numbers: dict[Var, int] = {}

    def use(value: Value) -> str:
        if not isinstance(value, Const):
            return f"%{numbers.setdefault(value, len(numbers))}"
        if value.is_uniform:
            return str(value.data)
        return str(value.data.tolist()) if value.data.size <= _LONGEST_LITERAL else f"<{value.type}>"

    def declare(variables: Sequence[Var]) -> str:
        return ", ".join(f"{use(var)}: {named(var.type)}" for var in variables)

    def named(type: Type) -> Type:
        return Type(
            type.dtype, tuple(n if isinstance(n, int) else use(value_of_extent(n)) for n in type.shape)
        )

    def lines(block: Block, head: str, tail: str, indent: str) -> Iterator[str]:
        yield f"{indent}{head}({declare(block.params)}):"
        for stmt in block.stmts:
            assigned = f"{declare(stmt.results)} = " if stmt.results else ""
            yield f"{indent}  {assigned}{stmt.op} {', '.join(map(use, stmt.operands))}".rstrip()
            for region in stmt.regions:
                yield from lines(region, "region", "yield", indent + "    ")
        yield f"{indent}  {tail} {', '.join(map(use, block.results))}".rstrip()

    return "\n".join(lines(function, "func", "return", "")) + "\n"
