import pickle

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import gradfuse as gf
from gradfuse.bridges import for_torch
from tests.api.bridges.programs import Spring, drawing, root_and_square, spectrum, swing, writing

swinging = gf.to_torch(swing)


def floats(stiffness, x, v):
    found = swinging(Spring(stiffness), {"x": x, "v": v}, 30, dt=0.1)
    return found["x"], found["energy"]


def tensors(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_trees_give_the_plain_functions_values(dtype):
    stiffness, x, v = tensors((), 3, 3, dtype=dtype)
    found = swinging(Spring(stiffness), {"x": x, "v": v}, 30)
    stiffness, x, v = (t.detach().numpy() for t in (stiffness, x, v))
    expected = swing(Spring(stiffness), {"x": x, "v": v}, 30)
    assert found["x"].dtype == dtype and found["x"].requires_grad and not found["turns"].requires_grad
    for name in expected:
        np.testing.assert_allclose(found[name].detach(), expected[name], rtol=1e-5)


def test_autograds_own_checks_pass():
    given = tensors((), 2, 2)
    assert gradcheck(floats, given, check_forward_ad=True)
    assert gradgradcheck(floats, given, check_fwd_over_rev=True, check_undefined_grad=False)


def test_they_pass_for_complex_numbers():
    given = [*tensors(3, dtype=torch.complex128), *tensors(3)]
    f = gf.to_torch(spectrum)
    assert gradcheck(lambda z, gain: f(z.conj(), gain), given, check_forward_ad=True)
    assert gradgradcheck(f, given, check_undefined_grad=False)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.jacrev,
        torch.func.jacfwd,
        torch.func.hessian,
        lambda f: lambda x: torch.func.vmap(torch.func.grad(lambda y: f(y).sum()), in_dims=1)(x.outer(x)),
        lambda f: torch.func.grad(lambda x: torch.func.vmap(f)(x.outer(x)).sum()),
    ],
)
def test_torch_func(transform):
    x = torch.linspace(0.1, 1, 3, dtype=torch.float64)
    ours = transform(gf.to_torch(lambda x: np.cumsum(np.sin(x)) * x))(x)
    torch.testing.assert_close(ours, transform(lambda x: torch.cumsum(torch.sin(x), 0) * x)(x))


def test_an_unused_result_adds_no_nan():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    gf.to_torch(root_and_square)(x)[1].sum().backward()
    assert x.grad.tolist() == [-2, 4]


def test_no_tensor_is_copied():
    (x,) = tensors((4, 3))
    assert for_torch._shared(x.T).ctypes.data == x.data_ptr()
    assert not gf.to_torch(np.sin)(x).untyped_storage().resizable()  # it is NumPy's memory


def test_a_print_comes_once(capsys):
    def f(x):
        gf.debug_print("x", x)
        return x * x

    gf.to_torch(f)(torch.tensor(2.0, requires_grad=True)).backward()
    assert capsys.readouterr().out == "x 2.0\n"


@pytest.mark.parametrize("calls", [1, 4])
def test_state_that_changes_before_the_backward_pass_is_refused(calls):
    scale = np.ones(1)
    f, (x,) = gf.to_torch(lambda x: np.sum(x * scale)), tensors(1)
    for _ in range(calls):
        scale += 1
        x.grad = None
        f(x).backward()
        assert x.grad.item() == scale.item()
    y = f(x)
    scale += 1
    with pytest.raises(gf.TransformError, match="has changed before"):
        y.backward()


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (np.sin, torch.ones(2, device="meta"), "device meta"),
        (np.sin, torch.ones(2, dtype=torch.bfloat16), "bfloat16"),
        (np.sin, torch.ones(2).to_sparse(), "sparse"),
        (writing, torch.ones(2), "write to an argument"),
        (drawing, torch.ones(2), "drawing"),
    ],
)
def test_refusals(f, x, words):
    with pytest.raises(gf.TransformError, match=words) as caught:
        gf.to_torch(f)(x)
    assert "bridges" in caught.value.location.file and "tests" in caught.value.location.file


@pytest.mark.parametrize("feature", ["to_torch", "to_jax"])
def test_a_missing_library_is_named(feature, monkeypatch):
    monkeypatch.setattr("gradfuse.extras.find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=f'pip install "{feature[3:]}"'):
        getattr(gf, feature)(np.sin)


def test_what_would_record_a_graph_or_read_a_tensor_from_outside_is_refused():
    x = torch.ones(2)
    with pytest.raises(gf.TransformError, match="recording into a graph"):
        torch.func.linearize(gf.to_torch(np.sin), x)
    with pytest.raises(gf.TransformError, match="another framework's array"):
        gf.to_torch(lambda y: y * x)(x)


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(gf.to_torch(root_and_square)))(torch.tensor(4.0)) == (2, 16)
