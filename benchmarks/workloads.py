"""The speed suite.

Each workload takes a kit (see kits.py) and returns (function, arguments). `scale` multiplies the work.
"""

from itertools import pairwise

import numpy

WORKLOADS = {}


def workload(group):
    def register(build):
        WORKLOADS[build.__name__] = (group, build)
        return build

    return register


def normal(*shape, seed=0, spread=1.0, dtype="float64"):
    return (spread * numpy.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def layers(sizes, dtype):
    return tuple(
        (normal(m, n, seed=i, spread=m**-0.5, dtype=dtype), numpy.zeros(n, dtype))
        for i, (m, n) in enumerate(pairwise(sizes))
    )


def sgd_step(kit, loss):
    value_and_grad = kit.grad(loss)

    def step(params, x, y):
        value, grads = value_and_grad(params, x, y)
        return value, tuple((w - 0.1 * dw, b - 0.1 * db) for (w, b), (dw, db) in zip(params, grads))

    return step


def logsumexp(np, x, axis):
    top = np.max(x, axis=axis, keepdims=True)
    return top + np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True))


@workload("small")
def scalar(kit, scale=1):
    np = kit.np
    return kit.grad(lambda x: np.exp(-x * x) * np.sqrt(x + 2.0)), (0.7,)


@workload("small")
def rosenbrock(kit, scale=1):
    np = kit.np

    def f(x):
        return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)

    return kit.grad(f), (normal(100 * scale),)


@workload("small")
def xor_step(kit, scale=1):
    np = kit.np

    def loss(params, x, y):
        (w1, b1), (w2, b2) = params
        p = 1.0 / (1.0 + np.exp(-(np.maximum(x @ w1 + b1, 0.0) @ w2 + b2)))
        return -np.mean(y * np.log(p) + (1.0 - y) * np.log(1.0 - p))

    x = numpy.array([[0.1, 0.1], [0.1, 1], [1, 0.1], [1, 1]])
    y = numpy.array([[0.0], [1], [1], [0]])
    return sgd_step(kit, loss), (layers([2, 16 * scale, 1], "float64"), x, y)


@workload("small")
def logistic(kit, scale=1):
    np = kit.np

    def log_density(w, x, y):
        z = x @ w
        return np.sum(y * z - np.log1p(np.exp(z))) - 0.5 * np.sum(w * w)

    y = (normal(1000 * scale, seed=2) > 0).astype("float64")
    return kit.grad(log_density), (normal(25, spread=0.1), normal(1000 * scale, 25, seed=1), y)


@workload("batched")
def oscillator(kit, scale=1):
    np = kit.np

    def f(t):
        return np.exp(-0.3 * t) * np.sin(4.0 * t) + np.log(1.0 + t * t) / np.sqrt(2.0 + t * t)

    return kit.vmap(kit.grad(f)), (normal(200_000 * scale),)


@workload("batched")
def clipped_grads(kit, scale=1):
    np = kit.np

    def loss(params, x, y):
        (w1, b1), (w2, b2) = params
        return np.sum((np.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2)

    def clipped(params, x, y):
        _, ((a, b), (c, d)) = kit.grad(loss)(params, x, y)
        norm = np.sqrt(np.sum(a * a) + np.sum(b * b) + np.sum(c * c) + np.sum(d * d))
        return tuple(g / np.maximum(norm, 1.0) for g in (a, b, c, d))

    def step(params, x, y):
        return tuple(np.mean(g, axis=0) for g in kit.vmap(clipped, (None, 0, 0))(params, x, y))

    x, y = normal(512 * scale, 32, seed=5, dtype="float32"), normal(512 * scale, 1, seed=6, dtype="float32")
    return step, (layers([32, 64, 1], "float32"), x, y)


@workload("batched")
def arm_reach(kit, scale=1):
    np = kit.np

    def miss(angles, target):
        heading = np.cumsum(angles, 0)
        return (np.sum(np.cos(heading)) - target[0]) ** 2 + (np.sum(np.sin(heading)) - target[1]) ** 2

    return kit.vmap(kit.grad(miss)), (normal(20_000 * scale, 7), normal(20_000 * scale, 2, seed=1))


@workload("fused")
def gelu(kit, scale=1):
    np = kit.np

    def f(x):
        return np.mean(0.5 * x * (1.0 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))))

    return kit.grad(f), (normal(1_000_000 * scale, dtype="float32"),)


@workload("fused")
def lse(kit, scale=1):
    np = kit.np
    return kit.grad(lambda x: np.sum(logsumexp(np, x, 0))), (normal(1_280_000 * scale, spread=30),)


@workload("fused")
def norm_softmax(kit, scale=1):
    np = kit.np

    def f(x, gain, target):
        centred = x - np.mean(x, axis=1, keepdims=True)
        z = gain * centred / np.sqrt(np.mean(centred * centred, axis=1, keepdims=True) + 1e-5)
        return -np.mean(target * (z - logsumexp(np, z, 1)))

    x, target = (
        normal(2048 * scale, 256, dtype="float32"),
        abs(normal(2048 * scale, 256, seed=2, dtype="float32")),
    )
    return kit.grad(f), (x, normal(256, seed=1, dtype="float32"), target)


@workload("fused")
def lennard_jones(kit, scale=1):
    np = kit.np

    def energy(x, self_pair):
        d = x[:, None, :] - x[None, :, :]
        inv6 = 1.0 / (np.sum(d * d, axis=2) + self_pair) ** 3
        return 2.0 * np.sum((1.0 - self_pair) * (inv6 * inv6 - inv6))

    planes = round(8 * scale**0.5)  # the work is quadratic in the number of atoms
    lattice = 1.1 * numpy.indices((planes, 8, 8)).reshape(3, -1).T + normal(64 * planes, 3, spread=0.03)
    return kit.grad(energy), (numpy.ascontiguousarray(lattice), numpy.eye(64 * planes))


@workload("matmul")
def gmm(kit, scale=1):
    np = kit.np

    def log_likelihood(params, x):
        alpha, mu, q, lower = params
        centred = x[None, :, :] - mu[:, None, :]
        z = centred * np.exp(q)[:, None, :] + centred @ lower
        inner = (alpha + np.sum(q, axis=1))[:, None] - 0.5 * np.sum(z * z, axis=2)
        return np.sum(logsumexp(np, inner, 0)) - x.shape[0] * np.sum(logsumexp(np, alpha, 0))

    lower = numpy.tril(normal(25, 10, 10, seed=3, spread=0.1), -1)
    params = (normal(25), normal(25, 10, seed=1), normal(25, 10, seed=2, spread=0.1), lower)
    return kit.grad(log_likelihood), (params, normal(1000 * scale, 10, seed=4))


@workload("matmul")
def mlp_step(kit, scale=1):
    np = kit.np

    def loss(params, x, y):
        for w, b in params[:-1]:
            x = np.maximum(x @ w + b, 0.0)
        z = x @ params[-1][0] + params[-1][1]
        return -np.mean(np.sum(y * (z - logsumexp(np, z, 1)), axis=1))

    x, y = (
        normal(128 * scale, 784, seed=7, dtype="float32"),
        numpy.eye(10, dtype="float32")[numpy.arange(128 * scale) % 10],
    )
    return sgd_step(kit, loss), (layers([784, 256, 128, 10], "float32"), x, y)


@workload("matmul")
def attention(kit, scale=1):
    np = kit.np

    def f(weights, x):
        q, k, v = (x @ w for w in weights)
        scores = q @ np.swapaxes(k, 1, 2) / 8.0
        return np.mean((np.exp(scores - logsumexp(np, scores, 2)) @ v) ** 2)

    weights = tuple(normal(64, 64, seed=i, spread=0.125, dtype="float32") for i in range(3))
    return kit.grad(f), (weights, normal(16 * scale, 128, 64, seed=9, dtype="float32"))


@workload("loops")
def pendulum(kit, scale=1):
    np = kit.np

    def cost(torques):
        def step(state, torque):
            angle, speed, total = state
            speed = speed + 0.01 * (torque - 9.81 * np.sin(angle) - 0.1 * speed)
            angle = angle + 0.01 * speed
            return angle, speed, total + (angle - 1.0) ** 2 + 0.01 * torque**2

        zero = 0.0 * torques[0]
        return kit.fold(step, (zero, zero, zero), torques)[2]

    return kit.grad(cost), (normal(5000 * scale),)


@workload("loops")
def rnn(kit, scale=1):
    np = kit.np

    def loss(params, xs):
        w, u, b = params
        return np.sum(kit.fold(lambda h, x: np.tanh(w @ h + u @ x + b), 0.0 * b, xs) ** 2)

    params = (normal(32, 32, spread=0.17), normal(32, 8, seed=1, spread=0.1), normal(32, seed=2, spread=0.1))
    return kit.grad(loss), (params, normal(500 * scale, 8, seed=3))


@workload("loops")
def heat(kit, scale=1):
    np = kit.np

    def misfit(start, rates):
        def step(u, rate):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            inner = u[1:-1, 1:-1]
            return kit.put(
                u, numpy.s_[1:-1, 1:-1], inner + rate * (around - 4.0 * inner) * (1.0 + 0.01 * inner)
            )

        return np.sum(kit.fold(step, start, rates) ** 2)

    return kit.grad(misfit), (normal(64, 64), numpy.full(200 * scale, 0.1))


# The arguments are real, since JAX's gradient for a complex one is the conjugate of ours.


@workload("complex")
def impedance(kit, scale=1):
    np = kit.np

    def misfit(parts, omega, measured):
        s = 1j * omega
        z = parts[0] + s * parts[1] + 1 / (1 / parts[2] + s * parts[3]) + parts[4] / np.sqrt(s)
        return np.sum((np.abs((z - 1) / (z + 1) * np.exp(-s * parts[5])) - measured) ** 2)

    omega = numpy.linspace(0.1, 10, 100_000 * scale)
    return kit.grad(misfit), (numpy.linspace(0.3, 0.8, 6), omega, numpy.cos(omega) ** 2)


@workload("complex")
def hologram(kit, scale=1):
    np = kit.np

    def misfit(phase, target):
        far = np.fft.fft2(np.exp(1j * phase), norm="ortho")
        return np.sum((np.abs(far) - target) ** 2)

    return kit.grad(misfit), (normal(256 * scale, 256), abs(normal(256 * scale, 256, seed=1)))


@workload("complex")
def gate(kit, scale=1):
    np = kit.np

    def infidelity(pulses, drift, drive):
        def step(u, pulse):
            h = -0.01j * (drift + pulse * drive)
            turn = h @ u
            return u + turn + 0.5 * (h @ turn)

        return 1 - np.abs(np.sum(kit.fold(step, drive, pulses) * drift) / 16) ** 2

    drift, drive = (normal(4, 4, seed=k) + 1j * normal(4, 4, seed=k + 2) for k in (1, 2))
    return kit.grad(infidelity), (normal(500 * scale), drift + drift.conj().T, drive + drive.conj().T)
