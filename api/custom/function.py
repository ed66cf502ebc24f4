"""Functions with derivative rules of their own, and functions that tracing cannot see into."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from inspect import Signature
from typing import Any, TypeVar

from ..base.errors import ErrorCode, Location
from ..base.forms import Leaf
from ..ir import calls
from ..ir.ops import Callback
from ..ir.program import Block
from ..tape.bypasses import variables_among, watch_constructor
from ..tape.pullbacks import plans
from ..tracing import capture
from ..tracing.capture.state.generators import require_outside
from ..tracing.capture.state.session import session
from ..tracing.capture.state.snapshots import Moment, reachable
from ..tracing.core import boundaries
from ..tracing.core.operands import pairs_of
from ..tracing.core.registry import name_of
from ..tracing.core.trace import current, here, refusal, thread
from ..tracing.core.traced import StandIn, Traced, TracedArray, stand_ins
from ..tracing.core.trees import leaf_forms
from ..tracing.functions import Arguments, TracedCall, closed_over, trace_call
from ..transformed import pickling
from ..transformed.living import forget_all
from ..transformed.signatures import Spelling, true_signature
from ..transforms.simplify import simplify
from ..tree import flattened
from .opaque import Opaque
from .rules import CallSite, Rules, as_bound_now

F = TypeVar("F", bound=Callable[..., Any])


class Custom:
    """A function whose derivative comes from the rules you give, and not from its body.

    Either rule alone serves both modes. With `result_like`, which maps the arguments to a value with the
    result's structure, shapes and dtypes, the body is never traced: it is called with real arrays.

    >>> @Custom
    ... def product(u, v):
    ...     return u * v
    >>> @product.pullback
    ... def _(u, v, dy):
    ...     return v * dy, u * dy
    """

    def __new__(cls, function: Any = None, *, result_like: Any = None) -> Any:
        """`@Custom(result_like=...)` is a decorator too."""
        waits = function is None and result_like is not None
        return functools.partial(cls, result_like=result_like) if waits else super().__new__(cls)

    def __init__(self, function: Any = None, *, result_like: Callable[..., Any] | None = None) -> None:
        self._binding = type(function) if isinstance(function, classmethod | staticmethod) else None
        function = function.__func__ if self._binding else function
        for role, given in (
            ("function", function),
            ("result_like", function if result_like is None else result_like),
        ):
            if not callable(given) or isinstance(given, StandIn):
                message = f"Custom needs a callable as its {role}, and was given {type(given).__name__}"
                raise refusal(ErrorCode.NOT_SPECIALIZABLE, message, "write result_like=lambda x: x")
        if getattr(function, "__name__", None) == "__init__":
            message = "__init__ returns nothing for a rule to differentiate"
            hint = "wrap the dataclass, as in gf.Custom(cls).register(), or a class method that returns one"
            raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, hint)
        functools.update_wrapper(self, function, updated=())
        self._function, self._result_like, self._at = function, result_like, here()
        self._rules, self._was_traced = Rules(), False

    def pushforward(self, rule: F) -> F:
        """Give the rule `(*arguments, *tangents) -> (value, tangent)`."""
        self._rules.pushforward = self._accepted(rule)
        return rule

    def pullback(self, rule: F) -> F:
        """Give the rule `(*arguments, adjoint) -> one gradient per argument`."""
        self._rules.pullback = self._accepted(rule)
        return rule

    def _accepted(self, rule: F) -> F:
        if not callable(rule):
            message = f"a rule must be a function, not {type(rule).__name__}"
            raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, "use it as a decorator on a def")
        if self._was_traced:
            _forget_derivatives()
        return rule

    def register(self) -> Custom:
        """Make calls of the wrapped function itself, wherever they are traced, use this one."""
        if boundaries.replacement(self._function) is not self:
            boundaries.REPLACEMENTS[boundaries.identity(self._function)] = self._function, self
            if isinstance(self._function, type):
                watch_constructor(self._function)
            _forget_derivatives()
        return self

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        bound = owner if self._binding is classmethod else None if self._binding else instance
        return self if bound is None else types.MethodType(self, bound)

    def _signature(self) -> Signature | None:
        return true_signature(self._function)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = pickling.importable_name(self, pickling.is_for_cloudpickle())
        return name or (object.__new__, (type(self),), vars(self))

    def __repr__(self) -> str:
        return f"Custom({name_of(self._function)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if thread.trace is not None:
            thread.trace.at = here()
            return self._apply(args, kwargs)
        if variables := variables_among(args, kwargs):
            return variables[0].intercept(self, args, kwargs)
        with boundaries.inside(self._function):
            result = self._function(*args, **kwargs)
        if self._rules.exist and any(not isinstance(x, Traced) for x in stand_ins(result, [])):
            message = f"{self!r} depends on a tape's variable that its rules give no derivative for"
            raise refusal(ErrorCode.BAD_CUSTOM_RULE, message, "pass it as an argument, or in a tree")
        return result

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rules, trace, at = self._rules, current(), here()
        self._was_traced = True
        if not (rules.exist or self._result_like):
            return self._body(*args, **kwargs)
        args, kwargs, spelling = rules.positional(self._function, args, kwargs)
        arguments = Arguments.of(args, kwargs)
        views: list[tuple[int, int]] = []
        if self._result_like:
            self._note_opaque(len(args), list(kwargs), at)
            varied = {k: leaf for k, leaf in enumerate(arguments.leaf_forms) if _is_data(arguments.leaves[k])}
            call = self._opaque_call(arguments, varied, spelling)
        else:
            varied = {
                k: leaf
                for k, (x, leaf) in enumerate(zip(arguments.leaves, arguments.leaf_forms))
                if leaf.type.is_inexact and _is_data(x)
            }
            call = trace_call(
                functools.partial(self._watched_body, views, spelling), arguments, varied, prints=True
            )
        if call.written:
            message = f"{self!r} writes to an argument, which its rules cannot describe"
            raise refusal(ErrorCode.SIDE_EFFECT, message, "change a .copy() and return it", call.returned_at)
        if call.block.found_lengths:
            message = f"the length of a result of {self!r} is not that of an argument, and depends on values"
            hint = "return a fixed shape or that of an argument, and cut it after the call"
            raise refusal(ErrorCode.DYNAMIC_SHAPE, message, hint, call.returned_at)
        site = CallSite.of(self._function, rules, arguments, list(varied), call, at)
        operands = [*(pairs_of(arguments.leaves[k]) for k in site.passed), *call.captures]
        # A rule may call this very function, so normally it is traced only when a derivative needs it.
        reads_traced = call.captures or site.moment.holds_traced or rules.capture_traced_values()
        if reads_traced and not boundaries.is_inside(rules):
            with boundaries.inside(rules):
                operands += site.trace_early()
        trace.at = at
        body, op = site.widened(simplify(call.block)), calls.Custom(site.pushforward, site.pullback)
        result = call.finish(trace.emit(op, *operands, regions=[body]))
        for output, source in views:
            if isinstance(original := arguments.leaves[source], TracedArray):
                flattened(result)[1][output].cell.entangle([original.cell, *original.cell.twins], at)
        return result

    def _note_opaque(self, count: int, keywords: Sequence[str], at: Location) -> None:
        if boundaries.state.found is not None:
            advice = "\n".join(
                f"    it has a {which}"
                if getattr(self._rules, which)
                else boundaries.rule_template(self._function, count, which, keywords)
                for which in ("pullback", "pushforward")
            )
            boundaries.state.found[boundaries.Boundary(name_of(self._function), at, True, advice)] = None

    def _body(self, /, *args: Any, **kwargs: Any) -> Any:
        with boundaries.inside(self._function):
            return capture.call(self._function, *args, **kwargs)

    def _watched_body(
        self, views: list[tuple[int, int]], spelling: Spelling, /, *args: Any, **kwargs: Any
    ) -> Any:
        """The body, noting which results are views of which arguments: here they become copies."""
        result = spelling.calling(self._body)(*args, **kwargs)
        cells = {x.cell: k for k, x in enumerate(flattened((args, kwargs))[1]) if isinstance(x, TracedArray)}
        outputs = enumerate(flattened(result)[1])
        views += [(k, cells[y.cell]) for k, y in outputs if isinstance(y, TracedArray) and y.cell in cells]
        return result

    def _opaque_call(self, arguments: Arguments, varied: dict[int, Leaf], spelling: Spelling) -> TracedCall:
        assert self._result_like is not None
        form = trace_call(self._result_like, arguments, {}).result
        fixed = [None if k in varied else x for k, x in enumerate(arguments.leaves)]
        function, name = as_bound_now(self._function), name_of(self._function)
        run = Opaque(function, name, arguments._replace(leaves=fixed), spelling, varied, form, self._at)
        require_outside(reachable([run.function, *arguments.statics]))
        moment = Moment(run.function, *arguments.statics)
        session().last_checks.append(functools.partial(self._require_unchanged, moment, here()))
        op, trace = Callback(run, tuple(leaf.type for leaf in leaf_forms(form)), name), current()
        body: Block = trace.block([leaf.type for leaf in varied.values()], lambda *xs: trace.emit(op, *xs))
        return TracedCall(
            closed_over(body)[0], [arguments.leaves[k] for k in varied], (), form, [], [], self._at
        )

    def _require_unchanged(self, moment: Moment, at: Location) -> None:
        if what := moment.changed():
            message = f"the opaque {name_of(self._function)} runs later, and can read {what} that changes"
            hint = "pass what it needs as numbers, arrays or a dataclass, or give this call its own copy"
            raise refusal(ErrorCode.SIDE_EFFECT, message, hint, at)


def _forget_derivatives() -> None:
    forget_all()
    plans.clear()


def _is_data(x: Any) -> bool:
    """Whether a leaf is passed at run time. A Python number written in the program stays one."""
    return type(x) not in (int, float, complex, bool)
