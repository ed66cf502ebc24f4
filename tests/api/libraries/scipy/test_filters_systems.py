"""Linear systems and the Lomb-Scargle periodogram, against SciPy and against differences."""

import numpy as np
import pytest
from scipy import signal as sg

import gradfuse as gf
from tests.helpers.calculus import check

from .filter_tables import check_error, check_interpreted, check_refusal, drawn, table

A, B, C, D = drawn(3, 3) - 2 * np.eye(3), drawn(3, 2), drawn(2, 3), drawn(2, 2)
NUM, DEN, T = np.array([0.5, 2.0]), np.array([2.0, 1.0, 3.0]), np.linspace(0, 3, 12)
PLANT, TIMES, W = sg.lti(NUM, DEN), np.sort(drawn(15)) * 4, np.array([0.3, 1.1, 2.5])

SMOOTH = {
    "step": (lambda b, a: sg.TransferFunction(b, a).step(N=12), NUM, DEN),
    "lsim": (lambda A, u, x: sg.lsim(sg.StateSpace(A, B, C, D), u, T + 1, x), A, drawn(12, 2), drawn(3)),
    "bode": (lambda b, a, w: sg.bode((b, a), w), NUM, DEN, W),
    "a double pole": (lambda a, dt: sg.cont2discrete((NUM, a), dt, "foh")[:2], np.array([1.0, 2, 1]), 0.2),
    "lombscargle": (
        lambda t, y, w: sg.lombscargle(t, y, w, normalize="amplitude", floating_mean=True),
        *(TIMES, drawn(15, seed=1), W),
    ),
}


@table(SMOOTH)
def test_derivatives(row):
    check(*row)


@pytest.mark.parametrize("method", ["zoh", "foh", "impulse", "tustin", "euler", "backward_diff", "gbt"])
def test_discretisations(method):
    def f(A, a):
        return [sg.cont2discrete(x, 0.1, method, 0.3)[:-1] for x in ((A, B, C, 0 * D), (NUM, a))]

    check_interpreted(f, A, DEN)


def test_responses():
    def f(A, a, u):
        one, fraction = sg.lti(A, B[:, :1], C[:1], 0.5), sg.lti(a, DEN)
        found = [one.impulse(T=T), one.freqresp(W), fraction.num, fraction.den, fraction.to_ss().C]
        found += [PLANT.output(u, T), sg.lsim(PLANT, u, T, interp=False), sg.lsim((NUM, DEN), u, T)]
        found += [sg.lsim(sg.lti([-3], [-1, -2], 3), u, T)]
        return [*found, sg.impulse((NUM, a)), sg.freqs(NUM, a, W), sg.tf2ss(2, a), sg.step(one, [1, 2, 3], T)]

    check_interpreted(f, A, DEN + 1, drawn(12))


@pytest.mark.filterwarnings("ignore")
def test_a_leading_zero_of_the_numerator_has_a_slope():
    def f(k):
        return sg.step(([k, 1.0], DEN), T=T)[1].sum()

    assert gf.Grad(f)(0.0).grads == pytest.approx(f(1.0) - f(0.0))


@pytest.mark.parametrize("normalize", [False, True, "power", "amplitude"])
@pytest.mark.parametrize("floating_mean", [False, True])
def test_periodograms(normalize, floating_mean):
    def f(y):
        return sg.lombscargle(TIMES, y, W, normalize=normalize, weights=y * y, floating_mean=floating_mean)

    check_interpreted(f, drawn(15, seed=1))


def test_errors_and_refusals():
    check_error(lambda a: sg.step((NUM, a), T=T**2), DEN)
    check_refusal(lambda a: sg.step((NUM, a), T=T), np.array([0.0, 1, 2]), "first coefficient")
    check_refusal(lambda b: sg.lti(b, DEN).num, np.array([0.0, 1]), "starts with zero")

    def retuned(a):
        system = sg.lti(NUM, a)
        system.den = a

    check_refusal(retuned, DEN, "__setattr__")
    check_refusal(lambda a: sg.bode((NUM, a)), DEN, "frequencies")
    check_refusal(lambda a: sg.TransferFunction(NUM, a, dt=0.1).den, DEN, "dt")
    check_refusal(lambda b: sg.step(([[-1]], b, 1, 0), T=T), 1.0, "no floats")
