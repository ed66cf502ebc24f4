"""Predict the sixth term of sequences in which each term is the sum of the previous two.

A 5-8-8-1 network with tanh and batch norm, and a learning rate that decays.
"""

import numpy as np
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

model = nn.MLP([5, 8, 8, 1], activation=nn.tanh, norm="batch")
optimiser = optim.Adam(optim.ExponentialDecay(0.05, factor=0.1, every=4000))


def sequences(key, count):
    """Five terms of each, and the sixth. The first two are drawn from 0 to 10."""
    terms = list(gf.random.uniform(key, (2, count), np.float32, high=10))
    for _ in range(4):
        terms.append(terms[-1] + terms[-2])
    return np.stack(terms[:5], axis=1), terms[5][:, None]


def loss(params, statistics, x, y):
    predictions, statistics = model.train(params, x, statistics)
    return nn.mean_squared_error(predictions, y), statistics


@gf.Jit
def step(params, statistics, state, x, y):
    (value, statistics), grads = gf.Grad(loss, aux=True)(params, statistics, x, y)
    updates, state = optimiser.update(grads, state)
    return value, optim.apply_updates(params, updates), statistics, state


def main():
    plot = plot_file(__doc__)
    print(model)
    for_params, for_training, for_testing = gf.random.split(gf.random.key(0), 3)
    x, y = sequences(for_training, 256)
    params, statistics = model.init(for_params, init=nn.glorot_uniform), model.init_state()
    state, losses = optimiser.init(params), []
    for _ in progress(8000):
        value, params, statistics, state = step(params, statistics, state, x, y)
        losses.append(value)

    # Inference normalises by the running statistics, so it takes a single sequence too.
    training = nn.mean_squared_error(model(params, x, statistics), y)
    x, y = sequences(for_testing, 256)
    unseen = nn.mean_squared_error(model(params, x, statistics), y)
    print(f"mean squared error {training:.3f} in training, {unseen:.3f} on new sequences")
    print(f"2 3 5 8 13 -> {model(params, np.float32([2, 3, 5, 8, 13]), statistics).item():.1f}")
    plot_losses(plot, losses, "mean squared error")
    assert training < 1.8


if __name__ == "__main__":
    main()
