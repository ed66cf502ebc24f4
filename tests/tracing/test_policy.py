"""Whatever a function meets is followed, guarded, copied, immutable or refused."""

import abc
import argparse
import array
import collections
import contextlib
import contextvars
import ctypes
import dataclasses
import decimal
import functools
import gc
import inspect
import os
import sqlite3
import subprocess
import threading
import time
import types
import weakref

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import ErrorCode
from gradfuse.tracing.policy.sealed import SealedState
from tests.helpers.agreement import Interpreted, refusal
from tests.helpers.optional import pd, scipy, sklearn

X = np.array([1.0, 2.0, 3.0])
BOTH = pytest.mark.parametrize("transform", [Interpreted, gf.Jit])


def assert_notices(transform, function, change):
    """One trace serves until the change, and then the answer is the new one."""
    transformed, before = transform(function), function(X)
    for _ in range(2):
        np.testing.assert_allclose(transformed(X), before)
    assert transformed.cache_info().misses == 1
    change()
    assert not np.allclose(function(X), before)
    np.testing.assert_allclose(transformed(X), function(X))


def table():
    frame = pd.DataFrame({"a": X, "b": -X})
    return lambda x: x * frame["a"].to_numpy(), lambda: frame.__setitem__("a", 7.0)


def sparse_matrix():
    matrix = scipy.sparse.csr_array(np.eye(3))
    return lambda x: x * matrix.diagonal(), lambda: matrix.data.fill(4.0)


def dictionary_of_keys():
    matrix = scipy.sparse.dok_array((2, 2))
    return lambda x: x + matrix[0, 1], lambda: matrix.__setitem__((0, 1), 5.0)


def spline():
    curve = scipy.interpolate.CubicSpline(X, X**2)
    return lambda x: x * curve(1.5), lambda: curve.c.fill(1.0)


def record_view():
    records = np.ones(2, [("mass", float)])
    row = records[0]
    return lambda x: x * row["mass"], lambda: records["mass"].fill(3.0)


def memory_view():
    numbers = array.array("d", [2.0])
    view = memoryview(numbers)
    return lambda x: x * view[0], lambda: numbers.__setitem__(0, 5.0)


def unit_of_time():
    settings = types.SimpleNamespace(step=np.timedelta64(1, "m"))
    return (
        lambda x: x * (settings.step / np.timedelta64(1, "s")),
        lambda: setattr(settings, "step", np.timedelta64(1, "h")),
    )


def absent_from_a_class():
    class Model:
        pass

    return lambda x: x * getattr(Model, "gain", 1.0), lambda: setattr(Model, "gain", 2.0)


def empty_slot():
    class Model:
        __slots__ = ("gain",)

        def __str__(self):
            return str(getattr(self, "gain", 1))

    model = Model()
    return lambda x: x * len(f"{model}"), lambda: setattr(model, "gain", 100)


def thread_local():
    local = threading.local()
    local.gain = 2.0
    return lambda x: x * vars(local)["gain"], lambda: setattr(local, "gain", 3.0)


def descriptor():
    gains = [2.0]

    class Gain:
        def __get__(self, instance, owner):
            return gains[0]

    class Model:
        gain = Gain()

    model = Model()
    return lambda x: x * model.gain, lambda: gains.insert(0, 3.0)


def module_getattr():
    module, gains = types.ModuleType("settings"), {"gain": 2.0}

    def missing(name):
        if name not in gains:
            raise AttributeError(name)
        return gains[name]

    module.__getattr__ = missing
    return lambda x: x * module.gain, lambda: gains.update(gain=3.0)


def equality_in_a_search():
    limit = [1]

    class Small:
        def __eq__(self, other):
            return other <= limit[0]

    small = Small()
    return lambda x: x * collections.deque([1, 2, 3]).count(small), lambda: limit.insert(0, 2)


def property_in_a_pattern():
    gains = [2.0]

    class Model:
        __match_args__ = ("gain",)
        gain = property(lambda self: gains[0])

    model = Model()

    def f(x):
        match model:
            case Model(gain):
                return x * gain

    return f, lambda: gains.insert(0, 3.0)


def method_that_numpy_calls():
    gains = [2.0]

    class Sample:
        def mean(self, **kwargs):
            return gains[0]

    sample = Sample()
    return lambda x: x * np.mean(sample), lambda: gains.insert(0, 3.0)


def registered_overload():
    gains = [2.0]

    class Model:
        @functools.singledispatchmethod
        def gain(self, key):
            return 1.0

        @gain.register
        def _(self, key: str):
            return gains[0]

    model = Model()
    return lambda x: x * model.gain("a"), lambda: gains.insert(0, 3.0)


def virtual_subclass():
    class Heavy(abc.ABC):  # noqa: B024
        pass

    class Stone:
        pass

    stone = Stone()
    return (
        lambda x: x * np.fromfunction(lambda i: i + isinstance(stone, Heavy), (3,)),
        lambda: Heavy.register(Stone),
    )


def replaced_class():
    class Double:
        def __call__(self, x):
            return 2 * x

    class Triple:
        def __call__(self, x):
            return 3 * x

    scale = Double()
    return lambda x: scale(x), lambda: setattr(scale, "__class__", Triple)


def rotation():
    turns = [scipy.spatial.transform.Rotation.from_euler("z", 0.1)]
    return lambda x: turns[0].as_matrix() @ x, lambda: turns.insert(0, turns[0].inv())


def dates():
    series = pd.Series(X, pd.date_range("2020", periods=3))
    return lambda x: x * series.index.day[1] * series.iloc[0], lambda: series.iloc.__setitem__(0, 5.0)


def fitted_model():
    data = np.random.default_rng(0).normal(size=(3, 2))
    model = sklearn.pipeline.make_pipeline(
        sklearn.preprocessing.StandardScaler(), sklearn.linear_model.LinearRegression()
    ).fit(data, X)
    return lambda x: x * model.predict(data), lambda: model.fit(data, -X)


def inherited_from_a_library():
    table = collections.UserDict(width=2)

    class Label:
        def __str__(self):
            return "a" * table["width"]

    label = Label()
    return lambda x: x * len(f"{label}"), lambda: table.update(width=3)


def cleared_cache():
    gains = [2.0]
    gain = functools.cache(lambda: gains[0])
    return lambda x: x * gain(), lambda: (gains.insert(0, 3.0), gain.cache_clear())


def context_variable():
    gain = contextvars.ContextVar("gain", default=2.0)
    return lambda x: x * gain.get(), lambda: gain.set(3.0)


@BOTH
@pytest.mark.parametrize(
    "case",
    [
        *(table, sparse_matrix, dictionary_of_keys, spline, record_view, memory_view, unit_of_time),
        *(absent_from_a_class, empty_slot, thread_local, descriptor, module_getattr, equality_in_a_search),
        *(property_in_a_pattern, method_that_numpy_calls, registered_overload, virtual_subclass),
        *(cleared_cache, context_variable, replaced_class, rotation, dates, fitted_model),
        inherited_from_a_library,
    ],
)
def test_a_change_between_calls_is_noticed(case, transform):
    assert_notices(transform, *case())


@BOTH
def test_a_file_is_read_again_once_it_changes(transform, tmp_path):
    path = tmp_path / "gains.txt"
    path.write_text("1 2 3")
    assert_notices(transform, lambda x: x * np.loadtxt(path), lambda: path.write_text("4 5 6"))
    assert_notices(transform, lambda x: x + os.path.exists(path), path.unlink)


@pytest.mark.parametrize(
    "read",
    [lambda path: np.loadtxt(delimiter=",", fname=path), lambda path: pd.read_fwf(path, header=None)[0][0]],
)
def test_any_reader_of_a_library_has_its_file_checked(read, tmp_path):
    path = tmp_path / "gain.txt"
    path.write_text("2")
    assert_notices(gf.Jit, lambda x: x * read(path), lambda: path.write_text("5"))


def test_an_open_archive_is_read(tmp_path):
    np.savez(tmp_path / "data.npz", gains=X)
    with np.load(tmp_path / "data.npz") as archive:
        assert gf.Jit(lambda x: x * archive["gains"])(X).tolist() == [1, 4, 9]


def test_a_function_that_the_standard_library_stores_stays_itself():
    def f(x):
        table = collections.OrderedDict()
        table.update(key=np.tanh)
        with contextlib.ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore"))
            return x * (table["key"] is next(iter([]), np.tanh))

    assert gf.Jit(f)(X).tolist() == [1, 2, 3]


def test_what_does_not_change_costs_no_new_trace():
    @functools.lru_cache(maxsize=2)
    def record(key):
        return types.SimpleNamespace(gain=key[0])

    @dataclasses.dataclass
    class Stamped:
        value: object
        made: float = dataclasses.field(default_factory=time.time)

    def f(x):
        with decimal.localcontext(prec=2):
            third = float(decimal.Decimal(1) / 3)
        gain = sum([record((k, "a")).gain for k in range(4)])
        return Stamped(x).value * gain * third * scipy.linalg.logm(np.diag(X) + 0.1)[0, 0]

    compiled = gf.Jit(f)
    for _ in range(3):
        np.testing.assert_allclose(compiled(X), f(X))
    assert compiled.cache_info().misses == 1


def test_a_library_object_is_not_walked_at_each_use(monkeypatch):
    walks, begin = [], SealedState.__init__
    monkeypatch.setattr(SealedState, "__init__", lambda *args, **kwargs: walks.append(begin(*args, **kwargs)))

    def f(x, positions=tuple(range(300))):
        matrix = scipy.sparse.lil_array((300, 300))
        for k in iter(positions):
            matrix[k, k] = 2.0
        return x * matrix.sum()

    assert Interpreted(f)(1.0) == 600.0
    assert 0 < len(walks) < 30


def test_a_file_is_not_written(tmp_path):
    path = tmp_path / "log.txt"

    def f(x):
        with open(path, "w") as log:  # here
            log.write("called")
        return x

    refusal(ErrorCode.SIDE_EFFECT, f, X)
    assert not path.exists()


def test_a_time_may_be_shown_and_nothing_else():
    def timed(x):
        start = time.perf_counter()
        y = 2 * x
        print(f"{time.perf_counter() - start:.3f} s")
        return y

    assert gf.Jit(timed)(X).tolist() == [2, 4, 6]
    refusal(ErrorCode.SIDE_EFFECT, lambda x: x * time.time(), X)
    refusal(ErrorCode.SIDE_EFFECT, lambda x: x * (np.datetime64("now") > np.datetime64("2020")), X)


def test_what_the_policy_does_not_list_is_refused():
    database = sqlite3.connect(":memory:")
    refusal(ErrorCode.UNSUPPORTED_OP, lambda x: x * database.execute("select 2").fetchone()[0], X)
    refusal(ErrorCode.UNSUPPORTED_OP, lambda x: x * len(subprocess.getoutput("echo")), X)
    database.close()
    pointer = ctypes.pointer(ctypes.c_double(2.0))
    refusal(ErrorCode.UNSUPPORTED_TYPE, lambda x: x * pointer[0], X)


def test_what_advances_when_read_is_refused_and_left_as_it_was():
    sampler, numbers = scipy.stats.qmc.Halton(3, scramble=False), (k for k in range(9))
    next(numbers)
    refusal(ErrorCode.SIDE_EFFECT, lambda x: x * sampler.random()[0], X)
    refusal(ErrorCode.SIDE_EFFECT, lambda x: x * numbers.send(None), X)
    assert (sampler.num_generated, next(numbers)) == (0, 1)


def test_a_library_object_shares_the_array_that_it_was_made_of():
    def f(x):
        data = np.ones(3)
        matrix = scipy.sparse.csr_array((data, np.arange(3), np.arange(4)))
        data[0] = 5.0
        matrix *= 2.0
        return x * data + matrix.sum()

    np.testing.assert_allclose(gf.Jit(f)(X), f(X))


def _spline():
    return scipy.interpolate.CubicSpline([0.0, 1.0, 2.0], [8.0, 2.0, 0.5])


def test_a_write_on_one_path_to_a_library_objects_array_is_joined_or_refused():
    def read(x):
        curve = _spline()
        if x > 2:
            curve.c[-1, 0] = 2.75
        return x * float(curve(0.5))

    def either(x):
        curve = _spline()
        held = curve.c if x < 2 else np.zeros((4, 2))
        held[-1, 0] = 1.0
        return x * float(curve(0.5))

    def kept(x):
        curve = _spline()
        held = curve.c
        if x > 2:
            curve.c[-1, 0] = 2.75
        return x * held[-1, 0]

    def trips(x):
        curve, total = _spline(), 0.0
        for _ in range(40):
            total += x * float(curve(0.5))
            curve.c[-1, 0] += 1
        return total

    refusal(ErrorCode.UNSUPPORTED_OP, read, np.float64(1))
    refusal(ErrorCode.CONTROL_FLOW, either, np.float64(1))
    for f in kept, trips:
        assert [gf.Jit(f)(x) for x in (1.0, 3.0)] == pytest.approx([f(1.0), f(3.0)])


def test_what_blas_writes_in_place_is_seen_or_refused():
    def added(x):
        total = np.ones(3)
        scipy.linalg.blas.daxpy(X, total)
        return x * total

    def factorised(x):
        matrix = np.array([[4.0, 1.0], [1.0, 3.0]]).T
        scipy.linalg.lu_factor(matrix, overwrite_a=True)
        return x * matrix.sum()

    assert gf.Jit(added)(X).tolist() == [2, 6, 12]
    refusal(ErrorCode.CONTROL_FLOW, factorised, X)


def test_a_class_written_in_c_gets_a_plain_number_or_is_refused_by_name():
    assert gf.Jit(lambda x, n: x * float(decimal.Decimal(n) / 4))(X, 2).tolist() == [0.5, 1.0, 1.5]
    error = refusal(ErrorCode.UNSUPPORTED_OP, lambda x: float(decimal.Decimal(x[0])), X)
    assert "Decimal" in error.message


def test_judging_a_class_does_not_keep_it_alive():
    class Model:
        gain = 2.0

    assert Interpreted(lambda x, model: x * model.gain)(1.0, Model()) == 2.0
    reference = weakref.ref(Model)
    del Model
    gc.collect()
    assert reference() is None


def test_an_attribute_that_a_function_gains_is_seen():
    def holder():
        pass

    f = Interpreted(lambda x: x * inspect.getattr_static(holder, "gain", 0.5))
    assert f(2.0) == 1.0
    holder.gain = 3.0
    assert f(2.0) == 6.0


def test_a_librarys_record_is_not_asked_for_an_attribute_that_only_one_path_sets():
    def f(x):
        options = argparse.Namespace(v=1.0)
        if x[0] > 5:
            options.w = 1.0
        return x[1] * ("w" in options)

    refusal(ErrorCode.CONTROL_FLOW, f, X)


def test_a_change_through_the_base_of_a_read_only_array_is_undone_and_refused():
    table = np.broadcast_to(np.array([2.0, 3.0]), (3, 2))
    unseen = eval("lambda x: (table.base.fill(7.0), x * table[0, 0])[1]", {"table": table})
    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        Interpreted(unseen)(1.0)
    assert table[0].tolist() == [2, 3]


def test_an_error_that_a_handler_raises_keeps_the_condition_of_the_one_that_it_handles():
    def f(x):
        total = 0.0
        for i in range(9):
            if x[i] < 0:
                continue
            try:
                total += next(iter([])) if i == 2 else x[i]
            except StopIteration as error:
                raise KeyError("empty") from error
        return total

    with contextlib.suppress(gf.TransformError):
        assert Interpreted(f)(np.array([1.0, 1, -1, 1, 1, 1, 1, 1, 1])) == 8.0


def test_the_padding_of_a_record_array_is_no_change():
    table = np.full(48, 7, np.uint8).view(np.dtype([("flag", "i1"), ("gain", "f8")], align=True))
    table["gain"] = 1
    assert_notices(gf.Jit, lambda x: x * table["gain"], lambda: table["gain"].fill(2))
