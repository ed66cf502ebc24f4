"""Finding out why a gradient is wrong: `grad_check`, `debug_nans` and `debug_print`."""
