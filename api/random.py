"""Random numbers as pure functions of a key, so that they can be compiled, mapped and repeated.

A key is a uint32 array of shape (2,). The same key gives the same numbers: use each once, and get more
with `split` or `fold_in`. Every function gives the same bits untraced, interpreted and in native code.

>>> first, second = split(key(0))
>>> uniform(first, 2)
array([0.969948  , 0.31518186])
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .base.types import FLOAT32, FLOAT64, Array, DType, Shape
from .tracing.core.sizes import extents, sizes_in
from .values import count_to, form_of, require, same_shape

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_LOW_HALF = 0xFFFFFFFF


def key(seed: Any) -> Array:
    """The key for an integer seed.

    >>> key(42)
    array([ 0, 42], dtype=uint32)
    """
    return _halves(seed, "a seed")


def split(key: Array, count: int = 2) -> Array:
    """`count` new keys, as the rows of an array: unpack them, or map over them with Vmap.

    >>> split(key(0), 3).shape
    (3, 2)
    """
    return np.stack(_words(key, _shape(operator.index(count))), axis=-1)


def fold_in(key: Array, number: Any) -> Array:
    """A new key for each integer, such as the number of a step. It is row `number` of a long `split`.

    >>> fold_in(key(0), 2).tolist() == split(key(0), 3)[2].tolist()
    True
    """
    counter = _halves(number, "the number to fold in")
    return np.concatenate(_threefry(key, counter[:1], counter[1:]))


def uniform(
    key: Array, shape: int | Sequence[int] = (), dtype: DTypeLike = np.float64, low: Any = 0, high: Any = 1
) -> Any:
    """Floats spread evenly over [low, high). Unless that is [0, 1), rounding can give `high` itself.

    >>> uniform(key(0), (2, 3), np.float32, low=-1, high=1).shape
    (2, 3)
    """
    shape, dtype = _shape(shape), _float(dtype)
    _require_fit(shape, low, high)
    require(low <= high, "uniform needs low <= high")
    return (low + (high * 1.0 - low) * _unit(key, shape, dtype)).astype(dtype)  # integers could wrap


def normal(key: Array, shape: int | Sequence[int] = (), dtype: DTypeLike = np.float64) -> Any:
    """Floats from the standard normal distribution.

    >>> round(float(normal(key(0), 100_000).std()), 2)
    1.0
    """
    shape, dtype = _shape(shape), _float(dtype)
    size = math.prod(shape)
    if dtype == FLOAT32:
        first, second = _words(key, (size,))
    else:
        first, second = _wide_words(key, (2, size))
    # Box and Muller's transform. Half a turn is enough, as only the sine is used.
    scale = 2.0 ** (-8 * dtype.itemsize)
    radius = np.sqrt(-2 * _log((first.astype(dtype) + 0.5) * scale))
    angle = ((second.astype(dtype) + 0.5) * scale - 0.5) * math.pi
    return (radius * _sin(angle)).reshape(shape)[()]


def bernoulli(key: Array, p: Any = 0.5, shape: int | Sequence[int] | None = None) -> Any:
    """Booleans that are true with probability `p`. The shape is that of `p` unless it is given.

    >>> bernoulli(key(0), np.array([0.0, 1.0]))
    array([False,  True])
    """
    shape = _shape(np.shape(p) if shape is None else shape)
    _require_fit(shape, p)
    require((p >= 0) & (p <= 1), "a probability must lie between 0 and 1")
    return _unit(key, shape, FLOAT64) < p


def categorical(key: Array, logits: Any, shape: int | Sequence[int] | None = None) -> Any:
    """Classes, drawn with the probabilities `softmax(logits)` along the last axis.

    The shape is that of the other axes unless it is given.

    >>> categorical(key(0), np.array([-np.inf, 0.0, -np.inf]), 3)
    array([1, 1, 1])
    """
    require(np.ndim(logits) > 0 and np.shape(logits)[-1] > 0, "the logits need a last axis, of classes")
    shape = _shape(np.shape(logits)[:-1] if shape is None else shape)
    top = np.max(logits, axis=-1, keepdims=True)
    _require_fit(shape, top[..., 0])
    require(np.isfinite(top), "the logits need a finite maximum, and no NaN")
    unit = _unit(key, (*shape, np.shape(logits)[-1]), FLOAT64) + 2.0**-53
    return np.argmax(np.subtract(logits, top, dtype=FLOAT64) - _log(-_log(unit)), axis=-1)  # Gumbel's trick


def integers(key: Array, shape: int | Sequence[int], low: Any, high: Any) -> Any:
    """int64 numbers spread evenly over `range(low, high)`. The bounds may be arrays, and traced.

    >>> sorted(set(integers(key(0), 100, 1, 4).tolist()))
    [1, 2, 3]
    """
    shape = _shape(shape)
    _require_fit(shape, low, high)
    for bound in (low, high):
        if not np.can_cast(form_of(bound).type.dtype, np.int64):
            raise TypeError(f"the bounds must be integers that fit int64, not {form_of(bound).type}")
    require(low < high, "integers needs low < high")
    start, stop = (np.broadcast_to(bound, shape).reshape(-1).astype(np.uint64) for bound in (low, high))
    span = stop - start
    # The span times a fraction of 128 bits, rounded down: no retries, and a bias below 2**-64.
    upper, lower = _wide_words(key, (2, math.prod(shape)))
    middle = upper * span
    carry = middle + _high_product(lower, span) < middle
    return (start + _high_product(upper, span) + carry).astype(np.int64).reshape(shape)[()]


def permutation(key: Array, x: Any) -> Any:
    """`np.arange(x)` in random order, or for an array a copy with its rows in random order.

    >>> sorted(permutation(key(0), 4).tolist())
    [0, 1, 2, 3]
    """
    rank = np.ndim(x)
    order = np.argsort(_wide_words(key, _shape(np.shape(x)[0] if rank else x)), stable=True)
    if not rank:
        return order
    rows = np.stack(x) if isinstance(x, list | tuple | range) else x
    return np.take_along_axis(rows, order.reshape(order.size, *[1] * (rank - 1)), axis=0)


def _threefry(key: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), of the counters (x, y)."""
    if getattr(key, "shape", None) != (2,) or key.dtype.newbyteorder("=") != np.uint32:
        given = form_of(key).type if isinstance(key, np.ndarray) else type(key).__name__
        hint = "make one with gf.random.key(seed), and use Vmap for a batch of keys"
        raise TypeError(f"a key is a uint32 array of shape (2,), not {given}: {hint}")
    keys = key[:1], key[1:], key[:1] ^ key[1:] ^ _PARITY  # arrays, since scalars warn when they wrap around
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << distance | y >> (32 - distance)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _words(key: Array, shape: Shape) -> tuple[Array, Array]:
    """Two uint32 arrays: the generator's output for the counters 0, 1, 2 and so on."""
    size = math.prod(shape)
    require(size <= 2**32, "one key gives at most 2**32 numbers: split it")
    counters = count_to(size).astype(np.uint32)
    x, y = _threefry(key, np.zeros(1, np.uint32), counters)
    return x.reshape(shape), y.reshape(shape)


def _wide_words(key: Array, shape: Shape) -> Any:
    high, low = _words(key, shape)
    return high.astype(np.uint64) << 32 | low


def _unit(key: Array, shape: Shape, dtype: DType) -> Any:
    """Floats in [0, 1): as many random bits as the dtype has after the point."""
    size = (math.prod(shape),)
    bits = np.bitwise_xor(*_words(key, size)) if dtype == FLOAT32 else _wide_words(key, size)
    digits = np.finfo(dtype).nmant
    fraction = (bits >> (8 * dtype.itemsize - digits)).astype(f"i{dtype.itemsize}")  # signed converts faster
    return (fraction.astype(dtype) * 2.0**-digits).reshape(shape)[()]


def _halves(number: Any, what: str) -> Array:
    if type(number) is int and 2**63 <= number < 2**64:
        number = np.uint64(number)
    given = form_of(number).type
    if given.shape or given.dtype.kind not in "iu":
        raise TypeError(f"{what} must be one integer, not {given}")
    halves: Array = np.reshape(number, 1).astype(np.uint64) >> np.array([32, 0], np.uint64)
    return halves.astype(np.uint32)


def _high_product(a: Array, b: Array) -> Any:
    """The upper 64 bits of a product of uint64 numbers."""
    a1, a0, b1, b0 = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    cross = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (cross >> 32) + ((a0 * b1 + (cross & _LOW_HALF)) >> 32)


# Note [The same bits everywhere]
# np.log and np.sin may differ in the last place between NumPy builds, CPUs and native code, whereas
# + - * / and sqrt are rounded exactly. So the normal distribution uses series in those alone.


def _log(x: Array) -> Any:
    """For positive numbers: x is m * 2**e with m near 1, and log m is 2 atanh((m - 1) / (m + 1))."""
    m, e = np.frexp(x)
    small = m < math.sqrt(0.5)
    m, e = np.where(small, 2 * m, m), e - small
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if x.dtype == FLOAT32 else 10)])
    return e.astype(x.dtype) * 0.6931471805599453 + s * series


def _sin(x: Array) -> Any:
    """For angles within a quarter turn of zero."""
    terms = range(7 if x.dtype == FLOAT32 else 11)
    return x * _polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])


def _polynomial(x: Array, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _shape(shape: Any) -> Shape:
    sizes = sizes_in(shape)
    for n in sizes:
        require(n >= 0, "the shape has a negative extent")
    return sizes


def _float(dtype: DTypeLike) -> DType:
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"the dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _require_fit(shape: Shape, *parameters: Any) -> None:
    """A parameter larger than the result would make entries share one random number."""
    wanted = extents(shape)
    for given in (form_of(parameter).type.shape for parameter in parameters):
        fitting = tuple(1 if n == 1 else m for n, m in zip(given[::-1], wanted[::-1]))[::-1]
        require(
            same_shape(given, fitting),
            f"a parameter of shape {given} does not broadcast to the shape {wanted}",
        )
