"""SciPy. Each name here is that of the subpackage which it serves."""
