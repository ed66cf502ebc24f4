"""The distributions of one number: the shape of a draw, and whether native code can make it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ....base.types import BOOL, FLOAT64, INT64, DType, Shape
from ....ir.program import Value
from ....lowering.codegen.routines.draws import c_function
from ....tracing.core.operands import can_stretch, dtype_of, extents_of, static, value_of
from ....tracing.core.registry import unsupported
from ....tracing.core.sizes import common_shape, extents, sizes_in, spread
from ....tracing.core.storage import Layout
from ....tracing.core.trace import current
from ....tracing.core.traced import TracedArray, size_of, stand_ins, wrap
from .uses import Native, drawn, is_legacy, method


def _positive(*parameters: Any) -> Any:
    return reduce(np.minimum, parameters, np.inf) > 0


def _scaled(*parameters: Any) -> Any:
    return ~np.signbit(parameters[-1])


class Row(NamedTuple):
    """A method that takes these parameters and then `size`."""

    examples: dict[str, Any]  # an int stands for a parameter that must be one
    is_valid: Callable[..., Any] = _positive  # it may fail where NumPy would accept them
    defaults: int = 0  # so many parameters at the end have their examples as defaults
    legacy: str = ""  # the prefix of RandomState's sampler, if native code has one
    in_c: Callable[..., Any] = lambda *parameters: parameters


_PLACED = {"loc": 0.0, "scale": 1.0}
ROWS = {
    "beta": Row({"a": 2.0, "b": 3.0}, legacy="legacy"),
    "binomial": Row(
        {"n": 9, "p": 0.4},
        lambda n, p: (n >= 0) & (p >= 0) & (p <= 1),
        in_c=lambda n, p: (p, n),
        legacy="legacy",
    ),
    "chisquare": Row({"df": 3.0}, legacy="legacy"),
    "exponential": Row({"scale": 1.0}, _scaled, 1, "legacy"),
    "f": Row({"dfnum": 3.0, "dfden": 4.0}),
    "gamma": Row({"shape": 3.0, "scale": 1.0}, defaults=1, legacy="legacy"),
    "geometric": Row({"p": 0.2}, lambda p: (p > 0) & (p <= 1)),
    "gumbel": Row(_PLACED, _scaled, 2, "random"),
    "hypergeometric": Row(
        {"ngood": 9, "nbad": 7, "nsample": 5},
        lambda a, b, n: (np.minimum(np.minimum(a, b), n) >= 0) & (np.maximum(a, b) < 10**9) & (n <= a + b),
    ),
    "laplace": Row(_PLACED, _scaled, 2, "random"),
    "logistic": Row(_PLACED, _scaled, 2, "random"),
    "lognormal": Row({"mean": 0.0, "sigma": 1.0}, _scaled, 2, "legacy"),
    "logseries": Row({"p": 0.8}, lambda p: (p > 0) & (p < 1)),
    "negative_binomial": Row({"n": 4.0, "p": 0.3}, lambda n, p: (n > 0) & (n < 1e9) & (p > 1e-8) & (p <= 1)),
    "noncentral_chisquare": Row({"df": 3.0, "nonc": 2.0}),
    "noncentral_f": Row({"dfnum": 3.0, "dfden": 4.0, "nonc": 2.0}),
    "normal": Row(_PLACED, _scaled, 2, "legacy"),
    "pareto": Row({"a": 2.0}),
    "poisson": Row({"lam": 1.0}, lambda lam: (lam >= 0) & (lam < 1e18), 1, "random"),
    "power": Row({"a": 2.0}),
    "random": Row({}, legacy="random"),
    "rayleigh": Row({"scale": 1.0}, _scaled, 1),
    "standard_cauchy": Row({}, legacy="legacy"),
    "standard_exponential": Row({}, legacy="legacy"),
    "standard_gamma": Row({"shape": 3.0}, legacy="legacy"),
    "standard_normal": Row({}, legacy="legacy"),
    "standard_t": Row({"df": 3.0}, legacy="legacy"),
    "tomaxint": Row({}),
    "triangular": Row(
        {"left": 0.0, "mode": 1.0, "right": 3.0},
        lambda a, b, c: (a <= b) & (b <= c) & (a < c),
        legacy="random",
    ),
    "uniform": Row(
        {"low": 0.0, "high": 1.0},
        lambda low, high: (high - low > 0) & (high - low < np.inf),
        2,
        "random",
        lambda low, high: (low, high - low),
    ),
    "vonmises": Row({"mu": 0.5, "kappa": 2.0}, lambda mu, kappa: kappa > 0),
    "wald": Row({"mean": 2.0, "scale": 3.0}),
    "weibull": Row({"a": 2.0}),
    "zipf": Row({"a": 2.0}, lambda a: a > 1),
}
_LEGACY_LIMITS: dict[
    str, Callable[..., Any]
] = {  # beyond these RandomState takes other methods, which native code lacks
    "beta": lambda a, b: np.maximum(a, b) > 1,
    "binomial": lambda n, p: (n * np.minimum(p, 1 - p) <= 30) & (n < 2**31),
}
_OPTIONS = {  # Generator's further parameters
    "random": ("dtype", "out"),
    "standard_exponential": ("dtype", "method", "out"),
    "standard_gamma": ("dtype", "out"),
    "standard_normal": ("dtype", "out"),
}


def bound(generator: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the parameters and `size` filled in."""
    row = ROWS[name]
    names = [*row.examples, "size", *(() if is_legacy(generator) else _OPTIONS.get(name, ()))]
    defaults = dict(list(row.examples.items())[len(row.examples) - row.defaults :]) | {"size": None}
    given = defaults | dict(zip(names, args)) | kwargs
    if len(args) > len(names) or set(kwargs) - set(names[len(args) :]) or row.examples.keys() - given.keys():
        raise TypeError(f"{name}() takes the arguments {', '.join(names)}, each at most once")
    return given


def sized(size: Any, parameters: Sequence[Any] = ()) -> tuple[Any, Shape]:
    """`size`, as plain as it can be, and the extents of the result."""
    if size is None:
        return None, common_shape(*map(extents_of, parameters))
    size = sizes_in(size)
    return size, extents(size)


def small(size: Any) -> Any:
    return size and (1,) * len(size)


def over(x: Any, dtype: DType, shape: Shape) -> Value:
    """A parameter as a scalar, or with an entry for each of the result's."""
    value = value_of(x, dtype)
    return spread(value, shape) if value.type.rank else value


def direct(generator: Any, name: str, given: dict[str, Any]) -> Any:
    """A draw that is not taken apart, and so has no derivative."""
    row, given = ROWS[name], dict(given)
    out, parameters = given.pop("out", None), [given[key] for key in row.examples]
    size, shape = sized(given["size"], parameters)
    if out is not None:
        _require_fillable(out, np.dtype(given.get("dtype", float)), None if size is None else shape)
        size, shape = out.shape, out.extents
    is_fitting = all(can_stretch(extents_of(x), shape) for x in parameters)
    for x in parameters if is_fitting and size is None else ():
        spread(value_of(x), shape)  # run-time lengths are checked
    examples = {key: np.full((1,) * len(shape), x) for key, x in row.examples.items()} | {"size": small(size)}
    native = partial(_native, generator, name, given, shape) if is_fitting else lambda: None
    result = drawn(generator, name, given | {"size": size}, examples, shape, native)
    if out is None:
        return result
    out[...] = result
    return out


def _require_fillable(out: Any, dtype: DType, shape: Shape | None) -> None:
    if not isinstance(out, TracedArray) or out.dtype != dtype:
        raise TypeError(f"Supplied output array has the wrong type. Expected {dtype}")
    require_c_order(out, "drawing into")
    if not out.is_packed:
        raise ValueError(
            "Supplied output array must be contiguous, writable, aligned, and in machine byte-order."
        )
    if shape not in (None, out.extents):
        raise ValueError("size must match out.shape when used together")


def require_c_order(x: TracedArray, what: str) -> None:
    """Where NumPy goes through an array in the order of its memory. See Note [Layout guesses]."""
    if not x.is_c_ordered:
        raise unsupported(f"{what} an array that may not be in C order", "use np.ascontiguousarray")
    if x.ndim > 1 and x.cell.layout is not Layout.PACKED:
        current().c_order_from = min(current().c_order_from, 2)


def _native(generator: Any, name: str, given: dict[str, Any], shape: Shape) -> Native | None:
    row, is_narrow = ROWS[name], np.dtype(given.get("dtype", float)) == np.float32
    sampler = _sampler(generator.__class__, name, is_narrow)
    wanted = [INT64 if type(example) is int else FLOAT64 for example in row.examples.values()]
    parameters = [given[key] for key in row.examples]
    are_numbers = all(np.can_cast(dtype_of(x), dtype) for x, dtype in zip(parameters, wanted))
    if not (sampler and are_numbers) or given.get("method", "zig") != "zig":
        return None
    values = [wrap(over(x, dtype, shape)) for x, dtype in zip(parameters, wanted)]
    with np.errstate(all="ignore"):
        is_valid = np.all(row.is_valid(*values)) & (math.prod(map(size_of, shape)) > 0)  # else none was seen
        if is_legacy(generator) and name in _LEGACY_LIMITS:
            is_valid = is_valid & np.all(_LEGACY_LIMITS[name](*values))
        return Native(sampler, is_valid, [value_of(x) for x in row.in_c(*values)])


def c_call(name: str, generator: Any, returns: Any, *arguments: Any) -> Any:
    """Call one of NumPy's C functions on a generator's state."""
    bits = generator._bit_generator.ctypes.bit_generator
    return ctypes.CFUNCTYPE(returns, *map(type, (bits, *arguments)))(c_function(name))(bits, *arguments)


@cache
def _sampler(cls: type, name: str, is_narrow: bool) -> str:
    """The name of the C function that gives this method's numbers, if a trial shows that it does."""
    row = ROWS[name]
    prefix = row.legacy if cls is np.random.RandomState else "random"
    symbol = f"{prefix}_{'standard_uniform' if name == 'random' else name}{'_f' * is_narrow}"
    if prefix == "legacy":
        return symbol * _has_plain_legacy()
    if not (prefix and c_function(symbol)) or (is_narrow and row.examples):
        return ""
    ours, theirs = (cls(np.random.PCG64(0)) for _ in range(2))
    expected = getattr(theirs, name)(*row.examples.values(), 32, *[np.float32] * is_narrow)
    arguments: list[Any] = [
        ctypes.c_int64(x) if type(x) is int else ctypes.c_double(x) for x in row.in_c(*row.examples.values())
    ]
    arguments += [ctypes.pointer((ctypes.c_int64 * 32)())] * (name == "binomial")
    returns = np.ctypeslib.as_ctypes_type(expected.dtype)
    is_same = [c_call(symbol, ours, returns, *arguments) for _ in expected] == expected.tolist()
    return symbol if is_same and expected.itemsize == (4 if is_narrow else 8) else ""


@cache
def _has_plain_legacy() -> bool:
    """False where NumPy was compiled to fuse products and sums, which rounds differently."""
    if not all(map(c_function, ("log", "exp", "pow", "random_standard_uniform"))):
        return False
    ours, theirs, found = np.random.RandomState(0), np.random.RandomState(0), list[float]()
    while len(found) < 128:
        x, y = (2 * ours.random_sample() - 1 for _ in range(2))
        if (square := x * x + y * y) < 1:
            found += [0.3 + 1.7 * (math.sqrt(-2 * math.log(square) / square) * z) for z in (y, x)]
    return np.array_equal(found, theirs.normal(0.3, 1.7, 128))


def _port(name: str) -> Callable[..., Any]:
    return lambda generator, /, *args, **kwargs: direct(generator, name, bound(generator, name, args, kwargs))


for _name in ROWS:
    method(_name)(_port(_name))
method("random_sample")(_port("random"))
method("rand")(lambda generator, *size: direct(generator, "random", {"size": size or None}))
method("randn")(lambda generator, *size: direct(generator, "standard_normal", {"size": size or None}))


@cache
def _bounded_sampler(cls: type, dtype: DType) -> str:
    symbol = f"random_bounded_{'bool' if dtype == BOOL else f'uint{8 * dtype.itemsize}'}_fill"
    if not c_function(symbol):
        return ""
    ours, theirs = (cls(np.random.PCG64(0)) for _ in range(2))
    span, masks, found = 1 if dtype == BOOL else 76, cls is np.random.RandomState, np.zeros(32, dtype)
    c_call(symbol, ours, None, *map(ctypes.c_int64, (0, span, 32, masks, found.ctypes.data)))
    expected = (theirs.randint if masks else theirs.integers)(0, span + 1, 32, dtype)
    return symbol * np.array_equal(found, expected)


def is_wide(generator: Any) -> bool:
    """Whether its integers have 64 bits. RandomState's are C's `long`, which on Windows has 32."""
    return not is_legacy(generator) or np.dtype("l") == INT64


def bounded(generator: Any, low: Any, high: Any, dtype: DType, is_closed: bool = False) -> Native | None:
    """For integers from `low` up to `high`."""
    if any(extents_of(x) or dtype_of(x).kind not in "iu" or dtype_of(x) == np.uint64 for x in (low, high)):
        return None
    if not (dtype.isnative and (sampler := _bounded_sampler(generator.__class__, dtype))):
        return None
    least, most = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    low, high = (wrap(value_of(x, INT64)) for x in (low, high))
    with np.errstate(all="ignore"):
        last = high if is_closed else high - 1
        is_valid = (least <= low) & (low <= high) & (low <= last) & (last <= high) & (last <= most)
        mask = np.int64(-1 if dtype.itemsize == 8 else 2 ** (8 * dtype.itemsize) - 1)
        return Native(
            sampler, is_valid, [value_of(x, INT64) for x in (low & mask, last - low, is_legacy(generator))]
        )


def _integers(generator: Any, name: str, low: Any, high: Any, size: Any, **options: Any) -> Any:
    limits = [x for x in (low, high) if x is not None]
    size, shape = sized(size, limits)
    for x in limits if size is None and stand_ins(limits, []) else ():
        spread(value_of(x), shape)
    examples = {"low": np.zeros((1,) * len(shape), int), "high": 1, "size": small(size)}
    is_closed = options.get("endpoint", name == "random_integers")
    ends = limits if high is not None else [int(name == "random_integers"), low]

    def native() -> Native | None:
        dtype = options.get("dtype", int)
        if dtype is int and not is_wide(generator):  # a lone one is a Python int, which 32 bits do not fill
            return None
        return bounded(generator, ends[0], ends[1], np.dtype(dtype), bool(is_closed))

    return drawn(generator, name, {"low": low, "high": high, "size": size} | options, examples, shape, native)


@method("integers")
def _generator_integers(
    generator: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> Any:
    return _integers(
        generator, "integers", low, high, size, dtype=dtype, endpoint=static(endpoint, "`endpoint`")
    )


@method("randint")
def _randint(generator: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    return _integers(generator, "randint", low, high, size, dtype=dtype)


@method("random_integers")
def _random_integers(generator: Any, low: Any, high: Any = None, size: Any = None) -> Any:
    return _integers(generator, "random_integers", low, high, size)
