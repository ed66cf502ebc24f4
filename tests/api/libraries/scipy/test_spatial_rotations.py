"""`Rotation` and `Slerp`, against SciPy and against differences."""

import itertools
import warnings

import numpy as np
import pytest
from scipy.spatial.transform import Rotation as R
from scipy.spatial.transform import Slerp

import gradfuse as gf
from tests.helpers.calculus import check, check_values

RNG = np.random.default_rng(0)
V, VS, POINTS = RNG.normal(size=3), 1.5 * RNG.normal(size=(5, 3)), RNG.normal(size=(5, 3))
TILT, TILTS = R.from_rotvec([0.3, -0.2, 0.9]), R.from_rotvec(POINTS)
TIMES, WEIGHTS = np.array([0.0, 1.0, 1.5, 3.0, 4.0]), np.array([1.0, 2.0, 0.5, 3.0, 1.5])
PATH = Slerp(TIMES, TILTS)
HALF_TURNS = R.from_rotvec(3.0 * np.array([[1, 0.1, 0.2], [0.1, -1, 0.2], [0.2, 0.1, 1], [0, 0.1, 0]]))
SEQUENCES = ["".join(x) for x in itertools.product("xyz", repeat=3) if x[0] != x[1] != x[2]]


def forms(r):
    return (
        r.as_quat(),
        r.as_quat(True, scalar_first=True),
        r.as_rotvec(degrees=True),
        r.as_mrp(),
        r.as_matrix(),
    )


def at_rest(v):
    r = R.from_rotvec(v)
    moved = r.apply(POINTS), r.as_euler("xyz"), (r**0.3).as_rotvec(), r.magnitude() ** 2
    return *moved, R.from_matrix(r.as_matrix()).as_mrp()


def applied(v, points):
    r = R.from_rotvec(v)
    return r.apply(points), r.apply(points[0], inverse=True), TILT.apply(points), TILTS.apply(points, True)


def composed(v):
    r = R.from_mrp(v)
    r *= TILT
    return (TILTS * r.inv()).as_quat(), (r**2).as_quat(), (r**-1).as_quat(), r.magnitude()


def picked(vs):
    r = R.from_rotvec(vs)
    both = R.concatenate([r[::2], TILT, r[-1], TILTS[np.argmax(vs[:, 0])]])
    both[1] = r[3]
    return both.as_quat(), r[vs[:, 0] > 0].magnitude().sum(), np.array([x.as_mrp() for x in r]) * len(r)


def aligned(a, b, w):
    r, *rest = R.align_vectors(a, b, w, return_sensitivity=True)
    return r.as_quat(), *rest


def aligned_exactly(a, b):
    pairs = R.align_vectors(a[0], b[0]), R.align_vectors(a, b, [1, 2, np.inf, 1, 3])
    return [(r.as_quat(), misfit) for r, misfit in pairs]


def chosen(v):
    r = R.from_rotvec(v) if v[0] > 0 else TILT
    return (R.identity() if v[1] > 0 else r).apply(v)


CASES = {
    "one": (lambda v: forms(R.from_rotvec(v)), V),
    "stack": (lambda v: forms(R.from_rotvec(60 * v, degrees=True)), VS),
    "zero": (at_rest, np.zeros(3)),
    "series' end": (
        lambda v: R.from_rotvec(v).as_rotvec() ** 2,
        np.outer([1e-9, 0.0632, 0.0633], [0.6, 0, 0.8]),
    ),
    "quat": (
        lambda q: (R.from_quat(q, scalar_first=True).as_quat(), R(q[0]).as_quat()),
        RNG.normal(size=(3, 4)),
    ),
    "euler": (
        lambda v: (R.from_euler("ZXZ", v).as_euler("yxz"), R.from_euler("y", v[0, 0], True).as_quat()),
        VS,
    ),
    "rotation matrix": (lambda m: R.from_matrix(m).as_quat(), HALF_TURNS.as_matrix()),
    "other matrix": (lambda m: R.from_matrix(m).as_quat(), 2 * np.eye(3) + 0.3 * VS[:3]),
    "apply": (applied, V, POINTS),
    "apply stack": (applied, VS, POINTS),
    "compose": (composed, V),
    "index": (picked, VS),
    "mean": (lambda v, w: R.from_rotvec(v).mean(w).as_quat(), VS / 3, WEIGHTS),
    "mean of equals": (lambda v: R.from_rotvec(v).mean().as_rotvec(), np.tile(V, (3, 1))),
    "align": (aligned, VS, POINTS, WEIGHTS),
    "align two": (aligned, VS[:2], POINTS[:2], WEIGHTS[:2]),
    "align exactly": (aligned_exactly, VS, POINTS),
    "slerp": (lambda v, t: Slerp(t, R.from_rotvec(v))([0.2, 2.0, 3.5]).as_quat(), VS, TIMES),
    "constant slerp": (lambda t: PATH(t).as_quat(), 1.2),
    "branch": (chosen, np.array([1.0, -0.5, 0.2])),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep
def test_values_and_derivatives(name):
    check(*CASES[name])


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_every_sequence_of_euler_angles_also_in_gimbal_lock(case):
    angles = np.array([[0.3, middle, -2.9] for middle in (0, 1, np.pi / 2, -np.pi / 2, np.pi, -2)])
    for seq in map(case, SEQUENCES):

        def f(x, seq=seq):
            r = R.from_euler(seq, x)
            return r.as_quat(), r.as_euler(seq, degrees=True)

        with warnings.catch_warnings(action="ignore"):
            for ours, theirs in zip(gf.NoGrad(f)(angles), f(angles)):
                np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.skipif((TILT**0.1).approx_equal(TILT ** (0.1 + 1e-9), 1e-12), reason="SciPy rounds to float32")
def test_a_traced_exponent():
    check(lambda n: (TILTS**n).as_matrix(), 1.0)


def test_corner_values():
    def f(v, q):
        r = R.from_quat(q)
        opposite = [R.align_vectors(np.roll(v, k), -np.roll(v, k))[0].as_quat() for k in range(3)]
        kinds = r.single, r[0].single, isinstance(r, R), type(r[0].magnitude()) is float
        return forms(r), (r**1).as_quat(), (r**0).as_quat(), r[0].approx_equal(TILT), opposite, kinds

    check_values(f, np.array([1, 2, 3]), np.array([[0, -1, 1, 0], [1, 2, 3, -4], [0, 0, 0, -1]], np.float32))


@pytest.mark.skipif(not hasattr(R, "shape"), reason="stacks have one axis")
def test_stacks_with_several_axes():
    def f(v):
        r = R.from_rotvec(v)
        valid = R.from_matrix(r.as_matrix(), assume_valid=True)
        return (r * TILTS).apply(POINTS), r.mean(axis=1).as_matrix(), valid[1].as_euler("xyz"), r.shape

    check_values(f, np.stack([VS, POINTS]))


def integrated(rates):
    attitude = R.identity()
    for rate in rates:
        attitude = attitude * R.from_rotvec(0.1 * rate)
    return attitude.as_rotvec()


def recorded(rates):
    path = [TILT]
    for step in R.from_rotvec(0.1 * rates):
        path.append(path[-1] * step)
    return R.concatenate(path).apply(V)


@pytest.mark.parametrize("f", [integrated, recorded])
def test_a_loop_that_starts_from_a_constant_rotation_is_kept(f):
    check(f, RNG.normal(size=(20, 3)), order=1)
    short, long = (len(gf.Jit(f).ir(np.ones((n, 3))).splitlines()) for n in (100, 200))
    assert short == long


def test_a_loop_over_constant_rotations_is_kept_unless_it_needs_scipys_own():
    def f(v, measure):
        return sum(measure(r) @ v for r in many)

    many = R.from_rotvec(RNG.normal(size=(100, 3)))
    assert len(gf.Jit(f).ir(V, lambda r: r.apply(V)).splitlines()) < 200
    check_values(lambda v: (f(v, lambda r: r.apply(v)), f(v, lambda r: r.as_davenport(np.eye(3), "e"))), V)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: R.from_quat(np.append(v, 1) * 0),
        lambda v: R.from_rotvec(v[:2]),
        lambda v: R.from_euler("xxy", v),
        lambda v: R.from_matrix(-np.diag(v * v)),
        lambda v: R.from_rotvec(v)[0],
        lambda v: TILTS.mean(-np.ones(5) * v[0] ** 2),
        lambda v: PATH(5 + v * v),
        lambda v: Slerp(0 * v, TILTS[:3])(0),
    ],
)
def test_errors_are_scipys(f):
    with pytest.raises((ValueError, TypeError)) as plain:
        f(V)
    with pytest.raises(plain.type):
        gf.Jit(lambda v: f(v).as_quat())(V)


def test_a_captured_rotation_that_is_joined_is_checked_on_each_call():
    start = R.from_rotvec(VS)

    def f(v):
        return (start if v[0] < 9 else R.from_rotvec(v * VS)).as_quat()

    g = gf.Jit(f)
    g(V)
    start[0] = TILT
    np.testing.assert_array_equal(g(V), f(V))


def stored(v):
    stack = R.identity(2)
    stack[0] = R.from_rotvec(v)
    return stack.as_quat()


def test_what_is_not_supported_is_named():
    with pytest.raises(gf.TransformError, match="`reduce` of a Rotation"):
        gf.Jit(lambda v: R.from_rotvec(v).reduce(TILTS).as_quat())(V)


def test_a_traced_rotation_can_be_stored_in_a_constant_stack():
    np.testing.assert_allclose(gf.Jit(stored)(V), stored(V))
