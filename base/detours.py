"""The switch for the native entry: while `detours` is not empty, every call of a Jit goes through Python."""

from enum import Enum, auto


class Detour(Enum):
    TRACING = auto()  # a call inside a trace has to be inlined
    DEBUGGING = auto()  # `debug_nans` runs the interpreter


detours: list[Detour] = []  # an item for each thread or block that asks
