"""Small programs that spend their time in SciPy, one for each family. Each gives a float."""

import numpy as np
from scipy import integrate, interpolate, linalg, optimize, signal, sparse, special, stats
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

DATA = np.random.default_rng(0).normal(size=(400, 3))
GRID = np.linspace(0, 10, 40)


def student_likelihood(p):
    return stats.t.logpdf(DATA, p[0], p[1], p[2]).sum() + stats.expon.logpdf(p[0], scale=30)


def diffraction(p):
    return np.sum((special.j1(p[0] * GRID + p[1]) / (GRID + p[2])) ** 2)


def epidemic(p):
    def change(y, t):
        infections = p[0] * y[0] * y[1]
        return [-infections, infections - p[1] * y[1]]

    return integrate.odeint(change, [1, p[2] / 100], GRID)[:, 1].sum()


def distances(p):
    return sum(integrate.quad(lambda z: (p[1] * (1 + z) ** p[0] + p[2]) ** -0.5, 0, z)[0] for z in GRID)


def orbit(p):
    return sum(optimize.brentq(lambda e, t: e - p[1] * np.sin(e) - p[2] * t, -1, 20, (t,)) for t in GRID)


def fitted_decay(p):
    observed = p[0] * np.exp(-p[1] * GRID) + p[2] * DATA[:40, 0] / 100
    return optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), GRID, observed)[0].sum()


def markov_chain(p):
    rates = np.array([[-p[0], p[0], 0], [p[1], -p[1] - p[2], p[2]], [0, 1, -1]])
    return sum(linalg.expm(rates * t)[0, 2] for t in GRID)


def rod(p):
    stiffness = p[0] + p[1] * DATA[:, 0] ** 2
    matrix = sparse.diags(
        [-stiffness[1:], stiffness + np.r_[stiffness[1:], p[2]], -stiffness[1:]], [-1, 0, 1]
    )
    return spsolve(matrix.tocsr(), DATA[:, 1]).mean()


def smoothed(p):
    curve = interpolate.CubicSpline(GRID, np.sin(p[0] * GRID))(np.linspace(0, 10, 400))
    return np.var(signal.filtfilt(*signal.butter(3, p[1]), curve + p[2] * DATA[:, 0]))


def aligned(p):
    return np.sum((Rotation.from_euler("zyx", p).apply(DATA) - DATA[::-1]) ** 2)


_ALL = (
    student_likelihood,
    diffraction,
    epidemic,
    distances,
    orbit,
    fitted_decay,
    markov_chain,
    rod,
    smoothed,
    aligned,
)
PROGRAMS = {f.__name__: ("scipy", f, lambda: (np.array([3.0, 0.3, 0.7]),)) for f in _ALL}
