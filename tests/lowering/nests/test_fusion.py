"""Promises about cost, checked by counting loops and buffers in the loop IR."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse.lowering.loops import For, Parallel, Product, walk
from tests.helpers.loop_counts import Loops

rng = np.random.default_rng(0)


def long_chain(x):
    for k in [*range(150)]:
        x = np.sin(x) * x + 0.01 * k
    return x


@pytest.mark.parametrize("size", [64, 1001, 300_000])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x,
        lambda x: 3.0 * x,
        lambda t: np.exp(-0.3 * t) * np.sin(4.0 * t) + np.log(1.0 + t * t) / np.sqrt(2.0 + t * t),
        lambda x: np.where(x > 0, np.sqrt(x), np.tanh(x)) + np.maximum(x, 0.5) ** 2,
    ],
)
def test_vmap_of_grad_is_one_vector_loop_with_no_intermediate_array(f, size):
    loops = Loops(gf.Vmap(gf.Grad(f)), np.ones(size))
    (loop,) = loops.loops
    assert loop.axis.extent == size
    assert loop.width > 1
    assert not loops.memory.arena
    assert not loops.memory.stack


def test_a_long_scalar_function_is_still_one_loop():
    loops = Loops(gf.Vmap(gf.Grad(long_chain)), np.ones(5000))
    assert len(loops.over(5000)) == 1
    assert loops.largest_temporary < 5000


def test_reductions_of_one_array_share_a_pass():
    loops = Loops(lambda x: (np.sum(x * x), np.max(np.abs(x)), np.exp(x)), np.ones(1000))
    assert len(loops.over(1000)) == 1


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, axis=1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("f", [softmax, layer_norm])
def test_row_work_and_its_gradient_take_one_pass_with_rows_of_scratch(f):
    x = np.ones((3000, 200), np.float32)
    for loops in (Loops(f, x), Loops(gf.Grad(lambda x, w: np.sum(w * f(x))), x, x)):
        assert len(loops.over(3000)) == 1
        assert loops.largest_temporary <= 8 * 200


def test_pairwise_work_has_no_square_temporary():
    def energy(x):
        d = x[:, None, :] - x[None, :, :]
        return np.sum(1.0 / np.sqrt(np.sum(d * d, axis=2) + 0.1))

    small, large = (Loops(gf.Grad(energy), np.ones((n, 3))) for n in (2000, 20_000))
    assert large.arena_bytes < 11 * small.arena_bytes
    assert large.largest_temporary < 20_000**2 / 50


def test_lanes_go_across_the_batch_when_examples_are_tiny():
    loops = Loops(gf.Vmap(gf.Grad(lambda a: np.sum(np.sin(np.cumsum(a))) ** 2)), np.ones((5000, 3)))
    (batch,) = loops.over(5000)
    assert batch.width > 1
    assert all(loop.width == 1 for loop in loops.over(3))


def by_rows(a, height, width):
    out = np.ones_like(a)
    for i in range(height):
        for j in range(width):
            out[i, j] = a[i, j] * j
    return out


def by_columns(a, height, width):
    out = np.ones_like(a)
    for j in range(width):
        for i in range(height):
            out[i, j] = a[i, j] * j
    return out


@pytest.mark.parametrize("f", [by_rows, by_columns])
def test_a_double_loop_follows_memory_whichever_way_it_is_written(f):
    loops = Loops(lambda a: f(a, 500, 600), np.ones((500, 600)))
    (rows,), (columns,) = loops.over(500), loops.over(600)
    assert columns.lane and columns in rows.body
    assert len(loops.loops) == 2  # none for the ones, which nothing reads


@pytest.mark.parametrize("f", [by_rows, by_columns])
@pytest.mark.parametrize("extents", [(200, 200), (199, 200), (200, 199), (0, 200)])
def test_what_a_double_loop_leaves_out_keeps_its_first_value(f, extents):
    a = rng.normal(size=(200, 200))
    np.testing.assert_array_equal(gf.Jit(lambda a: f(a, *extents))(a), f(a, *extents))


def test_a_double_loop_that_writes_only_a_diagonal_fills_nothing():
    def f(a):
        out = np.ones_like(a)
        for i in range(200):
            for j in range(200):
                out[j, j] = a[i, j]
        return out

    a = rng.normal(size=(200, 200))
    np.testing.assert_array_equal(gf.Jit(f)(a), f(a))


def test_a_double_loop_that_also_carries_a_copy_of_its_output_reads_the_first_value():
    def f(x):
        out = np.full((40, 40), 7.25)
        for i in range(40):
            old = out.copy()
            for j in range(40):
                out[i, j] = old[39, 39] + x[j]
                old[39, 39] += 1
        return out

    x = rng.normal(size=40)
    np.testing.assert_array_equal(gf.Jit(f)(x), f(x))


def test_per_example_gradients_are_never_all_in_memory():
    def clipped(w, x):
        g = gf.Grad(lambda w: np.sum(np.tanh(x @ w)))(w).grads
        return g / np.maximum(np.sqrt(np.sum(g * g)), 1.0)

    loops = Loops(
        lambda w, x: gf.Vmap(clipped, (None, 0))(w, x).mean(axis=0), np.ones((40, 50)), np.ones((4000, 40))
    )
    assert loops.arena_bytes < 4000 * 40 * 50 * 8 / 16


def test_transposed_operands_reach_the_matrix_kernel_without_a_copy():
    loops = Loops(lambda a, b: a.T @ b[::-1].T, np.ones((100, 70)), np.ones((90, 100)))
    assert len(loops.steps(Product)) == 1
    assert not loops.loops


def test_a_batch_of_simulations_keeps_one_vectors_tape():
    def final(k):
        x = 1.0
        for _ in range(200):
            x = x - 0.01 * k * np.sin(x)
        return x

    loops = Loops(gf.Vmap(gf.Grad(final)), np.ones(50_000))
    assert len(loops.over(50_000)) == 1
    assert loops.largest_temporary <= 200 * 64


@pytest.mark.parametrize(("rows", "products"), [(96_000, 2), (96_001, 4)])
def test_a_layers_epilogue_and_gradient_stay_within_a_tile(rows, products):
    def loss(w, x):
        return np.sum(np.tanh(x @ w + 1.0) ** 2)

    loops = Loops(gf.Grad(loss), np.ones((20, 30)), np.ones((rows, 20)))
    assert len(loops.steps(Product)) == products
    assert loops.arena_bytes < 96_000 * 30 * 8 / 16


def test_a_chain_of_passes_works_inside_its_result():
    def normalised(x):
        e = np.exp(x - np.max(x))
        return e / np.sum(e)

    assert Loops(normalised, np.ones(100_000)).largest_temporary < 1000


def test_an_element_update_and_its_gradient_copy_no_array():
    def recurrence(rates):
        path = np.ones(len(rates))
        for i in range(1, len(rates)):
            if rates[i] > 0:
                path[i] = np.sin(path[i - 1]) + rates[i] * path[i // 2]
        return np.sum(path)

    loops = Loops(gf.Grad(recurrence), np.ones(10_000))
    sequential = [loop for loop in loops.loops if not loop.independent and loop.axis.extent > 9000]
    assert len(sequential) == 2
    assert not [step for loop in sequential for step, _ in walk(loop.body) if isinstance(step, For)]


def test_small_arrays_in_a_loop_body_are_held_in_registers():
    def orbit(position, velocity):
        for _ in range(1000):
            pull = position / np.sum(position * position) ** 1.5
            velocity = velocity - 0.01 * np.array([pull[0], pull[1], 0.5 * pull[2]])
            position = position + 0.01 * velocity
        return np.sum(position)

    args = np.array([1.0, 0.0, 0.1]), np.array([0.0, 1.0, 0.0])
    assert Loops(orbit, *args).arena_bytes == 0
    assert "alloca" not in gf.Jit(orbit).llvm(*args)
    np.testing.assert_allclose(gf.Jit(orbit)(*args), orbit(*args), rtol=1e-9)


def test_the_arena_is_reused_along_a_chain():
    def chain(x):
        for _ in (0, 1, 2, 3, 4, 5, 6, 7):
            x = np.sin(x / np.sum(x))
        return np.sum(x)

    assert Loops(chain, np.ones(100_000)).arena_bytes < 2.1 * 800_000


def test_threads_are_used_only_for_long_work():
    assert not Loops(np.exp, np.ones(500)).threaded
    assert Loops(np.exp, np.ones(500_000)).threaded


@pytest.mark.parametrize(("rows", "columns", "length"), [(2000, 40, 3), (200, 100, 12)])
def test_threads_never_add_to_the_same_rows_of_overlapping_windows(rows, columns, length):
    f = gf.Grad(lambda x, c: np.sum(np.lib.stride_tricks.sliding_window_view(x, length, axis=0) * c))
    x, c = rng.normal(size=(rows + length - 1, columns)), rng.normal(size=(rows, columns, length))
    for shared in Loops(f, x, c).steps(Parallel):
        assert all(place.buffer.slot is None for place, mode in shared.accesses if mode == "add")
    expected = sum(np.pad(c[..., k], [(k, length - 1 - k), (0, 0)]) for k in range(length))
    compiled, results = gf.Jit(f), set()
    for threads in (1, 2, 7):
        gf.configure(num_threads=threads)
        np.testing.assert_allclose(gradient := compiled(x, c)[1], expected, atol=1e-13)
        results.add(gradient.tobytes())
    assert len(results) == 1


def test_an_array_that_a_joined_loop_strides_through_keeps_its_layout():
    def f(x, s):
        for _ in range(200):
            s = s * x[:, ::2, 0] + x[0, :, 1].reshape(2, -1)
        return s

    x, s = rng.uniform(size=(2, 100, 2)), np.ones((2, 50))
    np.testing.assert_allclose(gf.Jit(f)(x, s), f(x, s), rtol=1e-12)


@pytest.mark.parametrize("shape", [(3_000_001,), (1500, 2000), (700_000, 3)])
def test_long_float32_sums_are_as_accurate_as_numpys(shape):
    x = np.full(shape, 0.7, np.float32)
    for axis in (None, int(np.argmax(shape))):
        exact = x.sum(axis=axis, dtype=np.float64)
        np.testing.assert_allclose(gf.Jit(lambda x, axis=axis: x.sum(axis=axis))(x), exact, rtol=3e-7)


def test_explain_names_lines_width_threads_bytes_and_the_reason():
    compiled = gf.Jit(softmax)
    first = softmax.__code__.co_firstlineno
    text = compiled.explain(np.ones((3000, 200)))
    assert f"test_fusion.py:{first + 1},{first + 2}" in text
    assert all(
        words in text for words in ("loop over 3,000 x 200", "vector width", "thread", "temporary bytes")
    )
    assert "first call" in text
    assert "new types, shapes" in compiled.explain(np.ones((3, 2)))
