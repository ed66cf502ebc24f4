"""From a function's code to code that calls the hooks. Nothing here knows of traces or values.

`source` finds the syntax tree, `desugaring` reduces it to fewer forms, and `statements` and `expressions`
rewrite it. Start at Note [Blocks].
"""
