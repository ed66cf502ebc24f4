"""The way from a call in CPython to a kernel, with no Python in between."""
