"""Optimisers and learning-rate schedules, as pure functions over any tree of parameters.

An optimiser holds only its settings. `init` makes its state, `update` turns gradients into updates and a
new state, and `apply_updates` adds those to the parameters. A leaf whose gradient is None stays as it is.

>>> optimiser, params = SGD(0.25), {"w": 1.0}
>>> state = optimiser.init(params)
>>> updates, state = optimiser.update({"w": 2.0}, state, params)
>>> apply_updates(params, updates)
{'w': 0.5}
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from . import tree
from .base.forms import Static
from .tracing import capture
from .tracing.core.operands import extents_of
from .tracing.core.trees import flatten, parts_of, tips
from .transformed.hidden import Hidden
from .values import cast_like, form_of, require, same_shape

__all__ = [
    "SGD",
    "Adam",
    "AdamState",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "PiecewiseConstant",
    "SGDState",
    "Warmup",
    "apply_updates",
    "clip_by_global_norm",
    "global_norm",
]

Tree = TypeVar("Tree")
Rate: TypeAlias = "float | Callable[[Any], Any]"  # a number, or a function of the steps taken so far


class SGDState(NamedTuple):
    """The number of steps taken, and the velocity: a tree like the parameters, or None without momentum."""

    step: int
    velocity: Any


class AdamState(NamedTuple):
    """The number of steps taken, and running means of the gradients and of their squares."""

    step: int
    mean: Any
    square: Any


@dataclass(frozen=True)
class SGD:
    """Gradient descent. With momentum, it follows `velocity = momentum * velocity + gradient`.

    >>> optimiser = SGD(0.5, momentum=0.9)
    >>> optimiser.update(2.0, optimiser.init(1.0))
    (-1.0, SGDState(step=1, velocity=2.0))
    """

    learning_rate: Rate
    momentum: float | None = None
    nesterov: bool = False

    def __post_init__(self) -> None:
        _require_rate(self.learning_rate)
        if self.momentum is not None:
            _require_fraction(self.momentum, "momentum")
        elif self.nesterov:
            raise ValueError("nesterov=True needs a momentum")

    def init(self, params: Any) -> SGDState:
        """The state before the first step."""
        return SGDState(0, None if self.momentum is None else _zeros(params))

    def update(self, grads: Tree, state: SGDState, params: Any = None) -> tuple[Tree, SGDState]:
        """What to add to the parameters, and the next state."""
        rate, velocity = _rate_at(self.learning_rate, state.step), None
        if self.momentum is None:
            updates = _map(lambda g: -rate * g, grads)
        else:
            momentum = _weak(self.momentum)
            velocity = _blend(state.velocity, momentum, grads, lambda g: g)
            updates = _map(lambda g, v: -rate * (g + momentum * v if self.nesterov else v), grads, velocity)
        return updates, SGDState(state.step + 1, velocity)


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015): steps of about the learning rate, whatever the gradient's scale.

    >>> optimiser = Adam(0.1)
    >>> updates, state = optimiser.update(np.array([1000.0, -1.0]), optimiser.init(np.zeros(2)))
    >>> updates
    array([-0.1,  0.1])
    """

    learning_rate: Rate
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _require_rate(self.learning_rate)
        _require_fraction(self.b1, "b1")
        _require_fraction(self.b2, "b2")
        require(self.eps >= 0, "eps must not be negative")

    def init(self, params: Any) -> AdamState:
        """The state before the first step."""
        return AdamState(0, zeros := _zeros(params), _zeros(tree.map(np.real, zeros)))

    def update(self, grads: Tree, state: AdamState, params: Any = None) -> tuple[Tree, AdamState]:
        """What to add to the parameters, and the next state."""
        b1, b2, eps, step = _weak(self.b1), _weak(self.b2), _weak(self.eps), state.step + 1
        mean = _blend(state.mean, b1, grads, lambda g: (1 - b1) * g)
        square = _blend(state.square, b2, grads, lambda g: _weighted_square(1 - b2, g))
        # Both means start at zero, and these factors undo that bias.
        rate = _weak(_rate_at(self.learning_rate, state.step) / (1 - b1**step))
        unbias = _weak(1 / (1 - b2**step))
        updates = _map(lambda _, m, v: -rate * m / (np.sqrt(unbias * v) + eps), grads, mean, square)
        return updates, AdamState(step, mean, square)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, and each step shrinks the parameters by `learning_rate * weight_decay` of themselves.

    `decays(leaf)` chooses the leaves to shrink, as in `lambda p: np.ndim(p) > 1`. By default all are.

    >>> optimiser = AdamW(0.5, weight_decay=0.25)
    >>> optimiser.update(0.0, optimiser.init(8.0), 8.0)[0]
    -1.0
    """

    _: KW_ONLY
    weight_decay: float = 0.01
    decays: Callable[[Any], bool] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.weight_decay >= 0, "weight_decay must not be negative")

    def update(self, grads: Tree, state: AdamState, params: Any = None) -> tuple[Tree, AdamState]:
        """What to add to the parameters, and the next state."""
        if params is None:
            raise TypeError("AdamW needs the parameters: call update(grads, state, params)")
        shrink = _weak(_rate_at(self.learning_rate, state.step) * self.weight_decay)

        def decayed(update: Any, p: Any) -> Any:
            return update - shrink * p if self.decays is None or capture.call(self.decays, p) else update

        updates, state = super().update(grads, state)
        return _map(decayed, updates, params), state


def apply_updates(params: Tree, updates: Any) -> Tree:
    """New parameters, `params + updates`, of the same types.

    >>> apply_updates({"w": 1.0, "count": 3}, {"w": -0.25, "count": None})
    {'w': 0.75, 'count': 3}
    """
    _require_all_applied(params, updates)
    return _map(lambda p, update: p + update, params, updates)


def _require_all_applied(params: Any, updates: Any) -> None:
    """An object that is no tree is passed over, which is right only if it is the parameters' own."""
    form = flatten(updates, [])
    if hidden := Hidden(form, contexts=False):
        own = set(tips(flatten(params, [])))
        for path, part in parts_of(form, "updates"):
            if isinstance(part, Static) and hidden.is_in(part.value) and part not in own:
                hint = "use a dict, list, tuple or dataclass, or gf.tree.register"
                raise TypeError(
                    f"{path} is a {type(part.value).__name__}, whose floats are no leaves: {hint}"
                )


def global_norm(grads: Any) -> Any:
    """The Euclidean length of all leaves together. It is float64, and its squares do not overflow.

    >>> float(global_norm({"a": 3.0, "b": np.array([4.0])}))
    5.0
    """
    length, shrink = _shrunk_norm(grads)
    return length / shrink


def _shrunk_norm(grads: Any) -> tuple[Any, Any]:
    """The global norm times a power of two that keeps the squares finite, and that power."""
    leaves = tree.leaves(grads)
    is_huge: Any = np.False_
    for g in leaves:
        if form_of(g).type.dtype in (np.float64, np.complex128):
            is_huge = is_huge | np.any(abs(g) > 2.0**480)
    shrink = np.where(is_huge, 2.0**-600, 1.0)[()]
    return np.sqrt(sum(np.sum(_weighted_square(1, g * shrink)) for g in leaves)), shrink


def clip_by_global_norm(grads: Tree, max_norm: float) -> Tree:
    """The gradients, scaled down together if their global norm is above `max_norm`.

    >>> clip_by_global_norm((6.0, 8.0), 5.0)
    (3.0, 4.0)
    """
    require(max_norm > 0, "max_norm must be positive")
    length, shrink = _shrunk_norm(grads)
    scale = _weak(shrink / np.maximum(length / max_norm, shrink))
    return _map(lambda g: scale * g, grads)


@dataclass(frozen=True)
class ExponentialDecay:
    """The schedule `initial * factor ** (step / every)`.

    >>> float(ExponentialDecay(1.0, factor=0.5, every=100)(200))
    0.25
    """

    initial: float
    factor: float
    every: float = 1

    def __post_init__(self) -> None:
        require((self.factor > 0) & (self.every > 0), "factor and every must be positive")

    def __call__(self, step: Any) -> Any:
        return self.initial * np.power(self.factor, step / self.every)


@dataclass(frozen=True)
class InverseTimeDecay:
    """The schedule `initial / (1 + decay * step)`.

    >>> InverseTimeDecay(1.0, decay=0.01)(300)
    0.25
    """

    initial: float
    decay: float

    def __post_init__(self) -> None:
        require(self.decay >= 0, "decay must not be negative")

    def __call__(self, step: Any) -> Any:
        return self.initial / (1 + self.decay * step)


@dataclass(frozen=True)
class CosineDecay:
    """The schedule that falls from `initial` to `final` along half a cosine in `steps` steps, and stays.

    >>> CosineDecay(1.0, steps=100)(np.array([0, 50, 100, 200]))
    array([1. , 0.5, 0. , 0. ])
    """

    initial: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        require(self.steps > 0, "steps must be positive")

    def __call__(self, step: Any) -> Any:
        left = (1 + np.cos(np.pi * np.minimum(step / self.steps, 1))) / 2
        return self.final + (self.initial - self.final) * left


@dataclass(frozen=True)
class PiecewiseConstant:
    """The schedule that starts at `rates[0]`, and moves on to the next rate at each of the boundaries.

    >>> PiecewiseConstant([1.0, 0.1], boundaries=[10])(np.array([9, 10]))
    array([1. , 0.1])
    """

    rates: Sequence[float]
    boundaries: Sequence[int]

    def __post_init__(self) -> None:
        for name in ("rates", "boundaries"):  # a list could change after it was compiled in
            object.__setattr__(self, name, tuple(getattr(self, name)))
        require(len(self.rates) == len(self.boundaries) + 1, "give one rate more than there are boundaries")
        for earlier, later in pairwise(self.boundaries):
            require(earlier < later, "the boundaries must increase")

    def __call__(self, step: Any) -> Any:
        rate: Any = self.rates[0]
        for boundary, later in zip(self.boundaries, self.rates[1:]):
            rate = np.where(step < boundary, rate, later)[()]
        return rate


@dataclass(frozen=True)
class Warmup:
    """The schedule that rises evenly from zero for `steps` steps, and then starts `schedule` or holds a rate.

    >>> Warmup(2.0, steps=4)(np.arange(6))
    array([0. , 0.5, 1. , 1.5, 2. , 2. ])
    """

    schedule: Rate
    steps: int

    def __post_init__(self) -> None:
        _require_rate(self.schedule)
        require(self.steps > 0, "steps must be positive")

    def __call__(self, step: Any) -> Any:
        rate, since = self.schedule, np.maximum(step - self.steps, 0)
        return np.minimum(step / self.steps, 1) * (capture.call(rate, since) if callable(rate) else rate)


def _weak(number: Any) -> Any:
    """As a Python float, which leaves float32 arithmetic in float32."""
    return cast_like(number, 0.0)


def _weighted_square(weight: Any, g: Any) -> Any:
    """Of the modulus."""
    return weight * (g.real * g.real + g.imag * g.imag) if form_of(g).type.is_complex else weight * g * g


def _rate_at(rate: Rate, step: int) -> Any:
    return _weak(capture.call(rate, step) if callable(rate) else rate)


def _zeros(params: Any) -> Any:
    def zero(p: Any) -> Any:
        return cast_like(np.zeros_like(p), p) if form_of(p).type.is_inexact else None

    if not any(form_of(p).type.is_inexact for p in tree.leaves(params)):
        raise TypeError("the parameters hold no float: pass 3.0, not 3, and see gf.tree.register for a class")
    return tree.map(zero, params)


def _map(function: Callable[..., Any], first: Tree, *rest: Any) -> Tree:
    """`tree.map` that keeps the first tree's types, and broadcasts nothing."""

    def apply(leaf: Any, *others: Any) -> Any:
        if not form_of(leaf).type.is_inexact:
            raise TypeError(f"a parameter or gradient is {form_of(leaf).type}, not a float: pass 3.0, not 3")
        for other in others:
            ours, theirs = extents_of(leaf), extents_of(other)
            require(same_shape(ours, theirs), f"the trees differ in a shape: {ours} and {theirs}")
        return cast_like(function(leaf, *others), leaf)

    mapped: Tree = tree.map(apply, first, *rest)
    return mapped


def _blend(running: Any, keep: Any, grads: Any, term: Callable[[Any], Any]) -> Any:
    return _map(lambda old, g: keep * old + term(g), running, grads)


def _require_rate(rate: Rate) -> None:
    if not callable(rate):
        require(rate >= 0, "a learning rate must not be negative")


def _require_fraction(x: float, name: str) -> None:
    require((x >= 0) & (x < 1), f"{name} must be at least 0 and below 1")
