"""Transformed functions travel to other processes, and compile there."""

import copy
import pickle
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.processes import run_script

X = np.array([1.0, -2.0])


def cube(x):
    return x**3


@gf.Jit
@gf.Vmap
@gf.Grad
def decorated(x):
    return x**3


@gf.Custom
def steep(x):
    return x


@steep.pullback
def _(x, dy):
    return 7 * dy


@dataclass
class Spring:
    stiffness: float

    @gf.Jit
    @gf.Grad
    def energy(self, x):
        return self.stiffness * x * x

    def force(self, x):
        return self.stiffness * x

    slope = gf.Grad(force)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize(
    ("function", "argument", "expected"),
    [
        (gf.Jit(gf.Grad(cube)), 2.0, [8, 12]),
        (gf.Jit(gf.Vmap(gf.Grad[0](cube), out_axes=-1)), X, [[1, -8], [3, 12]]),
        (gf.Hessian(cube), 2.0, 12),
        (decorated, X, [[1, -8], [3, 12]]),
        (gf.NoGrad(decorated), X, [[1, -8], [3, 12]]),
        (gf.Jit(gf.Grad(steep)), 2.0, [2, 7]),
        (Spring(3.0).energy, 2.0, [12, 12]),
        (Spring(3.0).slope, 2.0, [6, 3]),
        (gf.Jit(gf.Grad(Spring(3.0).force)), 2.0, [6, 3]),
    ],
)
def test_a_function_survives_pickling_before_and_after_a_call(pickler, function, argument, expected):
    for _ in range(2):
        np.testing.assert_array_equal(pickler.loads(pickler.dumps(function))(argument), expected)
        function(argument)


def test_a_decorated_function_is_pickled_by_name_and_any_other_starts_afresh():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    function = gf.Jit(cube)
    function(2.0)
    assert (
        pickle.loads(pickle.dumps(function)).cache_info() == copy.deepcopy(function).cache_info() == (0, 0, 0)
    )


def test_a_notebooks_function_keeps_its_branches(tmp_path):
    sent = tmp_path / "function.pickle"
    cells = [
        "import cloudpickle, pathlib, gradfuse as gf",
        "def kink(x):\n    return x * x if x > 0 else -x",
        "@gf.Jit\n@gf.Grad\ndef f(x):\n    return 2 * kink(x)",
        f"pathlib.Path({str(sent)!r}).write_bytes(cloudpickle.dumps(f))",
    ]
    run_script(
        f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in {cells!r}:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
        """,
        IPYTHONDIR=str(tmp_path),
    )
    function = pickle.loads(sent.read_bytes())
    assert (function(3.0), function(-3.0)) == ((18, 12), (6, -2))


def test_models_and_optimisers_pickle():
    things = gf.nn.MLP([2, 3, 1], gf.nn.sigmoid), gf.optim.AdamW(gf.optim.CosineDecay(0.1, 5))
    assert pickle.loads(pickle.dumps(things)) == things


def test_a_scripts_functions_run_where_the_script_is_absent(tmp_path):
    sent = tmp_path / "functions.pickle"
    run_script(f"""
        import cloudpickle, pickle

        @gf.Custom
        def steep(x):
            return x

        @steep.pushforward
        def _(x, dx):
            return steep(x), 7 * dx

        def halved(x):
            while x > 1:
                x = x / 2
            return x

        @gf.Jit
        @gf.Grad
        def decorated(x):
            return steep(halved(x))

        decorated(3.0)
        assert pickle.loads(pickle.dumps(decorated)) is decorated
        with open({str(sent)!r}, "wb") as file:
            cloudpickle.dump([decorated, gf.Jit(gf.Grad(lambda x: x * x if x > 0 else -x))], file)
    """)
    printed = run_script(f"""
        import pickle
        import tests.helpers.baseline_cpu  # another machine

        with open({str(sent)!r}, "rb") as file:
            for function in pickle.load(file):
                print(*function(3.0), function.cache_info().misses, "vmul" in function.assembly(3.0))
    """)
    assert printed.splitlines() == ["0.75 1.75 1 False", "9.0 6.0 1 False"]
