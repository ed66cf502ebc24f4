"""Python's objects during a trace: which are from outside, what they held, and whether two are one."""
