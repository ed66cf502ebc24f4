"""Following the user's Python: control flow, mutation, calls, and the state that they read.

A function is rewritten so that each step of it calls a hook. On plain values a hook does what Python would.
On a traced condition or count it traces the blocks as regions, and joins whatever they changed.

The way in
    entry          where a trace enters and leaves the user's code
    session        what is remembered in between
    syntax/        finds a function's source and rewrites it
    hooks          all that the rewritten code calls

Straight-line Python
    calls          sends a call to the registry, into the user's source, or to
    foreign        which runs the rest as the policy allows; `readings` has files, clocks and caches
    objects        names, items and operators; `routes` sends their other spellings there
    attributes     and descriptors
    containers     the methods of lists, dicts and sets
    builtins       `min`, `sum`, `float` and the like; `searching` has `sorted`, `bisect` and `list.index`
    domains        Python's errors for floats that only counters decide
    text           strings that are made of traced values
    identity       what `is` can say

State from outside the call
    outside        guards for what is read of it
    exposure       and for all that code which is not followed could read
    loans          memory that a library's object shares with a traced array

Control flow
    branches       `if` as an If; `raising` makes an exception in an arm a Check
    loops          whether a loop is kept or unrolled; `sequences` says what it runs over
    carries        a kept loop as a Loop
    ragged_slices  slices such as `x[:i]` in one

Joining paths
    snapshots      the Python state that a block can reach, and what it changed
    templates          which parts of a value become IR values; `joins` finds a template that covers all paths
    markers        what is left where no ordinary value would be right
    rows           lists that a kept loop appended to; `sparse_lists` if only on some trips
"""

from .entry import begin, end, enter, new_trace
from .python.calls import call
from .python.watching import fresh

__all__ = ["begin", "call", "end", "enter", "fresh", "new_trace"]
