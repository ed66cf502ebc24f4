"""Writes LLVM IR as text, which is twenty times quicker than building it from objects."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..base.types import DType
from .target import Target


class Val(NamedTuple):
    """A typed LLVM operand. Prints as `type name`."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int:
        """1 for a scalar; there are no vectors of one lane."""
        return int(self.type[1 : self.type.index(" ")]) if self.type[0] == "<" else 1

    @property
    def element(self) -> str:
        return self.type[self.type.rindex(" ") + 1 : -1] if self.type[0] == "<" else self.type


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def element_of(dtype: DType) -> str:
    """The register type of a dtype. A bool is an i1 in registers and an i8 in memory."""
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def suffix(x: Val) -> str:
    """How an intrinsic's name spells this type."""
    element = {"double": "f64", "float": "f32", "ptr": "p0"}.get(x.element, x.element)
    return element if x.lanes == 1 else f"v{x.lanes}{element}"


def constant(type: str, number: Any) -> Val:
    """A scalar, or a vector with this number in every lane."""
    element = type[type.rindex(" ") + 1 : -1] if type[0] == "<" else type
    if element in ("double", "float"):
        rounded = struct.unpack("f", struct.pack("f", number))[0] if element == "float" else number
        text = "0x" + struct.pack(">d", rounded).hex()
    else:
        text = str(int(number))
    return Val(type, text if element == type else f"splat ({element} {text})")


def i64(x: Val | int) -> Val:
    return x if isinstance(x, Val) else Val("i64", str(x))


FALSE, TRUE, NULL = Val("i1", "false"), Val("i1", "true"), Val("ptr", "null")
_SHARED: dict[tuple[str, Target], str] = {}  # see `Module.share`


class Module:
    def __init__(self, target: Target, is_shared: bool = False) -> None:
        self.target, self.is_shared = target, is_shared
        self.globals: dict[str, str] = {}  # the text of each definition and declaration, by symbol
        self.imports: dict[str, int] = {}  # addresses the linker supplies; the text never holds one
        self.shared: dict[str, str] = {}  # by symbol, the modules that define what `share` declared
        self.names: dict[object, str] = {}  # of the functions that serve several places, by their pattern
        self.inlined = 0  # how much math is inlined so far, in vector registers per call site

    def define(
        self,
        name: str,
        returns: str,
        params: Sequence[str],
        body: Callable[..., Val | None],
        linkage: str = "internal",
        attributes: str = "",
    ) -> str:
        """Define a function once, from `body(function, *params)`, which gives the value to return."""
        if name not in self.globals:
            self.globals[name] = ""
            function = Function(self)
            values = [Val(param.split(" noalias")[0], f"%p{k}") for k, param in enumerate(params)]
            function.do(f"ret {body(function, *values) or 'void'}")
            signature = ", ".join(f"{param} %p{k}" for k, param in enumerate(params))
            head = f"define {linkage} {returns} @{name}({signature}) nounwind {attributes} {{\nentry:"
            self.globals[name] = "\n".join([head, *function.allocas, *function.lines, "}"])
        return name

    def share(self, name: str, returns: str, params: Sequence[str], body: Callable[..., Val | None]) -> str:
        """Like `define`, for one of the few loops that many kernels call. A process compiles it once.

        It stands alone in its module, and is not unrolled, which would multiply its compile time.
        """
        if name not in self.globals:
            if (name, self.target) not in _SHARED:
                own = Module(self.target, is_shared=True)
                own.define(name, returns, params, body, linkage="", attributes="optsize")
                _SHARED[name, self.target] = str(own)
            self.shared[name] = _SHARED[name, self.target]
            self.globals[name] = f"declare {returns} @{name}({', '.join(params)}) nounwind"
        return name

    def table(self, fields: Sequence[Val]) -> Val:
        """The address of a constant structure."""
        name = f"table{len(self.globals)}"
        types, values = ", ".join(x.type for x in fields), ", ".join(map(str, fields))
        self.globals[name] = f"@{name} = private unnamed_addr constant {{{types}}} {{{values}}}, align 8"
        return Val("ptr", f"@{name}")

    def __str__(self) -> str:
        return "\n".join([f'target triple = "{self.target.triple}"', *self.globals.values(), ""])


class Function:
    """The body of a function being written. Mutable state goes in `variable`s; LLVM makes them registers."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.allocas: list[str] = []
        self.lines: list[str] = []
        self.count = 0
        self.results: dict[object, Val] = {}  # of the pure work that is sure to have run by this point

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, type: str, instruction: str) -> Val:
        self.count += 1
        self.lines.append(f"  %v{self.count} = {instruction}")
        return Val(type, f"%v{self.count}")

    def pure(self, type: str, instruction: str, version: object = None) -> Val:
        """`let`, reusing the result if the same instruction has just run on the same `version` of memory."""
        key = instruction, version
        if key not in self.results:
            self.results[key] = self.let(type, instruction)
        return self.results[key]

    def label(self, name: str) -> None:
        self.lines.append(name + ":")
        self.results = {}

    def op(self, opcode: str, left: Val, right: Val | float) -> Val:
        """A binary instruction or comparison, flags included: "fadd contract", "icmp slt"."""
        right = right if isinstance(right, Val) else constant(left.type, right)
        type = vector("i1", left.lanes) if opcode[1:4] == "cmp" else left.type
        return self.pure(type, f"{opcode} {left}, {right.name}")

    def convert(self, opcode: str, x: Val, element: str) -> Val:
        type = vector(element, x.lanes)
        if (opcode, type) == ("trunc", "<3 x i8>") and not self.module.target.is_x86:  # LLVM may abort on it
            return self.pack([self.convert(opcode, self.lane(x, k), element) for k in range(3)])
        return self.pure(type, f"{opcode} {x} to {type}")

    def select(self, condition: Val, if_true: Val, if_false: Val) -> Val:
        return self.pure(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def call(self, returns: str, name: str, *arguments: Val) -> Val:
        """Call a function, declaring it if the module does not define it."""
        if name not in self.module.globals:
            self.module.globals[name] = f"declare {returns} @{name}({', '.join(x.type for x in arguments)})"
        instruction = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if returns != "void":
            return self.let(returns, instruction)
        self.do(instruction)
        return Val("void", "")

    def call_at(self, address: Val, *arguments: Val) -> None:
        self.do(f"call void {address.name}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *arguments: Val) -> Val:
        """An intrinsic that returns the type of its first argument: "fabs", "fmuladd"."""
        return self.call(arguments[0].type, f"llvm.{name}.{suffix(arguments[0])}", *arguments)

    def splat(self, x: Val, lanes: int) -> Val:
        if x.lanes == lanes:
            return x
        type = vector(x.type, lanes)
        if not x.name.startswith("%"):
            return Val(type, f"splat ({x})")
        first = self.pure(type, f"insertelement {type} poison, {x}, i32 0")
        return self.pure(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, x: Val, lane: Val | int) -> Val:
        return x if x.lanes == 1 else self.pure(x.element, f"extractelement {x}, {i64(lane)}")

    def pack(self, scalars: Sequence[Val]) -> Val:
        if len(scalars) == 1:
            return scalars[0]
        packed = Val(vector(scalars[0].type, len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            packed = self.pure(packed.type, f"insertelement {packed}, {scalar}, i32 {lane}")
        return packed

    def shuffle(self, x: Val, lanes: Sequence[int], other: Val | None = None) -> Val:
        """The chosen lanes of x followed by `other`."""
        if len(lanes) == 1:
            return (
                self.lane(other, lanes[0] - x.lanes)
                if other and lanes[0] >= x.lanes
                else self.lane(x, lanes[0])
            )
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.pure(
            vector(x.element, len(lanes)), f"shufflevector {x}, {other or Val(x.type, 'poison')}, {mask}"
        )

    def any(self, flags: Val) -> Val:
        return flags if flags.lanes == 1 else self.call("i1", f"llvm.vector.reduce.or.{suffix(flags)}", flags)

    def offset(self, pointer: Val, count: Val | int, element: str = "i8") -> Val:
        if count == 0:
            return pointer
        return self.pure("ptr", f"getelementptr {element}, {pointer}, {i64(count)}")

    def load(self, type: str, pointer: Val, align: int = 1) -> Val:
        return self.let(type, f"load {type}, {pointer}, align {align}")

    def store(self, x: Val, pointer: Val, align: int = 1) -> None:
        self.do(f"store {x}, {pointer}, align {align}")

    def masked_load(self, pointer: Val, mask: Val, rest: Val) -> Val:
        """Lanes that the mask leaves out touch no memory, and come from `rest`."""
        return self.call(
            rest.type, f"llvm.masked.load.{suffix(rest)}.p0", pointer, Val("i32", "1"), mask, rest
        )

    def masked_store(self, x: Val, pointer: Val, mask: Val) -> None:
        self.call("void", f"llvm.masked.store.{suffix(x)}.p0", x, pointer, Val("i32", "1"), mask)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write at the start of the function, so that the results are computed once and serve everywhere."""
        here, self.lines, self.results = (self.lines, self.results), self.allocas, {}
        yield
        self.lines, self.results = here

    def variable(self, type: str, align: int = 8) -> Val:
        name = self.fresh("%s")
        self.allocas.append(f"  {name} = alloca {type}, align {align}")
        return Val("ptr", name)

    def holding(self, x: Val) -> Val:
        """A variable that starts as this word."""
        variable = self.variable(x.type)
        self.store(x, variable, 8)
        return variable

    def array(self, element: str, words: Sequence[Val]) -> Val:
        """The address of these words, side by side on the stack."""
        array = self.variable(f"[{len(words)} x {element}]")
        for k, word in enumerate(words):
            self.store(word, self.offset(array, k, element), 8)
        return array

    def copy(self, to: Val, source: Val, nbytes: Val | int) -> None:
        self.call("void", "llvm.memcpy.p0.p0.i64", to, source, i64(nbytes), FALSE)

    @contextmanager
    def when(self, condition: Val, rare: bool = False) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.do(f"br {condition}, label %{then}, label %{after}{weights}")
        before = self.results
        self.label(then)
        yield
        self.do(f"br label %{after}")
        self.label(after)
        self.results = before

    def either(self, condition: Val, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        labels, after = (self.fresh("then"), self.fresh("else")), self.fresh("after")
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        for label, arm in zip(labels, (then, otherwise)):
            self.label(label)
            arm()
            self.do(f"br label %{after}")
        self.label(after)

    def leave(self, result: Val | None = None) -> None:
        """Return early."""
        self.do(f"ret {result or 'void'}")
        self.label(self.fresh("unreached"))

    @contextmanager
    def repeat(self, condition: Callable[[], Val]) -> Iterator[None]:
        """A while loop."""
        test, body, done = self.fresh("test"), self.fresh("body"), self.fresh("done")
        self.do(f"br label %{test}")
        self.label(test)
        self.do(f"br {condition()}, label %{body}, label %{done}")
        self.label(body)
        yield
        self.do(f"br label %{test}")
        self.label(done)

    @contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: int = 1) -> Iterator[Val]:
        """`for i in range(start, stop, step)` with a positive step."""
        counter = self.holding(i64(start))
        with self.repeat(lambda: self.op("icmp slt", self.load("i64", counter, 8), stop)):
            index = self.load("i64", counter, 8)
            yield index
            self.store(self.unanalysed(self.op("add nsw", index, step)), counter, 8)

    def unanalysed(self, counter: Val) -> Val:
        """Hides a counter from LLVM's strength reduction, which would be a fifth of its time.

        It gains nothing where an address can add a base, a scaled index and a constant, as on x86. The
        shared routines keep it, as their strides are not constants.
        """
        is_hidden = self.module.target.is_x86 and not self.module.is_shared
        return self.intrinsic("expect", counter, i64(0)) if is_hidden else counter
