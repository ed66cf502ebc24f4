"""`.explain` says, by the user's line, what keeps a loop slow."""

import inspect
import os

import numpy as np

import gradfuse as gf


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"{os.path.basename(__file__)}:{first + next(k for k, line in enumerate(lines) if words in line)}"


def report(function, words, *args):
    (line,) = [line for line in gf.Jit(function).explain(*args).splitlines() if words in line]
    return line


def decay(x):
    level = np.ones(4)
    for v in x:
        level = np.sin(level) * v
    return np.sum(level)


def test_a_sequential_loop_names_the_line_that_the_next_trip_waits_for():
    line = report(decay, "sequential", np.ones(100))
    assert "100 trips, as each trip needs what the last one wrote" in line
    assert line.endswith(f"[{line_of(decay, 'for v')}]")


def test_a_loop_that_reads_nothing_of_its_own_is_not_said_to():
    def mark(picks):
        marks = np.zeros(100)
        for k in range(len(picks)):
            marks[picks[k]] = k
        return marks

    assert "as two trips may write the same entry" in report(mark, "sequential", np.arange(100))


def test_what_the_gradient_saves():
    text = gf.Jit(gf.Grad(decay)).explain(np.ones(100))
    assert "the gradient saves 32 bytes in each trip, up to 3,200 in all  [test_explain.py:" in text
    assert "saves" not in gf.Jit(decay).explain(np.ones(100))


def test_an_unrolled_loop():
    def f(x):
        for k in (k * k for k in range(30)):
            x = np.sin(x + k)
        return x

    line = report(f, "unrolled", np.ones(3))
    assert line.startswith("unrolled 30 trips, as the items of this generator")
    assert line.endswith(f"[{line_of(f, 'for k in (')}]")


def test_a_loop_that_a_branch_leaves_scalar():
    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            if x[i] > 0:
                for _ in range(int(x[i])):
                    out[i] = np.sin(out[i] + 1)
        return out

    assert "np.where" in report(f, "no vectors, as it has a branch", np.ones(10_000))


def test_a_long_step_on_one_thread(restore_settings):
    gf.configure(num_threads=2)
    assert "a routine runs on one" in report(np.sort, "no threads", np.ones(100_000))


def test_a_loop_that_swaps_its_arguments_says_so_briefly():
    def f(u, v):
        for _ in range(51):
            v[1:-1] = u[2:] + u[:-2]
            u, v = v, u

    text = gf.Jit(f).explain(np.ones(4096), np.ones(4096))
    assert "may or may not share memory" in text and len(text.splitlines()) < 25


def test_a_copy_that_a_second_run_needs():
    def f(row, table):
        table[7] = row
        return np.sum((table @ row) ** 2)

    args = np.ones(64), np.ones((2000, 64))
    assert "copies the arg" in gf.Jit(gf.Grad(f)).explain(*args)
    assert "copies the arg" not in gf.Jit(f).explain(*args)
