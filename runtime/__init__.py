"""Internal: linking and calling native code."""
