"""Internal: from Python to IR."""
