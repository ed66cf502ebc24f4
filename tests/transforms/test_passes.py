"""What each pass promises about the IR it makes, and the edges that random programs miss."""

import cProfile
import functools
import importlib
import pkgutil
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfuse as gf
from gradfuse.base.types import FLAG, FLOAT64, INDEX, INT64, Type
from gradfuse.ir import ops
from gradfuse.ir.builder import Builder
from gradfuse.ir.calls import ByOrder, Call, Checkpoint
from gradfuse.ir.complex.ops import FromPairs, FromParts, Pairs, Part
from gradfuse.ir.draws import Draw
from gradfuse.ir.elementwise import PRIMITIVES, Cast, Elementwise, Select
from gradfuse.ir.foreign import Foreign
from gradfuse.ir.interpreter import Frame, interpret
from gradfuse.ir.linalg import Known, MatrixOp, OnPairs
from gradfuse.ir.packing import Pack
from gradfuse.ir.printer import format_function
from gradfuse.ir.program import Const, Op
from gradfuse.ir.sorting import ArgSort
from gradfuse.ir.verifier import verify
from gradfuse.ir.window import Coordinate, Window
from gradfuse.transforms.autodiff.forward import push_forward
from gradfuse.transforms.autodiff.reverse import pull_back
from gradfuse.transforms.autodiff.rules import RULES
from gradfuse.transforms.autodiff.rules.partials import PARTIALS
from gradfuse.transforms.batching import batch
from gradfuse.transforms.simplify import finalise, simplify

SCALAR = Type(FLOAT64)


def vector(n):
    return Type(FLOAT64, (n,))


def build(types, body):
    b = Builder()
    return verify(b.block(types, lambda *params: body(b, *params)))


def gradient(function, wrt=(0,)):
    return verify(simplify(verify(pull_back(simplify(function), wrt, [0]))))


def count(function, cls):
    return sum(isinstance(stmt.op, cls) for stmt in function.walk())


def at(b, x, i):
    return b.read(x, Window.row(x.type.shape), i)


def put(b, x, i, value):
    return b.write(x, Window.row(x.type.shape), value, i)


def checked(b, i, n):
    outside = b.apply("bitwise_or", b.apply("less", i, -n), b.apply("less_equal", n, i))
    (i,) = b.emit(ops.Check(IndexError), outside, i)
    return b.select(b.apply("less", i, 0), b.apply("add", i, n), i)


def test_every_op_has_a_rule_or_a_stated_refusal():
    for module in pkgutil.iter_modules(gf.ir.__path__):
        importlib.import_module(f"gradfuse.ir.{module.name}")
    pending, concrete = [Op], set()
    while pending:
        cls = pending.pop()
        pending += cls.__subclasses__()
        concrete |= {cls} if cls.__module__.startswith("gradfuse") else set()
    abstract = {Op, ops.CoreOp, Call, MatrixOp, Known}
    in_the_sweeps = {Elementwise, Select, Cast, Checkpoint, ops.Read, ops.Write, ops.Reshape, ops.Reduce}
    in_the_sweeps |= {ops.Scan, ops.Check, ops.If, ops.Loop, ops.Contract, Pack, OnPairs, Foreign}
    abstract |= {Part, FromParts, Pairs, FromPairs}  # no pass meets these
    without_derivative = {ops.Iota, ops.Callback, ops.Effect, ops.Print, Draw, ops.Rerun, ArgSort, ByOrder}
    assert concrete - abstract - in_the_sweeps - without_derivative == set(RULES)
    for name, primitive in PRIMITIVES.items():
        if "f" in primitive.kinds and primitive.result is None:
            assert len(PARTIALS[name]) == primitive.arity


def test_the_gradient_of_exp_reuses_its_value():
    assert gf.Grad(np.exp).ir(1.0) == dedent("""\
        func(%0: f64):
          %1: f64 = exp %0
          return %1, %1
        """)


def test_simplify_keeps_ieee_arithmetic():
    def body(b, x):
        same = [b.apply("add", x, 0.0), b.apply("multiply", x, 0.0), b.apply("subtract", x, x)]
        return [*same, b.apply("subtract", 0.0, x), b.apply("divide", x, 3.0), b.apply("divide", x, 4.0)]

    function, x = build([vector(6)], body), np.array([0.0, -0.0, np.inf, np.nan, 5.0, 5e-324])
    for before, after in zip(interpret(function, [x]), interpret(simplify(function), [x])):
        assert before.tobytes() == after.tobytes()


def test_only_the_last_simplification_drops_stop_gradient():
    function = build([SCALAR], lambda b, x: [b.apply("stop_gradient", x)])
    assert (len(simplify(function).stmts), len(finalise(function).stmts)) == (1, 0)


def test_work_moves_before_broadcasts_and_out_of_loops():
    def body(b, s, x):
        def trip(i, y, same):
            return b.apply("multiply", y, b.apply("exp", b.broadcast(same, (5000,)))), same

        return [b.loop(10, [x, s], trip)[1]]

    assert format_function(simplify(build([SCALAR, vector(5000)], body))) == dedent("""\
        func(%0: f64, %1: f64[5000]):
          %2: f64 = exp %0
          %3: f64[5000] = read[] %2
          %4: i64, %5: f64[5000] = loop 10, %1
            region(%6: i64, %7: f64[5000]):
              %8: f64[5000] = multiply %7, %3
              yield %8
          return %5
        """)


def test_an_indexed_read_stays_behind_its_guard():
    def body(b, x, n):
        return [
            b.loop(
                n, [Const(SCALAR, 0)], lambda i, s: [b.apply("add", s, at(b, x, b.apply("subtract", n, 1)))]
            )[1]
        ]

    assert interpret(simplify(build([vector(3), INDEX], body)), [np.ones(3), 0]) == [0]


@pytest.mark.parametrize(("reach", "checks"), [(0, 0), (1, 1)])
def test_checks_go_from_a_triangular_nest_only_if_it_stays_inside(reach, checks):
    def body(b, x):
        def outer(i, total):
            start = b.apply("add", i, 1)

            def inner(k, total):
                return [b.apply("add", total, at(b, x, checked(b, b.apply("add", start, k), 9)))]

            return b.loop(b.apply("maximum", b.apply("subtract", 9 + reach, start), 0), [total], inner)[1:]

        return b.loop(9, [Const(SCALAR, 0)], outer)[1:]

    function = simplify(build([vector(9)], body))
    assert (count(function, ops.Check), count(function, Select)) == (checks, 0)


def test_a_sum_that_wraps_around_is_not_reasoned_about():
    function = build([INDEX], lambda b, i: [b.apply("less", i, b.apply("add", i, 1))])
    assert interpret(simplify(function), [2**63 - 1]) == [False]


class Work(Frame):
    """Counts the entries that statements make, and that writes have to copy."""

    entries = 0

    def execute(self, stmt, dying):
        base = self.look(stmt.operands[0]) if isinstance(stmt.op, ops.Write) else None
        results = super().execute(stmt, dying)
        if not stmt.regions:
            self.entries += (
                stmt.operands[1].type.size if results and results[0] is base else sum(map(np.size, results))
            )
        return results

    def take(self, values, spare):
        arrays = super().take(values, spare)
        self.entries += sum(array.size for array, x in zip(arrays, values) if array is not self.look(x))
        return arrays


def recurrence(n, dynamic):
    """y[t] = sin(y[t - 1]) * sqrt(x)[t]; if x[t] < 1: y[t] *= y[t - 1]; then twice y[t] += y[0] * y[t]."""

    def body(b, x, trips):
        roots = b.apply("sqrt", x)

        def trip(k, y):
            t = b.apply("add", k, 1)
            y = put(b, y, t, b.apply("multiply", b.apply("sin", at(b, y, k)), at(b, roots, t)))
            low = b.apply("less", at(b, x, t), 1)
            (y,) = b.branch(
                low, lambda: [put(b, y, t, b.apply("multiply", at(b, y, t), at(b, y, k)))], lambda: [y]
            )

            def nudge(j, y):
                return [b.write(y, Window.row((n,)), b.apply("cos", at(b, y, j)), t, combine="add")]

            return b.loop(b.apply("minimum", t, 2) if dynamic else 2, [y], nudge)[1:]

        return [b.reduce("add", b.loop(trips if dynamic else n - 1, [x], trip)[1], [0])]

    return build([vector(n), INDEX], body)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("passes", ["", "r", "f", "rr", "rf", "b", "rb", "br"])
def test_element_updates_cost_the_same_in_a_long_array(dynamic, passes):
    def work(n):
        function, args = recurrence(n, dynamic), [np.linspace(0.5, 1.5, n), n - 1]
        for name in passes:
            function, last = simplify(function), [len(function.results) - 1]
            if name == "b":
                function = batch(function, [True] + [False] * (len(args) - 1), 2)
                args[0] = np.stack([args[0]] * 2)
            else:
                function = (pull_back if name == "r" else push_forward)(function, [0], last)
                args.append(np.ones(function.params[-1].type.shape))
        frames = Work(), Work()  # as it runs first, and with all its masks
        interpret(verify(finalise(function)), args, frames[0])
        interpret(verify(simplify(function, final=True)), args, frames[1])
        return np.array([frame.entries for frame in frames])

    assert all(work(160) < 4.6 * work(40))


def tapes(function):
    forward = next(stmt for stmt in function.stmts if isinstance(stmt.op, ops.Loop))
    return sorted(str(x.type) for x in forward.operands if isinstance(x, Const) and x.type.shape)


def test_a_loop_saves_one_array_rather_than_several_made_from_it():
    def body(b, start, rates):
        def trip(i, u):
            rate = b.broadcast(at(b, rates, i), (50,))
            return [b.apply("multiply", b.apply("add", u, rate), b.apply("subtract", 1, u))]

        return [b.reduce("add", b.loop(7, [start], trip)[1], [0])]

    assert tapes(gradient(build([vector(50), vector(7)], body), [0, 1])) == ["f64[7, 50]"]


def test_a_linear_loop_saves_nothing():
    def body(b, x):
        return b.loop(
            9, [Const(SCALAR, 0)], lambda i, s: [b.apply("add", b.apply("multiply", s, 0.5), at(b, x, i))]
        )[1:]

    assert tapes(gradient(build([vector(9)], body))) == []


def test_a_loop_of_unknown_length_differentiates_to_third_order():
    def body(b, x):
        def trip(i, going, y):
            y = b.apply("multiply", y, x)
            return b.apply("less", y, 20), y

        return b.loop(ops.ENDLESS, [Const(FLAG, True), x], trip, stoppable=True)[2:]

    function, slopes = build([SCALAR], body), []
    for _ in range(3):
        both = gradient(function)
        function = build([SCALAR], lambda b, x, both=both: b.inline(both, [x, Const(SCALAR, 1)])[1:])
        slopes += interpret(function, [2.0])
    assert slopes == [5 * 2**4, 20 * 2**3, 60 * 2**2]


@pytest.mark.parametrize(
    "mode", [gf.Jacobian, lambda f: lambda x: gf.Jacobian(lambda x: f(x) * np.ones(9))(x)[0]]
)
def test_products_are_right_with_zeros(mode):
    x = np.array([2.0, 0.0, 3.0, 0.0])
    assert_array_equal(mode(lambda x: np.sum(np.cumprod(x)))(x), [1, 8, 0, 0])
    assert_array_equal(mode(lambda x: np.prod(x[:3]))(x), [0, 6, 0, 0])
    assert_array_equal(gf.Hessian(np.prod)(x)[1], [0, 0, 0, 6])


@pytest.mark.parametrize(
    ("combine", "by_base", "by_update"),
    [
        (None, [0, 1], [0, 0, 1]),
        ("maximum", [1 / 3, 1], [1 / 3, 0, 1 / 3]),
        ("multiply", [0, 1], [0, 8, 0]),
    ],
)
def test_repeated_writes_to_one_place(combine, by_base, by_update):
    def body(b, base, update, where):
        written = b.write(base, Window((3,), (Coordinate(indexed=True),)), update, where, combine=combine)
        return [b.reduce("add", written, [0])]

    function = gradient(build([vector(2), vector(3), Type(INT64, (3,))], body), [0, 1])
    _, *slopes = interpret(function, [[2.0, 5.0], [2.0, 0.0, 2.0], [0, 0, 0], 1.0])
    assert_allclose(np.concatenate(slopes), by_base + by_update)


def test_an_untaken_branch_and_an_empty_loop_discard_what_they_read():
    def body(b, x, n):
        root = b.apply("sqrt", x)
        (y,) = b.branch(b.apply("less", 0, x), lambda: [b.apply("sin", root)], lambda: [x])
        return b.loop(n, [y], lambda i, s: [b.apply("add", s, b.apply("log", x))])[1:]

    function = gradient(build([SCALAR, INDEX], body))
    assert interpret(function, [-1.0, 0, 1.0]) == [-1, 1]
    assert interpret(function, [0.0, 0, 1.0]) == [0, 1]


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        (np.cumprod, [1, 1 / 3, 0]),
        (np.cumsum, [0.5, 0.5 / 3, 0]),
        (np.maximum.accumulate, [0.25, 0.5 / 3, 0]),
    ],
)
def test_a_scan_leaves_out_a_discarded_tail(running, expected):
    slopes = gf.Grad(lambda x: np.sum(running(np.sqrt(x))[:2]))(np.array([4.0, 9.0, -1.0])).grads
    assert_allclose(slopes, expected)


def test_ties_in_a_running_maximum_share_equally():
    x = np.array([1.0, 1.0, 2.0, 0.0, 2.0, 2.0])
    assert_allclose(gf.Jacobian(np.maximum.accumulate)(x)[[1, 5]], [[0.5, 0.5, 0, 0, 0, 0], (x == 2) / 3])
    assert_allclose(gf.Grad(lambda x: np.minimum.accumulate(-x)[-1])(x).grads, (x == 2) / -3)


def test_a_cheap_branch_becomes_a_select_and_a_guard_stays():
    def body(guarded):
        def make(b, x, i):
            def then():
                return [at(b, x, i) if guarded else b.reduce("add", x, [0])]

            return b.branch(b.apply("less", i, 3), then, lambda: [Const(SCALAR, -1)])

        return verify(batch(build([vector(3), INDEX], make), [False, True], 2))

    assert (count(body(False), ops.If | ops.Loop), count(body(True), ops.If | ops.Loop)) == (0, 2)
    assert_array_equal(interpret(body(True), [[4.0, 5.0, 6.0], [99, 1]]), [[-1, 5]])


def chain(b, x, v, k):
    return b.apply("multiply", b.apply("sin", x), 1.5 + k)


def fan(b, x, v, k):
    return b.apply("add", x, b.apply("multiply", at(b, v, Const(INDEX, k)), at(b, v, Const(INDEX, 0))))


def loops(b, x, v, k):
    return b.loop(3, [x], lambda i, y: [chain(b, y, v, k)])[1]


def branches(b, x, v, k):
    return b.branch(b.apply("less", x, k), lambda: [chain(b, x, v, k)], lambda: [fan(b, x, v, k)])[0]


@pytest.mark.parametrize("step", [chain, fan, loops, branches])
def test_the_passes_are_linear_in_the_program(step):
    def calls(n):
        def body(b, x, v):
            def trip(i, y):
                return [functools.reduce(lambda y, k: step(b, y, v, k), range(n), y)]

            return b.loop(5, trip(None, x), trip)[1:]

        function = build([SCALAR, vector(n)], body)
        with cProfile.Profile() as profile:
            finalise(batch(pull_back(simplify(function), [0, 1], [0]), [True, True, False], 2))
            push_forward(function, [0, 1], [0])
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(320) < 4.2 * calls(80)


@pytest.mark.parametrize("transform", [gf.Grad, lambda f: gf.Vmap(gf.Grad(f))])
def test_a_compiled_gradient_is_simplified_once_before_and_once_after(transform, monkeypatch):
    sweeps = []
    monkeypatch.setattr("gradfuse.transforms.simplify.drop_dead_code", lambda f: sweeps.append(f) or f)
    gf.Jit(transform(lambda x: np.sum(np.tanh(x) ** 2))).ir(np.ones((2, 3)))
    assert len(sweeps) == 2


def test_a_long_chain_needs_no_recursion():
    def body(b, x):
        def trip(i, y):
            for k in range(3000):
                y = b.apply(
                    "multiply" if k % 2 else "add", y, 1 / 1024 if k % 2 == 0 else y if k == 2999 else 1.0
                )
            return [y]

        return b.loop(1, [x], trip)[1:]

    function = batch(
        push_forward(pull_back(build([SCALAR], body), [0], [0]), [0], [1]), [True, False, False], 1
    )
    assert_allclose(
        interpret(simplify(function), [[0.0], 1.0, 1.0]), [[(1500 / 1024) ** 2], [1500 / 512], [2]]
    )
