"""Emits the steps that find memory at run time, for buffers whose size is not static."""

from __future__ import annotations

from collections.abc import Sequence

from ..entries import Buffer, count_of
from ..llvm import FALSE, Function, Val, constant, i64
from .access import Accessor

_GROWTH = 4096  # bytes by which a growing buffer is cleared ahead of its use


class Grower(Accessor):
    def leave_if(self, status: Val) -> None:
        with self.fn.when(self.fn.op("icmp ne", status, 0), rare=True):
            self.fn.leave()

    def allocate(self, buffer: Buffer) -> None:
        fn, slot = self.fn, self.slot(buffer)
        nbytes = _bytes(fn, buffer.dtype.itemsize, [self.value(count_of(n)) for n in buffer.shape])
        with fn.when(fn.op("icmp sgt", nbytes, fn.load("i64", fn.offset(slot, 8), 8)), rare=True):
            self.leave_if(fn.call("i64", "gf_grow", self.env.context, slot, nbytes))

    def cleared_rows(self, buffer: Buffer) -> Val:
        return self.fn.offset(self.slot(buffer), self.memory.slot_bytes)

    def reserve(self, buffer: Buffer, rows: Val) -> None:
        fn, counter = self.fn, self.cleared_rows(buffer)
        cleared = fn.load("i64", counter, 8)
        with fn.when(fn.op("icmp sgt", rows, cleared), rare=True):
            rows = fn.op("add", rows, _GROWTH // max(buffer.nbytes, 1))
            extend = fn.module.define(
                "extend", "i64", ["ptr", "ptr", "i64", "i64"], _extend, attributes="noinline"
            )
            sizes = (_bytes(fn, buffer.nbytes, [count]) for count in (cleared, rows))
            self.leave_if(fn.call("i64", extend, self.env.context, self.slot(buffer), *sizes))
            fn.store(rows, counter, 8)

    def refill(self, buffer: Buffer, sources: Sequence[Buffer]) -> None:
        fn = self.fn
        fn.store(i64(0), self.cleared_rows(buffer), 8)
        for source in sources:
            rows = fn.load("i64", self.cleared_rows(source), 8)
            self.reserve(buffer, rows)
            nbytes = fn.op("mul", rows, buffer.nbytes)
            fn.copy(self.base(buffer), self.base(source), nbytes)


def _bytes(fn: Function, itemsize: int, extents: Sequence[Val]) -> Val:
    """Their product. In floats it cannot wrap around, and is exact for any size that can be allocated."""
    total = constant("double", itemsize)
    for extent in extents:
        total = fn.op("fmul", total, fn.convert("sitofp", extent, "double"))
    return fn.convert("fptosi", fn.intrinsic("minnum", total, constant("double", 2.0**60)), "i64")


def _extend(fn: Function, context: Val, slot: Val, old: Val, new: Val) -> Val:
    """Lengthen a growing buffer from `old` to `new` bytes, with zeros."""
    with fn.when(fn.op("icmp sgt", new, fn.load("i64", fn.offset(slot, 8), 8))):
        status = fn.call("i64", "gf_grow", context, slot, new)
        with fn.when(fn.op("icmp ne", status, 0)):
            fn.leave(status)
    fresh = fn.offset(fn.load("ptr", slot, 8), old)
    fn.call("void", "llvm.memset.p0.i64", fresh, Val("i8", "0"), fn.op("sub", new, old), FALSE)
    return i64(0)
