"""An initial value problem from start to end: the control of steps, and the solution in polynomial pieces."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import ErrorCode
from ....tracing.core.trace import refusal
from ...probes import Probes, by_order, held, witness
from ...staging import Staged
from . import radau
from .explicit import Trial, explicit_step, norm, tableau_of
from .jumps import Breaks

FAILED, FINISHED, STOPPED, RUNNING = -1, 0, 1, 2
_STIFF_STEPS = 15  # after which an explicit method gives way
_HIGHEST_ORDER = 8  # of a derivative


class Settings(NamedTuple):
    explicit: str | None  # the method to start with
    may_be_stiff: bool
    rtol: Any
    atol: Any
    first_step: Any = None
    max_step: Any = np.inf
    most_steps: Any = np.inf  # from one of the times to the next


class Pieces(NamedTuple):
    """Polynomials in the fraction of a step. The first one is the tangent at the start, and has no length."""

    direction: Any
    ends: Any
    starts: Any
    widths: Any
    coefficients: Any

    def at(self, t: Any) -> Any:
        """For a time, or with a leading axis for an array of times."""
        found = np.searchsorted(self.ends * self.direction, held(t) * self.direction)
        k = np.minimum(np.maximum(found, 1), len(self.ends) - 1)
        return horner(self.coefficients[k], (t - self.starts[k]) / self.widths[k])


def horner(coefficients: Any, s: Any) -> Any:
    total = coefficients[..., -1, :]
    for k in range(coefficients.shape[-2] - 2, -1, -1):
        total = total * np.asarray(s)[..., None] + coefficients[..., k, :]
    return total


class Run(NamedTuple):
    pieces: Pieces
    status: Any
    end: Any
    attempts: Any


def integrate(
    rhs: Staged,
    settings: Settings,
    t0: Any,
    t1: Any,
    z: Any,
    times: Any = None,
    watch: Callable[..., Any] | None = None,
    is_wanted: Any = True,
    breaks: Breaks | None = None,
) -> Run:
    """Only the pieces that hold one of the `times` are kept, if those are given.

    `watch(t, h, z, new_z, coefficients)` sees each step, and gives the fraction at which to stop, or inf.
    """
    direction, t1 = np.where(t1 < t0, -1.0, 1.0)[()], held(t1)
    stepper = _Stepper(rhs, settings, t0, z)
    t, slope = t0, stepper.slope(t0, z)
    size = stepper.first_size(t0, t1, z, slope) if settings.first_step is None else held(settings.first_step)
    ends, starts, widths = [held(t0)], [t0], [direction]
    coefficients = [stepper.padded(z, direction * slope[None])]
    status = RUNNING if is_wanted and t0 != t1 else FINISHED
    attempts, seen, was_rejected, size = 0, 0, False, np.float64(size)
    last_kept = 0
    while status == RUNNING:
        least = 10 * _spacing(held(t))
        if not was_rejected:
            size = np.minimum(np.maximum(size, least), held(settings.max_step))
        if not (size >= least) & (attempts - last_kept < settings.most_steps):
            status = FAILED
            break
        end = held(t) + direction * size
        end = np.where(direction * (end - t1) > 0, t1, end)[()]
        h, higher = end - t, stepper.higher
        trial, growth = stepper.attempt(t, z, slope, h, was_rejected, abs(t1 - end))
        attempts, size, was_rejected = attempts + 1, held(abs(h)) * growth, not trial.error < 1
        if not was_rejected:
            piece, status = stepper.padded(z, trial.powers), FINISHED if end == t1 else RUNNING
            if breaks is not None and rhs.may_bend:
                breaks.look(
                    np.stack([t, t + h]), np.stack([z, trial.state]), np.stack([higher, stepper.higher])
                )
            if watch is not None:
                stop = watch(t, h, z, trial.state, piece)
                if stop <= 1:
                    status, end = STOPPED, held(t + stop * h)
            reached = (
                seen + 1
                if times is None
                else int(np.searchsorted(times * direction, end * direction, "right"))
            )
            if reached > seen:
                last_kept = attempts
                ends.append(end)
                starts.append(t)
                widths.append(h)
                coefficients.append(piece)
            t, z, slope, seen = end, trial.state, trial.slope, reached
    pieces = Pieces(direction, np.array(ends), np.array(starts), np.array(widths), np.array(coefficients))
    return Run(pieces, status, t, attempts)


def _spacing(t: Any) -> Any:
    return np.maximum(abs(t) * 1.6e-16, 5e-324)


class _Stepper:
    """One of the two methods, or first one and then the other, with what they remember between steps."""

    def __init__(self, rhs: Staged, settings: Settings, t0: Any, z: Any) -> None:
        self.rhs, self.rtol, self.atol = rhs, held(settings.rtol), held(settings.atol)
        self.higher: Any = None  # the probes beyond the first
        if len(z) > 1:
            self.watched, self.probes = witness(t0, z, *rhs.captures), rhs.probes()
            self.higher = np.zeros((_HIGHEST_ORDER - 1, z.shape[1]), z.dtype)
        self.explicit = settings.explicit
        self.tableau = None if settings.explicit is None else tableau_of(settings.explicit)
        self.degree = 0 if self.tableau is None else len(self.tableau.interpolant)
        self.rule, self.stiff_steps, self.is_small = None, 0, z.shape[1] <= radau.FEW_UNKNOWNS
        if settings.may_be_stiff:
            self.rule = radau.rule_for(z.shape[1])
            self.degree = max(self.degree, len(self.rule.nodes))
            self.newton = radau.no_matrices(self.rule, z.shape[1])

    def slope(self, t: Any, z: Any) -> Any:
        if len(z) == 1:
            return self.rhs.value(t, z[0])[None]
        return np.stack([self.rhs.at(t, z[0]), self.probes(held(t), held(z))[1]])

    def scale(self, z: Any, new: Any) -> Any:
        return _scale(self.rtol, self.atol, z, new)

    def padded(self, z: Any, powers: Any) -> Any:
        """The solution's coefficients, as many for every piece."""
        return np.concatenate([z[:1], powers[:, 0], np.zeros((self.degree - len(powers), z.shape[1]))])

    def first_size(self, t0: Any, t1: Any, z: Any, slope: Any) -> Any:
        """By the rule of Hairer, Norsett and Wanner, from the sizes of the first two derivatives."""
        t0, z, slope, unit = held(t0), held(z), held(slope), self.scale(z, z)
        span, height, rate = abs(t1 - t0), norm(z / unit), norm(slope / unit)
        short = np.minimum(np.where((height < 1e-5) | (rate < 1e-5), 1e-6, 0.01 * height / rate), span)
        h = np.where(t1 < t0, -short, short)[()]
        steepest = np.fmax(rate, norm((held(self.slope(t0 + h, z + h * slope)) - slope) / unit) / short)
        order = 3 if self.tableau is None else self.tableau.order
        fitting = np.where(
            steepest <= 1e-15, np.maximum(1e-6, short * 1e-3), (0.01 / steepest) ** (1 / (order + 1))
        )
        return np.minimum(np.minimum(100 * short, fitting), span)

    def attempt(self, t: Any, z: Any, slope: Any, h: Any, again: Any, left: Any) -> tuple[Trial, Any]:
        """A step, and the factor by which the next one may be longer."""
        if self.rule is None or (self.tableau is not None and self.stiff_steps < _STIFF_STEPS):
            trial = explicit_step(self.tableau, self.slope, self.scale, t, z, slope, h)  # type: ignore[arg-type]
            trial = self.judged(trial, *self.ahead(None, t, z, h)[:2])
            if self.rule is not None and trial.error < 1:
                is_held_back = trial.is_stiff and left > (100 + 5 * z.shape[1]) * abs(h)
                self.stiff_steps = self.stiff_steps + 1 if is_held_back else max(self.stiff_steps - 2, 0)
            growth = _growth(trial.error, self.tableau.order, again)  # type: ignore[union-attr]
        else:
            if abs(h - self.newton.h) > 1e-6 * abs(h):
                self.newton = radau.matrices(self.rule, self.rhs.value, t, z[0], slope[0], h, self.atol)
            higher, error, least = self.ahead(self.newton, t, z, h)
            trial, iterations = radau.radau_step(
                self.rule, self.newton, self.slope, self.scale, t, z, slope, h, least
            )
            trial = self.judged(trial, higher, error)
            growth = _growth(trial.error, len(self.rule.nodes), again)
            if self.is_small or iterations > 6:
                self.newton = self.newton._replace(h=np.float64(0))
            elif trial.error < 1 and growth < 2:  # the same step needs no new matrices
                growth = np.float64(1)
        missing = np.zeros((self.degree - len(trial.powers), *z.shape))
        return trial._replace(powers=np.concatenate([trial.powers, missing])), growth

    def ahead(self, newton: Any, t: Any, z: Any, h: Any) -> tuple[Any, Any, Any]:
        """What the probes beyond the first make of a step. For a first derivative this is dead code."""
        if len(z) == 1:
            return None, None, 0
        given = self.probes, newton, (self.rtol, self.atol), t, z, self.higher, h
        return by_order(partial(_step_higher, self.explicit), self.watched, *given)  # type: ignore[no-any-return]

    def judged(self, trial: Trial, higher: Any, error: Any) -> Trial:
        if higher is None:
            return trial
        error = np.where(error > 0, np.maximum(error, trial.error), trial.error)[()]
        self.higher = np.where(error < 1, higher, self.higher)
        return trial._replace(error=error)


def _step_higher(
    explicit: Any,
    order: int,
    probes: Probes,
    newton: Any,
    tolerances: Any,
    t: Any,
    z: Any,
    higher: Any,
    h: Any,
) -> tuple[Any, Any, Any]:
    """The probes beyond the first after a step, its error, and the iterations that it needs."""
    if order == 1:
        return higher, np.float64(0), 0
    if order > _HIGHEST_ORDER:
        message = f"a derivative of an order above {_HIGHEST_ORDER} through a differential equation"
        raise refusal(
            ErrorCode.LIMIT_EXCEEDED, message, "integrate the equations of those derivatives instead"
        )
    z, scale = np.concatenate([z, higher[: order - 1]]), partial(_scale, *tolerances)
    if newton is None:
        trial, iterations = explicit_step(tableau_of(explicit), probes, scale, t, z, probes(t, z), h), 0
    else:
        rule = radau.rule_for(z.shape[1])
        trial, iterations = radau.radau_step(rule, newton, probes, scale, t, z, probes(t, z), h)
    return np.concatenate([trial.state[2:], higher[order - 1 :]]), trial.error, iterations


def _scale(rtol: Any, atol: Any, z: Any, new: Any) -> Any:
    return held(atol + np.maximum(abs(z), abs(new)) * rtol)


def _growth(error: Any, order: int, again: Any) -> Any:
    return np.minimum(np.fmax(0.9 * held(error) ** (-1 / (order + 1)), 0.2), np.where(again, 1.0, 10.0))
