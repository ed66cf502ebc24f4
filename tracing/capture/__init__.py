"""Following the user's Python: control flow, mutation, calls, and the state that they read.

`source`, `expressions` and `statements` turn a function into one that calls the `hooks`. `calls`, `objects`
and `builtins` follow what it does, and `outside` guards what it reads. `branches` and `loops` turn control
flow into regions, with the `state` that changes in them put together by `joins` and `carries`.
"""

from .calls import call, fresh
from .entry import begin, end, enter

__all__ = ["begin", "call", "end", "enter", "fresh"]
