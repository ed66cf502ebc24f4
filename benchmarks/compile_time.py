"""Is the first call linear in the size of the program, and independent of a loop's trip count?

python benchmarks/compile_time.py
"""

import subprocess
import sys
import time

import numpy as np

import gradfuse as gf


def elementwise(x, k):
    return x * (1.0 - 0.001 * k) + np.sin(x) * 0.001


def normalised(x, k):
    return x / np.sum(x * x) + 0.001 * k


def unrolled(step, count):
    """A function with `count` separate copies of a step of four operations."""
    steps = [lambda x, k=k: step(x, k / count) for k in range(count)]

    def function(x):
        for one in steps:
            x = one(x)
        return np.sum(x)

    return function


def looped(trips):
    def function(x):
        for k in range(trips):
            x = x + 1e-6 * np.sin(x * k)
        return x

    return function


def first_call(function, argument):
    """Seconds, less those of the run itself."""
    compiled, times = gf.Jit(gf.Grad(function)), []
    for _ in range(2):
        start = time.perf_counter()
        compiled(argument)
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


def import_time():
    script = "import time, numpy; t = time.perf_counter(); import gradfuse; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


if __name__ == "__main__":
    gf.configure(cache=False)
    print(f"import gradfuse after numpy: {import_time():.3f} s")
    first_call(looped(50), 0.5)  # loads the compiler
    for trips in (100, 1_000_000):
        print(f"loop of {trips:9,} trips: {first_call(looped(trips), 0.5) * 1e3:.0f} ms")
    vector = np.linspace(0.1, 1, 100)
    for name, step, x in [
        ("scalars", elementwise, 0.5),
        ("arrays", elementwise, vector),
        ("reductions", normalised, vector),
    ]:
        for operations in map(int, sys.argv[1:] or (200, 2000, 20_000)):
            seconds = first_call(unrolled(step, operations // 4), x)
            each = seconds / operations * 1e3
            print(f"{name:10} {operations:6} operations: {seconds:6.2f} s, {each:.2f} ms each", flush=True)
