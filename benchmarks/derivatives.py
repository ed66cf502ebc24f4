"""Higher derivatives against JAX, the Tape against autograd, and the memory that Checkpoint saves.

python benchmarks/derivatives.py [higher] [tape] [checkpoint]
"""

import argparse
import os
import re
import statistics
import time
from functools import partial

import numpy
from workloads import normal

import gradfuse as gf

os.environ["GRADFUSE_CACHE"] = "0"


def race(calls, rounds=5):
    """The best time per call of each, taking turns so that a busy machine slows all alike."""

    def seconds(call, repeats):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    repeats = [max(3, int(0.05 / seconds(call, 3))) for call in calls]
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for k, call in enumerate(calls):
            time.sleep(0.05)  # lets the other tool's spinning threads go to sleep
            best[k] = min(best[k], seconds(call, repeats[k]))
    return best


def compare(peer, cases):
    """Check and time each (name, our call, the peer's call), and print the speed-ups."""
    ratios = []
    for name, ours, theirs in cases:
        expected = numpy.asarray(theirs())
        numpy.testing.assert_allclose(ours(), expected, 1e-8, 1e-10 * abs(expected).max(), err_msg=name)
        own, other = race([ours, theirs])
        ratios.append(other / own)
        print(f"{name:32} gradfuse {own * 1e6:9.1f} us | {peer} {other * 1e6:9.1f} us | {ratios[-1]:5.2f}x")
    print(f"geometric mean against {peer}: {statistics.geometric_mean(ratios):.2f}x\n")


def rosenbrock(np, x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def logistic(np, w, x, y):
    z = x @ w
    return np.sum(np.log1p(np.exp(z)) - y * z)


def decay_residuals(np, p, t):
    return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3]) + p[4] * t + p[5]


def arm_tip(np, angles):
    heading = np.cumsum(angles)
    return np.stack([np.sum(np.cos(heading)), np.sum(np.sin(heading))])


def network(np, w, x):
    for _ in range(3):
        x = np.tanh(x @ w)
    return np.mean(x * x)


def pendulum(np, torques):
    angle = speed = total = 0.0
    for k in range(len(torques)):
        speed = speed + 0.01 * (torques[k] - 9.81 * np.sin(angle))
        angle = angle + 0.01 * speed
        total = total + (angle - 1.0) ** 2
    return total


REGRESSION = normal(25, spread=0.1), normal(1000, 25, seed=1), 1.0 * (normal(1000, seed=2) > 0)


def higher():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def case(name, ours, theirs, *args):
        ours, theirs, loaded = gf.Jit(ours), jax.jit(theirs), list(map(jax.numpy.asarray, args))
        return name, lambda: ours(*args), lambda: theirs(*loaded).block_until_ready()

    def product(name, f, x, *rest):
        def ours(x, v, *rest):
            return gf.Jvp(gf.Grad(lambda x: f(numpy, x, *rest)))((x,), (v,)).tangent.grads

        def theirs(x, v, *rest):
            return jax.jvp(jax.grad(lambda x: f(jax.numpy, x, *rest)), (x,), (v,))[1]

        return case(f"H v, {name}", ours, theirs, x, normal(*x.shape, seed=9), *rest)

    def matrix(name, ours, theirs, f, *args):
        return case(name, ours(lambda *a: f(numpy, *a)), theirs(lambda *a: f(jax.numpy, *a)), *args)

    times = numpy.linspace(0, 5, 5000)
    cases = [
        product("Rosenbrock 1,000", rosenbrock, normal(1000)),
        product("Rosenbrock 100,000", rosenbrock, normal(100_000)),
        product("logistic", logistic, *REGRESSION),
        product("network", network, normal(64, 64, spread=0.1), normal(128, 64, seed=1)),
        matrix("Jacobian 5,000 x 6", gf.Jacobian, jax.jacfwd, decay_residuals, abs(normal(6)), times),
        matrix("Jacobian 2 x 50", gf.Jacobian, jax.jacrev, arm_tip, normal(50)),
        matrix("Hessian, Rosenbrock 100", gf.Hessian, jax.hessian, rosenbrock, normal(100)),
        matrix("Hessian, logistic", gf.Hessian, jax.hessian, logistic, *REGRESSION),
    ]
    compare("JAX", cases)


def tape():
    import autograd
    import autograd.numpy

    def case(name, f, x, *rest):
        def ours():
            recording = gf.Tape()
            variable = recording.var(x)
            recording.backward(f(numpy, variable, *rest))
            return recording.grad(variable)

        return f"Tape, {name}", ours, lambda: autograd.grad(lambda x: f(autograd.numpy, x, *rest))(x)

    cases = [
        case("scalar loop", pendulum, normal(200)),
        case("Rosenbrock 100", rosenbrock, normal(100)),
        case("logistic", logistic, *REGRESSION),
        case("network", network, normal(64, 64, spread=0.1), normal(128, 64, seed=1)),
    ]
    compare("autograd", cases)


def checkpoint(size=1000, stretches=100, steps=100):
    def stretch(u, rate):
        for _ in range(steps):
            u = u + rate * numpy.sin(u - numpy.mean(u))
        return u

    def rollout(advance):
        def loss(rate, u):
            for _ in range(stretches):
                u = advance(u, rate)
            return numpy.sum(u * u)

        return gf.Grad(loss)

    slopes = []
    for name, advance in ("plain", stretch), ("Checkpoint", gf.Checkpoint(stretch)):
        gradient, args = gf.Jit(rollout(advance)), (1e-4, normal(size))
        sizes = re.search(r"temporaries: ([\d,]+) bytes, and ([\d,]+)", gradient.explain(*args)).groups()
        held = sum(int(size.replace(",", "")) for size in sizes)
        slopes.append(gradient(*args).grads)
        (seconds,) = race([partial(gradient, *args)], rounds=1)
        print(f"rollout, {name:12} {held / 2**20:7.1f} MiB of temporaries | {seconds * 1e3:6.1f} ms")
    numpy.testing.assert_allclose(*slopes)


PARTS = {"higher": higher, "tape": tape, "checkpoint": checkpoint}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
