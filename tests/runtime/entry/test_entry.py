"""Calls of a Jit: the native entry accepts only what fits, and agrees with the call path in Python."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import inspect
import pickle
import sys
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.base.forms import Binding, Contents, Interface, Members, Missing, Static
from gradfuse.base.types import DTYPES
from gradfuse.runtime import layout
from gradfuse.runtime.entry import plan, vectorcall
from gradfuse.runtime.executable import Executable
from tests.helpers import kernels

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass(frozen=True)
class Frozen:
    weight: object
    name: str = "layer"


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: object


@dataclasses.dataclass
class Open:
    weight: object


class Box:
    def __init__(self, item, tag):
        self.item, self.tag = item, tag


gf.tree.register(Box, lambda box: ([box.item], box.tag), lambda tag, items: Box(items[0], tag))


def with_extra(x, **attributes):
    vars(x).update(attributes)
    return x


def described(x):
    """Equal only for values of the same structure, types and bits."""
    if isinstance(x, np.ndarray):
        return "array", x.dtype.kind, x.itemsize, x.shape, repr(x.tolist())
    if isinstance(x, tuple | list):
        return type(x), [described(item) for item in x]
    if isinstance(x, dict):
        return type(x), described(list(x.items()))
    if isinstance(x, Frozen | Open | Box):
        return type(x), described(vars(x))
    return type(x), repr(x)


def python_frames(function, *args, **kwargs):
    """How many Python functions a call runs."""
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return events.count("call")


SCALARS = [1.5, -0.0, float("nan"), 7, -(2**63), 2**63 - 1, True, False, np.False_]
SCALARS += [dtype.type(93) for dtype in sorted(DTYPES, key=str)]
ARRAYS = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in sorted(DTYPES, key=str)]
ARRAYS += [np.array(2.0), np.ones(6), np.ones((3, 2)), np.ones((2, 3, 1)), np.ones((0, 3)), np.ones((0, 2))]
STATICS = [None, "a", "b", b"a", Colour.RED, Colour.BLUE, np.float64, len]
TREES = [(), [], {}, (1.0,), [1.0], (1.0, 2.0), (1.0, 2), [1.0, 2.0], Pair(1.0, 2.0), gf.GradResult(1.0, 2.0)]
TREES += [{"a": 1.0, "b": 2.0}, {"b": 1.0, "a": 2.0}, {"a": 1.0}, {1: 1.0}, {True: 1.0}, {1.0: 1.0}]
TREES += [Frozen(np.ones(2)), Frozen(np.ones(2), "other"), Slotted(1.0), Slotted("a"), Open(1.0)]
TREES += [with_extra(Open(1.0), bias=2.0), with_extra(Open(1.0), gain=2.0), [{"w": (np.ones(2), None)}]]
TREES += [object.__new__(Open), with_extra(object.__new__(Open), bias=1.0)]
VALUES = [*SCALARS, *ARRAYS, *STATICS, *TREES, Box(1.0, "a"), Box(1.0, "b"), Box(2, "a")]
VALUES += [Box(1.0, tag) for tag in (1, 1.0, True, ("a", 1), ("a", 1.0))]


@pytest.mark.parametrize("order", [1, -1])
def test_every_value_finds_its_own_specialisation_and_comes_back_the_same(entry, order):
    identity = gf.Jit(lambda x: x)
    for _ in range(2):
        for x in VALUES[::order]:
            assert described(identity(x)) == described(x)
    hits, misses, size = identity.cache_info()
    assert (hits + misses, size) == (2 * len(VALUES), misses)
    assert vectorcall.native_hits(identity) == (hits if layout.holds() else 0)


def test_a_hit_runs_no_python(native):
    step = gf.Jit(gf.Grad(lambda p, x, mode, rate: rate * np.sum(p["w"].weight * x)))
    args = {"w": Frozen(np.ones(3))}, np.arange(6.0)[::2], "train"
    assert python_frames(step, *args, rate=0.5) > 0
    assert python_frames(step, *args, rate=2.0) == 0
    assert described(step(*args, rate=2.0)) == described(
        gf.GradResult(np.float64(12), {"w": Frozen(np.array([0.0, 4.0, 8.0]), None)})
    )


def test_results_behave_as_objects_that_python_made(entry):
    f = gf.Jit(lambda x: (Pair(x, 2), (x, "a"), [x], np.float32(2) * x))
    for _ in range(2):
        pair, plain, items, scalar = f(1.5)
        assert {Pair(1.5, 2): 1}[pair] and {(1.5, "a"): 1}[plain] and {3.0: 1}[scalar]
        items.extend(range(100))
        assert items[:2] == [1.5, 0]
    assert f(1.0)[0].left == 1.0 and pair.left == 1.5


def test_results_are_fresh(entry):
    f, x = gf.Jit(lambda x: (x, x)), np.ones(3)
    arrays = [x, *f(x), *f(x), *f(x)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert all(array.flags.writeable for array in arrays)


def test_arrays_of_any_layout_share_one_specialisation(entry, tmp_path):
    values = np.arange(6).reshape(2, 3)
    mapped = np.memmap(tmp_path / "data", np.int64, "w+", shape=(2, 3))
    unaligned = np.frombuffer(bytearray(49), np.int64, offset=1).reshape(2, 3)
    mapped[:] = unaligned[:] = values
    layouts = [values, mapped, unaligned, np.asfortranarray(values), values[::-1, ::-1], values.astype(">i8")]
    layouts += [values.astype(np.longlong), np.broadcast_to(values[0], (2, 3))]
    f = gf.Jit(lambda x: 2 * x)
    for x in layouts:
        assert type(f(x)) is np.ndarray and np.array_equal(f(x), 2 * x)
        assert python_frames(f, x) == 0 or not layout.holds()
    assert f.cache_info().misses == 1


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_what_only_resembles_an_accepted_argument_is_refused(entry):
    f, x = gf.Jit(lambda x: x + x), np.ones((2, 2))
    f(x), f(1)
    for lookalike in (
        np.ma.array(x),
        np.matrix(x),
        x.astype(np.float16),
        x.astype(object),
    ):
        with pytest.raises(gf.TransformError, match="UNSUPPORTED_TYPE"):
            f(lookalike)
    np.testing.assert_array_equal(f(spans := x.view("m8[s]")), spans + spans, strict=True)
    for huge in (2**63, -(2**63) - 1, 10**100):
        with pytest.raises(OverflowError):
            f(huge)


def test_keywords_are_matched_by_name(entry):
    f = gf.Jit(lambda a, bb=10.0, cc=100.0: a - 2 * bb + cc)
    for _ in range(2):
        assert (f(1.0), f(1.0, 2.0), f(1.0, bb=2.0), f(1.0, cc=2.0)) == (81.0, 97.0, 97.0, -17.0)
        assert f(cc=1.0, a=2.0) == -17.0 and f(bb=1.0, a=2.0) == f(**{"".join("bb"): 1.0, "a": 2.0}) == 100.0
        with pytest.raises(TypeError):
            f(1.0, dd=2.0)


def test_a_number_that_tracing_needs_selects_by_value(entry):
    f = gf.Jit(lambda x, n: x.reshape(n, -1))
    for n in (1000, 500, int("1000"), int("500")):
        assert f(np.ones(2000), n).shape == (n, 2000 // n)
    assert f.cache_info() == (2, 2, 2)


def test_a_class_registered_later_is_taken_apart(entry):
    class Late(Box):
        pass

    f, late = gf.Jit(lambda x: x), Late(2.0, "a")
    assert f(late) is f(late) is late
    gf.tree.register(Late, lambda x: ([x.item], x.tag), lambda tag, items: Late(items[0], tag))
    assert f(late) is not late and f(late).item == 2.0


@pytest.mark.parametrize("cls", [np.intc, np.int32, np.long, np.longlong, np.int64, np.ulonglong, np.uintc])
def test_integer_classes_with_equal_dtypes_work_and_stay_the_same_between_calls(cls, entry):
    f = gf.Jit(lambda x: cls(x))
    assert [(type(y), y) for y in (f(2.5), f(3.5))] == [(cls, 2), (cls, 3)]


def add_into(target, other):
    target += other


def test_writes_reach_the_caller_in_any_layout(entry):
    f = gf.Jit(add_into)
    whole = np.zeros((4, 3))
    for target in (whole[:2], whole[2:], whole[::-2], np.zeros((3, 2)).T, np.zeros((2, 3), ">f8")):
        expected = target + np.arange(3.0)
        f(target, np.arange(3.0))
        assert np.array_equal(target, expected)
    assert python_frames(f, whole[:2], whole[2]) == 0 or not layout.holds()


def test_a_written_argument_must_be_writable_and_overlap_nothing(entry):
    f, whole = gf.Jit(add_into), np.arange(8.0)
    f(np.zeros(3), np.ones(3))
    for other in (whole[2:5], whole[0:3], whole[4:7], whole[6:3:-1], whole[::2][:3]):
        with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
            f(whole[2:5], other)
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(whole[:3], 3), np.ones(3))
    assert whole.tolist() == list(range(8))
    f(whole[0:6:2], whole[1:7:2])
    assert whole.tolist() == [1, 1, 5, 3, 9, 5, 6, 7]


def test_a_write_through_a_reshape_is_not_repeated_for_another_layout(entry):
    @gf.Jit
    def clear_first(x):
        x.reshape(-1)[0] = 0.0

    clear_first(np.ones((2, 2)))
    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        clear_first(np.ones((2, 2)).T)


@vectorcall.with_call_slot
class Guarded:
    """Gives whether the native entry found that the guard holds."""

    def __init__(self, guard):
        interface = Interface((), (), Static(True), guards=(guard,))
        executable = Executable(kernels.kernel(lambda *_: None, [], []))
        vectorcall.install(
            self, plan.entry_address(), (plan.write_plan(interface, executable, None, np.inf),)
        )

    def __call__(self):
        return False


def holders():
    """For each kind of place: its owner, its key, whether it is an item, and how to set and delete it."""
    for owner in ({}, collections.OrderedDict()):
        yield owner, "x", True, owner.__setitem__, owner.__delitem__
    places = [(types.ModuleType("m"), "x"), (Box(0, 0), "x"), (types.CellType(), "cell_contents")]
    for owner, key in places:
        yield owner, key, False, functools.partial(setattr, owner), functools.partial(delattr, owner)


@pytest.mark.parametrize(
    ("value", "equal", "different"),
    [
        (len, len, abs),
        (0.0, float("0"), -0.0),
        (1000, int("1000"), 1000.0),
        (1, 1, True),
        ("ab", "".join("ab"), "ac"),
        (np.float32(2), np.float32(2), np.float32(3)),
        (ARRAYS[0], ARRAYS[0], ARRAYS[0].copy()),
    ],
)
def test_binding_guards(native, value, equal, different):
    for owner, key, item, assign, delete in holders():
        absent = Guarded(Binding(owner, key, item, Static(Missing.MISSING)))
        assert absent()
        assign(key, value)
        holds = Guarded(Binding(owner, key, item, Static(value)))
        assert holds() and not absent()
        assign(key, different)
        assert not holds()
        assign(key, equal)
        assert holds()
        delete(key)
        assert not holds()


def test_an_interrupt_during_a_guard_is_not_swallowed(native):
    class Slow:
        @property
        def value(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Guarded(Binding(Slow(), "value", False, Static(1)))()


@pytest.mark.parametrize("dtype", ["f8", ">f8", "c16"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_contents_guards(native, dtype, order):
    array = np.zeros((2, 3), dtype, order)
    holds = Guarded(Contents(array, array.copy()))
    assert holds()
    array[1, 2] = -0.0
    assert not holds()
    array[1, 2] = 0.0
    assert holds()
    array.resize((3, 2), refcheck=False)
    assert not holds()


def test_contents_guards_notice_the_same_values_under_another_dtype(native):
    array = np.zeros(3)
    holds = Guarded(Contents(array, array.copy()))
    array.__setstate__((1, (3,), np.dtype("i8"), False, bytes(24)))
    assert not holds()


@pytest.mark.parametrize("container", [[1, "a"], {1: "a"}, collections.OrderedDict({1: "a"}), {1}])
def test_members_guards(native, container):
    holds = Guarded(Members(container, (Static(1), Static("a"))[: 1 if type(container) is set else 2]))
    assert holds()
    container.clear()
    assert not holds()
    container.extend([1, "b"]) if type(container) is list else container.update({2: "a"})
    assert not holds()


OFFSET = 1.0


def test_captured_state_is_checked_on_every_call(entry, monkeypatch):
    table, settings, factors = np.ones(3), Box(2.0, "a"), [1.0]

    @gf.Jit
    def f(x):
        return np.sum(table * x) * settings.item * sum(factors) + OFFSET

    changes = [lambda: None, lambda: table.fill(4.0), lambda: setattr(settings, "item", 3.0)]
    changes += [lambda: factors.append(0.5), lambda: monkeypatch.setitem(globals(), "OFFSET", 7.0)]
    for change in changes:
        change()
        assert f(2.0) == f(2.0) == f.__wrapped__(2.0)
        assert python_frames(f, 2.0) == 0 or not layout.holds()
    assert f.cache_info().misses == len(changes)


def test_a_callback_may_call_the_function_that_it_serves(entry):
    rest = gf.Custom(lambda x: total(x - 1.0) if x > 0 else x, result_like=lambda x: x)
    total = gf.Jit(lambda x: x + rest(x))
    assert total(np.float64(15.0)) == total(np.float64(15.0)) == 120.0


def test_a_call_inside_a_trace_is_inlined_even_with_plain_arguments():
    inner = gf.Jit(lambda x: 2 * x)
    inner(3.0)
    outer = eval("lambda x: x * inner(3.0)", {"inner": inner})  # no source, so no rewritten calls
    assert gf.Grad(outer)(1.0) == (6.0, 6.0)
    assert inner.cache_info().hits == 0


def test_results_are_fresh_inside_a_trace_too():
    first_twice = gf.Jit(lambda a: {"views": [a[:1], a[:1]], "count": len(a)})

    def f(x):
        found = first_twice(x)
        found["views"][0] += 1
        return x.copy(), *found["views"], np.ones(found["count"])

    assert described(gf.Jit(f)(np.zeros(2))) == described(f(np.zeros(2)))


def test_it_is_a_method_and_keeps_the_function_s_face(entry):
    class Model:
        @gf.Jit
        def double(self, x: float, by: float = 2.0) -> float:
            """Doubles."""
            return by * x

    model = Model()
    assert [model.double(1.0), model.double(2.0), Model.double(model, 3.0)] == [2.0, 4.0, 6.0]
    assert (Model.double.__name__, Model.double.__doc__) == ("double", "Doubles.")
    assert list(inspect.signature(Model.double).parameters) == ["self", "x", "by"]
    assert isinstance(Model.double, gf.Jit) and gf.Jit.__name__ == "Jit" and gf.Jit.__doc__


@gf.Jit
def tripled(x):
    return 3 * x


class Scaler:
    def __init__(self):
        self.factor, self.slope = 2.0, gf.Jit(gf.Grad(self.scale))

    def scale(self, x):
        return self.factor * x


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_it_is_copied_and_pickled_as_its_function_would_be(duplicate):
    assert duplicate(tripled) is tripled
    original = Scaler()
    original.slope(1.0)
    twin = duplicate(original)
    twin.factor = 5.0
    assert (twin.slope(1.0).grads, original.slope(1.0).grads) == (5.0, 2.0)


def test_a_subclass_and_a_wrapper_work():
    class Logged(gf.Jit):
        def __call__(self, x):
            return "logged", super().__call__(x)

    f, g = Logged(lambda x: x + 1), gf.Jit(lambda x: x + 2)
    wrapper = functools.wraps(g)(lambda x: g(x))
    assert [f(1.0), f(2.0), wrapper(1.0), wrapper(2.0)] == [("logged", 2.0), ("logged", 3.0), 3.0, 4.0]


def test_looking_at_the_code_is_not_a_call():
    f = gf.Jit(lambda x: x * x)
    assert "fmul double" in f.llvm(1.0) and "mul" in f.assembly(1.0)
    assert f.cache_info()[:2] == (0, 0)
    assert (f(2.0), f(3.0), f.cache_info()) == (4.0, 9.0, (1, 1, 1))


def test_the_code_shown_is_the_code_that_runs():
    f = gf.Jit(gf.Vmap(lambda x: x * x))
    assert f.ir([1.0, 2.0]) == f.ir(np.ones(2)) and f([1.0, 2.0]).tolist() == [1.0, 4.0]
    assert f.cache_info().currsize == 1


def test_many_threads_compile_it_once_and_all_get_their_own_answers(entry):
    f, start = gf.Jit(lambda x, k: np.sum(np.cumsum(x * k))), Barrier(8)
    x = np.ones(20_000)

    def calls(k):
        start.wait()
        return {f(x, k) for _ in range(50)}

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(calls, range(8))) == [{k * 200_010_000} for k in range(8)]
    assert f.cache_info() == (399, 1, 1)


def test_a_specialisation_may_be_dropped_while_it_runs(native):
    def drop_everything(x):
        function._plans = ()
        gc.collect()
        Executable(kernels.scale(5.0))  # would take over the memory of freed code
        return [x]

    leaf = plan.Leaf(plan.Kind.PYTHON, kernels.REAL)
    function = Guarded(Members([], ()))
    executable = Executable(kernels.around(drop_everything, long=True))
    function._plans = (plan.write_plan(Interface((leaf,), (), leaf), executable, None, np.inf),)
    code = weakref.ref(executable._library.owner)
    del executable
    assert function(2.0) == 4.0 and code() is None


def test_calls_leak_neither_references_nor_memory(native):
    def function(tree, out, n, mode):
        out += tree["w"].weight
        return Pair(tree, [7 // n, mode, out > 0, n > 0, np.sum(out), np.sum(out) > 0, 0.5 * n])

    f, strided, out, mode = gf.Jit(function), np.ones(6)[::2], np.zeros(3), "".join("mode")
    tree = {"w": Frozen(strided), "box": Box(1.5, "a"), "many": [np.ones(1)] * 120}
    almost = {**tree, "many": [*tree["many"][1:], 1.0]}

    def calls(count):
        for k in range(count):
            f(tree, out, 1000, mode=mode), f(almost, out, 1, mode=mode)
            if k % 10 == 0:
                with pytest.raises(ZeroDivisionError):
                    f(tree, out, 0, mode=mode)
                with pytest.raises(OverflowError):
                    f(tree, out, 2**70, mode=mode)
        gc.collect()
        watched = [f, f._plans, tree, strided, out, mode, tree["many"][0], tree["w"], Pair, Frozen, Box]
        return [sys.getrefcount(x) for x in [*watched, out.dtype, np.dtype(bool), np.True_, np.float64]]

    calls(20)
    tracemalloc.start()
    try:
        before, size = calls(20), tracemalloc.get_traced_memory()[0]
        assert calls(500) == before
        assert tracemalloc.get_traced_memory()[0] - size < 4000
    finally:
        tracemalloc.stop()


OFFSETS = "TYPE SIZE PAYLOAD LIST_ITEMS TUPLE_ITEMS DATA RANK SHAPE STRIDES DTYPE FLAGS TYPE_NUMBER"


@pytest.mark.parametrize("name", OFFSETS.split())
def test_a_wrong_layout_is_noticed(native, name, monkeypatch):
    monkeypatch.setattr(layout, name, getattr(layout, name) - 8)
    assert not layout.holds.__wrapped__()
