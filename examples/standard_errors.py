"""Fit a Poisson regression by maximum likelihood, with standard errors from the Hessian."""

import numpy as np
from scipy import stats
from support import axes, plot_file

import gradfuse as gf

TRUE = np.array([0.8, 0.5, -0.3, 0.0])


def negative_log_likelihood(beta, design, counts):
    return -stats.poisson.logpmf(counts, np.exp(design @ beta)).sum()


@gf.Jit
def fit(design, counts):
    """Newton's method until the step vanishes. The loop and both derivatives are one native call."""
    beta, step = np.zeros(design.shape[1]), np.ones(design.shape[1])
    while np.max(np.abs(step)) > 1e-10:
        gradient = gf.Grad(negative_log_likelihood)(beta, design, counts).grads
        step = np.linalg.solve(gf.Hessian(negative_log_likelihood)(beta, design, counts), gradient)
        beta = beta - step
    information = gf.Hessian(negative_log_likelihood)(beta, design, counts)
    return beta, np.sqrt(np.diag(np.linalg.inv(information)))


def main():
    file, rng = plot_file(__doc__), np.random.default_rng(0)
    design = np.column_stack([np.ones(500), rng.normal(size=(500, 3))])
    counts = rng.poisson(np.exp(design @ TRUE), size=(400, 500)).astype(float)

    beta, errors = fit(design, counts[0])
    print("    true  estimate  standard error")
    for row in zip(TRUE, beta, errors):
        print("{:8.3f}{:10.3f}{:16.4f}".format(*row))

    # For this model the score and the information have closed forms.
    rate = np.exp(design @ beta)
    np.testing.assert_allclose(design.T @ (counts[0] - rate), 0, atol=1e-8)
    np.testing.assert_allclose(errors**2, np.diag(np.linalg.inv(design.T * rate @ design)))

    # A standard error predicts how far the estimate moves from one data set to the next.
    spread = gf.Jit(gf.Vmap(fit, in_axes=(None, 0)))(design, counts)[0].std(axis=0)
    print(f"spread over {len(counts)} simulated data sets:", spread.round(4))
    np.testing.assert_allclose(spread, errors, rtol=0.15)

    if file:
        with axes(file, xlabel="coefficient", xticks=range(len(TRUE)), ylabel="error") as plot:
            plot.errorbar(range(len(TRUE)), beta - TRUE, 1.96 * errors, fmt="o", label="95% interval")
            plot.axhline(0, color="gray")
            plot.legend()


if __name__ == "__main__":
    main()
