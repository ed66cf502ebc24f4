"""Numba: its functions are followed through their Python bodies."""
