"""Time the suite side by side and check that the results agree.

    python benchmarks/run.py [--suite workloads|models] [--tools gradfuse,jax,torch] [--scale N]
                             [--chart FILE] [WORKLOAD or GROUP ...]

The first tool is the subject. A speed-up is the fastest other tool's time over the subject's. The models run
under gradfuse and JAX only.
"""

import argparse
import importlib
import os
import statistics
import time

import numpy
from chart import draw
from kits import KITS

os.environ["GRADFUSE_CACHE"] = "0"  # a first call must really compile


def tree_map(f, tree):
    return tuple(tree_map(f, item) for item in tree) if isinstance(tree, tuple) else f(tree)


def leaves(tree):
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in leaves(item)]
    return [numpy.asarray(tree)]


class Contender:
    """One workload compiled by one tool."""

    def __init__(self, kit, build, scale):
        function, args = build(kit, scale)
        self.wait = getattr(kit, "wait", lambda result: result)
        self.args = self.wait(tree_map(kit.load, args))
        start = time.perf_counter()
        self.function = kit.jit(function)
        self.result = leaves(self.wait(self.function(*self.args)))
        self.first_call = time.perf_counter() - start
        self.calls = max(3, int(0.03 / self.time(3)))

    def time(self, calls):
        function, args = self.function, self.args
        start = time.perf_counter()
        for _ in range(calls):
            result = function(*args)
        self.wait(result)
        return (time.perf_counter() - start) / calls


def check_agreement(name, subject, peer):
    for ours, theirs in zip(subject.result, peer.result, strict=True):
        tolerance = 1e-3 if theirs.dtype == "float32" else 1e-9
        assert ours.dtype == theirs.dtype, f"{name}: {ours.dtype} against {theirs.dtype}"
        numpy.testing.assert_allclose(ours, theirs, tolerance, tolerance * abs(theirs).max(), err_msg=name)


def race(contenders, rounds=5):
    """Best time per call of each, taking turns so that a busy machine slows all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for tool, contender in contenders.items():
            time.sleep(0.05)  # lets the previous tool's spinning threads go to sleep
            best[tool] = min(best[tool], contender.time(contender.calls), contender.time(contender.calls))
    return best


def measure(workloads, tools, chosen=(), scale=1):
    """Print a row per workload; return {name: (speed-up, first-call speed-up)}."""
    kits = {tool: KITS[tool]() for tool in tools}
    figures = {}
    for name, (group, build) in workloads.items():
        if chosen and name not in chosen and group not in chosen:
            continue
        able = {tool: kit for tool, kit in kits.items() if group != "loops" or kit.fold}
        contenders = {tool: Contender(kit, build, scale) for tool, kit in able.items()}
        subject, *peers = contenders
        for peer in peers:
            check_agreement(name, contenders[subject], contenders[peer])
        best = race(contenders)
        cells = [
            f"{t} {best[t] * 1e6:9.2f} us (first call {c.first_call * 1e3:5.0f} ms)"
            for t, c in contenders.items()
        ]
        if peers:
            first_call = min(contenders[p].first_call for p in peers) / contenders[subject].first_call
            figures[name] = (min(best[p] for p in peers) / best[subject], first_call)
            cells.append(f"{figures[name][0]:6.2f}x")
        print(f"{group:8}{name:15}", " | ".join(cells), flush=True)
    return figures


def means(workloads, figures):
    """Geometric means of the figures, per group and over all."""
    rows = {}
    for name, figure in figures.items():
        rows.setdefault(workloads[name][0], []).append(figure)
    if figures:
        rows["all"] = list(figures.values())
    return {label: [statistics.geometric_mean(column) for column in zip(*row)] for label, row in rows.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--suite", default="workloads", choices=["workloads", "models"])
    parser.add_argument("--tools", default="gradfuse,jax")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each workload's work")
    parser.add_argument("--chart", help="an SVG file to draw the speed-ups in")
    parser.add_argument("chosen", nargs="*")
    options = parser.parse_args()
    workloads = importlib.import_module(options.suite).WORKLOADS
    figures = measure(workloads, options.tools.split(","), options.chosen, options.scale)
    if options.chart:
        draw({name: speed for name, (speed, _) in figures.items()}, options.chart)
    for label, (speed, first_call) in means(workloads, figures).items():
        print(f"geometric mean, {label:8}{speed:6.2f}x per call, {first_call:5.2f}x on the first call")
