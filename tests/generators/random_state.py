"""Random functions that read and write outside state, with random things to do between their calls.

A kind of state is one entry of KINDS. Its lines refer to the object as `$`, and in the function may use the
vector `x`, the number `t`, which they may also change, and the counter `i`.
"""

import random
import textwrap
from importlib.util import find_spec
from typing import NamedTuple


class Kind(NamedTuple):
    make: str  # an expression for the first value
    uses: tuple[str, ...]  # statements of the function
    changes: tuple[str, ...]  # statements between calls, which may use the number `k`
    imports: str = ""


KINDS = {
    "count": Kind("0", ("$ += 1", "t = t + 0.01 * $", "$ = $ % 7 + i"), ("$ = k", "$ += 2")),
    "number": Kind(
        "0.5",
        ("$ = float(t)", "t = t * 0.5 + $", "if t < $: $ = float(t)", "$ += float(x[1])"),
        ("$ = k / 4", "$ *= 0.5"),
    ),
    "result": Kind("None", ("$ = x * t", "$ = (t, [i, x + 1])", "$ = {'t': t}", "$ = None"), ("$ = k",)),
    "array": Kind(
        "np.ones(3)",
        (
            *("$ -= 0.1 * x", "$ = 0.5 * $ + np.sin(t)", "t = t + 0.1 * np.sum($ * x)", "$[i % 3] = t"),
            *("old = $[1]; $[1] = t; t = np.sin(np.sum($)); $[1] = old", "$[1:] *= 0.5", "$[x > 0] += 1"),
        ),
        ("$ = np.full(3, k / 3)", "$[0] = k", "$ *= 0.5", "$ = np.arange(6.0)[::2]"),
    ),
    "history": Kind(
        "[0.25]",
        (
            "$.append(float(t))",
            "t = t + 0.01 * len($)",
            "t = 0.5 * (t + $[-1])",
            "$.extend([0.5, float(x[0])])",
        ),
        ("$.append(k / 2)", "del $[1:]", "$ = [k / 3]"),
    ),
    "path": Kind(
        "[]", ("$.append(x * t)", "y = x + t; $.append(y); y[0] = 1.0; $.append(y[1:])"), ("$.clear()",)
    ),
    "table": Kind(
        "{'a': 1.0}",
        (
            "$['a'] = float(t)",
            "t = t + 0.1 * $['a']",
            "$['n'] = $.get('n', 0) + 1",
            "t += sum($.values()) / 99",
        ),
        ("$['a'] = k / 2", "$['b'] = 1.0 * k", "$.pop('n', None)"),
    ),
    "layers": Kind(
        "[np.ones(3), np.zeros(3)]",
        ("for w in $: w += 0.1 * np.sin(t)", "t = t + 0.1 * np.stack($)[0] @ x", "$[0] = np.cos($[1] + x)"),
        ("$[1] = np.full(3, k / 2)", "$[0][1] = k", "$.reverse()"),
    ),
}
if find_spec("pandas"):
    KINDS["frame"] = Kind(
        "pd.DataFrame({'a': [0.5, np.nan, 2.0], 'b': 1.0, 'g': ['u', 'v', 'u']}, [7, 5, 5])",
        (
            *("t = t + 0.1 * ($['a'] * x).sum()", "$['b'] = np.sin(t) * $['a']", "$['a'] = 0.5 * $.a + x"),
            *("$ = $.assign(b=$.b * 0.5 + t)", "t = 0.1 * (t * $.b).groupby($.g).sum().max()"),
        ),
        (
            *("$.iloc[0, 0] = k / 2", "$['b'] = k / 3", "$ = $.iloc[::-1].copy()", "$['c'] = k"),
            *("$.index = [k, 1, 2]", "$['g'] = ['u', 'v', str(k)]"),
        ),
        "import pandas as pd",
    )
_FAILURES = (
    "if x[2] > 1: raise ValueError('large')",
    "t = t + x[int(x[0] * 2.5)]",
    "assert t < 4 or x[1] < 0",
)
_BLOCKS = (
    "if x[{k}] > 0:",
    "if t > 0.5:",
    "for i in range(2):",
    "for i in range(12):",
    "for i in range(int(abs(x[{k}]) * 3)):",
)
_TEMPLATE = """import numpy as np
{imports}

class Holder:
    pass


held, passed = Holder(), Holder()
{first}


def f(x, passed):
    global {names}
    t, i = x[0] * x[1], 0
{body}
    return np.sin(t)
"""


class Script(NamedTuple):
    source: str  # of a module with `f` and `passed`
    steps: list[str]  # the statement that comes before each call


def write_script(seed, calls=6):
    rng = random.Random(seed)
    kinds = rng.choices(list(KINDS.values()), k=3)
    places = [f"{rng.choice(['held.', 'passed.', ''])}s{k}" for k in range(len(kinds))]

    def line(part):
        place, kind = rng.choice(list(zip(places, kinds)))
        return rng.choice(getattr(kind, part)).replace("$", place)

    def block(depth):
        lines = []
        for _ in range(rng.randint(2, 4 - depth)):
            if depth < 2 and rng.random() < 0.3:
                lines += [
                    rng.choice(_BLOCKS).format(k=rng.randrange(3)),
                    textwrap.indent(block(depth + 1), "    "),
                ]
            else:
                lines.append(rng.choice(_FAILURES) if rng.random() < 0.15 else line("uses"))
        return "\n".join(lines)

    source = _TEMPLATE.format(
        imports="\n".join(kind.imports for kind in kinds),
        first="\n".join(f"{place} = {kind.make}" for place, kind in zip(places, kinds)),
        names=", ".join(f"s{k}" for k in range(len(kinds))),
        body=textwrap.indent(block(0), "    "),
    )
    return Script(source, [line("changes") if rng.random() < 0.5 else "pass" for _ in range(calls)])
