"""Internal: from IR to loops to LLVM."""
