"""From the finished loops to LLVM text."""
