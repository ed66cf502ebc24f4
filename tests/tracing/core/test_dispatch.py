"""Every spelling of an operation gives what it gives in plain Python.

The operations come from `operator`, `math`, NumPy's namespace and the classes of numbers and arrays.
"""

import copy
import functools
import itertools
import math
import operator
import warnings

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted

OPERANDS = [
    1.5,
    3,
    True,
    np.float64(0.75),
    np.float32(2.5),
    np.int8(100),
    np.True_,
    np.array([0.5, 2.0]),
    np.array([100, 1], np.int8),
    np.array([True, False]),
]
CLASSES = list(dict.fromkeys(map(type, OPERANDS)))
OPERATORS = sorted(name for name in operator.__all__ if not isinstance(getattr(operator, name), type))
SPECIAL = sorted(
    {
        f"__{prefix}{name}__"
        for name in [
            *(x.rstrip("_") for x in OPERATORS),
            "bool",
            "int",
            "float",
            "len",
            "round",
            "divmod",
            "floor",
        ]
        for prefix in ("", "r")
    }.intersection(name for cls in CLASSES for name in dir(cls))
)
UFUNCS = sorted({x.__name__ for x in vars(np).values() if isinstance(x, np.ufunc) and x.nin <= 2})
MATH = sorted(name for name, x in vars(math).items() if callable(x) and not name.startswith("_"))
METHODS = sorted(
    name
    for name, x in vars(np.ndarray).items()
    if callable(x) and not name.startswith(("_", "dump", "tofile", "resize", "set"))
)
# One program serves equal and distinct arguments, and a hint is a Python size.
MAY_REFUSE = {"is_", "is_not", "length_hint"}


def outcome(function, args):
    args = tuple(map(copy.copy, args))
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args)
    except gf.TransformError:
        raise
    except Exception as error:
        return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    return result, args


def assert_alike(ours, theirs, context):
    if isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs) and len(ours) == len(theirs), context
        for pair in zip(ours, theirs):
            assert_alike(*pair, context)
    elif isinstance(theirs, int | float | np.generic | np.ndarray):
        assert type(ours) is type(theirs), context
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True, err_msg=str(context))
    else:
        assert ours == theirs, context


def answered(routes, args):
    """For each route, whether it ran. It gives the plain result, or is refused."""
    ran = []
    for route in routes:
        expected = outcome(route, args)
        try:
            found = outcome(Interpreted(route), args)
        except gf.TransformError:
            ran.append(isinstance(expected, type))
            continue
        if isinstance(expected, type):
            is_ieee = expected in (ValueError, OverflowError) and not isinstance(found, type)
            assert isinstance(found, type) or (is_ieee and not np.isfinite(found[0]).any()), (route, args)
        elif found is not OverflowError or abs(expected[0]) < 2**63:  # traced Python ints have 64 bits
            assert_alike(found, expected, (route, args))
        ran.append(True)
    return ran


def arguments(operands=OPERANDS):
    return [args for count in (1, 2) for args in itertools.product(operands, repeat=count)]


def through_callers(function):
    return [
        lambda *args: function(*args),
        lambda *args: operator.call(function, *args),
        lambda *args: functools.partial(function, *args[:-1])(args[-1]),
        lambda *args: next(map(function, *([x] for x in args))),
        lambda *args: next(itertools.starmap(function, [args])),
        lambda *args: functools.reduce(function, args) if len(args) == 2 else function(*args),
        lambda *args: list(itertools.accumulate(args, function))[-1] if len(args) == 2 else function(*args),
    ]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.sweep
def test_the_functions_of_operator(name):
    routes = through_callers(getattr(operator, name))
    for k, args in enumerate(arguments()):
        ran = answered([routes[0], routes[1 + k % (len(routes) - 1)]], args)
        assert all(ran) or name in MAY_REFUSE or is_refused_as_written(name, args), (name, args)


def is_refused_as_written(name, args):
    """A mask as an index gives a length that is not known, and `round` takes up to 15 digits."""
    if name == "round":
        return args[1] > 15
    return name in ("getitem", "setitem") and np.asarray(args[1]).dtype == bool


@pytest.mark.parametrize("name", SPECIAL)
@pytest.mark.sweep
def test_special_methods_called_by_name(name):
    for args in arguments():
        cls = type(args[0])
        if hasattr(cls, name):
            routes = [
                lambda x, *rest: getattr(x, name)(*rest),
                lambda *args, cls=cls: getattr(cls, name)(*args),
                lambda x, *rest: operator.methodcaller(name, *rest)(x),
                lambda x, *rest, plain=args[0]: getattr(copy.copy(plain), name)(*rest),
            ]
            assert all(answered(routes, args)) or is_refused_as_written(name.strip("_"), args), (name, args)


@pytest.mark.parametrize("function", [getattr(np, x) for x in UFUNCS] + [getattr(math, x) for x in MATH])
def test_ufuncs_and_math_by_any_caller(function):
    routes = [*through_callers(function), lambda *args: function.__call__(*args)]
    for args in arguments([1.5, 3, np.array([0.5, 2.0])]):
        if len(args) == getattr(function, "nin", len(args)):
            assert len(set(answered(routes, args))) == 1, args


@pytest.mark.parametrize("name", METHODS)
def test_the_methods_of_arrays_bound_or_not(name):
    routes = [
        lambda x, *rest: getattr(x, name)(*rest),
        lambda *args: getattr(np.ndarray, name)(*args),
        lambda x, *rest: operator.methodcaller(name, *rest)(x),
    ]
    for rest in (), (0,), (np.array([1, 0]),):
        assert len(set(answered(routes, (np.array([2.0, 0.5]), *rest)))) == 1, rest


def test_masks_joined_by_operator_keep_their_gradient():
    def f(x):
        return np.sum(x[functools.reduce(operator.and_, [x > 1.5, x < 2.5])] ** 2)

    value, slopes = gf.Jit(gf.Grad(f))(np.array([1.0, 2.0, 3.0]))
    assert (value, slopes.tolist()) == (4.0, [0.0, 4.0, 0.0])
