"""Outside state where it meets kept loops, libraries' callbacks, classes and memory layouts."""

import logging
import sys
import threading
from types import SimpleNamespace as Box

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.tracing.capture.state.frames import Frame, Shelf
from tests.helpers.agreement import refusal
from tests.helpers.worlds import assert_same_world

POINTS = np.random.default_rng(0).normal(size=(4, 3))


def agrees(function, make, between=lambda box: None, traces=1):
    ours, theirs, compiled = make(), make(), gf.Jit(function)
    for point in POINTS:
        x, y = point.copy(), point.copy()
        assert_same_world((compiled(x, ours), ours, x), (function(y, theirs), theirs, y))
        between(ours), between(theirs)
    assert compiled.cache_info().misses <= traces


def network():
    return Box(layers=[Box(w=np.full(3, k / 9), b=1.0, seen=[], inner=Box(calls=0)) for k in range(12)])


def test_a_long_loop_writes_to_each_of_its_objects():
    def step(x, net):
        for layer in net.layers:
            layer.last = x = np.tanh(x * layer.w)
            layer.seen.append(x[0])
            layer.inner.calls += 1
        for layer in net.layers:
            layer.w -= 0.1 * layer.last
        return sum(layer.w.sum() * layer.inner.calls for layer in net.layers)

    agrees(step, network)


def test_the_attributes_that_a_long_loop_reads_become_inputs():
    def predict(x, net):
        for layer in net.layers:
            x = np.tanh(x * layer.w + layer.b)
        return x

    def update(net):
        for layer in net.layers:
            layer.w -= 0.1
            layer.b /= 2

    agrees(predict, network, update, traces=2)


def test_a_solvers_callback_reads_what_was_just_written():
    integrate = pytest.importorskip("scipy.integrate")

    class Decay:
        def slope(self, t, y):
            return -self.rate * y

        def __call__(self, rate):
            self.rate = rate
            return integrate.solve_ivp(self.slope, (0, 1), [1.0], rtol=1e-10, atol=1e-12).y[0, -1]

    compiled = gf.Jit(gf.Grad(model := Decay()))
    for rate in (0.5, 2.0):
        np.testing.assert_allclose(compiled(rate), [np.exp(-rate), -np.exp(-rate)], rtol=1e-7)
        assert model.rate == rate
    assert compiled.cache_info().misses == 1


def test_a_class_counter_is_read_through_a_subclass():
    def family():
        class Base:
            count = 0

        class Derived(Base):
            def inherited(self):
                return super().count

        return Box(base=Base, derived=Derived, instance=Derived())

    def count(x, s):
        s.base.count += 1
        s.derived.count += 10
        return x * s.instance.inherited() + s.instance.count

    ours, theirs, compiled = family(), family(), gf.Jit(count)
    for x in POINTS:
        np.testing.assert_allclose(compiled(x, ours), count(x, theirs))
    assert (ours.base.count, ours.derived.count) == (4, 41)


def test_an_input_gives_way_to_a_new_property():
    class Model:
        pass

    model = Model()
    compiled = gf.Jit(lambda x: x * model.scale)
    for model.scale in (1.0, 2.0, 3.0):
        assert compiled(1.0) == model.scale
    Model.scale = property(lambda _: 9.0)
    assert compiled(1.0) == 9.0


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("flatten", [np.ravel, lambda x: x.reshape(-1), lambda x: x.reshape(1, -1).ravel()])
def test_a_stored_reshape_is_a_view_where_numpys_is(flatten, step):
    def store(x, s):
        s.flat = flatten(x)

    ours, theirs, x, y = Box(), Box(), np.arange(6.0)[::step], np.arange(6.0)[::step]
    gf.Jit(store)(x, ours), store(y, theirs)
    assert_same_world((ours, x), (theirs, y))


def after_a_write(x, s):
    x[0, 0] = 9.0
    s.flat = x.reshape(-1)


def beside_its_base(x, s):
    s.whole = y = 2 * x
    s.flat = y.reshape(-1)


@pytest.mark.parametrize("function", [after_a_write, beside_its_base])
def test_a_stored_reshape_that_depends_on_layout_needs_c_order(function):
    ours, theirs, x, y = Box(), Box(), POINTS.copy(), POINTS.copy()
    gf.Jit(function)(x, ours), function(y, theirs)
    assert_same_world((ours, x), (theirs, y))
    with pytest.raises(gf.TransformError, match="memory layout"):
        gf.Jit(function)(np.asfortranarray(POINTS), Box())


def test_each_call_stores_its_own_array_of_strings():
    def fit(x, s):
        s.classes = s.alias = np.unique(np.array(["b", "a", "b"]))

    def spoil(s):
        s.classes[0] = "z"

    agrees(fit, Box, spoil)


def stores_the_argument(x, names, s):
    s.names = names


def changes_it_afterwards(x, names, s):
    s.names = kept = names.copy()
    kept[0] = "z"


@pytest.mark.parametrize("function", [stores_the_argument, changes_it_afterwards])
def test_strings_that_a_copy_cannot_stand_for_are_refused(function):
    refusal("SIDE_EFFECT", function, POINTS, np.array(["a", "b"]), box := Box(), transform=gf.Jit)
    assert not vars(box)


def test_tracing_undoes_no_write_of_another_thread():
    s, pauses = Box(calls=0, w=np.zeros(1), log=[]), []

    def step(x):
        s.calls += 1
        s.w += len(s.log) >= 0
        s.log.append(x)
        logger.error("a trace is under way")

    class Pause(logging.Handler):
        def emit(self, record):
            if pauses:
                (thread := threading.Thread(target=pauses.pop(), args=(1.0,))).start()
                thread.join()

    logger = logging.getLogger("paused")
    logger.addHandler(pause := Pause())
    try:
        (first := gf.Jit(step))(1.0)
        pauses.append(first)
        gf.Jit(step)(2.0)
    finally:
        logger.removeHandler(pause)
    assert (s.calls, s.w[0], s.log) == (3, 3.0, [1.0, 1.0, 2.0])


def test_a_frame_that_is_closed_late_leaves_the_next_alone():
    shelf = Shelf(is_needed=True)
    first, second = (Frame([shelf], [], None, [name]) for name in ("first", "second"))
    first.close()
    assert shelf.get(()) == "second"
    second.close()


def test_an_import_finds_an_object_that_is_no_module(monkeypatch):
    def f(x):
        from stand_in_module import scale

        return x * scale

    compiled = gf.Jit(f)
    for scale in (2.0, 3.0):
        monkeypatch.setitem(sys.modules, "stand_in_module", Box(scale=scale))
        assert compiled(1.0) == scale
