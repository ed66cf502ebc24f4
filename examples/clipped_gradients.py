"""Clip each example's gradient before averaging, so that a few wild targets cannot steer the fit."""

import numpy as np
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

SLOPES = np.array([[2.0], [-1.0], [0.5]])

optimiser = optim.SGD(optim.CosineDecay(0.2, steps=500))


def loss(params, x, y):
    return nn.mean_squared_error(nn.dense(params, x), y)


def clipped_gradient(params, x, y, limit):
    """For one example."""
    return optim.clip_by_global_norm(gf.Grad(loss)(params, x, y).grads, limit)


@gf.Jit
def mean_gradient(params, x, y, limit):
    each = gf.Vmap(clipped_gradient, in_axes=(None, 0, 0, None))(params, x, y, limit)
    return gf.tree.map(lambda g: g.mean(axis=0), each)


@gf.Jit
def step(params, state, x, y, limit):
    updates, state = optimiser.update(mean_gradient(params, x, y, limit), state)
    return optim.apply_updates(params, updates), state


def fit(params, x, y, limit):
    """The largest error in a slope, after each step."""
    state, errors = optimiser.init(params), []
    for _ in progress(500):
        params, state = step(params, state, x, y, limit)
        errors.append(np.abs(params["weights"] - SLOPES).max())
    return errors


def main():
    plot = plot_file(__doc__)
    for_params, for_x, for_noise = gf.random.split(gf.random.key(0), 3)
    x = gf.random.normal(for_x, (400, 3))
    y = x @ SLOPES + 0.05 * gf.random.normal(for_noise, (400, 1))
    y[:20] += 200
    params = nn.dense_init(for_params, 3, 1, dtype=np.float64)

    by_hand = 2 * (nn.dense(params, x) - y) * np.column_stack([x, np.ones(len(x))])
    by_hand /= np.maximum(np.linalg.norm(by_hand, axis=1, keepdims=True), 1)
    np.testing.assert_allclose(gf.tree.ravel(mean_gradient(params, x, y, 1.0))[0], by_hand.mean(axis=0))

    clipped, unclipped = fit(params, x, y, 1.0), fit(params, x, y, np.inf)
    print(f"largest error in a slope: {clipped[-1]:.3f} with clipping, {unclipped[-1]:.3f} without")
    plot_losses(plot, clipped, "largest error in a slope")
    assert clipped[-1] < 0.05 < unclipped[-1]


if __name__ == "__main__":
    main()
