"""Recover the phase of a transparent sample from diffraction patterns, which record only intensities."""

import numpy as np
from support import plot_file, progress

import gradfuse as gf
from gradfuse import optim

SIZE, PATTERNS, STEPS = 64, 5, 600

optimiser = optim.Adam(optim.CosineDecay(0.1, steps=STEPS))


def intensities(field, masks):
    """What a distant camera sees behind each mask."""
    return np.abs(np.fft.fft2(masks * field, norm="ortho")) ** 2


def loss(field, masks, measured):
    return np.mean((np.sqrt(intensities(field, masks) + 1e-12) - np.sqrt(measured)) ** 2)


@gf.Jit
def step(field, state, masks, measured):
    value, grads = gf.Grad(loss)(field, masks, measured)
    updates, state = optimiser.update(grads, state)
    return value, optim.apply_updates(field, updates), state


def draw(file, truth, found, losses):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, field, title in ((left, truth, "true phase"), (middle, found, "recovered phase")):
        axes.imshow(np.angle(field), cmap="twilight", vmin=-np.pi, vmax=np.pi)
        axes.set(title=title, xticks=[], yticks=[])
    right.semilogy(losses)
    right.set(xlabel="step", ylabel="mean squared error of the amplitudes")
    figure.savefig(file)


def main():
    plot = plot_file(__doc__)
    x, y = np.meshgrid(*2 * [np.linspace(-1, 1, SIZE)])
    truth = np.exp(2j * np.exp(-3 * (x**2 + y**2)) * np.cos(5 * np.arctan2(y, x)))
    masks = np.exp(2j * np.pi * np.random.default_rng(0).random((PATTERNS, SIZE, SIZE)))
    measured = intensities(truth, masks)

    field = np.ones((SIZE, SIZE), complex)
    state, losses = optimiser.init(field), []
    for _ in progress(STEPS):
        value, field, state = step(field, state, masks, measured)
        losses.append(value)

    field *= np.exp(1j * np.angle(np.vdot(field, truth)))  # no intensity tells the overall phase
    if plot:
        draw(plot, truth, field, losses)
    error = np.linalg.norm(field - truth) / np.linalg.norm(truth)
    print(f"relative error {error:.1e}")
    assert error < 1e-3


if __name__ == "__main__":
    main()
