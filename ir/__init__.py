"""Internal: the typed SSA IR, its interpreter, and the analyses that several layers share."""
