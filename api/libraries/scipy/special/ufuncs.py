"""The value of every ufunc: a formula of ours, or else SciPy's own loop in double precision."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
import scipy.special

from ....base.types import FLOAT64, Type
from ....ir.foreign import Foreign, width
from ....ir.program import Const
from ....ir.terms import Term, call, where
from ....tracing.core.registry import implements
from ....tracing.libraries.numpy.ufuncs import Ufunc
from ....transforms.autodiff.rules.partials import Partial, Refusal
from .formulas import FORMULAS
from .slopes import REAL_ONLY, RULES, joined, owners, parts

_HIDDEN = "scipy.special._ufuncs"
_SPHERICAL = [f"_spherical_{kind}n{suffix}" for kind in "jyik" for suffix in ("", "_d")]
PUBLIC = {name: x for name, x in vars(scipy.special).items() if isinstance(x, np.ufunc) and not x.signature}
PRIVATE = {  # behind public functions, against which `functions` checks them
    name: x
    for name in ("_zeta", "_riemann_zeta", "_lambertw", *_SPHERICAL)
    if isinstance(x := getattr(getattr(scipy.special, "_ufuncs", None), name, None), np.ufunc)
}
# Their loops for floats truncate them, and take the GIL at each entry to warn of it.
_TRUNCATING = {
    "bdtr",
    "bdtrc",
    "bdtri",
    "nbdtr",
    "nbdtrc",
    "nbdtri",
    "pdtri",
    "expn",
    "kn",
    "yn",
    "smirnov",
    "smirnovi",
}
# At these constant orders a far quicker function is the same one.
_AT_ORDER = {("ive", 0): "i0e", ("ive", 1): "i1e"}
_DOUBLED = str.maketrans("fF", "dD")


class _Functions:
    """`sp.jv(v, z)` is the ufunc on terms of one shape, and plain numbers."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not (ufunc := PUBLIC.get(name) or PRIVATE.get(name)):
            raise AttributeError(name)
        return partial(_in_formula, ufunc)


sp = _Functions()


@cache
def _loops(ufunc: np.ufunc) -> dict[str, str]:
    """The type codes of the results, by those of the operands."""
    return {types[: ufunc.nin]: types[-ufunc.nout :] for types in ufunc.types}


def _in_formula(ufunc: np.ufunc, *arguments: Any) -> Any:
    """With complex terms, the loop takes the real parts of those that it needs real."""
    first = next(x for x in arguments if isinstance(x, Term))
    operands = [x if isinstance(x, Term) else _constant(first, x) for x in arguments]
    is_complex = any(x.dtype.kind == "c" for x in operands)

    def misfit(takes: str) -> tuple[bool, int]:
        others = sum((code in "dD") == (x.dtype.kind == "i") for code, x in zip(takes, operands))
        return ("D" in takes) != is_complex, others

    return _applied(ufunc, min((x for x in _loops(ufunc) if not set(x) & set("fFg")), key=misfit), operands)


def _constant(beside: Term, number: float) -> Term:
    return Term(beside.builder, Const(Type(FLOAT64, beside.value.type.shape), number))


def _as_called(ufunc: np.ufunc, *operands: Term) -> Any:
    """The operands have the dtypes of the loop that NumPy chose."""
    takes = next(x for x in _loops(ufunc) if [*map(np.dtype, x)] == [y.dtype for y in operands])
    if ufunc.__name__ in FORMULAS and takes.islower():
        return FORMULAS[ufunc.__name__](*operands)
    found = _applied(ufunc, takes.translate(_DOUBLED), operands)
    results = found if ufunc.nout > 1 else [found]
    return tuple(y.cast(np.dtype(code)) for y, code in zip(results, _loops(ufunc)[takes]))


def _applied(ufunc: np.ufunc, takes: str, operands: Sequence[Term]) -> Any:
    name, b, reals = ufunc.__name__, operands[0].builder, parts(takes, operands)
    if name in FORMULAS and takes.islower():
        return FORMULAS[name](*reals)
    if takes == "dd" and (name, operands[0].number) in _AT_ORDER:
        return getattr(sp, _AT_ORDER[name, operands[0].number])(reals[1])
    if name in _TRUNCATING and set(takes) == {"d"}:
        takes = next(x for x in _loops(ufunc) if set(x) - set("df"))
        counts = [x for x, code in zip(reals, takes) if code != "d"]
        is_valid = reduce(Term.__and__, (abs(x) < np.inf for x in counts))
        whole = [x if code == "d" else where(is_valid, call("trunc", x), 0) for x, code in zip(reals, takes)]
        return where(is_valid, _applied(ufunc, takes, whole), np.nan)
    ops = _ops(ufunc, takes)
    results = joined(ops[0].gives, [Term(b, b.one(op, *(x.value for x in reals))) for op in ops])
    return tuple(results) if ufunc.nout > 1 else results[0]


def _name_of(ufunc: np.ufunc) -> str:
    return f"scipy.special.{ufunc.__name__.lstrip('_').removeprefix('riemann_')}"


def _ops(ufunc: np.ufunc, takes: str) -> list[Foreign]:
    gives, name = _loops(ufunc)[takes], _name_of(ufunc)
    return [
        Foreign(
            name,
            ufunc,
            takes,
            gives,
            part,
            _partials(ufunc, takes, part),
            partial(_checked_loop, ufunc, takes),
        )
        for part in range(width(gives))
    ]


def _partials(ufunc: np.ufunc, takes: str, part: int) -> tuple[Partial, ...]:
    def of(k: int, place: int) -> Partial:
        if takes[place] not in "dD":
            return None
        key = ufunc.__name__, place
        if key in RULES and not (key in REAL_ONLY and "D" in takes):
            return partial(_chained, ufunc, takes, part, k)
        what = _argument(ufunc, place) + " for complex values" * (key in RULES)
        return Refusal(
            f"{_name_of(ufunc)} has no derivative in {what}",
            "hold that argument constant with gf.stop_gradient, or give the function a rule with gf.Custom",
        )

    return tuple(of(k, place) for k, place in enumerate(owners(takes)))


def _chained(ufunc: np.ufunc, takes: str, part: int, k: int, d: Term, y: Term, *reals: Term) -> Term:
    return d * RULES[ufunc.__name__, owners(takes)[k]](_ops(ufunc, takes)[part], k, y, reals)


@cache
def _argument(ufunc: np.ufunc, place: int) -> str:
    """A ufunc's arguments have names only in its documentation, after NumPy's own line."""
    signatures = re.findall(r"^\s*\w+\(([^)/]*)\)\s*$", (ufunc.__doc__ or "")[:600], re.MULTILINE)
    names = signatures[0].split(",") if signatures else []
    return f"its argument `{names[place].strip()}`" if place < len(names) else f"its argument {place + 1}"


@cache
def _checked_loop(ufunc: np.ufunc, takes: str) -> tuple[int, int] | None:
    """None unless the loop, called as native code will call it, gives what the ufunc does."""
    lapack = import_module("....lowering.codegen.routines.lapack", __package__)  # only Jit may load LLVM
    if not (loop := lapack.loop_of(ufunc, f"{takes}->{_loops(ufunc)[takes]}")):
        return None
    columns = [[1 + k, 2, 0.75 / (1 + k)] for k in range(len(takes) - 1)] + [[0.5, 1.5, 0.25]]
    operands = [np.array(column).astype(code) for column, code in zip(columns, takes)]
    results = [np.full(3, 1234.5, code) for code in _loops(ufunc)[takes]]
    with scipy.special.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected = ufunc(*operands)
        lapack.run_loop(loop, operands + results, [3], [x.itemsize for x in operands + results])
    return loop if np.array_equal(np.ravel(results), np.ravel(expected), equal_nan=True) else None


for _module, _ufuncs in ("scipy.special", PUBLIC), (_HIDDEN, PRIVATE):
    for _name, _ufunc in _ufuncs.items():
        implements(f"{_module}.{_name}")(Ufunc(_module, _name, partial(_as_called, _ufunc)))
