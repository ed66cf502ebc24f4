"""A stable argsort. Entries become unsigned keys in the same order, which are ranked, merged or bucketed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ....base.types import DType, Type, most
from ...entries import typical
from ...llvm import Function, Val, constant, i64
from ...routine import Routine

_RANKED = 24  # up to here, comparing every pair is quickest
_BUCKETED = 48  # from this many entries for each byte of a key, bucketing beats merging
_ITEM = "[2 x i64]"  # a key and a position


def argsort(x: Type) -> Routine:
    (n,), size, guess = x.shape, x.dtype.itemsize, typical(x.shape[0])

    def emit(fn: Function, pointers: Sequence[Val], counts: Val) -> None:
        source, order, room = pointers[0], *pointers[-2:]
        count = i64(n) if x.is_static else fn.load("i64", pointers[1], 8)
        if most(n) <= _RANKED:
            return _rank(fn, x.dtype, count, source, order, room)
        with fn.loop(0, count) as i:
            fn.store(fn.pack([_key(fn, x.dtype, source, i), i]), fn.offset(room, i, _ITEM))
        params = ["ptr", "ptr", "ptr", "i64", "i64"]
        merge, bucket = (
            partial(fn.module.share, f"sort{body.__name__}", "ptr", params, body)
            for body in (_merge, _bucket)
        )
        if x.is_static:
            sort = Val("ptr", "@" + (bucket() if n >= _BUCKETED * size else merge()))
        else:
            is_long = fn.op("icmp sge", count, _BUCKETED * size)
            sort = fn.select(is_long, Val("ptr", "@" + bucket()), Val("ptr", "@" + merge()))
        arguments = room, fn.offset(room, count, _ITEM), counts, count, i64(size)
        items = fn.let("ptr", f"call ptr {sort.name}({', '.join(map(str, arguments))})")
        with fn.loop(0, count) as i:
            fn.store(fn.load("i64", fn.offset(fn.offset(items, i, _ITEM), 8)), fn.offset(order, i, "i64"))

    return Routine(emit, 256 * 8, 8 * guess * guess.bit_length(), room=(n, 5))  # two rows of items, and slack


def _key(fn: Function, dtype: DType, source: Val, i: Val) -> Val:
    """Entry i as an unsigned number in NumPy's order: both zeros alike, and all NaNs alike and last."""
    width = 8 * dtype.itemsize
    key, top = fn.load(f"i{width}", fn.offset(source, i, f"i{width}")), -(1 << width - 1)
    if dtype.kind == "f":
        magnitude, infinity = fn.op("and", key, ~top), {32: 0xFF << 23, 64: 0x7FF << 52}[width]
        signed = fn.select(fn.op("icmp slt", key, 0), fn.op("mul", magnitude, -1), magnitude)
        key = fn.select(fn.op("icmp ugt", magnitude, infinity), constant(key.type, ~top), signed)
    if dtype.kind in "if":
        key = fn.op("xor", key, top)
    return key if width == 64 else fn.convert("zext", key, "i64")


def _rank(fn: Function, dtype: DType, n: Val, source: Val, order: Val, keys: Val) -> None:
    """An entry's place is the number of entries that go before it."""
    with fn.loop(0, n) as i:
        fn.store(_key(fn, dtype, source, i), fn.offset(keys, i, "i64"))
    place = fn.variable("i64")
    with fn.loop(0, n) as i:
        key = fn.load("i64", fn.offset(keys, i, "i64"))
        fn.store(i64(0), place)
        for start, stop, goes_before in ((i64(0), i, "icmp ule"), (i, n, "icmp ult")):
            with fn.loop(start, stop) as j:
                _advance(fn, place, fn.op(goes_before, fn.load("i64", fn.offset(keys, j, "i64")), key))
        fn.store(i, fn.offset(order, fn.load("i64", place), "i64"))


def _advance(fn: Function, counter: Val, by: Val) -> Val:
    """Adds a number or a flag to a counter in memory, and gives what it held before."""
    before = fn.load("i64", counter)
    fn.store(fn.op("add", before, by if by.type == "i64" else fn.convert("zext", by, "i64")), counter)
    return before


class _Buffers:
    """Two buffers of items that take turns as the source of a pass."""

    def __init__(self, fn: Function, *pointers: Val) -> None:
        self.fn, self.slots = fn, [fn.holding(pointer) for pointer in pointers]

    @property
    def source(self) -> Val:
        return self.fn.load("ptr", self.slots[0])

    def swap(self) -> tuple[Val, Val]:
        """The source and destination of a pass."""
        source, to = (self.fn.load("ptr", slot) for slot in self.slots)
        self.fn.store(to, self.slots[0])
        self.fn.store(source, self.slots[1])
        return source, to


def _move(fn: Function, source: Val, i: Val, to: Val, j: Val) -> None:
    fn.store(fn.load("<2 x i64>", fn.offset(source, i, _ITEM)), fn.offset(to, j, _ITEM))


def _merge(fn: Function, items: Val, spare: Val, _counts: Val, n: Val, _key_bytes: Val) -> Val:
    """Merges runs of doubling length, with no branch on a comparison."""
    buffers, (run, start, left, right) = _Buffers(fn, items, spare), (fn.variable("i64") for _ in range(4))
    fn.store(i64(1), run)
    with fn.repeat(lambda: fn.op("icmp slt", fn.load("i64", run), n)):
        (source, to), length = buffers.swap(), _advance(fn, run, fn.load("i64", run))
        fn.store(i64(0), start)
        with fn.repeat(lambda: fn.op("icmp slt", fn.load("i64", start), n)):
            first = _advance(fn, start, fn.op("mul", length, 2))
            middle = fn.intrinsic("smin", fn.op("add", first, length), n)
            end = fn.intrinsic("smin", fn.op("add", middle, length), n)
            fn.store(first, left)
            fn.store(middle, right)
            with fn.loop(first, end) as place:
                i, j = fn.load("i64", left), fn.load("i64", right)
                # A spent run reads one item too far, which is still in the room and is never taken.
                smaller = fn.op("icmp ult", *(fn.load("i64", fn.offset(source, k, _ITEM)) for k in (j, i)))
                smaller = fn.op("and", fn.op("icmp slt", j, end), fn.let("i1", f"freeze {smaller}"))
                from_right = fn.op("or", smaller, fn.op("icmp eq", i, middle))
                _move(fn, source, fn.select(from_right, j, i), to, place)
                _advance(fn, right, from_right)
                _advance(fn, left, fn.op("xor", from_right, 1))
    return buffers.source


def _bucket(fn: Function, items: Val, spare: Val, counts: Val, n: Val, key_bytes: Val) -> Val:
    """A radix sort from the lowest byte up, which skips bytes that all keys share."""
    buffers, total = _Buffers(fn, items, spare), fn.variable("i64")
    with fn.loop(0, key_bytes) as byte:

        def counter(source: Val, i: Val) -> Val:
            digit = fn.op("lshr", fn.load("i64", fn.offset(source, i, _ITEM)), fn.op("mul", byte, 8))
            return fn.offset(counts, fn.op("and", digit, 255), "i64")

        with fn.loop(0, 256) as digit:
            fn.store(i64(0), fn.offset(counts, digit, "i64"))
        with fn.loop(0, n) as i:
            _advance(fn, counter(buffers.source, i), i64(1))
        with fn.when(fn.op("icmp ne", fn.load("i64", counter(buffers.source, i64(0))), n)):
            fn.store(i64(0), total)
            with fn.loop(0, 256) as digit:
                count = fn.offset(counts, digit, "i64")
                fn.store(_advance(fn, total, fn.load("i64", count)), count)
            source, to = buffers.swap()
            with fn.loop(0, n) as i:
                _move(fn, source, i, to, _advance(fn, counter(source, i), i64(1)))
    return buffers.source
