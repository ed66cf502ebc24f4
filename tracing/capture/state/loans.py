"""Arrays whose memory a library's object shares, as a sparse matrix shares that of the array it was made of.

The library has a plain array, and the user's code a traced one that began with the same contents. Around each
call on such an object, what either side has written is copied to the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....base.errors import ErrorCode
from ....base.forms import Kind
from ....base.types import Array
from ....ir.program import Const
from ...core.storage import Layout, Stale, written
from ...core.trace import Scope, current, here, refusal
from ...core.traced import TracedArray, is_plain_array, substitute, wrap
from ...policy.objects import is_sealed, memory_of
from ...policy.sealed import SealedState
from .outside import Outside


@dataclass
class _Loan:
    traced: TracedArray
    plain: Array
    agreed: bytes  # what both held when they were last made equal

    def push(self) -> None:
        known = self.traced.known()
        if known is None:
            message = "a library's object shares the memory of an array that traced values were written to"
            raise refusal(ErrorCode.UNSUPPORTED_OP, message, "write to a .copy() of the array")
        if known.tobytes() != self.plain.tobytes():
            self.plain[...], self.agreed = known, known.tobytes()

    def pull(self) -> None:
        if self.is_current and self.plain.tobytes() != self.agreed:
            cell, self.agreed = self.traced.cell, self.plain.tobytes()
            cell.assign(written(cell.value, self.traced.path, Const.of(self.plain)))

    @property
    def is_current(self) -> bool:
        """False after a write to another view of the memory. See Note [Twins]."""
        return not isinstance(self.traced.cell.contents, Stale)


def memory_in(values: Any) -> set[int]:
    """The memory that objects among these values hold, apart from arrays that tracing stands in for."""
    found: set[int] = set()

    def visit(x: Any) -> Any:
        if is_sealed(x):
            found.update(map(memory_of, SealedState(x, data=False).memory))
        elif type(x) is np.ndarray and not is_plain_array(x):
            items = x.flat if x.dtype == object else ()
            found.update(map(memory_of, [x, *(item for item in items if type(item) is np.ndarray)]))
        return x

    substitute(values, visit)
    return found


class Loans:
    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._by_memory: dict[int, list[_Loan]] = {}
        self._scopes: dict[int, tuple[Scope, Any]] = {}  # by memory, with an array that keeps it alive

    def predate(self, arrays: Iterable[Any]) -> None:
        """These exist before a region opens. It must see a write to one, even if it is first lent there."""
        for x in arrays:
            if (known := self._scopes.get(memory_of(x))) is None or not known[0].open:
                self._scopes[memory_of(x)] = current().scope, x

    def adopt(self, result: Any, holders: Any = ()) -> Any:
        """The result of a call on these objects, with arrays that accept traced writes for its plain ones."""
        pairs: list[tuple[TracedArray, Array]] = []

        def traced(x: Any) -> Any:
            if not is_plain_array(x) or x in self._outside:
                return x
            for loan in self._by_memory.get(memory_of(x), ()):
                if loan.is_current and loan.plain.__array_interface__ == x.__array_interface__:
                    return loan.traced
            array = wrap(Const.of(x), Kind.ARRAY)
            array.cell.layout, array.read_only = Layout.of(x), not x.flags.writeable
            pairs.append((array, x))
            return array

        adopted = substitute(result, traced)
        self.note(pairs, (holders, adopted))
        return adopted

    def note(self, pairs: Iterable[tuple[TracedArray, Array]], holders: Any) -> None:
        """After a call that took or gave these arrays, and these objects, any of which may have kept one."""
        held = None
        for traced, plain in pairs:
            if (memory := memory_of(plain)) in self._outside.memory:
                traced.cell.outside = True
            elif memory in (held := memory_in(holders) if held is None else held):
                loans = self._by_memory.setdefault(memory, [])
                if memory in self._scopes and self._scopes[memory][0].open:
                    traced.scope = traced.cell.scope = self._scopes[memory][0]
                if twins := [loan.traced.cell for loan in loans if np.may_share_memory(loan.plain, plain)]:
                    traced.cell.entangle(twins, here())
                loans.append(_Loan(traced, plain, plain.tobytes()))

    @contextmanager
    def shared_with(self, holders: Any) -> Iterator[None]:
        memories = memory_in(holders) if self._by_memory else ()
        every = [loan for memory in memories for loan in self._by_memory.get(memory, ())]
        loans = [loan for loan in every if loan.is_current]
        for loan in every:
            if loan.is_current:
                loan.push()
            elif not any(other.traced.cell in loan.traced.cell.twins for other in loans):
                loan.traced.read()  # which refuses: the write went to a joined array, which is not lent
        yield
        for loan in loans:
            loan.pull()
