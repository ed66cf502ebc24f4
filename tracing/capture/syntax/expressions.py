"""Rewriting expressions into calls of the hooks. The tree that was found is never changed.

Inner functions, lambdas and classes are left as they are, and are rewritten when they are called.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from types import CodeType
from typing import Any, TypeVar

from .source import EVALUATING, HOOKS, all_codes, globals_read, mentioned

N = TypeVar("N", bound=ast.AST)

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos",
    ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge", ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")  # the fields that hold statements
_FOLDS = {"sum", "min", "max", "any", "all", "list", "tuple"}
_LAZY = {"map", "filter", "zip", "enumerate", "iter", "chain", "islice"}  # these keep a generator for later
_SOLVERS = set(  # SciPy's, which are done with a function when they return
    """bisect brent brenth brentq curve_fit dblquad fixed_point fixed_quad fmin fminbound fsolve golden
    leastsq least_squares minimize minimize_scalar newton nquad odeint quad quad_vec ridder root root_scalar
    solve_ivp toms748 tplquad""".split()  # noqa: SIM905
)
_MESSAGES = {"print", "debug_print", "warn", "debug", "info", "warning", "error", "critical", "write"}


def placed(node: N, where: ast.AST) -> N:
    """A new node, at the start of one of the user's. The traceback then shows that line."""
    new: Any = node
    old: Any = where
    new.lineno = new.end_lineno = old.lineno
    new.col_offset = old.col_offset
    new.end_col_offset = old.end_col_offset if old.end_lineno == old.lineno else old.col_offset
    return node


def variable(name: str, where: ast.AST, store: bool = False) -> ast.Name:
    return placed(ast.Name(name, ast.Store() if store else ast.Load()), where)


def constant(value: Any, where: ast.AST) -> ast.expr:
    return placed(ast.Constant(value), where)


def assignment(name: str, value: ast.expr, where: ast.AST) -> ast.stmt:
    return placed(ast.Assign([variable(name, where, True)], value), where)


def member(name: str, where: ast.AST) -> ast.expr:
    return placed(ast.Attribute(variable(HOOKS, where), name, ast.Load()), where)


def hook(name: str, where: ast.AST, *args: Any, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
    nodes = [arg if isinstance(arg, ast.expr) else constant(arg, where) for arg in args]
    return placed(ast.Call(member(name, where), nodes, list(keywords)), where)


def parameters(where: ast.AST, *names: str) -> ast.arguments:
    return ast.arguments([], [placed(ast.arg(name), where) for name in names], None, [], [], None, [])


def _queried(node: ast.Call) -> list[str]:
    """The variables that the text of what may be `df.query("x > @limit")` mentions."""
    if getattr(node.func, "attr", None) not in EVALUATING or {k.arg for k in node.keywords} - {"engine"}:
        return []
    parts = [part for x in node.args[:1] for part in (x.values if isinstance(x, ast.JoinedStr) else [x])]
    return mentioned(" ".join(str(part.value) for part in parts if isinstance(part, ast.Constant)))


def thunk(body: ast.expr, *names: str) -> ast.expr:
    return placed(ast.Lambda(parameters(body, *names), body), body)


def can_wait(*nodes: ast.AST) -> bool:
    """Whether these mean the same inside a lambda."""
    tied = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return not any(isinstance(part, tied) for node in nodes for part in ast.walk(node))


def nesting(target: ast.expr) -> int:
    return 1 + max(map(nesting, target.elts), default=0) if isinstance(target, ast.Tuple | ast.List) else 0


def unpacking(targets: Sequence[ast.expr], value: ast.expr) -> ast.expr:
    """A value, made fit for Python to take apart for these targets."""
    depth = max(map(nesting, targets))
    if depth > (len(targets) == 1):
        value = hook("unpacked", value, value, depth - 1)
    return hook("iterate", value, value) if len(targets) == 1 and depth else value


def _is_arithmetic(node: ast.AST) -> bool:
    """Whether it can be part of an expression on literal numbers alone."""
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.operator | ast.USub)


class Expressions(ast.NodeVisitor):
    def __init__(self, first_parameter: str | None, code: CodeType) -> None:
        self.first_parameter = first_parameter
        self.declared: set[str] = set()  # global or nonlocal
        self.outer = {*globals_read(code), *code.co_freevars}  # the names that may be either
        variables = {
            name for x in all_codes(code) for name in (*x.co_varnames, *x.co_cellvars, *x.co_freevars)
        }
        self.only_global = {name for name in self.outer - variables if "__" not in name}  # and not mangled

    def generic_visit(self, node: N) -> N:
        new = copy.copy(node)
        for name, old in ast.iter_fields(node):
            if isinstance(old, list):
                setattr(new, name, [self.visit(x) if isinstance(x, ast.AST) else x for x in old])
            elif isinstance(old, ast.AST) and old._fields:
                setattr(new, name, self.visit(old))
        return new

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return ast.copy_location(ast.Lambda(self.defaults(node.args), node.body), node)

    def defaults(self, old: ast.arguments) -> ast.arguments:
        new = copy.copy(old)
        new.defaults = [self.visit(x) for x in old.defaults]
        new.kw_defaults = [x and self.visit(x) for x in old.kw_defaults]
        return new

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return hook("load", node, self.place(node))
        return self._variable(node) if node.id in self.declared else node

    def _variable(self, node: ast.Name) -> ast.expr:
        mention = hook("Variable", node, thunk(variable(node.id, node)))
        return ast.copy_location(ast.Attribute(mention, "value", node.ctx), node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return ast.copy_location(ast.NamedExpr(node.target, self.visit(node.value)), node)

    def own(self, target: ast.expr) -> Any:
        """The target of a comprehension, whose names are its own."""
        declared, self.declared = self.declared, set()
        try:
            return self.visit(target)
        finally:
            self.declared = declared

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        place = self.place(node)
        return hook("load", node, place) if isinstance(node.ctx, ast.Load) else place

    visit_Subscript = visit_Attribute  # type: ignore[assignment]

    def place(self, node: ast.expr) -> ast.expr:
        """An expression whose value is only looked into, so that no more of it is guarded than is read."""
        if isinstance(node, ast.Attribute):
            owner = hook("Attributes", node, self.place(node.value))
            return ast.copy_location(ast.Attribute(owner, node.attr, node.ctx), node)
        if isinstance(node, ast.Subscript):
            items = hook("Subscripts", node, self.place(node.value))
            return ast.copy_location(ast.Subscript(items, self.visit(node.slice), node.ctx), node)
        if not isinstance(node, ast.Name):
            return self.visit(node)  # type: ignore[no-any-return]
        if node.id in self.only_global:
            return ast.copy_location(hook("named", node, node.id), node)
        is_mangled = node.id.startswith("__") and not node.id.endswith("__")
        return self._variable(node) if node.id in self.outer or is_mangled else node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        new = self.generic_visit(node)
        new.value = hook("spread", node, new.value) if isinstance(node.ctx, ast.Load) else new.value
        return new

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("marked", node, self.generic_visit(node))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        if node.conversion != -1 and node.format_spec:  # the text must be marked before it is padded
            text = ast.JoinedStr([placed(ast.FormattedValue(node.value, node.conversion), node)])
            node = placed(ast.FormattedValue(placed(text, node), -1, node.format_spec), node)
        new = self.generic_visit(node)
        new.value = hook("shown", node.value, new.value)
        return new

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        new = self.generic_visit(node)
        new.value = new.value if node.arg else hook("entries", node.value, new.value)
        return new

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        new = self.generic_visit(node)
        new.values = [x if key else hook("entries", x, x) for key, x in zip(new.keys, new.values)]
        new.keys = [key and _keyed(key) for key in new.keys]
        return new

    def visit_Set(self, node: ast.Set) -> ast.expr:
        items = placed(ast.Tuple(self.generic_visit(node).elts, ast.Load()), node)
        return placed(ast.Set([placed(ast.Starred(_keyed(items), ast.Load()), node)]), node)

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        new = self.generic_visit(node)
        new.key = _keyed(new.key)
        return new

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        new = self.generic_visit(node)
        new.elt = _keyed(new.elt)
        return new

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        """What takes the item may be code that is not followed."""
        item = node.value and hook("unpacked", node, self.visit(node.value), 0)
        return ast.copy_location(ast.Yield(item), node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        new = self.generic_visit(node)
        new.elt = hook("unpacked", node.elt, new.elt, 0)
        return new

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.copy_location(ast.YieldFrom(hook("iterate", node, self.visit(node.value))), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if all(map(_is_arithmetic, ast.walk(node))):  # Python folds it, so other hooks must not see it
            return node
        operands = map(self.visit, (node.left, node.right))
        return hook("binary", node, OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("negation", node, self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return hook("unary", node, OPERATORS[type(node.op)], self.visit(node.operand))

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so that `n and x > 0` has one type."""
        if isinstance(node, ast.BoolOp) and can_wait(*node.values[1:]):
            return self._short_circuit(node, [self.test(value) for value in node.values])
        return hook("truth", node, self.visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        if not can_wait(*node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name, result = "both" if isinstance(node.op, ast.And) else "either", values.pop()
        while values:
            result = hook(name, node, values.pop(), thunk(result))
        return result

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        arms = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return hook("choose", node, self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if not can_wait(*node.comparators[1:]):
            return self.generic_visit(node)
        names, operands = [OPERATORS[type(op)] for op in node.ops], list(map(self.visit, node.comparators))
        later = [part for name, operand in zip(names[1:], operands[1:]) for part in (name, thunk(operand))]
        return hook("compare", node, self.visit(node.left), names[0], operands[0], *later)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self.first_parameter:
            args: list[ast.expr] = [variable("__class__", node), variable(self.first_parameter, node)]
            return placed(ast.Call(node.func, args, []), node)
        if name in ("locals", "vars", "dir", "globals") and not node.args:  # these look at the calling frame
            if name == "dir":
                return hook("listed", node, placed(ast.Call(variable("locals", node), [], []), node), node)
            return hook("from_outside" if name == "globals" else "listed", node, node)
        source = node.args[0] if name in _FOLDS and node.args else None
        if isinstance(source, ast.GeneratorExp | ast.ListComp) and _is_plain(source):
            is_list = isinstance(source, ast.ListComp)
            return self._call("fold", node, self._producer(source), is_list, *map(self.visit, node.args[1:]))
        if isinstance(source, ast.Call) and getattr(source.func, "id", None) == "map" and not source.keywords:
            producer = self._call("mapping", source, *map(self.visit, source.args))
            return self._call("fold", node, producer, False, *map(self.visit, node.args[1:]))
        is_message = _called(node) in _MESSAGES
        call = self._call("call", node, *map(self.visit, node.args))
        if names := _queried(node):
            values = [self.visit(variable(name, node)) for name in names]
            given = placed(ast.Dict([constant(name, node) for name in names], values), node)
            call.args[0] = hook("with_variables", node, call.args[0], thunk(given))  # type: ignore[attr-defined]
        return hook("quietly", node, thunk(call)) if is_message and can_wait(node) else call

    def _call(self, name: str, node: ast.Call, *args: Any) -> ast.expr:
        """A hook that takes the callee, these arguments and the call's keywords."""
        keywords = list(map(self.visit, node.keywords))
        return hook(name, node, self.visit(node.func), *args, keywords=keywords)

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop runs over. Here `range`, `zip` and the like may give a sequence of traced length."""
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in (*_FOLDS, "super", "vars"):
            return self._call("sequence", node, *map(self.iterable, node.args))
        return self.visit(node)  # type: ignore[no-any-return]

    def items(self, loop: ast.comprehension | ast.For) -> ast.expr:
        """What a loop runs over, where Python runs the loop itself."""
        items, depth = hook("iterate", loop.iter, self.visit(loop.iter)), nesting(loop.target)
        return hook("each_unpacked", loop.iter, items, depth - 1) if depth else items

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        tests = list(map(self.test, node.ifs))
        return ast.comprehension(self.own(node.target), self.items(node), tests, node.is_async)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return hook("collect", node, self._producer(node)) if _is_plain(node) else self.generic_visit(node)

    def _producer(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """A comprehension as loops that hand each item to a function."""
        body: ast.expr = placed(ast.Call(variable("_gf_emit", node), [self.visit(node.elt)], []), node.elt)
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                body = hook("branch", condition, self.test(condition), thunk(body), None)
            # A comprehension over one item is the only expression that binds a pattern.
            item = unpacking([clause.target], variable("_gf_item", node))
            single = placed(ast.Tuple([item], ast.Load()), node)
            binding = ast.comprehension(self.own(clause.target), single, [], 0)
            bound = placed(ast.ListComp(body, [binding]), node)
            first = placed(ast.Subscript(bound, constant(0, node), ast.Load()), node)
            body = hook("for_loop", clause.iter, self.iterable(clause.iter), thunk(first, "_gf_item"), None)
        return thunk(body, "_gf_emit")


def _keyed(key: ast.expr) -> ast.expr:
    return key if isinstance(key, ast.Constant) else hook("keyed", key, key)


def _is_plain(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """False if a closure could see that the trips of a comprehension share their variables."""
    parts = list(ast.walk(node))[1:]
    calls = [part for part in parts if isinstance(part, ast.Call) and _called(part) not in _LAZY]
    used_up = [arg.value if isinstance(arg, ast.Starred) else arg for call in calls for arg in call.args]
    used_up += [part.iter for part in parts if isinstance(part, ast.comprehension)]
    solved = [part for call in calls if _called(call) in _SOLVERS for part in ast.walk(call)]
    closures = [part for part in parts if isinstance(part, ast.Lambda | ast.GeneratorExp)]
    return can_wait(node) and all(
        part in (solved if type(part) is ast.Lambda else used_up) for part in closures
    )


def _called(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)
