"""The linear assignment problem, which SciPy solves at run time."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ....tracing.core.ports import ports
from ...searches import search


@ports(linear_sum_assignment)
def _linear_sum_assignment(cost_matrix: Any, maximize: Any = False) -> tuple[Any, ...]:
    cost = np.asarray(cost_matrix)
    if cost.ndim != 2:
        raise ValueError(f"the costs must be a matrix, and have {cost.ndim} dimensions")
    results = [(np.intp, min(cost.shape))] * 2
    return tuple(
        search("scipy.optimize.linear_sum_assignment", linear_sum_assignment, results, cost, maximize)
    )
