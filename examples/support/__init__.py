"""What the training examples share: a progress bar, and a plot that `--plot FILE` asks for."""

import argparse

from tqdm import tqdm


def plot_file(description):
    """Reads the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--plot", metavar="FILE", help="draw the run to an image file; needs matplotlib")
    return parser.parse_args().plot


def progress(count, unit="step"):
    """`range(count)`, with a bar if there is a terminal to show it."""
    return tqdm(range(count), unit=unit, leave=False, disable=None)


def plot_losses(file, losses, label):
    if file:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        figure.add_subplot(xlabel="step", ylabel=label, yscale="log").plot(losses)
        figure.savefig(file)
