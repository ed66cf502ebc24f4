"""Trees keep all that their containers hold: as arguments, as results, in `gf.tree` and in `gf.optim`."""

import copy
import enum
import gc
import time
import weakref
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field, make_dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, TypeVar

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, engines, refusal

both = pytest.mark.parametrize("run", [Interpreted, gf.Jit], ids=["interpreted", "native"])


class Pair(namedtuple("Pair", "a b")):
    scale = 1.0


class Row(list):
    def __init__(self, a, b, unit):
        super().__init__([a, b])
        self.unit = unit


class Vector(tuple):
    def __new__(cls, a, b):
        return super().__new__(cls, (a, b))


class Bunch(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Doubling(dict):
    """Rebuilding it through its own methods would double its values again."""

    __slots__ = ("note",)

    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Halved:
    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return 0.0 if instance is None else vars(instance)[self.name]

    def __set__(self, instance, value):
        vars(instance)[self.name] = value / 2


@dataclass
class Managed:
    a: float
    b: float = Halved()


class WithSlot:
    __slots__ = ("b",)


@dataclass(slots=True)
class Slotted(WithSlot):
    a: float


@dataclass
class Derived(Generic[TypeVar("T")]):
    a: float
    b: float = field(init=False)

    def __post_init__(self):
        self.a, self.b = self.a / 2, 3.0


@dataclass
class Output(OrderedDict):
    b: float


def having(x, **attributes):
    for name, value in attributes.items():
        setattr(x, name, value)
    return x


def output():
    made = Output(3.0)
    made["a"] = 2.0
    return made


def moved():
    made = OrderedDict(b=3.0, a=2.0)
    made.move_to_end("b")
    return made


# Each makes a container that holds 2.0 and then 3.0, and reads the two.
CONTAINERS = {
    "defaultdict": (lambda: defaultdict(list, a=2.0, b=3.0), lambda p: (p["a"], p["b"])),
    "Counter": (lambda: Counter(a=2.0, b=3.0), lambda p: (p["a"] + p["absent"], p["b"])),
    "OrderedDict": (moved, lambda p: tuple(p.values())),
    "OrderedDict's attribute": (lambda: having(OrderedDict(a=2.0), b=3.0), lambda p: (p["a"], p.b)),
    "named tuple": (lambda: having(Pair(2.0, None), scale=3.0), lambda p: (p.a, p.scale)),
    "list": (lambda: Row(2.0, 3.0, None), lambda p: (p[0], p[1])),
    "tuple": (lambda: Vector(2.0, 3.0), lambda p: (p[0], p[1])),
    "own dict": (lambda: Bunch(a=2.0, b=3.0), lambda p: (p.a, p["b"])),
    "overriding": (lambda: having(Doubling(a=2.0), note=3.0), lambda p: (p["a"], p.note)),
    "descriptor": (lambda: Managed(2.0, 6.0), lambda p: (p.a, p.b)),
    "slots": (lambda: having(Slotted(2.0), b=3.0), lambda p: (p.a, p.b)),
    "__post_init__": (lambda: Derived(4.0), lambda p: (p.a, p.b)),
    "dataclass and dict": (output, lambda p: (p["a"], p.b)),
}
containers = pytest.mark.parametrize(("make", "read"), CONTAINERS.values(), ids=CONTAINERS)


@both
@containers
def test_a_container_passes_through_whole(run, make, read):
    function = run(lambda p: (read(p), p))
    for _ in range(3):
        values, returned = function(make())
        assert (values, read(returned), type(returned)) == ((2.0, 3.0), (2.0, 3.0), type(make()))
    assert function.cache_info().misses == 1
    assert read(run(lambda x: make())(1.0)) == (2.0, 3.0)


@engines
@containers
def test_every_float_has_a_slope(run, make, read):
    def f(p):
        a, b = read(p["inner"])
        return p["c"] * a * b**2

    params = {"c": 1.0, "inner": make()}
    assert read(run(gf.Grad(f))(params).grads["inner"]) == (9.0, 12.0)
    assert run(gf.Jvp(f))((params,), (params,)).tangent == 72.0
    batch = gf.tree.map(lambda x: np.array([x, 2 * x]), params)
    assert run(gf.Vmap(f))(batch).tolist() == [18.0, 288.0]
    tape = gf.Tape()
    tape.backward(f(variables := tape.var(params)))
    assert read(tape.grad(variables)["inner"]) == (9.0, 12.0)


@both
@containers
def test_a_captured_container_is_checked(run, make, read):
    held = [make()]
    function = run(lambda x: x * read(gf.Grad(lambda p: read(p)[1] ** 2)(held[0]).grads)[1])
    assert function(1.0) == 6.0
    held[0] = gf.tree.map(lambda x: 2 * x, held[0])
    assert function(1.0) == 12.0


@containers
def test_tools_optimisers_and_files(make, read, tmp_path):
    assert sorted(gf.tree.leaves(make())) == [2.0, 3.0]
    assert read(gf.tree.zeros_like(make())) == (0.0, 0.0)
    vector, unravel = gf.tree.ravel(make())
    assert read(unravel(2 * vector)) == (4.0, 6.0)
    optimiser = gf.optim.SGD(0.5, momentum=0.5)
    updates, _ = gf.Jit(optimiser.update)(make(), optimiser.init(make()))
    assert read(gf.optim.apply_updates(make(), updates)) == (1.0, 1.5)
    gf.save(tmp_path / "a", make())
    assert read(gf.load(tmp_path / "a", like=gf.tree.zeros_like(make()))) == (2.0, 3.0)


@both
def test_an_attribute_that_is_added_or_changed_is_noticed(run):
    pair, table = Pair(np.ones(2), 1.0), Row(1.0, 1.0, 1.0)
    passed, captured = run(lambda p: p.b * p.scale), run(lambda x: x * gf.Jit(lambda t: t.unit)(table))
    assert [passed(pair), passed(pair), captured(1.0)] == [1.0, 1.0, 1.0]
    pair.scale = table.unit = 3.0
    assert [passed(pair), captured(1.0), run(lambda: pair)().scale] == [3.0, 3.0, 3.0]


@both
def test_a_factory_and_the_order_of_keys_are_kept(run):
    def tally(x):
        sums = defaultdict(float)
        sums["b"] += x
        sums["a"] += 2 * x
        return sums

    sums = run(tally)(1.0)
    assert (list(sums.items()), sums.default_factory) == ([("b", 1.0), ("a", 2.0)], float)
    same, first = run(lambda p: p), run(lambda p: next(iter(p.values())))
    assert [same(defaultdict(kind, a=1.0)).default_factory for kind in (int, list)] == [int, list]
    for cls in (dict, OrderedDict, Counter):
        assert [first(cls(a=1.0, b=2.0)), first(cls(b=2.0, a=1.0))] == [1.0, 2.0]
    keys = [1, 1.0, True, "a", enum.StrEnum("Letter", "a").a]
    assert [type(next(iter(same(OrderedDict({key: 0.5}))))) for key in keys] == list(map(type, keys))


def test_a_missing_key_of_a_defaultdict_changes_the_callers():
    table = defaultdict(float, a=1.0)
    assert ".get" in refusal("SIDE_EFFECT", lambda p: p["a"] + p["b"], table, transform=gf.Grad).hint
    assert (gf.Jit(lambda p: p["a"] + p.get("b", 0.0))(table), list(table)) == (1.0, ["a"])
    assert (gf.Jit(lambda p: p["a"] + p["b"])(table), table) == (1.0, {"a": 1.0, "b": 0.0})


def test_only_an_attribute_without_leaves_may_be_missing_from_another_tree():
    named = having(Pair(2.0, 3.0), name="first")
    assert gf.tree.map(lambda x, y: x + y, named, Pair(1.0, 1.0)).name == "first"
    with pytest.raises(ValueError, match="structure"):
        gf.tree.map(max, having(Pair(2.0, 3.0), scale=2.0), Pair(1.0, 1.0))


@both
def test_a_subclass_that_cannot_be_a_tree_is_a_static_value(run):
    def kept(x, settings):
        return np.unique(settings.levels) * x

    settings, function = Bunch(levels=np.array([1.0, 2.0, 1.0])), run(kept)
    assert [function(2.0, settings).tolist() for _ in range(2)] == [[2.0, 4.0]] * 2
    assert function.cache_info().misses == 1
    settings.levels[2] = 3.0
    assert function(2.0, settings).tolist() == [2.0, 4.0, 6.0]
    looped = Row(2.0, 3.0, None)
    looped.unit = [looped, looped]
    for odd in (looped, Row(2.0, 1j, None), Row(2.0, 2**70, None), time.struct_time([2] * 9)):
        assert run(gf.Grad(lambda x, p: x * p[0]))(1.0, odd) == (2.0, 2.0)


def test_an_enum_member_is_static_whatever_it_holds():
    class Planet(namedtuple("Body", "mass"), enum.Enum):
        EARTH = (6.0,)

    assert gf.Jit(lambda x, p: x * p.mass * (p is Planet.EARTH))(2.0, Planet.EARTH) == 12.0


@dataclass
class Model:
    w: np.ndarray

    @cached_property
    def total(self):
        return self.w.sum()


@both
@pytest.mark.parametrize("transform", [lambda f: f, gf.Grad, gf.Checkpoint])
def test_a_cached_property_that_is_out_of_date_is_refused_where_it_is_read(run, transform):
    model, reads = Model(np.ones(2)), run(transform(lambda m: m["model"].total ** 2))
    params = {"model": model}
    assert gf.tree.leaves(reads(params))[0] == model.total**2 == gf.tree.leaves(reads(params))[0]
    model.w = np.full(2, 2.0)
    assert "del x.total" in refusal("UNSUPPORTED_TYPE", reads, params, transform=lambda f: f).hint
    assert gf.tree.leaves(run(transform(lambda m: m.w.sum()))(model))[0] == 4.0
    del model.total
    assert gf.tree.leaves(reads(params))[0] == 16.0


def test_the_gradient_passes_through_a_cached_property():
    model = Model(np.ones(2))
    assert model.total == 2.0
    assert gf.Grad(lambda m: m.total**2)(model).grads.w.tolist() == [4.0, 4.0]


@engines
def test_each_place_of_a_container_that_appears_twice_has_its_own_gradient(run):
    layer = {"w": 3.0}
    grads = run(gf.Grad(lambda p: p[0]["w"] * p[1]["w"] ** 2))([layer, layer]).grads
    assert grads == [{"w": 9.0}, {"w": 18.0}]


@both
@pytest.mark.parametrize("make", [lambda: Derived(2.0), lambda: {"a": 1.0}])
def test_is_among_items_is_refused_where_one_appears_twice(run, make):
    function = run(lambda p: sum(a is not b for a in p["items"] for b in p["items"]))
    first, second = make(), make()
    assert [function({"items": [first, second]}) for _ in range(2)] == [2, 2]
    error = refusal("UNSUPPORTED_OP", function, {"items": [first, first]}, transform=lambda f: f)
    assert "a copy" in error.hint and function({"items": [first, copy.copy(first)]}) == 2


@both
@pytest.mark.parametrize("transform", [lambda f: f, gf.Grad, gf.Checkpoint])
def test_is_answers_for_the_leaves_that_were_passed(run, transform):
    def untied(ws):
        return sum(np.sum(w) for w in ws if w is not ws[-1])

    def bounded(hi, lo):
        return 5.0 if hi is np.inf else 7.0 if hi is lo else min(hi, 9.0)

    a, b, c, half = np.ones(2), np.full(2, 3.0), np.full(2, 5.0), 0.5
    lists = [[a, b, c], [a, a, c], [a, b, a], [c, b, b], [b, a, c], [half, 1.0, 2.0], [half, 2.0, half]]
    bounds = [(1.0, 0.0), (np.inf, 0.0), (float("inf"), 0.0), (half, half), (half, float("0.5")), (2.0, 0.0)]
    for plain, calls, count in (untied, [(ws,) for ws in lists], 6), (bounded, bounds, 3):
        function = run(transform(plain))
        assert [gf.tree.leaves(function(*args))[0] for args in calls * 2] == [
            plain(*args) for args in calls * 2
        ]
        assert function.cache_info().misses <= count


@both
def test_a_computed_float_is_no_marker_that_it_differs_from(run):
    gradient = gf.Grad(lambda hi: 5.0 if hi is np.inf else hi)
    function = run(lambda x: gradient(2 * x).value)
    assert function(1.0) == 2.0
    refusal("UNSUPPORTED_OP", function, np.inf, transform=lambda f: f)


@pytest.mark.parametrize("slots", [False, True])
def test_a_class_does_not_outlive_its_trees(slots):
    cls = make_dataclass("Passing", ["w"], slots=slots)
    assert gf.tree.leaves(cls(1.0)) == [1.0]
    cls = weakref.ref(cls)
    gc.collect()
    assert cls() is None


@both
def test_a_subclass_may_be_compared_by_identity(run):
    usual, other = Bunch(a=1.0), Bunch(a=1.0)
    function = run(lambda x, settings: x * (2 if settings is usual else 3))
    assert [function(1.0, usual), function(1.0, other)] == [2.0, 3.0]


def test_what_is_no_tree_is_not_passed_over_in_silence():
    params = {"w": 1.0, "more": SimpleNamespace(a=1.0)}
    assert gf.optim.apply_updates(params, params)["w"] == 2.0
    with pytest.raises(TypeError, match=r"updates\['more'\] is a SimpleNamespace"):
        gf.optim.apply_updates(params, {"w": 1.0, "more": SimpleNamespace(a=1.0)})
    table = type(vars(int))({"a": np.ones(2)})
    refusal("BATCH_MISMATCH", lambda x, p: x * p["a"], np.ones(2), table, transform=gf.Vmap)
