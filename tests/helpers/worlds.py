"""Comparing all that two runs can reach: values, classes, and which parts are one object or share memory."""

import contextlib
from collections import deque
from functools import partial
from itertools import combinations
from types import CellType, FunctionType, ModuleType

import numpy as np

COMPARERS = {  # by class: asserts that two instances are alike, for state that has no parts to walk
    np.random.Generator: lambda a, b: np.testing.assert_equal(a.bit_generator.state, b.bit_generator.state),
    np.random.RandomState: lambda a, b: np.testing.assert_equal(a.get_state(), b.get_state()),
}

with contextlib.suppress(ImportError):
    import pandas as pd

    COMPARERS[pd.DataFrame] = partial(pd.testing.assert_frame_equal, rtol=1e-10, atol=1e-12)
    COMPARERS[pd.Series] = partial(pd.testing.assert_series_equal, rtol=1e-10, atol=1e-12)


def _parts(x):
    if isinstance(x, dict):
        return dict(x)
    if isinstance(x, list | tuple | deque):
        return dict(enumerate(x))
    if isinstance(x, CellType):
        return {None: x.cell_contents}
    if isinstance(x, FunctionType):
        return dict(enumerate(x.__closure__ or ()))
    if isinstance(x, ModuleType | type):
        return {
            k: v for k, v in vars(x).items() if not (k.startswith("__") or callable(v) or k in ("np", "pd"))
        }
    slots = {name: getattr(x, name) for name in getattr(x, "__slots__", ()) if hasattr(x, name)}
    return getattr(x, "__dict__", {}) | slots if hasattr(x, "__dict__") or slots else None


def assert_same_world(ours, theirs):
    partners, arrays, pending = {}, [], [("world", ours, theirs)]
    while pending:
        path, a, b = pending.pop()
        assert type(a).__qualname__ == type(b).__qualname__, f"{path}: {a!r} is not like {b!r}"
        if isinstance(b, float | complex | np.number):
            np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12, err_msg=path)
            continue
        if not isinstance(b, tuple) and (isinstance(b, np.ndarray) or _parts(b) is not None):
            is_known = (0, id(a)) in partners or (1, id(b)) in partners
            assert partners.setdefault((0, id(a)), b) is b and partners.setdefault((1, id(b)), a) is a, path
            if is_known:
                continue
        if type(b) in COMPARERS:
            COMPARERS[type(b)](a, b)
        elif isinstance(b, np.ndarray):
            if b.dtype.kind == "U":
                np.testing.assert_array_equal(a, b, strict=True, err_msg=path)
            else:
                np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12, strict=True, err_msg=path)
            arrays.append((path, a, b))
        elif (parts := _parts(b)) is None:
            assert a == b, f"{path}: {a!r} is not {b!r}"
        else:
            own = _parts(a)
            assert list(own) == list(parts), f"{path}: {list(own)} are not {list(parts)}"
            pending += [(f"{path}[{key!r}]", own[key], parts[key]) for key in parts]
    for (first, a, b), (second, c, d) in combinations(arrays, 2) if len(arrays) < 200 else ():
        assert np.shares_memory(a, c) == np.shares_memory(b, d), f"{first} and {second}"


def outcome(function, *args):
    """The result, or the class of the user's error."""
    try:
        return function(*args)
    except (ArithmeticError, LookupError, ValueError, AssertionError, AttributeError, NameError) as error:
        if hasattr(error, "hint"):
            raise
        return type(error).__name__
