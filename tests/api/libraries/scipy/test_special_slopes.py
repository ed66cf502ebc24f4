"""The derivatives of `scipy.special`'s ufuncs, against differences and mpmath."""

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
    "fdtr:abx fdtrc:bax fdtri:abp fdtridfd:aqD",
    "bdtr:KNp bdtrc:HNq bdtri:KNp nbdtr:KNp nbdtrc:KNq nbdtri:KNp",
    "bdtrik:qNp bdtrin:xqp nbdtrik:qap nbdtrin:xqp",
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
    "elliprj:abxp elliprd:wxa elliprc:wz",
    "j0:t j1:t y0:x y1:x i0:t i1:t i0e:t i1e:t k0:x k1:x k0e:x k1e:x itj0y0:x iti0k0:x yn:Kx kn:Kq",
    "jv:Vx jv:0t yv:Vx iv:Vx iv:1t kv:Vx jve:Vx yve:Vx ive:Kt ive:0t kve:Vx hankel1:Vx hankel2e:Vx",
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


@pytest.mark.parametrize("row", ROWS)
def test_slopes_agree_with_differences(row):
    calls = calls_in(row)
    used = sorted({letter for _, letters in calls for letter in letters} & set(VARIED))
    plain = [getattr(special, name)(*((VARIED | FIXED)[k] for k in letters)) for name, letters in calls]
    sizes = [np.maximum(abs(y), 1) for y in gf.tree.leaves(plain)]  # or the largest would hide the others
    calls = [(getattr(special, name), letters) for name, letters in calls]

    def f(*varied):
        values = dict(zip(used, varied)) | FIXED
        results = [ufunc(*[values[k] for k in letters]) for ufunc, letters in calls]
        return [y / size for y, size in zip(gf.tree.leaves(results), sizes)]

    assert all(np.isfinite(size).all() for size in sizes)
    check(f, *(VARIED[k] for k in used), step=1e-4)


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
