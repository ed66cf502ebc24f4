"""Internal: from Python to IR. In reading order:

policy      what may be done with each piece of code and each object; `sealed` has a library's objects
trace       the builder that a thread appends to, its scopes, and refusals at the user's line
storage     mutable arrays and their views, over immutable values
traced      the stand-ins for numbers and arrays that user code meets
protocols   their operators and NumPy's protocols, which all go to
dispatch    which finds an implementation in the
registry    filled by `library/`, whose functions are written with the tools in
operands    and with `known`, for values that a shape depends on
boundaries  calls that leave the user's code, and the advice for them
unfollowed  why code is not followed, for a refusal to say
shells      any instance as what it stores, for
trees       arguments and results as a form and leaves
assumptions what each call must check of them besides
functions   tracing a whole call to a block: the entry for the transforms
detached    a call that cannot be followed, to be made at run time; `trials` finds what it returns
capture/    following the Python that no protocol can see; what it reads from outside becomes guards
"""

from .core import protocols

protocols.install()
