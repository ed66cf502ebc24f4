"""Linear time-invariant systems: their forms, their discretisation and their responses."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, signal

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports, refuse_member
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only, static_int
from ..sparse.plain import refuse_if

_FRACTION, _STATES = type(signal.lti(1, 1)), type(signal.lti(1, 1, 1, 1))
_ALPHAS = {"bilinear": 0.5, "tustin": 0.5, "euler": 0.0, "forward_diff": 0.0, "backward_diff": 1.0}


def _real(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind == "c":
        raise unsupported("a linear system with complex numbers", "give its real matrices or polynomials")
    return x.astype(float, copy=False)


def _monic(num: Any, den: Any) -> tuple[Any, Any]:
    """SciPy also drops the numerator's leading zeros, but they have slopes."""
    num, den = np.atleast_1d(_real(num), _real(den))
    num = num[0] if num.ndim == 2 and len(num) == 1 else num
    only("a transfer function", "ndim", max(num.ndim, den.ndim), 1)
    refuse_if(den[0] == 0, "a denominator whose first coefficient is zero", "leave that coefficient out")
    return num / den[0], den / den[0]


@ports(signal.tf2ss)
def _tf2ss(num: Any, den: Any) -> tuple[Any, ...]:
    num, den = _monic(num, den)
    n = static_int(len(den), "the order of a system") - 1
    if len(num) > n + 1:
        raise unsupported("a numerator that is longer than its denominator", "drop its leading zeros")
    num = np.pad(num, (n + 1 - len(num), 0))
    if n == 0:
        return np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)), num[None]
    A = np.eye(n, k=-1)
    A[0] = -den[1:]
    return A, np.eye(n, 1), (num[1:] - num[0] * den[1:])[None], num[None, :1].copy()


def _fixed(read: Any) -> Any:
    """An attribute that SciPy lets you assign."""
    return property(read, lambda self, value: refuse_member(self, "__setattr__"))


class _System(Twin):
    dt = None

    def step(self, X0: Any = None, T: Any = None, N: Any = None) -> Any:
        return _step(self, X0, T, N)

    def impulse(self, X0: Any = None, T: Any = None, N: Any = None) -> Any:
        return _impulse(self, X0, T, N)

    def output(self, U: Any, T: Any, X0: Any = None) -> Any:
        return _lsim(self, U, T, X0)

    def freqresp(self, w: Any = None, n: Any = 10000) -> Any:
        return _freqresp(self, w, n)

    def bode(self, w: Any = None, n: Any = 100) -> Any:
        return _bode(self, w, n)


class Fraction(_System, of=[_FRACTION]):
    _original = _FRACTION

    def __init__(self, num: Any, den: Any) -> None:
        self._num, self._den = num, den

    @classmethod
    def of(cls, plain: Any) -> Any:
        return Fraction(plain.num, plain.den)

    @_fixed
    def num(self) -> Any:
        is_shorter = (abs(self._num[0]) <= 1e-14) & (len(self._num) > 1)
        refuse_if(is_shorter, "`num` of a system whose numerator starts with zero", "use your own array")
        return self._num

    @_fixed
    def den(self) -> Any:
        return self._den

    def to_ss(self) -> States:
        return States(*_tf2ss(self._num, self._den))

    def _gain(self, s: Any) -> Any:
        return np.polyval(self._num, s) / np.polyval(self._den, s)


class States(_System, of=[_STATES]):
    _original = _STATES

    def __init__(self, A: Any, B: Any, C: Any, D: Any) -> None:
        self._matrices = A, B, C, D = [np.atleast_2d(_real(x)) for x in (A, B, C, D)]
        n, (q, p) = len(A), D.shape
        if A.shape != (n, n) or B.shape != (n, p) or C.shape != (q, n):
            raise ValueError("the shapes of A, B, C and D do not agree")

    @classmethod
    def of(cls, plain: Any) -> Any:
        return States(plain.A, plain.B, plain.C, plain.D)

    A = _fixed(lambda self: self._matrices[0])
    B = _fixed(lambda self: self._matrices[1])
    C = _fixed(lambda self: self._matrices[2])
    D = _fixed(lambda self: self._matrices[3])

    def to_ss(self) -> States:
        return States(*[x.copy() for x in self._matrices])

    def _gain(self, s: Any) -> Any:
        A, B, C, D = self._matrices
        if D.shape != (1, 1):
            raise ValueError("a frequency response needs a system with one input and one output")
        return np.linalg.solve(s[..., None, None] * np.eye(len(A)) - A, B[:, 0]) @ C[0] + D[0, 0]


def _system(given: Any) -> Any:
    if isinstance(given, tuple | list):
        if len(given) == 2:
            return Fraction(*_monic(*given))
        if len(given) == 4 and not any(x is None for x in given):
            return States(*given)
    elif isinstance(given, _FRACTION):
        return given if hasattr(given, "_gain") else Fraction.of(given)
    elif isinstance(given, _STATES):
        return States.of(given)
    elif isinstance(given, signal.lti):  # zeros and poles, which are constants
        return States.of(given.to_ss())
    raise unsupported("this form of a linear system", "give a continuous one as (num, den) or (A, B, C, D)")


def _made(counts: tuple[int, ...], *system: Any, dt: Any = None) -> Any:
    only("a linear system", "dt", dt, None)
    only("a linear system", "len(system)", len(system), *counts)
    return _system(system)


ports(signal.lti)(partial(_made, (2, 4)))
ports(signal.TransferFunction)(partial(_made, (2,)))
ports(signal.StateSpace)(partial(_made, (4,)))


def _held(A: Any, B: Any, dt: Any, has_ramp: bool) -> tuple[Any, Any, Any]:
    """What one step makes of the state, of a constant input, and of one that rises from 0 to 1."""
    n, p = B.shape
    size = n + p * (1 + has_ramp)
    rates = np.eye(size, k=p)
    rates[:n] = 0
    rates[:n, :n], rates[:n, n : n + p] = A * dt, B * dt
    flow = linalg.expm(rates)[:n]
    return flow[:, :n], flow[:, n : n + p], flow[:, n + p :]


def _discrete(A: Any, B: Any, C: Any, D: Any, dt: Any, method: str, alpha: Any) -> tuple[Any, ...]:
    if method in ("zoh", "foh"):
        free, level, ramp = _held(A, B, dt, method == "foh")
        return (free, level, C, D) if method == "zoh" else (free, level - ramp + free @ ramp, C, D + C @ ramp)
    if method == "impulse":
        if not np.allclose(D, 0):
            raise ValueError("the method 'impulse' needs a strictly proper system")
        free = linalg.expm(A * dt)
        return free, free @ B * dt, C, C @ B * dt
    alpha = alpha if method == "gbt" else _ALPHAS.get(method)
    if alpha is None or alpha < 0 or alpha > 1:
        raise ValueError("unknown method, or 'gbt' without an `alpha` between 0 and 1")
    back = linalg.inv(np.eye(len(A)) - alpha * dt * A)
    return np.eye(len(A)) + back @ A * dt, back @ B * dt, C @ back, D + alpha * dt * C @ back @ B


def _polynomials(A: Any, B: Any, C: Any, D: Any) -> tuple[Any, Any]:
    """By Faddeev and LeVerrier, which is smooth at repeated poles, and accurate as these are of size 1."""
    n = len(A)
    num, den, adjugate = np.zeros((len(C), n + 1)), np.ones(n + 1), np.eye(n)
    for k in range(1, n + 1):
        num[:, k], product = C @ adjugate @ B[:, 0], A @ adjugate
        den[k] = -np.trace(product) / k
        adjugate = product + den[k] * np.eye(n)
    return num + D * den, den


@ports(signal.cont2discrete)
def _cont2discrete(system: Any, dt: Any, method: Any = "zoh", alpha: Any = None) -> tuple[Any, ...]:
    if not isinstance(system, tuple | list) or len(system) not in (2, 4):
        raise unsupported("cont2discrete of this form of a system", "give it (num, den) or (A, B, C, D)")
    A, B, C, D = _tf2ss(*system) if len(system) == 2 else system
    matrices = _discrete(_real(A), _real(B), C, D, dt, method, alpha)
    return (*(_polynomials(*matrices) if len(system) == 2 else matrices), dt)


def _marched(free: Any, start: Any, pushes: Any) -> Any:
    states = np.empty((len(pushes) + 1, len(free)))
    states[0] = start
    x = states[0].copy()
    for k in range(len(pushes)):
        x = free @ x + pushes[k]
        states[k + 1] = x
    return states


@ports(signal.lsim)
def _lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: Any = True) -> tuple[Any, ...]:
    if isinstance(system, tuple | list) and len(system) == 4:
        _require_floats(system[0])
    elif isinstance(system, _STATES) and not hasattr(system, "_gain"):
        _require_floats(system.A)
    (A, B, C, D), T = _system(system).to_ss()._matrices, np.atleast_1d(T)
    if T.ndim != 1 or T[0] < 0:
        raise ValueError("T must be a vector that starts at 0 or later")
    dt, interp = T[min(1, len(T) - 1)] - T[0], bool(static(interp, "`interp`"))
    if not np.allclose(np.diff(T), dt):
        raise ValueError("Time steps are not equally spaced.")
    U = _real(0 if U is None else U)
    if U.ndim == 0 and len(T) > 1 and U != 0:
        raise ValueError("U must have a row for each time")
    U = np.full((len(T), B.shape[1]), U) if U.ndim == 0 else U.reshape(len(U), -1)
    if U.shape != (len(T), B.shape[1]):
        raise ValueError("U must have a row for each time, and a column for each input")
    free, level, ramp = _held(A, B, dt, interp)
    pushes = U[:-1] @ level.T + np.diff(U, axis=0) @ ramp.T if interp else U[:-1] @ level.T
    start = 0.0 if X0 is None else linalg.expm(A * T[0]) @ np.broadcast_to(_real(X0), len(A))
    states = _marched(free, start, pushes)
    return T, np.squeeze(states @ C.T + U @ D.T), np.squeeze(states)


def _require_floats(A: Any) -> None:
    if np.asarray(A).dtype.kind != "f":
        raise unsupported("a response of a system whose A holds no floats", "SciPy may round its states")


def _times(system: Any, T: Any, N: Any) -> Any:
    """By default, seven time constants of the slowest mode."""
    if T is not None:
        return np.asarray(T)
    rate = np.min(abs(np.linalg.eigvals(_system(system).to_ss().A).real))
    return np.linspace(0, 7 / np.where(rate == 0, 1, rate), 100 if N is None else static_int(N, "`N`"))


@ports(signal.step)
def _step(system: Any, X0: Any = None, T: Any = None, N: Any = None) -> tuple[Any, ...]:
    T = _times(system, T, N)
    return _lsim(system, np.ones(T.shape), T, X0, False)[:2]


@ports(signal.impulse)
def _impulse(system: Any, X0: Any = None, T: Any = None, N: Any = None) -> tuple[Any, ...]:
    start = _system(system).to_ss().B + (0 if X0 is None else _real(X0))
    return _lsim(system, None, _times(system, T, N), np.squeeze(start), False)[:2]


def _frequencies(w: Any) -> Any:
    if w is None or (np.ndim(w) == 0 and np.asarray(w).dtype.kind in "iu"):
        raise unsupported("a response at frequencies that SciPy picks", "pass an array of frequencies")
    return np.atleast_1d(w)


@ports(signal.freqs)
def _freqs(b: Any, a: Any, worN: Any = 200) -> tuple[Any, Any]:
    w = _frequencies(worN)
    return w, Fraction(*np.atleast_1d(b, a))._gain(1j * w)


@ports(signal.freqresp)
def _freqresp(system: Any, w: Any = None, n: Any = 10000) -> tuple[Any, Any]:
    w = _frequencies(w)
    return w, _system(system)._gain(1j * w)


@ports(signal.bode)
def _bode(system: Any, w: Any = None, n: Any = 100) -> tuple[Any, ...]:
    w, gain = _freqresp(system, w)
    return w, 20 * np.log10(abs(gain)), np.degrees(np.unwrap(np.angle(gain)))
