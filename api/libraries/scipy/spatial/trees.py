"""k-d trees. SciPy builds and searches them at run time, and distances are computed from the indices."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import spatial

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ...searches import build, search
from .metrics import norm


def _nearest_plainly(tree: Any, *args: Any) -> Any:
    return spatial.cKDTree.query(tree, *args)[1:]


def _pairs_plainly(tree: Any, *args: Any) -> list[Any]:
    """A set's come in the order in which Python would go through it."""
    pairs = tree.query_pairs(*args)
    return [np.array(list(pairs), np.intp).reshape(-1, 2) if type(pairs) is set else pairs]


def _end_to_end(lists: Any) -> list[Any]:
    starts = np.fromiter(itertools.accumulate(map(len, lists), initial=0), np.intp)
    return [starts, np.fromiter(itertools.chain.from_iterable(lists), np.intp)]


def _ball_plainly(tree: Any, x: Any, *args: Any) -> list[Any]:
    found = tree.query_ball_point(x, *args)
    return [np.array(found, np.intp)] if x.ndim == 1 else _end_to_end(found)


def _ball_sizes_plainly(tree: Any, *args: Any) -> list[Any]:
    return [tree.query_ball_point(*args, return_length=True)]


def _balls_plainly(tree: Any, *args: Any) -> list[Any]:
    return _end_to_end(tree.query_ball_tree(*args))


def _count_plainly(tree: Any, *args: Any) -> list[Any]:
    return [tree.count_neighbors(*args)]


def _real(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("a k-d tree does not take complex points")
    return np.array(x, np.float64)


class _Collection(Twin):
    """Stands for a container of run-time length. It must not pass for one, as tracing looks into those."""

    _item: Any
    __len__: Any

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(len(self)))


class PairSet(_Collection):
    """The set of `query_pairs`."""

    def __init__(self, pairs: Any) -> None:
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def _item(self, k: Any) -> tuple[int, int]:
        return int(self._pairs[k, 0]), int(self._pairs[k, 1])

    def __contains__(self, pair: Any) -> bool:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        return is_pair and bool(np.any((self._pairs[:, 0] == pair[0]) & (self._pairs[:, 1] == pair[1])))

    def _combined(self, other: Any) -> Any:
        raise unsupported("an operator on the set of `query_pairs`", "pass output_type='ndarray'")

    __eq__ = __ne__ = __le__ = __lt__ = __ge__ = __gt__ = __or__ = __and__ = __sub__ = __xor__ = _combined
    __ror__ = __rand__ = __rsub__ = __rxor__ = _combined


class ArrayOfLists(_Collection):
    """The array of `query_ball_point`, whose lists lie end to end."""

    def __init__(self, starts: Any, indices: Any) -> None:
        self._starts, self._indices = starts, indices

    def __len__(self) -> int:
        return len(self._starts) - 1

    def _item(self, k: Any) -> Any:
        return self._indices[self._starts[:-1][k] : self._starts[1:][k]].tolist()

    def __getitem__(self, k: Any) -> Any:
        if not isinstance(k, int | np.integer):
            raise unsupported("this index into the lists of `query_ball_point`", "take one list at a time")
        return self._item(k)

    def tolist(self) -> list[Any]:
        return list(self)

    def _compared(self, other: Any) -> Any:
        raise unsupported("comparing the lists of `query_ball_point`", "take one list at a time")

    __eq__ = __ne__ = _compared


class Tree(Twin, of=[spatial.KDTree, spatial.cKDTree]):
    def __init__(self, cls: type, tree: Any, data: Any, leafsize: Any, boxsize: Any) -> None:
        self._original, self._tree, self._name = cls, tree, f"scipy.spatial.{cls.__name__}"
        self.data, self.leafsize, self.boxsize = data, leafsize, boxsize

    @classmethod
    def of(cls, plain: Any) -> Tree:
        """The program keeps a copy, so that it does not see later changes to the points."""
        return Tree(type(plain), copy.deepcopy(plain), np.array(plain.data), plain.leafsize, plain.boxsize)

    @property
    def n(self) -> int:
        return len(self.data)

    @property
    def m(self) -> Any:
        return self.data.shape[1]

    @property
    def mins(self) -> Any:
        return np.min(self.data, 0)

    @property
    def maxes(self) -> Any:
        return np.max(self.data, 0)

    def _search(self, method: str, function: Any, results: list[Any], *args: Any) -> list[Any]:
        return search(f"{self._name}.{method}", function, results, self._tree, *args)

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: Any = 0.0,
        p: Any = 2,
        distance_upper_bound: Any = np.inf,
        workers: Any = 1,
    ) -> tuple[Any, Any]:
        x, k = _real(x), static(k, "the number of neighbours")
        if k is None or x.shape[-1:] != (self.m,):
            raise ValueError("`x` must hold points like the tree's, and `k` be one or more integers")
        ranks = (len(k),) if np.ndim(k) else () if k == 1 else (int(k),)
        results, options = [(np.intp, *x.shape[:-1], *ranks)], (eps, p, distance_upper_bound, workers)
        (found,) = self._search("query", _nearest_plainly, results, x, k, *options)
        distances = np.full(found.shape, np.inf)
        if self.n:  # a neighbour that is missing has the index n
            gaps = (x[..., None, :] if ranks else x) - self.data[np.minimum(found, self.n - 1)]
            if self.boxsize is not None:  # a size of 0 leaves its axis open
                gaps -= self.boxsize * np.round(gaps / np.where(self.boxsize > 0, self.boxsize, 1.0))
            # The norm comes last, since only its direct square has the right curvature at 0.
            distances = norm(np.where(np.expand_dims(found < self.n, -1), gaps, np.inf), p)
        if found.ndim:
            return distances, found
        return float(distances), found[()] if self._original is spatial.KDTree else int(found)

    def query_pairs(self, r: Any, p: Any = 2.0, eps: Any = 0.0, output_type: str = "set") -> Any:
        (pairs,) = self._search(
            "query_pairs", _pairs_plainly, [(np.intp, "pairs", 2)], r, p, eps, output_type
        )
        return PairSet(pairs) if output_type == "set" else pairs

    def query_ball_point(
        self,
        x: Any,
        r: Any,
        p: Any = 2.0,
        eps: Any = 0.0,
        workers: Any = 1,
        return_sorted: Any = None,
        return_length: Any = False,
    ) -> Any:
        x, name = _real(x), "query_ball_point"
        args = x, np.asarray(r), p, eps, workers, return_sorted
        if static(return_length, "`return_length`"):
            return self._search(name, _ball_sizes_plainly, [(np.intp, *x.shape[:-1])], *args)[0]
        if x.ndim == 1:
            return self._search(name, _ball_plainly, [(np.intp, "neighbours")], *args)[0].tolist()
        if x.ndim > 2:
            raise unsupported(f"{name} of a stack of sets of points", "reshape them to a matrix")
        results = [(np.intp, len(x) + 1), (np.intp, "neighbours")]
        return ArrayOfLists(*self._search(name, _ball_plainly, results, *args))

    def query_ball_tree(self, other: Any, r: Any, p: Any = 2.0, eps: Any = 0.0) -> list[Any]:
        results = [(np.intp, self.n + 1), (np.intp, "neighbours")]
        return list(
            ArrayOfLists(*self._search("query_ball_tree", _balls_plainly, results, _tree(other), r, p, eps))
        )

    def count_neighbors(
        self, other: Any, r: Any, p: Any = 2.0, weights: Any = None, cumulative: Any = True
    ) -> Any:
        if weights is not None:
            raise unsupported("count_neighbors with `weights`", "add up the weights of `query_pairs`")
        r = np.asarray(r)
        args = _tree(other), r, p, None, cumulative
        (counts,) = self._search("count_neighbors", _count_plainly, [(np.intp, *r.shape)], *args)
        return counts if r.ndim else int(counts)


def _tree(x: Any) -> Any:
    """As an argument of a search."""
    return x._tree if isinstance(x, Tree) else copy.deepcopy(x)


def _port(cls: type, usual_leafsize: int) -> None:
    @ports(cls)
    def _(
        data: Any,
        leafsize: Any = usual_leafsize,
        compact_nodes: Any = True,
        copy_data: Any = False,
        balanced_tree: Any = True,
        boxsize: Any = None,
    ) -> Tree:
        data = _real(data)
        if data.ndim != 2:
            raise ValueError("the points must be a 2-dimensional array")
        box = None if boxsize is None else np.broadcast_to(_real(boxsize), data.shape[1:])
        options = leafsize, compact_nodes, copy_data, balanced_tree, box
        return Tree(cls, build(f"scipy.spatial.{cls.__name__}", cls, data, *options), data, leafsize, box)


_port(spatial.KDTree, 10)
_port(spatial.cKDTree, 16)
