"""The arguments of the rows in the function table. A parameter's name says what it receives."""

import functools
import inspect

import numpy as np

LAYOUTS = ("plain", "strided", "broadcast", "empty", "0-d")

# name: (shape, kind of entries)
ROLES = {
    **dict.fromkeys("xyz", ((3, 4), "real")),
    "p": ((3, 4), "unit"),  # inside (0, 1)
    "q": ((3, 4), "unit"),
    "h": ((3, 4), "holes"),  # some are NaN
    "T": ((2, 3, 4), "real"),
    "v": ((4,), "real"),
    "w": ((4,), "real"),
    "u": ((7,), "real"),
    "r": ((5,), "rising"),
    "A": ((3, 3), "regular"),
    "S": ((3, 3), "definite"),
    "i": ((3, 4), "index"),  # from -3 to 2
    "j": ((4,), "index"),
    "n": ((3, 4), "count"),  # int32, from 0 to 2
    "k": ((), "count"),
    "m": ((3, 4), "flag"),
    "a": ((), "unit"),
    "b": ((), "unit"),
}


def _entries(kind, shape, dtype, rng):
    if kind in ("index", "count"):
        return rng.integers(-3, 3, shape) if kind == "index" else rng.integers(0, 3, shape).astype(np.int32)
    size = int(np.prod(shape))
    # Entries lie apart, and off zero and the half-integers, so that no finite difference meets a kink.
    spaced = rng.permutation((np.arange(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)).reshape(shape)
    real = 4 * spaced - 2
    if kind == "flag":
        return real > 0
    if kind in ("regular", "definite") and real.ndim == 2 and real.size:
        real = (real if kind == "regular" else real @ real.T) / 3 + np.diag([2.0, 3.0, 4.0])
    if kind == "holes":
        real = np.where(spaced < 0.2, np.nan, real)
    if kind == "rising" and shape:
        real = np.sort(real)
    return np.asarray(0.1 + 0.8 * spaced if kind == "unit" else real, dtype)


def argument(name, layout, dtype, rng):
    shape, kind = ROLES[name]
    shape = () if layout == "0-d" else (0, *shape[1:]) if layout == "empty" and shape else shape
    array = np.asarray(_entries(kind, shape, dtype, rng))
    if layout == "strided" and shape:
        spread = np.zeros([2 * n for n in shape], array.dtype, order="F")[
            (slice(None, None, -2),) * len(shape)
        ]
        spread[...] = array
        return spread
    if layout == "broadcast" and shape and kind not in ("regular", "definite", "rising"):
        return np.broadcast_to(array[0], shape)
    return array


def arguments(row, layout, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return [argument(name, layout, dtype, rng) for name in inspect.signature(row).parameters]


def each(row, *functions):
    """One row for each function, which the row takes as its first parameter."""
    return [functools.partial(row, function) for function in functions]


def named(module, names):
    """Those of the functions that this version of the module has."""
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]
