"""Corners of Python in which a tracer could be wrong without a word."""

import bisect
import collections.abc
import functools
import heapq
import math
import re

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import assert_agrees, refusal

VECTORS = [(x,) for x in np.random.default_rng(0).normal(size=(5, 12))]
EXACT, REFUSED = [], []


@EXACT.append
def list_grows_under_its_loop(x):
    items = list(x)
    s = 0
    for v in items:
        s += v
        if len(items) < 15:
            items.append(v * 2)
    return s


@EXACT.append
def key_is_called_once_per_item(x):
    n = [0]

    def t(v):
        n[0] += 1
        return v * v

    max(x, key=t)
    return n[0]


@EXACT.append
def dict_at_traced_key(x):
    d = {0: 1.0, 1: 2.0}
    return d[int(x[0] > 0)]


@EXACT.append
def dict_get_at_traced_key(x):
    return {True: 1.0}.get(x[0] > 0, 3.0)


@EXACT.append
def count_in_list(x):
    return [v > 0 for v in x].count(True)


@EXACT.append
def match_on_flags(x):
    match bool(x[0] > 0), bool(x[1] > 0):
        case True, True:
            return 1.0
        case True, False:
            return 2.0
        case _:
            return 3.0


@EXACT.append
def nested_unpacking(x):
    (a, *m), k = [v * 2 for v in x], 1
    return a, len(m), k


@EXACT.append
def unpacking_beside_a_name(x):
    items = a, *m = [v * 2 for v in x]
    return len(items), a, len(m)


@EXACT.append
def heap_of_a_long_list(x):
    items = [i * 1.0 for i in range(12)]
    heapq.heappop(items)
    return len(items)


@EXACT.append
def late_walrus(x):
    if x[0] > 0 and (y := x[1]) > 0:
        return y
    return 0.0


@EXACT.append
def filtered_list(x):
    items = []
    for v in x:
        if v > 0:
            items.append(v)
    return (
        sum(items),
        len(items),
        max(items),
        items[0],
        items[-1],
        np.mean(items),
        np.array(items).sum(),
        sum(v * v for v in items),
        1.0 if items else 2.0,
    )


@EXACT.append
def appends_in_two_arms_until_a_break(x):
    items = [x[0]]
    for _i, v in enumerate(x):
        if v > 1:
            items.append(v)
        elif v < 0:
            items.append(-v)
        if v < -1.2:
            break
    return (
        sum(items),
        len(items),
        items[-1],
        items[1],
        sum([2 * v for v in items]),
        sum(items[i] * i for i in range(len(items))),
    )


@EXACT.append
def every_third_trip(x):
    a, b = [], []
    for i, v in enumerate(x):
        if i % 3 == 1:
            a.append(x * v)
            b.append(i)
    return np.array(a).sum(0)[:4] + b


@EXACT.append
def filtered_pairs(x):
    items = []
    for i, v in enumerate(x):
        if v > 0:
            items.append((i, v))
    return sum(i * v for i, v in items)


@EXACT.append
def one_array_appended_often(x):
    items = []
    y = x[:2].copy()
    for i in range(12):
        y += 1
        if i % 2:
            items.append(y)
    return np.array(items)


@EXACT.append
def write_after_last_append(x):
    items = []
    y = x[:2].copy()
    for i in range(12):
        y = y + 1
        if i % 2:
            items.append(y)
    y[0] = 9
    return np.array(items)


@EXACT.append
def break_in_filtered_list(x):
    items = [v for v in x if v > 0]
    s = 0.0
    for v in items:
        if v > 1:
            break
        s += v
    else:
        s = -s
    return s + np.std(items)


@EXACT.append
def filtered_to_nothing(x):
    items = [v for v in x if v > 5]
    return sum(items, 0.0), np.sum(items), max(items, default=3.0), 1.0 if not items else items[0]


@EXACT.append
def one_or_two_appends(x):
    items = []
    for i in range(12):
        if i < 5:
            items.append(x[i])
        else:
            items.append(2 * x[i])
            items.append(x[i])
    return np.array(items)


@EXACT.append
def optional_append_reads_the_last(x):
    items = [0.0]
    for i in range(12):
        if i % 3 == 0:
            items.append(x[i] + items[-1])
    return np.array(items)


@EXACT.append
def array_of_filtered_list(x):
    items = [v for v in x if v > 0]
    a = np.array(items)
    a *= 2
    return a.sum() + sum(items)


@EXACT.append
def shifted_slices_of_changing_length(x):
    total = 0.0
    for i in range(10):
        x[2 : i + 2] += 0.5 * x[:i] - x[1 : i + 1]
        total += x[3:i].sum() + x[: i + 5].sum() + x[: i - 3].sum() + x[4 : i + 1].sum()
    return total


@EXACT.append
def out_to_a_slice_of_changing_length(x):
    y = np.zeros(12)
    for i in range(12):
        np.exp(x[:i], y[:i])
    return y


@EXACT.append
def folds_of_a_map(x):
    def running(v):
        state[0] = max(state[0] + v, 0.0)
        return state[0]

    state = [0.0]
    return sum(map(running, x)), max(map(abs, x)), list(map(float, x)), sum(map(min, x, -x)), state


@EXACT.append
def stable_sorts(x):
    order = list(range(12))
    order.sort(key=lambda k: round(x[k]), reverse=True)
    return np.array(order), np.array(sorted(x, key=round)), bisect.bisect_left([-1, 0, 1], round(x[0]))


@EXACT.append
def out_to_what_was_rebound(x):
    y = np.array(x[0])
    for _ in range(9):
        y = np.roll(y, 1)
    np.multiply(y, y, out=y)
    return y + 2


@EXACT.append
def helper_named_like_a_message(x):
    def error(weights):
        return sum(weights.get(f"w{i}", 0.0) for i in range(12))

    return error({"w3": x[0]})


@EXACT.append
def duck_typing(x):
    number = float(x[0])
    missing = [getattr(number, "shape", None) is None, getattr(x, "path", None) is None]
    return missing, [isinstance(v, collections.abc.Iterable) for v in (x, x[0], number)]


@EXACT.append
def broad_handler_around_numpy(x):
    try:
        return np.log(abs(x[0])) / x[1] + float(x[2]) / 2
    except Exception:
        return 0.0


@REFUSED.append
def broad_handler_for_math(x):
    try:
        return math.log(x[0])
    except Exception:  # here
        return 0.0


@REFUSED.append
def broad_handler_for_a_division(x):
    try:
        return 1 / float(x[0])
    except Exception:  # here
        return 0.0


@REFUSED.append
def second_name_for_scalar_or_array(x):
    y = np.array(x[0]) if x[1] > 0 else x[2]
    z = y
    y += 1
    return z


@REFUSED.append
def write_through_scalar_or_array(x):
    a = np.array(x[0])
    y = a if x[1] > 0 else 2.0
    y += 1
    return a


@REFUSED.append
def handler_for_acos(x):
    try:
        return math.acos(x[0] * 3)
    except ValueError:
        return 2.0


@REFUSED.append
def handler_for_errstate(x):
    try:
        with np.errstate(all="raise"):
            return np.sqrt(x).sum()
    except FloatingPointError:
        return 2.0


@REFUSED.append
def length_while_filtering(x):
    items = []
    for i in range(12):
        if x[i] > 0:
            items.append(x[i] + len(items))
    return sum(items)


@REFUSED.append
def copy_of_filtered_list(x):
    items = [v for v in x if v > 0]
    return len(items + items), len(list(items)), len(items[:])


@pytest.mark.parametrize("function", EXACT)
def test_agrees(function):
    assert_agrees(function, *VECTORS)


@pytest.mark.parametrize("function", REFUSED)
def test_refused(function):
    refusal("CONTROL_FLOW", function, *VECTORS[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: str(x[0] > 0) == "True",
        lambda x: len({f"{x[0]:.0f}", f"{x[1]:.0f}"}),
        lambda x: {"1": 2.0}.get("%.0f" % x[0], 0.0),  # noqa: UP031
        lambda x: len("x=" + repr(x[0])),
        lambda x: float(f"{x[0]:.2f}"),
        lambda x: format(x[0]).startswith("-"),
        lambda x: f"{x[0]:.0f}" in "0123",
        lambda x: "0123".find(f"{x[0]:.0f}"),
        lambda x: re.match("-", f"{x[0]}") is None,
    ],
)
def test_text_of_a_traced_value_is_not_looked_into(function):
    assert "text of a traced value" in str(refusal("UNSUPPORTED_OP", function, *VECTORS[0]))


def test_text_of_a_traced_value_can_be_kept_and_shown(capsys):
    def check(x):
        message = f"got {x:.1f} ".strip() + "!"
        print(message, "-" * len(message))
        if x < 0:
            raise ValueError(message)
        return x

    with pytest.raises(ValueError, match=r"got -2\.5!"):
        gf.Jit(check)(-2.5)
    assert capsys.readouterr().out.startswith("got <traced")


def test_a_method_that_only_plain_numbers_have():
    assert_agrees(lambda n: n.bit_length(), (5,), (300,), traces=2)
    assert "is_integer" in str(refusal("UNSUPPORTED_OP", lambda x: x[0].is_integer(), *VECTORS[0]))


def test_errors_of_lookups():
    x = VECTORS[0][0]
    with pytest.raises(KeyError):
        gf.Jit(lambda x: {0: 1.0}[int(x[0] > 0)])(x)
    with pytest.raises(IndexError):
        gf.Jit(lambda x: [v for v in x if v > 0][11])(x)
    with pytest.raises(ValueError, match="NaN"):
        gf.Jit(lambda x: sorted(x)[0])(x * np.nan)


def test_a_bool_that_may_be_pythons_on_some_path_is_not_tested_by_identity():
    def f(x):
        converged = False
        if x[0] > 0:
            converged = x[1] > 0
        return 1.0 if converged is False else 2.0  # here

    refusal("CONTROL_FLOW", f, np.ones(2))
    assert_agrees(lambda flag: 1.0 if flag is False else 2.0, (np.False_,), (False,), (True,), traces=2)


def test_an_inner_vmap_may_read_but_not_change_the_enclosing_functions_objects():
    def counting(x):
        seen = []

        def example(v):
            seen.append(1)
            return v * len(seen)  # here

        return gf.Vmap(example)(x)

    class Lazy:
        two = functools.cached_property(lambda self: 2.0)

    def reading(x):
        terms, lazy = [], Lazy()
        for k in range(20):
            terms.append(x[0] * k)
        return gf.Vmap(lambda v: v * terms.count(0.0) + sum(terms[::3]) + terms.copy()[2] * lazy.two)(x)

    refusal("SIDE_EFFECT", counting, np.ones(3))
    assert_agrees(reading, (np.ones(3),))
