"""Ordinary Python, compiled once and held to the plain function."""

import pytest

from tests.helpers.agreement import VECTORS, assert_agrees
from tests.programs.python import PROGRAMS


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_one_trace_serves_every_path(function):
    assert_agrees(function, *VECTORS)
