"""`Tape`: gradients of code that runs on real values."""

from .tape import Tape
from .variable import Variable

__all__ = ["Tape", "Variable"]
