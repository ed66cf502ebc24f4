"""Internal: passes from IR to IR.

`simplify` makes a function cheaper, `autodiff` differentiates it in either mode by the tables in
`autodiff/rules`, and `batching` gives it a leading axis. The other modules are helpers that these share.
"""
