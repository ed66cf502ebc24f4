"""The steps that plans are made of. runtime/entry/machine.py follows them.

A step is the address of one of the functions below, its length in bytes, and its operands. It returns
nonzero if it fails. It works on a frame of words, whose last part is a stack of references that the entry
releases at the end. An operand from 0 up is itself; a negative one is the frame's word at byte `~operand`.
"""

from __future__ import annotations

from collections.abc import Callable

from ...base.types import MAX_RANK
from ...lowering.llvm import Val, constant
from .. import layout, native
from ..cpython import WORD
from ..native import Word, Writer

# Byte offsets in a frame. The arguments are borrowed, so they lie below the stack.
TOP, KEYWORD_NAMES, ARGUMENTS = range(0, 3 * WORD, WORD)

BY_EQUALITY = 2**62  # see `same`
FAILED = 1


class StepWriter(Writer):
    """The body of a step being written."""

    def __init__(self, code: Writer, frame: Val, operands: Val) -> None:
        super().__init__(code.f)
        self.frame, self.operands = frame, operands

    def literal(self, k: int) -> Val:
        return self.get(self.operands, k * WORD)

    def place(self, k: int) -> Val:
        """The address of the word of the frame that operand k names."""
        return self.at(self.frame, self.op("xor", self.literal(k), -1))

    def value(self, k: int) -> Val:
        return evaluate(self, self.frame, self.at(self.operands, k * WORD))

    def require(self, condition: Val) -> None:
        self.leave_if(self.op("xor", condition, 1), FAILED)

    def push(self, x: Word) -> None:
        top = self.get(self.frame, TOP)
        self.put(top, 0, x)
        self.put(self.frame, TOP, self.at(top, WORD))

    def push_new(self, x: Val) -> Val:
        """Take over a new reference, or fail if there is none."""
        self.push(x)
        self.require(self.differ(x, 0))
        return x

    def share(self, x: Val) -> Val:
        self.call("Py_IncRef", x)
        return x

    def exactly(self, k: int, cls: Word) -> Val:
        x = self.value(k)
        self.require(self.equal(self.get(x, layout.TYPE), cls))
        return x

    def items_of(self, sequence: Val) -> Val:
        is_list = self.equal(self.get(sequence, layout.TYPE), self.symbol("gf_list"))
        pointer = self.holding(self.at(sequence, layout.TUPLE_ITEMS))
        with self.when(is_list):
            self.put(pointer, 0, self.get(sequence, layout.LIST_ITEMS))
        return self.get(pointer)

    def has_flags(self, array: Val, flags: int) -> Val:
        return self.equal(self.op("and", self.get(array, layout.FLAGS, "i32"), flags), flags)


def evaluate(c: Writer, frame: Val, operand: Val) -> Val:
    """The value of the operand at this address."""
    word = c.get(operand)
    return c.get(c.select(c.op("icmp slt", word, 0), c.at(frame, c.op("xor", word, -1)), operand))


StepBody = Callable[[StepWriter], "Val | None"]
FUNCTIONS: dict[str, native.Definition] = {}


def _step(body: StepBody) -> StepBody:
    FUNCTIONS[f"gf_step_{body.__name__}"] = lambda c, frame, operands: body(StepWriter(c, frame, operands))
    return body


@_step
def fetch(s: StepWriter) -> None:
    """(function, a, b): push the new reference that a C function gives."""
    s.push_new(s.call(s.literal(0), s.value(1), s.value(2)))


@_step
def absent(s: StepWriter) -> None:
    """(function, a, b, errors): the C function that `fetch` would call raises one of these errors."""
    found = s.call(s.literal(0), s.value(1), s.value(2))
    s.push(found)
    s.require(s.equal(found, 0))
    s.require(s.differ(s.call("PyErr_ExceptionMatches", s.literal(3), returns="i32"), 0))
    s.call("PyErr_Clear")


@_step
def perform(s: StepWriter) -> Val:
    """(function, a, b, c): a C function that gives the int 0 for success."""
    return s.call(s.literal(0), s.value(1), s.value(2), s.value(3), returns="i32")


@_step
def same(s: StepWriter) -> Val:
    """(x, expected, how): it is that object, or one of its type that is equal.

    `how` is 0 if only that object will do, BY_EQUALITY, or else the count of payload bytes to compare.
    """
    x, expected, how = s.value(0), s.literal(1), s.literal(2)
    s.leave_if(s.equal(x, expected))
    s.require(s.op("and", s.differ(how, 0), s.equal(s.get(x, layout.TYPE), s.get(expected, layout.TYPE))))
    with s.when(s.equal(how, BY_EQUALITY)):
        s.leave(s.call("PyObject_RichCompareBool", x, expected, 3, returns="i32"))  # 3 is `!=`
    return s.call("memcmp", s.at(x, layout.PAYLOAD), s.at(expected, layout.PAYLOAD), how, returns="i32")


@_step
def bound(s: StepWriter) -> Val:
    """(dict, key, expected): the key holds that very object. Most guards are of this kind."""
    return s.op("xor", s.call("PyDict_GetItemWithError", s.literal(0), s.literal(1)), s.literal(2))


@_step
def unmoved(s: StepWriter) -> Val:
    """(address, expected): the word there still points to that very object."""
    return s.op("xor", s.get(s.literal(0)), s.literal(1))


@_step
def identical(s: StepWriter) -> None:
    """(x, y, whether they are one object)"""
    s.require(s.op("xor", s.equal(s.value(0), s.value(1)), s.equal(s.literal(2), 0)))


@_step
def instance(s: StepWriter) -> None:
    """(x, class)"""
    s.exactly(0, s.literal(1))


@_step
def sized(s: StepWriter) -> Val:
    """(dict, count)"""
    return s.op("xor", s.call("PyDict_Size", s.value(0)), s.literal(1))


@_step
def items(s: StepWriter) -> None:
    """(x, class, count): push the items of a list, a tuple or a named tuple."""
    x, count = s.exactly(0, s.literal(1)), s.literal(2)
    s.require(s.equal(s.get(x, layout.SIZE), count))
    first = s.items_of(x)
    with s.loop(0, count) as k:
        s.push(s.share(s.get(s.index(first, k))))


@_step
def entries(s: StepWriter) -> None:
    """(x, class, count): push each key of a dict, and its value."""
    x, count, cursor = s.exactly(0, s.literal(1)), s.literal(2), s.local(3)
    s.require(s.equal(s.call("PyDict_Size", x), count))
    s.put(cursor, 0, 0)
    with s.loop(0, count):
        s.call("PyDict_Next", x, cursor, s.at(cursor, WORD), s.at(cursor, 2 * WORD))
        s.push(s.share(s.get(cursor, WORD)))
        s.push(s.share(s.get(cursor, 2 * WORD)))


@_step
def number(s: StepWriter) -> None:
    """(x, class, buffer): a float or a NumPy scalar is read where it lies."""
    s.put(s.place(2), 0, s.at(s.exactly(0, s.literal(1)), layout.PAYLOAD))


@_step
def integer(s: StepWriter) -> Val:
    """(x, class, buffer, room): an int that fits 64 bits, or a bool."""
    x, overflow = s.exactly(0, s.literal(1)), s.local()
    s.put(s.place(3), 0, s.call("PyLong_AsLongLongAndOverflow", x, overflow))
    s.put(s.place(2), 0, s.place(3))
    return s.get(overflow, 0, "i32")


@_step
def array(s: StepWriter) -> None:
    """(x, buffer, dtype, a bit for each type number that will do, rank, *shape): push its copy, or null.

    A negative extent is left to `length`.
    """
    x, dtype, rank = s.value(0), s.literal(2), s.literal(4)
    cls = s.get(x, layout.TYPE)
    s.require(s.op("or", s.equal(cls, s.symbol("PyArray_Type")), s.equal(cls, s.symbol("gf_memmap"))))
    s.require(s.equal(s.get(x, layout.RANK, "i32"), rank))
    with s.loop(0, rank) as axis:
        extent = s.get(s.index(s.get(x, layout.SHAPE), axis))
        wanted = s.get(s.index(s.operands, axis), 5 * WORD)
        s.require(s.op("or", s.equal(extent, wanted), s.op("icmp slt", wanted, 0)))
    ready, actual = layout.C_CONTIGUOUS | layout.ALIGNED, s.get(x, layout.DTYPE)
    with s.when(s.op("and", s.equal(actual, dtype), s.has_flags(x, ready))):
        s.push(0)
        s.put(s.place(1), 0, s.get(x, layout.DATA))
        s.leave()
    type_number = s.f.intrinsic("umin", s.get(actual, layout.TYPE_NUMBER, "i32"), Val("i64", "63"))
    s.require(s.differ(s.op("and", s.op("lshr", s.literal(3), type_number), 1), 0))
    copy = s.push_new(s.call("PyArray_FromArray", x, s.share(dtype), ready))  # this steals the dtype
    s.put(s.place(1), 0, s.get(copy, layout.DATA))


@_step
def length(s: StepWriter) -> None:
    """(array, axis, least, most, room): note an extent, which lies between these."""
    extent = s.get(s.index(s.get(s.value(0), layout.SHAPE), s.literal(1)))
    s.require(s.op("and", s.op("icmp sge", extent, s.value(2)), s.op("icmp sle", extent, s.value(3))))
    s.put(s.place(4), 0, extent)


@_step
def unchanged(s: StepWriter) -> Val:
    """(buffer, snapshot, bytes)"""
    return s.call("memcmp", s.value(0), s.literal(1), s.literal(2), returns="i32")


@_step
def byte(s: StepWriter) -> Val:
    """(buffer, offset, expected)"""
    return s.op("xor", s.get(s.value(0), s.literal(1), "i8"), s.literal(2))


@_step
def span(s: StepWriter) -> None:
    """(array, pair, itemsize, whether it is written): note the addresses that bound its memory."""
    x, pair = s.value(0), s.place(1)
    with s.when(s.differ(s.literal(3), 0)):  # only a contiguous array is sure not to overlap itself
        dense = s.op("or", s.has_flags(x, layout.C_CONTIGUOUS), s.has_flags(x, layout.F_CONTIGUOUS))
        s.require(s.op("and", dense, s.has_flags(x, layout.WRITEABLE)))
    s.put(pair, 0, s.get(x, layout.DATA))
    s.put(pair, WORD, s.at(s.get(x, layout.DATA), s.literal(2)))
    with s.loop(0, s.get(x, layout.RANK, "i32")) as axis:
        extent, stride = (s.get(s.index(s.get(x, field), axis)) for field in (layout.SHAPE, layout.STRIDES))
        reach = s.op("mul", s.op("sub", extent, 1), stride)
        side = s.at(pair, s.select(s.op("icmp slt", reach, 0), 0, WORD))
        s.put(side, 0, s.at(s.get(side), reach))


@_step
def apart(s: StepWriter) -> None:
    """(pair, count): this span overlaps none of the `count` that follow it."""
    pair = s.place(0)
    with s.loop(1, s.at(s.literal(1), 1)) as k:
        other = s.index(pair, k, 2 * WORD)
        before, after = (
            s.op("icmp ule", s.get(a, WORD), s.get(b)) for a, b in ((pair, other), (other, pair))
        )
        s.require(s.op("or", before, after))


@_step
def point(s: StepWriter) -> None:
    """(buffer, address)"""
    s.put(s.place(0), 0, s.literal(1))


@_step
def reserve(s: StepWriter) -> None:
    """(buffer, room): an int or a bool, whose objects may be shared, goes into a word of the frame."""
    s.put(s.place(1), 0, 0)
    s.put(s.place(0), 0, s.place(1))


@_step
def new_float(s: StepWriter) -> None:
    """(buffer): push a new float, for the kernel to fill."""
    x = s.push_new(s.f.call("i64", "PyFloat_FromDouble", constant("double", 0.0)))
    s.put(s.place(0), 0, s.at(x, layout.PAYLOAD))


@_step
def new_scalar(s: StepWriter) -> None:
    """(buffer, allocator, class): push a new NumPy scalar, for the kernel to fill."""
    s.put(s.place(0), 0, s.at(s.push_new(s.call(s.literal(1), s.literal(2), 0)), layout.PAYLOAD))


@_step
def new_array(s: StepWriter) -> None:
    """(buffer, dtype, rank, *shape): push a new array."""
    cls, dtype, shape = s.symbol("PyArray_Type"), s.share(s.literal(1)), s.local(MAX_RANK)
    with s.loop(0, s.literal(2)) as k:
        s.put(s.index(shape, k), 0, evaluate(s, s.frame, s.index(s.at(s.operands, 3 * WORD), k)))
    x = s.push_new(s.call("PyArray_NewFromDescr", cls, dtype, s.literal(2), shape, 0, 0, 0, 0))
    s.put(s.place(0), 0, s.get(x, layout.DATA))


@_step
def new_slot(s: StepWriter) -> None:
    """(buffer, pair, destructor): an empty slot for the kernel to fill. Push what will free its contents."""
    s.put(s.place(1), 0, 0)
    s.put(s.place(1), WORD, 0)
    s.put(s.place(0), 0, s.place(1))
    s.push_new(s.call("PyCapsule_New", s.place(1), 0, s.literal(2)))


def _empty_slot(c: Writer, capsule: Val) -> None:
    c.call("PyMem_RawFree", c.get(c.call("PyCapsule_GetPointer", capsule, 0)))


FUNCTIONS["gf_empty_slot"] = _empty_slot


@_step
def fill(s: StepWriter) -> None:
    """(array, data, itemsize)"""
    x = s.value(0)
    size = s.holding(s.literal(2))
    with s.loop(0, s.get(x, layout.RANK, "i32")) as axis:
        s.put(size, 0, s.op("mul", s.get(size), s.get(s.index(s.get(x, layout.SHAPE), axis))))
    s.call("memcpy", s.get(x, layout.DATA), s.value(1), s.get(size))


@_step
def write_back(s: StepWriter) -> Val:
    """(array, its new contents): unless those are null, as the kernel wrote into the array itself."""
    s.leave_if(s.equal(s.value(1), 0))
    return s.call("PyArray_CopyInto", s.value(0), s.value(1), returns="i32")


@_step
def run(s: StepWriter) -> Val:
    """(job, the first buffer)"""
    return s.call("gf_run", s.literal(0), s.place(1))


@_step
def new_sequence(s: StepWriter) -> None:
    """(constructor, a, b, count, *items): fill and push the empty list or tuple `constructor(a, b)`."""
    x = s.push_new(s.call(s.literal(0), s.literal(1), s.literal(2)))
    first, count = s.items_of(x), s.literal(3)
    if layout.TUPLE_HASH:
        with s.when(s.equal(first, s.at(x, layout.TUPLE_ITEMS))):
            s.put(x, layout.TUPLE_HASH, -1)
    with s.loop(0, count) as k:
        item = evaluate(s, s.frame, s.index(s.at(s.operands, 4 * WORD), k))
        s.put(s.index(first, k), 0, s.share(item))
