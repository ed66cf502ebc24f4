"""Differential fuzzing of whole programs: plain Python against the interpreter against native code.

    python tools/fuzz.py --start 0 --count 20000 --jobs 2 [--guards] [--ir]   # arrays, or IR
    python tools/fuzz.py --objects --count 10000 --jobs 2 [--verdicts FILE]   # Python's objects
    python tools/fuzz.py --show SEED [--objects] [--guards] [--ir]            # a program, shrunk if it fails
    python tools/fuzz.py --compare OLD NEW                                    # two files of verdicts

Seeds run in child processes, so a crash or a hang is reported too. See docs/internals/fuzzing.md.
"""

import argparse
import faulthandler
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parents[1]))  # for tools.fuzzing, and the generators in tests

import gradfuse as gf
from tools.fuzzing.objects.programs import KINDS, kind_of

SECONDS_PER_SEED = 120
SEEDS_PER_CHILD = 100
OBJECT_SEEDS_PER_CHILD = 500  # they are quick, and each child imports SciPy and pandas
FAILURES = ("FAILED", "wrong")


class Report(NamedTuple):
    """A line of a child's output, and of a file of verdicts."""

    seed: str
    verdict: str
    reason: str
    runs: str = ""  # words of the form `run=verdict`, if the seed has several

    def by_run(self) -> dict[str, str]:
        return dict(word.split("=") for word in self.runs.split())


def parse(text: str) -> list[Report]:
    return [Report(*line.split("\t")) for line in text.splitlines()]


def work(seeds: Sequence[int], options: argparse.Namespace) -> None:
    # Only the mode in use is imported, so that --objects runs on any version of gradfuse.
    mode = import_module("tools.fuzzing.objects.runs" if options.objects else "tools.fuzzing.arrays.runs")
    warnings.simplefilter("ignore")
    gf.configure(num_threads=3)
    if options.guards:
        import_module("tools.fuzzing.arrays.guards").install()
    for seed in seeds:
        if options.show:
            mode.show(seed, options)
        else:
            faulthandler.dump_traceback_later(SECONDS_PER_SEED, exit=True)
            print(seed, *mode.report(seed, options), sep="\t", flush=True)


def supervise(seeds: Sequence[int], options: argparse.Namespace) -> list[Report]:
    """The report on each, from as many child processes as it takes."""
    flags = [f"--{flag}" for flag in ("guards", "ir", "objects") if getattr(options, flag)]
    reports: list[Report] = []
    while rest := seeds[len(reports) :]:
        command = [sys.executable, __file__, "--child", f"--start={rest[0]}", f"--count={len(rest)}", *flags]
        child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        reports += parse(child.stdout)
        if child.returncode:
            culprit = str(seeds[min(len(reports), len(seeds) - 1)])
            verdict = "wrong" if options.objects else "FAILED"
            reports.append(Report(culprit, verdict, f"the process ended with status {child.returncode}"))
    for seed, verdict, reason, _ in reports:
        if verdict in FAILURES:
            print(f"seed {seed} {verdict}: {reason}", flush=True)
    return reports


def print_verdicts(reports: list[Report]) -> None:
    by_verdict = defaultdict(list)
    for report in reports:
        by_verdict[report.verdict].append(report.seed)
    for verdict, found in sorted(by_verdict.items(), key=lambda item: -len(item[1])):
        examples = f" (seeds {' '.join(found[: None if verdict == 'FAILED' else 6])})"
        print(f"{len(found):6} {verdict}" + examples * (not verdict.startswith("agreed")))


def print_kinds(reports: list[Report]) -> None:
    counts = Counter((kind, x.verdict) for x in reports for kind in (kind_of(int(x.seed)), "all"))
    verdicts = ("right", "refused", "wrong")
    print(f"{'kind':10}", *(f"{verdict:>8}" for verdict in verdicts))
    for kind in (*KINDS, "all"):
        print(f"{kind:10}", *(f"{counts[kind, verdict]:8}" for verdict in verdicts))


def fuzz(seeds: Sequence[int], options: argparse.Namespace) -> bool:
    """Prints how often each verdict came up, and gives whether any seed failed."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    size = OBJECT_SEEDS_PER_CHILD if options.objects else SEEDS_PER_CHILD
    batches = [seeds[k : k + size] for k in range(0, len(seeds), size)]
    reports: list[Report] = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for found in pool.map(lambda batch: supervise(batch, options), batches):
            reports += found
            if options.verdicts:  # after each batch, so that a run that is cut short leaves them
                options.verdicts.write_text("".join("\t".join(report) + "\n" for report in reports))
    (print_kinds if options.objects else print_verdicts)(reports)
    return any(report.verdict in FAILURES for report in reports)


def compare(old: Path, new: Path) -> bool:
    """Lists the seeds with a run that was right and no longer is, and gives whether there are any."""
    before = {report.seed: report for report in parse(old.read_text())}
    pairs = [(before[now.seed], now) for now in parse(new.read_text()) if now.seed in before]
    if not pairs:
        sys.exit("the files have no seed in common")
    moves: Counter[tuple[str, str]] = Counter()
    lost = 0
    for was, now in pairs:
        earlier, later = was.by_run(), now.by_run()
        if earlier and later and earlier.keys() != later.keys():
            sys.exit(f"seed {now.seed} is another program in each file: write both with one fuzzer")
        runs = {run: (verdict, later.get(run, now.verdict)) for run, verdict in earlier.items()}
        runs = runs or {"it": (was.verdict, now.verdict)}
        worse = [run for run, (a, b) in runs.items() if a in ("right", "agreed") and b != a]
        moves[was.verdict, now.verdict] += 1
        if worse:
            lost += 1
            names = " ".join(run.split("/", 1)[-1] for run in worse)
            print(f"seed {now.seed} was {was.verdict}, is {now.verdict}; lost {names}: {now.reason}")
    for (was, now), count in sorted(moves.items()):
        print(f"{count:6} {was} -> {now}")
    print(f"{lost:6} seeds have a run that is no longer right")
    return lost > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1, help="child processes at a time")
    parser.add_argument("--guards", action="store_true", help="make a stray access or a race a failure")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--ir", action="store_true", help="random IR for the lowering, instead of Python")
    modes.add_argument("--objects", action="store_true", help="programs about objects, instead of arrays")
    parser.add_argument("--show", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--verdicts", type=Path, metavar="FILE", help="write a line for each seed")
    parser.add_argument("--compare", type=Path, nargs=2, metavar=("OLD", "NEW"), help="list what got worse")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.compare:
        return int(compare(*options.compare))
    seeds = options.show or range(options.start, options.start + options.count)
    if not (options.child or options.show):
        return int(fuzz(seeds, options))
    with tempfile.TemporaryDirectory() as directory:
        gf.configure(cache_dir=directory)
        work(seeds, options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
