"""Functions of a 3-vector that are smooth at POINT, though they meet a NaN, or zero times infinity, there."""

import numpy as np

import gradfuse as gf
from tests.helpers.optional import special

POINT = np.array([0.7, 1.3, 0.4])
RANDOM = np.random.default_rng(0)
DATA = RANDOM.uniform(0.2, 1.0, (12, 3))
MIX = RANDOM.uniform(0.2, 0.6, (3, 3))
WIDE = RANDOM.uniform(-0.3, 0.3, (3, 16))
PRESENT = np.arange(12) % 5 != 1
GAPPY = np.where(PRESENT[:, None] | [False, True, True], DATA, np.nan)
SERIES = GAPPY[:, 0].copy()
TIMES = np.array([0.0, 1.0, 4.0])
BOUNDS = np.array([np.inf, 1.0, 0.3])

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


# Rows and columns of products

PROGRAMS |= {
    "nansum of a matvec": lambda w: np.nansum((GAPPY @ w) ** 2),
    "nanmean of a vecmat": lambda w: np.nanmean(np.sin(w @ GAPPY.T)),
    "where after dot": lambda w: np.sum(np.where(PRESENT, np.dot(GAPPY, w), 0) ** 2),
    "boolean index": lambda w: np.sum((GAPPY @ w)[PRESENT] ** 3),
    "integer index": lambda w: np.sum(np.exp(GAPPY @ w)[[0, 2, 2, 7]]),
    "slice of rows": lambda w: np.sum((GAPPY @ (MIX * w))[2:6] ** 2),
    "slice of columns": lambda w: np.sum(((MIX * w) @ GAPPY.T)[:, 2:6] ** 2),
    "einsum": lambda w: np.nansum(np.einsum("ij,jk,k->i", GAPPY, MIX * w, w) ** 2),
    "tensordot": lambda w: np.nansum(np.tensordot(GAPPY.reshape(3, 4, 3), w * w, 1)),
    "stack of products": lambda w: np.nansum(np.sin(GAPPY.reshape(3, 4, 3) @ (w[:, None, None] * MIX))),
    "outer product": lambda w: np.nansum(np.outer(SERIES, w) ** 2),
    "quadratic form": lambda w: np.nansum(np.einsum("ij,jk,ik->i", GAPPY - w, MIX, GAPPY - w)),
    "two layers": lambda w: np.nansum(np.tanh(np.tanh(GAPPY @ (w[:, None] * WIDE)) @ (WIDE.T * w))),
    "matrix kernel": lambda w: np.nansum(np.sin(np.tile(GAPPY, 4) @ np.tile(w[:, None] * WIDE, (4, 1)))),
    "row made NaN": lambda w: np.sum((np.sqrt(np.stack([w, -w, 2 * w])) @ (MIX * w))[::2]),
    "row with infinite slope": lambda w: np.sum((np.sqrt(np.stack([w, w - POINT])) @ (MIX * w))[0] ** 2),
    "column made NaN": lambda w: np.sum(((MIX * w) @ np.log(np.stack([w, -w], 1)))[:, 0] ** 2),
    "maximum of minus infinity": lambda w: np.sum(
        np.maximum(np.where(PRESENT[:, None], DATA, -np.inf) @ w, -9) ** 2
    ),
    "max over rows": lambda w: np.max(np.stack([-BOUNDS * w, w]) @ w),
    "clip of infinity": lambda w: np.sum(np.clip(np.stack([BOUNDS + w, w]) @ w, 0, 9) ** 2),
    "convolution": lambda w: np.nansum(np.convolve(SERIES, w, "valid") ** 2),
    "checkpoint": lambda w: np.nansum(gf.Checkpoint(lambda w: np.sin(GAPPY @ w))(w)),
}


@program
def padded_attention(w):
    keys = GAPPY @ (MIX * w)
    weights = np.exp(np.where(PRESENT, (DATA[:4] * w) @ keys.T, -np.inf))
    return np.sum(weights @ np.where(PRESENT[:, None], keys, 0) / np.sum(weights, 1, keepdims=True))


# Branches, and Vmap


def skipping(w, x):
    if np.isnan(x).any():
        return 0.0
    return np.sum(np.tanh(x @ (MIX * w)) @ w) ** 2


def skipping_late(w, x):
    y = np.sin(w @ x)
    if np.isnan(y):
        y = w[0] ** 2
    return y


def settling(w, x):
    y = x @ w
    while y > 0.3:
        y = y * 0.5 * w[0] + 0.01 * np.sqrt(y)
    return y


def shrinking(w, x):
    y = x[0] * w[0]
    for _ in range(10):
        y = np.sin(y) * w[1]
    return y


def falling(w, height):
    total = 0.0
    for _ in range(12):
        if height > 0:
            total += np.sqrt(height) * w[0]
            height -= 0.21 * w[1]
    return total


def over(function, rows):
    return lambda w: gf.Vmap(function, in_axes=(None, 0))(w, rows)


PROGRAMS |= {
    "vmap of a branch": lambda w: np.sum(over(skipping, GAPPY)(w)),
    "vmap of a late branch": lambda w: np.sum(over(skipping_late, GAPPY)(w)),
    "vmap of vmap": lambda w: np.sum(over(lambda w, x: over(skipping, x)(w), GAPPY.reshape(3, 4, 3))(w)),
    "vmap of a while": lambda w: np.nansum(over(settling, GAPPY)(w)),
    "vmap of a for": lambda w: np.nansum(over(shrinking, GAPPY)(w)),
    "vmap of finished loops": lambda w: np.sum(over(falling, DATA[:, 0])(w)),
}


@program
def rows_skipped_by_a_loop(w):
    predictions, total = np.exp(GAPPY @ w), 0.0
    for y in predictions:
        if not np.isnan(y):
            total += y
    return total


# Loops


@program
def tank(w):
    height, speed, total = 1.0, 1.0, 0.0
    while height > 0:
        total += 0.1 * speed * w[0]
        height -= 0.1 * w[1] * speed
        speed = np.sqrt(height)
    return total


@program
def tank_with_break(w):
    height, speed, total = 1.0, 1.0, 0.0
    for _ in range(100):
        total += speed * w[0]
        height -= 0.1 * w[1] * speed
        speed = np.sqrt(height)
        if height < 0:
            break
    return total


@program
def tank_in_an_array(w):
    state = np.array([1.0, 1.0, 0.0])
    while state[0] > 0:
        height = state[0] - 0.1 * w[1] * state[1]
        state = np.array([height, np.sqrt(height), state[2] + state[1] * w[0]])
    return state[2]


@program
def tanks_in_turn(w):
    total = 0.0
    for k in range(9):
        total += tank(w * (1 + 0.01 * k))
    return total


@program
def unused_after_a_counted_loop(w):
    level, total = w[0], 0.0
    for i in range(10):
        total += level * w[2]
        level = np.log(w[1] * (8.5 - i))
    return total


@program
def unused_for_two_trips(w):
    a, b, total = w[0], w[1], 0.0
    for i in range(10):
        total += a * a
        a, b = np.sin(b), np.sqrt(w[2] * (7.5 - i))
    return total


@program
def overwritten_by_later_trips(w):
    last = w[0]
    for i in range(10):
        last = np.sqrt(w[1] * (i - 4.5))
    return last * w[2]


@program
def unused_start(w):
    last = np.sqrt(-w[0])
    for i in range(10):
        last = w[1] * w[2] * i
    return last


@program
def discarded_lane(w):
    state = w * [1, -1, 1]
    for _ in range(10):
        state = np.sqrt(state) * w
    return state[0] + state[2]


@program
def discarded_tail_of_a_history(w):
    history = np.zeros(12)
    history[0] = w[0]
    for t in range(11):
        history[t + 1] = np.sqrt(history[t]) * w[1] - 0.3 * t
    return np.sum(history[:4] ** 2)


@program
def appended_then_dropped(w):
    values = []
    for x in SERIES:
        values.append(np.sin(x * w[0]) * w[1])
    return np.nansum(np.array(values))


@program
def entry_overwritten_in_a_loop(w):
    y = np.sqrt(SERIES * w[0])
    for i in range(12):
        if np.isnan(y[i]):
            y[i] = w[1] * y[i - 1]
    return np.sum(y**2)


@program
def recurrent_network(w):
    h = np.zeros((2, 3))
    for x in np.stack([DATA, GAPPY], 1):
        h = np.tanh(h @ (MIX * w) + x)
    return np.sum(h[0])


@program
def filter_with_gaps(w):
    level, cost = w[0], 0.0
    for x in SERIES:
        error = x - level
        level = np.where(np.isnan(x), level, level + w[2] * error)
        cost = np.where(np.isnan(x), cost, cost + error**2 / w[1])
    return cost


@program
def scan_with_an_unused_carry(w):
    def step(level, x):
        return np.sqrt(x * w[0]) * w[1], level**2

    return np.sum(gf.scan(step, w[2], 8.5 - np.arange(10.0))[1])


@program
def pairs(w):
    p, total = np.arange(10.0) * w[0] + np.arange(10.0) ** 2 * w[1], 0.0
    for i in range(len(p) - 1):
        total += np.sum(w[2] / (p[i + 1 :] - p[i]))
    return total


@program
def distances(w):
    p, total = DATA * w, 0.0
    for i in range(1, len(p)):
        total += np.sum(np.sqrt(np.sum((p[:i] - p[i]) ** 2, axis=1)))
    return total


@program
def pairs_by_a_branch(w):
    p, total = DATA[:10] @ w, 0.0
    for i in range(10):
        for j in range(10):
            term = np.log((p[i] - p[j]) ** 2 + np.abs(i - j))
            if i != j:
                total += term
    return total


@program
def where_in_a_while(w):
    x, total = w * [1, -1, 1], 0.0
    while total < 9:
        total += np.sum(np.where(x > 0, np.sqrt(x), 0))
        x = x * w[1]
    return total


# Zeros and infinities in data

PROGRAMS |= {
    "root of a product": lambda w: np.sum(np.sqrt(w * TIMES)),
    "root of a constant zero": lambda w: np.sqrt(0.0 * w[0]) + w[1] ** 2,
    "root of three factors": lambda w: np.sum(np.sqrt(2 * w[0] * TIMES * w[1] / w[2])),
    "root of a sum of products": lambda w: np.sum(np.sqrt(w[0] * TIMES + w[1] * TIMES**2)),
    "root of a row sum": lambda w: np.sum(np.sqrt(np.sum(np.outer(TIMES, MIX[0]) * w, axis=1) * w[0])),
    "root of a quotient": lambda w: np.sum(np.sqrt(TIMES / w) + np.cbrt(w / BOUNDS)),
    "fractional power": lambda w: np.sum(np.exp(-((TIMES / w[1]) ** w[0]))),
    "integer data": lambda w: np.sum((w * np.arange(3)) ** 0.3),
    "arccos at one": lambda w: np.sum(np.arccos(1 - 0.1 * w * TIMES)),
    "quotient by zero": lambda w: np.sum(np.exp(-w / TIMES) + np.arctan(w / TIMES)),
    "infinite bound": lambda w: np.sum(special.log_ndtr(BOUNDS / w)),
    "shifted infinite bounds": lambda w: np.sum(
        np.log(special.ndtr((BOUNDS - w[0]) / w[1]) - special.ndtr((-BOUNDS[::-1] - w[0]) / w[1]))
    ),
    "density at infinity": lambda w: np.sum(np.exp(-((BOUNDS - w[0]) ** 2) / w[1]) * w[2]),
    "infinite time": lambda w: np.sum(w[0] * np.exp(-w[1] * BOUNDS) + np.tanh(w[2] * BOUNDS)),
    "infinite dose": lambda w: np.sum(1 / (1 + BOUNDS / w[0]) + w[1] / (1 + w[2] * BOUNDS)),
    "expired option": lambda w: np.sum(special.ndtr((np.log(w[1]) + w[2] * TIMES) / (w[0] * np.sqrt(TIMES)))),
    "zero row": lambda w: np.sum(np.sqrt(np.outer(TIMES, MIX[0]) @ w)),
    "zero vector": lambda w: np.sqrt(np.dot(np.zeros(3), w)) + w[0] ** 2,
    "infinite row": lambda w: np.sum(special.expit(np.stack([BOUNDS, TIMES]) @ w)),
    "zero row, two layers": lambda w: np.sum(np.sqrt(np.outer(TIMES, MIX[0]) @ (MIX * w) @ w)),
    "padded with zero": lambda w: np.sum(np.sqrt(np.concatenate([[0.0], w]) * w[0])),
    "rectified": lambda w: np.sum(np.sqrt(np.maximum(w - 1, 0) * w[0])),
    "vmap over times": lambda w: np.sum(over(lambda w, t: np.sqrt(w[0] * t * w[1]), TIMES)(w)),
}


@program
def times_in_a_loop(w):
    total = 0.0
    for i in range(10):
        total += np.sqrt(w[0] * i * w[1])
    return total


@program
def zero_in_one_branch(w):
    total = 0.0
    for t in DATA[:, 0]:
        load = 0.0
        if t > 0.6:
            load = w[0] * t
        total += np.sqrt(load * w[1])
    return total


@program
def filling_from_empty(w):
    height = 0.0
    for _ in range(10):
        height += 0.1 * (w[1] - w[2] * np.sqrt(2 * w[0] * height))
    return height


@program
def history_from_empty(w):
    heights = np.zeros(11)
    for t in range(10):
        heights[t + 1] = heights[t] + 0.1 * (w[1] - np.sqrt(w[0] * heights[t]))
    return np.sum(heights)


@program
def emptied_on_the_way(w):
    stock, total = w[0], 0.0
    for share in np.where(PRESENT, DATA[:, 1], 0)[2:]:
        total += np.sqrt(stock * w[1])
        stock = stock * share
    return total


@program
def dose_response_from_zero(w):
    return np.sum(w[2] / (1 + (w[0] / TIMES) ** w[1]))
