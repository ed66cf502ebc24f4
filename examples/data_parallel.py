"""Train on Dask's distributed scheduler: the data lie in shards on the workers, which sum the gradient.

This starts two worker processes on this machine. For a cluster, give `Client` the scheduler's address.
It needs the `dask` extra.
"""

import numpy as np
from distributed import Client, LocalCluster
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

model = nn.MLP([3, 16, 1], activation=nn.tanh)
optimiser = optim.Adam(0.05)


@gf.Jit
@gf.Grad
def gradient(params, shard):
    x, y = shard
    return np.sum((model(params, x) - y) ** 2)


def main():
    plot = plot_file(__doc__)
    for_params, for_x = gf.random.split(gf.random.key(0))
    x = gf.random.normal(for_x, (1000, 3))
    y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:]
    params = model.init(for_params, init=nn.glorot_uniform, dtype=np.float64)
    state, losses = optimiser.init(params), []
    shards = list(zip(np.array_split(x, 4), np.array_split(y, 4)))

    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **local) as cluster, Client(cluster) as client:
        total = gf.distributed.sum_over(gradient, shards, client)
        for _ in progress(30):
            value, grads = total(params)
            alone = gradient(params, (x, y)).grads
            np.testing.assert_allclose(gf.tree.ravel(grads)[0], gf.tree.ravel(alone)[0], rtol=0, atol=1e-9)
            updates, state = optimiser.update(grads, state)
            params = optim.apply_updates(params, updates)
            losses.append(value / len(x))

    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}; every gradient matched the single process's")
    plot_losses(plot, losses, "mean squared error")
    assert losses[-1] < losses[0] / 4


if __name__ == "__main__":
    main()
