"""Tracing the rules of a Custom function for one call of it, and holding them to their contract."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import CellType, FunctionType
from typing import Any

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Items, Kind, Leaf, Missing
from ..base.guards import look_up
from ..base.types import Type
from ..ir.calls import Call
from ..ir.complex.ops import paired
from ..ir.effects import silent
from ..ir.program import Block, Const, Value, Var
from ..tracing import capture
from ..tracing.capture.state.session import session
from ..tracing.capture.state.snapshots import Moment, is_local
from ..tracing.core.boundaries import rule_template
from ..tracing.core.operands import fits, value_of
from ..tracing.core.registry import name_of
from ..tracing.core.sizes import matched
from ..tracing.core.trace import current, refusal
from ..tracing.core.traced import Traced, is_python_number, stand_ins, wrap, wrap_as
from ..tracing.core.trees import leaf_forms, leaf_of, patterns, unflatten
from ..tracing.functions import Arguments, TracedCall, trace_call
from ..transformed.differentiating import per_float
from ..transformed.signatures import Spelling, by_position, positional_count, signature_of
from ..transforms.autodiff.activity import active_values
from ..transforms.autodiff.transposition import transposed_rule
from ..transforms.simplify import simplify
from ..tree import aligned


@dataclass
class Rules:
    pushforward: Callable[..., Any] | None = None
    pullback: Callable[..., Any] | None = None

    @property
    def exist(self) -> bool:
        return bool(self.pushforward or self.pullback)

    def capture_traced_values(self) -> bool:
        cells = [
            cell
            for rule in (self.pushforward, self.pullback)
            for cell in getattr(rule, "__closure__", None) or ()
        ]
        return bool(stand_ins([look_up(cell, "cell_contents", item=False) for cell in cells], []))

    def positional(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any], Spelling]:
        """The call with as many positional arguments as the rules take, defaults included."""
        rule = self.pullback or self.pushforward
        taken = positional_count(rule) if rule else None
        if taken is None:
            return by_position(function, args, kwargs)
        count = taken - 1 if self.pullback else taken // 2
        return by_position(function, args, kwargs, count, most=count)


@dataclass(eq=False)
class CallSite:
    """One call. Its operands are the leaves in `passed`, what its body captures, and what its rules do."""

    function: Callable[..., Any]
    rules: Rules
    arguments: Arguments  # with None in place of the leaves that are operands
    passed: list[int]  # first those that are parameters of the body, then the other traced ones
    params: int
    captured: tuple[Type, ...]
    result: Form
    at: Location
    moment: Moment
    for_rules: tuple[Type, ...] = ()
    traced: dict[str, Block] = field(default_factory=dict)

    @staticmethod
    def of(
        function: Callable[..., Any],
        rules: Rules,
        arguments: Arguments,
        varied: list[int],
        call: TracedCall,
        at: Location,
    ) -> CallSite:
        fixed, passed = list(arguments.leaves), list(varied)
        for k, x in enumerate(fixed):
            if k not in varied and isinstance(x, Traced):
                if x.read() in current().pinned:  # the body needed its value, so the rules may too
                    fixed[k] = x.known(floats=True)
                else:
                    passed.append(k)
        kept = arguments._replace(leaves=[None if k in passed else x for k, x in enumerate(fixed)])
        captured = tuple(var.type for var in call.captures)
        bound = Rules(as_bound_now(rules.pushforward), as_bound_now(rules.pullback))
        moment = Moment(bound.pushforward, bound.pullback, *arguments.statics)
        return CallSite(function, bound, kept, passed, len(varied), captured, call.result, at, moment)

    @property
    def operand_types(self) -> list[Type]:
        forms = self.arguments.leaf_forms
        return [*(forms[k].type.paired for k in self.passed), *self.captured, *self.for_rules]

    @property
    def name(self) -> str:
        return name_of(self.function)

    def widened(self, body: Block) -> Block:
        """The body, taking also the operands that only the rules read."""
        extra = map(Var, self.operand_types[self.params : len(self.passed)])
        return replace(
            body,
            params=(
                *body.params[: self.params],
                *extra,
                *body.params[self.params :],
                *map(Var, self.for_rules),
            ),
        )

    def pushforward(self, varying: tuple[bool, ...]) -> Block:
        return self._rule("pushforward", "pullback", varying)

    def pullback(self, varying: tuple[bool, ...]) -> Block:
        return self._rule("pullback", "pushforward", varying)

    def _rule(self, wanted: str, other: str, varying: tuple[bool, ...]) -> Block:
        self._require_covered(varying)
        if getattr(self.rules, wanted):
            return self._traced(wanted)
        if wanted not in self.traced:
            rule = transposed_rule(self._traced(other), len(varying) + len(leaf_forms(self.result)))
            if isinstance(rule, str):
                message = f"{self.name} needs a {wanted}: its {other} {rule}"
                hint = f"add one:\n{self._template(wanted)}"
                at = _line_of(getattr(self.rules, other), self.at)
                raise TransformError(ErrorCode.BAD_CUSTOM_RULE, message, at, hint)  # Jacobian may recover
            self.traced[wanted] = rule
        return self.traced[wanted]

    def _require_covered(self, varying: tuple[bool, ...]) -> None:
        if not self.rules.exist:
            hint = f"give it a rule:\n{self._template('pullback')}"
            raise refusal(
                ErrorCode.NOT_DIFFERENTIABLE, f"{self.name} is opaque and has no rule", hint, self.at
            )
        owners, count = self.arguments.owners, len(self.arguments.forms) - len(self.arguments.keywords)
        covered = [owners[k] < count for k in self.passed] + [False] * len(self.captured)
        if any(varies and not known for varies, known in zip(varying, covered)):
            message = f"{self.name} depends on a differentiated value that its rules give no derivative for"
            hint = "pass it by position, not by keyword or closure; or apply gf.stop_gradient before the call"
            raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, hint, self.at)

    def trace_early(self) -> list[Var]:
        """Trace the rules now, while the traced values in their closures are alive. Those become operands."""
        calls = {
            which: self._trace(which) for which in ("pushforward", "pullback") if getattr(self.rules, which)
        }
        extra = list(dict.fromkeys(var for call in calls.values() for var in call.captures))
        known, zeros = len(self.operand_types), tuple(Const(var.type, 0) for var in extra)
        for which, call in calls.items():
            own, results = call.block.params[: len(call.varied)], call.block.results
            params = (*own[:known], *extra, *own[known:])
            if which == "pushforward":
                params += tuple(Var(var.type) for var in extra)
            self._keep(which, Block(params, call.block.stmts, results + zeros * (which == "pullback")))
        self.for_rules = tuple(var.type for var in extra)
        return extra

    def _traced(self, which: str) -> Block:
        if which not in self.traced:
            call = self._trace(which)
            if call.captures:
                message = f"the {which} of {self.name} reads a traced value that is not among its arguments"
                at = _line_of(getattr(self.rules, which), self.at)
                raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, "pass it as an argument", at)
            self._keep(which, call.block)
        return self.traced[which]

    def _keep(self, which: str, rule: Block) -> None:
        stmts = (s.map_regions(silent) if isinstance(s.op, Call) else s for s in rule.stmts)  # it has printed
        self.traced[which] = _as_derived(simplify(replace(rule, stmts=tuple(stmts))))

    def _trace(self, which: str) -> TracedCall:
        results, position = [leaf.type.paired for leaf in leaf_forms(self.result)], current().at
        seeds = self.operand_types if which == "pushforward" else results
        forms = [Leaf(Kind.SCALAR, type) for type in (*self.operand_types, *results, *seeds)]
        blanks = Arguments(tuple(forms), (), [None] * len(forms))
        with self.moment.revisited():
            varied = dict(enumerate(forms))
            call = trace_call(
                lambda *xs: self._run(which, list(map(value_of, xs))), blanks, varied, prints=True
            )
        current().at = position
        return self._without_value(call, len(results)) if which == "pushforward" else call

    def _without_value(self, call: TracedCall, count: int) -> TracedCall:
        """Drop the value that a pushforward returns, unless it has changed places with the tangent."""
        seeds = range(len(call.varied) - len(self.operand_types), len(call.varied))
        value, tangent = range(count), range(count, 2 * count)
        if active_values(call.block, seeds, value) and not active_values(call.block, seeds, tangent):
            at = _line_of(self.rules.pushforward, self.at)
            raise self._bad("pushforward", "returns (tangent, value) in place of (value, tangent)", at)
        return replace(call, block=replace(call.block, results=call.block.results[count:]))

    def _run(self, which: str, values: Sequence[Value]) -> list[Any]:
        """Call a rule on (*operands, *results, *seeds), and flatten what it returns."""
        rule, forms, outputs = getattr(self.rules, which), self.arguments.leaf_forms, leaf_forms(self.result)
        count, at = len(self.operand_types), _line_of(rule, self.at)
        results, seeds = values[count : count + len(outputs)], values[count + len(outputs) :]
        leaves = {k: wrap_as(value, forms[k]) for k, value in zip(self.passed, values)}
        given = [leaves.get(k, x) for k, x in enumerate(self.arguments.leaves)]
        args, kwargs = self.arguments.rebuild(given)
        if _wants_result(rule):
            kwargs["result"] = unflatten(self.result, map(wrap_as, results, outputs))
        whole = Items(tuple, self.arguments.forms[: len(args)])
        of_arguments = patterns(whole, given)
        of_result = list(map(wrap, patterns(self.result, results)))
        if which == "pushforward":
            tangents = dict(zip(self.passed, seeds))
            args += _derivative_tree(
                whole, [tangents.get(k) or Const(x.type.paired, 0) for k, x in enumerate(forms)], of_arguments
            )
        else:
            args += (_derivative_tree(self.result, seeds, of_result),)
        try:
            if signature := signature_of(rule):
                signature.bind(*args, **kwargs)
        except TypeError as error:
            raise self._bad(which, f"cannot take this call's arguments: {error}", at) from None
        returned = capture.call(rule, *args, **kwargs)
        flat = (
            self._pushed(returned, of_result, at)
            if which == "pushforward"
            else self._pulled(whole, returned, of_arguments, at)
        )
        return list(map(wrap, flat))

    def _pushed(self, returned: Any, places: list[Any], at: Location) -> list[Value]:
        """The leaves of the value, then those of the tangent."""
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise self._bad("pushforward", "must return the pair (value, tangent)", at)
        numbers = range(len(leaf_forms(self.result)))
        value = self._checked("pushforward", "value", self.result, returned[0], numbers, places, at)
        return value + self._checked("pushforward", "tangent", self.result, returned[1], numbers, places, at)

    def _pulled(self, whole: Items, returned: Any, places: list[Any], at: Location) -> list[Value]:
        """A gradient for each operand: zero for those that are not among the positional arguments."""
        gradients, count = self._one_per_argument(whole, returned, at), len(leaf_forms(whole))
        own = [k for k in self.passed if k < count]
        found = dict(zip(own, self._checked("pullback", "gradient", whole, gradients, own, places, at)))
        numbers = [*self.passed, *[-1] * len(self.captured)]
        return [found.get(k) or Const(type, 0) for k, type in zip(numbers, self.operand_types)]

    def _one_per_argument(self, whole: Items, returned: Any, at: Location) -> tuple[Any, ...]:
        count, many = len(whole.children), type(returned) in (tuple, list)
        if returned is None:
            raise self._bad("pullback", "returns nothing", at)
        first = whole.children[0]
        is_wrapped = many and len(returned) == 1 and _fits(first, returned[0])
        if count == 1 and not is_wrapped and (not many or _fits(first, returned)):
            return (returned,)  # a lone gradient needs no tuple
        if not many or len(returned) != count:
            found = len(returned) if many else 1
            raise self._bad("pullback", f"returns {found} gradients for {count} arguments", at)
        return tuple(returned)

    def _checked(
        self,
        which: str,
        role: str,
        form: Form,
        tree: Any,
        numbers: Sequence[int],
        places: list[Any],
        at: Location,
    ) -> list[Value]:
        """What the tree has for these leaves of the form. None stands for zero."""
        try:
            parts, leaves = aligned(form, tree, places), leaf_forms(form)
        except ValueError as error:
            raise self._bad(which, f"returns a {role} that does not fit: {error}", at) from None
        values: list[Value] = []
        for part, leaf in ((parts[k], leaves[k]) for k in numbers):
            found = leaf_of(part)
            if found is None or not leaf.type.is_inexact:
                values.append(Const(leaf.type, 0))
                continue
            weak = is_python_number(part) or (leaf.kind is Kind.PYTHON and found.type.is_inexact)
            weak &= leaf.type.is_complex or not found.type.is_complex
            if not fits(found.type.shape, leaf.type.shape) or (
                found.type.dtype != leaf.type.dtype and not weak
            ):
                raise self._bad(which, f"returns a {role} of type {found.type} for a {leaf.type}", at)
            values.append(
                matched(f"the {which} of {self.name}", value_of(part, leaf.type.dtype), leaf.type.shape)
            )
        return [paired(current(), value) for value in values]

    def _template(self, which: str) -> str:
        forms, keywords, *_ = self.arguments
        return rule_template(self.function, len(forms) - len(keywords), which, keywords)

    def _bad(self, which: str, what: str, at: Location) -> TransformError:
        hint = f"its form is\n{self._template(which)}"
        return refusal(ErrorCode.BAD_CUSTOM_RULE, f"the {which} of {self.name} {what}", hint, at)


def as_bound_now(function: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """A function that traced code has defined, with its closure's local variables held as they are now.

    Rules are traced later than the call, and an opaque body runs later still. By then a loop has moved on.
    """
    if type(function) is not FunctionType or not is_local(function) or function in enclosing:
        return function

    def held(cell: CellType) -> CellType:
        value = look_up(cell, "cell_contents", item=False)
        is_shared = value is Missing.MISSING or cell in session().outside
        return cell if is_shared else CellType(as_bound_now(value, (*enclosing, function)))

    cells = tuple(map(held, function.__closure__ or ()))
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(twin).update(vars(function))
    return twin


def _fits(form: Form, tree: Any) -> bool:
    try:
        aligned(form, tree)
    except ValueError:
        return False
    return True


def _derivative_tree(form: Form, values: Sequence[Value], places: list[Any]) -> Any:
    """Given a value for every leaf, those of integers included."""
    floats = (value for value in values if value.type.is_float)
    return per_float(form, lambda leaf: wrap_as(next(floats), leaf), places)


def _wants_result(rule: Callable[..., Any]) -> bool:
    signature = signature_of(rule)
    parameter = signature.parameters.get("result") if signature else None
    return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


def _line_of(rule: Any, otherwise: Location) -> Location:
    """The line of a rule's `def`, below its decorators."""
    code = getattr(inspect.unwrap(rule), "__code__", None)
    if code is None:
        return otherwise
    line = code.co_firstlineno
    while linecache.getline(code.co_filename, line).lstrip().startswith("@"):
        line += 1
    return Location(code.co_filename, line)


def _as_derived(block: Block) -> Block:
    """Calls inside keep their own arithmetic: they compute values."""
    stmts = (
        stmt if isinstance(stmt.op, Call) else replace(stmt.map_regions(_as_derived), derived=True)
        for stmt in block.stmts
    )
    return replace(block, stmts=tuple(stmts))
