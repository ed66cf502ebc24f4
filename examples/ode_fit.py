"""Fit the rates of a predator-prey model to noisy counts. The solver is a plain Python loop."""

import numpy as np
from scipy.integrate import solve_ivp
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import optim

TRUE_RATES = {"birth": 1.1, "predation": 0.4, "growth": 0.1, "death": 0.4}
START, DT, STEPS = np.array([6.0, 2.0]), 0.05, 200

optimiser = optim.Adam(optim.CosineDecay(0.03, steps=2000))


def change(rates, y):
    prey, predators = y
    per_head = [rates["birth"] - rates["predation"] * predators, rates["growth"] * prey - rates["death"]]
    return y * np.array(per_head)


def simulate(rates, y):
    """The classical Runge-Kutta method."""
    path = np.zeros((STEPS, 2))
    for i in range(STEPS):
        k1 = change(rates, y)
        k2 = change(rates, y + DT / 2 * k1)
        k3 = change(rates, y + DT / 2 * k2)
        k4 = change(rates, y + DT * k3)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[i] = y
    return path


def loss(log_rates, observed):
    """Fitting logarithms keeps the rates positive."""
    return np.mean(np.log(simulate(gf.tree.map(np.exp, log_rates), START) / observed) ** 2)


@gf.Jit
def step(log_rates, state, observed):
    value, grads = gf.Grad(loss)(log_rates, observed)
    updates, state = optimiser.update(grads, state)
    return value, optim.apply_updates(log_rates, updates), state


def main():
    plot = plot_file(__doc__)
    times = DT * np.arange(1, STEPS + 1)
    exact = solve_ivp(lambda t, y: change(TRUE_RATES, y), (0, times[-1]), START, t_eval=times, rtol=1e-9).y.T
    observed = exact * np.exp(0.03 * gf.random.normal(gf.random.key(0), exact.shape))

    log_rates = gf.tree.map(np.log, {"birth": 0.8, "predation": 0.3, "growth": 0.2, "death": 0.7})
    state, losses = optimiser.init(log_rates), []
    for _ in progress(2000):
        value, log_rates, state = step(log_rates, state, observed)
        losses.append(value)

    plot_losses(plot, losses, "mean squared error of the logarithms")
    for name, rate in gf.tree.map(np.exp, log_rates).items():
        print(f"{name:10} fitted {rate:.3f}, true {TRUE_RATES[name]}")
        assert abs(rate / TRUE_RATES[name] - 1) < 0.03


if __name__ == "__main__":
    main()
