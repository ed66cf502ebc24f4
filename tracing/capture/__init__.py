"""Following the user's Python: control flow, mutation, calls, and the state that they read.

A function is rewritten so that each step of it calls a hook. On plain values a hook does what Python would.
On a traced condition or count it traces the blocks as regions, and joins whatever they changed.

The way in
    entry          where a trace enters and leaves the user's code
    session        what is remembered in between
    syntax/        finds a function's source and rewrites it
    hooks          all that the rewritten code calls

Straight-line Python
    calls          sends a call to the library, into the user's source, or on as it is
    objects        names, attributes, items and operators
    builtins       `min`, `sum`, `float` and the like; `searching` has `sorted`, `bisect` and `list.index`
    text           strings that are made of traced values
    copies         what `is` can say of an argument
    outside        guards for what is read from outside the call

Control flow
    branches       `if` as an If; `raising` makes an exception in an arm a Check
    loops          whether a loop is kept or unrolled; `sequences` says what it runs over
    carries        a kept loop as a Loop
    ragged_slices  slices such as `x[:i]` in one

Joining paths
    snapshots      the Python state that a block can reach, and what it changed
    plans          which parts of a value become IR values; `joins` finds a plan that covers all paths
    markers        what is left where no ordinary value would be right
    rows           lists that a kept loop appended to; `sparse_lists` if only on some trips
"""

from .calls import call, fresh
from .entry import begin, end, enter

__all__ = ["begin", "call", "end", "enter", "fresh"]
