"""Train on Dask's distributed scheduler: each worker holds a shard of the data and gives its gradient.

This starts two worker processes on this machine. For a cluster, give `Client` the scheduler's address.
It needs the `dask` extra.
"""

import os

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
    return nn.mean_squared_error(model(params, x), y)


def on_worker(function, params, shard):
    return function(params, shard), os.getpid(), function.cache_info().misses


def main():
    plot = plot_file(__doc__)
    for_params, for_x = gf.random.split(gf.random.key(0))
    x = gf.random.normal(for_x, (1000, 3))
    y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:]
    params = model.init(for_params, init=nn.glorot_uniform, dtype=np.float64)
    state, losses = optimiser.init(params), []
    shards, shares = [(x[:600], y[:600]), (x[600:], y[600:])], [0.6, 0.4]

    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **local) as cluster, Client(cluster) as client:
        workers = list(client.nthreads())
        # The function is sent once, so each worker compiles it once, for its own CPU.
        function = client.scatter(gradient, broadcast=True, hash=False)
        held = [client.scatter([shard], workers=[worker])[0] for shard, worker in zip(shards, workers)]
        for _ in progress(30):
            tasks = [
                client.submit(on_worker, function, params, shard, workers=[worker], pure=False)
                for shard, worker in zip(held, workers)
            ]
            results, processes, compilations = zip(*client.gather(tasks))
            value, grads = gf.tree.map(lambda *parts: np.average(parts, axis=0, weights=shares), *results)

            alone = gradient(params, (x, y)).grads
            np.testing.assert_allclose(gf.tree.ravel(grads)[0], gf.tree.ravel(alone)[0], rtol=0, atol=1e-12)
            updates, state = optimiser.update(grads, state)
            params = optim.apply_updates(params, updates)
            losses.append(value)

    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}; every gradient matched the single process's")
    plot_losses(plot, losses, "mean squared error")
    assert len({os.getpid(), *processes}) == 3
    assert compilations == (1, 1)
    assert losses[-1] < losses[0] / 4


if __name__ == "__main__":
    main()
