"""Sums over data that lie on the workers of a Dask cluster."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from . import tree
from .base.errors import NOWHERE, ErrorCode, TransformError
from .base.forms import Static
from .extras import require_extra
from .tracing.core.trace import refusal, thread
from .tracing.core.trees import tips
from .transformed import Transformed, globals_read, require_function
from .transformed.preconditions import require_pure

__all__ = ["sum_over"]

_QUIET = {"distributed.admin.large-graph-warning-threshold": 2**62}
_FAN_IN = 8  # terms that one task adds


def sum_over(function: Callable[[Any, Any], Any], shards: Any, client: Any) -> Callable[[Any], Any]:
    """A function of `params` that gives the sum of the trees `function(params, shard)`.

    `shards` is a list of arrays, DataFrames, trees or futures, or a Dask collection, whose partitions are
    the shards. They and the function are sent once. The order of the sum is fixed, so its result repeats.
    """
    require_extra("distributed", "gf.distributed.sum_over", "dask[distributed]")
    require_function(function, "sum_over")
    import dask

    # Tasks make them, so the scheduler can make them again. What `scatter` sends is lost with its worker.
    with dask.config.set(_QUIET):
        sent, *held = client.compute(list(map(dask.delayed(_same), [_Pickled(function), *_parts(shards)])))

    def total(params: Any) -> Any:
        if thread.trace is not None:
            hint = (
                "transform the function that it sums, as in sum_over(gf.Jit(gf.Grad(loss)), shards, client)"
            )
            raise refusal(ErrorCode.UNSUPPORTED_OP, "a sum over a cluster cannot be traced", hint)
        with dask.config.set(_QUIET):
            given = client.submit(_same, _Pickled(params), pure=False)
        terms = client.map(_term, held, function=sent, params=given, pure=False)
        while len(terms) > 1:
            terms = [client.submit(_sum, *terms[k : k + _FAN_IN]) for k in range(0, len(terms), _FAN_IN)]
        try:
            found: _Term = terms[0].result()
        except TransformError as error:  # one that blames the call has no line on a worker
            if error.location != NOWHERE:
                raise
            raise refusal(error.code, error.message, error.hint) from None
        if name := next(filter(None, map(globals_read.differing, found.readings)), None):
            message = f"`{name}` has another value on a worker than it has here"
            hint = "pass it in `params`, or set it on the workers too"
            raise refusal(ErrorCode.SIDE_EFFECT, message, hint)
        return found.value

    return total


def _parts(shards: Any) -> list[Any]:
    if hasattr(shards, "to_delayed"):
        if hasattr(shards, "chunks"):  # an array, whose shards must be whole rows
            shards = list(shards.rechunk(dict.fromkeys(range(1, shards.ndim), -1)).to_delayed().ravel())
        else:
            shards = shards.to_delayed()
    if hasattr(shards, "shape") or isinstance(shards, dict) or not isinstance(shards, Iterable):
        hint = "make a list of its slices"
        raise TypeError(f"shards is a list or a Dask collection, not a {type(shards).__name__}: {hint}")
    if not (parts := list(shards)):
        raise ValueError("sum_over needs at least one shard")
    return parts


class _Pickled:
    """Goes through Dask as bytes. cloudpickle makes them, so a script's functions bring their source text."""

    def __init__(self, x: Any) -> None:
        import cloudpickle

        self.data: bytes = cloudpickle.dumps(x)

    def __getstate__(self) -> dict[str, bytes]:
        return {"data": self.data}

    def __sizeof__(self) -> int:
        return len(self.data)

    @cached_property
    def kept(self) -> Any:
        """One copy for a worker, so that it compiles once."""
        return pickle.loads(self.data)


def _same(x: Any) -> Any:
    return x


class _Term(NamedTuple):
    value: Any
    readings: list[dict[globals_read.Place, bytes]]  # a worker imports modules afresh, so these may differ


def _term(shard: Any, function: _Pickled, params: _Pickled) -> _Term:
    f, args = function.kept, (pickle.loads(params.data), shard)
    if not isinstance(f, Transformed):
        return _Term(f(*args), [])
    require_pure(found := f._inspect(args, {}), "sum_over runs a copy of the function on each worker")
    return _Term(f(*args), [globals_read.digests(found.interface)])


def _sum(*terms: _Term) -> _Term:
    readings = [reading for term in terms for reading in term.readings]
    distinct = [reading for k, reading in enumerate(readings) if reading not in readings[:k]]
    return _Term(_sum_of_trees([term.value for term in terms]), distinct)


def _sum_of_trees(terms: list[Any]) -> Any:
    first, *others = (
        [x if isinstance(x, Static) else None for x in tips(tree.flattened(term)[0])] for term in terms
    )
    if any(other != first for other in others):  # `tree.map` would keep the first one's
        raise ValueError("the shards' results differ in what is no number, such as None: give zeros instead")
    return reduce(lambda total, term: tree.map(_add, total, term), terms)


def _add(total: Any, term: Any) -> Any:
    if np.shape(total) != np.shape(term):
        raise ValueError(
            f"the shards give results of different shapes: {np.shape(total)} and {np.shape(term)}"
        )
    return 1 * total + term if np.result_type(total).kind == "b" else total + term
