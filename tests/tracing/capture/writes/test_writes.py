"""Writes to objects from outside the call, beside the plain function. See Note [Writes]."""

import contextlib
import sys
import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.transformed import Transformed as Interpreted
from tests.helpers.agreement import refusal
from tests.helpers.worlds import assert_same_world, outcome

POINTS = np.random.default_rng(0).normal(size=(5, 3))
Pair = namedtuple("Pair", "first second")
CASES = {}


class Box:
    def __init__(self, **held):
        vars(self).update(held)


class Slotted:
    __slots__ = ("calls", "last")


@dataclass
class Fit:
    calls: int = 0
    scale: float = 1.0
    history: list = field(default_factory=list)


def case(traces=1, **held):
    """A function of a vector and a box that holds what these make, with the most traces it may take."""

    def register(function):
        def box():
            return Box(**{name: x() if callable(x) else x for name, x in held.items()})

        CASES[function.__name__] = function, box, traces
        return function

    return register


def ones():
    return np.ones(3)


@case(calls=0, total=0.0, flag=False)
def numbers(x, s):
    s.calls += 1
    s.total = float(s.total + x[0])
    s.flag = bool(x[1] > 0)
    s.new, s.z = x[2], complex(x[0], 1)
    return np.sum(x * x) * s.calls


@case(2, best=np.inf, best_x=None)
def best_so_far(x, s):
    loss = np.sum(x**2)
    if loss < s.best:
        s.best = loss
        s.best_x = x.copy()
    return loss


@case(history=list, steps=0)
def appends_in_loops_and_branches(x, s):
    total = 0.0
    for i in range(30):
        total = total + np.sin(x[0] * i)
        s.steps += 1
        if total > 0:
            s.history.append((i, total))
    while total < 3:
        total = total + 1 + x[1] ** 2
        s.history += [total]
    return total + len(s.history)


@case(2, history=list)
def reads_the_last_item(x, s):
    loss = np.sum(x**2)
    if len(s.history) > 0:
        loss = loss + 0.5 * s.history[-1]
    s.history.append(loss)
    return loss + s.history[-1]


@case(2, history=list)
def stops_when_it_settles(x, s):
    y = x[0]
    for _ in range(100):
        y = np.cos(y)
        if s.history and abs(s.history[-1] - y) < 1e-2:
            break
        s.history.append(y)
    return y


@case(4, history=list)
def reads_a_tail(x, s):
    s.history.append(x[0])
    return np.mean(s.history[-3:])


@case(recent=lambda: deque(maxlen=2), seen=set)
def other_containers(x, s):
    s.recent.append(x[0])
    s.seen.add(int(x[1] * 10))
    return x[0] * len(s.recent)


@case(2, cache=dict, counts=Counter, logs=lambda: defaultdict(list), n=0)
def dicts(x, s):
    s.n += 1
    s.cache[s.n] = x[0]
    s.counts["calls"] += 1
    s.logs["loss"].append(x[1])
    return x[0] * s.counts["calls"]


@case(2, table=lambda: {"old": 1})
def dict_methods(x, s):
    s.table["n"] = s.table.get("n", 0) + 1
    s.table.setdefault("first", x[0])
    s.table.update(last=x[1])
    s.table.pop("old", None)
    s.table["gone"] = 1
    del s.table["gone"]
    return x[0] * s.table["first"] + ("n" in s.table)


@case(params=lambda: {"w": ones(), "b": 0.5})
def updates_a_dict_of_parameters(x, s):
    def loss(p):
        return np.sum((p["w"] * x + p["b"]) ** 2)

    value, grads = gf.Grad(loss)(s.params)
    for key in s.params:
        s.params[key] -= 0.01 * grads[key]
    return value


@case(layers=lambda: [(ones(), ones()), (ones(), ones())])
def updates_arrays_in_a_list(x, s):
    y = x
    for w, b in s.layers:
        y = np.tanh(w * y + b)
        w -= 0.1 * y
    return np.sum(y * np.concatenate(s.layers[0])[:3])


@case(stack=lambda: [3.0, 1.0, 2.0])
def rearranges_a_list(x, s):
    s.stack[0] += float(x[0])
    s.stack.insert(1, s.stack.pop())
    s.stack.sort()
    return x[1] * s.stack[0]


@case(w=ones)
def updates_in_place(x, s):
    before = s.w[0]
    s.w -= 0.1 * x
    s.w[[0, 2]] *= 2
    return np.sum(s.w * x) * before


@case(w=ones)
def rebinds_and_updates(x, s):
    s.w *= 0.5
    s.w = s.w + x
    s.w[0] = 1.0
    return np.sum(s.w**2)


@case(table=lambda: np.arange(40.0))
def patches_and_restores(x, s):
    total = 0.0
    for i in range(40):
        old = s.table[i]
        s.table[i] = old + x[0]
        total = total + np.sum(s.table**2) + x[int(x[1] > 0) * i // 20]
        s.table[i] = old
    return total


@case(w=ones)
def one_array_by_two_names(x, s):
    s.a = s.b = y = 2 * x
    s.view, s.pair = y[1:], Pair(y, [y.reshape(3, 1), s.w])
    y[1] = 5.0
    s.same_view = s.view
    return np.sum(s.b * x)


@case()
def stores_its_argument(x, s):
    s.x, s.head = x, x[:2]
    return np.sum(s.x**2)


@case(previous=ones)
def reads_what_the_last_call_stored(x, s):
    change = x - s.previous
    s.older, s.previous = s.previous, 2 * x
    return np.sum(change * s.previous)


@case(path=list)
def keeps_iterates(x, s):
    y = x + 0
    for _ in range(20):
        y = 0.9 * y
        s.path.append(y)
    s.last = y
    for _ in range(20):
        s.path.append(x)
        x = x * 0.5
    return np.sum(y)


@case(path=list)
def appends_one_array_again_and_again(x, s):
    y = x.copy()
    for _ in range(20):
        y *= 0.9
        s.path.append(y)
    return np.sum(y)


@case()
def stores_what_it_built(x, s):
    s.losses, s.info = [], {"x": x * 1, "name": "fit"}
    later = [np.sin(x[0] * i) for i in range(50)]
    for i in range(30):
        s.losses.append(x[0] * i)
    s.later, s.fit = later, Fit(1, x[0])
    s.fit.calls += 1
    s.info["box"] = Box(y=x[1])
    return s.losses[-1] + s.fit.scale


@case(calls=0, history=list, w=ones)
def raises_in_mid_call(x, s):
    s.calls += 1
    for i in range(20):
        s.w[0] += 1
        s.calls += 1
        s.history.append(x[i // 10 * int(x[0] * 10)])
    if x[1] > 0:
        raise ValueError("too large")
    s.calls += 100
    return x[0]


@case(calls=0)
def always_raises(x, s):
    s.calls += 1
    raise KeyError("no")


@case(calls=0, last=None)
def inner_transforms(x, s):
    def inner(y):
        s.calls += 1
        s.last = y * y
        return np.sum(s.last)

    for _ in range(12):
        x = x - 0.1 * gf.Grad(inner)(x).grads
    return gf.Jit(inner)(x) + np.sum(s.last) * s.calls


@case(calls=0)
def in_a_try(x, s):
    try:
        s.last = x[0]
    except ValueError:
        return 0.0
    finally:
        s.done = True
    return x[0]


@case(2, old=1)
def deletes(x, s):
    if hasattr(s, "old"):
        del s.old
    setattr(s, "new", x[0])  # noqa: B010
    return x[0]


def _slotted():
    made = Slotted()
    made.calls = 0
    return made


@case(slotted=_slotted, cls=lambda: type("Counted", (), {"count": 0, "__module__": __name__}), fit=Fit)
def other_owners(x, s):
    s.slotted.calls += 1
    s.slotted.last = x[0]
    s.cls.count += 2
    s.fit.calls += 1
    s.fit.history.append(x[1])
    return x[0] * s.slotted.calls * s.cls.count * s.fit.calls


@pytest.mark.parametrize("transform", [Interpreted, gf.Jit], ids=["interpreted", "native"])
@pytest.mark.parametrize("name", CASES)
def test_state_and_results_are_the_plain_functions(name, transform):
    function, box, traces = CASES[name]
    ours, theirs, transformed = box(), box(), transform(function)
    for point in POINTS:
        x, y = point.copy(), point.copy()
        assert_same_world((outcome(transformed, x, ours), ours, x), (outcome(function, y, theirs), theirs, y))
    assert transformed.cache_info().misses <= traces


def slopes(function, make, history):
    """By central differences, each from the state that these earlier points leave."""

    def value(x):
        box = make()
        for point in history:
            outcome(function, point.copy(), box)
        return function(x, box)

    return [(value(POINTS[2] + h) - value(POINTS[2] - h)) / 2e-6 for h in 1e-6 * np.eye(3)]


def along_the_first_axis(f):
    return lambda x, s: gf.Jvp(f)((x, s), (np.array([1.0, 0, 0]), None)).tangent


DERIVATIVES = {
    "grad": lambda f: lambda x, s: gf.Grad(f)(x, s).grads,
    "jvp": along_the_first_axis,
    "vjp": lambda f: lambda x, s: gf.Vjp(f)(x, s)[1](1.0)[0],
    "jacobian": gf.Jacobian,
    "checkpoint": lambda f: lambda x, s: gf.Grad(gf.Checkpoint(f))(x, s).grads,
}
SMOOTH = [name for name in CASES if "raises" not in name]
SAMPLE = [
    "numbers",
    "updates_in_place",
    "one_array_by_two_names",
    "reads_the_last_item",
    "stores_its_argument",
]


@pytest.mark.parametrize(
    ("name", "how"),
    [(x, "grad") for x in SMOOTH] + [(x, how) for x in SAMPLE for how in list(DERIVATIVES)[1:]],
)
def test_a_derivative_writes_once_and_flows_through_what_is_stored(name, how):
    function, box, _ = CASES[name]
    ours, theirs, derivative = box(), box(), DERIVATIVES[how](function)
    derivative = (gf.Jit if name in SAMPLE else Interpreted)(derivative)
    for point in POINTS[:3]:
        x, y = point.copy(), point.copy()
        found, _ = derivative(x, ours), function(y, theirs)
        assert_same_world((ours, x), (theirs, y))
    expected = slopes(function, box, POINTS[:2])
    np.testing.assert_allclose(found, expected[0] if how == "jvp" else expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_tracing_leaves_no_mark(name):
    function, box, _ = CASES[name]
    Interpreted(function).ir(POINTS[0].copy(), ours := box())
    assert_same_world(ours, box())


@pytest.mark.parametrize("name", ["numbers", "dicts", "updates_in_place", "best_so_far"])
def test_vmap_refuses_a_write(name):
    function, box, _ = CASES[name]
    error = refusal("SIDE_EFFECT", function, POINTS, ours := box(), transform=gf.Vmap)
    assert "return" in error.hint
    assert_same_world(ours, box())


SCRIPT = """
import numpy as np
calls, log, last = 0, [], None

def count():
    total = 0.0
    def add(x):
        nonlocal total
        total += float(x)
        return total
    return add

add = count()

def f(x):
    global calls, last, fresh
    for _ in range(20):
        calls += 1
    last, fresh = (x * 2, calls), [calls for calls in range(2)]
    log.append(calls)
    return add(x[0]) * helper()

def helper():
    return calls + fresh[1]
"""


@pytest.mark.parametrize("transform", [gf.NoGrad, gf.Jit])
def test_globals_and_closure_variables(transform, tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    ours, theirs = ModuleType("script"), ModuleType("script")
    for module in (ours, theirs):
        exec(compile(SCRIPT, str(path), "exec"), vars(module))
    f = transform(ours.f)
    for x in POINTS:
        assert_same_world((f(x), ours, ours.add), (theirs.f(x), theirs, theirs.add))
    assert f.cache_info().misses == 1


@pytest.mark.parametrize("transform", [gf.Jit, gf.Grad, lambda f: gf.Jit(gf.Grad(f))])
def test_containers_among_the_arguments(transform):
    def step(x, history, state, fit):
        history.append(np.sum(x))
        state["n"] += 1
        state["logs"][0].append(len(history))
        fit.calls += 1
        fit.history.append(x[0])
        return np.sum(x) * fit.scale * state["n"]

    ours, theirs = (([], {"n": 0, "logs": [[]]}, Fit()) for _ in range(2))
    f = transform(step)
    for x in POINTS:
        assert_same_world((np.ravel(gf.tree.leaves(f(x, *ours))[0])[0], ours), (step(x, *theirs), theirs))
    assert f.cache_info().misses == 1
    f(POINTS[0], other := [], *ours[1:])
    assert other == [np.sum(POINTS[0])] and len(ours[0]) == len(POINTS)


@pytest.mark.parametrize("transform", [gf.Jit, lambda f: gf.Jit(gf.Grad(f))])
def test_a_stored_tree_of_arguments_is_the_callers(transform, entry):
    box = Box()

    def keep(params):
        box.params, box.w = params, params["w"][0]
        return np.sum(params["w"][0])

    f = transform(keep)
    for _ in range(3):
        f(params := {"w": [ones()]})
        assert box.params is params and box.w is params["w"][0]
    assert f.cache_info().misses == 1


@pytest.mark.parametrize("transform", [gf.Jit, lambda f: gf.Jit(gf.Jit(f)), gf.NoGrad])
def test_a_stored_array_that_is_returned_is_one_array(transform):
    box = Box()

    def forward(x):
        box.out = y = np.tanh(x)
        return y, y

    f = transform(forward)
    for x in POINTS:
        first, second = f(x)
        assert first is box.out and not np.shares_memory(first, second)


def test_an_argument_that_is_the_written_list_sees_the_write():
    log = [1.0]

    def f(x, items):
        log.append(x)
        return len(items)

    compiled = gf.Jit(f)
    assert [compiled(1.0, [1.0]), compiled(1.0, [1.0, 2.0, 3.0]), compiled(1.0, log)] == [1, 3, 4]


def test_an_array_by_two_routes_is_one_until_they_part(entry):
    w = ones()
    model, optimiser = Box(w=w), Box(params=[w])

    def step(x):
        for p in optimiser.params:
            p -= x
        return np.sum(model.w)

    f = gf.Jit(step)
    assert [f(1.0), f(1.0)] == [0, -3]
    model.w = ones()
    assert f(1.0) == 3
    assert w.tolist() == [-2] * 3


def test_an_argument_that_overlaps_a_written_array_is_refused(entry):
    w = np.ones(6)

    def f(x):
        w[0] += 1  # here
        return x[0]

    compiled = gf.Jit(f)
    compiled(ones())
    refusal("SIDE_EFFECT", f, w[:3], transform=lambda _: compiled)
    assert w[0] == 2


def in_doubt(x, s):
    s.y = x if x[0] > 0 else 2 * x  # here


def changed_through_a_join(x, s):
    y = s.w if x[0] > 0 else 2 * x
    y[0] = 1.0  # here


def skips_a_restore(x, s):
    s.w[0] += 1
    try:  # here
        return x[int(x[0])]
    finally:
        s.w[0] -= 1


@contextlib.contextmanager
def nested(s):
    s.n += 1
    try:
        yield
    finally:
        s.n -= 1


def skips_an_exit(x, s):
    with nested(s):  # here
        return x[int(x[0])]


def stores_a_closure(x, s):
    s.f = lambda: x  # here


def stores_text(x, s):
    s.text = f"{x[0]:.2f}"  # here


def is_read_by_a_library(x, s):
    s.n += 1  # here
    return x * len(repr(vars(s)))


@pytest.mark.parametrize(
    "function",
    [
        in_doubt,
        changed_through_a_join,
        skips_a_restore,
        skips_an_exit,
        stores_a_closure,
        stores_text,
        is_read_by_a_library,
    ],
)
def test_what_cannot_be_exact_is_refused(function):
    refusal("SIDE_EFFECT", function, POINTS[0], box := Box(w=ones(), n=0))
    assert_same_world(box, Box(w=ones(), n=0))


def test_a_differentiated_tree_cannot_be_changed():
    def f(params):
        params["w"] = 2 * params["w"]  # here
        return params["w"]

    refusal("SIDE_EFFECT", f, {"w": 1.0}, transform=gf.Grad)


def test_a_hot_loop_calls_python_once_for_a_counter_and_once_for_an_array(native):
    calls, box = [], Box(steps=0, table=np.zeros((30, 30)))

    def f(x):
        for i in range(1000):
            box.steps += 1
            x = x * 0.99 + POINTS[0, i % 3]
        for i in range(30):
            for j in range(30):
                box.table[i, j] = x * j
        return x

    compiled = gf.Jit(f)
    compiled(1.0)
    sys.setprofile(lambda frame, event, _: calls.append(event == "call" and frame.f_code.co_name == "act"))
    try:
        y = compiled(1.0)
    finally:
        sys.setprofile(None)
    assert box.steps == 2000 and box.table[29, 2] == 2 * y and len(calls) < 200 and sum(calls) == 1


def test_threads_lose_no_append():
    log = []

    def f(x):
        y = x + 1
        log.append((y, y))
        return x

    def work():
        for _ in range(100):
            compiled(ones())

    compiled = gf.Jit(f)
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({id(a) for a, b in log if a is b}) == 400
