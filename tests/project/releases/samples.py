"""Every kind of public object, and a use for it. It runs on a release too, by public names alone.

Released pickles name the functions and classes here: add to this file, but do not rename or change anything.
"""

import inspect
from dataclasses import dataclass

import numpy as np

import gradfuse as gf
from gradfuse import nn, optim

X = np.array([0.5, -2.0, 3.0])


def public_names():
    """Each public name, and each public member that one of our classes has, with the object."""
    inherited = {*dir(Exception), *dir(str), *dir(tuple)}
    for module in (gf, nn, optim, gf.random, gf.tree):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (x := getattr(module, name))
            for member in sorted(set(dir(x)) - inherited) if isinstance(x, type) else ():
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(x, member)


def parameters(x):
    """The name and kind of each public parameter, and whether a call may leave it out."""
    try:
        found = inspect.signature(x).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        [p.name, p.kind.name, p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for p in found
        if not p.name.startswith("_")
    ]


def training_state():
    params = {"w": X.astype(np.float32), "b": [0.25, np.float64(2)]}
    state = optim.Adam(0.1).init(params)._replace(step=3)
    return {"params": params, "optimiser": state, "key": gf.random.key(1), "best": gf.GradResult(0.5, X)}


def loss(x, y=2.0):
    return np.sum(np.sin(x) * y**2)


def loss_and_extra(x, y):
    return loss(x, y), x + 1


def same(x):
    return x


def steep_pullback(x, dy):
    return 7 * dy


def steep_pushforward(x, dx):
    return x, 7 * dx


def untraceable(x):
    return np.busday_count(x, x)


def root(x):
    return np.sum(np.sqrt(x))


def custom(**options):
    function = gf.Custom(same, **options)
    function.pullback(steep_pullback)
    function.pushforward(steep_pushforward)
    return function


def called(function, *args):
    function(*args)
    return function


@dataclass
class Spring:
    stiffness: float

    def force(self, x):
        return self.stiffness * x

    slope = gf.Grad(force)


def raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def nan_error():
    with gf.debug_nans(), np.errstate(all="ignore"):
        return raised(gf.Jit(root), X)


def described(error):
    return (
        type(error).__name__,
        isinstance(error, ValueError),
        error.code,
        error.location.line > 0,
        bool(str(error)),
    )


def taped(compute):
    """A tape, its variable and a result. Each has its own shape, so none shares a cached pullback."""
    tape = gf.Tape()
    x = tape.var(np.linspace(1, 2, 11 + RECORDINGS.index(compute)))
    return tape, x, compute(x)


def written(x):
    y = x * 2
    part = y[1:3]
    part *= x[:2]
    return y


def halved(x):
    while np.sum(x) > 1:
        x = x / 2
    return x if x[0] > 0 else -x


RECORDINGS = [same, loss, written, np.ravel, np.sort, nn.softmax, nn.sigmoid, gf.relu, gf.Jit(halved)]


def finished(tape, x, y):
    tape.backward(y * tape.var(3.0))
    return y.value, tape.grad(x)


def consumed():
    tape, x, y = taped(same)
    tape.backward(y)
    return tape, x


def two_steps(optimiser):
    state = optimiser.update(X, optimiser.init(X), X)[1]
    return optimiser.update(X, state, X)


def applied(model):
    params = model.init(gf.random.key(0))
    return str(model), model(params, np.ones((2, 3), np.float32), model.init_state())


def at(*args):
    return lambda function: (function(*args), repr(function))


def slopes(function):
    return function(2.0), gf.Grad(function)(2.0), gf.Jvp(function)((2.0,), (1.0,))


# For each sample, what makes it and what uses it.
SAMPLES = {
    "Jit": (lambda: gf.Jit(loss), at(X)),
    "Jit after a call": (lambda: called(gf.Jit(loss), X), lambda f: (f(X), f(X), f.ir(X), f.explain(X))),
    "Grad": (lambda: gf.Grad(loss), at(X)),
    "Grad with options": (lambda: gf.Grad[1, 0](loss_and_extra, aux=True), at(X, 3.0)),
    "Grad[1]": (lambda: gf.Grad[1], lambda transform: transform(loss)(X, 3.0)),
    "GradAll": (lambda: gf.GradAll(loss), at(1.0, 3.0)),
    "GradAll with options": (lambda: gf.GradAll[1](loss_and_extra, aux=True), at(X, 3.0)),
    "Vmap": (lambda: gf.Vmap(loss), at(X)),
    "Vmap with options": (lambda: gf.Vmap(loss_and_extra, (None, 0), (0, 1)), at(X, X)),
    "Jvp": (lambda: gf.Jvp(loss), at((X,), (X,))),
    "Vjp": (lambda: gf.Vjp(loss), lambda f: f(X)[1](2.0)),
    "Jacobian": (lambda: gf.Jacobian(loss), at(X)),
    "Jacobian[1]": (lambda: gf.Jacobian[1](loss), at(X, 3.0)),
    "Hessian": (lambda: gf.Hessian(loss), at(X)),
    "Hessian[0, 1]": (lambda: gf.Hessian[0, 1](loss), at(X, 3.0)),
    "Checkpoint": (lambda: gf.Checkpoint(loss), slopes),
    "NoGrad": (lambda: gf.NoGrad(loss), slopes),
    "nested": (lambda: gf.Jit(gf.Vmap(gf.Grad(gf.Checkpoint(nn.softplus)))), at(X)),
    "method": (lambda: Spring(3.0).slope, lambda f: f(2.0)),
    "Custom": (lambda: gf.Custom(same), slopes),
    "Custom with rules": (custom, slopes),
    "Custom with result_like": (lambda: called(gf.Jit(custom(result_like=same)), 1.0), slopes),
    "Custom as a decorator": (lambda: gf.Custom(result_like=same), lambda wrap: gf.Jit(wrap(same))(X)),
    "GradResult": (lambda: gf.Grad(loss)(X), lambda result: (result, result.grads)),
    "JvpResult": (lambda: gf.Jvp(loss)((X,), (X,)), lambda result: (result, result.tangent)),
    "cache_info": (lambda: called(gf.Grad(loss), X).cache_info(), repr),
    "GradCheck": (
        lambda: gf.grad_check(custom(), 1.0),
        lambda x: (bool(x), x.entry, x.analytic, bool(str(x))),
    ),
    "ErrorCode": (lambda: list(gf.ErrorCode)[:18], same),
    "TransformError": (lambda: raised(gf.Grad(same), X), described),
    "mismatch": (lambda: raised(gf.Jit(loss), X, np.ones(2)), described),
    "error of debug_nans": (nan_error, lambda error: (type(error).__name__, error.location.excerpt() != "")),
    "porting_hints": (
        lambda: gf.porting_hints(gf.Custom(same, result_like=same), X),
        lambda hints: (hints[0].function, hints[0].opaque, hints.error, bool(str(hints))),
    ),
    "porting_hints that stopped": (lambda: gf.porting_hints(untraceable, X), lambda x: described(x.error)),
    "new Tape": (gf.Tape, lambda tape: finished(tape, x := tape.var(X), x * x)),
    "consumed Tape": (consumed, lambda pair: pair[0].grad(pair[1])),
    **{f"Tape of {f.__name__}": (lambda f=f: taped(f), lambda xs: finished(*xs)) for f in RECORDINGS[:-1]},
    "MLP": (lambda: nn.MLP([3, 4, 2]), applied),
    "MLP with options": (lambda: nn.MLP([3, 4, 2], nn.gelu, "batch", 0.5), applied),
    "SGD": (lambda: optim.SGD(optim.ExponentialDecay(0.1, 0.5), momentum=0.9), two_steps),
    "Adam": (lambda: optim.Adam(optim.Warmup(optim.CosineDecay(0.1, 5), 2)), two_steps),
    "AdamW": (lambda: optim.AdamW(optim.InverseTimeDecay(0.1, 0.5), decays=np.ndim), two_steps),
    "PiecewiseConstant": (lambda: optim.PiecewiseConstant([0.1, 0.2], [3]), lambda rate: (rate(0), rate(5))),
    "SGDState": (lambda: two_steps(optim.SGD(0.1, 0.9))[1], lambda x: optim.SGD(0.1, 0.9).update(X, x)),
    "AdamState": (lambda: two_steps(optim.Adam(0.1))[1], lambda x: optim.Adam(0.1).update(X, x)),
}


def warm_tape():
    """Its calls have been pulled back before, so it holds their pullbacks."""
    for is_last in (False, True):
        tape = gf.Tape()
        y = np.cumsum(np.tanh(x := tape.var(X))) @ np.ones((3, 2))
        if is_last:
            return tape, x, y
        tape.backward(y)


def custom_tape(**options):
    tape = gf.Tape()
    return tape, (x := tape.var(X)), custom(**options)(x)


# Only cloudpickle takes these, and it stores bytecode, which no other version of Python can run.
BY_VALUE = {
    "lambda": (lambda: gf.Jit(gf.Grad(lambda x: x * x if x > 0 else -x)), lambda f: f(3.0)),
    "pullback": (lambda: gf.Vjp(loss)(X)[1], lambda pullback: pullback(2.0)),
    "unravel": (lambda: gf.tree.ravel({"x": X})[1], lambda unravel: (unravel(X), gf.Jit(unravel)(X))),
    "Tape of a Jit": (lambda: taped(RECORDINGS[-1]), lambda xs: finished(*xs)),
    "Tape of an opaque call": (lambda: custom_tape(result_like=same), lambda xs: finished(*xs)),
    "Tape with pullbacks": (warm_tape, lambda xs: finished(*xs)),
    "Tape of a Custom": (custom_tape, lambda xs: finished(*xs)),
}
