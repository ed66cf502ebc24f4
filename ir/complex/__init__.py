"""Complex values, which exist only until a trace is split into real pairs. See Note [Pairs]."""
