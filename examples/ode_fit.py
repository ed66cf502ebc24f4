"""Fit the rates of a predator-prey model to noisy counts, with gradients through SciPy's solve_ivp."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from support import axes, plot_file

import gradfuse as gf

TRUE_RATES = {"birth": 1.1, "predation": 0.4, "growth": 0.1, "death": 0.4}
START, TIMES = np.array([6.0, 2.0]), np.linspace(0, 10, 60)


def change(t, y, birth, predation, growth, death):
    prey, predators = y
    return [prey * (birth - predation * predators), predators * (growth * prey - death)]


def simulate(rates):
    return solve_ivp(change, (0, TIMES[-1]), START, t_eval=TIMES, args=tuple(rates), rtol=1e-8, atol=1e-10).y


def loss(log_rates, observed):
    """Fitting logarithms keeps the rates positive."""
    return np.mean(np.log(simulate(np.exp(log_rates)) / observed) ** 2)


def main():
    file, exact = plot_file(__doc__), simulate(TRUE_RATES.values())
    observed = exact * np.random.default_rng(0).lognormal(0, 0.03, exact.shape)

    found = minimize(gf.Jit(gf.Grad(loss)), np.log([0.8, 0.3, 0.2, 0.7]), (observed,), jac=True)
    for (name, true), rate in zip(TRUE_RATES.items(), np.exp(found.x)):
        print(f"{name:10} fitted {rate:.3f}, true {true}")
        assert abs(rate / true - 1) < 0.03

    if file:
        with axes(file, xlabel="time", ylabel="population") as plot:
            plot.plot(TIMES, simulate(np.exp(found.x)).T, label=["prey", "predators"])
            plot.plot(TIMES, observed.T, "k.")
            plot.legend()


if __name__ == "__main__":
    main()
