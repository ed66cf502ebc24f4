"""A solver that tracing cannot follow."""

from tests.helpers.optional import optimize


def opaque_brentq(f, a, b, args=(), xtol=2e-12):
    """The function's values pass through their digits, which only a real number has."""
    return optimize.brentq(lambda x: float(repr(float(f(x, *args)))), a, b, xtol=xtol)
