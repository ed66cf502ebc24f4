"""Train a small network on scikit-learn's handwritten digits. Each training step is one native call."""

import time

import numpy as np
from sklearn.datasets import load_digits
from support import plot_file, plot_losses, progress

import gradfuse as gf
from gradfuse import nn, optim

HIDDEN, BATCH, BATCHES, EPOCHS = 256, 64, 22, 150
MOVED = 0.5  # the share of training images that are shown off centre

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


def shifted(images):
    """Nine copies of the 8 x 8 images, moved by up to a pixel each way. The middle one is the original."""
    framed = np.pad(images.reshape(-1, 8, 8), [(0, 0), (1, 1), (1, 1)])
    return np.stack([framed[:, i : i + 8, j : j + 8].reshape(-1, 64) for i, j in np.ndindex(3, 3)])


def main():
    plot = plot_file(__doc__)
    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target
    for_split, for_epochs, for_hidden, for_output = gf.random.split(gf.random.key(0), 4)
    training, held_out = np.split(gf.random.permutation(for_split, len(labels)), [BATCHES * BATCH])

    params = (*dense(for_hidden, 64, HIDDEN), *dense(for_output, HIDDEN, 10))
    state, losses, seconds = optimiser.init(params), [], []
    copies = shifted(images)
    for epoch in progress(EPOCHS, "epoch"):
        for_order, for_choice, for_shift = gf.random.split(gf.random.fold_in(for_epochs, epoch), 3)
        moved = gf.random.bernoulli(for_choice, MOVED, len(labels))
        shift = np.where(moved, gf.random.integers(for_shift, len(labels), 0, 9), 4)
        for rows in gf.random.permutation(for_order, training).reshape(-1, BATCH):
            batch = copies[shift[rows], rows], labels[rows]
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
