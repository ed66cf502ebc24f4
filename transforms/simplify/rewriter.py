"""A builder that remembers what it built: it reuses equal statements and hoists them out of loops.

Note [Overwritten values]
A Write is in place only at the last use of its base. A rewrite that looks through `row = a[i]` and reads
`a` again after `a` was written would turn that O(1) update into a copy. So once a value has been written
to, carried into a loop or yielded by a branch, `view` no longer reveals it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...base.types import is_static
from ...ir.builder import Builder
from ...ir.elementwise import Elementwise
from ...ir.ops import Callback, Read, Reshape, Write
from ...ir.program import Block, Const, Op, Stmt, Value, Var, type_of
from ...ir.window import Window, along
from .ranges import Ranges

SMALL = 1024  # the most entries of a constant that folding makes


class Subarray(NamedTuple):
    base: Value
    window: Window
    indices: tuple[Value, ...]


class _Level(NamedTuple):
    stmts: list[Stmt]
    keys: list[Hashable]
    is_loop: bool


def _starts_an_array(op: Op, operands: Sequence[Value]) -> bool:
    """Two concatenations that begin with the same short piece would each have to copy all of a shared one."""
    is_first = isinstance(op, Write) and isinstance(operands[0], Const)
    return is_first and operands[0].type.size > max(SMALL, 8 * operands[1].type.size)


class Rewriter(Builder):
    final = False  # whether the result will never be differentiated

    def __init__(self) -> None:
        super().__init__()
        self.ranges = Ranges()
        self.sources: dict[Value, Stmt] = {}
        self.overwritten: set[Value] = set()
        self.depths: dict[Value, int] = {}
        self._scopes: list[_Level] = []
        self._available: dict[Hashable, Stmt] = {}
        self._constants: dict[object, Const] = {}

    @contextmanager
    def scope(self, params: Sequence[Var] = (), is_loop: bool = False) -> Iterator[list[Stmt]]:
        self.depths.update(dict.fromkeys(params, len(self._scopes)))
        self._scopes.append(_Level([], [], is_loop))
        yield self._scopes[-1].stmts
        for key in self._scopes.pop().keys:
            self._available.pop(key, None)

    def is_visible(self, value: Value) -> bool:
        """Whether a value from a scope that has just closed was in fact defined outside it."""
        return self.depths.get(value, 0) < len(self._scopes)

    def interned(self, value: Value) -> Value:
        """Equal small constants become one object, so that identity compares them."""
        if isinstance(value, Const) and value.data.size <= SMALL:
            return self._constants.setdefault((type(value), value.type, value.data.tobytes()), value)
        return value

    def made_by(self, name: str, value: Value) -> tuple[Value, ...]:
        """The operands if this primitive made the value, else nothing."""
        stmt = self.sources.get(value)
        return stmt.operands if stmt and isinstance(stmt.op, Elementwise) and stmt.op.name == name else ()

    def view(self, value: Value) -> Subarray | None:
        """What the value is a Read of. See Note [Overwritten values]."""
        stmt = self.sources.get(value)
        if not (stmt and isinstance(stmt.op, Read)) or stmt.operands[0] in self.overwritten:
            return None
        if stmt.operands[0].type.is_growing and stmt.op.window.coordinates[0].steps:
            return None  # each later read would have to test that its rows exist
        return Subarray(stmt.operands[0], stmt.op.window, stmt.operands[1:])

    def existing(self, op: Op, *operands: Value) -> Stmt | None:
        stmt = self._available.get((op, operands))
        # The user's arithmetic must not inherit the liberties of derived code.
        return stmt if stmt and (self.derived or not stmt.derived) else None

    def stays_inside(self, op: Op, operands: Sequence[Value]) -> bool:
        """Whether the op touches only entries that exist, whatever guards it."""
        if not isinstance(op, Read | Write):
            return not isinstance(op, Reshape) or is_static(op.shape + operands[0].type.shape)
        window, indices = op.window, iter(operands[len(operands) - op.window.index_count :])
        for coordinate, extent in zip(window.coordinates, operands[0].type.shape):
            if not window.is_static(coordinate, extent):
                if not any(coordinate == along(k) for k, n in enumerate(window.shape) if n == extent):
                    return False
            elif coordinate.indexed:
                (low, high), (first, last) = window.reach(coordinate), self.ranges.interval(next(indices))
                if low + first < 0 or high + last >= extent:
                    return False
        return True

    def place(self, op: Op, operands: tuple[Value, ...], regions: Sequence[Block] = ()) -> tuple[Value, ...]:
        """Append a statement as it is, in the outermost scope that may hold it."""
        results = tuple(map(Var, op.infer([*map(type_of, operands)], regions)))
        stmt = Stmt(op, operands, results, tuple(regions), self.at, self.derived)
        grows = any(result.type.is_growing for result in results)
        depth = len(self._scopes) - 1
        if self._scopes[depth].is_loop and not (regions or grows or op.has_effect):
            needed = max((self.depths.get(var, 0) for var in stmt.reads), default=0)
            if depth > needed and self.stays_inside(op, operands):
                while depth > needed and self._scopes[depth].is_loop:
                    depth -= 1
        self._scopes[depth].stmts.append(stmt)
        if not (regions or grows or isinstance(op, Callback) or _starts_an_array(op, operands)):
            self._available[op, operands] = stmt
            self._scopes[depth].keys.append((op, operands))
        if isinstance(op, Write):
            self.overwrite(operands[:1])
        for result in results:
            self.sources[result], self.depths[result] = stmt, depth
        self.ranges.learn(op, operands, results)
        return results

    def overwrite(self, values: Sequence[Value]) -> None:
        self.overwritten.update(value for value in values if isinstance(value, Var))
