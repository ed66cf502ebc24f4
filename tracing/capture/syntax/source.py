"""Finding the syntax tree of a function, and proving that it is the one that is running.

A file may have been edited since it was imported, so a tree counts only if it compiles to the same bytecode.
"""

from __future__ import annotations

import ast
import copy
import dis
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from . import magics

HOOKS = "_gf"  # the free variable through which rewritten code reaches the hooks
WRAPPER = "_gf_scope"
EVALUATING = ("query", "eval")  # methods of pandas' that read variables named in a string
_LAZY_ANNOTATIONS = 0x1000000  # the compiler flag of `from __future__ import annotations`
_NAMING_GLOBALS = {  # with how many flag bits the position of the name is shifted
    dis.opmap[name]: int(name == "LOAD_GLOBAL")
    for name in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
    if name in dis.opmap
}


class Source(NamedTuple):
    """A function's definition, and the surroundings that affect how it compiles."""

    code: CodeType
    node: ast.FunctionDef | ast.Lambda
    owner: str | None  # the enclosing class, whose name goes into private names
    imported: tuple[str, ...]  # the compiler treats a call on an imported name specially

    def compiled(self, body: list[ast.stmt] | ast.expr) -> CodeType:
        """The code of a function with our parameters, our free variables and this body."""
        parameters = copy.copy(self.node.args)
        parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
        free = [name for name in self.code.co_freevars if name != "__class__" or not self.owner]
        lines = [f"import {name}" for name in self.imported]
        lines += [f"def {WRAPPER}():", f" {' = '.join([HOOKS, *free])} = None"]
        lines += [f" class _____{self.owner}:"] * bool(self.owner)  # leading underscores do not count
        depth = 2 if self.owner else 1
        lines += [" " * depth + ("def _gf_body(): 0" if isinstance(body, list) else "lambda: 0")]
        module = ast.parse("\n".join(lines))
        place: Any = module
        for _ in range(depth + 1):
            place = place.body[-1]
        place = ast.copy_location(place if isinstance(body, list) else place.value, self.node)
        place.args, place.body = parameters, body
        flags = self.code.co_flags & _LAZY_ANNOTATIONS
        code: CodeType = compile(module, self.code.co_filename, "exec", flags, True)
        for _ in range(depth + 1):
            code = inner_codes(code)[-1]
        return code


def inner_codes(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def all_codes(code: CodeType) -> list[CodeType]:
    return [code, *(nested for inner in inner_codes(code) for nested in all_codes(inner))]


def find(code: CodeType, namespace: dict[str, Any]) -> Source | None:
    """Its `code` names the file that holds the text, which for a magic's is not the one that it came with."""
    for _ in range(2):
        if source := _find_in("".join(linecache.getlines(code.co_filename, namespace)), code):
            return source
        linecache.checkcache(code.co_filename)  # the module may have been reloaded
    for text in magics.texts(code, namespace):
        if source := _find_in(text, code):
            return source._replace(code=code.replace(co_filename=magics.filed(text, code)))
    return None


def _find_in(text: str, code: CodeType) -> Source | None:
    tree, imported = _parsed(text)
    used = tuple(imported.intersection(name for inner in all_codes(code) for name in _names(inner)))
    for node, owner in _definitions(tree, code, None):
        for names in dict.fromkeys([used, ()]):  # IPython compiles each statement on its own
            if _is_running(source := Source(code, node, owner, names)):
                return source
    return None


def _names(code: CodeType) -> tuple[str, ...]:
    return code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.AST, set[str]]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        tree = ast.parse("")
    return tree, set(_imports(tree))


def _imports(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.alias):
            yield (child.asname or child.name).partition(".")[0]
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _imports(child)


def _definitions(
    node: ast.AST, code: CodeType, owner: str | None
) -> Iterator[tuple[ast.FunctionDef | ast.Lambda, str | None]]:
    """The functions of this name that begin on the code's first line."""
    for child in ast.iter_child_nodes(node):
        first = min(getattr(part, "lineno", 0) for part in [child, *getattr(child, "decorator_list", ())])
        if first and not first <= code.co_firstlineno <= getattr(child, "end_lineno", first):
            continue
        is_ours = (first, getattr(child, "name", "<lambda>")) == (code.co_firstlineno, code.co_name)
        if is_ours and isinstance(child, ast.FunctionDef | ast.Lambda):
            yield child, owner
        yield from _definitions(child, code, child.name if isinstance(child, ast.ClassDef) else owner)


def _is_running(source: Source) -> bool:
    try:
        ours, theirs = source.compiled(source.node.body), source.code
    except SyntaxError:
        return False
    if not any("@pytest_ar" in code.co_names for code in all_codes(theirs)):
        return bool(_fingerprint(ours) == _fingerprint(theirs))
    asserts = [node for node in ast.walk(source.node) if isinstance(node, ast.Assert)]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return _outline(ours, skipped) == _outline(theirs, skipped)


def _fingerprint(x: Any) -> Any:
    if isinstance(x, CodeType):
        counts = x.co_argcount, x.co_kwonlyargcount
        return x.co_code, x.co_exceptiontable, counts, _names(x), list(map(_fingerprint, x.co_consts))
    if isinstance(x, str) and "<locals>" in x:
        return None  # the qualified name of an inner class
    return x if isinstance(x, frozenset) else repr(x)


def _outline(code: CodeType, skipped: set[int]) -> set[Any]:
    """What is loaded, stored and computed where, apart from the lines that pytest has rewritten."""
    kinds = ("LOAD_", "STORE_", "BINARY_", "UNARY_", "COMPARE_", "IS_", "CONTAINS_")
    return {
        (step.positions, step.opname.split("_")[0], step.argrepr.removeprefix("NULL + "))
        for inner in all_codes(code)
        for step in dis.get_instructions(inner)
        if step.opname.startswith(kinds) and step.positions and step.positions.lineno not in skipped
        if step.argval is not None and not isinstance(step.argval, CodeType)
        if "<locals>" not in step.argrepr
    }


def mentioned(query: str) -> list[str]:
    """The names after an `@`, outside quotes, which pandas takes for variables."""
    return re.findall(r"@([^\W\d]\w*)", re.sub(r"'[^']*'|\"[^\"]*\"|`[^`]*`", "", query))


@lru_cache(maxsize=1024)
def globals_read(code: CodeType) -> tuple[str, ...]:
    """The bytecode is decoded here, as `dis` takes longer than tracing a small function does."""
    names: dict[str, None] = {}
    for inner in all_codes(code):
        if not set(EVALUATING).isdisjoint(inner.co_names):
            names |= dict.fromkeys(name for x in inner.co_consts if type(x) is str for name in mentioned(x))
        number = 0
        for opcode, low in zip(inner.co_code[::2], inner.co_code[1::2]):
            number |= low
            if opcode in _NAMING_GLOBALS:
                names[inner.co_names[number >> _NAMING_GLOBALS[opcode]]] = None
            number = number << 8 if opcode == dis.EXTENDED_ARG else 0
    return tuple(names)
