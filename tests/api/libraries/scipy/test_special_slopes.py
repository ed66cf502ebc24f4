"""The derivatives of `scipy.special`'s ufuncs, against differences and mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import gradfuse as gf
from gradfuse.libraries.scipy.special.slopes import RULES
from tests.helpers.calculus import check

# A call is a name and a letter for each argument. The small letters are differentiated.
VARIED = {
    "a": np.array([0.6, 2.3, 12.5]),
    "b": np.array([3.1, 0.8, 11.2]),
    "x": np.array([0.3, 4.2, 2.1]),
    "c": np.array([3.0, 2.5, 1.9]),
    "p": np.array([0.05, 0.85, 0.45]),
    "q": np.array([0.6, 0.3, 0.7]),
    "t": np.array([-1.7, 0.04, 2.6]),
    "s": np.array([-0.8, 0.03, 0.55]),
    "u": np.array([-2.1, 1.3, -0.15]),
    "n": np.array([-0.1, -2.0, -900.0]),
    "z": np.array([0.3 + 0.2j, -1.2 + 0.9j, 2.1 - 1.4j]),
    "w": np.array([0.7 - 0.2j, 1.2 + 0.4j, 0.6 + 1.1j]),
}
FIXED = {
    "K": np.array([0, 2, 3]),
    "N": np.array([5, 3, 8]),
    "V": np.array([0.5, 2.0, -1.3]),
    "D": 3.0,
    "H": 0.6,
}
FIXED |= {"0": 0, "1": 1, "M": np.array([-2, 1, 0]), "L": np.array([-4, -1, 1])}
ROWS = [
    "gammainc:ax gammaincc:bx gammaincinv:ap gammainccinv:bq",
    "chdtr:ax chdtrc:bx chdtri:ap chdtriv:px pdtr:Kx pdtrc:Da pdtri:Kp pdtrik:qb",
    "gdtr:pax gdtrc:qbx gdtria:pbx gdtrib:apx gdtrix:abp",
    "betainc:abp betaincc:baq betaincinv:abp",
    "betainccinv:abq btdtria:pbq btdtrib:apq",
    "fdtr:abx fdtrc:bax fdtri:abp fdtridfd:aqc",
    "bdtr:KNp bdtrc:HNq bdtri:KNp nbdtr:KNp nbdtrc:KNq nbdtri:KNp",
    "bdtrik:qap bdtrin:xqp nbdtrik:qap nbdtrin:xqp",
    "stdtr:at stdtrit:bp stdtridf:pu",
    "chndtr:xDa chndtrix:pDb chndtrinc:aHp nrdtrimn:pax nrdtrisd:tpx ndtri_exp:n owens_t:ts tklmbda:tp",
    "beta:ab binom:at binom:tx poch:at poch:tx rgamma:t rgamma:a loggamma:a gammasgn:t zetac:t zetac:a",
    "gamma:z loggamma:z psi:z rgamma:z log1p:z expm1:z xlogy:wz xlog1py:wz",
    "cosm1:t exp2:t exp10:t exprel:t sindg:t cosdg:t tandg:t cotdg:x radian:tab round:t powm1:xt kl_div:ax",
    "pseudo_huber:at boxcox:xs boxcox1p:st inv_boxcox:sp inv_boxcox1p:ps wrightomega:t wrightomega:z",
    "erfcx:t erfcx:a erfi:s dawsn:t dawsn:a fresnel:t voigt_profile:tpx voigt_profile:apq",
    "erf:z erfc:z erfi:z erfcx:z dawsn:z wofz:z wofz:t ndtr:z log_ndtr:z fresnel:w",
    "exp1:x expi:t expn:Kx sici:t shichi:t spence:x spence:q exp1:z expi:z sici:z shichi:z spence:w",
    "ellipk:s ellipe:s ellipkm1:x ellipkm1:p ellipkinc:ts ellipeinc:ap ellipj:tp",
    "elliprf:abx elliprd:abx elliprg:apx elliprc:at agm:ab",
    "elliprj:abxp elliprd:wDH elliprc:Dz",
    "j0:t j1:t y0:x y1:x i0:t i1:t i0e:t i1e:t k0:x k1:x k0e:x k1e:x itj0y0:x iti0k0:x yn:Kx kn:Kq",
    "jv:Vx jv:0t yv:Vx iv:Vx iv:1t kv:tx jve:Vx yve:Vx ive:Kt ive:0t kve:ax hankel1:Vx hankel2e:Vx",
    "jv:Vz yv:0z iv:Vz kv:Vz jve:Vz yve:Vz ive:Vz kve:Vz hankel1e:Vz hankel2:Vz",
    "airy:t airye:x airy:z airye:z itairy:p struve:Vx struve:Mx modstruve:Mx itstruve0:x itmodstruve0:x",
    "ber:t bei:t ker:x kei:x berp:t beip:t kerp:x keip:x kelvin:x",
    "pbdv:Vt pbvv:Vt pbwa:Vt wright_bessel:HDx log_wright_bessel:DHx",
    "hyp0f1:Vt hyp1f1:VDt hyp1f1:MHt hyp2f1:VHDs hyperu:HVx hyp0f1:Vz hyp1f1:VDz hyp2f1:VHDw",
    "eval_chebyt:Ks eval_chebyu:Ks eval_chebyc:Nt eval_chebys:Kt eval_legendre:Ks eval_gegenbauer:KHs",
    "eval_chebyt:Ls eval_chebyu:Ls eval_legendre:Ls eval_chebyt:Vs eval_chebyu:Vs eval_legendre:Vs",
    "eval_jacobi:KHDs eval_laguerre:Kt eval_genlaguerre:KHt eval_hermite:Kt eval_hermitenorm:Kt lpmv:MNs",
    "eval_sh_chebyt:Kp eval_sh_chebyu:Kp eval_sh_legendre:Np eval_sh_jacobi:KDHp lpmv:MHs lpmv:KLs",
    "eval_legendre:Kz eval_jacobi:KHDz eval_laguerre:Vz eval_sh_jacobi:KDHz eval_chebyu:Kz",
]


def calls_in(row):
    return [call.split(":") for call in row.split()]


def function_of(row):
    """One that makes the calls of a row, and its arguments."""
    calls = [(getattr(special, name), letters) for name, letters in calls_in(row)]
    used = sorted({letter for _, letters in calls for letter in letters} & set(VARIED))

    def f(*varied):
        values = dict(zip(used, varied)) | FIXED
        return gf.tree.leaves([ufunc(*[values[k] for k in letters]) for ufunc, letters in calls])

    return f, [VARIED[k] for k in used]


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.sweep
def test_two_derivatives_agree_with_differences(row):
    """Of each result, along a line through the arguments. The five points are one batch, to spare tracing."""
    (f, args), rng, step = function_of(row), np.random.default_rng(0), 1e-4
    ways = [
        rng.uniform(0.5, 1.5, 3) * (np.exp(1j * rng.uniform(0, 6, 3)) if x.dtype.kind == "c" else 1)
        for x in args
    ]

    def along(t):
        return np.concatenate(f(*[x + t * way for x, way in zip(args, ways)]))

    def difference(ys):
        return (ys[0] - 8 * ys[1] + 8 * ys[3] - ys[4]) / (12 * step)

    points, slope = step * np.arange(-2, 3), lambda t: gf.Jvp(along)((t,), (1.0,)).tangent
    first, second = gf.Vmap(lambda t: gf.Jvp(slope)((t,), (1.0,)))(points)
    np.testing.assert_allclose(first[2], difference([*map(along, points)]), 1e-6, 1e-9, equal_nan=False)
    np.testing.assert_allclose(second[2], difference(first), 1e-5, 1e-8, equal_nan=False)


@pytest.mark.parametrize(
    "row", ["gammaincinv:ap stdtr:at", "betainc:abp elliprd:abx", "ive:Vz eval_jacobi:KHDs"]
)
def test_reverse_mode_and_native_code(row):
    f, args = function_of(row)
    check(f, *args)


def test_one_result_alone_has_the_curvature_of_the_others():
    check(lambda x: (special.airy(x)[0], special.wofz(x + 0.3j).real, special.ellipj(x, 0.4)[1]), VARIED["t"])


def test_each_rule_has_a_row():
    calls = [call for row in ROWS for call in calls_in(row)]
    tested = {
        (getattr(special, name).__name__, k) for name, xs in calls for k, x in enumerate(xs) if x in VARIED
    }
    counts = {
        (name, k)
        for name in ["pdtr", "pdtrc", "pdtri", "bdtr", "bdtrc", "bdtri", "nbdtr", "nbdtrc", "nbdtri"]
        for k in (0, 1)
    }
    assert {(name, k) for name, k in RULES if name[0] != "_"} - tested <= counts


def derivatives(f, point, k, order):
    """The first few in argument k, for each row of `point`."""

    def slope(g):
        return lambda *xs: (
            gf.Jvp(g)(xs, tuple(np.ones_like(x) if j == k else None for j, x in enumerate(xs))).tangent
        )

    found = [lambda *xs: f(*xs)]
    for _ in range(order):
        found.append(slope(found[-1]))
    return np.transpose([g(*np.transpose(point)) for g in found[1:]])


def lower_gamma(a, x):
    """Up to a constant. Of the two tails, mpmath gets the one that it can sum."""
    if x > a + 1:
        return -mp.gammainc(a, x, mp.inf, regularized=True)
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def lower_beta(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return -lower_beta(b, a, 1 - x)
    return x**a * (1 - x) ** b / a / mp.beta(a, b) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def student(df, t):
    return t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.sqrt(df) / mp.beta(df / 2, 0.5)


LEVELS = [1e-30, 1e-3, 0.4, 0.7, 1 - 1e-9]
GAMMAS = [(a, special.gammaincinv(a, p)) for a in (0.3, 1, 9.5, 40, 1e5) for p in LEVELS]
GAMMAS += [(a, x) for a in (1e-6, 0.02) for x in (1e-40, 0.2, 0.99, 1.1, 300)]
SHAPES = [(0.3, 0.4), (1, 2), (0.5, 3e3), (2e3, 1.5), (12, 15), (3e3, 2e3)]
BETAS = [(a, b, special.betaincinv(a, b, p)) for a, b in SHAPES for p in LEVELS[:-1]]
BETAS += [(1e-3, 5, 0.1), (4, 1e-3, 0.99), (0.01, 0.02, 0.3), (2, 3, 1 - 1e-9)]
WIDE = [
    (special.gammainc, lower_gamma, GAMMAS, (0, 1)),
    (special.betainc, lower_beta, BETAS, (0, 1, 2)),
    (special.stdtr, student, [(df, t) for df in (0.2, 1, 7, 300) for t in (-9, -1e-7, 0, 1.7, 3)], (0, 1)),
    (special.kv, mp.besselk, [(v, x) for v in (-2.2, 1e-3, 0.6, 25.5) for x in (1e-8, 0.5, 20, 600)], (0,)),
    (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [(-5,), (9.9,), (10.1,), (1e8,)], (0,)),
    (special.dawsn, lambda x: mp.exp(-x * x) * mp.erfi(x) * mp.sqrt(mp.pi) / 2, [(10.1,), (-1e6,)], (0,)),
    (special.zetac, mp.zeta, [(-20.3,), (-2,), (0,), (1.001,), (40,)], (0,)),
    (special.elliprd, mp.elliprd, [(1, 1, 1), (1e-30, 2, 1e20), (3, 1e10, 1e-20)], (1, 2)),
]
# Where the usual formulas are 0 / 0.
SMOOTH = [
    (special.j1, lambda x: mp.besselj(1, x), [(0,), (0.49,), (0.51,)], (0,)),
    (special.i1, lambda x: mp.besseli(1, x), [(0,), (0.49,)], (0,)),
    (special.jv, mp.besselj, [(0, 0), (1, 0), (2, 0), (-3, 0)], (1,)),
    (special.struve, mp.struveh, [(0, 0), (1, 0), (2, 0)], (1,)),
    (lambda x: special.sici(x)[0], mp.si, [(0,), (0.49,)], (0,)),
    (special.exprel, lambda x: mp.hyp1f1(1, 2, x), [(0,), (1e-9,), (-0.51,)], (0,)),
    (special.spence, lambda x: mp.polylog(2, 1 - x), [(1,), (0.89,), (1.09,)], (0,)),
    (special.rgamma, mp.rgamma, [(0,), (-1,), (-4,)], (0,)),
    (special.binom, mp.binomial, [(2, 5), (4, -1), (3, 3), (0.5, 200)], (0, 1)),
    (special.poch, mp.rf, [(0, 3), (-1, 3), (-4, 2), (-2, 0.5)], (0,)),
    (special.boxcox, lambda x, k: mp.log(x) * mp.hyp1f1(1, 2, k * mp.log(x)), [(3, 0), (1, 2)], (0, 1)),
    (special.inv_boxcox, lambda y, k: mp.exp(y * mp.hyp2f1(1, 1, 2, -k * y)), [(3, 0), (0, 2)], (0, 1)),
    (special.ellipk, mp.ellipk, [(0,), (0.09,), (-0.11,)], (0,)),
    (special.ellipeinc, mp.ellipe, [(1, 0), (0, 0.5), (1, 1), (np.pi / 2, 0), (5, 0)], (1,)),
    (special.ellipkinc, mp.ellipf, [(1, 0), (1e-4, 0.5), (1, 1)], (1,)),
    (special.eval_legendre, mp.legendre, [(4, 1), (5, -1), (3, 0)], (1,)),
    (lambda x: special.lpmv(2, 3, x), lambda x: 15 * x * (1 - x * x), [(1,), (-1,), (0,)], (0,)),
    (lambda x: special.gammainc(2, x), lambda x: -(1 + x) * mp.exp(-x), [(0,)], (0,)),
    (lambda x: special.betainc(2, 1, x), lambda x: x * x, [(0,), (1,)], (0,)),
    (lambda x: special.spherical_jn(1, x), lambda x: x * mp.hyp0f1(2.5, -x * x / 4) / 3, [(0,)], (0,)),
    (lambda x: special.lambertw(x).real, mp.lambertw, [(0,)], (0,)),
    (lambda s: special.voigt_profile(0, s, 1), lambda s: (1 - s * s) / mp.pi, [(0,)], (0,)),
]


@pytest.mark.parametrize(("f", "exact", "points", "places"), WIDE + SMOOTH)
def test_two_derivatives_agree_with_mpmath(f, exact, points, places):
    floor = 1e-13 * any(f is row[0] for row in SMOOTH)
    for k in places:
        for point, found in zip(points, derivatives(f, np.array(points, float), k, 2)):
            with mp.workdps(70):
                xs, step = [*map(mp.mpf, point)], mp.mpf(1e-15) * (abs(point[k]) or 1)
                low, middle, high = (exact(*xs[:k], xs[k] + j * step, *xs[k + 1 :]) for j in (-1, 0, 1))
                first, second = (
                    float(mp.re(x)) for x in ((high - low) / 2 / step, (high + low - 2 * middle) / step**2)
                )
            assert abs(found[0] - first) <= 1e-10 * abs(first) + floor, (k, point)
            assert (
                abs(found[1] - second) <= 1e-8 * (abs(second) + abs(first) / max(1, abs(point[k]))) + floor
            ), (k, point)


def test_the_mixed_slope_of_students_distribution_at_its_centre():
    hessian = gf.Hessian(lambda x: special.stdtr(x[0], x[1]))(np.array([3.0, 0.0]))
    expected = float(mp.diff(student, (3, 0), (1, 1)))
    np.testing.assert_allclose([hessian[0, 1], hessian[1, 0]], expected, 1e-10)


def test_the_ends_of_a_support_stay_where_they_are():
    def f(a):
        ends, levels = np.array([0, np.inf]), np.array([0.0, 1.0])
        areas = special.gammainc(a, ends) + special.betainc(a, a, levels) + special.stdtr(a, -ends)
        return np.sum(areas + special.betaincinv(a, 2, levels) + special.fdtr(3, a, ends)) + special.chdtri(
            a, 1
        )

    assert [gf.Grad(f)(a).grads for a in (0.7, 2.0, 30.0)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda v: special.jv(v, 2.0), "scipy.special.jv has no derivative in its argument `v`"),
        (lambda b: special.hyp2f1(1, b, 3, 0.5), "hyp2f1 has no derivative in its argument `b`"),
        (lambda q: special.mathieu_cem(2, q, 30)[0], "mathieu_cem has no derivative in its argument `q`"),
        (lambda v: special.kv(v, 1j).real, "`v` for complex values"),
        (lambda x: special.zetac(2.0) * special.kolmogorov(x), "kolmogorov has no derivative"),
    ],
)
def test_a_missing_derivative_names_the_argument(f, message):
    for differentiate in (gf.Grad(f), lambda x: gf.Jvp(f)((x,), (1.0,))):
        with pytest.raises(gf.TransformError, match=message) as caught:
            differentiate(1.5)
        assert (caught.value.code, caught.value.location.line) == (
            "NOT_DIFFERENTIABLE",
            f.__code__.co_firstlineno,
        )


def test_a_search_that_gave_up_has_no_slope():
    def f(p):
        return special.stdtridf(p, 0.27) + special.chndtrinc(0.3, 1, p) + special.pdtrik(p, 0.1)

    assert f(0.62) == f(0.63)
    assert gf.Grad(f)(0.62).grads == 0
