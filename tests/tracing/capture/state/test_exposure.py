"""State that hides behind libraries, wrappers and callbacks is checked on every call, or refused."""

import array
import collections
import configparser
import contextvars
import functools
import os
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
