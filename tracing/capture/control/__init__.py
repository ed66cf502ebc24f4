"""Branches and loops on traced values, and joining what their paths changed."""
