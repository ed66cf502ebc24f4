"""No outcome depends on whether a loop is kept or unrolled, or on what an untaken branch does."""

import collections
import contextvars
import functools
import math
import threading
import types

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import ErrorCode
from tests.helpers.agreement import Interpreted, assert_agrees, assert_same, program_size, refusal
from tests.helpers.optional import pd, scipy


class Body:
    def __init__(self, mass):
        self.mass = mass

    @functools.cached_property
    def weight(self):
        return 9.8 * self.mass


class Quiet:
    def __enter__(self):
        return self

    def __exit__(self, cls, error, traceback):
        return cls is not None


def pairs_by_identity(x):
    rows = [np.array([v, 1.0]) for v in x]
    return sum(a @ b for a in rows for b in rows if a is not b)


def objects_as_keys(x):
    bodies = [Body(v) for v in x]
    forces = {bodies[0]: 1.0}
    forces[bodies[0]] += bodies[-1].mass
    return sum(forces.values()) * len(forces)


def removed_object(x):
    bodies = []
    for v in x:
        last = Body(v)
        bodies.append(last)
    bodies.remove(last)
    return sum(body.mass for body in bodies) + (last in bodies)


def second_name_for_the_last_item(x):
    rows = []
    for v in x:
        row = np.full(2, v)
        rows.append(row)
    row[0] = -1.0
    return np.array(rows)


def first_item_is_listed_again(x):
    first = Body(x[0])
    bodies = [first]
    for i, v in enumerate(x):
        bodies.append(Body(v) if i % 2 else bodies[-1])
    first.mass += x[-1]
    return sum(body.mass for body in bodies)


def chosen_from_one_object_repeated(x):
    body = Body(x[0])
    bodies = [body for _ in x]
    max(bodies, key=lambda body: body.mass).mass += 1.0
    return body.mass


def list_grows_on_the_first_trip(x):
    weights, total = [1.0] * len(x), 0.0
    for weight in weights:
        if len(weights) == len(x):
            weights.append(3.0)
        total += weight * x[1]
    return total


def mask_is_changed_before_the_loop(x):
    data = np.ma.array([1.0, 2.0, 3.0], mask=[False, False, True])
    data.mask[1] = True
    return sum(v * data.count() for v in x)


def last_item_is_listed_through_a_branch(x):
    bodies = [Body(x[0])]
    for i, v in enumerate(x):
        last = Body(v)
        bodies.append(last if i % 3 else bodies[-1])
    last.mass += 1.0
    return sum(body.mass for body in bodies)


def attribute_of_a_named_tuple(x):
    class Point(collections.namedtuple("Point", "position")):
        weight = 0.5

    point = Point(1.0)
    point.weight = 1.0
    for v in x:
        if v > 5:
            point.weight = v
    return point.weight * x


def library_object_changed_by_each_trip(x):
    matrix = scipy.sparse.csr_array(np.eye(2))
    for _ in x:
        matrix *= 1.5
    return x * matrix.sum()


def context_variable_changed_by_each_trip(x):
    count = contextvars.ContextVar("count", default=0.0)
    for _ in x:
        count.set(count.get() + 1)
    return x * count.get()


def cached_property_read_by_each_trip(x):
    body, total = Body(x[0]), 0.0
    for v in x:
        total += body.weight
        body.mass = v
    return total


def error_of_one_trip_is_handled(x):
    total = 0.0
    for i in range(len(x)):
        try:
            total += x.missing if i == 2 else x[i]
        except AttributeError:
            total += 0.5
    return total


def error_of_the_first_trip_is_swallowed(x):
    total = 0.0
    with Quiet():
        for v in x:
            total += v
            total += [0, 1].index(2)
    return total


def first_trip_asks_for_a_class(x):
    total = 0
    for v in x:
        total = v if isinstance(total, int) else total * 0.5 + v
    return total


def first_trip_has_a_python_bool(x):
    flag, total = True, 0.0
    for v in x:
        total += v * (flag + flag)
        flag = v > 0
    return total


def first_trip_has_an_int_that_no_float_holds(x):
    number, total = 2**53 + 1, 0.0
    for v in x:
        total += v * (number % 2)
        number = number / 2**20
    return total


@pytest.mark.parametrize("trips", [8, 9, 30])
@pytest.mark.parametrize(
    "function",
    [
        *(pairs_by_identity, objects_as_keys, removed_object, second_name_for_the_last_item),
        *(list_grows_on_the_first_trip, mask_is_changed_before_the_loop),
        *(last_item_is_listed_through_a_branch, attribute_of_a_named_tuple),
        *(library_object_changed_by_each_trip, context_variable_changed_by_each_trip),
        *(cached_property_read_by_each_trip, error_of_one_trip_is_handled),
        *(error_of_the_first_trip_is_swallowed, first_trip_asks_for_a_class, first_trip_has_a_python_bool),
        *(
            first_trip_has_an_int_that_no_float_holds,
            first_item_is_listed_again,
            chosen_from_one_object_repeated,
        ),
    ],
)
def test_the_answer_is_the_plain_one_for_any_count(function, trips):
    x = np.linspace(1, 2, trips)
    assert_same(Interpreted(function)(x), function(x))


@pytest.mark.parametrize("trips", [8, 9])
@pytest.mark.parametrize(
    ("term", "error"), [(lambda i: math.log(5 - i), ValueError), (lambda i: 1.0 / (i - 5), ZeroDivisionError)]
)
def test_python_raises_for_floats_that_counters_decide(term, error, trips):
    with pytest.raises(error):
        gf.Jit(lambda x: sum(x[i] * term(i) for i in range(len(x))))(np.ones(trips))


@pytest.mark.parametrize("trips", [3, 12])
def test_a_counter_raises_alike_after_a_traced_break(trips):
    def f(x):
        total, i = 0.0, 0
        for v in x:
            i += 1  # noqa: SIM113 (a carried counter is the point)
            total += 1.0 / (i - 3)
            if v > 1:
                break
        return total

    assert gf.Jit(f)(np.full(trips, 2.0)) == -0.5
    with pytest.raises(ZeroDivisionError):
        gf.Jit(f)(np.zeros(trips))


def test_a_handler_around_a_loop_of_unknown_length_is_refused():
    def f(x):
        total = 0.0
        with Quiet():
            for i in range(3 - int(x[0] > 2)):
                total += x[i]
                total += [0, 1].index(2)
        return total

    refusal(ErrorCode.CONTROL_FLOW, f, np.ones(3))


def test_a_finally_that_would_swallow_an_error_is_refused_when_it_comes():
    def f(x):
        try:
            assert x > 0
        finally:
            return x  # noqa: B012

    assert gf.Jit(f)(1.0) == 1.0
    refusal(ErrorCode.CONTROL_FLOW, f, -1.0)


def test_a_failed_attempt_leaves_no_change_in_a_library_object():
    def f(x):
        started, total = threading.Event(), 0.0
        for _ in range(int(x)):
            total += started.is_set()
            started.set()
        return total

    refusal(ErrorCode.CONTROL_FLOW, f, np.float64(3.0))


def test_the_identity_of_a_chosen_item_is_refused():
    def f(x):
        bodies = [Body(v) for v in x]
        heaviest = max(bodies, key=lambda body: body.mass)
        return sum(body.mass for body in bodies if body is not heaviest)  # here

    refusal(ErrorCode.CONTROL_FLOW, f, np.arange(3.0))


@pytest.mark.parametrize("has", [lambda body: "spin" in dir(body), lambda body: "spin" in vars(body)])
def test_an_attribute_that_one_arm_sets_is_not_seen_on_both(has):
    def f(x):
        body = Body(1.0)
        if x > 0:
            body.spin = 1.0
        return x * has(body)

    refusal(ErrorCode.CONTROL_FLOW, f, np.float64(-1.0))


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: scipy.sparse.lil_array((2, 2)), lambda matrix: matrix.setdiag(1.0)),
        (lambda: pd.DataFrame({"a": [1.0]}), lambda frame: frame.attrs.update(unit="m")),
        (lambda: collections.defaultdict(int), lambda table: setattr(table, "default_factory", list)),
        (lambda: Body(1.0), lambda body: setattr(body, "__class__", Quiet)),
    ],
)
def test_a_change_that_cannot_be_undone_for_an_untaken_branch_is_refused(make, change):
    def f(x):
        made = make()
        if x > 0:
            change(made)
        return x

    refusal(ErrorCode.CONTROL_FLOW, f, np.float64(-1.0))


def test_a_condition_that_is_only_there_for_its_effect():
    def f(x):
        items = [1.0, 2.0]
        x > 0 and items.reverse()
        x > 5 or items.reverse()
        items.reverse() if x > 2 else 0
        return x * items[0]

    assert_agrees(f, *[(np.float64(x),) for x in (-1, 1, 3, 6)])


def test_explain_names_the_decisions_that_restarted_the_trace():
    report = gf.Jit(removed_object).explain(np.ones(12))
    line = removed_object.__code__.co_firstlineno + 2
    assert f"traced again to unroll the loop, or decide the branch, at {__file__}:{line}" in report
    assert "traced again" not in gf.Jit(np.sum).explain(np.ones(12))


def test_a_reader_of_a_growing_slice_is_known_by_identity_and_not_by_spelling():
    def under_other_names(x, total=np.sum, xp=np):
        return sum(total(x[:i]) + xp.dot(x[:i], x[:i]) for i in range(len(x)))

    def impostor(x, np=types.SimpleNamespace(sum=lambda view: view.fill(0.5))):  # noqa: B008
        for i in range(len(x)):
            np.sum(x[:i])
        return x

    assert program_size(under_other_names, np.ones(50)) == program_size(under_other_names, np.ones(500))
    for function in under_other_names, impostor:
        assert_agrees(function, (np.arange(12.0),))


def _counts_ints(x, n):
    return x * sum(isinstance(max(i, 1.5), int) for i in range(n))


def _stores_in_an_inferred_dtype(x, n):
    total = 0.0
    for i in range(n):
        pair = np.array([1 if i % 2 else 0.5, 0])
        pair[1] = 0.75
        total += pair[1] * x
    return total


def _replaces_an_item_by_another_type(x, n):
    ints, floats = [i for i in range(n)], [x * i for i in range(n)]  # noqa: C416
    ints[1], floats[-1] = 5.5, 7
    return ints[0], ints[1], ints[2], floats[-2], floats[-1]


def _replaces_many_items(x, n):
    items = [x * i for i in range(5 * n)]
    for i in iter(range(0, 5 * n, 2)):
        items[i] = i
    return items


def _lists_reordered_attributes(x, n):
    state = types.SimpleNamespace(a=1.0, b=2.0)
    for _ in range(n):
        state = types.SimpleNamespace(b=state.b * x, a=state.a + 1)
    return np.array(list(vars(state).values()))


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize(
    "f",
    [
        _counts_ints,
        _stores_in_an_inferred_dtype,
        _replaces_an_item_by_another_type,
        _replaces_many_items,
        _lists_reordered_attributes,
    ],
)
def test_types_and_orders_that_the_trip_decides(f, n):
    assert_same(gf.Jit(lambda x: f(x, n))(1.5), f(1.5, n))


def test_a_constant_number_that_a_loop_picks_is_still_itself():
    def others(x):
        one = float(len(x)) * 1.5
        items = [one] * len(x)
        return x[0] + sum(item for item in items if item is not one)

    assert_same(gf.Jit(others)(np.ones(12)), others(np.ones(12)))


def test_a_write_to_a_field_that_never_runs_is_not_made():
    def in_no_trip(x):
        table = np.array([(7.5, 1), (2.0, 2)], dtype=[("mass", "f8"), ("kind", "i8")])
        for i in range(len(x)):
            if i > 1:
                continue
            if i == len(x) - 1:
                table["mass"] *= 1.25
        return x[0] * table[0]["mass"]

    def through_a_view(x):
        table = np.array([(7.5, 1), (2.0, 2)], dtype=[("mass", "f8"), ("kind", "i8")])
        if x[0] > 5:
            masses = table["mass"]
            masses *= 1.25
        return x[0] * table["mass"][0]

    assert gf.Jit(in_no_trip)(np.ones(12)) == 7.5
    assert "shares the memory" in str(refusal("UNSUPPORTED_OP", through_a_view, np.ones(12)))


def test_the_first_trip_sees_the_class_of_a_traced_number():
    def weighed(x):
        total, level = 0 * x[0], float(x[0]) > 2
        for v in x:
            total += v * (2 if isinstance(level, float) else 5)
            level = 0.5
        return total

    assert gf.Jit(weighed)(np.ones(12)) == 5 + 11 * 2
