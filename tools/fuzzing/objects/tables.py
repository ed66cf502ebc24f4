"""The items, operations, errors and entry points that programs.py picks from."""

from typing import NamedTuple


class Item(NamedTuple):
    """What a list holds, in the notation of holders.toml."""

    make: str
    read: str
    write: str = ""
    hashable: bool = False
    comparable: bool = True  # `==` gives one truth value
    defs: str = ""


_NODE = "class Node#:\n    def __init__(self, v):\n        self.v = v\n"
_EQUAL = _NODE + "    def __eq__(self, other):\n        return (self.v > 2) == (other.v > 2)\n"
_RECORD = "@dataclasses.dataclass({})\nclass Node#:\n    v: float"
ITEMS = {
    "object": Item("Node#(?)", "$.v", "$.v += ?", True, defs=_NODE),
    "equal object": Item("Node#(?)", "$.v", "$.v = ?", defs=_EQUAL),
    "dataclass": Item("Node#(?)", "$.v", "$.v -= ?", defs=_RECORD.format("")),
    "unequal dataclass": Item("Node#(?)", "$.v", "$.v = ?", True, defs=_RECORD.format("eq=False")),
    "namespace": Item("types.SimpleNamespace(v=?)", "$.v", "$.v += ?"),
    "array": Item("np.array([?, 1.0])", "$[0]", "$[0] += ?", comparable=False),
    "short array": Item("np.full(1, ?)", "$.sum()", "$[:] = ?"),
    "list": Item("[?, 1.0]", "$[0]", "$[0] = ?"),
    "nested list": Item("([?], 1.0)", "$[0][0]", "$[0][0] += ?"),
    "dict": Item("{'v': ?}", "$['v']", "$['v'] += ?"),
    "tuple": Item("(?, 1.0)", "$[0]", hashable=True),
    "scalar": Item("np.float64(?) * 1.5", "$", hashable=True),
    "float": Item("float(?) * 1.5", "$", hashable=True),
    "function": Item("(lambda v: lambda: v)(?)", "$()", hashable=True),
}

# The name in `operator`, the symbol and the ufunc.
ARITHMETIC = [("add", "+", "add"), ("sub", "-", "subtract"), ("mul", "*", "multiply")]
DIVISIONS = [("floordiv", "//", "floor_divide"), ("mod", "%", "remainder")]
REAL = [("truediv", "/", "divide"), ("pow", "**", "power")]
BITWISE = [("and_", "&", "bitwise_and"), ("or_", "|", "bitwise_or"), ("xor", "^", "bitwise_xor")]
SHIFTS = [("lshift", "<<", "left_shift"), ("rshift", ">>", "right_shift")]
COMPARISONS = [("lt", "<", "less"), ("ge", ">=", "greater_equal"), ("ne", "!=", "not_equal")]

# Statements that raise when the int `@` is 2, and what they raise.
FAILURES = [
    ("total += [1.0, 2.0, 3.0][@ if @ != 2 else 99] if @ < 3 else 0.5", "IndexError"),
    ("total += x[@ + 99 * (@ == 2) - @]", "IndexError"),
    ("total += np.arange(3.0)[(@ == 2) * 3]", "IndexError"),
    ("total += (1.0, 2.0)[@ % 3]", "IndexError"),
    ("total += {0: 1.0, 1: 2.0}[@ % 3]", "KeyError"),
    ("total += 7 // (@ - 2)", "ZeroDivisionError"),
    ("total += divmod(7, @ - 2)[1]", "ZeroDivisionError"),
    ("total += 1.5 / (@ - 2)", "ZeroDivisionError"),
    ("total += math.log(abs(@ - 2))", "ValueError"),
    ("total += math.sqrt(abs(@ - 2) - 0.5)", "ValueError"),
    ("total += math.exp(1000.0 * (@ == 2))", "OverflowError"),
    ("total += math.factorial(3 - 4 * (@ == 2))", "ValueError"),
    ("total += [0, 1].index(@ % 3)", "ValueError"),
    ("total += int(math.inf if @ == 2 else 1.5)", "OverflowError"),
    ("total += len(range(0, 5, @ - 2))", "ValueError"),
    ("total += np.linalg.inv(np.eye(2) * (@ - 2))[0, 0]", "np.linalg.LinAlgError"),
    ("assert @ != 2, 'two'", "AssertionError"),
    ("if @ == 2:\n    raise Stop(total)", "Stop"),
    ("if @ == 2:\n    total += x.missing", "AttributeError"),
    ("if @ == 2:\n    total += missing", "NameError"),
    ("if @ == 2:\n    total += None", "TypeError"),
    ("if @ == 2:\n    first, second = [total]", "ValueError"),
    ("if @ == 2:\n    total += next(iter([]))", "StopIteration"),
    ("if @ == 2:\n    total += max([])", "ValueError"),
    ("total += stack.pop()", "IndexError"),
    ("total += next(supply)", "StopIteration"),
]
ERROR_CLASSES = """
class Stop(Exception):
    pass
class Quiet:
    def __enter__(self):
        return self
    def __exit__(self, kind, error, traceback):
        return kind is not None
"""

# What may stand between the transform and `f`, and the arguments that it takes after `x`.
_WRAPPER = """
def decorated(function):
    @functools.wraps(function)
    def wrapper(x, scale, *args, **kwargs):
        return scale * function(x, *args, **kwargs)
    return wrapper
"""
_MODEL = """
class Model:
    def __init__(self, function):
        self.function = function
    def __call__(self, x, *args, **kwargs):
        return 2.0 * self.function(x, *args, **kwargs)
"""
ENTRIES = [
    (_WRAPPER + "f = decorated(f)", "1.5, "),
    (_WRAPPER + "f = decorated(decorated(f))", "1.5, 2.5, "),
    (_MODEL + "f = Model(f)", ""),
    (_MODEL + "f = Model(f).__call__", ""),
    ("f = functools.partial(f, q=5.0)", ""),
    ("f = functools.singledispatch(f)", ""),
]
