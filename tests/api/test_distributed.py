"""`sum_over` on a local cluster of worker processes."""

import collections
import dataclasses
import datetime
import enum
import os
import time
from fractions import Fraction
from pathlib import Path

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster

import gradfuse as gf
from gradfuse.transformed.globals_read import _digest
from tests.helpers.optional import pd, scipy

rng = np.random.default_rng(0)
DATA, PARAMS = rng.normal(size=(110, 3)), {"w": np.array([0.5, -1.0]), "steps": 3}


@gf.Jit
@gf.Grad
def gradient(params, rows):
    rows = np.asarray(rows)
    return np.sum((np.tanh(rows[:, :2] @ params["w"]) - rows[:, 2]) ** params["steps"])


@pytest.fixture(scope="module")
def client():
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **local) as cluster, Client(cluster) as client:
        yield client


def assert_is_the_whole(found):
    value, grads = gradient(PARAMS, DATA)
    np.testing.assert_allclose([found.value, *found.grads["w"]], [value, *grads["w"]], rtol=1e-12)
    assert found.grads["steps"] is None


SHARDS = {
    "arrays": lambda client: np.array_split(DATA, 11),
    "one": lambda client: [DATA],
    "frames": lambda client: [pd.DataFrame(rows) for rows in np.array_split(DATA, 2)],
    "futures": lambda client: client.scatter(np.array_split(DATA, 11)),
    "collection": lambda client: dask.array.from_array(DATA, chunks=(10, 2)),
}


@pytest.mark.parametrize("kind", SHARDS)
def test_it_gives_the_sum_of_one_process_and_the_same_bits_each_time(kind, client):
    total = gf.distributed.sum_over(gradient, SHARDS[kind](client), client)
    assert_is_the_whole(first := total(PARAMS))
    for _ in range(2):
        assert gf.tree.ravel(total(PARAMS))[0].tobytes() == gf.tree.ravel(first)[0].tobytes()


class Counted:
    sent = 0

    def __reduce__(self):
        Counted.sent += 1
        return Counted, ()


def test_the_function_and_the_shards_travel_once(client):
    cube, marker = gf.Jit(lambda x: x**3), Counted()

    def compilations(params, shard):
        return marker and cube(params), np.arange(9) == cube.cache_info().misses

    total = gf.distributed.sum_over(compilations, [Counted() for _ in range(4)], client)
    total(1.0)
    sent = Counted.sent
    for _ in range(3):
        value, counts = total(2.0)
    assert value == 32 and counts[1] == 4 and Counted.sent == sent


@dataclasses.dataclass(frozen=True)
class Site:
    number: int


class Units:
    length = 1.0


Mode, Pair = enum.Enum("Mode", "ON OFF"), collections.namedtuple("Pair", "a b")
SCALE, CONFIG, WEIGHTS = 1.0, {"mode": "plain", "unread": 0, "units": Units()}, np.ones(2)
MODE, SQUASH, NAMES, PAIR, MATRIX = Mode.ON, np.abs, {"a"}, Pair(1.0, 2.0), scipy.sparse.csr_array(np.eye(2))
SITES, RATES = np.array(["north", "south"]), {"a": 1.0, "bb": 0.0}


@gf.Jit
def configured(params, shard):
    params = params * np.sum(SITES == "north") * sum(len(key) * rate for key, rate in RATES.items())
    one = SQUASH(params) * (MODE is Mode.ON) * len(NAMES) * PAIR.a * scipy.stats.norm.cdf(99 * params)
    return SCALE * shard * len(CONFIG["mode"]) * CONFIG["units"].length * (MATRIX @ (one * WEIGHTS)).sum()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SCALE", lambda patch: patch.setitem(globals(), "SCALE", 10.0)),
        ("WEIGHTS", lambda patch: patch.setitem(globals(), "WEIGHTS", np.zeros(2))),
        ("CONFIG.mode", lambda patch: patch.setitem(CONFIG, "mode", "other than that")),
        ("MODE", lambda patch: patch.setitem(globals(), "MODE", Mode.OFF)),
        ("SQUASH", lambda patch: patch.setitem(globals(), "SQUASH", np.sin)),
        ("NAMES", lambda patch: patch.setitem(globals(), "NAMES", {"a", "b"})),
        ("PAIR.a", lambda patch: patch.setitem(globals(), "PAIR", Pair(3.0, 2.0))),
        ("MATRIX", lambda patch: patch.setitem(globals(), "MATRIX", 2 * MATRIX)),
        ("SITES", lambda patch: patch.setitem(globals(), "SITES", np.array(["north", "north"]))),
        ("RATES", lambda patch: patch.setitem(globals(), "RATES", {"cc": 1.0, "bb": 0.0})),
        ("length", lambda patch: patch.setattr(Units, "length", 2.0)),
    ],
)
def test_a_global_that_the_workers_do_not_share_is_refused(name, change, client, monkeypatch):
    total = gf.distributed.sum_over(configured, [1.0, 2.0], client)
    monkeypatch.setitem(CONFIG, "unread", 1)
    assert total(1.0) == 30
    change(monkeypatch)
    with pytest.raises(gf.TransformError, match=f"{name}` has another value"):
        total(1.0)


@pytest.mark.parametrize(
    "make",
    [np.int64, np.str_, Fraction, datetime.date.fromordinal, pd.Timestamp, lambda k: (2**70, k), Site],
)
@pytest.mark.parametrize("hold", [lambda x: x, lambda x: {x: 1.0}, lambda x: [x], lambda x: {x}])
def test_values_of_other_types_are_told_apart(make, hold):
    assert _digest(hold(make(1))) == _digest(hold(make(1))) != _digest(hold(make(2)))


def test_an_address_is_no_difference():
    first, second = (compile("1", "script", "eval") for _ in range(2))
    assert _digest(first) == _digest(second)


def test_an_error_names_the_users_line(client):
    def pick(params, shard):
        return shard[params]

    with pytest.raises(IndexError) as caught:
        gf.distributed.sum_over(gf.Jit(pick), [DATA, DATA[:3]], client)(np.int64(5))
    assert f"line {pick.__code__.co_firstlineno + 1}" in "".join(caught.value.__notes__)
    with pytest.raises(gf.TransformError) as caught:
        gf.distributed.sum_over(gf.Grad(pick), [DATA], client)(1)
    assert caught.value.code == "NOT_DIFFERENTIABLE" and caught.value.location.file == __file__
    with pytest.raises(gf.TransformError, match="drawing"):
        gf.distributed.sum_over(gf.Jit(lambda params, shard: params * np.random.normal()), [DATA], client)(
            1.0
        )
    with pytest.raises(ValueError, match="different shapes"):
        gf.distributed.sum_over(lambda params, shard: shard, [DATA, DATA[:1]], client)(0)


@pytest.mark.parametrize("empty", [0, 3, 8])
def test_a_shard_that_gives_none_cannot_drop_others(empty, client):
    shards = [np.ones(int(k != empty)) for k in range(16)]
    total = gf.distributed.sum_over(lambda p, x: (p, p * x.sum() if len(x) else None), shards, client)
    with pytest.raises(ValueError, match="such as None"):
        total(1.0)


@pytest.mark.parametrize("shards", [DATA, {"x": DATA}, 3, []])
def test_what_is_no_list_of_shards_is_refused(shards, client):
    with pytest.raises((TypeError, ValueError), match="shard"):
        gf.distributed.sum_over(gradient, shards, client)


def test_a_worker_that_dies_costs_a_recomputation(client, tmp_path):
    def dying_once(params, rows):
        if params["dies"] and rows[0, 0] == DATA[50, 0] and not (mark := Path(params["dies"])).exists():
            mark.write_text(str(os.getpid()))
            time.sleep(0.1)
            os._exit(1)
        return gradient(PARAMS, rows)

    total = gf.distributed.sum_over(dying_once, np.array_split(DATA, 11), client)
    before = total({"dies": ""})
    assert_is_the_whole(after := total({"dies": str(tmp_path / "died")}))
    assert int((tmp_path / "died").read_text()) not in client.run(os.getpid).values()
    assert after.value == before.value
