"""Writes to objects from outside the call.

Note [Writes]
A write becomes an Effect where it stands, so it happens as often as in the plain call, and an error stops it
as it would there. Tracing leaves the object alone. It keeps the new value in a variable of its own, which
later reads find, and which branches and loops join like any other.

The first trace that meets a write only takes note. The next reads the old value as an input, so one program
serves every call; and it refuses if code that the hooks do not see could have read the place.

places      attributes, items and variables
containers  lists, dicts and the like
arrays      writes in place
values      the plain objects that are stored
ending      what a call, or the whole trace, hands on
"""
