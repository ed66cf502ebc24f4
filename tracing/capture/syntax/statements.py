"""Rewriting statements, so that the hooks decide which blocks run.

Note [Blocks]
Each arm and loop body becomes an inner function that shares the variables of the function around it. A hook
may then run it once, twice or not at all, and read and set the variables through its closure. A block that
jumps returns an Exit, and what follows it becomes a block as well:

    while x > 1:                 def test(): return truth(x > 1)
        if x > 9: return x       def leaves(): return leave(x)
        x = x / 2                def halves(): nonlocal x; x = x / 2
    return 0.0                   def body(): return branch(truth(x > 9), leaves, halves)
                                 def rest(): return leave(0.0)
                                 return proceed(while_loop(test, body, None), rest)

A generator cannot yield from an inner function, so it keeps its own control flow.
"""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from types import CodeType
from typing import Any

from .desugaring import desugared
from .expressions import (
    BLOCKS,
    OPERATORS,
    Expressions,
    assignment,
    can_wait,
    constant,
    hook,
    member,
    parameters,
    placed,
    thunk,
    unpacking,
    variable,
)
from .source import Source

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_UNDECORATED: dict[str, Any] = {k: [] for k in ast.FunctionDef._fields if k.endswith(("list", "params"))}


def rewrite(source: Source) -> CodeType:
    """The function's code with hooks in it. Unless it is a generator, it returns an Exit or None."""
    node, is_generator = source.node, bool(source.code.co_flags & inspect.CO_GENERATOR)
    body: list[ast.stmt]
    body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
    body = body if is_generator else desugared(body)
    names = [parameter.arg for parameter in node.args.posonlyargs + node.args.args]
    rewriter = _Statements(names[0] if names else None, source.code, body, is_generator)
    prelude: list[ast.stmt] = list(rewriter.declarations)
    if own := sorted(_bound(body) - rewriter.globals - rewriter.nonlocals):
        never = placed(ast.Assign([variable(name, node, True) for name in own], member("key", node)), node)
        # It never runs, but it makes the names local, for the blocks to share.
        prelude.append(placed(ast.If(constant(False, node), [never], []), node))
    return _named(source.compiled(prelude + rewriter.block(body, node)), source.code.co_name)


def _named(code: CodeType, name: str) -> CodeType:
    """Blocks go by their function's name in tracebacks."""
    constants = tuple(_named(x, name) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_consts=constants, co_name=name if code.co_name.startswith("_gf") else code.co_name)


def _in_scope(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*_SCOPES, ast.Name, ast.Constant)):
            pending += ast.iter_child_nodes(node)


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Those in scope. Unlike `_in_scope`, it does not look into expressions."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            for field in BLOCKS:
                yield from _statements(getattr(node, field, ()))


def _bound(nodes: Sequence[ast.AST]) -> set[str]:
    names = set()
    for node in _in_scope(nodes):
        if isinstance(node, ast.Name):
            names.add(None if isinstance(node.ctx, ast.Load) else node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        else:
            names.add(getattr(node, "name", None) or getattr(node, "rest", None))
    return {name for name in names if isinstance(name, str)}


def _bound_by(stmt: ast.stmt) -> set[str]:
    """By the statement itself, and not by those in its blocks or by a target that a hook can replace."""
    head = copy.copy(stmt)
    for field in ("body", "orelse", "finalbody"):
        if hasattr(stmt, field):
            setattr(head, field, [])
    nodes = list(_in_scope([head]))
    assigned = {x.id for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}
    return _bound([head]) - assigned | {x.target.id for x in nodes if isinstance(x, ast.NamedExpr)}


def _jumps(nodes: Sequence[ast.AST], kinds: tuple[type, ...] = _JUMPS) -> bool:
    """Whether control may leave these statements other than at their end or by an exception."""
    for node in nodes:
        if isinstance(node, ast.For | ast.While):
            if _jumps(node.body, (ast.Return,)) or _jumps(node.orelse, kinds):
                return True
        elif isinstance(node, kinds) or (
            not isinstance(node, (*_SCOPES, ast.expr)) and _jumps(list(ast.iter_child_nodes(node)), kinds)
        ):
            return True
    return False


class _Statements(Expressions):
    def __init__(
        self, first_parameter: str | None, code: CodeType, body: list[ast.stmt], is_generator: bool
    ) -> None:
        super().__init__(first_parameter, code)
        self.is_generator = is_generator
        self.declarations = [x for x in _statements(body) if isinstance(x, ast.Global | ast.Nonlocal)]
        self.globals = {name for x in self.declarations if isinstance(x, ast.Global) for name in x.names}
        self.nonlocals = {name for node in self.declarations for name in node.names} - self.globals
        self.declared = self.globals | self.nonlocals
        self.numbers = count()

    def block(self, stmts: Sequence[ast.stmt], where: ast.AST) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for position, stmt in enumerate(stmts):
            rest = list(stmts[position + 1 :])
            out += self.rebindings(stmt)
            if self.is_generator or not (isinstance(stmt, ast.If | ast.For | ast.While) or _jumps([stmt])):
                out += self.simple(stmt)
                continue
            if isinstance(stmt, ast.If) and rest:  # what follows belongs to the arm that does not jump
                if isinstance(stmt.body[-1], _JUMPS):
                    stmt, rest = ast.copy_location(ast.If(stmt.test, stmt.body, stmt.orelse + rest), stmt), []
                elif stmt.orelse and isinstance(stmt.orelse[-1], _JUMPS):
                    stmt, rest = ast.copy_location(ast.If(stmt.test, stmt.body + rest, stmt.orelse), stmt), []
            flow = self.flow(stmt, out)
            if _jumps([stmt]):
                flow = hook("proceed", stmt, flow, self.define(rest, out)) if rest else flow
                return [*out, placed(ast.Return(flow), stmt)]
            out.append(placed(ast.Expr(flow), stmt))
        return out or [placed(ast.Pass(), where)]

    def define(
        self, stmts: Sequence[ast.stmt], out: list[ast.stmt], *names: str, body: list[ast.stmt] | None = None
    ) -> ast.expr | None:
        """Append the definition of a block to `out`, and give its name. See Note [Blocks]."""
        if not stmts:
            return None
        where, name = stmts[0], f"_gf_{next(self.numbers)}"
        body = body or self.block(stmts, where)
        if named := sorted(_bound(stmts) & self.globals):
            body = [placed(ast.Global(named), where), *body]
        if shared := sorted(_bound(stmts) - self.globals):
            body = [placed(ast.Nonlocal(shared), where), *body]
        out.append(placed(ast.FunctionDef(name, parameters(where, *names), body, **_UNDECORATED), where))
        return variable(name, where)

    def run(self, stmts: list[ast.stmt], out: list[ast.stmt], body: list[ast.stmt], at: ast.AST) -> ast.expr:
        """Define a block that is already rewritten, and give the call of it."""
        block = self.define(stmts, out, body=body)
        assert block is not None
        return placed(ast.Call(block, [], []), at)

    def flow(self, stmt: ast.stmt, out: list[ast.stmt]) -> ast.expr:
        """The expression that runs a statement and gives its Exit."""
        if isinstance(stmt, ast.Return):
            return hook("leave", stmt, stmt.value and self.visit(stmt.value))
        if isinstance(stmt, ast.Break | ast.Continue):
            return member(type(stmt).__name__.upper(), stmt)
        if isinstance(stmt, ast.If):
            arms = self.define(stmt.body, out), self.define(stmt.orelse, out)
            return hook("branch", stmt, self.test(stmt.test), *arms)
        if isinstance(stmt, ast.For):
            bind = ast.Assign([stmt.target], variable("_gf_item", stmt.target))
            body = self.define([ast.copy_location(bind, stmt.target), *stmt.body], out, "_gf_item")
            return hook("for_loop", stmt, self.iterable(stmt.iter), body, self.define(stmt.orelse, out))
        if isinstance(stmt, ast.While):
            answer: ast.stmt = placed(ast.Return(self.test(stmt.test)), stmt)
            test = self.define([placed(ast.Expr(stmt.test), stmt)], out, body=[answer])
            return hook("while_loop", stmt, test, self.define(stmt.body, out), self.define(stmt.orelse, out))
        return self.run([stmt], out, self.simple(stmt), stmt)

    def rebindings(self, stmt: ast.stmt) -> list[ast.stmt]:
        """The checks that go before a statement which assigns to a global or nonlocal name."""
        checks: list[ast.stmt] = []
        if self.declarations:
            for name in sorted(_bound_by(stmt) & (self.globals | self.nonlocals)):
                mention = None if name in self.globals else thunk(variable(name, stmt))
                checks.append(placed(ast.Expr(hook("rebind", stmt, name, mention)), stmt))
        return checks

    def simple(self, stmt: ast.stmt) -> list[ast.stmt]:
        """A statement that runs as Python runs it."""
        new = self.visit(stmt)
        return new if isinstance(new, list) else [new]

    def compound(self, node: Any, **fields: Any) -> Any:
        new = copy.copy(node)
        for name in ("body", "orelse", "finalbody"):
            if getattr(node, name, None) and name not in fields:
                setattr(new, name, self.block(getattr(node, name), getattr(node, name)[0]))
        vars(new).update(fields)
        return new

    def visit_If(self, node: ast.If | ast.While) -> Any:
        return self.compound(node, test=self.test(node.test))

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> Any:
        return self.compound(node, target=self.visit(node.target), iter=self.items(node))

    def visit_With(self, node: ast.With) -> Any:
        items = [self.generic_visit(item) for item in node.items]
        for item in items:
            item.context_expr = hook("manager", node, item.context_expr)
        return self.compound(node, items=items)

    def visit_Match(self, node: ast.Match) -> Any:
        cases = [self.compound(case, guard=case.guard and self.test(case.guard)) for case in node.cases]
        patterns = [part for case in node.cases for part in ast.walk(case.pattern)]
        by_identity = any(isinstance(x, ast.MatchSingleton) and x.value is not None for x in patterns)
        subject = hook("matched", node, self.visit(node.subject), by_identity)
        return self.compound(node, subject=subject, cases=cases)

    def visit_Try(self, node: ast.Try | ast.TryStar) -> Any:
        out: list[ast.stmt] = []
        new = self.compound(node, handlers=[self.compound(handler) for handler in node.handlers])
        whole = new
        if node.orelse and _jumps(node.body) and not self.is_generator:
            new.body = [assignment("_gf_flow", self.run(node.body, out, new.body, node), node)]
            rest = self.define(node.orelse, out, body=new.orelse)
            new.orelse = [placed(ast.Return(hook("proceed", node, variable("_gf_flow", node), rest)), node)]
        if _jumps(node.finalbody) and not self.is_generator:
            watch = hook("swallowing", node.finalbody[0], member("Anything", node))
            new.body = [placed(ast.With([ast.withitem(watch, None)], new.body), node)]
            flow = self.run(node.finalbody, out, new.finalbody, node)
            test = placed(ast.NamedExpr(variable("_gf_last", node, True), hook("decided", node, flow)), node)
            jump = placed(ast.Return(variable("_gf_last", node)), node)
            new.finalbody = [placed(ast.If(test, [jump], []), node)]
        if node.finalbody and not self.is_generator:
            name = f"_gf_{next(self.numbers)}"
            begin = placed(ast.Attribute(variable(name, node), "begin", ast.Load()), node)
            new.finalbody = [placed(ast.Expr(placed(ast.Call(begin, [], []), node)), node), *new.finalbody]
            cleanup = ast.withitem(hook("Cleanup", node), variable(name, node, True))
            whole = placed(ast.With([cleanup], [new]), node)
        if node.handlers:
            caught = [handler.type or member("Anything", node) for handler in node.handlers]
            watch = hook("Catching", node.handlers[0], thunk(placed(ast.Tuple(caught, ast.Load()), node)))
            new.body = [placed(ast.With([ast.withitem(watch, None)], new.body), node.handlers[0])]
            ours = ast.ExceptHandler(member("OURS", node), None, [placed(ast.Raise(None, None), node)])
            new.handlers.insert(0, placed(ours, node))
        return [*out, whole]

    visit_TryStar = visit_Try

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        new = copy.copy(node)
        new.args = self.defaults(node.args)
        new.decorator_list = [hook("decorator", x, self.visit(x)) for x in node.decorator_list]
        return new

    def visit_ClassDef(self, node: ast.ClassDef) -> list[ast.stmt]:
        """Its body is not followed, so all that it mentions is guarded."""
        parts = [part for part in _in_scope(node.body) if isinstance(part, ast.Name)]
        mentioned = placed(ast.Tuple([variable(part.id, node) for part in parts], ast.Load()), node)
        return [placed(ast.Expr(hook("exposed", node, thunk(mentioned))), node), node]

    def visit_AsyncFunctionDef(self, node: ast.stmt) -> ast.stmt:
        return node

    visit_TypeAlias = visit_AsyncFunctionDef

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return placed(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        names = [(alias.name, variable(alias.asname or alias.name, node)) for alias in node.names]
        return [node, *(placed(ast.Expr(hook("imported", node, node.module, *pair)), node) for pair in names)]

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        new = self.generic_visit(node)
        new.value = unpacking(node.targets, new.value)
        return new

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return placed(ast.Pass(), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target: Any = copy.copy(node.target)
        out = []
        if not isinstance(target, ast.Name):  # the container and the key are evaluated once
            out.append(assignment("_gf_owner", self.place(target.value), node))
            target.value = variable("_gf_owner", node)
        if isinstance(target, ast.Subscript):
            key = placed(ast.Subscript(member("key", node), self.visit(target.slice), ast.Load()), node)
            out.append(assignment("_gf_key", key, node))
            target.slice = variable("_gf_key", node)
        old = copy.copy(target)
        old.ctx = ast.Load()
        is_sum = isinstance(old, ast.Subscript) and isinstance(node.op, ast.Add | ast.Sub)
        old = hook("summand", node, old.value, self.visit(old.slice)) if is_sum else self.visit(old)
        value = hook("in_place", node, OPERATORS[type(node.op)], old, self.visit(node.value))
        return [*out, placed(ast.Assign([self.visit(target)], value), node)]

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        new = self.generic_visit(node)
        if new.exc is not None and can_wait(node):
            new.exc = hook("raised", node, thunk(new.exc))
        return new

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = thunk(self.visit(node.msg)) if node.msg and can_wait(node.msg) else None
        check = placed(ast.Expr(hook("assertion", node, self.test(node.test), message)), node)
        return placed(ast.If(variable("__debug__", node), [check], []), node)
