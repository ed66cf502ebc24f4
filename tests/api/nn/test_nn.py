"""gf.nn against SciPy, explicit loops and finite differences."""

import numpy as np
import pytest

import gradfuse as gf
from gradfuse import nn
from tests.helpers.optional import signal, special, stats

KEY = gf.random.key(0)
WIDE = np.array([-800, -30, -3, -0.5, 0, 0.25, 2, 30, 800.0])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_gives(function, arguments, expected):
    for run in (function, gf.NoGrad(function), gf.Jit(function)):
        np.testing.assert_allclose(run(*arguments), expected, rtol=1e-11, atol=1e-300, strict=True)


def assert_differentiates(function, *arguments):
    """Natively, along a random direction. The sine makes each entry count differently."""
    flat, unravel = gf.tree.ravel(arguments)
    direction = 1e-6 * normal(flat.size)

    def total(arguments):
        return np.sum(np.sin(function(*arguments)))

    grads = gf.tree.ravel(gf.Jit(gf.Grad(total))(arguments).grads)[0]
    difference = (total(unravel(flat + direction)) - total(unravel(flat - direction))) / 2
    assert grads @ direction == pytest.approx(difference, rel=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "value", "slope"),
    [
        (nn.relu, np.clip(WIDE, 0, None), 1.0 * (WIDE > 0)),
        (nn.sigmoid, special.expit(WIDE), stats.logistic.pdf(WIDE)),
        (nn.tanh, np.tanh(WIDE), 4 * stats.logistic.pdf(2 * WIDE)),
        (nn.softplus, -special.log_expit(-WIDE), special.expit(WIDE)),
        (nn.gelu, WIDE * special.ndtr(WIDE), special.ndtr(WIDE) + WIDE * stats.norm.pdf(WIDE)),
    ],
)
def test_activations_hold_in_the_tails(function, value, slope):
    assert_gives(function, [WIDE], value)
    assert_gives(lambda x: gf.Vmap(gf.Grad(function))(x).grads, [WIDE], slope)
    assert function(WIDE.astype(np.float32)).dtype == np.float32
    assert function(2) == pytest.approx(value[6])


def test_approximate_gelu_is_the_tanh_formula():
    x = normal(20)
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    assert_gives(lambda x: nn.gelu(x, approximate=True), [x], expected)


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(axis):
    x = 1000 + normal(4, 5)
    assert_gives(lambda x: nn.softmax(x, axis), [x], special.softmax(x, axis))
    assert_gives(lambda x: nn.log_softmax(x, axis), [x], special.log_softmax(x, axis))
    assert_differentiates(lambda x: nn.softmax(x, axis), normal(4, 5))


def test_losses():
    logits, labels, soft = 300 * normal(6, 4), np.array([0, 3, 1, 1, 2, 0]), special.softmax(normal(6, 4), 0)
    logs = special.log_softmax(logits, axis=1)
    assert_gives(nn.mean_squared_error, [logits, soft], ((logits - soft) ** 2).sum() / 24)
    assert_gives(nn.cross_entropy, [logits, labels], -logs[range(6), labels].mean())
    assert_gives(nn.cross_entropy, [logits, soft], -(soft * logs).sum() / 6)
    assert_gives(nn.cross_entropy, [np.array([0, 0, -np.inf]), np.array([1, 0, 0])], np.log(2))
    binary = -(soft * special.log_expit(logits) + (1 - soft) * special.log_expit(-logits)).mean()
    assert_gives(nn.binary_cross_entropy, [logits, soft], binary)
    assert_gives(nn.binary_cross_entropy, [50.0, True], np.exp(-50))
    slopes = gf.Jit(gf.Vmap(gf.Grad(nn.cross_entropy)))(logits, labels).grads
    np.testing.assert_allclose(slopes, np.exp(logs) - np.eye(4)[labels], atol=1e-15)
    assert gf.Grad(nn.binary_cross_entropy)(0.0, 1.0).grads == -0.5
    assert nn.binary_cross_entropy(np.float32([1, 2]), np.array([0, 1])).dtype == np.float32


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_raises_in_native_code(label):
    with pytest.raises(ValueError, match=r"outside range\(3\)"):
        gf.Jit(gf.Grad(nn.cross_entropy))(normal(2, 3), np.array([0, label]))


def test_initialisers_have_the_stated_variance():
    for shape, fan_in, fan_out in [((300, 500), 300, 500), ((3, 3, 100, 200), 900, 1800)]:
        assert nn.he_normal(KEY, shape).var() == pytest.approx(2 / fan_in, rel=0.02)
        assert nn.glorot_uniform(KEY, shape).var() == pytest.approx(2 / (fan_in + fan_out), rel=0.02)


def test_layer_norm():
    params, x = {"scale": normal(5), "shift": 1 + normal(5)}, normal(2, 3, 5)
    expected = stats.zscore(x, axis=-1) * params["scale"] + params["shift"]
    assert_gives(lambda params, x: nn.layer_norm(params, x, eps=0), [params, x], expected)
    assert_differentiates(nn.layer_norm, params, x)


def test_batch_norm_trains_on_the_batch_and_infers_from_its_state():
    params, x = {"scale": normal(3), "shift": 1 + normal(3)}, 5 + 2 * normal(4, 2, 3)
    rows, start = x.reshape(8, 3), nn.batch_norm_init(3, dtype=float)[1]
    for norm in (nn.batch_norm, gf.Jit(nn.batch_norm)):
        y, state = norm(params, start, x, training=True)
        np.testing.assert_allclose(
            (y - params["shift"]) / params["scale"], (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5)
        )
        np.testing.assert_allclose(state["mean"], 0.1 * rows.mean(0))
        np.testing.assert_allclose(state["variance"], 0.9 + 0.1 * rows.var(0, ddof=1))
        y, same = norm(params, state, rows[0], training=False)
        expected = (rows[0] - state["mean"]) / np.sqrt(state["variance"] + 1e-5)
        np.testing.assert_allclose(y, expected * params["scale"] + params["shift"])
        np.testing.assert_equal(same, state)
    assert start["mean"].tolist() == [0, 0, 0]
    assert_differentiates(lambda params, x: nn.batch_norm(params, start, x, training=True)[0], params, x)


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike():
    x = np.ones(40_000, np.float32)
    y = nn.dropout(KEY, x, 0.2)
    assert (y.dtype, set(y.tolist())) == (np.float32, {0, 1.25})
    assert y.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(gf.Jit(gf.Grad[1](lambda *a: nn.dropout(*a).sum()))(KEY, x, 0.2).grads, y)
    np.testing.assert_array_equal(nn.dropout(KEY, x, 0.2, training=False), x)


@pytest.mark.parametrize(
    ("stride", "padding", "margins"),
    [
        ((1, 1), "valid", [(0, 0), (0, 0)]),
        ((1, 1), "same", [(1, 1), (0, 1)]),
        ((2, 3), "same", [(0, 1), (0, 1)]),
        ((2, 1), (2, 1), [(2, 2), (1, 1)]),
    ],
)
def test_conv2d_is_scipys_correlation(stride, padding, margins):
    params, x = {"weights": normal(3, 2, 4, 5), "bias": normal(5)}, normal(2, 6, 7, 4)
    padded = np.pad(x, [(0, 0), *margins, (0, 0)])
    maps = [signal.correlate(padded, params["weights"][None, ..., k], "valid", "direct") for k in range(5)]
    expected = np.concatenate(maps, axis=-1)[:, :: stride[0], :: stride[1]] + params["bias"]

    def conv(params, x):
        return nn.conv2d(params, x, stride=stride, padding=padding)

    assert_gives(conv, [params, x], expected)
    np.testing.assert_allclose(gf.Vmap(conv, in_axes=(None, 0))(params, x), expected)
    assert_differentiates(conv, params, x)


@pytest.mark.parametrize(("pool", "combine"), [(nn.max_pool, np.max), (nn.avg_pool, np.mean)])
@pytest.mark.parametrize("stride", [None, (1, 2)])
def test_pooling(pool, combine, stride):
    x, (down, across) = normal(2, 5, 7, 3), stride or (2, 3)
    cells = [
        [combine(x[:, i : i + 2, j : j + 3], (1, 2)) for j in range(0, 5, across)] for i in range(0, 4, down)
    ]
    assert_gives(lambda x: pool(x, (2, 3), stride=stride), [x], np.moveaxis(np.array(cells), 2, 0))
    assert_differentiates(lambda x: pool(x, (2, 3), stride=stride), x)


def test_the_program_of_a_convolution_does_not_grow_with_the_image():
    params = nn.conv2d_init(KEY, 2, 3, 3)
    net = gf.Grad(lambda params, x: nn.max_pool(nn.conv2d(params, x, padding="same"), 2).sum())
    assert len({net.ir(params, normal(2, n, n, 2)).count("\n") for n in (8, 64)}) == 1


def test_an_mlp_is_its_layers_in_order():
    model, x = nn.MLP([3, 4, 5, 2], [nn.tanh, nn.relu, nn.sigmoid], [None, "layer", None]), normal(6, 3)
    a, b, c = params = gf.tree.map(lambda p: p + normal(*p.shape), model.init(KEY, dtype=float))
    h = np.tanh(x @ a["weights"] + a["bias"]) @ b["weights"] + b["bias"]
    h = (h - h.mean(1)[:, None]) / np.sqrt(h.var(1) + 1e-5)[:, None] * b["scale"] + b["shift"]
    assert_gives(model, [params, x], special.expit(np.maximum(h, 0) @ c["weights"] + c["bias"]))
    assert_gives(lambda model, params, x: model(params, x), [model, params, x], model(params, x))
    assert_differentiates(model, params, x)
    assert str(model).split()[-1] == str(gf.tree.ravel(params)[0].size)
    assert repr(model) == "MLP([3, 4, 5, 2], activation=[tanh, relu, sigmoid], norm=[None, 'layer', None])"


def test_an_mlp_drops_out_and_gathers_statistics_only_in_training():
    model, x = nn.MLP([3, 16, 2], norm="batch", dropout=0.5), normal(6, 3)
    params, start = model.init(KEY), model.init_state()
    (y, state), (other, _) = (model.train(params, x, start, key) for key in gf.random.split(KEY))
    assert not np.allclose(y, other)
    np.testing.assert_allclose(state[0]["mean"], 0.1 * (x @ params[0]["weights"]).mean(0), rtol=1e-6)
    np.testing.assert_allclose(model(params, x, state)[0], model(params, x[0], state))
    np.testing.assert_equal(gf.Jit(model.init)(KEY), params)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.mean_squared_error(normal(3, 1), normal(3)), ValueError, r"\(3, 1\).*\(3,\)"),
        (lambda: nn.binary_cross_entropy(normal(2), np.array([-1, 1])), ValueError, "between 0 and 1"),
        (lambda: nn.cross_entropy(normal(3, 2), np.zeros(3)), ValueError, "integer labels"),
        (lambda: nn.layer_norm(nn.layer_norm_init(4), normal(4, 1)), ValueError, "4 features"),
        (
            lambda: nn.batch_norm(*nn.batch_norm_init(2), normal(1, 2), training=True),
            ValueError,
            "more than one",
        ),
        (lambda: nn.dropout(KEY, normal(2), 1.0), ValueError, "below 1"),
        (lambda: nn.max_pool(normal(2, 2, 1), 3), ValueError, "does not fit"),
        (
            lambda: nn.conv2d(nn.conv2d_init(KEY, 1, 1, 1), normal(2, 2, 1), padding="full"),
            ValueError,
            "same",
        ),
        (lambda: nn.MLP([3]), ValueError, "two or more"),
        (lambda: nn.MLP([3, 4, 5], "relu"), TypeError, "is a function"),
        (lambda: nn.MLP([3, 4, 5], [nn.relu]), ValueError, "1 entries for 2 layers"),
        (lambda: nn.MLP([3, 4])(nn.MLP([3, 5]).init(KEY), normal(3)), ValueError, "another model"),
        (lambda: (m := nn.MLP([3, 4, 5], norm="batch"))(m.init(KEY), normal(3)), TypeError, "init_state"),
        (lambda: (m := nn.MLP([3, 4, 5], dropout=0.1)).train(m.init(KEY), normal(3)), TypeError, "`key`"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_at_the_ends(approximate):
    ends = np.array([-np.inf, -1e200, 1e200, np.inf])
    assert_gives(lambda x: nn.gelu(x, approximate), [ends], np.maximum(ends, 0))
    slopes = gf.Jit(gf.Vmap(gf.Grad(lambda x: nn.gelu(x, approximate))))(ends).grads
    np.testing.assert_array_equal(slopes, [0, 0, 1, 1])


def test_certain_and_right_logits_cost_nothing():
    value, slopes = gf.Grad(nn.binary_cross_entropy)(np.array([np.inf, -np.inf]), np.array([1, 0]))
    assert (value, *slopes) == (0, 0, 0)


@pytest.mark.parametrize("wrapper", [lambda f: f, gf.Jit])
def test_a_mask_or_state_that_does_not_fit_is_named(wrapper):
    key, x = gf.random.key(0), np.ones((3, 5, 4))
    attending, recurrent = gf.nn.multi_head_attention_init(key, 4), gf.nn.gru_init(key, 4, 2)
    with pytest.raises(ValueError, match=r"mask of shape \(3, 5\) .* to \(3, 5, 5\).*for padding"):
        wrapper(gf.nn.multi_head_attention)(attending, x, heads=2, mask=np.ones((3, 5), bool))
    with pytest.raises(ValueError, match=r"mask of shape \(3,\) .* to \(3, 5\)"):
        wrapper(gf.nn.gru)(recurrent, x, mask=np.array([5, 2, 3]))
    with pytest.raises(ValueError, match=r"state of shape \(1, 3, 2\) .* to \(3, 2\)"):
        wrapper(gf.nn.gru)(recurrent, x, np.zeros((1, 3, 2)))


def test_an_embedding_takes_a_list():
    assert gf.Jit(gf.nn.embedding)({"weights": np.eye(2)}, [1, 0]).tolist() == [[0, 1], [1, 0]]
