"""The one path from a call on stand-ins to its result.

The call goes to the first of these that applies: what the user registered for the callee, a stand-in that
intercepts it, the callee itself if every argument is a constant, and the library. Any other is refused.

Note [Cases]
A library function may ask about run-time lengths as it would about plain ones: `if not a.size: raise ...`. It
is then traced again for each answer, in the arms of a branch. An arm that raises becomes a check. So such a
function is right for every length, though the common ones avoid asking, which costs a copy of the result.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...base.errors import MismatchError, TransformError
from ...base.forms import Kind
from ...base.types import is_static
from ...ir.program import Const
from . import boundaries
from .known import token
from .operands import extents_of, fits, value_of
from .registry import implementation_of, name_of, unsupported, unsupported_arguments
from .sizes import matched
from .storage import Layout, Stale
from .trace import current, here, thread
from .traced import Traced, TracedArray, Undecided, is_plain_array, stand_ins, substitute, wish_for, wrap
from .unfollowed import culprit

_ORDERING = (np.copy, np.ndarray.copy, np.ascontiguousarray)  # these choose their result's layout themselves
_OF_LAYOUT = (np.ndarray.strides, np.ndarray.flags)
_OF_OVERLAP = (np.shares_memory, np.may_share_memory)
_OF_MEMORY = (*_OF_LAYOUT, *_OF_OVERLAP, np.ndarray.base, np.ndarray.ctypes, np.ndarray.data)


def dispatch(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `callee(*args, **kwargs)` gives when there are stand-ins among the arguments."""
    if boundaries.REPLACEMENTS and (registered := boundaries.replacement(callee)):
        return registered(*args, **kwargs)
    traced = []
    for x in stand_ins((*args, *kwargs.values()), []):
        if not isinstance(x, Traced):
            return x.intercept(callee, args, kwargs)
        traced.append(x)
    if thread.trace:
        thread.trace.at = here()
    implementation = implementation_of(callee)
    if implementation is None:
        if callee in _OF_MEMORY:
            _require_same_memory(callee, traced)
        if callee is np.ndarray.tofile or callee is np.ndarray.dump:
            raise unsupported(f"{name_of(callee)}, which writes a file,", "save it after the call")
        if any(x.known() is None for x in traced):
            wish_for(traced, is_direct=True)
            return boundaries.opaque_call(callee, args, kwargs)
        return run_plainly(callee, args, kwargs)
    try:
        is_plain = all(x.is_constant for x in traced) and not _follows_layout(traced, args, kwargs)
        if is_plain and not (thread.trace and _is_basic_indexing(callee, args)):
            return run_plainly(callee, args, kwargs, implementation)
        run = partial(_run, callee, implementation, args, kwargs)
        has_lengths = thread.trace and thread.trace.lengths and not all(is_static(x.extents) for x in traced)
        result = _by_cases(run, traced, args) if has_lengths and not _calls_back(args, kwargs) else run()
    except (TypeError, ValueError) as error:
        if thread.trace:
            thread.trace.misuse = error  # under a traced branch, it is raised only if the branch is taken
        raise
    except TransformError:
        wish_for(traced)
        raise
    if type(result) is TracedArray and result.ndim > 1 and callee not in _ORDERING:
        arrays = [x for x in traced if isinstance(x, TracedArray)]
        if all(x.cell is not result.cell for x in arrays):  # it inherits its layout, however we made it
            result.cell.inherit(result.cell.layout < Layout.UNKNOWN and all(x.is_c_ordered for x in arrays))
    return result


def _follows_layout(traced: list[Traced], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call asks for the order in memory, which a plain copy of a constant may not have."""
    asks = any(type(x) is str and x.upper() in ("A", "K") for x in (*args, kwargs.get("order")))
    return asks and bool(thread.trace) and any(type(x) is TracedArray and not x.is_c_ordered for x in traced)


def _calls_back(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """The user's code must run only once."""
    given = [item for x in (*args, *kwargs.values()) for item in (x if type(x) in (list, tuple) else [x])]
    return any(callable(x) and not isinstance(x, type | np.ufunc) for x in given)


def _by_cases(run: Callable[[], Any], traced: list[Traced], roots: Any, answer: Any = ()) -> Any:
    """See Note [Cases]."""
    trace, held = current(), [x.cell.contents for x in traced]
    outer, failure = trace.answers, trace.failure
    trace.answers = {**(outer or {}), **dict(answer)}
    try:
        return run()
    except Undecided as question:
        flag = question.args[0]
        if any(x.cell.contents is not contents for x, contents in zip(traced, held)):
            raise unsupported("this write to an array of run-time length") from None
        then, otherwise = (
            partial(_by_cases, run, traced, roots, [(token(flag.read()), x)]) for x in (True, False)
        )
        return trace.either(
            wrap(trace.cast(flag.read(), np.dtype(bool)), Kind.PYTHON), then, otherwise, roots
        )
    except Exception as error:
        if answer and isinstance(error, MismatchError):
            trace.failure = failure
            error = ValueError(error.message)
        trace.misuse = trace.misuse if isinstance(error, TransformError) else error
        raise error
    finally:
        trace.answers = outer


def call_method(member: Any, *args: Any, **kwargs: Any) -> Any:
    """A traced array's bound method is a `partial` of this."""
    return dispatch(member, args, kwargs)


def _require_same_memory(callee: Any, traced: list[Traced]) -> None:
    """A question about memory is put to copies, in C order. So it is refused where they might mislead."""
    arrays = [x for x in traced if isinstance(x, TracedArray)]
    if callee in _OF_OVERLAP:
        is_safe = not any(
            a.cell.may_share(b.cell) or all(x.cell.outside or x.cell.given for x in (a, b))
            for a, b in pairwise(arrays)
            if a is not b
        )
    else:
        is_safe = callee in _OF_LAYOUT and all(x.layout <= Layout.INHERITED for x in arrays)
    if not is_safe or any(x.known() is None for x in traced):  # a Custom would be given copies too
        where, hint = culprit("ask before the call")
        raise unsupported(f"{name_of(callee)}, which asks where an array lies in memory{where},", hint)


def _is_basic_indexing(callee: Any, args: tuple[Any, ...]) -> bool:
    """Basic indexing must not cost a copy of the whole constant."""
    if callee not in (operator.getitem, operator.setitem) or not isinstance(args[0], TracedArray):
        return False
    key = args[1] if type(args[1]) is tuple else args[1:2]
    return all(type(part) in (int, slice) or part is None or part is ... for part in key)


def _run(
    callee: Any, implementation: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Call an implementation, refusing by name the arguments that it does not take."""
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        if type(target := kwargs.get("out")) is Traced:
            target.refuse_if_joined("a scalar")
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise  # from inside the implementation
        parameters = inspect.signature(implementation).parameters
        unknown = [name for name in kwargs if name not in parameters]
        if not unknown and len(args) <= len(parameters):
            raise
    if unknown == ["out"]:
        rest = {name: value for name, value in kwargs.items() if name != "out"}
        return deliver(_run(callee, implementation, args, rest), kwargs["out"])
    raise unsupported_arguments(name_of(callee), [name for name in unknown if name != "out"], len(args))


def deliver(result: Any, out: Any, casting: Any = "same_kind", broadcasts: bool = False) -> Any:
    """Serve an `out` argument, which may be None."""
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot cast output from {result.dtype!r} to {out.dtype!r} by the rule {casting!r}")
    ours, theirs = extents_of(result), extents_of(out)
    if len(ours) > len(theirs) if broadcasts else not fits(ours, theirs):
        raise ValueError(f"the output has shape {theirs}, and the result {ours}")
    if not broadcasts and ours != theirs:
        result = wrap(matched("out", value_of(result), theirs))
    dispatch(operator.setitem, (out, ..., result), {})
    return out


def run_plainly(
    callee: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    implementation: Callable[..., Any] | None = None,
) -> Any:
    """Run the callee itself on values that are known, and carry over its writes and the views it returns."""
    lent: dict[int, tuple[Traced, Any]] = {}

    def lend(x: Any) -> Any:
        if isinstance(x, Traced) and id(x) not in lent:
            lent[id(x)] = x, x.known()
        return lent[id(x)][1] if isinstance(x, Traced) else x

    plain_args, plain_kwargs = substitute((args, kwargs), lend)
    arrays = [(x, array, array.tobytes()) for x, array in lent.values() if isinstance(x, TracedArray)]
    result = callee(*plain_args, **plain_kwargs) if callable(callee) else callee.__get__(plain_args[0])
    if thread.trace is None:
        return result
    views: list[tuple[TracedArray, TracedArray]] = []
    shared = [(x, array) for x, array, _ in arrays]  # with a library's object, if one keeps the memory

    def adopt(item: Any) -> Any:
        if not is_plain_array(item):
            return item
        sources = [(x, array) for x, array, _ in arrays if np.may_share_memory(item, array) or item is array]
        if sources and item is sources[0][1]:
            return sources[0][0]
        adopted = wrap(Const.of(item), Kind.ARRAY)
        adopted.cell.inherit(item.flags.c_contiguous and all(x.is_c_ordered for x, _, _ in arrays))
        shared.append((adopted, item))
        views.extend((adopted, x) for x, _ in sources)
        return adopted

    adopted = substitute(result, adopt)
    is_handle = isinstance(result, np.flatiter | np.nditer | memoryview)  # it would write to our copy
    if implementation and (views or is_handle):
        return _run(callee, implementation, args, kwargs)
    if is_handle:
        raise unsupported(name_of(callee))
    may_overwrite = any(name.startswith("overwrite") and x for name, x in plain_kwargs.items())
    for x, array, before in arrays:
        if array.tobytes() != before:
            x.write(Const.of(array))
        elif may_overwrite and x.ndim > 1 and not x.is_c_ordered:  # LAPACK would, if it is in Fortran's order
            x.cell.hold(Stale(here(), frozenset([here()])))
    for view, x in views:
        view.cell.entangle([x.cell, *x.cell.twins], here())
    thread.trace.note_lent(shared, (args, kwargs, result))
    return adopted
