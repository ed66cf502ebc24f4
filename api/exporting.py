"""`Jit.export`: which of a specialisation's values C passes, and what cannot leave Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .backend import prepared
from .base.errors import ErrorCode, TransformError
from .base.forms import Form, Leaf, Pinned
from .base.types import Type, as_pairs
from .files import replacing
from .ir.builder import Builder
from .ir.foreign import Foreign
from .ir.linalg import Known, TriangularSolve
from .ir.ops import Callback, CoreOp, If, Rerun
from .ir.program import Block, Stmt
from .ir.sorting import ArgSort
from .lowering.abi import Kernel
from .lowering.lower import lower
from .lowering.target import Target, host, named
from .runtime.export.header import header
from .runtime.export.signature import Parameter, Signature, identifiers, require_identifier
from .runtime.export.standalone import ENTRY, standalone
from .runtime.link.compiler import standalone_object
from .tracing.core.decisions import EXPECT_NOTHING
from .tracing.core.trace import here
from .tracing.core.trees import leaf_forms, parts_of
from .tracing.functions import Arguments
from .transformed import Specialisation, Transformed
from .transformed.signatures import argument_names


def export(
    function: Transformed, path: str, cpu: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    name, target = os.path.basename(path), host() if cpu is None else named(cpu)
    require_identifier(name)
    found, given = _traced(function, args, kwargs)
    signature, fixed = _signature(name, _kernel(found, target), found, given, function._signature())
    texts = [signature.kernel.llvm, *signature.kernel.shared.values(), standalone(signature)]
    code, text = standalone_object(texts, target, ENTRY, name), header(signature, repr(function), fixed)
    with replacing(f"{path}.o") as object_file, replacing(f"{path}.h") as header_file:
        object_file.write(code)
        header_file.write(text.encode())


def _traced(
    function: Transformed, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Specialisation, Arguments]:
    """Afresh, with static shapes, and with no guess that only starting over could mend."""
    fresh = Transformed(function)
    given = fresh._taken_apart(function._prepared(args), kwargs)
    fresh._cache.misjudged[given.forms, given.keywords] = {EXPECT_NOTHING}
    return fresh._select(given, args, kwargs)


def _signature(
    name: str, kernel: Kernel, found: Specialisation, given: Arguments, python: inspect.Signature | None
) -> tuple[Signature, list[str]]:
    """With the labels of the arguments that the trace has taken for constants."""
    interface = found.interface
    labels = list(_labelled(argument_names(python, len(given.forms), given.keywords), given.forms))
    fixed = [label for k, label in enumerate(labels) if k in found.pinned or k in found.contents]
    labels = [label for k, label in enumerate(labels) if k not in found.pinned]
    forms = [leaf for form in interface.arguments for leaf in leaf_forms(form)]
    outputs, first = leaf_forms(interface.result), len(kernel.params)
    written = {k: first + len(outputs) + number for number, k in enumerate(interface.written)}
    constants: dict[int, Any] = dict(enumerate(found.operands(given.leaves) or ()))
    rows: list[tuple[str, Parameter]] = []
    for k, (label, leaf) in enumerate(zip(labels, forms)):
        if not isinstance(leaf, Pinned):
            rows.append(
                (
                    f"{'inout' if k in written else 'in'} {label}",
                    Parameter("", label, leaf.type, k, False, written.get(k)),
                )
            )
            del constants[k]
    if constants.keys() & written.keys():
        message = "the function writes to an array whose contents become part of the exported code"
        raise TransformError(ErrorCode.SIDE_EFFECT, message, here(), "write to a .copy(), and return it")
    for k, (label, leaf) in enumerate(zip(_labelled(["result"], [interface.result]), outputs)):
        type = Type(leaf.type.dtype, kernel.results[k].shape[: leaf.type.rank])
        rows.append(
            (f"out {label.removeprefix('result') or label}", Parameter("", label, type, first + k, True))
        )
    for k in range(len(kernel.results) - kernel.found_lengths, len(kernel.results)):
        rows.append(
            ("out length", Parameter("", "a length of the results", kernel.results[k], first + k, True))
        )
    parameters = [
        x._replace(name=name) for name, (_, x) in zip(identifiers([name for name, _ in rows]), rows)
    ]
    arrays = {k: np.asarray(as_pairs(x), kernel.params[k].dtype) for k, x in constants.items()}
    return Signature(name, kernel, parameters, arrays), fixed


def _labelled(names: Sequence[str], forms: Sequence[Form]) -> Iterator[str]:
    """How Python spells each leaf."""
    for name, form in zip(names, forms):
        yield from (path for path, part in parts_of(form, name) if isinstance(part, Leaf))


def _kernel(specialisation: Specialisation, target: Target) -> Kernel:
    function, in_place = prepared(
        replace(specialisation, function=_with_reruns_inline(specialisation.function))
    )
    kernel = lower(function, target, in_place)
    for stmt in (*kernel.callbacks, *filter(_calls_a_library, function.walk() if kernel.imports else ())):
        what = getattr(stmt.op, "name", "") or str(stmt.op)
        needs = "Python" if isinstance(stmt.op, Callback) else "the native code of NumPy or SciPy"
        hint = "compute it outside and pass it in, or write it with loops and arithmetic"
        raise TransformError(
            ErrorCode.UNSUPPORTED_OP, f"{what} cannot be exported: it needs {needs}", stmt.at, hint
        )
    return kernel


def _calls_a_library(stmt: Stmt) -> bool:
    return isinstance(stmt.op, Foreign | CoreOp) and not isinstance(
        stmt.op, ArgSort | Known | TriangularSolve
    )


def _with_reruns_inline(function: Block) -> Block:
    """There will be no compiler when one is first needed."""
    b = Builder()
    for stmt in function.stmts:
        if isinstance(op := stmt.op, Rerun):
            (failed, *rest), b.at = stmt.operands, stmt.at
            again = b.block((), lambda: b.inline(_with_reruns_inline(op.body()), rest[op.count :]))  # noqa: B023
            stmt = replace(
                stmt, op=If(), operands=(failed,), regions=(again, Block((), (), tuple(rest[: op.count])))
            )
        b.stmts.append(stmt)
    return replace(function, stmts=tuple(b.stmts))
