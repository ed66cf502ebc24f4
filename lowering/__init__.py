"""Internal: from IR to LLVM, by way of the loop IR in `loops`. `lower` has the pipeline.

`nests` turns statements into fused loops, `schedule` chooses vectors, threads and memory for them, and
`codegen` writes them as LLVM text.
"""
