"""For every row of the function table: both modes agree, and so do all four ways to a second derivative."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

from gradfuse.ir.interpreter import interpret
from gradfuse.tracing import capture
from gradfuse.tracing.functions import Arguments
from gradfuse.tracing.programs import trace_program
from gradfuse.transforms.autodiff.forward import push_forward
from gradfuse.transforms.autodiff.reverse import pull_back
from gradfuse.transforms.simplify import simplify
from gradfuse.transforms.simplify.dead_code import drop_dead_code
from tests.programs.function_inputs import arguments
from tests.programs.function_rows import ROWS, label, loss_of
from tests.programs.function_table_math import VALUES_ONLY


def has_floats(row):
    return row not in VALUES_ONLY and any(x.dtype.kind == "f" for x in arguments(row, "plain", np.float64))


def derivative(mode, function, wrt):
    both = mode(function, wrt, range(len(function.results)))
    return drop_dead_code(replace(both, results=both.results[len(function.results) :]))


def dot(xs, ys):
    return sum(map(np.vdot, xs, ys))


@pytest.mark.parametrize("row", list(filter(has_floats, ROWS)), ids=label)
@pytest.mark.sweep
def test_modes_agree(row):
    args, rng, loss = arguments(row, "plain", np.float64), np.random.default_rng(0), loss_of(row)
    with warnings.catch_warnings(action="ignore"):
        function = simplify(trace_program(lambda x: capture.call(loss, x), Arguments.of([args], {})).block)
    wrt = [k for k, x in enumerate(args) if x.dtype.kind == "f"]
    u, v = ([rng.normal(size=args[k].shape) for k in wrt] for _ in range(2))
    slope, gradient = derivative(push_forward, function, wrt), derivative(pull_back, function, wrt)
    first = [*interpret(slope, args + u), dot(interpret(gradient, [*args, 1.0]), u)]
    second = [
        *interpret(derivative(push_forward, slope, wrt), args + u + v),
        dot(interpret(derivative(pull_back, slope, wrt), [*args, *u, 1.0]), v),
        dot(interpret(derivative(push_forward, gradient, wrt), [*args, 1.0, *v]), u),
        dot(interpret(derivative(pull_back, gradient, wrt), [*args, 1.0, *u]), v),
    ]
    for found in first, second:
        np.testing.assert_allclose(found, found[0], rtol=1e-8, atol=1e-9, equal_nan=False)
