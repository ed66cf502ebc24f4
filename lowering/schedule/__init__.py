"""Passes over the loops: vectors, threads and memory."""
