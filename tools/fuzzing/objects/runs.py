"""Judges the programs of programs.py, through gradfuse's public names alone.

The referee is the plain function in a fresh copy of the module, and for a gradient central differences, with
a fresh copy for each. A run is all of a program's calls, at one trip count and under one transform.
"""

import ast
import linecache
import multiprocessing
import re
import sys
import tempfile
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import count, product
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

import gradfuse as gf

from .programs import Program, write_program

STEP = 1e-6
PATIENCE = 60  # seconds for one run, before it counts as a hang
_IEEE_ERRORS = ("math domain error", "math range error", "division by zero", "expected a ")
_DRIVER = """
if __name__ == "__main__":
    import importlib.util
    import sys

    import gradfuse as gf

    for name, transform in [("plain", lambda f: f), ("{stack}", lambda f: {applied})]:
        spec = importlib.util.spec_from_file_location("fresh", __file__)
        fresh = sys.modules["fresh"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(fresh)
        for call in fresh.calls(transform(fresh.f)):
            try:
                print(name, call())
            except Exception as error:
                print(name, "raises", type(error).__name__, error)
        if hasattr(fresh, "state"):
            print(name, "leaves", fresh.state())
"""
_files = count()


class Run(NamedTuple):
    stack: str  # of transforms, outermost first
    trips: int
    verdict: str  # right, refused or wrong
    reason: str = ""
    ieee: tuple[bool | None, ...] = ()  # for each call where Python's floats raise: did it give inf or NaN?


@contextmanager
def compiled(source: str) -> Iterator[CodeType]:
    """From a real file, as a user's module is."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"program_{next(_files)}.py")
        path.write_text(source)
        try:
            yield compile(source, str(path), "exec")
        finally:
            sys.modules.pop(path.stem, None)
            linecache.cache.pop(str(path), None)


def attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        return error


def outcomes(code: CodeType, transform: Callable[[Any], Any]) -> Iterator[Any]:
    """Each call's result or exception in a fresh copy, and then a list of the captured state after each."""
    module = ModuleType(Path(code.co_filename).stem)
    module.__file__, sys.modules[module.__name__] = code.co_filename, module
    exec(code, vars(module))
    states = []
    for call in module.calls(transform(module.f)):
        sys.modules[module.__name__] = module  # another copy may have run in between
        yield attempt(call)
        if hasattr(module, "state"):
            sys.modules[module.__name__] = module
            state = attempt(lambda: [float(x) for x in module.state()])
            states += [np.inf] if isinstance(state, Exception) else state
    if hasattr(module, "state"):
        yield states


def plain_outcomes(code: CodeType) -> list[Any]:
    """Up to a change between calls that fails, as after an earlier one it may."""
    found: list[Any] = []
    attempt(lambda: found.extend(outcomes(code, lambda f: f)))
    return found


def slope_is_wrong(code: CodeType, position: int, value: float, gradient: Any) -> str:
    """Why the gradient of one call is wrong, or nothing if it is right or the point has no slope."""
    direction = np.random.default_rng(position).normal(size=len(gradient))

    def moved(step: float) -> Any:
        shifts = iter([0.0] * position + [step * direction])
        found = outcomes(code, lambda f: lambda x, *a, **k: f(x + next(shifts), *a, **k))
        return attempt(lambda: float([next(found) for _ in range(position + 1)][-1]))

    behind, ahead = moved(-STEP), moved(STEP)
    if isinstance(behind, Exception) or isinstance(ahead, Exception):
        return ""
    slope, noise = (ahead - behind) / (2 * STEP), 1e-7 * (1 + abs(value))
    tolerance = 1e-4 * abs(slope) + noise
    smooth = abs(ahead - 2 * value + behind) / STEP < tolerance
    found = gradient @ direction
    return f"slope {found}, not {slope}" if smooth and not abs(found - slope) <= tolerance else ""


def describe(outcome: Any) -> str:
    if isinstance(outcome, Exception):
        return f"{type(outcome).__name__}({' '.join(str(outcome).split())[:90]})"
    return str(outcome)


def agree(found: Any, expected: Any) -> bool:
    if isinstance(found, Exception) or isinstance(expected, Exception):
        return type(found).__qualname__ == type(expected).__qualname__  # each copy has its own classes
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 1e-9, 1e-12, equal_nan=True)


def judge_run(code: CodeType, expected: list[Any], stack: str, trips: int) -> Run:
    actual = outcomes(code, lambda f: reduce(lambda g, name: getattr(gf, name)(g), stack.split()[::-1], f))
    ieee: list[bool | None] = []
    for position, plain in enumerate(expected):
        found, gradient = attempt(lambda: next(actual)), None
        where = "the state afterwards" if isinstance(plain, list) else f"call {position + 1}"
        if isinstance(found, gf.TransformError) and not isinstance(plain, list):
            if found.location.file != code.co_filename:
                return Run(stack, trips, "wrong", f"{where}: {found.code} is placed in {found.location.file}")
            return Run(stack, trips, "refused", describe(found), tuple(ieee))
        if isinstance(found, gf.GradResult):
            found, gradient = found
        by_floats = isinstance(plain, Exception) and any(text in str(plain) for text in _IEEE_ERRORS)
        ieee.append(not isinstance(found, Exception) if by_floats else None)
        if ieee[-1] and not np.isfinite(found):
            if isinstance(expected[-1], list):  # it went on to change state where the plain call stopped
                break
            continue
        if not agree(found, plain):
            return Run(stack, trips, "wrong", f"{where}: {describe(found)}, not {describe(plain)}")
        if gradient is not None and (why := slope_is_wrong(code, position, plain, gradient)):
            return Run(stack, trips, "wrong", f"{where}: {why}")
    return Run(stack, trips, "right", "", tuple(ieee))


def judge(program: Program) -> list[Run]:
    runs: list[Run] = []
    for trips in program.trips:
        with compiled(program.source(trips)) as code:
            expected = plain_outcomes(code)
            if not expected:
                raise ValueError("the program cannot be loaded")
            runs += [judge_run(code, expected, stack, trips) for stack in program.transforms]
    # Traced floats may follow IEEE rules where Python raises, but not for some trip counts only.
    for k, (short, long) in enumerate(zip(runs, runs[len(program.transforms) :]), len(program.transforms)):
        if any({a, b} == {True, False} for a, b in zip(short.ieee, long.ieee)):
            reason = f"a float error is raised at only one of {short.trips} and {long.trips} trips"
            runs[k] = long._replace(verdict="wrong", reason=reason)
    return runs


def severity(run: Run) -> int:
    return ("right", "refused", "wrong").index(run.verdict)


def report(seed: int, options: Namespace) -> tuple[str, str, str]:
    """The worst verdict of the seed's runs, its reason, and the verdict of each."""
    program = write_program(seed)
    runs = judge(program)
    worst = max(runs, key=severity)
    reason = f"{worst.stack}, N = {worst.trips}, {worst.reason} [{' '.join(program.parts)}]"
    checksum = zlib.crc32(program.body.encode())  # a run of another version's program is another run
    each = " ".join(f"{checksum:08x}/{run.stack.replace(' ', '.')}/{run.trips}={run.verdict}" for run in runs)
    return worst.verdict, reason, each


def smaller(body: str) -> Iterator[str]:
    """The source without one statement, or with a compound statement's body in its place."""
    tree = ast.parse(body)
    blocks = [getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse")]
    for block in (block for block in blocks if isinstance(block, list)):
        whole = block[:]
        for k, statement in reversed(list(enumerate(whole))):
            inside = [statement.body] if isinstance(statement, ast.If | ast.For | ast.Try | ast.With) else []
            needed = ast.unparse(statement).startswith(("return", "global", "nonlocal", "i += 1"))
            for rest in [] if needed else [[], *inside]:
                block[:] = whole[:k] + rest + whole[k + 1 :]
                if block:
                    yield ast.unparse(tree)
        block[:] = whole


def shrink(program: Program, run: Run) -> tuple[Program, Run]:
    """A smaller program that fails or is refused in the same way, and raises nothing new when plain."""

    def raised(program: Program) -> set[str]:
        with compiled(program.source(run.trips)) as code:
            found = list(outcomes(code, lambda f: f))
        return {type(x).__name__ for x in found if isinstance(x, Exception)}

    def undefined(program: Program) -> set[str]:
        tree = ast.parse(program.body)
        defined = {x.targets[0].id for x in tree.body if re.match(r"g\d+ = ", ast.unparse(x))}
        return set(re.findall(r"\bg\d+\b", program.body)) - defined

    def manner(run: Run) -> tuple[object, ...]:
        return *run[:3], re.sub(r"[-\d.]+", "", run.reason)

    def like(other: Program) -> Run | None:
        sound = not undefined(other) and raised(other) <= allowed
        return next((x for x in judge(other) if manner(x) == manner(run)), None) if sound else None

    allowed, tried = attempt(partial(raised, program)), set()
    while True:
        for body in smaller(program.body):
            other = replace(program, body=body)
            if body not in tried and isinstance(found := attempt(partial(like, other)), Run):
                program, run = other, found
                break
            tried.add(body)
        else:
            return program, run


def fatal_run(program: Program) -> Run | None:
    """A run that ends its process or hangs, if there is one."""
    with compiled(program.source(program.trips[0])) as code:
        plain_outcomes(code)  # imports its libraries once for all the children
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
    for trips, stack in product(program.trips, program.transforms):
        alone = replace(program, trips=(trips,), transforms=(stack,))
        child = context.Process(target=judge, args=(alone,))
        child.start()
        child.join(PATIENCE)
        if child.exitcode != 0:
            child.kill()
            return Run(stack, trips, "wrong", f"the process ended with status {child.exitcode}")
    return None


def script(program: Program, run: Run) -> str:
    applied = reduce(lambda code, name: f"gf.{name}({code})", run.stack.split()[::-1], "f")
    return program.source(run.trips) + _DRIVER.format(stack=run.stack, applied=applied)


def show(seed: int, options: Namespace) -> None:
    """Prints a script that makes the seed's worst run, plainly and transformed."""
    program = write_program(seed)
    fatal = fatal_run(program)
    runs = [fatal] if fatal else judge(program)
    for run in runs:
        print(f"# seed {seed}, {run.stack}, N = {run.trips}: {run.verdict} {run.reason}".rstrip())
    run = max(runs, key=severity)
    if run.verdict != "right" and not fatal:
        trips = program.trips if "only one of" in run.reason else (run.trips,)
        program, run = shrink(replace(program, trips=trips, transforms=(run.stack,)), run)
        print(f"# shrunk: {run.reason}")
    print(script(program, run), flush=True)
