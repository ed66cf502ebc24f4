"""What a function reads from outside is checked on every call, with or without its source text."""

import textwrap

import numpy as np
import pytest

import gradfuse as gf
from tests.helpers.agreement import Interpreted
from tests.helpers.sources import load

MODULE = """
import dataclasses, functools, types
import numpy as np

rate = 2.0
weights = np.ones(3)
table = {"gain": 1.0, "unread": 0}
layers = [np.ones(3), np.ones(3)]
settings = types.ModuleType("settings")
settings.shift = 0.0

class Model:
    bias = 0.0
    @classmethod
    def gain(cls):
        return 1.0
    def __init__(self):
        self.w, self.inner = np.ones(3), types.SimpleNamespace(k=1.0)
    @property
    def k(self):
        return self.inner.k
    def __call__(self, x):
        return self.w * x * self.k * self.gain() + self.bias

@dataclasses.dataclass
class Config:
    power: float = 1.0

model, config = Model(), Config()

def helper(x, extra=0.0):
    return x * rate + extra

def make():
    offset = 0.0
    def move(by):
        nonlocal offset
        offset = by
    return (lambda x: x + offset), move

shifted, move = make()
inner = gf.Jit(lambda x, config: x * config.power)
bound = functools.partial(np.multiply, np.ones(3))

def f(x):
    y = helper(x) * weights * table["gain"] + settings.shift
    for layer in layers:
        y = y * layer
    return np.sum(bound(inner(shifted(model(y)), config)))
"""
CHANGES = [
    "rate = 3.0",
    "weights = weights * 2",
    "weights[1] = 5.0",
    "table['gain'] = 4.0",
    "layers.append(np.full(3, 2.0))",
    "layers[0][0] = 7.0",
    "settings.shift = 1.0",
    "model.w[2] = 3.0",
    "model.inner.k = 2.0",
    "Model.bias = 1.0",
    "Model.gain = classmethod(lambda cls: 2.0)",
    "model = lambda x: x * 9",
    "config.power = 2.0",
    "helper = lambda x: x",
    "helper.__defaults__ = (1.0,)",
    "move(2.0)",
    "bound.args[0][0] = 4.0",
]


@pytest.mark.parametrize("has_source", [True, False], ids=["source", "no source"])
@pytest.mark.parametrize("transform", [Interpreted, gf.Jit])
def test_each_change_gives_the_new_answer(transform, has_source, tmp_path):
    namespace, x = load(MODULE, tmp_path / "user.py" if has_source else None), np.arange(1.0, 4.0)
    function = transform(namespace["f"])
    for change in ["pass", *sorted(CHANGES, key=lambda change: "= lambda" in change)]:
        before = namespace["f"](x)
        exec(change, namespace)
        assert change == "pass" or namespace["f"](x) != before
        assert function(x) == function(x) == pytest.approx(namespace["f"](x)), change
    assert function.cache_info().misses <= len(CHANGES) + 1


def test_what_was_not_read_costs_no_trace(tmp_path):
    namespace = load(MODULE, tmp_path / "user.py")
    function = gf.Jit(namespace["f"])
    for step in range(3):
        namespace["table"]["unread"] = namespace["model"].steps = step
        function(np.ones(3))
    assert function.cache_info().misses == 1


def test_self_and_other_object_arguments_are_checked():
    class Spring:
        def __init__(self):
            self.k = 2.0

        @gf.Jit
        @gf.Grad
        def energy(self, x):
            return self.k * x * x

    spring = Spring()
    stiffness = gf.Jit(lambda s: s.k)
    assert (spring.energy(3.0).grads, stiffness(spring)) == (12.0, 2.0)
    spring.k = 1.0
    assert (spring.energy(3.0).grads, stiffness(spring)) == (6.0, 1.0)


WRITES = ["history.append(x)", "weights[0] = 5.0", "table['a'] = 2", "count()"]
DRAWS = ["x * np.random.rand()", "rng.normal()"]


@pytest.mark.parametrize(
    ("statement", "has_source"), [*((x, False) for x in WRITES + DRAWS), *((x, True) for x in DRAWS)]
)
def test_side_effects_are_refused_and_leave_no_mark(statement, has_source, tmp_path):
    text = f"""
        import numpy as np
        history, weights, table, rng, calls = [], np.ones(2), {{"a": 1}}, np.random.default_rng(0), 0
        def count():
            global calls
            calls += 1
        def f(x):
            {statement}
            return x
    """
    namespace = load(textwrap.dedent(text), tmp_path / "user.py" if has_source else None)
    with pytest.raises(gf.TransformError) as caught:
        gf.Jit(namespace["f"])(1.0)
    assert caught.value.code == "SIDE_EFFECT"
    assert [namespace[name] for name in ("history", "table", "calls")] == [[], {"a": 1}, 0]
    assert namespace["weights"].tolist() == [1.0, 1.0]


def test_the_keys_and_contexts_of_arguments_are_checked():
    class Setting:
        pass

    class Layer:
        def __init__(self, w, setting):
            self.w, self.setting = w, setting

    gf.tree.register(Layer, lambda x: ([x.w], x.setting), lambda setting, parts: Layer(*parts, setting))
    by_context = gf.Jit(lambda layer: layer.w * layer.setting.k)
    by_key = gf.Jit(lambda table: sum(key.k * w for key, w in table.items()))
    setting = Setting()
    for setting.k in 2.0, 3.0:
        assert by_context(Layer(1.0, setting)) == by_key({setting: 1.0}) == setting.k
