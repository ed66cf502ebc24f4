"""Differentiate a root finder by the implicit function theorem, without looking at its steps.

Kepler's equation, E - e sin E = M, gives a planet's position E for the time M and the eccentricity e.
"""

import math

import numpy as np

import gradfuse as gf


def residual(angle, time, eccentricity):
    return angle - eccentricity * np.sin(angle) - time


def bisect(time, eccentricity):
    """The slope of these steps is only that of the bracket. Any outside solver could stand here."""
    low, high = time - 1.0, time + 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if residual(middle, time, eccentricity) < 0 else (low, middle)
    return (low + high) / 2


solve = gf.Implicit(bisect, residual)


def main():
    times, eccentricity = np.linspace(0.1, math.pi, 5), 0.6
    angles, speeds = gf.Jit(gf.Vmap(gf.Grad(solve), in_axes=(0, None)))(times, eccentricity)
    accelerations = gf.Jit(gf.Vmap(gf.Hessian(solve), in_axes=(0, None)))(times, eccentricity)
    print("    time   angle   speed  acceleration")
    for row in zip(times, angles, speeds, accelerations):
        print("{:8.3f}{:8.3f}{:8.3f}{:14.3f}".format(*row))

    distance = 1 - eccentricity * np.cos(angles)
    np.testing.assert_allclose(residual(angles, times, eccentricity), 0, atol=1e-14)
    np.testing.assert_allclose(speeds, 1 / distance)
    np.testing.assert_allclose(accelerations, -eccentricity * np.sin(angles) / distance**3, atol=1e-14)
    steps, equation = (gf.grad_check(f, 1.0, eccentricity) for f in (bisect, solve))
    print(f"\nthe bisection itself: {steps}\n\nwith Implicit: {equation}")
    assert equation and not steps


if __name__ == "__main__":
    main()
