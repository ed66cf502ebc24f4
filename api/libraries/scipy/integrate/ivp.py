"""`solve_ivp` and `odeint`. One run gives the values, and a second one the slopes: see Note [Probes]."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.integrate

from ....tracing.core.operands import static
from ....tracing.core.ports import Twin, ports
from ....tracing.core.registry import unsupported
from ....tracing.libraries.common import only
from ...probes import held, is_differentiated, nudge
from ...runtime import compiled
from ...searches import search
from ...solutions import code_of, message_of
from ...staging import Staged, usually, with_slopes_of
from ..optimize.results import Result, register_result
from .events import Event, watch_all
from .explicit import EXPLICIT
from .jumps import Breaks
from .radau import MOST_UNKNOWNS
from .stepping import FAILED, FINISHED, STOPPED, Pieces, Settings, integrate

_IMPLICIT = ("Radau", "BDF", "LSODA")
_MESSAGES = (
    "Required step size is less than spacing between numbers.",
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)
_SPLIT = "integrate each smooth stretch on its own, ending it at that time or by a terminal event"
_CODES = np.array(list(map(code_of, _MESSAGES)))
_RESULT: Any = type(scipy.integrate.solve_ivp(lambda t, y: y, (0, 1e-9), [1.0]))


class Solution(Twin, of=[scipy.integrate.OdeSolution]):
    """`sol.sol`."""

    _original = scipy.integrate.OdeSolution

    def __init__(self, values: Pieces, smooth: Pieces, flaw: Any, t0: Any, end: Any) -> None:
        self._values, self._smooth, self._flaw = values, smooth, flaw
        self.t_min, self.t_max = np.minimum(t0, end), np.maximum(t0, end)

    def __call__(self, t: Any) -> Any:
        t = np.asarray(t, float)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        return with_slopes_of(self._smooth.at(t) * self._flaw, self._values.at(t)).T


class _Problem:
    def __init__(
        self, rhs: Staged, settings: Settings, t0: Any, t1: Any, y0: Any, times: Any, events: list[Event]
    ) -> None:
        """Without `times`, the solution can be had anywhere."""
        watch = partial(watch_all, events) if events else None
        self.run = run = integrate(rhs, settings, held(t0), t1, held(y0)[None], times, watch)
        is_wanted = is_differentiated(t0, y0, *rhs.captures)
        breaks = Breaks("the right-hand side", _SPLIT, rhs, rhs.may_jump, t0, y0)
        start = np.stack([y0, nudge(y0)])
        second = integrate(rhs, settings, t0, run.end, start, times, None, is_wanted, breaks)
        self.flaw = breaks.guarded(np.where(second.status == FINISHED, 1.0, np.nan))
        values = Pieces(*[held(x) for x in run.pieces])
        self.smooth = second.pieces if is_wanted else values  # which do for slopes in the time alone
        self.solution = Solution(values, self.smooth, self.flaw, t0, held(run.end))

    def event_times(self, event: Event) -> Any:
        times = np.array(event.times, float)
        smooth = np.empty_like(times)
        for k in range(len(times)):
            smooth[k] = event.smooth_time(self.smooth, times[k])
        return with_slopes_of(smooth * self.flaw, times)


def _slope(fun: Any, args: tuple[Any, ...], vectorized: bool, t: Any, y: Any) -> Any:
    found = np.asarray(fun(t, y[:, None] if vectorized else y, *args), y.dtype)
    return np.broadcast_to(found.ravel() if vectorized else found, y.shape)


def _height(event: Any, args: tuple[Any, ...], t: Any, y: Any) -> Any:
    return np.asarray(event(t, y, *args), float).reshape(())[()]


def _settings(method: str, n: int, rtol: Any, atol: Any, first_step: Any, max_step: Any) -> Settings:
    rtol, atol = np.maximum(rtol, 100 * np.finfo(float).eps), np.asarray(atol, float)
    if atol.ndim and atol.shape != (n,):
        raise ValueError("`atol` has wrong shape.")
    if np.any(atol < 0):
        raise ValueError("`atol` must be positive.")
    if max_step <= 0:
        raise ValueError("`max_step` must be positive.")
    if method in EXPLICIT:
        return Settings(method, False, rtol, atol, first_step, max_step)
    if method == "LSODA":  # tighter, since its own steps are mostly well within the tolerance
        return Settings(
            "DOP853", n <= MOST_UNKNOWNS, np.maximum(rtol / 8, 1e-14), atol / 8, first_step, max_step
        )
    if n > MOST_UNKNOWNS:
        raise unsupported(f"{method} with more than {MOST_UNKNOWNS} unknowns", "use an explicit method")
    return Settings(None, True, rtol, atol, first_step, max_step)


class OdeResult(Result, _RESULT):  # type: ignore[misc]
    pass


register_result(OdeResult)


@ports(scipy.integrate.solve_ivp)
def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    jac: Any = None,
    jac_sparsity: Any = None,
    lband: Any = None,
    uband: Any = None,
) -> OdeResult:
    method = _name_of(method)
    t0, t1 = [np.float64(t) for t in t_span]
    y0, args = _start(y0, method), () if args is None else tuple(args)
    if first_step is not None and not 0 < first_step <= abs(t1 - t0):
        raise ValueError("`first_step` must be positive, and within the bounds.")
    settings, dense = (
        _settings(method, len(y0), rtol, atol, first_step, max_step),
        static(dense_output, "dense_output"),
    )
    rhs = Staged(partial(_slope, fun, args, static(vectorized, "vectorized")), t0, y0)
    functions = [] if events is None else [events] if callable(events) else list(events)
    watched = [Event(Staged(partial(_height, g, args), t0, y0), g, t0, y0) for g in functions]
    times = None if t_eval is None else _checked_times(t_eval, t0, t1)
    problem = _Problem(rhs, settings, t0, t1, y0, None if dense or watched else times, watched)
    run, at_events = problem.run, [problem.event_times(event) for event in watched]
    result = OdeResult(
        sol=problem.solution if dense else None, t_events=None, y_events=None, status=run.status
    )
    result.success, result.message = run.status >= 0, message_of(_CODES[run.status + 1])
    if method in EXPLICIT:
        result.njev = result.nlu = 0
    last = np.where(run.status == FINISHED, t1, held(run.end))[()]
    if events is not None:
        result.t_events = at_events
        result.y_events = [problem.solution(t).T for t in result.t_events]
        for event, t in zip(watched, result.t_events):
            if event.limit and run.status == STOPPED and len(t) == event.limit:
                last = t[-1]
    if times is not None:
        count = np.searchsorted(times * run.pieces.direction, run.end * run.pieces.direction, "right")
        result.t = times[: count if any(event.limit for event in watched) else usually(count, len(times))]
    else:
        steps = run.pieces.ends
        if method not in EXPLICIT:
            given = (
                method,
                *compiled(rhs.value, t0, y0),
                (t0, run.end),
                y0,
                (rtol, atol, max_step, first_step),
            )
            (steps,) = search("scipy.integrate.solve_ivp", _own_steps, [(float, "steps")], *given)
        result.t = np.concatenate([[t0], held(steps[1:-1]), [last]])
    result.y = problem.solution(result.t)
    if method in ("RK23", "RK45"):
        result.nfev = 1 + (first_step is None) + run.attempts * (3 if method == "RK23" else 6)
    return result


def _own_steps(method: str, slope: Any, captures: Any, span: Any, y0: Any, options: Any) -> list[Any]:
    """Where one of SciPy's implicit methods steps, for a result that shows it."""
    named = dict(zip(("rtol", "atol", "max_step", "first_step"), options))
    return [scipy.integrate.solve_ivp(slope.bind(*captures), span, y0, method, **named).t]


def _name_of(method: Any) -> str:
    for name in (*EXPLICIT, *_IMPLICIT):
        if method is getattr(scipy.integrate, name) or (isinstance(method, str) and method == name):
            return name
    if isinstance(method, type):
        raise unsupported(f"solve_ivp with the method {method.__name__}", "use one of SciPy's own")
    raise ValueError(f"`method` must be one of {(*EXPLICIT, *_IMPLICIT)} or OdeSolver class.")


def _start(y0: Any, method: str) -> Any:
    y0 = np.asarray(y0)
    if np.iscomplexobj(y0) and method not in EXPLICIT:
        if method == "BDF":
            raise unsupported("BDF with a complex `y0`", "solve for the real and the imaginary parts")
        raise ValueError(
            "`y0` is complex, but the chosen solver does not support integration in a complex domain."
        )
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not np.isfinite(y0).all():
        raise ValueError("All components of the initial state `y0` must be finite.")
    return y0.astype(complex if np.iscomplexobj(y0) else float)


def _checked_times(t_eval: Any, t0: Any, t1: Any) -> Any:
    times = np.array(t_eval)
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if np.any((times < np.minimum(t0, t1)) | (times > np.maximum(t0, t1))):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if t0 != t1 and np.any(np.diff(times) * np.sign(t1 - t0) <= 0):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return times


def _odeint_slope(func: Any, args: tuple[Any, ...], tfirst: bool, t: Any, y: Any) -> Any:
    found = np.atleast_1d(np.asarray(func(t, y, *args) if tfirst else func(y, t, *args), float))
    if found.ndim > 1:
        raise RuntimeError(f"The array return by func must be one-dimensional, but got ndim={found.ndim}.")
    if len(found) != len(y):
        raise RuntimeError(
            f"The size of the array returned by func does not match the size of y0 ({len(y)})."
        )
    return found


@ports(scipy.integrate.odeint)
def _odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    hmin: Any = 0.0,
    ixpr: Any = 0,
    mxstep: Any = 0,
    *,
    tfirst: Any = False,
) -> Any:
    for name, given in (("full_output", full_output), ("h0", h0), ("hmin", hmin), ("ixpr", ixpr)):
        only("odeint", name, given, 0)
    if tcrit is not None:
        raise unsupported("odeint with `tcrit`", "integrate each stretch between those times on its own")
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    y0, times = np.atleast_1d(np.asarray(y0, float)), np.asarray(t, float)
    if y0.ndim > 1 or times.ndim != 1:
        raise ValueError("The initial condition y0 and the output times t must be one-dimensional.")
    if not (np.all(np.diff(times) >= 0) or np.all(np.diff(times) <= 0)):
        raise ValueError("The values in t must be monotonically increasing or monotonically decreasing.")
    rtol, atol = [1.49012e-8 if x is None else x for x in (rtol, atol)]
    settings = _settings("LSODA", len(y0), np.asarray(rtol), atol, None, np.where(hmax > 0, hmax, np.inf)[()])
    settings = settings._replace(most_steps=1000 * np.maximum(mxstep, 500))  # ours can be much shorter
    rhs = Staged(partial(_odeint_slope, func, args, static(tfirst, "tfirst")), times[0], y0)
    problem = _Problem(rhs, settings, times[0], times[-1], y0, times, [])
    is_lost = (problem.run.status == FAILED) & ((times - problem.run.end) * problem.run.pieces.direction > 0)
    return problem.solution(times).T * np.where(is_lost, np.nan, 1.0)[:, None]
