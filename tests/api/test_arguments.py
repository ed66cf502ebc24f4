"""A function gets its arguments as they were passed, and a transform counts positions as it does."""

import inspect
from functools import lru_cache, partial, update_wrapper, wraps

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted, engines


def model(a, b=2.0, c=3.0):
    return a * b**2 * c**3


@wraps(model)
def forwarding(*args, **kwargs):
    return model(*args, **kwargs)


@wraps(model)
def adding(scale, *args, **kwargs):
    return scale * model(*args, **kwargs)


@wraps(model)
def supplying(*args, **kwargs):
    return model(7.0, *args, **kwargs)


@wraps(model)
def dropping(*args, **kwargs):
    return args[0] * model(*args[1:], **kwargs)


@wraps(model)
def swapping(a, c=5.0, b=7.0):
    return model(a, b, c)


@wraps(model)
def renaming(*args, **kwargs):
    return model(*args, **{{"b": "c", "c": "b"}[name]: x for name, x in kwargs.items()})


@wraps(model)
def inspecting(*args, **kwargs):
    return model(*args, **kwargs) * len(args) * (2 if list(kwargs)[:1] == ["c"] else 1)


@wraps(model)
def defaulting(*args, **kwargs):
    return model(*args, **({"c": 11.0} if len(args) < 3 else {}) | kwargs)


@wraps(model)
def naming(first, *args, **kwargs):
    return model(first, *args, **kwargs)


@wraps(model)
def logging(*args, **kwargs):
    "{}".format("called", *args[:1], **{})
    return model(*args, **kwargs)


def stating(a, c=5.0, b=7.0):
    return model(a, b, c)


stating.__signature__ = inspect.signature(model)


class Wrapper:
    def __init__(self, function):
        update_wrapper(self, function)

    def __call__(self, scale, *args, **kwargs):
        return scale * self.__wrapped__(*args, **kwargs)


class Holder:
    @wraps(model)
    def method(self, *args, **kwargs):
        return model(*args, **kwargs)

    @wraps(model)
    def __call__(self, a, c=5.0, b=7.0):
        return model(a, b, c)


def spare(a, b=2.0, /, **rest):
    return a * b**2 * rest.get("b", 1.0) ** 3


# Each with the parameters that its positions truly are.
FUNCTIONS = {
    "plain": (model, "abc"),
    "forwarding": (forwarding, "abc"),
    "adding": (adding, "sabc"),
    "supplying": (supplying, "bc"),
    "dropping": (dropping, "sabc"),
    "swapping": (swapping, "acb"),
    "renaming": (renaming, "abc"),
    "inspecting": (inspecting, "abc"),
    "defaulting": (defaulting, "abc"),
    "naming": (naming, "abc"),
    "logging": (logging, "abc"),
    "stating": (stating, "acb"),
    "object": (Wrapper(model), "sabc"),
    "method": (Holder().method, "abc"),
    "__call__": (Holder(), "acb"),
    "partial": (update_wrapper(partial(model, 7.0), model), "bc"),
    "partial of adding": (partial(adding, 7.0), "abc"),
    "Jit of adding": (gf.Jit(adding), "sabc"),
    "positional only": (spare, "a-"),
}
CALLS = [
    ((1.5,), {}),
    ((1.5,), {"b": 0.5}),
    ((1.5,), {"c": 2.5}),
    ((1.5,), {"c": 2.5, "b": 0.5}),
    ((1.5, 0.75), {"c": 2.5}),
    ((1.5, 0.75), {"b": 0.5}),
    ((1.5, 0.75), {"b": 0.5, "c": 2.5}),
]


def valid_calls(function):
    for args, kwargs in CALLS:
        try:
            yield args, kwargs, function(*args, **kwargs)
        except TypeError:
            continue


def slope(function, args, kwargs, key):
    def at(step):
        changed = [x + step * (k == key) for k, x in enumerate(args)]
        return function(*changed, **{name: x + step * (name == key) for name, x in kwargs.items()})

    return (at(1e-6) - at(-1e-6)) / 2e-6


@pytest.mark.parametrize("function", [function for function, _ in FUNCTIONS.values()], ids=FUNCTIONS)
def test_every_transform_makes_the_call_as_it_was_written(function):
    for args, kwargs, value in valid_calls(function):
        first = slope(function, args, kwargs, 0)
        for transform in (Interpreted, gf.NoGrad, gf.Checkpoint):
            assert transform(function)(*args, **kwargs) == pytest.approx(value)
        assert gf.Grad(function)(*args, **kwargs) == pytest.approx((value, first))
        every = gf.GradAll[1] if function is dropping else gf.GradAll
        assert every(function)(*args, **kwargs).value == pytest.approx(value)
        assert gf.Jacobian(function)(*args, **kwargs) == pytest.approx(first)
        assert gf.Vjp(function)(*args, **kwargs)[0] == pytest.approx(value)
        assert gf.Jvp(function)(args, (1.0, None)[: len(args)], **kwargs) == pytest.approx((value, first))
        batch = {name: np.array([x]) for name, x in kwargs.items()}
        assert gf.Vmap(function)(*np.array([args]).T, **batch) == pytest.approx([value])
        for result_like in (None, lambda *args, **kwargs: 0.0)[: 1 + (not isinstance(function, gf.Jit))]:
            custom = gf.Custom(function, result_like=result_like)
            custom.pullback(lambda *args, **kwargs: None)
            assert Interpreted(custom)(*args, **kwargs) == pytest.approx(value)


@pytest.mark.parametrize(("function", "names"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_position_is_the_functions_own_or_is_refused(function, names):
    for args, kwargs, value in valid_calls(function):
        for position, name in enumerate(names):
            try:
                found = gf.Grad[position](function)(*args, **kwargs)
            except gf.TransformError as error:
                assert error.code == "BAD_ARGUMENT_INDEX" and position >= len(args)
                continue
            assert found.value == pytest.approx(value)
            if position < len(args) or name in kwargs:
                key = position if position < len(args) else name
                assert found.grads == pytest.approx(slope(function, args, kwargs, key))


@engines
@pytest.mark.parametrize(
    "function", [model, forwarding, gf.Jit(forwarding), np.errstate(all="ignore")(model)]
)
def test_keywords_and_defaults_have_positions_through_a_plain_decorator(run, function):
    assert run(gf.Grad[2](function))(1.0, c=2.0) == (32.0, 48.0)
    assert run(gf.Grad[1, 0](function))(b=1.0, a=2.0) == (54.0, (108.0, 27.0))
    assert run(gf.Vmap(function, (None, None, 0)))(1.0, c=np.array([1.0, 2.0])).tolist() == [4.0, 32.0]
    assert run(gf.Vmap(function, (0, None, None)))(np.ones(1)).tolist() == [108.0]
    assert run(gf.Grad[1](function))(1.0) == (108.0, 108.0)
    assert run(gf.Hessian[1](function))(1.0, b=5.0) == 54.0


def test_a_position_that_a_decorator_hides_is_refused_and_the_hint_works():
    for function, args, kwargs in [(defaulting, (1.0, 2.0), {}), (dropping, (2.0, 3.0), {"c": 5.0})]:
        with pytest.raises(gf.TransformError, match="by position"):
            gf.Grad[2](function)(*args, **kwargs)
    assert gf.Grad[2](defaulting)(1.0, 2.0, 1.0) == (4.0, 12.0)
    assert gf.Grad[3](adding)(2.0, 3.0, 2.0, 5.0) == (3000.0, 1800.0)
    assert gf.Grad[2](defaulting)(1.0, c=1.0) == (4.0, 12.0)


def test_keywords_have_the_positions_that_reach_them_in_the_wrapped_function():
    for function in (naming, logging):
        assert gf.GradAll(function)(1.0, b=2.0).grads == (108.0, 108.0)
        assert gf.Grad[1](function)(1.0, b=2.0).grads == 108.0
        assert gf.Vmap(function, (None, 0))(1.0, b=np.ones(1)).tolist() == [27.0]
    assert gf.Grad(logging)(a=1.0).grads == 108.0
    for function in (adding, Wrapper(model)):
        assert gf.GradAll(function)(2.0, a=1.0).grads == (108.0, 216.0)
    assert gf.GradAll(supplying)(c=1.0, b=1.0).grads == (14.0, 21.0)


def test_gradall_refuses_a_float_keyword_that_it_cannot_place():
    with pytest.raises(gf.TransformError, match="position of `b`"):
        gf.GradAll(dropping)(2.0, 1.0, b=2.0)
    assert gf.GradAll(dropping)(2.0, 1.0, 2.0).grads == (108.0, 216.0, 216.0)
    assert gf.GradAll[2](dropping)(2.0, 1.0, b=2.0).grads == gf.GradAll(dropping)(2.0, 1.0, b=2).grads


def test_a_cache_shows_the_signature_of_its_function():
    with pytest.raises(gf.TransformError, match="takes only 3"):
        gf.Grad[3](lru_cache(model))


def test_a_keyword_passes_a_jvp_inside_a_vmap():
    pushed = gf.Vmap(gf.Jvp(model), (None, 0))((1.0,), (np.array([1.0, 2.0]),), c=1.0)
    assert pushed.tangent.tolist() == [4.0, 8.0]
