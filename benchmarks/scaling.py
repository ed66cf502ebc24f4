"""Do time and memory grow no faster than the work? (Linux only.)

    python benchmarks/scaling.py [WORKLOAD ...]

Each measurement has a process of its own. Memory is the growth of its peak resident size from just before
compiling to after the calls, so it counts the compiler, the temporaries and the results.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from kits import KITS
from run import Contender
from workloads import WORKLOADS


def element_updates(kit, scale):
    def recurrence(rates):
        path = np.ones(len(rates))
        for i in range(1, len(rates)):
            path[i] = np.sin(path[i - 1]) + rates[i] * path[i // 2]
        return np.sum(path)

    return kit.grad(recurrence), (np.full(1_000_000 * scale, 0.3),)


BUILDS = {name: build for name, (_, build) in WORKLOADS.items() if name != "scalar"}
OURS_ONLY = {"element_updates": element_updates}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_here(tool, name, scale):
    kit = KITS[tool]()
    Contender(kit, WORKLOADS["scalar"][1], 1)  # loads the compiler
    built = (BUILDS | OURS_ONLY)[name](kit, scale)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    contender = Contender(kit, lambda *_: built, scale)
    return min(contender.time(contender.calls) for _ in range(7)), megabytes("VmHWM") - before


def measure(tool, name, scale):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--one", tool, name, str(scale)]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure_here(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
        sys.exit()
    for name in sys.argv[1:] or BUILDS | OURS_ONLY:
        (time, memory), (long_time, more_memory) = (measure("gradfuse", name, scale) for scale in (1, 10))
        row = f"{name:16} time grows {long_time / time:5.1f}x, memory {memory:5.0f} -> {more_memory:5.0f} MB"
        if name in BUILDS:
            jax_time, jax_memory = measure("jax", name, 10)
            row += f" | JAX at ten times: {jax_memory:5.0f} MB, {jax_time / long_time:5.1f}x our time"
        print(row, flush=True)
