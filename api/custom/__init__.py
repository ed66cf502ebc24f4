"""`Custom`: derivative rules that the user gives, and calls that are not traced."""

from .function import Custom

__all__ = ["Custom"]
