"""Text made of a traced value can be shown, but nothing may depend on it."""

import bisect
import contextlib
import json
import logging
import re

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import VECTORS, agrees, refusal


@pytest.mark.parametrize(
    "function",
    [
        lambda x: str(x[0] > 0) == "True",
        lambda x: len({f"{x[0]:.0f}", f"{x[1]:.0f}"}),
        lambda x: {"1": 2.0}.get("%.0f" % x[0], 0.0),  # noqa: UP031
        lambda x: len("x=" + repr(x[0])),
        lambda x: float(f"{x[0]:.2f}"),
        lambda x: format(x[0]).startswith("-"),
        lambda x: f"{x[0]:.0f}" in "0123",
        lambda x: "0123".find(f"{x[0]:.0f}"),
        lambda x: re.match("-", f"{x[0]}") is None,
    ],
)
def test_text_of_a_traced_value_is_not_looked_into(function):
    assert "text of a traced value" in str(refusal("UNSUPPORTED_OP", function, *VECTORS[0]))


def test_text_of_a_traced_value_can_be_kept_and_shown(capsys):
    def check(x):
        message = f"got {x:.1f} ".strip() + "!"
        print(message, "-" * len(message))
        if x < 0:
            raise ValueError(message)
        return x

    with pytest.raises(ValueError, match=r"got -2\.5!"):
        gf.Jit(check)(-2.5)
    assert capsys.readouterr().out.startswith("got <traced")


@agrees
def test_helper_named_like_a_message(x):
    def error(weights):
        return sum(weights.get(f"w{i}", 0.0) for i in range(12))

    return error({"w3": x[0]})


def test_printing_and_logging_run_only_while_tracing(capsys, caplog):
    def noisy(x, step):
        print(f"step {step}: {x:.3f}", x)
        logging.getLogger("user").warning("loss %.3f at %d", x, step)
        with contextlib.nullcontext():
            return x * step

    function = gf.Jit(noisy)
    assert [function(1.5, step) for step in range(3)] == [0.0, 1.5, 3.0]
    assert len(capsys.readouterr().out.splitlines()) == len(caplog.records) == 1


def test_a_special_method_that_numpy_calls_cannot_measure_the_text():
    class Flag:
        def __init__(self, value):
            self.value = value

        def __bool__(self):
            return len(repr(self.value)) > 3

    refusal(gf.ErrorCode.UNSUPPORTED_OP, lambda x: x * np.where(Flag(x), 1.5, 0.5), 0.0)
    refusal(gf.ErrorCode.UNSUPPORTED_OP, lambda x: np.where(Flag(x), x, 0.5), 0.0)


def test_a_library_that_rejects_a_traced_value_takes_no_handler():
    def f(x):
        try:
            json.dumps({"x": x})  # here
        except TypeError:
            return -x
        return x

    refusal(gf.ErrorCode.UNSUPPORTED_OP, f, 1.0)


class Wordy:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(len(repr(self.value)))

    def __index__(self):
        return len(repr(self.value))

    def __lt__(self, other):
        return repr(self.value) < repr(other.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: complex(Wordy(x[0])).real,
        lambda x: len("a" * Wordy(x[0])),
        lambda x: bisect.bisect([Wordy(x[0])], Wordy(x[1])),
    ],
)
def test_nor_by_a_special_method_that_python_calls_itself(function):
    assert "text of a traced value" in str(refusal("UNSUPPORTED_OP", function, *VECTORS[0]))
