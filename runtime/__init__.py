"""Internal: running what `lowering` made.

`link` compiles and caches LLVM text. An `executable` runs it, with `scratch` memory and a pool of `threads`.
`entry` takes a repeated call straight to native code, with no Python between.
"""
