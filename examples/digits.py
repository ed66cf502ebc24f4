"""Train a small network on scikit-learn's handwritten digits. Each training step is one native call."""

import time

import numpy as np
from sklearn.datasets import load_digits
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

HIDDEN, BATCH, BATCHES, EPOCHS = 128, 64, 22, 100

optimiser = optim.AdamW(optim.CosineDecay(0.01, steps=EPOCHS * BATCHES), weight_decay=0.1)


def logits(w1, b1, w2, b2, images):
    return gf.relu(images @ w1 + b1) @ w2 + b2


def loss(w1, b1, w2, b2, images, labels):
    return nn.cross_entropy(logits(w1, b1, w2, b2, images), labels)


@gf.Jit
def step(params, state, images, labels):
    """The old parameters and optimiser state go in, and the new ones come out."""
    value, grads = gf.GradAll[4](loss)(*params, images, labels)
    updates, state = optimiser.update(grads, state, params)
    return value, optim.apply_updates(params, updates), state


def dense(key, inputs, outputs):
    return nn.he_normal(key, (inputs, outputs)), np.zeros(outputs, np.float32)


def main():
    plot = plot_file(__doc__)
    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target
    for_split, for_order, for_hidden, for_output = gf.random.split(gf.random.key(0), 4)
    training, held_out = np.split(gf.random.permutation(for_split, len(labels)), [BATCHES * BATCH])

    params = (*dense(for_hidden, 64, HIDDEN), *dense(for_output, HIDDEN, 10))
    state, losses, seconds = optimiser.init(params), [], []
    for epoch in progress(EPOCHS, "epoch"):
        for rows in gf.random.permutation(gf.random.fold_in(for_order, epoch), training).reshape(-1, BATCH):
            batch = images[rows], labels[rows]
            start = time.perf_counter()
            value, params, state = step(params, state, *batch)
            seconds.append(time.perf_counter() - start)
            losses.append(value)

    accuracy = np.mean(logits(*params, images[held_out]).argmax(axis=1) == labels[held_out])
    print(f"loss {losses[0]:.4f} at first, {np.mean(losses[-BATCHES:]):.4f} in the last epoch")
    print(f"held-out accuracy {accuracy:.1%} on {len(held_out)} images")
    print(f"first call {seconds[0] * 1e3:.0f} ms, then {np.median(seconds) * 1e6:.0f} us per step")
    print(f"{len(seconds)} steps in {sum(seconds):.2f} s, {step.cache_info().misses} compilation")
    plot_losses(plot, losses, "cross-entropy")
    assert accuracy >= 0.97


if __name__ == "__main__":
    main()
