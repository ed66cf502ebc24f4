"""Moves the compiler's thresholds, so that small programs take the paths that otherwise only large ones do.

They steer speed alone, so no setting may change a result beyond its rounding.
"""

import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from gradfuse.lowering.codegen import emit
from gradfuse.lowering.nests import bands, fusion, products, regions, statements
from gradfuse.lowering.schedule import (
    copies,
    forwarding,
    layout,
    memory,
    repeats,
    reuse,
    sections,
    threads,
    turns,
)
from gradfuse.lowering.schedule import vectorise as vectors
from gradfuse.runtime import settings
from gradfuse.tracing.capture.control import loops
from gradfuse.transforms import committing, cuts, distribution, matrices, pieces, stencils, totals
from gradfuse.transforms.autodiff import residuals
from gradfuse.transforms.simplify import narrowing, rolling
from tests.helpers.races import checking_for_races

SETTINGS = [
    (threads, {"_WORTH_THREADS": 60, "_SHORTEST_CHUNK": 10, "_PARTIAL_COST": 0.01}),
    (threads, {"_PLENTY": 2, "_WORTH_FOLDING": 0}),
    (regions, {"_SMALLEST_BATCH": 2}),
    (reuse, {"_WORTH_SHARING": 0}),
    (statements, {"_FITS_CACHE": 0}),
    (statements, {"_DEEPEST": 2}),
    (products, {"_SHORTEST_SIDE": 2, "_MIDDLE_SIDE": 2}),
    (fusion, {"_TILE_SIZES": range(2, 5), "_FEWEST_TILES": 2}),
    (fusion, {"_WINDOW": 4}),
    (vectors, {"_GAIN": 100}),
    (vectors, {"COPY": 0, "MICROSECOND": 0}),
    (layout, {"COPY": 0}),
    (forwarding, {"_FEWEST_TRIPS": 1}),
    (sections, {"_LARGEST": 6}),
    (memory, {"_SMALL": 0}),
    (emit, {"_MOST_UNROLLED": 1}),
    (layout, {"_OFTEN": 1, "_WORTH_ALIGNING": 0}),
    (repeats, {"_SMALLEST": 0, "_SHORTEST": 0, "_WORTH_SEARCHING": 0}),
    (copies, {"_WORTH_SAVING": 0}),
    (committing, {"_SMALLEST": 0, "_MOST_WORK": 10**30, "_DRY_WORK": 10**30}),
    (cuts, {"_FEWEST_TRIPS": 1, "_LEAST_WORK": 1, "_WORTH_COMPILING": 0, "_CROSSING": 0, "_WAIT": 0}),
    (cuts, {"_UNCACHED": 2}),
    (distribution, {"_STRIP": 5}),
    (totals, {"_FEWEST_TRIPS": 0}),
    (narrowing, {"_FEWEST_DROPPED": -1000, "_DROPPED_PER_KEPT": -(10**9)}),
    (stencils, {"_SMALLEST": 1, "_MOST_PADDING": 100}),
    (pieces, {"_SHORTEST": 2, "_MOST_PIECES": 5}),
    (matrices, {"_BAND": 1, "_LEAST_WORK": 0}),
    (residuals, {"_VECTORS": 0, "_CACHED_BYTES": 0}),
    (statements, {"_LARGE": 1, "_MOST_OF_IT": 0.1}),
    (turns, {"_WORTH_SWAPPING": 0, "_FEWEST_TRIPS": 1}),
    (
        bands,
        {"_WORTH_BANDS": 0, "_BAND_BYTES": 0, "_SHORTEST_ROW": 1, "_ROWS_PER_SHARED": 1, "_FEWEST_BANDS": 1},
    ),
    (loops, {"_LAYER": 4, "_LAYER_BYTES": 1}),
    (rolling, {"_FEWEST_CALLS": 2, "_SHORTEST": 1, "_LEAST_WORK": 0, "_WORK_PER_COPY": 0}),
    (settings, {"tape_bytes": lambda: 64}),
]


@contextmanager
def random_tuning(seed):
    chance = random.Random(f"tuning {seed}")
    with ExitStack() as stack:
        stack.enter_context(checking_for_races())
        for module, values in SETTINGS:
            if chance.random() < 0.45:
                stack.enter_context(patch.multiple(module, **values))
        yield
