"""The vocabulary of the runtime's own native code, which sees memory as 64-bit words.

Addresses travel as i64 too. Every supported platform passes them in the same registers as pointers.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from ..lowering.llvm import TRUE, Function, Module, Val, i64
from ..lowering.target import host
from .cpython import WORD, keep_forever, python_api
from .link.compiler import object_codes
from .link.linker import Library

Word = Val | int
Definition = Callable[..., "Word | None"]


class Writer:
    """A function being written, all of whose values are words or conditions."""

    def __init__(self, function: Function) -> None:
        self.f = function
        self.op, self.when, self.repeat, self.loop = (
            function.op,
            function.when,
            function.repeat,
            function.loop,
        )

    def at(self, base: Val, offset: Word) -> Val:
        return base if offset == 0 else self.op("add", base, offset)

    def index(self, base: Val, index: Val, stride: int = WORD) -> Val:
        return self.op("add", base, self.op("mul", index, stride))

    def pointer(self, base: Val, offset: Word = 0) -> Val:
        return self.f.offset(self.f.convert("inttoptr", base, "ptr"), offset)

    def get(self, base: Val, offset: Word = 0, type: str = "i64") -> Val:
        x = self.f.load(type, self.pointer(base, offset))
        return self.f.convert("zext", x, "i64") if type in ("i8", "i32") else x

    def put(self, base: Val, offset: Word, x: Word) -> None:
        self.f.store(i64(x), self.pointer(base, offset))

    def local(self, words: int = 1, align: int = WORD) -> Val:
        """The address of room on the stack."""
        return self.f.convert("ptrtoint", self.f.variable(f"[{words} x i64]", align), "i64")

    def holding(self, x: Word) -> Val:
        """The address of a word on the stack that starts as x."""
        address = self.local()
        self.put(address, 0, x)
        return address

    def equal(self, left: Val, right: Word) -> Val:
        return self.op("icmp eq", left, right)

    def differ(self, left: Val, right: Word) -> Val:
        return self.op("icmp ne", left, right)

    def select(self, condition: Val, if_true: Word, if_false: Word) -> Val:
        return self.f.select(condition, i64(if_true), i64(if_false))

    def symbol(self, name: str) -> Val:
        """The address of data that the linker supplies."""
        self.f.module.globals.setdefault(name, f"@{name} = external global i8")
        return self.f.convert("ptrtoint", Val("ptr", f"@{name}"), "i64")

    def leave(self, result: Word = 0) -> None:
        self.f.leave(i64(result))

    def leave_if(self, condition: Val, result: Word = 0) -> None:
        with self.when(condition):
            self.leave(result)

    def forever(self) -> Any:
        return self.repeat(lambda: TRUE)

    def call(self, function: str | Val, *arguments: Word, returns: str = "i64") -> Val:
        """Call by name or address. A C `int` is returned as "i32", and comes back widened."""
        values = [i64(x) for x in arguments]
        if isinstance(function, str):
            result = self.f.call(returns, function, *values)
        else:
            result = self.f.let(
                returns, f"call {returns} {self.pointer(function).name}({', '.join(map(str, values))})"
            )
        return self.f.convert("sext", result, "i64") if returns == "i32" else result

    def atomic_get(self, base: Val, offset: int = 0) -> Val:
        return self.f.let("i64", f"load atomic i64, {self.pointer(base, offset)} seq_cst, align 8")

    def publish(self, base: Val, offset: int, x: Word) -> None:
        """Store a word, after everything stored before it."""
        self.f.do(f"store atomic {i64(x)}, {self.pointer(base, offset)} release, align 8")

    def atomic(self, operation: str, base: Val, offset: int, x: Word) -> Val:
        """ "xchg", "add" or "sub". Gives the old value."""
        return self.f.let("i64", f"atomicrmw {operation} {self.pointer(base, offset)}, {i64(x)} seq_cst")

    def swap_if(self, base: Val, offset: int, old: Word, new: Word) -> Val:
        """Compare and swap. Gives whether it did."""
        instruction = f"cmpxchg {self.pointer(base, offset)}, {i64(old)}, {i64(new)} seq_cst seq_cst"
        return self.f.let("i1", f"extractvalue {self.f.let('{i64, i1}', instruction)}, 1")

    def nanoseconds(self) -> Val:
        """A monotonic clock that needs no GIL."""
        if not hasattr(ctypes.pythonapi, "PyTime_MonotonicRaw"):  # before Python 3.13
            return self.call("_PyTime_GetMonotonicClock")
        now = self.local()
        self.call("PyTime_MonotonicRaw", now)
        return self.get(now)


def write_module(functions: Mapping[str, Definition]) -> Module:
    """Define each `body(code, *words)` under its name, callees first. All return a word, by default 0.

    Those named "gf_..." are exported, and the others inlined.
    """
    module = Module(host())
    for name, body in functions.items():
        params = ["i64"] * (body.__code__.co_argcount - 1)
        manner = ("dso_local", "") if name.startswith("gf_") else ("internal", "alwaysinline")
        module.define(name, "i64", params, _adapt(body), *manner)
    return module


def _adapt(body: Definition) -> Callable[..., Val]:
    return lambda function, *params: i64(body(Writer(function), *params) or 0)


def load(
    functions: Mapping[str, Definition], imports: Mapping[str, int], thorough: bool = False
) -> dict[str, int]:
    """Compile and link for the life of the process. Gives the address of each export."""
    module = write_module(functions)
    unknown = module.globals.keys() - imports.keys()
    python = {name: python_api(name) for name in unknown if name.startswith(("Py", "_Py"))}
    codes = object_codes([str(module)], module.target, thorough)
    library = Library(codes, {**python, **imports}, [name for name in functions if name.startswith("gf_")])
    keep_forever(library)
    return library.addresses
