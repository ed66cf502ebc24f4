"""Every registered function in NumPy, the interpreter and native code, with derivatives and batching."""

import functools
import importlib
import sys
import warnings

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.tracing import libraries
from gradfuse.tracing.core import registry
from tests.helpers.agreement import interpreted
from tests.programs import function_table_math
from tests.programs.function_inputs import LAYOUTS, arguments
from tests.programs.function_rows import RAGGED, ROWS, label, loss_of, outputs

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-11}
TOLERANCES = (1e-10, 1e-9, 5e-4, 1e-11)  # of gradients, second order, float32 gradients and batches
STEP = 1e-6


@pytest.fixture(autouse=True)
def quietly():
    """Plain NumPy warns of empty means and the like, and these compilations are not worth keeping."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.fixture(autouse=True)
def without_disk_cache(restore_settings):
    gf.configure(cache=False)


def outputs_and_aliases(row, args):
    """A view changes when the arguments are overwritten afterwards, and a copy does not."""
    found = outputs(row, args)
    before = [x.copy() if isinstance(x, np.ndarray) else x for x in found]
    for x in found[-len(args) :]:
        x[...] = 1
    return before + found


def class_of(x):
    """On Windows `np.intc` is another class than `np.int32`, with an equal dtype."""
    return np.int32 if type(x) is np.intc else type(x)


def assert_same(actual, expected, tolerance, case):
    assert len(actual) == len(expected), case
    for position, (ours, theirs) in enumerate(zip(actual, expected)):
        where = f"output {position} for {case}"
        assert class_of(ours) is class_of(theirs), where
        scale = np.max(np.abs(np.asarray(theirs, complex)), initial=1, where=np.isfinite(theirs))
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg=where, strict=True)


def check_values(row):
    """Where NumPy raises, so must we. The cases that hold are compiled as one function, then reused."""
    valid = {}
    for dtype in TOLERANCE:
        function = gf.NoGrad(lambda args: outputs_and_aliases(row, args))
        for layout in LAYOUTS:
            args = arguments(row, layout, dtype)
            try:
                expected = outputs_and_aliases(row, args)
            except Exception as error:
                assert layout in ("empty", "0-d", "broadcast"), error
                check_raises(function, args, error)
                continue
            assert_same(function(args), expected, TOLERANCE[dtype], (layout, dtype))
            valid[layout, dtype] = args
    shapes = [(layout, dtype) for layout, dtype in valid if layout == "plain" or dtype is np.float64]
    shapes = [case for case in shapes if case[0] not in ("strided", "broadcast")]
    compiled = gf.Jit(lambda cases: [outputs(row, args) for args in cases])
    for layout in ("plain", "strided", "broadcast"):
        cases = [(layout, d) if old == "plain" and (layout, d) in valid else (old, d) for old, d in shapes]
        for case, actual in zip(cases, compiled([valid[case] for case in cases])):
            assert_same(actual, outputs(row, valid[case]), TOLERANCE[case[1]], ("native", *case))


def check_raises(function, args, error):
    """For input of the wrong rank or size, NumPy's class is often an accident of its source."""
    with pytest.raises((type(error), ValueError, IndexError, TypeError, gf.TransformError)):
        function(args)


def check_derivatives_and_batching(row):
    args, other = (arguments(row, "plain", np.float64, seed) for seed in (0, 1))
    singles, loss = arguments(row, "plain", np.float32), loss_of(row)
    floats = [
        k for k, x in enumerate(args) if x.dtype.kind == "f" and row not in function_table_math.VALUES_ONLY
    ]
    directions = {k: np.random.default_rng(k).normal(size=args[k].shape) for k in floats}

    def gradient(args):
        grads = gf.Grad(loss)(args).grads if floats else ()
        return [grads[k] for k in floats]

    def slope(args):
        return sum(np.sum(grad * directions[k]) for k, grad in zip(floats, gradient(args)))

    def alike(args):
        """Under Vmap, only the results may not be ragged."""
        return [np.sum(y) if row in RAGGED else y for y in outputs(row, args)]

    def everything(args, singles, batch):
        second = gf.Grad(slope)(args).grads if floats else ()
        batched = gf.Vmap(lambda *one: alike(one))(*batch)
        return gradient(args), [second[k] for k in floats], gradient(singles), batched

    batch = [np.stack(pair) for pair in zip(args, other)]
    compiled = gf.Jit(everything)
    first, second, single, batched = native = compiled(args, singles, batch)
    for ours, theirs, tolerance in zip(native, interpreted(compiled, args, singles, batch), TOLERANCES):
        assert_same(ours, theirs, tolerance, "native code against the interpreter")
    looped = [np.stack(pair) for pair in zip(alike(args), alike(other))]
    assert_same(batched, looped, TOLERANCE[np.float64], "Vmap")
    if not floats:
        return
    ahead, behind = (
        [np.asarray(x + step * directions[k]) if k in floats else x for k, x in enumerate(args)]
        for step in (STEP, -STEP)
    )
    terms = np.concatenate([np.ravel(grad * directions[k]) for k, grad in zip(floats, first)])
    difference = (loss(ahead) - loss(behind)) / (2 * STEP)
    np.testing.assert_allclose(
        terms.sum(), difference, 1e-6, 1e-6 * (1 + np.linalg.norm(terms)), equal_nan=False
    )
    pairs = zip(*(compiled(point, singles, batch)[0] for point in (ahead, behind)))
    assert_same(second, [np.asarray((a - b) / (2 * STEP)) for a, b in pairs], 1e-6, "second order")
    assert_same(single, [x.astype(np.float32) for x in first], TOLERANCES[2], "the float32 gradient")


@pytest.mark.parametrize("row", ROWS, ids=label)
def test_row(row):
    check_values(row)
    check_derivatives_and_batching(row)


# The rest of stdlib only passes on the table's own calls.
IMPLEMENTING = tuple(
    f"gradfuse.tracing.libraries.{name}"
    for name in ("numpy", "stdlib.math", "stdlib.cmath", "stdlib.numbers")
)


class Recording(dict):
    """A registry that notes what is looked up for the table itself, rather than for another function."""

    def __init__(self, entries):
        super().__init__(entries)
        self.seen = set()

    def __getitem__(self, callee):
        frame = sys._getframe()
        while frame and "function_table" not in frame.f_code.co_filename:
            if frame.f_globals.get("__name__", "").startswith(IMPLEMENTING):
                return super().__getitem__(callee)
            frame = frame.f_back
        if frame:
            self.seen.add(callee)
        return super().__getitem__(callee)


def test_every_registered_function_is_in_the_table(monkeypatch, request):
    libraries.load()
    registered = {callee for callee, f in registry.IMPLEMENTATIONS.items() if is_built_in(f)}
    named = [name for name, f in registry.BY_NAME.items() if is_built_in(f)]
    for module, _, name in (name.rpartition(".") for name in named):
        registered.add(getattr(importlib.import_module(module), name, None))
    recording = Recording(registry.IMPLEMENTATIONS)
    # What is registered on first use meanwhile is not registered again.
    request.addfinalizer(functools.partial(registry.IMPLEMENTATIONS.update, recording))
    monkeypatch.setattr(registry, "IMPLEMENTATIONS", recording)
    for row in ROWS:
        gf.NoGrad(functools.partial(outputs, row)).ir(arguments(row, "plain", np.float64))
    recording.seen.add(np.empty_like)  # a row calls it, and the call is turned into np.zeros_like
    assert not sorted(map(registry.name_of, registered - recording.seen - {None}))


def is_built_in(implementation):
    """Other tests register rules of their own."""
    module = getattr(implementation, "func", implementation).__module__
    is_optional = getattr(implementation, "module", "").startswith(
        "scipy"
    )  # SciPy's have tables of their own
    return module.startswith(("gradfuse.tracing", "gradfuse.grad")) and not is_optional
