"""The functions of `gf.tree`."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradfuse as gf
from tests.helpers.agreement import assert_same

X = np.array([1.0, 2.0, 3.0])
Point = collections.namedtuple("Point", "x n")


def test_tree_tools():
    class Boxed:
        def __init__(self, content):
            self.content = content

    gf.tree.register(Boxed, lambda box: ([box.content], None), lambda _, children: Boxed(*children))
    tree = {"a": Boxed(X), "b": (2.0, "label", 7)}
    assert_same(gf.tree.leaves(gf.tree.map(lambda a, b: a + b, tree, tree)), [2 * X, 4.0, 14])
    assert_same(gf.tree.zeros_like(tree), [0 * X, 0.0, 0])
    vector, unravel = gf.tree.ravel(tree)
    assert_same((vector, unravel(2 * vector)), (np.array([1.0, 2, 3, 2]), [2 * X, 4.0, 7]))
    assert_same(
        gf.Jit(gf.Grad(lambda v: unravel(v)["a"].content.sum()))(vector).grads, np.array([1.0, 1, 1, 0])
    )
    with pytest.raises(ValueError, match="structure"):
        gf.tree.map(np.add, [1.0], [1.0, 2.0])


def test_trees_are_matched_by_name_and_not_by_position():
    def pairs(first, second):
        return gf.tree.leaves(gf.tree.map(lambda a, b: (a, b), first, second))

    ordered = collections.OrderedDict
    assert pairs(ordered(a=1, b=2), ordered(b=20, a=10)) == [1, 10, 2, 20]
    assert pairs(Point(1, 2), collections.namedtuple("Point", "n x")(20, 10)) == [1, 10, 2, 20]
    assert pairs({frozenset("a"): 1, (0.5, 1): 2}, {(0.5, 1): 20, frozenset("a"): 10}) == [1, 10, 2, 20]
    for own, other in (ordered, ordered), (collections.Counter, dict):
        assert gf.Jvp(lambda p: p["a"] * p["b"])((own(a=2.0, b=3.0),), (other(b=1.0, a=0.0),)).tangent == 2.0
    with pytest.raises(ValueError, match=r"\['a'\] and .*\['b'\]"):
        pairs(ordered(a=1), ordered(b=1))


def test_registered_trees_match_only_in_one_context():
    class Bag(dict):
        pass

    gf.tree.register(Bag, lambda bag: (list(bag.values()), tuple(bag)), lambda keys, xs: Bag(zip(keys, xs)))
    assert gf.tree.map(max, Bag(a=1, b=20), Bag(a=10, b=2)) == {"a": 10, "b": 20}
    with pytest.raises(ValueError, match="context"):
        gf.tree.map(max, Bag(a=1, b=20), Bag(b=2, a=10))


def test_a_registered_zero_never_aliases_the_value():
    class Pose:
        def __init__(self, offset, scale):
            self.offset, self.scale = offset, scale

    def zero(pose):
        return Pose(np.zeros(3), pose.scale)

    gf.tree.register(Pose, lambda p: ((p.offset, p.scale), None), lambda _, parts: Pose(*parts), zero=zero)
    pose = Pose(X, X)
    found, other = gf.tree.zeros_like([pose, X])
    assert_array_equal([found.offset, found.scale, other], [0 * X, X, 0 * X])
    assert not np.shares_memory(found.scale, pose.scale)
