"""Traced values, the trace that they append to, and the registry that gives each call its meaning."""
