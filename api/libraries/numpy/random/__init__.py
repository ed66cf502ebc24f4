"""`numpy.random`, with NumPy's own numbers. See Note [Draws] and Note [Generators].

uses       one call of NumPy on generators: made now, or by the running program
objects    making, seeding and spawning generators
samplers   the distributions of one number, and which of them native code draws
scaled     those with a location or a scale, which have derivatives
picking    choices, permutations and vectors of counts
shuffling  shuffles in place
"""
