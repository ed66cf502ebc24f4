"""Slopes of the incomplete gamma and beta functions, of the distributions built on them, and of inverses."""

from __future__ import annotations

import math

import numpy as np

from ....base.types import FLOAT64
from ....ir.terms import Term, call, where
from .slopes import inverse, like, slopes
from .tails import beta_density, beta_shape_ratio, beta_shape_slope, gamma_density, gamma_shape_slope
from .ufuncs import sp


def _floor(k: Term) -> Term:
    return call("floor", k.cast(FLOAT64))


def _unless_stopped(y: Term, residual: Term) -> Term:
    """The search for a count stops at zero, where it then stays."""
    return where(y.equals(0), y, residual)


slopes("gammainc", a=lambda y, a, x: gamma_shape_slope(a, x), x=lambda y, a, x: gamma_density(a, x))
like("gammaincc", lambda a, x: -sp.gammainc(a, x))
inverse("gammaincinv", lambda y, a, p: sp.gammainc(a, y) - p)
inverse("gammainccinv", lambda y, a, p: sp.gammaincc(a, y) - p)

like("chdtr", lambda v, x: where(x < 0, 0, sp.gammainc(v / 2, x / 2)))
like("chdtrc", lambda v, x: -sp.chdtr(v, x))
inverse("chdtri", lambda y, v, p: sp.chdtrc(v, y) - p)
inverse("chdtriv", lambda y, p, x: sp.chdtr(y, x) - p)

like("gdtr", lambda a, b, x: sp.gammainc(b, a * x))
like("gdtrc", lambda a, b, x: sp.gammaincc(b, a * x))
inverse("gdtria", lambda y, p, b, x: sp.gdtr(y, b, x) - p)
inverse("gdtrib", lambda y, a, p, x: sp.gdtr(a, y, x) - p)
inverse("gdtrix", lambda y, a, b, p: sp.gdtr(a, b, y) - p)

like("pdtr", lambda k, m: sp.gammaincc(_floor(k) + 1, m))
like("pdtrc", lambda k, m: sp.gammainc(_floor(k) + 1, m))
inverse("pdtri", lambda y, k, p: sp.gammaincc(_floor(k) + 1, y) - p)
inverse("pdtrik", lambda y, p, m: _unless_stopped(y, sp.gammaincc(y + 1, m) - p))

slopes(
    "betainc",
    a=lambda y, a, b, x: beta_shape_slope(a, b, x, 1 - x),
    b=lambda y, a, b, x: -beta_shape_slope(b, a, 1 - x, x),
    x=lambda y, a, b, x: beta_density(a, b, x, 1 - x),
)
like("betaincc", lambda a, b, x: -sp.betainc(a, b, x))
inverse("betaincinv", lambda y, a, b, p: sp.betainc(a, b, y) - p)
inverse("betainccinv", lambda y, a, b, p: sp.betaincc(a, b, y) - p)
inverse("btdtria", lambda y, p, b, x: sp.betainc(y, b, x) - p)
inverse("btdtrib", lambda y, a, p, x: sp.betainc(a, y, x) - p)


def _fisher(dfn: Term, dfd: Term, x: Term) -> Term:
    """By the smaller of the two shares, which is the one that rounding leaves whole."""
    is_low = dfn * x < dfd
    share = where(is_low, dfn * x, dfd) / (dfn * x + dfd)
    area = sp.betainc(where(is_low, dfn, dfd) / 2, where(is_low, dfd, dfn) / 2, share)
    return where(x.equals(np.inf), 0, where(is_low, area, -area))


like("fdtr", _fisher)
like("fdtrc", lambda dfn, dfd, x: -_fisher(dfn, dfd, x))
inverse("fdtri", lambda y, dfn, dfd, p: _fisher(dfn, dfd, y) - p)
inverse("fdtridfd", lambda y, dfn, p, x: _fisher(dfn, y, x) - p)


def _binomial(k: Term, n: Term, p: Term) -> Term:
    n = n.cast(FLOAT64)
    return where((k < 0) | (k >= n), 0, sp.betaincc(k + 1, n - k, p))


like("bdtr", lambda k, n, p: _binomial(_floor(k), n, p))
like("bdtrc", lambda k, n, p: -_binomial(_floor(k), n, p))
inverse("bdtri", lambda y, k, n, p: _binomial(_floor(k), n, y) - p)
inverse("bdtrik", lambda y, q, n, p: _unless_stopped(y, _binomial(y, n, p) - q))
inverse("bdtrin", lambda y, k, q, p: _binomial(k, y, p) - q)

like("nbdtr", lambda k, n, p: sp.betainc(_floor(n), _floor(k) + 1, p))
like("nbdtrc", lambda k, n, p: -sp.nbdtr(k, n, p))
inverse("nbdtri", lambda y, k, n, p: sp.nbdtr(k, n, y) - p)
inverse("nbdtrik", lambda y, q, n, p: _unless_stopped(y, sp.betainc(n, y + 1, p) - q))
inverse("nbdtrin", lambda y, k, q, p: sp.betainc(y, k + 1, p) - q)


def _student_density(df: Term, t: Term) -> Term:
    fall = (df + 1) / 2 * call("log1p", t * t / df) + sp.betaln(df / 2, 0.5) + 0.5 * call("log", df)
    return call("exp", -where(df.equals(np.inf), 0.5 * (t * t + math.log(math.tau)), fall))


def _student_in_df(y: Term, df: Term, t: Term) -> Term:
    """The odd factor t is taken out of the beta density, so that what is left is smooth at 0."""
    ratio = beta_shape_ratio(df / 2, df.full(0.5), df / (df + t * t), t * t / (df + t * t))
    return where((df + t * t).equals(np.inf), 0, -t * _student_density(df, t) * (ratio / 4 + 0.5 / df))


slopes("stdtr", df=_student_in_df, t=lambda y, df, t: _student_density(df, t))
inverse("stdtrit", lambda y, df, p: sp.stdtr(df, y) - p)
inverse("stdtridf", lambda y, p, t: sp.stdtr(y, t) - p)


def _noncentral_density(x: Term, df: Term, nc: Term) -> Term:
    """Of chi-squared: the central one times a series, or where that would overflow a Bessel function."""
    is_near, v = nc * x < 400 * df, df / 2 - 1
    series = sp.hyp0f1(df / 2, where(is_near, nc * x / 4, 0))
    near = gamma_density(df / 2, x / 2) * call("exp", -nc / 2) * series
    gap = call("sqrt", x) - call("sqrt", nc)
    far = call("exp", (v * call("log", x / nc) - gap * gap) / 2) * sp.ive(v, call("sqrt", nc * x))
    return where(x.equals(np.inf), 0, where(is_near, near, far) / 2)


slopes(
    "chndtr",
    x=lambda y, x, df, nc: _noncentral_density(x, df, nc),
    nc=lambda y, x, df, nc: -_noncentral_density(x, df + 2, nc),
)
inverse("chndtrix", lambda y, p, df, nc: sp.chndtr(y, df, nc) - p, only="p nc")
inverse("chndtrinc", lambda y, x, df, p: _unless_stopped(y, sp.chndtr(x, df, y) - p), only="x p")

like("nrdtrimn", lambda p, std, x: x - std * sp.ndtri(p))
like("nrdtrisd", lambda mn, p, x: (x - mn) / sp.ndtri(p))
slopes("ndtri_exp", log=lambda y, log: 1 / call("log_ndtr_slope", y))
slopes(
    "owens_t",
    h=lambda y, h, a: call("exp", -h * h / 2) * sp.erf(a * h * math.sqrt(0.5)) / -math.sqrt(8 * math.pi),
    a=lambda y, h, a: call("exp", -h * h * (1 + a * a) / 2) / (math.tau * (1 + a * a)),
)
inverse(
    "tklmbda",
    lambda y, x, lmbda: where(y.equals(0) | y.equals(1), y, sp.boxcox(y, lmbda) - sp.boxcox1p(-y, lmbda) - x),
)
