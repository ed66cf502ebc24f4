"""Shapes and dtypes."""

import numpy as np
import pytest

from gradfuse.base.types import broadcast_shapes


def test_shapes_broadcast_as_in_numpy():
    shapes = [(), (0,), (1,), (2,), (3, 1), (1, 0), (2, 1, 2)]
    for a in shapes:
        for b in shapes:
            try:
                expected = np.broadcast_shapes(a, b)
            except ValueError:
                with pytest.raises(ValueError):
                    broadcast_shapes(a, b)
            else:
                assert broadcast_shapes(a, b) == expected
