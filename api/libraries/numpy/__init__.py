"""The parts of NumPy that it imports only when they are used. The rest is in `tracing/libraries/numpy/`."""
