"""Internal: passes from IR to IR.

| Pass | Entry | Its parts |
|---|---|---|
| Simplification | `simplify` | `rewriter`, `algebra`, `movement`, `ranges`, `dead_code`, `inlining` |
| Reverse mode | `reverse` | `residuals`, `cut`; `staging` splits it in two for Vjp |
| Forward mode | `forward` | |
| Batching | `batching` | |
| Jacobians, transposed rules | `jacobian`, `transposition` | |
| The rules of a root | `implicit` | `linear_solvers` |

The two modes share `activity`, `expansion` and `flows`. The derivatives themselves are in `partials` and
`special` for elementwise ops, and in `registry` and `linalg` for the rest.
"""
