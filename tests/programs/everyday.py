"""Programs as people write them, each with a maker of its arguments."""

import bisect
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

PROGRAMS = []


def program(make_args):
    return lambda f: PROGRAMS.append(pytest.param(f, make_args, id=f.__name__))


@program(lambda r: (r.normal(size=(4, 4)), r.dirichlet(np.ones(5), 4), r.integers(0, 5, 300)))
def hmm_forward(logits, emit, obs):
    A = np.exp(logits)
    A /= A.sum(axis=1, keepdims=True)
    alpha, ll = None, 0.0
    for t, o in enumerate(obs):
        if t == 0:  # noqa: SIM108
            alpha = emit[:, o] / len(A)
        else:
            alpha = (alpha @ A) * emit[:, o]
        c = alpha.sum()
        alpha /= c
        ll += math.log(c)
    return -ll


@program(lambda r: (r.normal(size=60), r.normal(size=70)))
def dtw(a, b, window=15):
    n, m = len(a), len(b)
    D = np.full((n + 1, m + 1), float("inf"))
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - window), min(m, i + window) + 1):
            D[i][j] = (a[i - 1] - b[j - 1]) ** 2 + min(D[i - 1][j], D[i][j - 1], D[i - 1][j - 1])
    return math.sqrt(D[n, m])


@program(lambda r: (np.array([100.0, 0.25, 0.05]), 105.0, 200))
def american_put(p, strike, steps):
    S, sigma, rate = p
    dt = 1.0 / steps
    u = math.exp(sigma * math.sqrt(dt))
    d = 1 / u
    q = (math.exp(rate * dt) - d) / (u - d)
    values = [max(strike - S * u**j * d ** (steps - j), 0) for j in range(steps + 1)]
    for i in reversed(range(steps)):
        for j in range(i + 1):
            hold = math.exp(-rate * dt) * (q * values[j + 1] + (1 - q) * values[j])
            values[j] = max(hold, strike - S * u**j * d ** (i - j))
    return values[0]


@program(lambda r: (np.array([100.0, 0.25]),))
def shrinking_tree(p, n=150):
    u = np.exp(p[1] / np.sqrt(n))
    prices = p[0] * u ** np.arange(-n, n + 1, 2)
    v = np.maximum(103 - prices, 0)
    for i in range(n, 0, -1):
        prices[:i] = prices[:i] * u
        v[:i] = 0.9998 * 0.5 * (v[1 : i + 1] + v[:i])
        v[:i] = np.maximum(v[:i], 103 - prices[:i])
    return v[0]


def rk4(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    k4 = f(t + h, y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@program(lambda r: (np.array([30.0, 0.7, 0.01]),))
def projectile(p):
    def rhs(t, s):
        _x, _y, vx, vy = s
        speed = math.hypot(vx, vy)
        return np.array([vx, vy, -p[2] * speed * vx, -9.81 - p[2] * speed * vy])

    t, history = 0.0, [np.array([0, 0, p[0] * math.cos(p[1]), p[0] * math.sin(p[1])])]
    for _ in range(2000):
        history.append(rk4(rhs, t, history[-1], 0.01))
        t += 0.01
        if history[-1][1] < 0:
            break
    a, b = history[-2], history[-1]
    return a[0] + (b[0] - a[0]) * a[1] / (a[1] - b[1])


@program(lambda r: (np.array([30.0, 0.7]),))
def apex_from_history(p):
    y, v, heights = 0.0, p[0], []
    for _ in range(1000):
        v -= (9.81 + 0.01 * p[1] * v * abs(v)) * 0.01
        y += v * 0.01
        if y < 0:
            break
        heights.append(y)
    return max(heights) + np.mean(heights)


@program(lambda r: (np.array([1.1, 0.4, 0.1, 0.4]), r.normal(size=(50, 2))))
def lotka_volterra(p, data):
    def f(t, y):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    y, saved = np.array([10.0, 5.0]), []
    for step in range(1000):
        y = rk4(f, 0.0, y, 0.01)
        if step % 20 == 0:
            saved.append(y.copy())
    return np.mean((np.array(saved) - data) ** 2)


@program(lambda r: (np.array([0.3, 1.0]), r.uniform(0, 6, 100)))
def kepler(p, anomalies):
    def solve(M, e):
        E = M if e < 0.8 else math.pi
        for _ in range(50):
            if abs(step := (E - e * math.sin(E) - M) / (1 - e * math.cos(E))) < 1e-13:
                return E
            E -= step
        raise RuntimeError(f"no convergence for M={M:.3f}")

    return sum(p[1] * (1 - p[0] * math.cos(solve(M, p[0]))) for M in anomalies)


@program(lambda r: (r.normal(size=(20, 20)), r.normal(size=20)))
def gauss_pivot(A, b):
    A, b, n = A.copy(), b.copy(), len(b)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            m = A[i, k] / A[k, k]
            A[i, k:] -= m * A[k, k:]
            b[i] -= m * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - A[i, i + 1 :] @ x[i + 1 :]) / A[i, i]
    return np.log(x @ x)


def thomas(a, b, c, d):
    a, b, c, d = map(np.array, (a, b, c, d))
    for i in range(1, len(d)):
        w = a[i - 1] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = b
    x[-1] = d[-1] / b[-1]
    for i in range(len(d) - 2, -1, -1):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


@program(lambda r: (r.normal(size=30), np.linspace(0, 1, 30), r.uniform(0, 1, 200)))
def cubic_spline(y, knots, queries):
    h = np.diff(knots)
    M = np.zeros(len(y))
    M[1:-1] = thomas(h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1], 6 * np.diff(np.diff(y) / h))
    total = 0
    for q in queries:
        i = min(max(bisect.bisect_right(knots, q) - 1, 0), len(h) - 1)
        a, b = (knots[i + 1] - q) / h[i], (q - knots[i]) / h[i]
        total += (a * y[i] + b * y[i + 1] + ((a**3 - a) * M[i] + (b**3 - b) * M[i + 1]) * h[i] ** 2 / 6) ** 2
    return total


class Ball:
    def __init__(self, x, v, mass):
        self.pos, self.vel, self.mass = np.array(x), np.array(v), mass

    @property
    def energy(self):
        return 0.5 * self.mass * self.vel.dot(self.vel)

    def move(self, dt):
        self.pos += dt * self.vel
        for axis in (0, 1):
            if not 0 < self.pos[axis] < 4:
                self.vel[axis] *= -1


@program(lambda r: (r.normal(size=(4, 2)), np.array([[1.0, 1], [3, 1], [1, 3], [3, 3]])))
def collisions(v, x):
    balls = [Ball(a, b, 1 + k) for k, (a, b) in enumerate(zip(x, v))]
    for _ in range(200):
        for i, a in enumerate(balls):
            a.move(0.01)
            for b in balls[i + 1 :]:
                d = a.pos - b.pos
                if (dist := np.linalg.norm(d)) < 0.8 and (closing := (a.vel - b.vel) @ d / dist) < 0:
                    push = 1.9 * closing / (a.mass + b.mass) * d / dist
                    a.vel -= b.mass * push
                    b.vel += a.mass * push
    return sum(b.energy + b.pos[0] for b in balls)


@program(lambda r: ((0.3, 0.1, 0.2), r.normal(size=400) + 10))
def holt_winters(p, y, period=12):
    alpha, beta, gamma = p
    level, trend = y[:period].mean(), 0
    season = [y[i] - level for i in range(period)]
    errors = []
    for t in range(period, len(y)):
        errors.append(y[t] - (level + trend + season[t - period]))
        last, level = level, alpha * (y[t] - season[-period]) + (1 - alpha) * (level + trend)
        trend = beta * (level - last) + (1 - beta) * trend
        season.append(gamma * (y[t] - level) + (1 - gamma) * season[-period])
    return sum(e * e for e in errors) / len(errors)


@program(lambda r: ({"beta": 0.4, "gamma": 0.1}, r.uniform(0, 100, 300)))
def sir(p, cases):
    state = {"S": 990, "I": 10, "R": 0}
    log = {name: [] for name in state}
    lockdown = False
    for _day in range(len(cases)):
        lockdown = state["I"] > 100 or (lockdown and state["I"] > 20)
        new = p["beta"] * (0.2 if lockdown else 1) * state["S"] * state["I"] / sum(state.values())
        change = {"S": -new, "I": new - p["gamma"] * state["I"], "R": p["gamma"] * state["I"]}
        for name, d in change.items():
            state[name] += d
            log[name].append(state[name])
    return np.mean((np.asarray(log["I"]) - cases) ** 2) + max(log["I"])


@program(lambda r: (r.normal(size=80),))
def insertion_sort(x):
    a = list(x)
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return sum((2 * i - len(a)) * v for i, v in enumerate(a))


@program(lambda r: (r.normal(size=41),))
def sorted_median(x):
    ranked = sorted(abs(v) for v in x)
    return ranked[len(ranked) // 2] + sum(sorted(x, reverse=True)[:5])


@program(lambda r: (np.array([0.5, 0.3]), r.normal(size=300), r.integers(0, 3, 300)))
def match_regimes(p, xs, kinds):
    total = 0.0
    with np.errstate(all="ignore"):
        for x, kind in zip(xs, kinds):
            match kind:
                case 0:
                    total += p[0] * x
                case 1 | 2 if x > 0:
                    total *= 1 - 0.1 * p[1]
                case _:
                    continue
    return total


@program(lambda r: (r.uniform(1, 2, (15, 15)),))
def dijkstra(W):
    n = len(W)
    dist, done = [math.inf] * n, [False] * n
    dist[0] = 0
    for _ in range(n):
        u = min((i for i in range(n) if not done[i]), key=lambda i: dist[i])
        done[u] = True
        for v in range(n):
            if not done[v] and dist[u] + W[u, v] ** 4 < dist[v]:
                dist[v] = dist[u] + W[u, v] ** 4
    return sum(dist)


@program(lambda r: (r.normal(size=(3, 2)), r.normal(size=(100, 2))))
def kmeans(centres, X):
    for _ in range(10):
        sums, counts = np.zeros_like(centres), [0] * len(centres)
        for x in X:
            distances = [np.sum((x - c) ** 2) for c in centres]
            k = distances.index(min(distances))
            sums[k] += x
            counts[k] += 1
        centres = np.array([(20 * c + s) / (20 + n) for c, s, n in zip(centres, sums, counts)])
    return (centres**2).sum()


@dataclass
class Tank:
    level: float = 0.0
    spilled: float = 0.0


@program(lambda r: (np.array([0.1, 8.0]), r.exponential(1, 500)))
def reservoir(p, rain):
    tank, spills = Tank(), []
    for r in rain:
        try:
            tank = replace(tank, level=tank.level * (1 - p[0]) + r)
        finally:
            if tank.level > p[1]:
                spills.append(tank.level - p[1])
                tank.level = p[1]
    return sum(spills) + len(spills) * p[0] + tank.level
