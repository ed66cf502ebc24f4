"""Draws from NumPy's generators without Python. See Note [Draws].

`Generator`'s samplers are the C functions of NumPy's `distributions.h`, which it exports for cffi. Where an
object keeps its state and its lock is found by looking at one. If that fails, every draw calls back.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ....ir.draws import Draw, Sampler
from ....ir.program import Op, Stmt
from ...llvm import FALSE, Function, Val, element_of, i64
from .legacy_draws import Source, legacy_draw

_HEAD = object.__basicsize__  # a lock's own word follows it
_BINOMIAL_WORDS = 32  # room for a `binomial_t`, which only saves work between draws


class _Layout(NamedTuple):
    """Byte offsets in a generator."""

    bitgen: int
    lock: int
    spare: int  # of RandomState's flag for a second Gaussian, which the number follows
    lock_class: type
    is_mutex: bool  # the lock is a `PyMutex`, and not a pointer to a `PyThread_type_lock`


@cache
def c_function(name: str) -> int:
    """The address of a function that `numpy.random` exports or links to; 0 if there is none."""
    linked = ["ucrtbase"] * (sys.platform == "win32")  # a DLL does not show what it links to
    for library in (sys.modules[f"{np.random.__name__}._generator"].__file__, *linked):
        with suppress(OSError, AttributeError):
            return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
    return 0


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))


def _is_mutex(lock: Any) -> bool | None:
    """None if it is neither kind, as shown by a free lock that is taken and given back."""
    (free,) = _words(id(lock) + _HEAD, 1)
    with lock:
        (held,) = _words(id(lock) + _HEAD, 1)
        if (free & 0xFF, held & 0xFF) == (0, 1) and hasattr(ctypes.pythonapi, "PyMutex_Unlock"):
            return True
        if not free or free != held or sys.version_info >= (3, 14):
            return None
        take = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        return None if take(("PyThread_acquire_lock", ctypes.pythonapi))(held, 0) else False


@cache
def _layout(cls: Any) -> _Layout | None:
    bits = np.random.MT19937(0)
    generator, fields = cls(bits), _words(bits.ctypes.bit_generator.value or 0, 5)
    if cls is np.random.RandomState:
        generator.set_state((*generator.get_state()[:3], 1, 0.75))
    words, is_mutex = _words(id(generator), cls.__basicsize__ // 8), _is_mutex(bits.lock)
    bitgen = [k for k in range(len(words)) if words[k : k + 5] == fields]
    lock = [k for k, word in enumerate(words) if word == id(bits.lock)]
    marked = [1, int(np.float64(0.75).view(np.uint64))]
    spare = [k for k in range(len(words)) if words[k : k + 2] == marked]
    if is_mutex is None or (len(bitgen), len(lock), len(spare)) != (1, 1, cls is np.random.RandomState):
        return None
    return _Layout(8 * bitgen[0], 8 * lock[0], 8 * sum(spare), type(bits.lock), is_mutex)


def sampler_of(op: Op) -> Sampler | None:
    """What native code draws with, unless it always calls back."""
    return op.sampler if isinstance(op, Draw) and op.sampler and _layout(op.sampler.cls) else None


def _address(fn: Function, x: Any) -> Val:
    """Of a Python object. The linker supplies it, so the text is the same in every process."""
    imports = fn.module.imports
    name = next((name for name in imports if imports[name] == id(x)), f"object{len(imports)}")
    imports[name], fn.module.globals[name] = id(x), f"@{name} = external global i8"
    return Val("ptr", f"@{name}")


def _numpy(fn: Function, returns: str, name: str, *arguments: Val) -> Val:
    fn.module.imports[f"numpy_{name}"] = c_function(name)
    return fn.call(returns, f"numpy_{name}", *arguments)


def _python(fn: Function, returns: str, name: str, *arguments: Val) -> Val:
    fn.module.imports[name] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    return fn.call(returns, name, *arguments)


def draw(fn: Function, stmt: Stmt, pointers: Sequence[Val], result: Val, entries: Val) -> Val:
    """Try to fill the result, given the operands' addresses. Gives whether that is still to be done."""
    sampler = sampler_of(stmt.op)
    layout = sampler and _layout(sampler.cls)
    assert sampler is not None and layout is not None
    own = sampler.generator
    generator = fn.load("ptr", pointers[0], 8) if own is None else _address(fn, own)
    lock, done = fn.load("ptr", fn.offset(generator, layout.lock), 8), fn.holding(i64(0))
    is_usual = fn.op(
        "icmp eq", fn.load("ptr", fn.offset(lock, _HEAD - 8), 8), _address(fn, layout.lock_class)
    )
    with fn.when(fn.op("and", is_usual, fn.op("icmp ne", fn.load("i8", pointers[1]), 0))):
        word = fn.offset(lock, _HEAD)
        if layout.is_mutex:
            swap = fn.let("{i8, i1}", f"cmpxchg {word}, i8 0, i8 1 seq_cst seq_cst")
            is_ours = fn.let("i1", f"extractvalue {swap}, 1")
        else:
            word = fn.load("ptr", word, 8)
            is_ours = fn.op("icmp ne", _python(fn, "i32", "PyThread_acquire_lock", word, Val("i32", "0")), 0)
        with fn.when(is_ours):
            state = Source(
                fn, fn.offset(generator, layout.bitgen), fn.offset(generator, layout.spare), _numpy
            )
            _fill(fn, sampler, stmt, state, pointers[2 : 2 + sampler.arity], result, entries)
            _python(fn, "void", "PyMutex_Unlock" if layout.is_mutex else "PyThread_release_lock", word)
            fn.store(i64(1), done, 8)
    return fn.op("icmp eq", fn.load("i64", done, 8), 0)


def _fill(
    fn: Function, sampler: Sampler, stmt: Stmt, state: Source, given: Sequence[Val], result: Val, entries: Val
) -> None:
    name, element = sampler.name, element_of(stmt.results[0].type.dtype)
    if name == "permutation":
        return _permutation(fn, state.bitgen, result, entries)
    if name == "weighted":
        return _weighted(fn, state.bitgen, given[0], fn.load("i64", given[1], 8), result, entries)
    if name.endswith("_fill"):  # (offset, range, whether to mask); narrow integers share the random words
        offset, span, masks = (fn.load("i64", pointer, 8) for pointer in given)
        _numpy(fn, "void", name, state.bitgen, offset, span, entries, masks, result)
        return None
    extra = []
    if name == "random_binomial":
        extra.append(fn.variable(f"[{_BINOMIAL_WORDS} x i64]"))
        fn.call("void", "llvm.memset.p0.i64", extra[0], Val("i8", "0"), i64(8 * _BINOMIAL_WORDS), FALSE)

    def entry(k: Val | int) -> None:
        parameters = [
            fn.load(element_of(x.type.dtype), fn.offset(pointer, k if x.type.rank else 0, "i64"), 8)
            for x, pointer in zip(stmt.operands[2:], given)
        ]
        if name.startswith("legacy_"):
            number = legacy_draw(state, name.removeprefix("legacy_"), element, *parameters)
        else:
            number = _numpy(fn, element, name, state.bitgen, *parameters, *extra)
        fn.store(number, fn.offset(result, k, element))

    if not stmt.results[0].type.rank:
        return entry(0)
    with fn.loop(0, entries) as k:
        entry(k)
    return None


def _permutation(fn: Function, bitgen: Val, result: Val, count: Val) -> None:
    """Fisher and Yates's shuffle, from the back."""
    with fn.loop(0, count) as k:
        fn.store(k, fn.offset(result, k, "i64"), 8)
    with fn.loop(1, count) as k:
        last = fn.op("sub", count, k)
        places = [
            fn.offset(result, j, "i64") for j in (last, _numpy(fn, "i64", "random_interval", bitgen, last))
        ]
        for x, place in zip([fn.load("i64", place, 8) for place in places], places[::-1]):
            fn.store(x, place, 8)


def _weighted(fn: Function, bitgen: Val, sums: Val, count: Val, result: Val, entries: Val) -> None:
    """Bisects for the first running sum whose share of the total is above a uniform number."""
    last = fn.op("sub", count, 1)
    total = fn.load("double", fn.offset(sums, last, "double"), 8)
    with fn.loop(0, entries) as k:
        u, low, high = (
            _numpy(fn, "double", "random_standard_uniform", bitgen),
            fn.holding(i64(0)),
            fn.holding(last),
        )
        with fn.repeat(lambda: fn.op("icmp slt", fn.load("i64", low, 8), fn.load("i64", high, 8))):
            a, b = fn.load("i64", low, 8), fn.load("i64", high, 8)
            middle = fn.op("lshr", fn.op("add", a, b), 1)
            share = fn.op("fdiv", fn.load("double", fn.offset(sums, middle, "double"), 8), total)
            is_above = fn.op("fcmp ogt", share, u)
            fn.store(fn.select(is_above, a, fn.op("add", middle, 1)), low, 8)
            fn.store(fn.select(is_above, middle, b), high, 8)
        fn.store(fn.load("i64", low, 8), fn.offset(result, k, "i64"), 8)
