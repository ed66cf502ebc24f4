"""Grad, Vmap and Jit over plain NumPy and Python."""
