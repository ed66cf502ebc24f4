import gc
import importlib
import os
import signal
import sys
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

from gradfuse.runtime import layout, settings
from tests.helpers import optional


def pytest_addoption(parser):
    parser.addoption("--sweeps", action="store_true", help="run only the cases of sweeps that are left out")
    parser.addoption("--portable-entry", action="store_true", help="run every call of a Jit through Python")
    parser.addoption("--baseline-cpu", action="store_true", help="generate code for the oldest CPU (SSE2)")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    if config.getoption("--portable-entry"):
        layout.holds = lambda: False
    if config.getoption("--baseline-cpu"):
        importlib.import_module("tests.helpers.baseline_cpu")


def pytest_collection_modifyitems(config, items):
    """Every third case of a sweep runs, or with `--sweeps` the others. One that is named always does."""
    cases, parts = Counter(), ([], [])
    is_named = any("::" in arg for arg in config.args)
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_left_out = bool(item.get_closest_marker("sweep") and cases[test] % 3) and not is_named
        parts[is_left_out != config.getoption("--sweeps")].append(item)
        cases[test] += 1
    items[:] = parts[0]
    config.hook.pytest_deselected(items=parts[1])


@contextmanager
def skipping_without_libraries():
    """A script's error counts too, as a test that runs one fails with what it printed."""
    try:
        yield
    except Exception as error:
        if library := optional.wanted_by("".join(traceback.format_exception(error))):
            pytest.skip(f"needs {library}", allow_module_level=True)
        raise


class Module(pytest.Module):
    def collect(self):
        with skipping_without_libraries():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    optional.require_present(list(item.callspec.params.values()) if hasattr(item, "callspec") else [])
    with skipping_without_libraries():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def temporary_disk_cache(tmp_path_factory):
    """Tests, and the processes they start, never touch the user's own cache."""
    os.environ["GRADFUSE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Or each full collection walks the libraries and thousands of collected tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_generators():
    modules = [module for name, module in sys.modules.items() if name.startswith("tests.")]
    found = [vars(module).get(name) for module in modules for name in ("rng", "RNG")]
    return [
        x for x in found if isinstance(x, np.random.Generator) and type(x.bit_generator) is np.random.PCG64
    ]


@pytest.fixture(autouse=True)
def own_draws(request, shared_generators):
    """A test's inputs must not depend on which tests its worker has run before."""
    state = np.random.PCG64(zlib.crc32(request.node.nodeid.encode())).state
    for generator in shared_generators:
        generator.bit_generator.state = state


@pytest.fixture
def restore_settings():
    """Undoes the test's calls of `gf.configure`."""
    before = dict(settings.chosen)
    yield
    settings.chosen.clear()
    settings.change(before)


@pytest.fixture(params=["native", "portable"])
def entry(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(layout, "holds", lambda: False)
    return request.param


@pytest.fixture
def native():
    if not layout.holds():
        pytest.skip("needs the native entry")
