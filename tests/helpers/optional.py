"""The libraries that the tests can do without. A test that needs one that is not installed is skipped.

A module, a test or a script that cannot do without one just imports it: `tests/conftest.py` turns the error
into a skip. A module that needs it for only some tests imports it from here, and those skip when they use it.
"""

import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

LIBRARIES = ("scipy", "pandas", "numba", "sklearn", "pyarrow", "dask", "distributed", "torch", "jax")
_SCIPY = (
    *("fft", "integrate", "interpolate", "linalg", "optimize"),
    *("signal", "sparse", "spatial", "special", "stats"),
)
_MODULES = {  # by the name to import from here: that module, and others to load with it
    "pd": ["pandas"],
    "scipy": ["scipy", *(f"scipy.{name}" for name in _SCIPY), "scipy.sparse.linalg"],
    "sklearn": ["sklearn", "sklearn.linear_model", "sklearn.pipeline", "sklearn.preprocessing"],
    "sla": ["scipy.linalg"],
    **{name: [f"scipy.{name}"] for name in _SCIPY},
    "sparse": ["scipy.sparse", "scipy.sparse.linalg"],
}
_ROOT = Path(__file__).parents[2]
_SOURCE = [_ROOT / name for name in ("api", "base", "ir", "lowering", "runtime", "tracing", "transforms")]
_FAILED_IMPORT = re.compile(
    r'File "([^"]*)", line .*\n(?:(?!.*File "[^<]).*\n)*? *ModuleNotFoundError: No module named \'(\w+)'
)


def is_missing(library):
    return library in LIBRARIES and find_spec(library) is None


class Absent:
    """Stands for anything of a missing library's, so that tables of cases can still be built."""

    def __init__(self, path):
        self.__name__ = self.__qualname__ = path

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _used(Absent(f"{self.__name__}.{name}"))

    def __call__(self, *args, **kwargs):
        return _used(self)

    __add__ = __radd__ = __mul__ = __rmul__ = __neg__ = __call__


def _used(absent):
    if "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip(f"needs {absent.__name__.partition('.')[0]}")
    return absent


def require_present(case):
    """Skips a test whose parameters came from a missing library."""
    if isinstance(case, Absent):
        _used(case)
    parts = case.args if isinstance(case, partial) else case if type(case) in (list, tuple) else ()
    for part in parts:
        require_present(part)


def require_c_compiler():
    """Under emulation, the one on the path is the host's."""
    found = (
        shutil.which("cc") and subprocess.run(["cc", "-dumpmachine"], capture_output=True, text=True).stdout
    )
    if not found or found.partition("-")[0] != sysconfig.get_platform().rpartition("-")[2]:
        pytest.skip("needs a C compiler for this platform")


def imported(name, *needs):
    """A module from outside the tests, which imports these others but uses them only in some functions."""
    absent = {path: Absent(path) for path in needs if is_missing(path.partition(".")[0])}
    sys.modules.update(absent)
    try:
        return importlib.import_module(name)
    finally:
        for path in absent:
            del sys.modules[path]


def wanted_by(traceback):
    """The missing library whose import failed in this text. An import by gradfuse itself is a fault."""
    for file, library in _FAILED_IMPORT.findall(traceback):
        if is_missing(library) and not any(map(Path(file).is_relative_to, _SOURCE)):
            return library
    return None


def __getattr__(name):
    if name not in _MODULES:
        raise AttributeError(name)
    path, *others = _MODULES[name]
    if is_missing(path.partition(".")[0]):
        return Absent(path)
    for other in others:
        importlib.import_module(other)
    return importlib.import_module(path)
