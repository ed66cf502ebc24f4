"""NumPy's functions and methods, by topic."""
