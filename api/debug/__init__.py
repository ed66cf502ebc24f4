"""Finding out why a gradient is wrong: `grad_check` and `debug_nans`."""
