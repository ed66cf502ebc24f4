"""`scipy.optimize`."""
