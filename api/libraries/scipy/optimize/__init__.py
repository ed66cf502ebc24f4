"""`scipy.optimize`. Scalar roots are found natively, and the rest by SciPy, on compiled functions."""
