"""What functions do with the result of `x[mask]`. See Note [Selections]."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....base.types import BOOL
from ....ir.ops import identity
from ...core.dispatch import dispatch
from ...core.operands import as_array, axes_of, dtype_of, ensure, shape_of, static, value_of
from ...core.registry import implementation_of, name_of, unsupported
from ...core.traced import substitute
from .quantiles import quantile_where, share
from .reductions import reduced
from .selection import RULES, Selection, first_of, harmless, lined_up, needs_length, select
from .statistics import correlations


def _entrywise(callee: Any, *args: Any, **kwargs: Any) -> Any:
    leader, out = first_of((args, kwargs)), kwargs.get("out")

    def operand(x: Any) -> Any:
        if isinstance(x, list | tuple) and any(isinstance(item, Selection) for item in x):
            return [operand(item) for item in x]
        if isinstance(x, Selection) and callee is np.power and x.dtype.kind == "i" and x is not out:
            x = x.around(x.filled(1))  # an entry that is left out must not raise
        return lined_up(leader, x)

    result = dispatch(callee, tuple(map(operand, args)), {name: operand(x) for name, x in kwargs.items()})
    if out is not None and not isinstance(out, Selection):
        raise needs_length("storing a selection in an array")
    return out if out is not None else substitute(result, leader.around)


def _filled_like(callee: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    if "shape" in kwargs or len(args) > 3:
        raise needs_length(f"{name_of(callee)} with `shape`")
    return _entrywise(callee, a, *args, **kwargs)


def _converted(callee: Any, x: Any, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(x, Selection) or options:
        raise needs_length(name_of(callee))
    is_itself = callee is np.asarray and (dtype is None or x.dtype == dtype)
    return x if is_itself else x.around(x.candidates.astype(x.dtype if dtype is None else dtype))


def _entrywise_in(position: int) -> Callable[..., Any]:
    """For a function that maps one argument entry by entry, and takes the others as tables."""

    def rule(callee: Any, *args: Any, **kwargs: Any) -> Any:
        x = args[position] if position < len(args) else None
        if not isinstance(x, Selection):
            raise needs_length(name_of(callee))
        return x.around(dispatch(callee, (*args[:position], x.candidates, *args[position + 1 :]), kwargs))

    return rule


def _polyval(callee: Any, first: Any, second: Any, /) -> Any:
    """np.polyval and np.polynomial's take their arguments in opposite orders."""
    position = int(callee is np.polyval)
    coefficients = (second, first)[position]
    if isinstance(coefficients, Selection) or len(shape_of(coefficients)) != 1:
        raise needs_length(f"{name_of(callee)} with these coefficients")
    return _entrywise_in(position)(callee, first, second)


def _where(callee: Any, condition: Any, *choices: Any) -> Any:
    if not choices:
        raise needs_length("numpy.where of a selection")
    return _entrywise(callee, condition, *choices)


def _directly(callee: Any, *args: Any, **kwargs: Any) -> Any:
    """For an implementation that is written with functions which take selections."""
    return implementation_of(callee)(*args, **kwargs)  # type: ignore[misc]


def _reduction(across: Callable[..., Any]) -> Callable[..., Any]:
    """`across(reduce, x, **options)` serves the case in which the selected axis is among those reduced."""

    def rule(callee: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = list(inspect.signature(implementation_of(callee)).parameters)  # type: ignore[arg-type]
        options = dict(zip(parameters, args)) | kwargs
        x = options.pop(parameters[0])
        options = {name: value for name, value in options.items() if value is not None}
        if unknown := set(options) - set(parameters):
            raise unsupported(f"{name_of(callee)} with the keyword `{min(unknown)}`", "leave it out")
        is_misplaced = not isinstance(x, Selection) or Selection in map(type, options.values())
        if len(args) > len(parameters) or is_misplaced or {"where", "out"} & set(options):
            raise needs_length(name_of(callee))

        def reduce(array: Any, **more: Any) -> Any:
            return dispatch(callee, (array,), options | more)

        axes = axes_of(options.get("axis"), x.ndim)
        if x.axis in axes:
            return across(reduce, x, **options)
        # The selected axis is found from the end, since quantiles put the axes of `q` in front.
        gone = 0 if static(options.get("keepdims"), "keepdims") else sum(axis > x.axis for axis in axes)
        later = x.later_axes - gone
        return substitute(reduce(x.candidates), lambda y: Selection(y, x.mask, y.ndim - 1 - later))

    return rule


def _extreme(combine: str) -> Callable[..., Any]:
    def across(reduce: Any, x: Selection, axis: Any = None, keepdims: Any = False, **options: Any) -> Any:
        if options:
            return reduce(x.candidates, where=x.chosen)
        _require_some(x, f"zero-size array to reduction operation {combine} which has no identity")
        return reduced(combine, x.candidates, axis, keepdims, where=x.chosen)

    return across


def _position(combine: str) -> Callable[..., Any]:
    def across(reduce: Any, x: Selection, **options: Any) -> Any:
        if x.ndim > 1:
            raise needs_length("a position in a selection of several axes")
        _require_some(x, f"attempt to get arg{combine[:3]} of an empty sequence")
        found = reduce(x.filled(identity(combine, x.dtype)))
        return np.maximum(np.cumsum(x.chosen)[found] - 1, 0)

    return across


def _quantile(scale: int | None, skip_nans: bool = False) -> Callable[..., Any]:
    """`scale` is the `q` of the greatest entry, and None for the median."""

    def across(reduce: Any, x: Selection, q: Any = 0.5, **options: Any) -> Any:
        if scale and not skip_nans:
            ensure(np.any(x.chosen), IndexError, "an empty axis has no quantile")
        options["is_median"] = not scale
        counted = x.chosen & (x.candidates == x.candidates) if skip_nans else x.chosen
        return quantile_where(x.candidates, counted, share(q, scale or 1), **options)

    return across


def _norm(reduce: Any, x: Selection, ord: Any = None, **options: Any) -> Any:
    if ord not in (None, "fro") and (x.ndim != 1 or isinstance(ord, str) or not ord > 0):
        raise needs_length(f"a norm of order {ord}")
    return reduce(x.filled(0))


def _logsumexp(reduce: Any, x: Selection, b: Any = None, **options: Any) -> Any:
    if b is not None:
        raise needs_length("logsumexp with weights")
    return reduce(np.where(x.chosen, x.candidates, -np.inf))


def _nan_extreme(combine: str, reduce: Any, x: Selection, **options: Any) -> Any:
    if "initial" not in options:
        _require_some(x, "zero-size array to a reduction operation which has no identity")
    if x.dtype.kind == "f":
        return reduce(x.filled(np.nan))
    return reduce(x.filled(identity(combine, x.dtype)))


def _softmax(callee: Any, x: Selection, axis: Any = None) -> Selection:
    logits = np.where(x.chosen, x.candidates, -np.inf) if x.axis in axes_of(axis, x.ndim) else x.candidates
    return x.around(dispatch(callee, (logits, axis), {}))


def _flattened(callee: Any, x: Selection, order: Any = "C") -> Selection:
    if order != "C":
        raise needs_length(f"flattening in order {order!r}")
    return Selection(
        dispatch(callee, (x.candidates,), {}), value_of(np.broadcast_to(x.chosen, x.candidates.shape).ravel())
    )


def _bincount(callee: Any, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if not isinstance(x, Selection) or x.ndim != 1 or not isinstance(weights, Selection | None):
        raise needs_length("numpy.bincount of a selection and an array")
    if weights is None:
        return np.bincount(x.filled(0), x.chosen, minlength).astype(np.int64)
    return np.bincount(x.filled(0), first_of((weights, x)).filled(0), minlength)


def _at(callee: Any, ufunc: np.ufunc, a: Any, key: Any, b: Any = None) -> None:
    """Positions that are left out add nothing to the first entry."""
    parts = key if isinstance(key, tuple) else (key,)
    if ufunc is not np.add or isinstance(a, Selection) or not all(isinstance(x, Selection) for x in parts):
        raise needs_length(f"{name_of(ufunc)}.at")
    _, positions = harmless(parts)
    rows = select(as_array(a), parts, 0)
    amounts = as_array(lined_up(first_of((rows, b)), b))
    nothing = amounts.dtype.type(-0.0)
    dispatch(callee, (ufunc, a, positions, np.where(rows.chosen, amounts, nothing)), {})


def _require_some(x: Selection, message: str) -> None:
    ensure(np.any(x.chosen), ValueError, message)


def _product(callee: Any, a: Any, b: Any, **kwargs: Any) -> Any:
    """Entries that are left out become zeros first: beyond a product, a NaN among them would show."""
    leader, ranks = first_of((a, b)), [np.ndim(x) for x in (a, b)]
    is_flat = ranks == [1, 1] or callee.__name__ in ("dot", "matmul")
    if not (is_flat and set(ranks) <= {1, 2}) or kwargs:
        raise needs_length(name_of(callee))
    left, right = (x.axis if isinstance(x, Selection) else None for x in (a, b))
    product = dispatch(callee, tuple(x.filled(0) if isinstance(x, Selection) else x for x in (a, b)), {})
    if (left, right) == (ranks[0] - 1, 0):
        return product
    if (left, right, ranks[0]) == (0, None, 2):
        return Selection(product, leader.mask)
    if (left, right) == (None, 1):
        return Selection(product, leader.mask, product.ndim - 1)
    raise needs_length(name_of(callee))


def _einsum(callee: Any, subscripts: Any, *operands: Any, **kwargs: Any) -> Any:
    """The selected axes must share one letter, which no other operand has."""
    leader = first_of((subscripts, operands, kwargs))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->") if type(subscripts) is str else "..."
    terms = inputs.split(",")
    if "." in inputs or "out" in kwargs or list(map(len, terms)) != list(map(np.ndim, operands)):
        raise needs_length("this form of numpy.einsum")
    letters = [term[x.axis] for term, x in zip(terms, operands) if isinstance(x, Selection)]
    if len(set(letters)) > 1 or inputs.count(letters[0]) > len(letters):
        raise needs_length("numpy.einsum of a selected axis with another axis")
    filled = [x.filled(0) if isinstance(x, Selection) else x for x in operands]
    result = dispatch(callee, (subscripts, *filled), kwargs)
    output = output if arrow else "".join(sorted(k for k in "".join(terms) if inputs.count(k) == 1))
    if sorted(output) == sorted(set(inputs)):
        raise needs_length("a view of a selection by numpy.einsum")
    return Selection(result, leader.mask, output.index(letters[0])) if letters[0] in output else result


def _cov(
    callee: Any, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, **others: Any
) -> Any:
    """For selected observations."""
    given, leader = [x for x in (m, y) if x is not None], first_of((m, y, others))
    if others or not all(isinstance(x, Selection) for x in given):
        raise needs_length(f"this form of {name_of(callee)}")
    tables = [x if static(rowvar, "rowvar") else x.T for x in given]
    if any(x.later_axes or x.ndim > 2 for x in tables):
        raise needs_length(f"{name_of(callee)} of selected variables")
    rows = Selection(np.vstack([x.candidates for x in tables], dtype=np.float64), leader.mask, 1)
    centred: Any = rows - np.mean(rows, 1, keepdims=True)
    ddof = int(not static(bias, "bias")) if ddof is None else ddof
    ensure(ddof == np.floor(ddof), ValueError, "ddof must be integer")
    return np.squeeze(centred @ centred.T / np.maximum(np.sum(leader.chosen) - ddof, 0))


def _corrcoef(callee: Any, x: Any, y: Any = None, rowvar: Any = True, **others: Any) -> Any:
    if others:
        raise needs_length(f"this form of {name_of(callee)}")
    return correlations(_cov(callee, x, y, rowvar))


def _ufunc_reduce(callee: Any, ufunc: np.ufunc, array: Any, axis: Any = 0, **options: Any) -> Any:
    if not isinstance(array, Selection) or {"where", "out"} & set(options):
        raise needs_length(f"{name_of(ufunc)}.reduce")
    extremes = {np.maximum: np.max, np.minimum: np.min, np.fmax: np.nanmax, np.fmin: np.nanmin}
    if ufunc in extremes:
        return dispatch(extremes[ufunc], (array, axis), options)
    if array.axis not in axes_of(axis, array.ndim) or (ufunc.identity is None and "initial" not in options):
        raise needs_length(f"{name_of(ufunc)}.reduce")
    return dispatch(callee, (ufunc, array.candidates, axis), options | {"where": array.chosen})


def _transpose(callee: Any, x: Selection, axes: Any = None, *others: Any) -> Selection:
    order = range(x.ndim)[::-1] if axes is None else axes_of((axes, *others) if others else axes, x.ndim)
    return Selection(np.transpose(x.candidates, order), x.mask, order.index(x.axis))


def _kept_axis(x: Selection, key: Any) -> int:
    """Where the selected axis ends up under a key that leaves it whole, and has no array before it."""
    key = key if isinstance(key, tuple) else (key,)
    picks = [k for k, part in enumerate(key) if not (part is None or part is ... or type(part) is slice)]
    arrays = [k for k in picks if isinstance(key[k], Selection) or shape_of(key[k])]
    has_mask = any(isinstance(key[k], Selection) or dtype_of(key[k]) == BOOL for k in picks)
    gap = next((k for k, part in enumerate(key) if part is ...), len(key))
    spare = x.ndim - sum(part is not None and part is not ... for part in key)
    old, new = 0, 0
    for part in (*key[:gap], *[slice(None)] * spare, *key[gap + 1 :]):
        is_pick = part is not None and type(part) is not slice
        if has_mask or (arrays and (is_pick or picks[-1] - picks[0] >= len(picks))):
            break  # NumPy would move the arrays' axes in front of ours
        if part is not None and old == x.axis:
            if not is_pick and part.start is part.stop is part.step is None:
                return new
            break
        old, new = old + (part is not None), new + (not is_pick)
    raise needs_length("this index into a selection")


def _refines(x: Selection, key: Any) -> bool:
    return isinstance(key, Selection) and key.dtype == BOOL and key.ndim == 1 and x.axis == 0


def _getitem(callee: Any, x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return _directly(callee, x, key)
    if _refines(x, key):
        return Selection(x.candidates.copy(), value_of(first_of((key, x)).filled(False)))
    if x.axis == 0 and isinstance(key, int | np.integer) and not isinstance(key, bool):
        ranks = np.cumsum(x.chosen)
        count = np.sum(x.chosen)
        message = "index {} is out of bounds for axis 0 with size {}"
        ensure((-count <= key) & (key < count), IndexError, message, key, count)
        if x.ndim == 1:  # a row would have to be a view
            return x.candidates[np.argmax(ranks > np.where(key < 0, key + count, key))]
    axis = _kept_axis(x, key)
    return Selection(x.candidates[key], x.mask, axis)


def _setitem(callee: Any, x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        _directly(callee, x, key, value)
    elif _refines(x, key):
        x.candidates[first_of((key, x)).filled(False)] = value
    else:
        axis = _kept_axis(x, key)
        target = Selection(x.candidates[key], x.mask, axis)
        target.candidates[...] = lined_up(first_of((target, value)), value)


def _rules(names: str, rule: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), rule)


RULES |= {
    **_rules("clip round around nan_to_num sinc isclose astype copy real imag conj conjugate", _entrywise),
    **_rules("select fix softplus isposinf isneginf relu stop_gradient", _entrywise),
    **_rules("zeros_like ones_like full_like", _filled_like),
    **_rules("array asarray", _converted),
    **_rules("interp digitize", _entrywise_in(0)),
    "searchsorted": _entrywise_in(1),
    "polyval": _polyval,
    **_rules("ptp average allclose ndim result_type", _directly),
    **_rules(
        "sum prod mean var std any all nansum nanprod nanmean nanvar nanstd",
        _reduction(lambda reduce, x, **_: reduce(x.candidates, where=x.chosen)),
    ),
    **_rules("max amax", _reduction(_extreme("maximum"))),
    **_rules("min amin", _reduction(_extreme("minimum"))),
    **_rules("dot matmul inner vdot", _product),
    **_rules("T transpose", _transpose),
    "median": _reduction(_quantile(None)),
    "quantile": _reduction(_quantile(1)),
    "percentile": _reduction(_quantile(100)),
    "nanmedian": _reduction(_quantile(None, skip_nans=True)),
    "nanquantile": _reduction(_quantile(1, skip_nans=True)),
    "nanpercentile": _reduction(_quantile(100, skip_nans=True)),
    "reduce": _ufunc_reduce,
    "cov": _cov,
    "corrcoef": _corrcoef,
    "einsum": _einsum,
    "nanmax": _reduction(partial(_nan_extreme, "maximum")),
    "nanmin": _reduction(partial(_nan_extreme, "minimum")),
    "argmax": _reduction(_position("maximum")),
    "argmin": _reduction(_position("minimum")),
    "count_nonzero": _reduction(lambda reduce, x, **_: reduce(x.filled(0))),
    "norm": _reduction(_norm),
    "logsumexp": _reduction(_logsumexp),
    **_rules("ravel flatten", _flattened),
    **_rules("softmax log_softmax", _softmax),
    "bincount": _bincount,
    "at": _at,
    "__getitem__": _directly,  # of np.s_, and of np.r_, which then asks for the length
    "ufunc": _entrywise,
    "where": _where,
    "getitem": _getitem,
    "setitem": _setitem,
}
