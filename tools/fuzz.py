"""Differential fuzzing of whole programs: plain NumPy against the interpreter against native code.

    python tools/fuzz.py --start 0 --count 20000 --jobs 2 [--guards] [--ir]
    python tools/fuzz.py --show SEED [--guards] [--ir]     # the program, shrunk if it fails

A seed gives a program, the layouts of its arguments and a stack of transforms. An odd one also moves the
lowering's thresholds. Seeds run in child processes, so a crash or a hang is reported too.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # the generators that the tests use too

import fuzz_guards
import numpy as np
from fuzz_trials import Trial, case, judge
from random_tuning import random_tuning
from random_views import random_function

import gradfuse as gf
from gradfuse.ir.interpreter import interpret
from gradfuse.ir.printer import format_function
from gradfuse.lowering.lower import lower
from gradfuse.runtime.executable import Executable

SECONDS_PER_SEED = 120
SEEDS_PER_CHILD = 100


def judge_ir(seed, guards):
    """Random IR has only small integers for values, so native code must give the interpreter's exactly."""
    function, arguments = random_function(seed)
    try:
        run = fuzz_guards.run_guarded if guards else lambda f, xs: Executable(lower(f)).run(xs)
        for result, expected in zip(run(function, arguments), interpret(function, arguments), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    except Exception as error:
        return "FAILED", error
    return "agreed", None


def show(seed):
    program, stack = case(seed)
    verdict, error = judge(program, stack, seed)
    for part in ("results", "statements") * 2 if error else ():
        for item in reversed(getattr(program, part)):
            smaller = replace(program, **{part: tuple(x for x in getattr(program, part) if x is not item)})
            found, why = judge(smaller, stack, seed)
            if smaller.results and found == verdict and "NameError" not in repr(why):
                program, error = smaller, why
    print(f"seed {seed}, under {stack}: {verdict}")
    inputs = {**program.arguments, **program.constants}
    for (name, x), layout in zip(inputs.items(), Trial(program, seed).layouts + ["C"] * len(inputs)):
        print(f"{name}: {x.dtype}{list(x.shape)} {layout}" if isinstance(x, np.ndarray) else f"{name} = {x}")
    print(program.source + "".join(traceback.format_exception(error, limit=-3) if error else ""))


def work(seeds, options):
    warnings.simplefilter("ignore")
    gf.configure(num_threads=3)
    if options.guards:
        fuzz_guards.install()
    for seed in seeds:
        with random_tuning(seed) if seed % 2 else nullcontext():
            if options.show and not options.ir:
                show(seed)
                continue
            if options.show:
                print(format_function(random_function(seed)[0]))
            signal.alarm(SECONDS_PER_SEED)
            verdict, error = judge_ir(seed, options.guards) if options.ir else judge(*case(seed), seed)
            print(seed, verdict, repr(str(error).strip().partition("\n")[0][:200]), sep="\t", flush=True)


def supervise(seeds, flags):
    """The seed, verdict and reason of each, from as many child processes as it takes."""
    reports = []
    while rest := seeds[len(reports) :]:
        command = [sys.executable, __file__, "--child", f"--start={rest[0]}", f"--count={len(rest)}", *flags]
        child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        reports += [line.split("\t") for line in child.stdout.splitlines()]
        if child.returncode:
            culprit = seeds[min(len(reports), len(seeds) - 1)]
            reports.append([culprit, "FAILED", f"the process ended with status {child.returncode}"])
    for seed, verdict, reason in reports:
        if verdict == "FAILED":
            print(f"seed {seed} FAILED: {reason}", flush=True)
    return reports


def count_verdicts(seeds, options):
    """Prints how often each came up, and gives whether any seed failed."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    flags = ["--guards"] * options.guards + ["--ir"] * options.ir
    batches = [seeds[k : k + SEEDS_PER_CHILD] for k in range(0, len(seeds), SEEDS_PER_CHILD)]
    by_verdict = defaultdict(list)
    with ThreadPoolExecutor(options.jobs) as pool:
        for reports in pool.map(lambda batch: supervise(batch, flags), batches):
            for seed, verdict, _ in reports:
                by_verdict[verdict].append(str(seed))
    for verdict, found in sorted(by_verdict.items(), key=lambda item: -len(item[1])):
        examples = f" (seeds {' '.join(found[: None if verdict == 'FAILED' else 6])})"
        print(f"{len(found):6} {verdict}" + examples * (not verdict.startswith("agreed")))
    return "FAILED" in by_verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1, help="child processes at a time")
    parser.add_argument("--guards", action="store_true", help="make a stray access or a race a failure")
    parser.add_argument("--ir", action="store_true", help="random IR for the lowering, instead of Python")
    parser.add_argument("--show", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    seeds = options.show or range(options.start, options.start + options.count)
    if not (options.child or options.show):
        return int(count_verdicts(seeds, options))
    with tempfile.TemporaryDirectory() as directory:
        gf.configure(cache_dir=directory)
        work(seeds, options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
