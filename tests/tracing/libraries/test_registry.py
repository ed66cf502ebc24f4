"""The registry as a whole, against the page that lists it and against NumPy's signatures."""

import importlib
import inspect
import runpy
from pathlib import Path

import numpy as np

from gradfuse.tracing import libraries
from gradfuse.tracing.core import registry


def test_the_list_of_functions_is_current():
    for library in ("scipy", "pandas", "numba"):  # the list covers them all
        importlib.import_module(library)
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "list_functions.py"))
    for path, text in tool["pages"]().items():
        assert path.read_text("utf-8") == text, "run python tools/list_functions.py"


def test_positional_parameters_stand_where_numpys_do():
    """Otherwise `np.var(x, 0, None, None, 1)` could silently mean something else."""
    libraries.load()
    compared = 0
    for callee, implementation in registry.IMPLEMENTATIONS.items():
        if type(callee) is type(np.sum):
            try:
                signatures = inspect.signature(callee), inspect.signature(implementation)
            except ValueError:  # older NumPy has no signature for functions written in C
                continue
            for theirs, ours in zip(*(signature.parameters.values() for signature in signatures)):
                if (
                    theirs.kind == ours.kind == ours.POSITIONAL_OR_KEYWORD
                    and theirs.default is not theirs.empty
                ):
                    assert ours.name == theirs.name, callee
                    compared += 1
    assert compared > 200
