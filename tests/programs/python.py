"""One small program for each form of Python that is captured. Each takes a vector of 12 floats."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator

import numpy as np

import gradfuse as gf

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def chains_of_conditions(x):
    if x[0] > 0 and not x[1] > 0:
        y = x * 2
    elif -0.5 < x[2] <= 0.5 or x[3] > 1:
        y = x + 1
    else:
        return -x
    return y if x[4] > 0 else y**2


@program
def values_of_and_and_or(x):
    return (x[0] > 0 and x[1] > 0), max(x[2], 0.0) or 5.0, float(x[3]) and 2.0


@program
def break_continue_and_else(x):
    total, found = 0.0, -1
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 1.3:
            found = i
            break
        total += x[i]
    else:
        total = -total
    return total, found


@program
def return_from_nested_loops(x):
    for i in range(12):
        for j in range(i + 1, 12):
            if x[i] * x[j] > 1.0:
                return i, j
    return -1, -1


@program
def newton_in_an_endless_loop(x):
    target, root = abs(x[0]) + 1, 1.0
    while True:
        step = (root * root - target) / (2 * root)
        root -= step
        if abs(step) < 1e-14:
            return root


@program
def walrus_in_a_while(x):
    count = 0
    while (size := np.abs(x).max()) > 0.01:
        x = x / 2
        count += 1
    return size, count


@program
def first_assigned_in_a_while(x):
    size = 1 + x[0] ** 2
    while size > 0.1:
        half = size / 2
        size = half
    return half


@program
def traced_range(x):
    count = int(np.sum(x > 0))
    return sum(x[i] for i in range(count)), sum(i for i in range(count, 0, -2))


@program
def iterators(x):
    total = 0.0
    for k, (a, b) in enumerate(zip(x, reversed(x)), 1):
        total += k * a * b
    grid = x.reshape(3, 4)
    for i, j in np.ndindex(grid.shape):
        total += grid[i, j] * (i - j)
    for i, j in itertools.product(range(3), range(4)):
        total += grid[i, j] * j
    for k in itertools.count(1):
        if total**2 < 2.0**k:
            break
    return total, k


@program
def accumulator_that_becomes_an_array(x):
    total, last = 0, None
    for row in np.outer(x, x):
        total = total + (row if last is None else row - last)
        last = row
    return total


@program
def windows(x):
    out = np.empty(9)
    for i in range(9):
        out[i] = x[i : i + 4].mean()
    return out


@program
def ragged_windows(x):
    return sum(x[i : i + 5].max() for i in range(12)) + sum(x[:i].sum() for i in range(12))


@program
def ragged_slices_as_views(x):
    for i in range(12):
        head = x[:i]
        head += x[-1 - i :].mean() * len(head)


@program
def elimination(x):
    a, y = np.outer(x, x) + np.eye(len(x)), np.zeros(len(x))
    for k in range(len(x)):
        for i in range(k + 1, len(x)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
        a[k + 1 :, k] = 0
    for i in reversed(range(len(x))):
        y[i] = (1 - a[i, i + 1 :] @ y[i + 1 :]) / a[i, i]
    return y


@program
def appended_lists(x):
    path, pairs, rows = [x[:2]], [], []
    for t in range(12):
        path.append(0.5 * path[-1] + x[t])
        pairs.append((x[t], t * 2.0))
        rows.append([x[t] * x[j] for j in range(10)])
    return np.array(path), np.array(pairs), np.array(rows), len(path), path[3], pairs[-2], sum(rows[4])


@program
def appended_list_in_other_uses(x):
    items = [v * v for v in x]
    first, *rest = items
    return first, rest[::-1], [0.0, *items][5], np.concatenate([np.ones(2), items]), max(items), items + items


@program
def appended_array_that_changes_later(x):
    state, seen = x[:2].copy(), []
    for v in x:
        state += v
        seen.append(state)
    return np.array(seen)


@program
def list_read_while_it_grows(x):
    values = [x[0]]
    for i in range(1, 12):
        values.append(values[i // 2] + x[i] + len(values))
    return np.array(values)


@program
def lists_as_arrays(x):
    values, chain, signs = [0] * 12, [x[0]], []
    for i in range(1, 12):
        values[i] = 0.5 * values[i - 1] + x[i]
        chain.append(chain[i - 1] * 0.5 + len(chain))
        if x[i] > 0:
            signs.append(1.0)
        else:
            signs.append(x[i])
    before = list(values)
    values[np.argmax(x)] += 1
    return np.array(values), np.array(before), np.array(chain), np.array(signs)


@program
def tables_of_positions(x):
    total = sum(x[i] * x[j] for i, j in itertools.combinations(range(12), 2))
    for i, weight in [(k * 5 % 12, k / 2) for k in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10)]:
        total += weight * x[i]
    return total + sum(isinstance(v, int) for v in [1, 2.5] * 6)


@program
def ints_beyond_64_bits(x):
    total, factorial = 0.0, 1
    for k in range(1, 30):
        factorial *= k
        total += x[0] ** k / factorial
    return total


@program
def closures_made_in_a_loop(x):
    scalers = []
    for i in range(12):
        scalers.append(lambda v, by=x[i]: v * by)
    return scalers[3](x)


@program
def counter_used_as_a_shape(x):
    size = 0
    for v in x:
        x = x + 0.01 * v
        size += 1
    return np.ones(size) * x


@program
def double_buffering(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(21):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
    return old


@program
def writes_through_views_and_helpers(x):
    def clear(part):
        part.fill(0)

    grid = np.eye(4)
    column = grid[:, 1]
    for i in range(12):
        column += x[i]
        if x[i] > 1:
            clear(grid.T[1, :2])
        grid.reshape(-1)[i] *= 2
    x[::2] = grid[0, 1]
    return grid


@program
def bubble_sort(x):
    for i in range(len(x)):
        for j in range(len(x) - 1 - i):
            if x[j] > x[j + 1]:
                x[j], x[j + 1] = x[j + 1], x[j]


class Particle:
    drag = 0.1

    def __init__(self, v):
        self.__v = v

    @property
    def speed(self):
        return self.__v if self.__v > 0 else -self.__v

    def push(self, force):
        if force > 0:
            self.__v += force * (1 - self.drag)

    def __add__(self, other):
        return type(self)(max(self.speed, other.speed))


class Heavy(Particle):
    def push(self, force):
        super().push(force / 2)


@program
def objects(x):
    light, heavy = Particle(x[0]), Heavy(-1.0)
    for force in x:
        light.push(force)
        heavy.push(force)
    return (light + heavy).speed, heavy.speed


@dataclasses.dataclass
class State:
    position: np.ndarray
    energy: float = 0.0

    def __post_init__(self):
        if self.energy < 0:
            self.energy = 0.0


Pair = collections.namedtuple("Pair", "low high")


@program
def trees_as_carries(x):
    state, pair, table = State(x[:2]), Pair(0.0, 0.0), {"sum": 0.0}
    for v in x:
        state = State(state.position + v, state.energy + v)
        pair = Pair(min(pair.low, v), max(pair.high, v))
        table = {name: value + v for name, value in table.items()}
    return state, pair, table, dataclasses.replace(state, energy=1.0)


@program
def ring_buffer(x):
    recent, total = collections.deque([0.0] * 3, maxlen=3), 0.0
    for v in x:
        recent.append(v)
        total += recent[0] * recent[-1]
    return total


scale = 100.0


@program
def closure_that_hides_a_global(x):
    scale = 1.0

    def grow(by):
        nonlocal scale
        if by > 0:
            scale *= 1 + by

    for v in x:
        grow(v)
    return scale


@program
def builtins(x):
    v, k = float(x[0]), int(x[1] * 10)
    numbers = abs(v), round(v), round(v, 2), pow(v, 2), divmod(k, 3), divmod(v, 0.3), bool(k), k in (1, -1, 3)
    return numbers, any(x > 1.5), all(e > -1 for e in x), min(x), max(x, key=abs), min(v, 0.2, x[2])


@program
def comprehensions_with_traced_filters(x):
    positive = sum([v for v in x if v > 0]), sum((v for v in x if v > 0), 1.0)
    return positive, max(v for v in x if v < 0), min((v for v in x if v > 1.4), default=9.0)


@program
def functional_tools(x):
    def pieces():
        yield from x[:2]
        yield x[2] if x[2] > 0 else 0.0

    mapped = list(map(lambda v: v if v > 0 else math.exp(v), pieces()))  # noqa: C417
    return mapped, functools.reduce(operator.add, x), functools.partial(max, 0.0)(x[0])


COSTS, ROWS = [3.0, 1.0, 2.0], np.arange(6.0).reshape(3, 2)


@program
def constants_at_traced_positions(x):
    k = np.argmax(x[:3])
    return COSTS[k], ROWS[k], ROWS.dot(x[:2]), np.sum([x[0], x[1]]), np.full(2, x[0])


@np.errstate(all="ignore")
def quiet_log(v):
    return np.log(v) if v > 0 else v


@program
def with_and_try(x):
    with np.errstate(all="ignore"):
        if x[0] > 0:
            return quiet_log(x[1])
    try:
        weight = {"a": 1.0}["b"]
    except KeyError:
        weight = 2.0
    try:
        if x[1] > 0:
            return x[2]
    except KeyError:
        pass
    else:
        weight = 3.0 * weight
    finally:
        x[0] = 0
    return weight * x[3]


@program
def copies(x):
    original = {"w": np.ones(2), "x": x[:2]}
    twin = copy.deepcopy(original)
    twin["w"][0] = x[0]
    twin["x"] += 1
    return original, twin


@program
def formatted_keys(x):
    table = {f"w{i}": x[i] for i in range(12)}
    return sum(table[f"w{i}"] * i for i in range(12)) + sum(f"w{2 * i}" in table for i in range(12))


@program
def match_on_constants(x):
    match ("scale", 2):
        case ("scale", factor) if factor > 1:
            if x[0] > 0:
                return x * factor
    return x


@program
def loops_inside_other_transforms(x):
    def clipped(v):
        while abs(v) > 0.3:
            v = v * 0.5
        return v

    return gf.Vmap(gf.Grad(clipped))(x).value


@program
def explicit_control_flow(x):
    y = gf.cond(x[0] > 0, lambda v: v * 2, np.sin, x)
    count, size = gf.while_loop(lambda s: s[1] > 0.1, lambda s: (s[0] + 1, s[1] / 2), (0, abs(x[1]) + 1))
    return y, count, size, gf.scan(lambda c, v: (c + v["a"], (c * v["b"], y)), 0.0, {"a": x, "b": -x})
