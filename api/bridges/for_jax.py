"""A program as a primitive of JAX, whose cotangents are the conjugates of ours."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..base.errors import ErrorCode
from ..base.types import DTYPES, DType
from ..runtime.cpython import c_library
from ..tracing.core.trace import refusal
from ..tracing.core.trees import leaf_forms, unflatten
from ..tree import flattened
from .programs import Program, Surroundings, taken_apart, unsupported

_primitive = Primitive("gradfuse")
_primitive.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class _Call:
    """The primitive's parameter. Its operands are the program's arrays, less those that are None."""

    program: Program
    template: Any
    present: tuple[bool, ...]
    types: tuple[Any, ...]  # of the results
    surroundings: Surroundings

    def __repr__(self) -> str:
        return repr(self.program)

    def spread(self, operands: Sequence[Any]) -> list[Any]:
        rest = iter(operands)
        return [next(rest) if is_present else None for is_present in self.present]

    def run(self, *operands: Any) -> list[Any]:
        self.surroundings.require_unchanged()
        with _exact_floats():
            arrays = self.spread(list(map(np.asarray, operands)))
            outputs = flattened(self.program.jitted(self.template, *arrays))[1]
            return [_narrowed(np.asarray(y), type.dtype) for y, type in zip(outputs, self.types)]


def _float_modes() -> Any:
    c_library().fegetenv(modes := ctypes.create_string_buffer(128))
    return modes


_USUAL_MODES = _float_modes()


@contextmanager
def _exact_floats() -> Iterator[None]:
    """XLA's threads flush subnormal numbers to zero, and workers that start on one would do so for good."""
    theirs = _float_modes()
    c_library().fesetenv(_USUAL_MODES)
    try:
        yield
    finally:
        c_library().fesetenv(theirs)


def _narrowed(y: Any, dtype: Any) -> Any:
    narrow = y.astype(dtype, copy=False)
    if y.dtype != dtype and y.dtype.kind in "iu" and np.any(narrow != y):
        raise OverflowError(f"a result does not fit JAX's {dtype}: set jax_enable_x64")
    return narrow


def call(program: Program, arguments: Any) -> Any:
    template, arrays = taken_apart(arguments, _is_array)
    if any(map(_is_weak, arrays)):
        others = [*flattened(template)[1], *(x for x in arrays if not _is_weak(x))]
        dtypes = DTYPES & {getattr(x, "dtype", None) for x in others}
        template, arrays = taken_apart(arguments, _is_array, partial(_would_widen, dtypes))
    return _bind(program, template, arrays)


def _is_array(x: Any) -> bool:
    return isinstance(x, jax.Array)


def _is_weak(x: Any) -> bool:
    """Whether JAX promotes it as NumPy does a Python number."""
    return not x.shape and bool(jax.typeof(x).weak_type)


def _would_widen(dtypes: Iterable[DType], x: Any) -> bool:
    if not _is_weak(x):
        return False
    number = np.ones((), x.dtype).item()
    return any(np.result_type(d, x.dtype).itemsize > np.result_type(d, number).itemsize for d in dtypes)


def _bind(program: Program, template: Any, arrays: Sequence[Any]) -> Any:
    found = program.checked(template, examples := [x if x is None else _example(x) for x in arrays])
    forms = leaf_forms(found.interface.result)
    unknown = {id(example) for x, example in zip(arrays, examples) if isinstance(x, jax.core.Tracer)}
    leaves = flattened((template, examples))[1] if found.contents else []
    if not all(leaf.type.is_static for leaf in forms) or any(
        id(leaves[k]) in unknown for k in found.contents
    ):
        message = "JAX needs the shapes of the results in advance, and here they may depend on values"
        hint = "pad to a fixed shape, name sizes in jax.jit's static_argnums, and pass labels as NumPy arrays"
        raise refusal(ErrorCode.DYNAMIC_SHAPE, message, hint)
    types = (jax.core.ShapedArray(x.type.shape, jax.dtypes.canonicalize_dtype(x.type.dtype)) for x in forms)
    made = _Call(program, template, tuple(x is not None for x in arrays), tuple(types), Surroundings(found))
    outputs = _primitive.bind(*(x for x in arrays if x is not None), made=made)
    return unflatten(found.interface.result, iter(outputs))


def _flat(program: Program, made: _Call, arrays: Sequence[Any]) -> list[Any]:
    made.surroundings.require_unchanged()
    return taken_apart(_bind(program, made.template, arrays), _is_array)[1]


def _example(x: Any) -> Any:
    """What tracing sees: the same memory, or ones."""
    x = x if isinstance(x, jax.Array) else jnp.asarray(x)  # a Python number that JAX has left as it was
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        raise unsupported("a key of JAX", "pass jax.random.key_data(key), or draw before the call")
    if x.dtype not in DTYPES:
        raise unsupported(f"an array of {x.dtype}", "convert it with .astype(jnp.float32)")
    if isinstance(x, jax.core.Tracer):
        return np.ones(x.shape, x.dtype)
    for device in (device for device in x.devices() if device.platform != "cpu"):
        raise unsupported(
            f"an array on the device {device}", 'move it with jax.device_put(x, jax.devices("cpu")[0])'
        )
    return np.asarray(x)


def _push(primals: Sequence[Any], tangents: Sequence[Any], *, made: _Call) -> tuple[Any, list[Any]]:
    moving = {k: x for k, x in enumerate(made.spread(tangents)) if x is not None and type(x) is not ad.Zero}
    outputs, types = _primitive.bind(*primals, made=made), tuple(filter(_is_inexact, made.types))
    # It is not traced yet: reverse mode only transposes it, and a function may have no forward rule.
    program, present = made.program.pushforward(tuple(moving)), (*made.present, *[True] * len(moving))
    found = iter(
        _primitive.bind(
            *primals, *moving.values(), made=replace(made, program=program, present=present, types=types)
        )
    )
    return outputs, [next(found) if _is_inexact(y) else ad.Zero(y.to_tangent_aval()) for y in made.types]


def _is_inexact(type: Any) -> bool:
    return bool(jnp.issubdtype(type.dtype, jnp.inexact))


def _transpose(cotangents: Sequence[Any], *operands: Any, made: _Call) -> list[Any]:
    """The pullback of a linear function is the same everywhere, so zeros stand for its unknown operands."""
    arrays = made.spread(operands)
    wanted = tuple(k for k, x in enumerate(arrays) if ad.is_undefined_primal(x))
    arrays = [jnp.zeros(x.aval.shape, x.aval.dtype) if k in wanted else x for k, x in enumerate(arrays)]
    seeds = [None if type(x) is ad.Zero else jnp.conj(x) for x in cotangents]
    program, places = made.program, wanted
    if program.linearises:  # the function's own pullback is cheaper, and may be the only rule that it has
        program, moving = program.linearises
        arrays = arrays[: -len(moving)]
        places, rest = tuple(moving[k - len(arrays)] for k in wanted), iter(seeds)
        result = program.checked(
            made.template, [x if x is None else _example(x) for x in arrays]
        ).interface.result
        seeds = [next(rest) if leaf.type.is_inexact else None for leaf in leaf_forms(result)]
    grads = dict(zip(wanted, _flat(program.pullback(len(arrays), places), made, [*arrays, *seeds])))
    return [
        jnp.conj(grads[k]) if k in grads else None for k, is_present in enumerate(made.present) if is_present
    ]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, made: _Call
) -> tuple[list[Any], list[int]]:
    outputs = _flat(made.program.mapped(tuple(made.spread(axes))), made, made.spread(operands))
    return outputs, [0] * len(outputs)


def _called_back(*operands: Any, made: _Call) -> Any:
    return jax.pure_callback(
        made.run, [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in made.types], *operands
    )


def _eagerly(*operands: Any, made: _Call) -> list[Any]:
    return [jax.device_put(y, may_alias=True) for y in made.run(*map(jnp.asarray, operands))]


_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(lambda *operands, made: made.types)
ad.primitive_jvps[_primitive] = _push
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_called_back, multiple_results=True), platform="cpu")
