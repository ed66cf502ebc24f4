"""Train a small network on scikit-learn's handwritten digits. Each training step is one native call."""

import time

import numpy as np
from sklearn.datasets import load_digits

import gradfuse as gf

HIDDEN, BATCH, EPOCHS = 128, 64, 60


def logits(w1, b1, w2, b2, images):
    return gf.relu(images @ w1 + b1) @ w2 + b2


def loss(w1, b1, w2, b2, images, targets):
    z = logits(w1, b1, w2, b2, images)
    z = z - z.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(axis=1)) - (targets * z).sum(axis=1))


@gf.Jit
def step(params, velocity, images, targets, rate):
    """Gradient descent with momentum: the old state goes in, and the new state comes out."""
    value, grads = gf.GradAll[4](loss)(*params, images, targets)
    velocity = tuple(0.9 * v + g for v, g in zip(velocity, grads))
    return value, tuple(p - rate * v for p, v in zip(params, velocity)), velocity


def dense(rng, inputs, outputs):
    weights = rng.standard_normal((inputs, outputs)) * np.sqrt(2 / inputs)
    return weights.astype(np.float32), np.zeros(outputs, np.float32)


def main():
    rng = np.random.default_rng(0)
    digits = load_digits()
    images, labels = (digits.data / 16).astype(np.float32), digits.target
    targets = np.eye(10, dtype=np.float32)[labels]
    held_out, training = np.split(rng.permutation(len(labels)), [len(labels) - 22 * BATCH])

    params = (*dense(rng, 64, HIDDEN), *dense(rng, HIDDEN, 10))
    velocity = gf.tree.zeros_like(params)
    seconds = []
    for epoch in range(EPOCHS):
        rate = 0.1 * (1 - epoch / EPOCHS)
        for rows in rng.permutation(training).reshape(-1, BATCH):
            batch = images[rows], targets[rows]
            start = time.perf_counter()
            value, params, velocity = step(params, velocity, *batch, rate)
            seconds.append(time.perf_counter() - start)
        if epoch % 10 == 9:
            print(f"epoch {epoch + 1:3}  loss {value:.4f}")

    accuracy = np.mean(logits(*params, images[held_out]).argmax(axis=1) == labels[held_out])
    print(f"held-out accuracy {accuracy:.1%} on {len(held_out)} images")
    print(f"first call {seconds[0] * 1e3:.0f} ms, then {np.median(seconds) * 1e6:.0f} us per step")
    print(f"{len(seconds)} steps in {sum(seconds):.2f} s, {step.cache_info().misses} compilation")
    assert accuracy >= 0.95


if __name__ == "__main__":
    main()
