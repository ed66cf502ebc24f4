"""Internal: from Python to IR. Each part imports only those listed after it.

functions   tracing a whole call to a block, for the transforms; `detached` and `trials` serve opaque solvers
libraries/  what each function of NumPy, SciPy and the standard library means
capture/    following the Python that no protocol can see; what it reads from outside becomes guards
core/       traced values, the trace that they append to, and the registry of functions
policy/     what may be done with each piece of code and each object
"""

from .core import protocols

protocols.install()
