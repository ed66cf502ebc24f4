"""Random keys for indexing, of every kind that NumPy takes."""

import numpy as np


def random_key(rng, shape):
    """Index arrays have three entries along their last axis, so that they broadcast."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        n = shape[axis]
        mask = np.zeros(n, bool)
        mask[rng.integers(n)] = True
        choices = [
            int(rng.integers(-n, n)),
            slice(*rng.choice([None, -2, 0, 1, 9], 2), rng.choice([None, -1, 2])),
            rng.integers(-n, n, 3),
            rng.integers(-n, n, (2, 1)),
            np.arange(3) % n,
            np.array(rng.integers(n)),
            mask,
            None,
            True,
        ]
        key.append(choices[rng.integers(len(choices))])
        axis += key[-1] is not None and key[-1] is not True
    key.insert(rng.integers(len(key) + 1), ...) if axis == len(shape) else None
    return key
