"""Learn exclusive or with a 2-16-1 network: relu, then a sigmoid, and cross-entropy."""

import numpy as np
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

INPUTS = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
TARGETS = np.float32([[0], [1], [1], [0]])

model = nn.MLP([2, 16, 1], activation=nn.relu)
optimiser = optim.SGD(0.1, momentum=0.9)


def loss(params, x, y):
    return nn.binary_cross_entropy(model(params, x), y)  # applies the sigmoid itself, which is more accurate


@gf.Jit
def step(params, state, x, y):
    value, grads = gf.Grad(loss)(params, x, y)
    updates, state = optimiser.update(grads, state)
    return value, optim.apply_updates(params, updates), state


def main():
    plot = plot_file(__doc__)
    print(model)
    params = model.init(gf.random.key(0))
    state, losses = optimiser.init(params), []
    for _ in progress(2000):
        value, params, state = step(params, state, INPUTS, TARGETS)
        losses.append(value)

    final, chances = loss(params, INPUTS, TARGETS), nn.sigmoid(model(params, INPUTS))
    for (a, b), (chance,) in zip(INPUTS, chances):
        print(f"{a:.0f} xor {b:.0f} = {chance:.4f}")
    print(f"loss {final:.5f}")
    plot_losses(plot, losses, "cross-entropy")
    assert final < 0.002
    assert np.array_equal(chances.round(), TARGETS)


if __name__ == "__main__":
    main()
