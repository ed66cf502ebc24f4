"""State that hides behind libraries, wrappers and callbacks is checked on every call, or refused."""

import abc
import array
import collections
import configparser
import contextvars
import dataclasses
import functools
import logging
import os
import threading
import types
import weakref

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import refusal
from tests.helpers.optional import scipy


def test_the_environment_is_checked(monkeypatch):
    monkeypatch.delenv("USERS_SCALE", raising=False)
    readers = [
        gf.Jit(lambda x: x * float(os.environ.get("USERS_SCALE", "2"))),
        gf.Jit(lambda x: x * float(os.getenv("USERS_SCALE", "2"))),
    ]
    assert [read(1.0) for read in readers * 2] == [2.0] * 4
    monkeypatch.setenv("USERS_SCALE", "5")
    assert [read(1.0) for read in readers] == [5.0] * 2


def assert_each_change_is_noticed(cases):
    for function, change in cases:
        compiled = gf.Jit(function)
        before = [compiled(1.0), compiled(1.0)]
        change()
        assert compiled(1.0) == function(1.0) != before[1]
        assert compiled.cache_info().misses == 2


def test_hidden_state_is_checked():
    class Base:
        k = 1.0

        def get(self):
            return 1.0

    class Derived(Base):
        def get(self):
            return super().get() + super().k

    def helper():
        return 1.0

    table, user, numbers = {"a": 1.0}, collections.UserDict(a=1.0), array.array("d", [1.0])
    proxy, values, chain = types.MappingProxyType(table), table.values(), collections.ChainMap(table)
    records, objects, line = (
        np.ones(2, [("a", "f8")]),
        np.array([Base()]),
        np.polynomial.Polynomial([1.0, 2.0]),
    )
    derived, base, cached = Derived(), Base(), functools.cache(lambda: np.ones(1))
    cases = [
        (lambda x: x * derived.get(), lambda: setattr(Base, "k", 2.0)),
        (lambda x: x * derived.get(), lambda: setattr(Base, "get", lambda self: 3.0)),
        (eval("lambda x: x * base.k", {"base": base}), lambda: setattr(base, "k", 7.0)),
        (lambda x: x * base.get(), lambda: setattr(base, "__class__", Derived)),
        (lambda x: x * helper(), lambda: setattr(helper, "__code__", (lambda: 5.0).__code__)),
        (lambda x: x * proxy["a"], lambda: table.update(a=2.0)),
        (lambda x: x * sum(values), lambda: table.update(a=3.0)),
        (lambda x: x * chain["a"], lambda: table.update(a=4.0)),
        (lambda x: x * user["a"], lambda: user.update(a=2.0)),
        (lambda x: x * numbers[-1], lambda: numbers.append(2.0)),
        (lambda x: x * records["a"][0], lambda: records["a"].fill(2)),
        (lambda x: x * objects[0].k, lambda: setattr(objects[0], "k", 9.0)),
        (lambda x: x * line(2.0), lambda: line.coef.fill(5)),
        (lambda x: x * cached()[0], lambda: cached().fill(5)),
    ]
    assert_each_change_is_noticed(cases)


def test_state_behind_wrappers_callbacks_and_library_objects_is_checked():
    class Config:
        k = 1.0

        def __getattr__(self, name):
            return 1.0

        def __call__(self, v):
            return v * self.k

    config, variable, ini = Config(), contextvars.ContextVar("k", default=1.0), configparser.ConfigParser()
    ini["model"] = {"k": "1"}
    scaled, reference = functools.partial(lambda x, k: x * k, k=1.0), weakref.ref(config)
    each, normal, masked = np.vectorize(lambda v: v * config.k), scipy.stats.norm(), np.ma.array([1.0, 2.0])
    pieces = [lambda v: v * config.k]
    cases = [
        (lambda x: x * config.unset, lambda: setattr(config, "unset", 2.0)),
        (lambda x: x * variable.get(), lambda: variable.set(2.0)),
        (lambda x: x * ini.getfloat("model", "k"), lambda: ini.set("model", "k", "2")),
        (lambda x: scaled(x), lambda: scaled.keywords.update(k=2.0)),
        (lambda x: x * reference().k, lambda: setattr(config, "k", 2.0)),
        (lambda x: x * each(np.ones(1))[0], lambda: setattr(config, "k", 3.0)),
        (lambda x: x * np.apply_along_axis(config, 0, np.ones(1))[0], lambda: setattr(config, "k", 4.0)),
        (lambda x: x * np.piecewise(np.ones(1), [True], pieces)[0], lambda: setattr(config, "k", 5.0)),
        (lambda x: x * normal.pdf(0.0), lambda: setattr(normal, "args", (1.0, 2.0))),
        (lambda x: x * float(masked.sum()), lambda: masked.__setitem__(0, np.ma.masked)),
    ]
    assert_each_change_is_noticed(cases)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.fromfunction(lambda i: np.random.rand(3), (3,)),
        lambda x: x * scipy.stats.gaussian_kde([1.0, 2.0, 4.0]).resample(3),
        lambda x: x * scipy.stats.qmc.LatinHypercube(1).random(3),
    ],
)
def test_hidden_draws_are_refused(function):
    refusal("SIDE_EFFECT", function, 1.0)


@pytest.mark.parametrize("show", [repr, lambda x: f"{x!r}"])
def test_changes_by_unfollowed_code_are_refused_though_they_cancel(show):
    class Flipping:
        def __repr__(self):
            held[...] = held[::-1].copy()
            return "a" * int(held[0])

    held, flipping = np.array([1.0, 2.0]), Flipping()
    refusal(gf.ErrorCode.SIDE_EFFECT, lambda x: x * len(show([flipping])) + len(show([flipping])), 1.0)
    assert held.tolist() == [1, 2]


def test_a_trace_that_is_given_up_leaves_no_change_behind():
    class Resetting:
        def __hash__(self):
            held[0] = 0.0
            return 0

    held, key = np.ones(2), Resetting()

    def f(x):
        first, table = held[0], {key: 1}
        for i in range(20):  # which starts the trace over, to unroll it
            table[str(i)] = x
        return first * x

    refusal(gf.ErrorCode.SIDE_EFFECT, f, 1.0)
    assert held.tolist() == [1, 1]


def test_what_another_thread_assigns_during_a_trace_stays():
    settings, asked, done, over = types.SimpleNamespace(rate=1.0), *(threading.Event() for _ in range(3))

    def assign():
        asked.wait()
        settings.rate = 2.0
        done.set()
        over.wait()

    class Pausing(logging.Handler):
        def emit(self, record):
            asked.set()
            done.wait()

    (logger := logging.Logger("pausing")).addHandler(Pausing())

    def f(x):
        y = x * settings.rate
        logger.error("meanwhile")
        return y

    (other := threading.Thread(target=assign, daemon=True)).start()
    refusal(gf.ErrorCode.SIDE_EFFECT, f, 1.0)
    over.set()
    other.join()
    assert settings.rate == 2.0


def test_a_finaliser_may_change_only_its_own_object():
    class Counted:
        live = 0

        def __del__(self):
            type(self).live -= 1

    class Closing:
        def __del__(self):
            self.handle = None

    refusal(gf.ErrorCode.SIDE_EFFECT, lambda x: x * Counted().live, 1.0)
    assert Counted.live == 0
    assert gf.Jit(lambda x: x * (Closing() is not None))(2.0) == 2.0


def test_restarts_that_never_settle_come_to_an_end():
    def f(x):
        buffer = functools.cache(lambda: np.zeros(3))
        buffer()[0] = x
        return buffer().sum()

    refusal(gf.ErrorCode.LIMIT_EXCEEDED, f, 2.0)


def test_a_property_is_noticed_where_a_class_attribute_kept_changing():
    class Model:
        w = 0.5

    model = Model()
    f = gf.Jit(lambda x: x * model.w)
    assert f(2.0) == 1.0
    Model.w, model.w = 8.0, 5.5
    assert f(2.0) == 11.0
    Model.w = property(lambda self: 1.75)
    assert f(2.0) == 3.5


def test_joining_an_abstract_class_is_noticed_for_an_object_of_the_call():
    class Shape(abc.ABC):  # noqa: B024
        pass

    class Disc:
        pass

    f = gf.Jit(lambda x: x * (2.0 if isinstance(Disc(), Shape) else 1.0))
    assert f(3.0) == 3.0
    Shape.register(Disc)
    assert f(3.0) == 6.0


def test_replacing_a_field_guards_what_the_constructor_reads():
    @dataclasses.dataclass
    class Setting:
        size: float

        def __post_init__(self):
            self.scaled = self.size * table["scale"]

    table = {"scale": 2.0}
    setting = Setting(1.0)
    f = gf.Jit(lambda x: x * dataclasses.replace(setting, size=3.0).scaled)
    assert f(1.0) == 6
    table["scale"] = 5.0
    assert f(1.0) == 15
