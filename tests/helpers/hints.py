"""What the tests of hints share."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.tracing.core.boundaries import REPLACEMENTS

X, ONES = np.array([0.5, -1.5, 2.0]), np.ones(3)


def add_call(calls, code, phrase, expected, *programs, count=1):
    """Calls, of which the first is refused. The rest must give the leaves of `expected`."""
    if not programs:
        return lambda f: add_call(
            calls, code, phrase, expected, *(partial(f, way=k) for k in range(count + 1))
        )
    calls.append(pytest.param(code, phrase, expected, programs, id=phrase))


def assert_close(found, expected):
    found, expected = (np.concatenate([*map(np.ravel, gf.tree.leaves(x))]) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert found.shape == expected.shape


def by_differences(f):
    return f(X.copy()), [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]


def summed(f):
    return lambda x: np.sum(np.sin(f(x)))


def square(x):
    return np.sum(x * x)


def doubled(x, *others):
    x *= 2
    return x + sum(others)


SQUARE = (square(X), 2 * X)


class Box:
    def __init__(self, a):
        self.a = a


@dataclass
class Record:
    a: object

    @cached_property
    def total(self):
        return np.sum(self.a)


def ruled(f, rule=lambda x, dy: 2 * x * dy, **options):
    custom = gf.Custom(f, **options)
    custom.pullback(rule)
    return custom


def opaque(f, *args, like=lambda x: x):
    return gf.Jit(gf.Custom(f, result_like=like))(*args)


@pytest.fixture(autouse=True)
def registrations():
    """Undoes the test's calls of `register`."""
    before = dict(REPLACEMENTS)
    yield
    REPLACEMENTS.clear()
    REPLACEMENTS.update(before)


def refused(program, *args):
    """The error, which must point into these tests or their helpers."""
    with pytest.raises(gf.TransformError) as caught:
        program(*args)
    assert re.search(r"\b(test_hints\w*|hints|agreement)\.py$", caught.value.location.file), caught.value
    return caught.value


def hint_of(code, program, *args):
    error = refused(program, *args)
    assert error.code == code and "not followed: its source" not in error.message, error
    return error.hint


def pasted(hint, *blanks, **names):
    """Runs the code in a hint, with its blanks filled in in order, and gives the names that it defines."""
    fillings, code = iter(blanks), "\n".join(line for line in hint.splitlines() if line.startswith("    "))
    exec(
        re.sub(r"\.\.\.", lambda _: next(fillings), textwrap.dedent(code)),
        scope := {"gf": gf, "np": np} | names,
    )
    assert next(fillings, None) is None
    return SimpleNamespace(**scope)


def refusal_at(f):
    """The error for a function of one line, which is where it must point."""
    error = refused(gf.Grad(summed(f)), X)
    assert (
        error.location == (f.__code__.co_filename, f.__code__.co_firstlineno)
        and "not followed" not in error.message
    )
    return error


def assert_same(mended, f):
    assert_close(gf.Jit(gf.Grad(summed(mended)))(X), by_differences(summed(f)))


def check_call(code, phrase, expected, programs):
    assert phrase in hint_of(code, programs[0])
    for program in programs[1:]:
        assert_close(program(), expected)


def product(x, y):
    return np.sum(x * y)
