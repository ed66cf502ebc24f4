"""What the examples share: a progress bar, and a plot that `--plot FILE` asks for."""

import argparse
from contextlib import contextmanager

from tqdm import tqdm


def plot_file(description):
    """Reads the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plot", metavar="FILE", help="draw the run to an image file; needs matplotlib")
    return parser.parse_args().plot


def progress(count, unit="step"):
    """`range(count)`, with a bar if there is a terminal to show it."""
    return tqdm(range(count), unit=unit, leave=False, disable=None)


@contextmanager
def axes(file, **labels):
    """For a figure that is saved afterwards."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    yield figure.add_subplot(**labels)
    figure.savefig(file)


def plot_losses(file, losses, label):
    if file:
        with axes(file, xlabel="step", ylabel=label, yscale="log") as plot:
            plot.plot(losses)
