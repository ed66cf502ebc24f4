"""Rosenbrock's function, on which minimisers are tried out."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ....derivatives import Hessian, Jvp
from ....tracing.core.ports import ports
from .conditions import floats, slope_of


@ports(optimize.rosen)
def _rosen(x: Any) -> Any:
    x = floats(x)
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)


@ports(optimize.rosen_der)
def _slope(x: Any) -> Any:
    return slope_of(lambda x: np.sum(_rosen(x)))(floats(x))


@ports(optimize.rosen_hess)
def _hessian(x: Any) -> Any:
    return Hessian(_rosen)(floats(x))


@ports(optimize.rosen_hess_prod)
def _hessian_product(x: Any, p: Any) -> Any:
    return Jvp(_slope)((floats(x),), (floats(p),)).tangent
