"""Following the user's Python: control flow, mutation, calls, and the state that they read.

A function is rewritten so that each step of it calls a hook. On plain values a hook does what Python would.
On a traced condition or count it traces the blocks as regions, and joins whatever they changed.

entry     where a trace enters and leaves the user's code
hooks     all that the rewritten code calls
python/   calls, attributes, items and operators
writes/   changes to objects from outside
control/  branches and loops, and the joining of their paths
state/    guards for objects from outside, and snapshots of those that the call made
syntax/   finds a function's source and rewrites it
"""

from .entry import abandon, begin, end, enter, new_trace
from .python.calls import call
from .python.watching import fresh

__all__ = ["abandon", "begin", "call", "end", "enter", "fresh", "new_trace"]
