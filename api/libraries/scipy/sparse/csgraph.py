"""The Laplacian of a weighted graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.csgraph import laplacian

from ....tracing.core.operands import static
from ....tracing.core.ports import ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only
from . import entries, plain
from .dense import array_of
from .matrices import entries_of, holding


@ports(laplacian)
def _laplacian(
    csgraph: Any,
    normed: Any = False,
    return_diag: Any = False,
    use_out_degree: Any = False,
    *,
    copy: Any = True,
    form: Any = "array",
    dtype: Any = None,
    symmetrized: Any = False,
) -> Any:
    only("laplacian", "copy", copy, True)
    flags = normed, return_diag, use_out_degree, symmetrized
    normed, return_diag, use_out_degree, symmetrized = static(flags, "an option")
    graph: Any = csgraph if plain.is_sparse(csgraph) else np.asarray(array_of(csgraph))
    is_ours = form == "array" and graph.dtype.kind in "ifc"
    if not is_ours and plain.is_twin(graph) and (known := plain.known(graph)) is not None:  # a loop filled it
        return laplacian(known, *flags[:3], form=form, dtype=dtype, symmetrized=symmetrized)
    only("laplacian", "form", form, "array")
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
        raise ValueError("csgraph must be a square matrix or array")
    if graph.dtype.kind not in "ifc":
        raise unsupported(f"the laplacian of a graph of {graph.dtype}", "convert its weights to floats")
    like = plain.outcome(laplacian, graph, normed=normed, dtype=dtype, symmetrized=symmetrized)
    graph = graph + graph.T.conj() if symmetrized else graph
    if plain.is_sparse(graph):
        e = entries_of(graph.tocoo())
        e = e.taken(e.rows != e.columns)
        degrees = entries.totals(e.values, e.rows if use_out_degree else e.columns, e.shape[0])
        scales, diagonal = _scales(degrees, normed)
        values = e.values / scales[e.rows] / scales[e.columns] if normed else e.values
        loops = entries.identity(e.shape[0], values.dtype).changed(values=diagonal)
        e = entries.joined([e.mapped(-values), loops], e.shape).changed(shuffled=True)
        result = holding(like.cls, e).astype(like.dtype, copy=False)
    else:
        is_loop = np.eye(len(graph), dtype=bool)
        values = np.where(is_loop, 0, graph)
        scales, diagonal = _scales(np.sum(values, 1 if use_out_degree else 0, values.dtype), normed)
        values = values / scales / scales[:, None] if normed else values
        result = np.where(is_loop, diagonal, -values).astype(like.dtype)
    return (result, scales.astype(like.dtype)) if return_diag else result


def _scales(degrees: Any, normed: bool) -> tuple[Any, Any]:
    """What `return_diag` gives, and the diagonal itself. A node without edges is not scaled."""
    if not normed:
        return degrees, degrees
    roots = np.sqrt(np.where(degrees == 0, 1.0, degrees))
    return roots, (degrees != 0).astype(roots.dtype)
