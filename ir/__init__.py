"""Internal: the typed SSA IR, its interpreter and the errors. Every other layer stands on it."""
