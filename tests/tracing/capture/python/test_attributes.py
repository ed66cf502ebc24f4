"""A traced value has the attributes of the value that it stands for, and no others."""

import collections.abc

from tests.helpers.agreement import VECTORS, agrees, assert_agrees, refusal


@agrees
def test_duck_typing(x):
    number = float(x[0])
    missing = [getattr(number, "shape", None) is None, getattr(x, "path", None) is None]
    return missing, [isinstance(v, collections.abc.Iterable) for v in (x, x[0], number)]


def test_a_method_that_only_plain_numbers_have():
    assert_agrees(lambda n: n.bit_length(), (5,), (300,), traces=2)
    assert "is_integer" in str(refusal("UNSUPPORTED_OP", lambda x: x[0].is_integer(), *VECTORS[0]))
