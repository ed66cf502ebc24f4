"""NumPy functions that both bridges are tried on."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Spring:
    stiffness: object
    name: str = "spring"


def swing(spring, start, steps, *, dt=0.05):
    x, v, turns = start["x"].copy(), start["v"], 0
    for _ in range(steps):
        v = v - dt * spring.stiffness * np.sin(x)
        x += dt * v
        if x[0] * v[0] < 0:
            turns += 1
    return {"x": x, "turns": turns, "energy": np.sum(v * v)}


def spectrum(z, gain):
    return np.fft.fft(np.conj(z) * z * gain + 1j * z), np.sum(np.abs(z) ** 3)


def root_and_square(x):
    return np.sqrt(x), x * x


def writing(x):
    x[0] = 0.0
    return x


RNG = np.random.default_rng(0)


def drawing(x):
    return x * RNG.normal()
