"""Value and gradient of users' programs, against the plain function's value alone, and against Numba's.

python benchmarks/plain_python.py
"""

import statistics
import time
import timeit

import numba
import numpy as np
import programs
import scipy_programs

import gradfuse as gf

NUMBA_TAKES = ("garch", "lennard_jones")


def best_time(function, args):
    calls = max(1, int(0.02 / timeit.timeit(lambda: function(*args), number=1)))
    return min(timeit.repeat(lambda: function(*args), number=calls, repeat=7)) / calls


if __name__ == "__main__":
    gf.configure(cache=False)
    gains = {"array": [], "python": [], "scipy": []}
    for name, (tier, plain, make_args) in (programs.PROGRAMS | scipy_programs.PROGRAMS).items():
        args, compiled, start = make_args(), gf.Jit(gf.Grad(plain)), time.perf_counter()
        value, first_call = compiled(*args).value, time.perf_counter() - start
        np.testing.assert_allclose(
            value, plain(*args), rtol=1e-6 if tier == "scipy" else 1e-9
        )  # a solver's tolerance
        ours = best_time(compiled, args)
        gains[tier].append(best_time(plain, args) / ours)
        row = f"{tier:7}{name:20}{ours * 1e6:9.1f} us, {gains[tier][-1]:6.1f}x plain"
        row += f", first call {first_call:.2f} s"
        if name in NUMBA_TAKES:
            peer = numba.njit(plain)
            np.testing.assert_allclose(value, peer(*args), rtol=1e-9)
            row += f", {ours / best_time(peer, args):.2f} of Numba's time for the value"
        print(row, flush=True)
    for tier, ratios in gains.items():
        print(f"geometric mean, {tier:7}{statistics.geometric_mean(ratios):6.1f}x")
