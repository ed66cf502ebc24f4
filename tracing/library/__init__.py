"""The NumPy, `math` and SciPy functions, each spelled in IR primitives."""
