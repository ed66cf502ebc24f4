"""What `rvs` asks of a generator. Where that is not one method of NumPy's, SciPy's own `rvs` is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

from ....base.types import Length
from ....tracing.capture.state.outside import random_draw
from ....tracing.capture.state.session import follow, session
from ....tracing.core.operands import as_array, can_stretch, dtype_of, extents_of, static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ....tracing.core.sizes import assume, extents, sizes_in
from ....tracing.core.traced import Traced, size_of, substitute
from ....tracing.policy.code import is_users_class
from ...numpy.random.objects import generator_for
from ...numpy.random.uses import blank_of, use, varies

_METHODS = {  # each takes the distribution's shapes
    "norm": "standard_normal",
    "uniform": "random",
    "expon": "standard_exponential",
    "gamma": "standard_gamma",
    "t": "standard_t",
    "chi2": "chisquare",
    "binom": "binomial",
    "nbinom": "negative_binomial",
    **{name: name for name in ("beta", "poisson", "laplace", "logistic")},
}
_SETTINGS = ("size", "dim", "method", "tol", "diag_tol")  # these must be known while tracing


def is_named(dist: Any) -> bool:
    """Whether it is one of the instances that `scipy.stats` exports."""
    return any(dist is x for x in vars(stats).values())


def is_factored(cov: Any) -> bool:
    """Whether SciPy draws with this Covariance's own factor."""
    return bool(cov.__class__.__name__ != "CovViaPSD")


def generator_of(holder: Any, random_state: Any) -> Any:
    """The one that is given, or else that of a distribution. Freezing one makes it use NumPy's global one."""
    if random_state is not None or holder is None:
        return generator_for(random_state)
    outside = session().outside
    is_shared = holder in outside or is_named(holder)
    while name := next((x for x in ("_random_state", "_dist", "dist") if x in vars(holder)), None):
        holder = outside.bind(vars(holder), name, True) if is_shared else vars(holder)[name]
        if name == "_random_state":
            return generator_for(holder)
    raise random_draw()


def variates_shape(size: Any, *parameters: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """The shape of the result, and the parameters broadcast together. SciPy drops their leading 1s."""
    spread = list(np.broadcast_arrays(*parameters))
    while extents_of(spread[0])[:1] == (1,):
        spread = [as_array(x[0]) for x in spread]
    own = extents_of(spread[0])
    shape = tuple(map(size_of, own)) if size is None else sizes_in(size)
    if own and type(own[0]) is Length and (size is None or len(own) > len(shape)):
        assume(size_of(own[0]) != 1, "give `size`", "the rank of the result depends on a run-time length")
    shape = (1,) * (len(own) - len(shape)) + shape
    if not can_stretch(own, extents(shape)):
        raise ValueError("size does not match the broadcast shape of the parameters")
    return shape, spread


def standard_variates(
    dist: Any, shapes: Sequence[Any], spread: Sequence[Any], size: Any, generator: Any
) -> Any:
    """At location 0 and scale 1. `spread` has the shapes broadcast together with those two."""
    shapes = spread if any(map(np.ndim, shapes)) else shapes
    if dist.name == "bernoulli":
        return follow(generator.binomial, 1, *shapes, size=size)
    if dist.name in _METHODS:
        return follow(getattr(generator, _METHODS[dist.name]), *shapes, size=size)
    dtype = np.int64 if isinstance(dist, stats.rv_discrete) else np.float64
    own = getattr(stats, dist.name)

    def rvs(generator: Any, size: Any, *shapes: Any) -> Any:
        return np.asarray(own.rvs(*shapes, size=size, random_state=generator), dtype)

    given = [generator, size, *spread]
    return use(f"{dist.name}.rvs", rvs, given, {}, lambda: np.zeros((), dtype), extents(size))


def _rvs_of(dist: Any) -> Callable[..., Any]:
    if is_users_class(type(dist)):  # its methods would run as Python
        raise unsupported(f"`rvs` of a {type(dist).__name__}", "draw with a NumPy generator")
    return lambda generator, /, *args, **kwargs: dist.rvs(*args, random_state=generator, **kwargs)


def _one_entry(x: Any) -> Any:
    dtype = dtype_of(x)
    return dtype.type(0.5 if dtype.kind == "f" else 1)


def by_scipy(dist: Any, args: Any, kwds: Any, size: Any, generator: Any) -> Any:
    """For a distribution of one variable that does more than scale and shift a standard draw."""
    rvs = _rvs_of(dist)

    def example() -> Any:
        tried, named = map(_one_entry, args), {name: _one_entry(x) for name, x in kwds.items()}
        return rvs(blank_of(generator), *tried, size=(1,) * len(size), **named)

    return use(f"{dist.name}.rvs", rvs, [generator, *args], kwds | {"size": size}, example, extents(size))


def _typical(x: Any) -> Any:
    """A value of this type that most distributions of vectors and matrices accept."""
    if not isinstance(x, Traced) or x.is_constant:
        return x.constant() if isinstance(x, Traced) else x
    shape = static(x.shape, "the shape of a parameter")
    if x.dtype.kind != "f" or not shape:
        return np.full(shape, 1000 if x.dtype.kind == "f" else 1, x.dtype)[()]
    return np.eye(*shape) if len(shape) == 2 and shape[0] == shape[1] else np.full(shape, 1 / shape[-1])


def through_scipy(dist: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a distribution of vectors or matrices. The form of its result is learnt from a trial."""
    rvs, name = _rvs_of(dist), type(dist).__name__.removesuffix("_gen").removesuffix("_frozen")
    kwargs = {key: static(x, f"`{key}`") if key in _SETTINGS else x for key, x in kwargs.items()}
    if any(issubclass(type(x), Twin) for x in (*args, *kwargs.values())):
        raise unsupported(f"{name}.rvs of an object with traced values")

    def example() -> Any:
        tried, named = substitute((args, kwargs), _typical)
        try:
            return rvs(blank_of(generator), *tried, **named)
        except ValueError:
            if not varies(args, kwargs):
                raise
        raise unsupported(f"{name}.rvs with traced parameters", "draw with a NumPy generator")

    return use(f"{name}.rvs", rvs, [generator, *args], kwargs, example)


def _port(method: Any) -> Callable[..., Any]:
    signature = inspect.signature(method)

    def port(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(list(signature.bind(dist, *args, **kwargs).arguments.items())[1:])
        return through_scipy(dist, generator_of(dist, given.pop("random_state", None)), **given)

    return port


_WRITTEN_OUT = type(stats.multivariate_normal), type(stats.multivariate_t)
for _cls in vars(inspect.getmodule(_WRITTEN_OUT[0])).values():
    is_own = isinstance(_cls, type) and _cls.__module__ == _WRITTEN_OUT[0].__module__
    if is_own and "rvs" in vars(_cls) and _cls not in _WRITTEN_OUT:
        ports(_cls.rvs, always=True)(_port(_cls.rvs))
