"""Terms live in `ir.terms`."""

from ..ir.terms import Term, call, where

__all__ = ["Term", "call", "where"]
