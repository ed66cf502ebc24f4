"""`scipy.special`. `ufuncs` gives each ufunc its value; most other modules are tables of `slopes`."""
