from pathlib import Path

import numpy as np
import pytest

from gradfuse import configure
from gradfuse.runtime import settings
from gradfuse.runtime.executable import Executable
from tests.helpers import kernels


@pytest.fixture(autouse=True)
def blank_settings(restore_settings, monkeypatch):
    settings.chosen.clear()
    for name in ("GRADFUSE_NUM_THREADS", "OMP_NUM_THREADS", "GRADFUSE_CACHE"):
        monkeypatch.delenv(name, raising=False)


def test_the_thread_count_comes_from_the_most_specific_source(monkeypatch):
    assert settings.num_threads() == settings.usable_cpus()
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert settings.num_threads() == settings.usable_cpus()
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert settings.num_threads() == 5
    monkeypatch.setenv("GRADFUSE_NUM_THREADS", "6")
    assert settings.num_threads() == 6
    configure(num_threads=np.int64(7))
    configure(cache=False)
    assert settings.num_threads() == 7


@pytest.mark.parametrize("group", ["", "system.slice", "system.slice/fit.service"])
def test_a_quota_of_any_enclosing_control_group_limits_the_default(group, tmp_path):
    (tmp_path / "system.slice/fit.service").mkdir(parents=True)
    (tmp_path / "other.slice").mkdir()
    (tmp_path / "other.slice/cpu.max").write_text("100000 100000\n")
    (own := tmp_path / "own").write_text("0::/system.slice/fit.service\n")
    quota = settings._quota.__wrapped__
    assert quota(tmp_path, own) > settings.MAX_THREADS
    (tmp_path / group / "cpu.max").write_text("max 100000\n")
    assert quota(tmp_path, own) > settings.MAX_THREADS
    (tmp_path / group / "cpu.max").write_text("250000 100000\n")
    assert quota(tmp_path, own) == 3


def test_a_quota_of_the_older_control_groups_counts_too(tmp_path):
    (group := tmp_path / "cpu/job").mkdir(parents=True)
    (group / "cpu.cfs_quota_us").write_text("200000\n")
    (group / "cpu.cfs_period_us").write_text("100000\n")
    (own := tmp_path / "own").write_text("5:memory:/other\n4:cpu,cpuacct:/job\n")
    assert settings._quota.__wrapped__(tmp_path, own) == 2


def test_the_cache_directory_comes_from_the_most_specific_source(monkeypatch, tmp_path):
    monkeypatch.delenv("GRADFUSE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert settings.cache_directory() == tmp_path / "gradfuse"
    monkeypatch.setenv("GRADFUSE_CACHE_DIR", "elsewhere")
    assert settings.cache_directory() == Path("elsewhere")
    monkeypatch.setenv("GRADFUSE_CACHE", "0")
    assert settings.cache_directory() is None
    configure(cache=True, cache_dir=tmp_path)
    assert settings.cache_directory() == tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("GRADFUSE_NUM_THREADS", text) for text in ("0", "-1", "2.5", "all", "9999")),
        ("GRADFUSE_CACHE", "maybe"),
    ],
)
def test_a_bad_variable_is_named_by_the_first_compile(name, text, monkeypatch):
    monkeypatch.setenv(name, text)
    with pytest.raises(ValueError, match=f"{name} must be .* not '{text}'"):
        Executable(kernels.scale(1.0))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("num_threads", 0, ValueError),
        ("num_threads", 10**6, ValueError),
        ("num_threads", 2.0, TypeError),
        ("num_threads", True, TypeError),
        ("cache", "0", TypeError),
        ("cache_dir", 3, TypeError),
        ("cache_dir", "", ValueError),
        ("cache_dir", "a\0b", ValueError),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(name, value, error):
    with pytest.raises(error, match=name):
        configure(**{"num_threads": 3, name: value})
    assert not settings.chosen
