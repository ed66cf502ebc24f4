"""Rewritten code keeps Python's meaning for `match`, `:=` and scopes."""

from tests.helpers.agreement import agrees


@agrees
def test_match_on_flags(x):
    match bool(x[0] > 0), bool(x[1] > 0):
        case True, True:
            return 1.0
        case True, False:
            return 2.0
        case _:
            return 3.0


@agrees
def test_late_walrus(x):
    if x[0] > 0 and (y := x[1]) > 0:
        return y
    return 0.0


@agrees
def test_generators_share_a_comprehensions_variable(x):
    later = [(x[i] for _ in range(1)) for i in range(3)]
    return [next(items) for items in later]
