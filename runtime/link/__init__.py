"""From LLVM text to code in this process, by way of the disk cache."""
