"""From SSA to a tree of fused loops."""
