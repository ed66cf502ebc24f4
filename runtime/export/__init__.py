"""A kernel as a C function that needs no Python: its signature, its code and its header."""
