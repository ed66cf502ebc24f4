"""A call must mean to a port what it means to SciPy."""

import importlib
import inspect
import pkgutil

import pytest

pytest.importorskip("scipy")

import scipy

import gradfuse.libraries.scipy as package
from gradfuse.tracing.core.ports import PORTS, TWINS

IS_RECENT = tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 17)  # ports spell its defaults
# Defaults that SciPy spells in another way, to the same effect.
RESPELLED = {
    ("window", "hann_periodic"),
    ("window", ("tukey_periodic", 0.25)),
    ("dtype", "d"),
    ("workers", None),
    ("confidence", None),
    ("order", None),
}


def parameters(function):
    found = inspect.signature(function).parameters.items()
    owners = "self", "cls", "dist", "generator"
    return {name: p for name, p in found if name not in owners and p.kind != p.VAR_POSITIONAL}


def differences(theirs, ours):
    try:
        theirs, ours = parameters(theirs), parameters(ours)
    except ValueError:  # compiled, without a signature
        return
    places = [[name for name, p in x.items() if p.kind <= p.POSITIONAL_OR_KEYWORD] for x in (theirs, ours)]
    yield from (f"{b} stands in the place of {a}" for a, b in zip(*places) if a != b)
    for name in theirs.keys() & ours.keys() if IS_RECENT else ():
        default = theirs[name].default
        is_respelled = type(default) is object or any((name, default) == pair for pair in RESPELLED)
        if not is_respelled and default is not ours[name].default and default != ours[name].default:
            yield f"{name} is {ours[name].default!r} by default, and not {default!r}"


def test_ports_and_twins_have_scipys_order_and_defaults():
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    pairs = [
        pair for pair in PORTS.values() if pair[1].__module__.startswith((package.__name__, "functools"))
    ]
    for original, twin in TWINS.items():
        names = [name for name in dir(twin) if name == "__call__" or not name.startswith("_")]
        names = [name for name in names if name != "tocoo"]  # its default depends on the format
        methods = [(getattr(original, name, None), getattr(twin, name)) for name in names]
        pairs += [pair for pair in methods if all(map(inspect.isroutine, pair))]
    assert len(pairs) > 300
    assert not [f"{pair[0]}: {text}" for pair in pairs for text in differences(*pair)]
