"""The native entry: one small machine per process, which follows a plan for each specialisation.

A plan (plan.py writes them) is a header and two lists of steps (steps.py). The first list
matches the call and allocates the results; if it fails, the next plan is tried, and at last Python. The
second runs the kernel and builds the result; if it fails, an exception is set.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ...base.errors import Misjudged
from ...lowering.llvm import Val, i64
from .. import layout, native, support
from ..cpython import WORD, keep_forever
from ..native import Writer
from . import steps, vectorcall
from .steps import ARGUMENTS, FAILED, KEYWORD_NAMES, TOP, evaluate

# Byte offsets in a plan's header. STACK is a byte offset in the frame, FINISH one in the plan.
POSITIONAL, KEYWORDS, FRAME_BYTES, STACK, FINISH, RESULT, MATCH = range(0, 7 * WORD, WORD)

_SMALL_FRAME_BYTES = 2048  # larger ones are on the heap, since a thread's stack may be small
_MISSED = 1  # not the address of any object


def _follow(c: Writer, frame: Val, first: Val) -> None:
    """Take steps up to the null that ends the list. Gives nonzero if one fails."""
    cursor = c.holding(first)
    with c.repeat(lambda: c.differ(c.get(c.get(cursor)), 0)):
        step = c.get(cursor)
        c.put(cursor, 0, c.at(step, c.get(step, WORD)))
        c.leave_if(c.differ(c.call(c.get(step), frame, c.at(step, 2 * WORD)), 0), FAILED)


def _left_to_python(c: Writer, errors: str) -> Val:
    """Clear the exception that is set, if it is of this class. Any other is the outcome of the call."""
    c.leave_if(c.equal(c.call("PyErr_ExceptionMatches", c.symbol(errors), returns="i32"), 0))
    c.call("PyErr_Clear")
    return i64(_MISSED)


def _outcome(c: Writer, plan: Val, frame: Val, hits: Val) -> Val:
    """The result, null with an exception set, or _MISSED."""
    with c.when(c.differ(c.call("follow", frame, c.at(plan, MATCH)), 0)):
        c.leave_if(c.equal(c.call("PyErr_Occurred"), 0), _MISSED)
        # Python will meet an ordinary error again and know what it means, but Ctrl-C comes only once.
        c.leave(_left_to_python(c, "gf_exception"))
    c.put(hits, 0, c.at(c.get(hits), 1))
    with c.when(c.differ(c.call("follow", frame, c.at(plan, c.get(plan, FINISH))), 0)):
        c.leave(_left_to_python(c, "gf_misjudged"))
    result = evaluate(c, frame, c.at(plan, RESULT))
    c.call("Py_IncRef", result)
    return result


def _attempt(c: Writer, plan: Val, arguments: Val, names: Val, hits: Val) -> Val:
    """`_outcome`, with a frame set up before it and released after."""
    size, chosen = c.get(plan, FRAME_BYTES), c.holding(c.local(_SMALL_FRAME_BYTES // WORD))
    large = c.op("icmp ugt", size, _SMALL_FRAME_BYTES)
    with c.when(large):
        c.put(chosen, 0, c.call("PyMem_Malloc", size))
        c.leave_if(c.equal(c.get(chosen), 0), _MISSED)
    frame = c.get(chosen)
    stack = c.at(frame, c.get(plan, STACK))
    c.put(frame, TOP, stack)
    c.put(frame, KEYWORD_NAMES, names)
    with c.loop(0, c.at(c.get(plan, POSITIONAL), c.get(plan, KEYWORDS))) as k:
        c.put(c.index(frame, k), ARGUMENTS, c.get(c.index(arguments, k)))
    outcome = c.call("outcome", plan, frame, hits)
    with c.loop(stack, c.get(frame, TOP), WORD) as held, c.when(c.differ(c.get(held), 0)):
        c.call("Py_DecRef", c.get(held))
    with c.when(large):
        c.call("PyMem_Free", frame)
    return outcome


def _enter(c: Writer, function: Val, arguments: Val, count_and_flag: Val, names: Val) -> Val:
    """The vectorcall slot of a Jit."""
    own = c.at(function, c.get(c.get(function, layout.TYPE), layout.VECTORCALL_OFFSET))
    plans, positional = c.get(own, vectorcall.PLANS), c.op("and", count_and_flag, 2**63 - 1)
    keywords = c.holding(0)
    with c.when(c.differ(names, 0)):
        c.put(keywords, 0, c.get(names, layout.SIZE))
    c.call("Py_IncRef", plans)  # they own the code, and may be replaced while it runs
    with c.loop(0, c.get(plans, layout.SIZE)) as k:
        words = c.get(c.get(c.index(plans, k), layout.TUPLE_ITEMS), layout.TUPLE_ITEMS)
        plan = c.get(words, layout.DATA)
        fits = c.equal(c.get(plan, POSITIONAL), positional), c.equal(c.get(plan, KEYWORDS), c.get(keywords))
        with c.when(c.op("and", *fits)):
            outcome = c.call("attempt", plan, arguments, names, c.at(own, vectorcall.HITS))
            with c.when(c.differ(outcome, _MISSED)):
                c.call("Py_DecRef", plans)
                c.leave(outcome)
    c.call("Py_DecRef", plans)
    method = c.call("PyObject_GetAttr", function, c.symbol("gf_call_name"))
    c.leave_if(c.equal(method, 0))
    result = c.call("PyObject_Vectorcall", method, arguments, count_and_flag, names)
    c.call("Py_DecRef", method)
    return result


FUNCTIONS: dict[str, native.Definition] = {
    **steps.FUNCTIONS,
    "follow": _follow,
    "outcome": _outcome,
    "attempt": _attempt,
    "gf_enter": _enter,
}


@cache
def addresses() -> dict[str, int]:
    objects = {"gf_list": list, "gf_memmap": np.memmap, "gf_exception": Exception, "gf_call_name": "__call__"}
    objects["gf_misjudged"] = Misjudged
    keep_forever(objects)
    imports = {name: id(x) for name, x in objects.items()} | layout.numpy_api()
    return native.load(FUNCTIONS, imports | {"gf_run": support.addresses()["gf_run"]}, thorough=True)
