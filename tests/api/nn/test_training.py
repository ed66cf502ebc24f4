"""Whole training runs: they resume exactly, compile once and hold no more memory as they go."""

import numpy as np

import gradfuse as gf
from gradfuse import nn, optim
from tests.helpers.processes import needs_proc, resident_bytes, run_script

MODEL = nn.MLP([4, 16, 8, 3], nn.gelu, norm=["batch", "layer", None], dropout=0.1)
OPTIMISER = optim.AdamW(optim.Warmup(optim.CosineDecay(0.05, 100), 5))


@gf.Jit
def step(run, x, labels):
    key, for_rows, for_dropout = gf.random.split(run["key"], 3)
    rows = gf.random.integers(for_rows, 32, 0, len(x))

    def loss(params):
        logits, state = MODEL.train(params, x[rows], run["state"], for_dropout)
        return nn.cross_entropy(logits, labels[rows]), state

    (_, state), grads = gf.Grad(loss, aux=True)(run["params"])
    updates, moments = OPTIMISER.update(optim.clip_by_global_norm(grads, 1.0), run["moments"], run["params"])
    return {
        "params": optim.apply_updates(run["params"], updates),
        "state": state,
        "moments": moments,
        "key": key,
    }


def start(seed):
    for_params, key = gf.random.split(gf.random.key(seed))
    params = MODEL.init(for_params)
    return {"params": params, "state": MODEL.init_state(), "moments": OPTIMISER.init(params), "key": key}


def train(run, steps):
    """The run after more steps, and its accuracy."""
    x = gf.random.normal(gf.random.key(1), (200, 4), np.float32)
    labels = x[:, :3].argmax(axis=1)
    for _ in range(steps):
        run = step(run, x, labels)
    return run, np.mean(MODEL(run["params"], x, run["state"]).argmax(axis=1) == labels)


def test_a_run_resumed_in_another_process_is_the_same_bit_for_bit(tmp_path):
    path = str(tmp_path / "run.npz")
    gf.save(path, train(start(0), 37)[0])
    run_script(
        f"""
        from tests.api.nn.test_training import start, train
        gf.save({path!r}, train(gf.load({path!r}, like=start(99)), 63)[0])
        """,
        GRADFUSE_CACHE="0",
    )
    (whole, accuracy), resumed = train(start(0), 100), gf.load(path, like=start(99))
    assert accuracy > 0.9
    for x, y in zip(gf.tree.leaves(whole), gf.tree.leaves(resumed), strict=True):
        assert np.asarray(x).tobytes() == np.asarray(y).tobytes()
    assert step.cache_info().misses == 1


@needs_proc
def test_memory_stays_flat_over_a_million_steps(native):
    optimiser, x = optim.Adam(0.01), np.float32([[0, 1], [1, 0], [1, 1]])
    y = x @ np.float32([[2], [-3]]) + 1

    @gf.Jit
    def tiny_step(params, state, x, y):
        loss, grads = gf.Grad(lambda params: nn.mean_squared_error(nn.dense(params, x), y))(params)
        updates, state = optimiser.update(grads, state)
        return loss, optim.apply_updates(params, updates), state

    params = nn.dense_init(gf.random.key(0), 2, 1)
    state, sizes = optimiser.init(params), []
    for steps in (10_000, 1_000_000):
        for _ in range(steps):
            loss, params, state = tiny_step(params, state, x, y)
        sizes.append(resident_bytes())
    assert sizes[1] - sizes[0] < 1_000_000  # less than a byte for each step
    assert (state.step, tiny_step.cache_info().misses) == (1_010_000, 1)
    assert loss < 1e-2
