"""Grad, Vmap and Jit over plain NumPy and Python."""

from .settings import configure

__all__ = ["configure"]
