"""`sum`, `max` and their like call what they are given as Python does."""

from tests.helpers.agreement import agrees


@agrees
def test_key_is_called_once_per_item(x):
    n = [0]

    def t(v):
        n[0] += 1
        return v * v

    max(x, key=t)
    return n[0]


@agrees
def test_folds_of_a_map(x):
    def running(v):
        state[0] = max(state[0] + v, 0.0)
        return state[0]

    state = [0.0]
    return sum(map(running, x)), max(map(abs, x)), list(map(float, x)), sum(map(min, x, -x)), state
