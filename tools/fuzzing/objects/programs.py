"""Seeded programs about Python's objects: identity, libraries, implicit calls, routes, state and errors.

A program is the source of a module. `f` is the function under test, `calls(f)` yields its calls and changes
captured state between them, and `state()`, if there is any such state, reads it. Loops make `N` trips.

One or two subjects (a holder, a list of items, a source of errors) each offer statements, and the writer
places those at random in loops, branches and helpers. What they read is added to `total`.
"""

import ast
import random
import re
import textwrap
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .tables import (
    ARITHMETIC,
    BITWISE,
    COMPARISONS,
    DIVISIONS,
    ENTRIES,
    ERROR_CLASSES,
    FAILURES,
    ITEMS,
    REAL,
    SHIFTS,
    Item,
)

KINDS = ("identity", "library", "implicit", "routes", "state", "errors", "mixed")
UNROLLED = 8  # the most trips of a loop that is unrolled
PARTS = tomllib.loads(Path(__file__).with_name("holders.toml").read_text())

_MODULES = re.compile(
    r"(?<![\w.])(abc|argparse|array|bisect|collections\.abc|collections|configparser|contextlib|contextvars"
    r"|copy|ctypes|dataclasses|datetime|decimal|enum|fractions|functools|hashlib|heapq|inspect|io|itertools"
    r"|math|operator|os|queue|random|re|statistics|struct|sys|threading|types|weakref|np|pd"
    r"|scipy\.cluster\.hierarchy|scipy\.sparse\.linalg|scipy\.\w+)\."
)
_ALIASES = {"np": "numpy as np", "pd": "pandas as pd"}


class Holder(NamedTuple):
    """Templates, in the notation of holders.toml."""

    make: str
    reads: list[str]
    writes: list[str]
    changes: list[str]  # the writes that are only made between calls


@dataclass(frozen=True)
class Program:
    body: str  # without the imports and `N`
    parts: tuple[str, ...]  # the names of what it was built from
    trips: tuple[int, int]
    transforms: tuple[str, ...]

    def source(self, trips: int) -> str:
        modules = sorted(set(_MODULES.findall(self.body)))
        return "".join(f"import {_ALIASES.get(m, m)}\n" for m in modules) + f"\nN = {trips}\n{self.body}\n"


def fill(template: str, holder: str = "$", value: str = "?") -> str:
    return template.replace("$", holder).replace("?", value)


def indent(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.module: list[str] = []
        self.setup: list[str] = []  # the first statements of `f`
        self.ending: list[str] = []  # and its last
        self.statements: list[Callable[[], str]] = []  # one source for each subject
        self.changes: list[str] = []  # templates of what may happen between calls
        self.observed: list[str] = []  # reads of captured state
        self.captured: set[str] = set()
        self.locals = {"total"}
        self.passed: list[str] = []
        self.parts: list[str] = []
        self.names = 0
        self.in_loop = False  # then `i` and `v` are a position in `x` and its entry

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, stem: str = "") -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def constant(self) -> str:
        return str(self.random.randrange(4, 40) / 4)

    def traced(self) -> str:
        return "v" if self.in_loop and self.chance(0.8) else self.pick("x[0]", "x[1]", "x[-1]")

    def value(self, traced: float = 0.3) -> str:
        if self.chance(traced):
            return self.traced()
        return "(i % 9 + 1.0)" if self.in_loop and self.chance(0.2) else self.constant()

    def condition(self) -> str:
        if self.in_loop and self.chance(0.25):
            return self.pick("i % 2", "i == 1", "i > 1", "i == N - 1")
        return f"{self.traced()} {self.pick('<', '>')} {self.pick(2.0, 2.0, 2.0, 1.5, 9.0)}"

    def add(self, read: str) -> str:
        """A statement after which the result and its slope depend on this number, and on its turn."""
        term = f"{self.traced()} * ({read})"
        either = f"total += {term} if {self.condition()} else 0.25"
        return self.pick(f"total += {term}", f"total += {term}", f"total = 0.75 * total + {term}", either)

    def bind(self, stem: str, make: str, captured: bool) -> str:
        name = self.name(stem)
        (self.captured if captured else self.locals).add(name)
        value = self.constant() if captured else self.value(0.2)
        (self.module if captured else self.setup).append(f"{name} = {fill(make, value=value)}")
        return name

    # Holders.

    def part(self, table: str) -> dict[str, Any]:
        """One entry of a table, with names of its own."""
        name, suffix = self.pick(*PARTS[table]), self.name()
        self.parts.append(f"{table}.{name}")
        part = {"defs": "", "make": "C#(INNER)", "bases": "", "writes": [], "changes": []}
        part |= PARTS[table][name]
        for key, text in part.items():
            if isinstance(text, list) and key in ("make", "bases"):
                text = self.pick(*text)
            if isinstance(text, list):
                part[key] = [line.replace("#", suffix) for line in text]
            elif isinstance(text, str):
                part[key] = text.replace("#", suffix)
        return {**part, "class": f"C{suffix}"}

    def stored(self, table: str) -> Holder:
        part = self.part(table)
        self.module.append(part["defs"])
        rebinding = [f"$ = {part['make']}"] * ("?" in part["make"])
        return Holder(part["make"], part["reads"], part["writes"] + rebinding, part["changes"])

    def contained(self, inner: Holder) -> Holder:
        part = self.part("container")
        self.module.append(part["defs"])
        make, path = part["make"].replace("INNER", inner.make), part["path"]
        reads, writes, changes = (
            [fill(line, path) for line in lines if not (part.get("fixed") and line.startswith("$ "))]
            for lines in ([f"({read})" for read in inner.reads], inner.writes, inner.changes)
        )
        return Holder(make, reads, writes or [f"$ = {make}"], changes)

    def hooked(self, inner: Holder) -> Holder:
        """A holder whose implicit code reaches `inner`, as its attribute or as a global."""
        part = self.part("implicit")
        code, make = part["defs"], part["make"]
        if "methods" in part:
            code += f"class {part['class']}({part['bases']}):\n"
            code += indent("def __init__(self, h):", "    self.h = h", part["methods"])
        if "methods" in part and self.chance(0.7):
            within, outside, make = "self.h", "$.h", make.replace("INNER", inner.make)
        else:
            within = outside = self.bind("g", inner.make, captured=True)
            make = make.replace("INNER", "None")
            self.expose(within, inner)
        read, write = (
            f"({fill(self.pick(*inner.reads), within)})",
            fill(self.pick(*inner.writes), within, "v"),
        )
        self.module.append(code.replace("READ", read).replace("WRITE", write))
        writes, changes = ([fill(line, outside) for line in lines] for lines in (inner.writes, inner.changes))
        return Holder(make.replace("READ", read), part["reads"], part["writes"] + writes, changes)

    def expose(self, name: str, holder: Holder) -> None:
        self.changes += [fill(write, name) for write in holder.writes + holder.changes]
        self.observed.append(fill(self.pick(*holder.reads), name))

    def holder(self, table: str, hooks: int, captured: bool) -> None:
        holder = self.stored(table)
        for layer in [self.contained] * self.pick(0, 0, 0, 1, 1, 2) + [self.hooked] * hooks:
            holder = layer(holder)
        if hooks and self.chance(0.15):
            holder = self.contained(holder)
        name = self.bind("g" if captured else "h", holder.make, captured)
        writes = holder.writes if self.chance(0.2 if captured else 0.9) else []
        if captured:
            self.expose(name, holder)
            if self.chance(0.15):
                self.passed.append(name)
                name = f"passed_{name}"
                self.locals.add(name)
        elif self.chance(0.2):
            self.ending.append(self.add(fill(self.pick(*holder.reads), self.bind("same", name, False))))

        def read() -> str:
            return self.add(fill(self.pick(*holder.reads), name))

        def statement() -> str:
            return fill(self.pick(*writes), name, self.value()) if writes and self.chance(0.65) else read()

        self.statements.append(statement)
        if writes or self.chance(0.5):
            self.ending.append(read())

    def library(self) -> None:
        self.holder("library", 0, self.chance(0.45))

    def implicit(self) -> None:
        self.holder("library" if self.chance(0.15) else "state", self.pick(1, 1, 1, 1, 2), self.chance(0.65))

    def state(self) -> None:
        self.holder("state", 0, self.chance(0.85))

    # Identity.

    def listed(self, item: Item) -> tuple[str, list[str]]:
        """Makes a list, and gives its name and those of items that it may hold."""
        items, last, one = self.name("items"), self.name("last"), self.name("one")
        self.locals |= {items, last, one}
        new = fill(item.make, value="v")
        if self.chance(0.15):
            name = self.bind("g", f"[{new} for v in np.linspace(1.1, 2.9, N).tolist()]", captured=True)
            self.changes += [f"{name}.reverse()", f"{name}[0] = {name}[-1]", f"{name}[1] = {item.make}"]
            self.changes += [f"{name}[-1] = copy.copy({name}[-1])", fill(item.write, f"{name}[0]") or "pass"]
            self.observed.append(f"sum({fill(item.read, 'a')} for a in {name})")
            self.setup.append(f"{items} = {self.pick(name, f'list({name})')}")
            return items, []
        self.setup.append(f"{one} = {fill(item.make, value=self.traced())}")
        if self.chance(0.45):
            made = self.pick(
                f"[{new} for v in x]",
                f"[{new} for v in x] + [{one}]",
                f"[{one}] + [{new} for v in x if v > 2.0]",
                f"[{one} if v > 2.0 else {new} for v in x]",
                f"[{one} for _ in range(N)]",
                f"[{new} for v in x[:2]] * N",
                f"list(map(lambda v: {new}, x))",
                f"[{one}, {fill(item.make, value='x[1]')}, {fill(item.make, value='x[2]')}]",
            )
            self.setup.append(f"{items} = {made}")
            return items, [one]
        grow = self.pick(
            *[f"{items}.append({last})"] * 3,
            f"{items} += [{last}, {self.pick(last, one)}]",
            f"{items}.insert(0, {last})",
            f"if {self.pick('v > 2.0', 'i % 2')}:\n    {items}.append({last})",
            f"{items}.append({last} if i % 2 else {items}[-1])",
            f"{items}[i % len({items})] = {last}",
        )
        start = self.pick(f"[{one}]", f"[{one}] * N", *["[]"] * 2 * (grow == f"{items}.append({last})"))
        self.setup += [f"{items} = {start}", self.loop(lambda: f"{last} = {new}\n{grow}", jumps=False)]
        return items, [one, last]

    def chosen(self, item: Item, items: str, known: list[str]) -> str:
        """Gives a second name to an item."""
        name, key = self.name("pick"), f"key=lambda a: {fill(item.read, 'a')}"
        self.locals.add(name)
        better = f"if {fill(item.read, 'a')} > {fill(item.read, name)}:\n    {name} = a"
        found = self.pick(
            f"{items}[{self.pick(0, -1, f'len({items}) // 2', 'int(x[0] > 2.0) - 1')}]",
            f"{items}[{self.pick(0, -1)}]",
            f"{self.pick('max', 'min')}({items}{'' if item.read == '$' else f', {key}'})",
            f"sorted({items}, {key})[0]",
            f"{items}[0] if {self.condition()} else {self.pick(f'{items}[-1]', *known)}",
            f"next(reversed({items}))",
            f"copy.copy({items}[0])",
            f"{items}[0]\nfor a in {items}:\n{indent(better)}",
            f"None\nfor {name} in {items}:\n    total += {fill(item.read, name)}",
        )
        self.setup.append(f"{name} = {found}")
        return name

    def same(self, item: Item, a: str, b: str) -> str:
        tests = ["{} is {}", "{} is not {}"] * 2 + ["id({}) == id({})", "operator.is_({}, {})"]
        tests += ["{} in [{}]", "[{}] == [{}]", "{} != {}"] * item.comparable + [
            "{} in {{{}}}"
        ] * item.hashable
        return self.pick(*tests).format(a, b)

    def identity(self) -> None:
        kind = self.pick("object", "object", *ITEMS)
        self.parts.append(f"item.{kind.replace(' ', '_')}")
        suffix = self.name()
        item = Item(*(x.replace("#", suffix) if isinstance(x, str) else x for x in ITEMS[kind]))
        self.module.append(item.defs)
        items, known = self.listed(item)
        names = [*known, *(self.chosen(item, items, known) for _ in range(self.pick(0, 1) + (not known)))]
        a, b = fill(item.read, "a"), fill(item.read, "b")

        def statement() -> str:
            one = self.pick(*names, names[-1], f"{items}[-1]", *[f"{items}[i % len({items})]"] * self.in_loop)
            walk = self.pick(items, items, f"reversed({items})", f"{items}[1:]", f"list({items})")
            key = self.pick("{}", "{}", "id({})") if item.hashable else "id({})"
            ka, test = key.format("a"), self.same(item, "a", one)
            reads = [
                f"1.5 if {self.same(item, one, self.pick(*names, f'{items}[0]'))} else 0.5",
                f"sum({a} for a in {walk} if {test})",
                f"sum({a} * {b} for a in {items} for b in {walk} if {self.same(item, 'a', 'b')})",
                f"sum(1.0 for a, b in zip({items}, {walk}) if {self.same(item, 'a', 'b')})",
                f"0.5 + {self.pick('any', 'all')}({test} for a in {walk})",
                f"len({{{ka} for a in {walk}}})",
                f"{{{ka}: k for k, a in enumerate({items})}}.get({key.format(one)}, 0.5)",
            ]
            jump = self.pick("continue", "break")
            others = [
                f"for a in {walk}:\n    if {test}:\n        {jump}\n    total += {a}",
                f"table = collections.defaultdict(float)\nfor a in {items}:\n    table[{ka}] += {a}\n"
                + self.add(f"sum(table[{ka}] for a in {walk})"),
                f"seen = set()\nfor a in {walk}:\n    if {ka} not in seen:\n"
                + indent(indent(f"seen.add({ka})", f"total += {a}")),
            ]
            if item.comparable:
                reads += [f"0.5 + ({one} in {items})", f"{items}.count({one})"]
                reads += [f"{items}.index({one}) if {one} in {items} else 0.5"]
                others += [f"if len({items}) > 2 and {one} in {items}:\n    {items}.remove({one})"]
            if item.write:
                write = fill(item.write, value=self.value(0.5))
                others += [fill(write, one)] * 3 + [
                    f"for a in {walk}:\n    if {test}:\n        {fill(write, 'a')}"
                ]
            return self.add(self.pick(*reads)) if self.chance(0.55) else self.pick(*others)

        self.statements.append(statement)
        self.ending.append(f"total += sum((k + 1) * {a} for k, a in enumerate({items}))")
        self.ending.append(f"total += {fill(item.read, self.pick(*names))}")

    # Routes to an operation.

    def route(self, operation: tuple[str, str, str], a: str, b: str) -> str:
        """`a` and `b` have one type, so neither's method gives NotImplemented."""
        name, symbol, ufunc = operation
        stem = name.rstrip("_")
        routes = [
            f"({a} {symbol} {b})",
            f"operator.{name}({a}, {b})",
            f"operator.__{stem}__({a}, {b})",
            f"np.{ufunc}({a}, {b})",
            f"({a}).__{stem}__({b})",
            f"getattr({a}, '__{stem}__')({b})",
            f"(lambda p, q: type(p).__{stem}__(p, q))({a}, {b})",
            f"operator.methodcaller('__{stem}__', {b})({a})",
            f"functools.reduce({self.pick(f'operator.{name}', f'np.{ufunc}')}, [{a}, {b}])",
            f"functools.partial(operator.{name}, {a})({b})",
            f"next(map(operator.{name}, [{a}], [{b}]))",
            f"list(itertools.starmap(operator.{name}, [({a}, {b})]))[0]",
            f"list(itertools.accumulate([{a}, {b}], operator.{name}))[-1]",
        ]
        if operation not in COMPARISONS:
            routes += [f"({b}).__r{stem}__({a})", f"operator.i{stem}(copy.copy({a}), {b})"]
        return self.pick(*routes)

    def operand(self, dtype: str, source: str, depth: int) -> str:
        """An expression with the shape of `source`. It is positive at depth 0, unless it is a bool."""
        if dtype == "bool" and not depth:
            return f"({source} > {self.pick(1.5, 2.0, 2.5)})"
        if not depth:
            scaled = f"({source} * {self.pick(1.0, 1.25, 1.75)})"
            return f"{dtype}({scaled})" if dtype in ("int", "float") else f"{scaled}.astype(np.{dtype})"
        a, b = self.operand(dtype, source, depth - 1), self.operand(dtype, source, 0)
        if self.chance(0.15):
            name = "invert" if dtype == "bool" else self.pick("neg", "abs", "pos")
            return self.pick(f"operator.{name}({a})", f"({a}).__{name}__()")
        if dtype == "bool" and self.chance(0.4):
            a, b = (self.operand("float64", source, 0) for _ in "ab")
            return self.route(self.pick(*COMPARISONS), a, f"({b} * 0.5 + 1.0)")
        if dtype == "bool":
            return self.route(self.pick(*BITWISE, ARITHMETIC[0], ARITHMETIC[2]), a, b)
        operation = self.pick(*ARITHMETIC, *DIVISIONS, *(REAL if "float" in dtype else BITWISE + SHIFTS))
        return self.route(operation, self.operand(dtype, source, 0) if operation[0] == "pow" else a, b)

    def routes(self) -> None:
        self.parts.append("routes")

        def statement() -> str:
            dtype = self.pick("float64", "float64", "bool", "bool", "int64", "int8", "uint8", "int", "float")
            source = self.traced() if dtype in ("int", "float") or self.chance(0.3) else "x"
            found = self.operand(dtype, source, self.pick(1, 1, 2))
            if source != "x":
                return self.add(found)
            item = self.pick(
                "operator.getitem({}, {})", "({}).__getitem__({})", "operator.itemgetter({1})({0})"
            )
            uses = [f"np.sum({found} * x)", f"operator.matmul(x, {found})", f"x.__matmul__({found})"]
            uses += [item.format(found, "i" if self.in_loop else 1), f"functools.reduce(max, {found})"]
            uses += [f"np.sum({item.format('x', found)})"] * 3 * (dtype == "bool")
            if self.chance(0.25):
                name = self.pick("iadd", "imul", "isub")
                change = self.pick(f"operator.{name}(y, {found})", f"y.__{name}__({found})")
                store = self.pick("operator.setitem(y, 1, total)", "y.__setitem__(1, total)", "pass")
                return f"y = x * 0.5\n{change}\n{store}\ntotal = 0.1 * (y @ x)"
            return self.add(self.pick(*uses))

        self.statements.append(statement)

    # Errors.

    def handled(self, code: str, error: str) -> str:
        by_floats = re.search(r"math\.(log|sqrt|exp)|1\.5 /", code)  # traced, these leave nothing to swallow
        caught = self.pick(error, error, "Exception", "LookupError", "ArithmeticError")
        return self.pick(
            f"try:\n{indent(code)}\nexcept {caught}:\n    total += 0.5",
            f"try:\n{indent(code)}\nexcept {caught}:\n    pass\nelse:\n    total += 0.25",
            f"try:\n{indent(code)}\nexcept {caught} as error:\n    raise Stop() from error",
            f"try:\n{indent(code)}\nfinally:\n    total += 0.5",
            f"with contextlib.suppress({caught}):\n{indent(code)}",
            *[f"with Quiet():\n{indent(code)}"] * (not by_floats),
        )

    def errors(self) -> None:
        """One statement in one loop fails, so that there is no doubt which error comes first."""
        failure, error = self.pick(*FAILURES)
        self.parts.append(f"error.{error}")
        self.module.append(ERROR_CLASSES)
        self.setup += [f"stack = [1.5] * {self.pick(2, 'N', '(N - 1)')}"] * ("stack" in failure)
        self.setup += [f"supply = iter({self.pick('x[:2]', 'x', 'range(N - 1)')})"] * ("supply" in failure)

        def body() -> str:
            position = self.pick("i", "i", "i", "(N + 1 - i)", "int(v)", "2", "(3 * i)")
            code = failure.replace("@", position)
            if self.chance(0.4):
                code = f"if {self.condition()}:\n{indent(code)}"
            return f"{self.add('1.5')}\n{self.handled(code, error) if self.chance(0.25) else code}"

        code = self.loop(body)
        self.ending.append(self.handled(code, error) if self.chance(0.25) else code)

    # Control flow.

    def loop(self, body: Callable[[], str], jumps: bool = True) -> str:
        head = self.pick(
            "for i, v in enumerate(x):",
            "for i, v in zip(range(N), x):",
            "for i in range(N):\n    v = x[i]",
            "for i in reversed(range(len(x))):\n    v = x[i]",
            "i = -1\nfor v in x:\n    i += 1",
            "i = -1\nwhile i < N - 1:\n    i += 1\n    v = x[i]",
            *["for i in range(N - int(x[0] > 2.0)):\n    v = x[i]"] * jumps,
        )
        self.in_loop = True
        lines = [body()]
        if jumps and self.chance(0.2):
            jump = self.pick("break", "continue", "continue")
            lines.insert(self.pick(0, 1), f"if {self.condition()}:\n    {jump}")
        self.in_loop = False
        return f"{head}\n{indent(*lines)}"

    def block(self, depth: int) -> str:
        return "\n".join(self.statement(depth) for _ in range(self.pick(1, 1, 2)))

    def statement(self, depth: int) -> str:
        if not depth or self.chance(0.55 if self.in_loop else 0.15):
            return self.pick(*self.statements)()
        if not self.in_loop and self.chance(0.6):
            return self.loop(lambda: self.block(depth - 1))
        inner = indent(self.block(depth - 1))
        if self.chance(0.12):
            step = self.name("step")
            return f"def {step}():\n{inner}\n{self.pick(f'{step}()', f'{self.condition()} and {step}()')}"
        if self.chance(0.1):
            return f"for _ in range({self.pick(2, f'int({self.traced()})')}):\n{inner}"
        otherwise = f"\nelse:\n{indent(self.block(0))}" if self.chance(0.3) else ""
        return f"if {self.condition()}:\n{inner}{otherwise}"

    def calls(self, arguments: str) -> str:
        """The second point mirrors the first, so that a branch on an entry goes the other way."""
        point = [round(self.random.uniform(1.05, 2.95), 6) for _ in range(12)]
        lines = [f"x = np.array({point})[:N]"]
        for k, x in enumerate(["x", "4 - x", "x", "4 - x"][: 4 if self.changes else 2]):
            if k > 1:
                changes = self.random.sample(self.changes, min(len(self.changes), self.pick(1, 1, 2)))
                lines += [fill(change, value=self.constant()) for change in changes]
            if self.observed and "implicit.cached_property" in self.parts:
                lines.append("state()")  # tracing fills a cache on any path: see docs/reference/python.md
            lines.append(f"yield lambda: f({x}, {arguments})")
        return f"def calls(f):\n{indent(*lines)}"

    def write(self, kind: str) -> str:
        for subject in self.random.sample(KINDS[:-1], 2) if kind == "mixed" else [kind]:
            getattr(self, subject)()
        body = [self.block(2)] if self.statements else []
        parameters = "".join(f"passed_{name}, " for name in self.passed)
        arguments = "".join(f"{name}, " for name in self.passed)
        result, entry = "total", ""
        if self.chance(0.12 if kind == "implicit" else 0.03):
            self.parts.append("entry")
            entry, first = self.pick(*ENTRIES)
            parameters, result = f"{parameters}p=1.0, q=2.0", "p * total + q * x[1]"
            arguments = first + arguments + self.pick("3.0", "q=3.0", "p=3.0", "q=3.0, p=4.0")
        lines = ["total = 0.5 * x[0]", *self.setup, *body, *self.ending, f"return {result}"]
        self.module += [f"def f(x, {parameters}):\n{indent(*lines)}", entry, self.calls(arguments)]
        if self.observed:
            self.module.append(f"def state():\n    return [{', '.join(self.observed)}]")
        tree = ast.parse("\n".join(self.module))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                self.declare(node)
        return ast.unparse(tree)

    def declare(self, function: ast.FunctionDef) -> None:
        """Makes its assignments reach the variables outside."""
        names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        if found := assigned & self.captured:
            function.body.insert(0, ast.Global(sorted(found)))
        if function.name.startswith("step") and (found := assigned & self.locals):
            function.body.insert(0, ast.Nonlocal(sorted(found)))


def kind_of(seed: int) -> str:
    return KINDS[seed % len(KINDS)]


def write_program(seed: int) -> Program:
    writer = Writer(seed)
    body = writer.write(kind_of(seed))
    trips = writer.pick(3, 4, UNROLLED), writer.pick(UNROLLED + 1, UNROLLED + 1, UNROLLED + 4)
    transforms = [writer.pick("Checkpoint", "Grad")]
    if writer.chance(0.125):  # compiling takes several times as long as the rest
        transforms.append(writer.pick("Jit", "Jit", "Jit Grad"))
    return Program(body, tuple(writer.parts), trips, tuple(transforms))
