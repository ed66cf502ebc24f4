"""Runs seeds of array programs or of random IR, which reach into the lowering to move and guard it."""

import traceback
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gradfuse.ir.interpreter import interpret
from gradfuse.ir.printer import format_function
from gradfuse.lowering.lower import lower
from gradfuse.runtime.executable import Executable
from tests.generators.random_tuning import random_tuning
from tests.generators.random_views import random_function

from .guards import run_guarded
from .trials import Trial, case, judge


def judge_ir(seed, guards):
    """Random IR has only small integers for values, so native code must give the interpreter's exactly."""
    function, arguments = random_function(seed)
    try:
        run = run_guarded if guards else lambda f, xs: Executable(lower(f)).run(xs)
        for result, expected in zip(run(function, arguments), interpret(function, arguments), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    except Exception as error:
        return "FAILED", error
    return "agreed", None


def show_program(seed):
    program, stack = case(seed)
    verdict, error = judge(program, stack, seed)
    for part in ("results", "statements") * 2 if error else ():
        for item in reversed(getattr(program, part)):
            smaller = replace(program, **{part: tuple(x for x in getattr(program, part) if x is not item)})
            found, why = judge(smaller, stack, seed)
            if smaller.results and found == verdict and "NameError" not in repr(why):
                program, error = smaller, why
    print(f"seed {seed}, under {stack}: {verdict}")
    inputs = {**program.arguments, **program.constants}
    for (name, x), layout in zip(inputs.items(), Trial(program, seed).layouts + ["C"] * len(inputs)):
        print(f"{name}: {x.dtype}{list(x.shape)} {layout}" if isinstance(x, np.ndarray) else f"{name} = {x}")
    print(program.source + "".join(traceback.format_exception(error, limit=-3) if error else ""))


def tuned(seed):
    return random_tuning(seed) if seed % 2 else nullcontext()


def report(seed, options):
    with tuned(seed):
        verdict, error = judge_ir(seed, options.guards) if options.ir else judge(*case(seed), seed)
    return verdict, repr(str(error).strip().partition("\n")[0][:200]), ""


def show(seed, options):
    if options.ir:
        print(format_function(random_function(seed)[0]))
        print(seed, *report(seed, options))
    else:
        with tuned(seed):
            show_program(seed)
