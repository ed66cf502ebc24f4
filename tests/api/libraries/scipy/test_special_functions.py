"""The functions of `scipy.special` that are no ufuncs."""

import numpy as np
import pytest
from scipy import special as sp

import gradfuse as gf
from gradfuse.libraries.scipy.special import functions
from gradfuse.tracing.core.ports import PORTS
from tests.helpers.calculus import check, check_values

X, S, N = np.array([0.4, 1.7, 5.2]), np.array([-0.7, 0.1, 0.6]), np.arange(4)[:, None]
SPHERICAL = [sp.spherical_jn, sp.spherical_yn, sp.spherical_in, sp.spherical_kn]
PRIMED = [sp.jvp, sp.yvp, sp.ivp, sp.kvp, sp.h1vp, sp.h2vp]
ORDERS = np.arange(-2, 3)[:, None, None]
SMOOTH = [
    lambda x, s: (sp.zeta(x), sp.zeta(-x), sp.zeta(x + 1, s + 1), sp.polygamma(N, x), sp.polygamma(1, s)),
    lambda x, s: (sp.lambertw(x), sp.lambertw(s + 1j * x, k=2), sp.lambertw(-0.05 * x, -1, tol=1e-14).real),
    lambda x, s: [f(N, x + 1, derivative=d) for f in SPHERICAL for d in (False, True)],
    lambda x, s: [f(N, z) for f in SPHERICAL for z in (-x - 1, x + 1j)],
    lambda x, s: [f(1.5, x + 1, n) for f in PRIMED for n in (1, 2)],
    lambda x, s: (sp.multigammaln(x + 1, 3), sp.comb(x, s), sp.comb(x, 2, repetition=True), sp.perm(x, s)),
    lambda x, s: (sp.factorial(s), sp.factorial(s + 1j, extend="complex"), sp.assoc_laguerre(x, 3, 0.5)),
    lambda x, s: (sp.sinc(s), sp.diric(x, N + 1), sp.softplus(s), sp.cbrt(s)),
    lambda x, s: (sp.sph_harm_y(N, ORDERS, x, s), sp.sph_legendre_p(N, ORDERS, x)),
    lambda x, s: (
        sp.legendre_p(N, s, diff_n=2),
        *[sp.assoc_legendre_p(N, ORDERS, s, norm=norm) for norm in (False, True)],
    ),
    lambda x, s: (sp.legendre(3)(s), sp.hermite(4, monic=True)(x), sp.genlaguerre(2, 1)(x), sp.chebyt(3)(s)),
]


@pytest.mark.parametrize("f", SMOOTH)
def test_smooth_functions(f):
    check(f, X, S)


@pytest.mark.parametrize(
    "f",
    [
        lambda n, x: (
            sp.factorial(n),
            sp.factorial2(n),
            sp.factorialk(n, 3),
            sp.factorial(n[3]),
            sp.factorial(x),
        ),
        lambda n, x: (
            sp.comb(n, n[:, None]),
            sp.perm(n, n[:, None]),
            sp.comb(n, n[:, None], repetition=True),
        ),
        lambda n, x: (sp.polygamma(n[1:], x[0]), sp.diric(x[:, None], n), sp.spherical_jn(n[1:], x[:, None])),
        lambda n, x: (
            sp.sph_harm_y(n, n[:, None], x[0], x[1]),
            sp.legendre_p(n[1:], x[0]),
            sp.jvp(n, x[2], 0),
        ),
        lambda n, x: (
            sp.lambertw(x),
            sp.zeta(x + 2, 1),
            sp.multigammaln(x + 9, 2),
            sp.comb(x, 1),
            sp.ivp(1, x),
        ),
        lambda n, x: (sp.assoc_legendre_p(n, n[:, None], x[0]), sp.legendre(0)(x), sp.jacobi(30, 1, 2)(x)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_edges_and_dtypes(f, dtype):
    tolerance = 1e-5 if dtype is np.float32 else 1e-12
    check_values(f, np.array([-1, 0, 1, 4, 9]), np.array([0.5, 0, -3], dtype), rtol=tolerance, atol=tolerance)


def test_python_ints_still_give_exact_counts_and_shapes():
    def f(x, n):
        return np.ones(sp.comb(n, 2, exact=True) + int(sp.binom(n, 1))) * x / sp.factorial(n, exact=True)

    check_values(f, 2.0, 4)


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda n: sp.factorial(n, exact=True), "exact"),
        (lambda n: sp.comb(n, 2, exact=True), "exact"),
        (lambda n: sp.sph_harm_y(2, 1, 0.1 * n, 0.0, diff_n=1), "diff_n"),
        (lambda n: sp.assoc_legendre_p(2, 1, 1.5 * n, branch_cut=3), "branch_cut"),
    ],
)
def test_keywords_are_refused_by_name(f, named):
    with pytest.raises(gf.TransformError, match=named):
        gf.Vmap(f)(np.arange(3))


def test_multigammaln_raises_outside_its_domain():
    with pytest.raises(ValueError, match="must exceed"):
        gf.Jit(lambda a: sp.multigammaln(a, 3))(X)


def test_a_private_ufunc_that_has_changed_is_refused(monkeypatch):
    monkeypatch.setitem(PORTS, id(sp.zeta), PORTS[id(sp.zeta)])
    monkeypatch.setitem(functions.PRIVATE, "_riemann_zeta", sp.zetac)
    functions._checked(sp.zeta, (X,))(functions._zeta)
    with pytest.raises(gf.TransformError, match="zeta of this release"):
        gf.Jit(lambda x: sp.zeta(x))(X)
