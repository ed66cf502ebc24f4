"""Turns a specialisation's Interface into the plan that the native entry follows (see machine.py).

A plan may refuse a call that would have fitted, as Python then serves it. It must never accept one that
does not fit.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...base import forks
from ...base.forms import (
    Entries,
    Form,
    Interface,
    Items,
    Kind,
    Leaf,
    Opening,
    Registered,
    Static,
)
from ...base.types import BOOL, INDEX, Array, Length, Type
from ..cpython import WORD, python_function
from ..executable import Executable
from . import machine, steps
from .matching import Matcher, StepOperand, api

_TP_ALLOC = 47  # the number of that slot in the stable ABI


class Plan(NamedTuple):
    words: Array  # first, where the native entry looks
    kept: list[object]  # everything that the words point to
    label: object  # the owner's, to know it by


def entry_address() -> int:
    with forks.lock:
        return machine.addresses()["gf_enter"]


def write_plan(interface: Interface, executable: Executable, label: object, c_order_from: float) -> Plan:
    """Arrays of rank `c_order_from` and above are left to Python unless they are C-contiguous."""
    entry_address()
    writer = _Planner(interface, executable, c_order_from)
    return Plan(writer.write(), writer.kept, label)


@cache
def _allocator(cls: type) -> int:
    return int(
        python_function("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(cls, _TP_ALLOC)
    )


def _is_boxed_later(leaf: Leaf) -> bool:
    return leaf.kind is not Kind.ARRAY and (leaf.type.dtype == BOOL or leaf == Leaf(Kind.PYTHON, INDEX))


class _Planner(Matcher):
    def write(self) -> Array:
        interface, kernel, words = self.interface, self.executable.kernel, self.words
        self.match_call()
        if interface.opening:
            self.open(interface.opening)
        results = self.allocate()
        for buffer, constant in zip(
            self.buffers[len(kernel.params) + len(kernel.results) :], self.executable.constants
        ):
            self.step(steps.point, buffer, constant.ctypes.data)
        words.append(0)

        words[machine.FINISH // WORD] = len(words) * WORD
        self.step(steps.run, self.executable.job, self.buffers[0])
        for k, type in enumerate(leaf.type for leaf in self.result_leaves()):
            if kernel.takes_slot(type):
                slot, results[k] = results[k], self.new_array(self.spare, type)
                self.step(steps.fill, results[k], slot, type.dtype.itemsize)
        for param, contents in zip(interface.written, results[len(results) - len(interface.written) :]):
            self.step(steps.write_back, self.arrays[param][0], contents)
        words[machine.RESULT // WORD] = self.build(interface.result, iter(results))
        words.append(0)

        words[machine.POSITIONAL // WORD] = len(interface.arguments) - len(interface.keywords)
        words[machine.KEYWORDS // WORD] = len(interface.keywords)
        words[machine.FRAME_BYTES // WORD] = self.frame_bytes
        return np.array(words, np.int64)

    def open(self, opening: Opening) -> None:
        objects = [*(self.arrays[k][0] for k in opening.arrays), *self.arguments]
        self.call_python(opening.open, self.build_sequence(tuple, objects))
        for k in opening.patched:
            x, type = self.arrays[k]
            self.match_array(self.call_python(np.ndarray.copy, x), self.buffers[k], type)

    def result_leaves(self) -> list[Leaf]:
        """Of the kernel's results, with its names for their lengths. It gives complex ones as pairs."""
        kernel = self.executable.kernel
        leaves = [
            *_leaves(self.interface.result),
            *(Leaf(Kind.ARRAY, self.arrays[k][1]) for k in self.interface.written),
        ]
        leaves += [Leaf(Kind.PYTHON, INDEX)] * kernel.found_lengths
        pairs = zip(leaves, kernel.results, strict=True)
        return [Leaf(x.kind, Type(x.type.dtype, t.shape[:-1]) if x.type.is_complex else t) for x, t in pairs]

    def allocate(self) -> list[StepOperand]:
        kernel = self.executable.kernel
        every = [
            self.allocate_leaf(leaf, k) for k, leaf in enumerate(self.result_leaves(), len(kernel.params))
        ]
        return every[: len(every) - kernel.found_lengths]

    def allocate_leaf(self, leaf: Leaf, position: int) -> StepOperand:
        """The object of a result, or the word that will hold its number or the address of its entries."""
        buffer, dtype, kernel = self.buffers[position], leaf.type.dtype, self.executable.kernel
        if (param := kernel.in_place.get(position - len(kernel.params))) is not None:
            return self.copies[self.buffers[param]]
        if _is_boxed_later(leaf):
            self.step(steps.reserve, buffer, self.rooms[position])
            return self.rooms[position]
        if kernel.takes_slot(leaf.type):
            self.push(steps.new_slot, buffer, slot := next(self.slots), machine.addresses()["gf_empty_slot"])
            return slot
        if leaf.kind is Kind.ARRAY:
            return self.new_array(buffer, leaf.type)
        if leaf.kind is Kind.SCALAR or leaf.type.is_complex:
            cls: Any = dtype.type if leaf.kind is Kind.SCALAR else complex
            return self.push(steps.new_scalar, buffer, _allocator(cls), self.known(cls))
        return self.push(steps.new_float, buffer)

    def new_array(self, buffer: StepOperand, type: Type) -> StepOperand:
        shape = [self.rooms[n.value] if isinstance(n, Length) else n for n in type.shape]
        return self.push(steps.new_array, buffer, self.known(np.dtype(type.dtype.str)), type.rank, *shape)

    def build(self, form: Form, results: Iterator[StepOperand]) -> StepOperand:
        if isinstance(form, Leaf):
            return self.build_leaf(form, next(results))
        if isinstance(form, Static):
            return self.known(form.value)
        children = [self.build(child, results) for child in form.children]
        if isinstance(form, Items):
            return self.build_sequence(form.cls, children)
        if isinstance(form, Registered):
            return self.call_python(
                partial(form.unflatten, form.context), self.build_sequence(list, children)
            )
        if isinstance(form, Entries):
            x, store, keys = self.fetch("PyDict_New"), "PyDict_SetItem", [key.value for key in form.keys]
        else:
            x = self.call_python(object.__new__, self.known(form.cls))
            store, keys = "PyObject_GenericSetAttr", list(form.names)
        for key, child in zip(keys, children):
            self.step(steps.perform, api(store), x, self.known(key), child)
        return x

    def build_leaf(self, leaf: Leaf, x: StepOperand) -> StepOperand:
        if not _is_boxed_later(leaf):
            return x
        if leaf.type.dtype != BOOL:
            return self.fetch("PyLong_FromLongLong", x)
        flag = self.fetch("PyBool_FromLong", x)
        if leaf.kind is Kind.PYTHON:
            return flag
        return self.fetch("PyObject_GetItem", self.known((np.False_, np.True_)), flag)

    def build_sequence(self, cls: type, children: Sequence[StepOperand]) -> StepOperand:
        count = len(children)
        if cls in (tuple, list):
            constructor = api("PyTuple_New" if cls is tuple else "PyList_New"), count, 0
        else:
            constructor = api("PyType_GenericAlloc"), self.known(cls), count
        return self.push(steps.new_sequence, *constructor, count, *children)


def _leaves(form: Form) -> Iterator[Leaf]:
    if isinstance(form, Leaf):
        yield form
    elif not isinstance(form, Static):
        for child in form.children:
            yield from _leaves(child)
