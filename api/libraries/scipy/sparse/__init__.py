"""`scipy.sparse`.

A sparse matrix with traced values is a twin (`matrices`, `formats`, `assembled`) around triplets (`entries`).
All work on triplets is NumPy, so whatever concerns only a constant pattern is done once, while tracing.
"""
