"""State that no variable shows: a ufunc's callback, imports, a class's subclasses and an array's flags."""

import copy
import importlib
import queue
import random
import sys
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import refusal, refused


def assert_follows(f, change):
    compiled, before = gf.Jit(f), f(1.0)
    assert compiled(1.0) == before
    change()
    assert compiled(1.0) == f(1.0) != before


@pytest.mark.parametrize(
    "use", [lambda u: u(2.0, 1.0), lambda u: u.reduce([2.0, 1.0]), lambda u: next(map(u, [2.0], [1.0]))]
)
def test_the_callback_of_a_captured_ufunc_is_guarded(use):
    scale = [1.0]
    ufunc = np.frompyfunc(lambda a, b: a * scale[0] + b, 2, 1)
    assert_follows(lambda x: x * use(ufunc), lambda: scale.insert(0, 5.0))


def test_a_new_subclass_is_noticed():
    class Base:
        pass

    kept = []
    assert_follows(lambda x: x * len(Base.__subclasses__()), lambda: kept.append(type("New", (Base,), {})))


def optional(x):
    try:
        from gf_test_settings import scale
    except ImportError:
        scale = 1.0
    return x * scale


def settings(**names):
    module = ModuleType("gf_test_settings")
    vars(module).update(names)
    return module


def test_an_import_is_checked_for_what_it_found_and_what_it_missed(monkeypatch):
    def install(**names):
        monkeypatch.setitem(sys.modules, "gf_test_settings", settings(**names))

    assert_follows(optional, lambda: install(scale=2.0))
    assert_follows(optional, install)
    assert_follows(optional, lambda: vars(sys.modules["gf_test_settings"]).update(scale=3.0))


def test_a_module_that_is_installed_later_is_found(monkeypatch, tmp_path):
    def install():
        (tmp_path / "gf_test_settings.py").write_text("scale = 4.0")
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    assert_follows(optional, install)
    del sys.modules["gf_test_settings"]


def by_attribute(a):
    a.flags.writeable = False


def by_key(a):
    a.flags["WRITEABLE"] = False


@pytest.mark.parametrize("freeze", [by_attribute, by_key, lambda a: a.setflags(write=False)])
@pytest.mark.parametrize("make", [lambda x: np.ones(3), lambda x: x * np.ones(3)])
def test_an_array_of_the_call_can_be_frozen(freeze, make):
    def f(x, writes):
        freeze(a := make(x))
        if writes == "yes":
            a[1:][0] = 2.0
        return x * a.sum() + a.flags.writeable + a.copy().flags["W"]

    assert gf.Jit(f)(2.0, "no") == f(2.0, "no")
    with pytest.raises(ValueError, match="read-only"):
        gf.Jit(f)(2.0, "yes")


def test_flags_that_cannot_be_followed_are_refused():
    captured = np.ones(3)

    def in_a_branch(x):
        a = np.ones(3)
        if x > 0:
            a.flags.writeable = False
        return x * a.flags.writeable

    for f in (in_a_branch, lambda x: x * captured.flags.writeable, lambda x: captured.setflags(write=False)):
        assert refused(gf.Jit(f), 1.0).code is gf.ErrorCode.UNSUPPORTED_OP
    assert captured.flags.writeable


class Thing:
    pass


def test_the_text_of_an_array_follows_the_print_options():
    with np.printoptions(precision=8):
        assert_follows(lambda x: x * len(str(np.ones(1) / 3)), lambda: np.set_printoptions(precision=2))


def test_a_finaliser_may_not_change_outside_state():
    seen = Thing()
    seen.count = 0

    class Counted:
        def __del__(self):
            seen.count += 1

    def f(x):
        thing = Counted()
        del thing
        return x * seen.count

    assert refused(gf.Jit(f), 1.0).code is gf.ErrorCode.SIDE_EFFECT
    assert seen.count == 0


def test_a_handler_for_numpys_warning_is_refused():
    def f(x):
        try:
            return np.log(x)
        except RuntimeWarning:
            return 0.0

    assert refused(gf.Grad(f), np.float64(-1.0)).code is gf.ErrorCode.CONTROL_FLOW


def test_unfollowed_code_may_not_list_the_names_of_what_gains_one():
    thing = Thing()

    def f(x):
        thing.fitted = 1.0
        return x * len(copy.copy(thing).__dict__)

    assert refused(gf.Grad(f), 1.0).code is gf.ErrorCode.SIDE_EFFECT
    assert not vars(thing)


@dataclass
class Clock:
    t: float = 1.0


@pytest.mark.parametrize("transform", [gf.Grad, lambda f: gf.Jit(gf.Grad(f))])
def test_an_argument_sees_a_write_that_comes_by_another_name(transform):
    items, clock = [1.0], Clock()

    def by_item(x, given):
        items[0] += 1
        return x * given[0]

    def by_field(x, given):
        clock.t += 1
        return x * given.t

    for f, shared, other in (transform(by_item), items, [7.0]), (transform(by_field), clock, Clock(7.0)):
        assert [f(3.0, given).grads for given in (shared, other, shared)] == [2.0, 7.0, 4.0]


def test_an_array_in_an_object_array_misses_no_write():
    def f(x):
        a = np.zeros(3)
        held = np.array([a, np.zeros(2)], dtype=object)
        a += x
        return held[0].sum()

    assert refused(gf.Grad(f), 2.0).code is gf.ErrorCode.UNSUPPORTED_OP


@pytest.mark.parametrize("make", [lambda: np.ones(2), lambda: [1.0]])
@pytest.mark.parametrize("transform", [gf.Grad, lambda f: gf.Jit(gf.Grad(f))])
def test_the_id_of_an_argument_is_the_callers(transform, make):
    special, other = make(), make()
    scales = {id(special): 2.0}
    f = transform(lambda x, w: x * scales.get(id(w), 1.0))
    assert [f(3.0, w).grads for w in (special, other, special, other)] == [2.0, 1.0, 2.0, 1.0]
    tied = transform(lambda x, ws: x * len({id(w) for w in ws}))
    assert [tied(3.0, (special, w)).grads for w in (other, special)] == [2.0, 1.0]


def test_locals_is_refused_where_the_paths_bind_different_names():
    def f(x):
        if x > 0:
            p = 1.0
        return x * ("p" in locals())

    assert refused(gf.Grad(f), -1.0).code is gf.ErrorCode.CONTROL_FLOW
    assert gf.Grad(lambda x: 2 * locals()["x"] * ("x" in dir()))(1.0).grads == 2.0


@pytest.mark.parametrize("method", ["tofile", "dump"])
def test_an_array_is_not_saved_while_tracing(method, tmp_path):
    path = tmp_path / "saved"
    assert "file" in refused(gf.Grad(lambda x: (getattr(np.ones(3), method)(path), x)[1]), 1.0).message
    assert not path.exists()


def test_a_trace_that_is_given_up_takes_nothing_from_a_queue():
    waiting = queue.Queue()
    f = gf.Grad(lambda x: x * (0.5 if waiting.empty() else waiting.get()) + sum(waiting.queue))
    assert f(1.0).grads == 0.5
    waiting.put(8.0)
    assert refused(f, 1.0).code is gf.ErrorCode.SIDE_EFFECT
    assert list(waiting.queue) == [8.0]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_draw_that_is_refused_is_put_back(make):
    generator = make(3)

    class Fickle(type):
        def __instancecheck__(cls, other):
            return generator.random() > other

    coin = Fickle("Coin", (), {})
    refusal("SIDE_EFFECT", lambda x: x * isinstance(0.5, coin), 1.0)
    assert generator.random() == make(3).random()
