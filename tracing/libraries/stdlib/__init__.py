"""Python's own numbers, builtins and operators, and `math`."""
