"""All the rows of the function table, and each as a function to run or to differentiate."""

import numpy as np

import gradfuse as gf
from tests.programs import function_table, function_table_complex, function_table_math

RAGGED = function_table.RAGGED
ROWS = function_table.ROWS + function_table_math.ROWS + function_table_complex.ROWS + RAGGED


def label(row):
    code = getattr(row, "func", row).__code__
    given = [item for x in getattr(row, "args", ()) for item in (x if type(x) is tuple else [x])]
    words = [getattr(x, "__name__", x) for x in given if callable(x) or type(x) is str] + list(code.co_names)
    return f"{code.co_firstlineno}-" + "-".join(word for word in words if word != "np")[:60]


def outputs(row, args):
    """What a row returns, and then what it leaves in copies of its arguments."""
    copies = [np.copy(x, "C") for x in args]
    return gf.tree.leaves(row(*copies)) + copies


def loss_of(row):
    """A scalar that depends on every finite float output, with a curvature even where the row is linear."""

    def loss(args):
        total = np.float64(0)
        for output in outputs(row, args):
            if np.result_type(output).kind == "f":
                weights = np.cos(np.arange(1, 1 + np.size(output))).reshape(np.shape(output))
                finite = np.where(np.isfinite(output), output, 0)
                total = total + np.sum(weights * finite * (1 + finite / 8))
        return total

    return loss
