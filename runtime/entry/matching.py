"""The steps of a plan that decide whether a call fits, and find the buffers of its arguments and inputs."""

from __future__ import annotations

import ctypes
import dataclasses
import inspect
from collections.abc import Sequence
from functools import cache, partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...base.forms import (
    Binding,
    Contents,
    Entries,
    Fields,
    Form,
    Guard,
    Input,
    Interface,
    Items,
    Kind,
    Leaf,
    Missing,
    Part,
    Pinned,
    Registered,
    Static,
    context_key,
    least,
)
from ...base.frozen import Frozen
from ...base.guards import ABSENCES, found_at, holds, is_item_of
from ...base.types import DTYPES, DType, Length, Type
from ..cpython import WORD, python_api
from ..executable import Executable
from . import machine, steps

StepOperand = int  # a number or an address, or the complement of a byte offset in the frame

_PYTHON_CLASSES = {"f": float, "c": complex, "i": int, "b": bool}
api = cache(python_api)


def _field_address(guard: Binding) -> int | None:
    """Where a cell holds its contents or a function its code: the one word of it that points there now."""
    cls, owner = type(guard.owner), id(guard.owner)
    if guard.item or (cls, guard.key) not in ((CellType, "cell_contents"), (FunctionType, "__code__")):
        return None
    fields = range(owner + object.__basicsize__, owner + cls.__basicsize__, WORD)
    found = [at for at in fields if ctypes.c_size_t.from_address(at).value == id(guard.expected.value)]
    return found[0] if len(found) == 1 else None


@cache
def _type_numbers(dtype: DType) -> int:
    """A bit for each C type that is this dtype under another name, as `long` and `long long` may be."""
    return sum({1 << np.dtype(code).num for code in "?bBhHiIlLqQfdFD" if np.dtype(code) == dtype})


def _children(form: Registered, x: Any) -> tuple[Any, ...] | None:
    children, context = form.flatten(x)
    return tuple(children) if context_key(context) == form.key else None


def _is_in_instance_dict(cls: type, name: str) -> bool:
    """Whether that is all that `getattr` looks at, if the name is there."""
    usual = inspect.getattr_static(cls, "__getattribute__") is object.__getattribute__
    return usual and not inspect.isdatadescriptor(inspect.getattr_static(cls, name, None))


class Matcher:
    """Writes the words of a plan, and lays out its frame."""

    def __init__(self, interface: Interface, executable: Executable, c_order_from: float) -> None:
        self.c_order_from = c_order_from
        self.interface, self.executable, kernel = interface, executable, executable.kernel
        self.words = [0] * (machine.MATCH // WORD)
        self.kept: list[object] = [executable]
        self.arrays: dict[int, tuple[StepOperand, Type]] = {}  # the array arguments, by parameter number
        self.pinned: list[tuple[StepOperand, Frozen]] = []  # the buffers of those whose contents matter
        self.copies: dict[StepOperand, StepOperand] = {}  # by buffer: the contiguous copy it is in, or null
        self.params_matched = 0
        self.lengths_matched: set[int] = set()

        # The frame: arguments, buffers, a word of room for each, a spare buffer, the spans, then the stack.
        buffers = len(kernel.params) + len(kernel.results) + len(kernel.constants)
        self.frame_bytes = steps.ARGUMENTS
        self.arguments = self.claim(len(interface.arguments))
        self.buffers, self.rooms, self.spare = self.claim(buffers + 1), self.claim(buffers), self.claim(1)[0]
        self.slots = iter(self.claim(2 * sum(map(kernel.takes_slot, kernel.results)))[::2])
        self.spans = self.claim(2 * (buffers + len(interface.guards)) if interface.written else 0)[::2]
        self.words[machine.STACK // WORD] = self.frame_bytes

    def claim(self, count: int) -> list[StepOperand]:
        """The next words of the frame."""
        start, self.frame_bytes = self.frame_bytes, self.frame_bytes + count * WORD
        return [~offset for offset in range(start, self.frame_bytes, WORD)]

    def known(self, x: object) -> StepOperand:
        self.kept.append(x)
        return id(x)

    def step(self, body: steps.StepBody, *operands: StepOperand) -> None:
        self.words += [machine.addresses()[f"gf_step_{body.__name__}"], (2 + len(operands)) * WORD, *operands]

    def push(self, body: steps.StepBody, *operands: StepOperand) -> StepOperand:
        self.step(body, *operands)
        return self.claim(1)[0]

    def fetch(self, function: str, a: StepOperand = 0, b: StepOperand = 0) -> StepOperand:
        return self.push(steps.fetch, api(function), a, b)

    def call_python(self, function: object, x: StepOperand) -> StepOperand:
        return self.fetch("PyObject_CallOneArg", self.known(function), x)

    def match_call(self) -> None:
        interface = self.interface
        if interface.keywords:
            self.match_all(steps.items, ~steps.KEYWORD_NAMES, tuple, [*map(Static, interface.keywords)])
        for x, form in zip(self.arguments, interface.arguments):
            self.match(x, form)
        for source in interface.inputs:
            self.match(self.fetch_input(source), source.form)
        for j, k in interface.repeats:
            self.step(steps.identical, self.arrays[j][0], self.arrays[k][0], True)
        for guard in interface.guards:
            self.check(guard)
        self.check_pinned()
        if interface.written:
            self.check_written()

    def fetch_input(self, source: Input) -> StepOperand:
        owner, key = source.owner, source.key
        if type(key) is Part:
            return self.known(owner) if key is Part.WHOLE else self.call_python(len, self.known(owner))
        if source.form == Static(Missing.MISSING) or (isinstance(owner, dict) and type(owner) is not dict):
            return self.call_python(partial(found_at, owner), self.known(key))
        if type(owner) is CellType:
            return self.fetch("PyCell_Get", self.known(owner))
        getter = "PyObject_GetItem" if is_item_of(owner) else "PyObject_GetAttr"
        return self.fetch(getter, self.known(owner), self.known(key))

    def match(self, x: StepOperand, form: Form) -> None:
        for changed in self.interface.changed if not isinstance(form, Leaf | Static) else ():
            if type(changed) is getattr(form, "cls", dict) and x != id(changed):  # as for a copy of it
                self.step(steps.identical, x, self.known(changed), False)
        match form:
            case Leaf():
                self.match_leaf(x, form)
            case Static():
                self.match_static(x, form)
            case Items(cls, children):
                self.match_all(steps.items, x, cls, children)
                if cls.__dictoffset__:  # a named tuple with attributes has another form
                    self.step(steps.sized, self.fetch("PyObject_GenericGetDict", x), 0)
            case Entries(keys, children):
                self.match_all(
                    steps.entries, x, dict, [part for pair in zip(keys, children) for part in pair]
                )
            case Fields():
                self.match_fields(x, form)
            case Registered(context=Frozen() as contents):
                self.step(steps.instance, x, self.known(form.cls))
                self.match_labels(x, contents)
            case Registered():
                self.step(steps.instance, x, self.known(form.cls))
                self.match_all(
                    steps.items, self.call_python(partial(_children, form), x), tuple, form.children
                )

    def match_all(self, unpack: steps.StepBody, x: StepOperand, cls: type, forms: Sequence[Form]) -> None:
        self.step(unpack, x, self.known(cls), len(forms) // (2 if unpack is steps.entries else 1))
        for part, form in zip(self.claim(len(forms)), forms):
            self.match(part, form)

    def match_fields(self, x: StepOperand, form: Fields) -> None:
        """It has these attributes and no others."""
        cls = form.cls
        self.step(steps.instance, x, self.known(cls))
        own: dict[str, None] = {}
        if cls.__dictoffset__:
            own = {name: None for name in form.names if _is_in_instance_dict(cls, name)}
            attributes = self.fetch("PyObject_GenericGetDict", x)
            self.step(steps.sized, attributes, len(own))
        for name, child in zip(form.names, form.children):
            function, holder = ("PyObject_GetItem", attributes) if name in own else ("PyObject_GetAttr", x)
            self.match(self.fetch(function, holder, self.known(name)), child)
        for field in dataclasses.fields(cls):
            if field.name not in form.names:
                self.push(
                    steps.absent, api("PyObject_GetAttr"), x, self.known(field.name), id(AttributeError)
                )

    def match_leaf(self, x: StepOperand, leaf: Leaf) -> None:
        param, dtype = self.params_matched, leaf.type.dtype
        self.params_matched += 1
        if leaf.kind is Kind.ARRAY:
            self.match_array(x, self.buffers[param], leaf.type, leaf.type.rank < self.c_order_from)
            self.match_lengths(x, self.executable.kernel.params[param])
            self.arrays[param] = x, leaf.type
            self.pinned += [(self.buffers[param], leaf.contents)] if isinstance(leaf, Pinned) else []
        elif leaf.kind is Kind.SCALAR:
            self.step(steps.number, x, self.known(dtype.type), self.buffers[param])
        elif leaf.type.is_inexact:
            self.step(steps.number, x, id(_PYTHON_CLASSES[dtype.kind]), self.buffers[param])
        else:
            self.step(
                steps.integer, x, id(_PYTHON_CLASSES[dtype.kind]), self.buffers[param], self.rooms[param]
            )

    def match_array(self, x: StepOperand, buffer: StepOperand, type: Type, convert: bool = True) -> None:
        dtype = self.known(np.dtype(type.dtype.str))  # the one object that NumPy uses for it
        shape = [-1 if isinstance(n, Length) else n for n in type.shape]
        numbers = _type_numbers(type.dtype) * convert
        self.copies[buffer] = self.push(steps.array, x, buffer, dtype, numbers, type.rank, *shape)

    def match_labels(self, x: StepOperand, contents: Frozen) -> None:
        self.match_static(self.call_python(contents.matches, x), Static(True))

    def match_lengths(self, x: StepOperand, type: Type) -> None:
        for axis, n in enumerate(type.shape):
            if isinstance(n, Length):
                bounds = least(n), n.most
                room = self.rooms[n.value]
                if n.value in self.lengths_matched:
                    bounds = room, room
                else:
                    self.step(steps.reserve, self.buffers[n.value], room)
                self.lengths_matched.add(n.value)
                self.step(steps.length, x, axis, *bounds, room)

    def match_static(self, x: StepOperand, static: Static) -> None:
        value, how = static.value, 0
        if type(value) in (str, bytes, int):
            how = steps.BY_EQUALITY
        elif type(value) in (float, complex) or (isinstance(value, np.number) and value.dtype in DTYPES):
            how = np.asarray(value).itemsize
        self.step(steps.same, x, self.known(value), how)

    def check(self, guard: Guard) -> None:
        if isinstance(guard, Binding):
            self.check_binding(guard)
        elif isinstance(guard, Contents):
            self.check_contents(guard)
        elif type(guard.container) in (list, dict):
            unpack = steps.items if type(guard.container) is list else steps.entries
            self.match_all(unpack, self.known(guard.container), type(guard.container), guard.expected)
        else:
            self.check_in_python(guard)

    def check_in_python(self, guard: Guard) -> None:
        self.match_static(self.call_python(holds, self.known(guard)), Static(True))

    def check_binding(self, guard: Binding) -> None:
        owner, item, expected = guard.owner, guard.item, guard.expected
        missing = expected.value is Missing.MISSING
        if type(owner) is ModuleType and not item and guard.key in vars(owner) and not missing:
            owner, item = vars(owner), True
        holder, key = self.known(owner), self.known(guard.key)
        getter = "PyObject_GetItem" if item else "PyObject_GetAttr"
        if item and type(owner) is dict and expected.key == id(expected.value):
            self.step(steps.bound, holder, key, 0 if missing else self.known(expected.value))
        elif missing:
            self.push(steps.absent, api(getter), holder, key, self.known(ABSENCES))
        elif expected.key == id(expected.value) and (address := _field_address(guard)):
            self.step(steps.unmoved, address, self.known(expected.value))
        elif type(owner) is CellType and guard.key == "cell_contents":
            self.match_static(self.fetch("PyCell_Get", holder), expected)
        else:
            self.match_static(self.fetch(getter, holder, key), expected)

    def check_contents(self, guard: Contents) -> None:
        snapshot, x = np.asarray(guard.snapshot, order="C"), self.known(guard.array)
        if snapshot.dtype in DTYPES and type(guard.array) in (np.ndarray, np.memmap):
            self.match_array(x, self.spare, Type(snapshot.dtype, snapshot.shape))
            self.kept.append(snapshot)
            self.step(steps.unchanged, self.spare, snapshot.ctypes.data, snapshot.nbytes)
        else:
            self.check_in_python(guard)

    def check_pinned(self) -> None:
        """These come last, as they cost the most. See Note [Telltales]."""
        for buffer, contents in self.pinned:
            for offset in contents.telltales:
                self.step(steps.byte, buffer, offset, contents.data[offset])
        for buffer, contents in self.pinned:
            self.step(steps.unchanged, buffer, contents.array.ctypes.data, contents.array.nbytes)
            self.kept.append(contents)

    def check_written(self) -> None:
        """A written argument must be writable, and share no memory with another or with a captured array."""
        written = self.interface.written
        order = [*written, *(param for param in self.arrays if param not in written)]
        arrays = [(self.arrays[param][0], self.arrays[param][1].dtype.itemsize) for param in order]
        captured = [guard.array for guard in self.interface.guards if isinstance(guard, Contents)]
        arrays += [(self.known(array), array.itemsize) for array in captured]
        for k, (x, itemsize) in enumerate(arrays):
            self.step(steps.span, x, self.spans[k], itemsize, k < len(written))
        for k in range(len(written)):
            self.step(steps.apart, self.spans[k], len(arrays) - k - 1)
