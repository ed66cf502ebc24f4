"""Internal: passes from IR to IR."""
