"""scipy.linalg. `overwrite_a` and its like only permit, so nothing is overwritten."""
