"""gf.save and gf.load: exact round trips, atomic writes, and a named cause for every bad file."""

import json
import os
import pickle
import threading
from collections import Counter, OrderedDict
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gradfuse as gf

FIXTURE = Path(__file__).parent / "fixtures" / "tree_v1.npz"


@dataclass
class Settings:
    rate: float
    name: str


def sample():
    return {
        "params": [{"weights": np.arange(6, dtype=np.float32).reshape(2, 3).T, "bias": np.array(-0.0)}],
        "optimiser": gf.optim.SGDState(12, None),
        "key": gf.random.key(7),
        "settings": Settings(0.25, "naïve\n"),
        3: (True, np.int8(-5), np.zeros((0, 2)), np.array([np.nan, np.inf])),
    }


def blank():
    return gf.tree.zeros_like(sample())


def assert_same(tree, expected):
    assert repr(tree) == repr(expected)
    for x, y in zip(gf.tree.leaves(tree), gf.tree.leaves(expected), strict=True):
        assert (type(x), np.asarray(x).tobytes()) == (type(y), np.asarray(y).tobytes())


@pytest.fixture
def saved(tmp_path):
    gf.save(tmp_path / "checkpoint", sample())
    return tmp_path / "checkpoint"


def rewrite(path, change, write=np.savez):
    with np.load(path) as archive:
        arrays = dict(archive)
    with open(path, "wb") as file:
        write(file, **change(arrays))


def test_a_tree_comes_back_exactly(saved):
    assert_same(gf.load(saved, like=blank()), sample())
    assert os.listdir(saved.parent) == ["checkpoint"]
    assert gf.load(saved, like=blank())["key"].flags.writeable


def test_a_file_of_version_1_still_loads():
    assert_same(gf.load(FIXTURE, like=blank()), sample())


@pytest.mark.parametrize("cls", [dict, OrderedDict])
def test_dicts_match_by_key(tmp_path, cls):
    gf.save(tmp_path / "a.npz", cls(a=1.0, b=2.0))
    assert gf.load(tmp_path / "a.npz", like=cls(b=0.0, a=0.0)) == {"a": 1.0, "b": 2.0}


def test_a_compressed_file_of_the_other_byte_order_loads(saved):
    rewrite(
        saved, lambda xs: {k: x.astype(x.dtype.newbyteorder()) for k, x in xs.items()}, np.savez_compressed
    )
    assert_same(gf.load(saved, like=blank()), sample())


def test_every_truncation_is_named(saved):
    whole = saved.read_bytes()
    for length in range(2, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cannot load .*checkpoint: it is truncated"):
            gf.load(saved, like=blank())


def test_no_damaged_byte_changes_a_value(saved):
    whole, like, refused = saved.read_bytes(), blank(), 0
    for position in range(0, len(whole), 3):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert_same(gf.load(saved, like=like), sample())
        except ValueError as error:
            refused += str(error).startswith("cannot load")
    assert refused > len(whole) / 6


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(pickle.dumps({})), "not an .npz file"),
        (lambda path: rewrite(path, lambda xs: {"w": np.ones(3)}), "not written by gf.save"),
        (lambda path: rewrite(path, lambda xs: xs | {"leaf_1": np.array(None)}), r"\['bias'\] is object"),
        (lambda path: rewrite(path, lambda xs: {"gradfuse": np.array([{}])}), "damaged.*allow_pickle=False"),
        (lambda path: rewrite(path, lambda xs: {"gradfuse": xs["gradfuse"]}), "damaged.*leaf_0"),
        (
            lambda path: rewrite(path, lambda xs: {"gradfuse": np.bytes_(json.dumps({"version": 2}))}),
            "format version 2",
        ),
    ],
)
def test_a_foreign_file_is_named(saved, spoil, cause):
    spoil(saved)
    with pytest.raises(ValueError, match=cause):
        gf.load(saved, like=blank())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"key": np.zeros(3, np.uint32)}, r"tree\['key'\] is uint32 of shape \(2,\) in the file.*\(3,\)"),
        ({"key": np.zeros(2)}, "but float64"),
        ({"extra": 1.0}, r"tree\['extra'\] is missing in the file"),
        ({"params": []}, r"\['weights'\] is an array in the file, but missing in `like`"),
        ({"settings": Settings(0.0, "other")}, r"\.name is 'naïve.*but 'other'"),
    ],
)
def test_a_mismatch_is_named(saved, change, cause):
    with pytest.raises(ValueError, match=cause):
        gf.load(saved, like=blank() | change)


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    def half_written(file, **arrays):
        file.write(b"PK")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", half_written)
    with pytest.raises(KeyboardInterrupt):
        gf.save(saved, blank())
    assert os.listdir(saved.parent) == ["checkpoint"]
    assert_same(gf.load(saved, like=blank()), sample())


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX links and permissions")
def test_saving_again_keeps_links_and_permissions(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    saved.chmod(0o600)
    gf.save(link, 2.0)
    assert (gf.load(saved, like=0.0), saved.stat().st_mode & 0o777) == (2.0, 0o600)


def test_what_would_be_lost_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"tree\[0\] is a SimpleNamespace"):
        gf.save(tmp_path / "a", [SimpleNamespace(w=np.ones(2))])
    with pytest.raises(gf.TransformError, match="SIDE_EFFECT"):
        gf.Jit(lambda x: gf.save(tmp_path / "a", x))(1.0)
    with pytest.raises(FileNotFoundError, match="no directory"):
        gf.save(tmp_path / "absent" / "a", 1.0)
    assert not os.listdir(tmp_path)


class Named:
    def __init__(self, context, *parts):
        self.context, self.parts = context, parts


gf.tree.register(Named, lambda x: (x.parts, x.context), lambda context, parts: Named(context, *parts))


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: ("mean", "variance"), ("variance", "mean")),
        (lambda: 1, 1.0),
        (lambda: frozenset("abc"), frozenset("abd")),
        (lambda: {"a": 0, "b": 1}, {"a": 1, "b": 0}),
        (lambda: Settings(0.5, "a"), Settings(0.25, "a")),
        (lambda: SimpleNamespace(f=np.sin, lock=threading.Lock()), SimpleNamespace(f=np.cos)),
        (lambda: np.arange(2000), np.arange(2000) * (np.arange(2000) != 1000)),
    ],
)
def test_the_context_of_a_registered_class_is_compared(tmp_path, make, other):
    gf.save(tmp_path / "a", [Named(first := make(), 1.0, 2.0)])
    assert gf.load(tmp_path / "a", like=[Named(make(), 0.0, 0.0)])[0].parts == (1.0, 2.0), first
    for like in (Named(other, 0.0, 0.0), (0.0, 0.0)):
        with pytest.raises(ValueError, match=r"tree\[0\] is a Named with the context"):
            gf.load(tmp_path / "a", like=[like])


def test_a_file_without_contexts_still_loads(tmp_path):
    manifest = {"version": 1, "leaves": ["tree[0]", "tree[1]"], "static": {}}
    encoded = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    np.savez(tmp_path / "a.npz", gradfuse=encoded, leaf_0=1.0, leaf_1=2.0)
    assert gf.load(tmp_path / "a.npz", like=Named("any", 0.0, 0.0)).parts == (1.0, 2.0)


@pytest.mark.parametrize("cls", [dict, OrderedDict, Counter])
def test_keys_take_the_order_of_like_unless_their_order_is_state(tmp_path, cls):
    saved = cls({"a": cls({1: 1.0, "1": 2.0}), "b": None, "c": 3.0})
    gf.save(tmp_path / "a", saved)
    loaded = gf.load(tmp_path / "a", like=cls({"c": 0.0, "b": None, "a": cls({"1": 0.0, 1: 0.0})}))
    assert dict(loaded) == dict(saved)
    assert gf.tree.leaves(loaded) == ([1.0, 2.0, 3.0] if cls is OrderedDict else [3.0, 2.0, 1.0])


def test_keys_and_empty_containers_must_match(tmp_path):
    gf.save(tmp_path / "a", {1: 1.0, "seen": []})
    for like in ({"1": 0.0, "seen": []}, {1: 0.0}, {1: 0.0, "other": []}):
        with pytest.raises(ValueError, match="another tree"):
            gf.load(tmp_path / "a", like=like)


def test_part_of_a_tree_can_be_loaded(tmp_path):
    layers = [{"w": np.arange(3.0), "b": 2.0}, {"w": np.ones(2), "b": 5.0}]
    gf.save(path := tmp_path / "run.npz", {"model": layers, "state": (7, "adam"), "notes": []})
    found = gf.load(path, like={"model": [None, {"b": 0.0}], "state": ()}, partial=True)
    assert found == {"model": [None, {"b": 5.0}], "state": ()}
    for like, words in [
        ({"modl": 0.0}, "missing in the file"),
        ({"state": (0, "sgd")}, "'adam' in the file"),
    ]:
        with pytest.raises(ValueError, match=words):
            gf.load(path, like=like, partial=True)
    with pytest.raises(ValueError, match="another tree"):
        gf.load(path, like={"model": layers})
