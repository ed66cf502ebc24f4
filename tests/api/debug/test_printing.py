"""`gf.debug_print` against `print`, in the plain function."""

import contextlib
import dataclasses
import io

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.optional import pd, scipy

X = np.array([0.5, -1.0, 2.0])


def printed(f, *args):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        f(*args)
    return out.getvalue()


@dataclasses.dataclass
class State:
    position: np.ndarray
    name: str


class Report:
    def __init__(self, size):
        self.size = size

    def __str__(self):
        return f"size {self.size:6.2f}"


def straight(x):
    gf.debug_print("x", x, x[0], float(x[1]), x > 0, 3, None, x.astype("f4") * 1j)
    gf.debug_print()
    return np.sum(x**3)


def formats(x):
    y, count = x.copy(), int(np.sum(x > 0))
    before = f"{y} {x[0]!r} {count:03d}"
    y[0] = 7.0
    gf.debug_print(before, f"{x[0]:.3e}", "%.3f%% %3d" % (x[1], count), Report(x[2]))  # noqa: UP031
    gf.debug_print("%(a)5.2f" % {"a": x[0]}, f"{x[0]:{count + 5}.2f}", sep="|", end=".\n")  # noqa: UP031
    gf.debug_print({"y": y, "it's": [x[0], "a"]}, State(y, "b"), (count,), x[x > 0])
    return np.sum(x * y)


def edits(x):
    text = f"{x[0]:.3f}"
    gf.debug_print(text.replace(".", ","), text.rstrip("0").zfill(6), f"{text:>9}|", flush=True)
    gf.debug_print("%-8s|" % text, f" {text}\t".expandtabs(tabsize=3).center(20, "*"))  # noqa: UP031
    gf.debug_print(f"[{x[1]!s:>8}] {text:>{int(np.sum(x > 0)) + 9}}", str.rjust(text, 8))
    gf.debug_print(f"{text} {x[1]}".replace(" ", "#").ljust(30))
    if text.strip() and (line := f"loss {text}\n".rstrip("\n")):
        gf.debug_print(line, "X and X".replace("X", text, 1), "%(a b)s" % {"a b": text})  # noqa: UP031
    return np.sum(x * x)


def looping(x):
    total = 0.0
    for k in range(40):
        total += np.sum(x * x) * k
        if k % 16 == 0 or x[0] > k:
            gf.debug_print("trip", k, total)
    while total > 100:
        gf.debug_print("halving")
        total /= 2
    return total * total


def checkpointed(x):
    return gf.Checkpoint(straight)(x) * gf.Checkpoint(looping)(x)


@gf.Custom
def cube(x):
    gf.debug_print("cubing", x)
    return x**3


@cube.pushforward
def _(x, dx):
    return cube(x), 3 * x * x * dx + 0 * cube(x)


def custom(x):
    return np.sum(cube(x))


def unused(x):
    straight(2 * x)
    straight(2 * x)
    return np.sum(x * x)


def pulled_twice(f):
    def both(x):
        _, pullback = gf.Vjp(f)(x)
        return pullback(1.0), pullback(2.0)

    return both


TRANSFORMS = {
    "jit": gf.Jit,
    "grad": gf.Grad,
    "jit grad": lambda f: gf.Jit(gf.Grad(f)),
    "hessian": lambda f: gf.Jit(gf.Hessian(f)),
    "jvp": lambda f: lambda x: gf.Jvp(f)((x,), (x,)),
    "vjp": pulled_twice,
    "grad of grad": lambda f: gf.Grad(lambda x: np.sum(gf.Grad(f)(x).grads)),
}


@pytest.mark.parametrize("how", TRANSFORMS)
@pytest.mark.parametrize("f", [straight, formats, edits, looping, checkpointed, custom, unused])
def test_it_prints_what_the_plain_function_does(f, how):
    transformed = TRANSFORMS[how](f)
    for x in (X, 2 * X):
        assert printed(transformed, x) == printed(f, x) != ""


@pytest.mark.parametrize("f", [straight, formats, looping, checkpointed, custom, unused])
def test_each_example_prints_in_turn(f):
    batch = np.stack([X, -X, 3 * X])
    expected = "".join(printed(f, x) for x in batch)
    assert printed(gf.Jit(gf.Vmap(gf.Grad(f))), batch) == expected
    assert printed(gf.Grad(lambda xs: gf.Vmap(f)(xs).sum()), batch) == expected
    assert printed(gf.Vmap(gf.Vmap(f)), np.stack([batch, batch])) == 2 * expected


def test_an_errors_text_is_edited_once_its_digits_are_known():
    def f(x):
        if x > 0:
            raise ValueError("got " + f"{x:.3f}".rstrip("0").replace(".", ",").rjust(5))
        return x

    with pytest.raises(ValueError) as caught:
        gf.Jit(f)(0.5)
    assert caught.value.args == ("got   0,5",)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if f"{x:.1f}".replace("0.5", "") else -x,
        lambda x: x * len("0.55".strip(f"{x:.1f}")),
        lambda x: x * len("0.55".replace(f"{x:.1f}", "")),
    ],
)
def test_what_is_left_of_an_edit_is_not_guessed(f):
    with pytest.raises(gf.TransformError, match="text of a traced value"):
        gf.Jit(f)(0.5)


def test_the_gradient_is_unchanged_and_nothing_is_traced_again():
    f = gf.Jit(gf.Grad(straight))
    printed(f, -X)
    np.testing.assert_allclose(f(X).grads, 3 * X * X)
    assert f.cache_info().misses == 1


def test_a_rule_can_show_an_adjoint():
    watched = gf.Custom(lambda x: x)

    @watched.pullback
    def _(x, dy):
        gf.debug_print("adjoint", dy)
        return dy

    assert printed(gf.Jit(gf.Grad(lambda x: watched(x) ** 2)), 3.0) == "adjoint 6.0\n"


def test_what_comes_before_an_error_is_printed(capsys):
    @gf.Jit
    def f(x, k):
        gf.debug_print("before", k)
        y = x[k]
        gf.debug_print("after")
        return y

    with pytest.raises(IndexError):
        f(X, 5)
    assert capsys.readouterr().out == "before 5\n"


def test_a_tape_prints_values_once():
    def run(f):
        tape = gf.Tape()
        tape.backward(f(tape.var(X)))

    def f(x):
        gf.debug_print("x", [x])
        return np.sum(x * x)

    assert printed(run, f) == printed(run, gf.Jit(f)) == printed(f, X)


def test_a_solver_refuses_it_by_name():
    def equation(x, a):
        gf.debug_print(x)
        return x * x - a

    with pytest.raises(gf.TransformError, match=r"gf\.debug_print") as caught:
        gf.Grad(lambda a: scipy.optimize.brentq(equation, 0, 9, args=(a,)))(2.0)
    assert caught.value.code == "SIDE_EFFECT"


def test_tables_and_sparse_matrices():
    table = pd.DataFrame({"a": [1.0, 2.0, 3.0]})

    def f(x):
        gf.debug_print(table.a * x, table * x[0], scipy.sparse.csr_array(np.eye(2)) * x[0])

    assert printed(gf.Jit(f), X) == printed(f, X)
    with pytest.raises(gf.TransformError, match="the value itself"):
        gf.Jit(lambda x: gf.debug_print(f"{table.a * x}"))(X)


@dataclasses.dataclass
class Labelled:
    size: float
    label: str | None

    def __repr__(self):
        return f"{self.size:.1f} {'unnamed' if self.label is None else self.label.upper()}"


def test_a_method_that_makes_the_text_sees_the_real_fields():
    def f(x):
        gf.debug_print(Labelled(x, None), [Labelled(2 * x, "m")], sep=None, end=None)

    assert printed(gf.Jit(f), 1.0) == printed(f, 1.0) == "1.0 unnamed [2.0 M]\n"
