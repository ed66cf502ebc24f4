"""Layers against PyTorch's, in value and in every gradient."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gradfuse as gf
from gradfuse import nn

KEY = gf.random.key(0)
rng = np.random.default_rng(0)


def noisy(params):
    return gf.tree.map(lambda x: rng.normal(size=x.shape) / 2, params)


def assert_like(ours, theirs, *args):
    """`theirs` takes the same trees, of tensors, and gives one tensor."""
    tensors = []

    def tensor(x):
        tensors.append(torch.tensor(x, requires_grad=True))
        return tensors[-1]

    expected = theirs(*gf.tree.map(tensor, args))
    np.testing.assert_allclose(ours(*args), expected.detach().numpy(), atol=1e-12, strict=True)
    total = torch.sin(expected).sum()
    value, grads = gf.Jit(gf.Grad(lambda args: np.sum(np.sin(ours(*args)))))(args)
    np.testing.assert_allclose(value, total.item(), atol=1e-11)
    for found, wanted in zip(gf.tree.leaves(grads), torch.autograd.grad(total, tensors), strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), atol=1e-11)
    single = gf.tree.map(lambda x: x.astype("f4"), args)
    assert ours(*single).dtype == np.float32


SETTINGS = [
    {},
    {"stride": 2, "padding": 1},
    {"dilation": 2, "groups": 2, "padding": 2},
    {"stride": 3, "groups": 4},
]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize(("rank", "size"), [(1, 3), (2, (3, 2))])
def test_convolutions(rank, size, options):
    init, conv = (getattr(nn, f"conv{rank}d{ending}") for ending in ("_init", ""))
    params, x = (
        noisy(init(KEY, 4, 8, size, groups=options.get("groups", 1))),
        rng.normal(size=(2, *(9, 7)[:rank], 4)),
    )

    def theirs(params, x):
        weights = params["weights"].movedim((-1, -2), (0, 1))
        return getattr(F, f"conv{rank}d")(x.movedim(-1, 1), weights, params["bias"], **options).movedim(1, -1)

    assert_like(lambda params, x: conv(params, x, **options), theirs, params, x)


@pytest.mark.parametrize("options", [*SETTINGS, {"stride": 2, "padding": 1, "output_padding": 1}], ids=str)
@pytest.mark.parametrize(("rank", "size"), [(1, 3), (2, (3, 2))])
def test_transposed_convolutions(rank, size, options):
    init, conv = (getattr(nn, f"conv{rank}d{ending}") for ending in ("_init", "_transpose"))
    groups = options.get("groups", 1)
    params, x = noisy(init(KEY, 4, 8, size, groups=groups)), rng.normal(size=(2, *(5, 6)[:rank], 4))

    def theirs(params, x):
        weights = params["weights"].unflatten(-1, (groups, -1)).movedim((-2, -3, -1), (0, 1, 2)).flatten(0, 1)
        layer = getattr(F, f"conv_transpose{rank}d")
        return layer(x.movedim(-1, 1), weights, params["bias"], **options).movedim(1, -1)

    assert_like(lambda params, x: conv(params, x, **options), theirs, params, x)


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (4, 2), (1, 3)])
def test_the_same_padding_of_a_transpose_is_the_adjoint_of_a_convolutions(size, stride):
    weights, x = rng.normal(size=(size, 2, 3)), rng.normal(size=(5, 2))
    spread = nn.conv1d_transpose({"weights": weights, "bias": 0}, x, stride=stride, padding="same")
    back = {"weights": weights.swapaxes(1, 2), "bias": 0}
    adjoint = gf.Grad(lambda y: np.sum(nn.conv1d(back, y, stride=stride, padding="same") * x))
    np.testing.assert_allclose(spread, adjoint(np.zeros((5 * stride, 3))).grads, atol=1e-12)


def test_causal_padding():
    def theirs(params, x):
        return F.conv1d(F.pad(x.T, (4, 0)), params["weights"].permute(2, 1, 0), params["bias"], dilation=2).T

    params = noisy(nn.conv1d_init(KEY, 2, 3, 3))
    assert_like(
        lambda p, x: nn.conv1d(p, x, padding="causal", dilation=2), theirs, params, rng.normal(size=(7, 2))
    )


def test_embedding():
    ids, params = rng.integers(6, size=(3, 5)), noisy(nn.embedding_init(KEY, 6, 4))
    assert_like(
        lambda p: nn.embedding(p, ids), lambda p: F.embedding(torch.tensor(ids), p["weights"]), params
    )
    for bad in (-1, 6):
        with pytest.raises(ValueError, match="outside range"):
            gf.Jit(nn.embedding)(params, np.array([bad]))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
def test_multi_head_attention(causal, is_masked):
    params = noisy(nn.multi_head_attention_init(KEY, 8, context=6))
    x, context = rng.normal(size=(3, 4, 8)), rng.normal(size=(3, 5, 6))
    real = np.arange(5) < np.array([[5], [2], [3]])

    def theirs(params, x, context):
        layer = torch.nn.MultiheadAttention(8, 2, kdim=6, vdim=6, batch_first=True)
        names = {"q": "query", "k": "key", "v": "value"}
        weights = {f"{short}_proj_weight": params[name]["weights"].T for short, name in names.items()}
        weights["in_proj_bias"] = torch.cat([params[name]["bias"] for name in names.values()])
        weights |= {
            "out_proj.weight": params["output"]["weights"].T,
            "out_proj.bias": params["output"]["bias"],
        }
        masks = {"key_padding_mask": torch.tensor(~real)} if is_masked else {}
        masks |= {"attn_mask": torch.tensor(~np.tri(4, 5, dtype=bool))} if causal else {}
        return torch.func.functional_call(layer, weights, (x, context, context), masks)[0]

    def ours(params, x, context):
        return nn.multi_head_attention(
            params, x, context, heads=2, mask=real[:, None] if is_masked else None, causal=causal
        )

    assert_like(ours, theirs, params, x, context)


def test_a_query_that_sees_nothing_gives_zeros():
    mask = np.array([[True, False, True], [False] * 3])
    arrays = [rng.normal(size=(n, 4)) for n in (2, 3, 3)]

    def theirs(*arrays):
        return F.scaled_dot_product_attention(*(x[None] for x in arrays), torch.tensor(mask))[0]

    assert_like(lambda *arrays: nn.attention(*arrays, mask=mask), theirs, *arrays)
    expected, arrays[2][1] = nn.attention(*arrays, mask=mask), np.nan
    np.testing.assert_array_equal(nn.attention(*arrays, mask=mask), expected)
    with pytest.raises(TypeError, match="a mask is true"):
        nn.attention(*arrays, mask=np.zeros((2, 3)))


@pytest.mark.parametrize("lengths", [None, [12, 4, 7]])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_recurrent_layers(name, lengths):
    params, x = noisy(getattr(nn, f"{name}_init")(KEY, 2, 5)), rng.normal(size=(3, 12, 2))
    state = tuple(rng.normal(size=(2, 3, 5))) if name == "lstm" else rng.normal(size=(3, 5))
    mask = lengths and np.arange(12) < np.array(lengths)[:, None]

    def ours(params, x, state):
        return np.concatenate(
            [y.ravel() for y in gf.tree.leaves(getattr(nn, name)(params, x, state, mask=mask))]
        )

    def theirs(params, x, state):
        layer, weights = getattr(torch.nn, name.upper())(2, 5, batch_first=True).double(), {}
        for short, own in (("ih", params["input"]), ("hh", params["recurrent"])):
            weights |= {f"weight_{short}_l0": own["weights"].T, f"bias_{short}_l0": own["bias"]}
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths or [12] * 3, True, enforce_sorted=False)
        start = tuple(y[None] for y in state) if name == "lstm" else state[None]
        outputs, last = torch.func.functional_call(layer, weights, (packed, start))
        outputs = torch.nn.utils.rnn.pad_packed_sequence(outputs, True)[0]
        return torch.cat([y.ravel() for y in (outputs, *(last if name == "lstm" else [last]))])

    assert_like(ours, theirs, params, x, state)
    layer = gf.Jit(getattr(nn, name))
    assert layer.ir(params, x).count("\n") == layer.ir(params, np.tile(x, (1, 9, 1))).count("\n")


def test_cross_entropy_with_a_mask():
    labels, logits = np.array([[1, -100, 3], [0, 2, -100]]), rng.normal(size=(2, 3, 4))

    def ours(logits):
        return nn.cross_entropy(logits, labels, mask=labels >= 0)

    assert_like(ours, lambda x: F.cross_entropy(x.movedim(-1, 1), torch.tensor(labels)), logits)
    expected = gf.Grad(ours)(logits)
    logits[0, 1] = np.nan
    np.testing.assert_allclose(gf.Jit(gf.Grad(ours))(logits).grads, expected.grads, atol=1e-15)
    assert nn.cross_entropy(logits, labels, mask=labels > 9) == 0


def test_an_mlp_has_a_second_derivative():
    model = nn.MLP([3, 6, 2])
    params, x = noisy(model.init(KEY)), rng.normal(size=3)
    (a, b), (c, d) = (map(torch.tensor, layer.values()) for layer in params)
    expected = torch.func.hessian(lambda x: ((torch.relu(x @ a + b) @ c + d) ** 2).sum())(torch.tensor(x))
    np.testing.assert_allclose(
        gf.Jit(gf.Hessian(lambda x: np.sum(model(params, x) ** 2)))(x), expected, atol=1e-12
    )


def test_an_lstm_does_not_take_one_array_for_its_pair():
    with pytest.raises(ValueError, match="is a pair"):
        nn.lstm(nn.lstm_init(gf.random.key(0), 3, 4), np.ones((2, 5, 3)), np.ones((2, 4)))
