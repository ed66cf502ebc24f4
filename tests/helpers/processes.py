"""Runs a scenario in a process of its own, for what could crash, hang or change the whole interpreter."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import pytest

PRELUDE = """\
import gc, os, signal, sys, threading, time
import numpy as np
import gradfuse as gf
from tests.helpers import kernels
from gradfuse.runtime.executable import Executable
"""
BASELINE = "tests.helpers.baseline_cpu"
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
IS_EMULATED = sys.executable.endswith("emulated")  # see tools/platforms.sh
needs_memory_limits = pytest.mark.skipif(
    sys.platform != "linux" or IS_EMULATED, reason="needs Linux's RLIMIT_AS, which qemu ignores"
)


def run_script(source, returncode=0, **environment):
    """What it prints. It is a file, so its functions have source text."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **environment}
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "scenario.py")
        script.write_text(
            f"import {BASELINE}\n" * (BASELINE in sys.modules) + PRELUDE + dedent(source), "utf-8"
        )
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, timeout=120
        )
    assert done.returncode == returncode, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout.strip()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
