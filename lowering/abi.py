"""The calling convention between generated kernels and the runtime.

    void @kernel(ptr context, ptr buffers)

`buffers` is an array of data pointers: the parameters, the results, then the constants. Each is C
contiguous and aligned to its element. Results overlap nothing, and the rest are only read. But a result that
is `in_place` is left in its parameter, and its own pointer is not used. See Note [Committing].

Run-time lengths are further parameters and results, and the Length in a kernel's type is the number of such
a buffer. For a result with a length that the kernel finds, the caller passes an empty slot (see below) in
place of data, and frees what is in it afterwards.

The context holds the words named below. Its arena, aligned to ALIGNMENT, has `shared_bytes` and then
`worker_bytes` for each of THREADS workers; the calling thread is worker 0. Each worker's part starts
with `growing` slots of two words, (data, capacity in bytes). The runtime fills them in, and owns their
memory. Other kernels use the same memory between calls, so all the rest starts as rubbish.

The runtime provides these. The last three set STATUS and return nonzero when the kernel must return.

    void @gf_parallel(ptr context, ptr task, ptr frame, i64 chunks)
        Runs `void task(ptr context, ptr frame, i64 chunk, i64 worker)` for every chunk, and may skip
        the rest once STATUS is set. Tasks never start parallel work and never call back.
    i64 @gf_grow(ptr context, ptr slot, i64 bytes)
        Makes the slot hold at least that many bytes, keeping its contents, in amortised constant time per
        byte. Callable from any worker.
    i64 @gf_poll(ptr context, i64 worker)
        Called every few milliseconds of a long loop, so that Ctrl-C can stop it.
    i64 @gf_callback(ptr context, i64 number, ptr buffers)
        Runs `callbacks[number]` on the data pointers of its operands and then its results.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..base.types import Array, Length, Type
from ..ir.ops import Callback, Check, Rerun
from ..ir.program import Block, Stmt, lengths_of
from .target import Target

ALIGNMENT = 64
SLOT_BYTES = 16

# Byte offsets in the context. The runtime may keep words of its own from CONTEXT_BYTES on.
STATUS = 0  # i64, 0 on entry; set once, by compare-and-swap. A positive n means `checks[n - 1]` failed.
ARENA = 8  # ptr
THREADS = 16  # i64; 1 for a kernel that is not `parallel`
DETAILS = 24  # a word for each detail of the failed check, holding the value in its first bytes
CONTEXT_BYTES = DETAILS + 8 * Check.MAX_DETAILS

# The other values of STATUS.
RAISED = -1  # a Python exception is set on the calling thread
OUT_OF_MEMORY = -2


def aligned(nbytes: int) -> int:
    """Rounded up to a multiple of ALIGNMENT."""
    return nbytes + -nbytes % ALIGNMENT


def as_callback(stmt: Stmt) -> Stmt:
    """What native code calls for a Rerun or a Callback."""
    if not isinstance(op := stmt.op, Rerun):
        return stmt
    types = tuple(y.type for y in stmt.results)
    return replace(stmt, op=Callback(op.run, types), operands=stmt.operands[1 + op.count :])


def with_lengths(function: Block) -> Block:
    """The function, with the lengths of its parameters and results among them."""
    given, found = lengths_of(function.params), function.found_lengths
    return replace(function, params=(*function.params, *given), results=(*function.results, *found))


def buffer_types(function: Block) -> tuple[tuple[Type, ...], tuple[Type, ...]]:
    """Of the kernel's parameters and of its results."""
    whole = with_lengths(function)
    values, count = whole.params + whole.results, len(whole.params)
    added = [*range(len(function.params), count), *range(count + len(function.results), len(values))]
    numbers = {values[k]: k for k in added}

    def extent(n: int | Length) -> int | Length:
        if not isinstance(n, Length):
            return n
        return Length(numbers[n.value], n.most) if n.value in numbers else int(n.value)

    types = tuple(Type(x.type.dtype, tuple(map(extent, x.type.shape))) for x in values)
    return types[:count], types[count:]


@dataclass(frozen=True, eq=False)
class Kernel:
    """A lowered function: LLVM text that defines @kernel, and what running it takes."""

    llvm: str
    target: Target
    params: tuple[Type, ...]
    results: tuple[Type, ...]
    constants: tuple[Array, ...]
    imports: dict[str, int]  # addresses of symbols beyond the runtime's own and the C library's
    shared_bytes: int  # this and the next are multiples of ALIGNMENT
    worker_bytes: int
    growing: int
    checks: tuple[Stmt, ...]
    callbacks: tuple[Stmt, ...]
    parallel: bool  # calls gf_parallel
    long: bool  # may run long enough for releasing the GIL to pay
    shared: dict[str, str] = field(default_factory=dict)  # more symbols, each with LLVM text that defines it
    in_place: Mapping[int, int] = field(default_factory=dict)  # for some results, the parameter
    found_lengths: int = 0  # how many of the results, at their end, are lengths

    def takes_slot(self, result: Type) -> bool:
        return any(isinstance(n, Length) and n.value >= len(self.params) for n in result.shape)
