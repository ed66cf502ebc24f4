"""Making, seeding and spawning generators, and the rest that is not a distribution."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....tracing.capture.state import generators
from ....tracing.capture.state.generators import BIT_GENERATORS, is_generator
from ....tracing.capture.state.outside import random_draw
from ....tracing.capture.state.session import follow
from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.traced import Traced, substitute
from ....tracing.policy.objects import ATOMS
from .uses import CLASSES, blank_of, method, use

_BITS = [getattr(np.random, name) for name in BIT_GENERATORS]
_ALL = [*CLASSES, *_BITS, np.random.SeedSequence]


def _tried(x: Any) -> Any:
    if isinstance(x, Traced):
        is_sized = x.ir_type.is_static
        return x.constant() if x.is_constant else np.ones(x.shape if is_sized else 4, x.dtype)[()]
    if not (is_generator(x) or type(x) in ATOMS or isinstance(x, np.ndarray | np.generic | np.dtype | type)):
        raise random_draw()  # it might be a generator or a seed of another library's
    return blank_of(x) if is_generator(x) else x


def _called(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], **how: Any) -> Any:
    tried, named = substitute((args, kwargs), _tried)
    return use(name, function, args, kwargs, lambda: function(*tried, **named), **how)


def _is_seeded(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    given = [*args[:1], *map(kwargs.get, ("seed", "entropy", "bit_generator"))]
    return any(x is not None for x in given)


def _maker(function: Any) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if function is np.random.default_rng and list(map(type, given)) == [np.random.Generator]:
            return given[0]
        return _called(
            function.__name__, function, args, kwargs, is_repeatable=_is_seeded(args, kwargs), only_makes=True
        )

    return make


for _function in (np.random.default_rng, *_ALL):
    ports(_function, always=True)(_maker(_function))


def _by_name(name: str) -> Callable[..., Any]:
    return lambda generator, /, *args, **kwargs: getattr(generator, name)(*args, **kwargs)


def _port(name: str, sets_sizes: bool) -> Callable[..., Any]:
    def port(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if sets_sizes:
            args, kwargs = substitute((args, kwargs), partial(static, what=f"an argument of `{name}`"))
        return _called(
            name,
            _by_name(name),
            (generator, *args),
            kwargs,
            is_repeatable=name != "seed" or _is_seeded(args, kwargs),
        )

    return port


for _name in ("seed", "set_state", "advance", "jumped"):
    method(_name, _ALL)(_port(_name, False))
for _name in ("spawn", "get_state", "bytes", "random_raw", "generate_state"):
    method(_name, _ALL)(_port(_name, True))


@method("bit_generator")
def _bit_generator(generator: Any) -> Any:
    return _called("bit_generator", lambda x: x.bit_generator, (generator,), {})


@ports(np.random.seed, always=True)
def _seed(seed: Any = None) -> None:
    """Unlike the method, it serves any bit generator."""
    tried = substitute(seed, _tried)
    use("seed", np.random.seed, [seed], {}, lambda: np.random.RandomState().seed(tried), is_repeatable=False)


@ports(np.random.sample, np.random.ranf, always=True)
def _sample(size: Any = None) -> Any:
    return follow(np.random.random_sample, size)


def generator_for(seed: Any) -> Any:
    """As SciPy reads `random_state`."""
    if seed is None or seed is np.random:
        return generators.global_generator()
    if isinstance(seed, int | np.integer):
        return follow(np.random.RandomState, seed)
    if not isinstance(seed, CLASSES):
        raise ValueError(f"{seed!r} cannot be used to seed a numpy.random.RandomState instance")
    if not is_generator(seed):
        raise random_draw()
    return seed
