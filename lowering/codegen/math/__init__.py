"""Elementwise ops as LLVM code, on scalars and on vectors of any length."""
