"""SciPy's functions. They are registered by name, so that SciPy is never imported for our sake."""
