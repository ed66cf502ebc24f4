"""The C header of an exported function. Whatever text comes from the user is escaped."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...base.types import DType, Length
from ...ir.ops import Check
from ...ir.program import Stmt
from .signature import OUT_OF_MEMORY, Parameter, Signature

_TEMPLATE = """\
/* {name}: {origin}, exported by gradfuse for {cpu} ({triple}).
 *
 * Link with {name}.o and the math library. Arrays are contiguous, in row-major order, and one that is written
 * overlaps no other. A complex number is two reals, the real part first.
 *
{parameters}
 *
 * It returns 0, or a status that {name}_error describes. The outputs then mean nothing, and no argument has
 * changed. It runs on the calling thread and keeps no state, so threads may call it at once.
{notes} */
#ifndef GRADFUSE_{name}_H
#define GRADFUSE_{name}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define {name}_SCRATCH_BYTES ((size_t){scratch}u)

#ifdef __cplusplus
extern "C" {{
#endif

int {name}(
{declarations}
    void *scratch);

static inline const char *{name}_error(int status) {{
    switch (status) {{
{cases}
    default: return "no such status";
    }}
}}

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(signature: Signature, origin: str, fixed: Sequence[str]) -> str:
    """`origin` names the Python function, and `fixed` the arguments that are part of the code."""
    name, kernel, parameters = signature.name, signature.kernel, signature.parameters
    scratch = f"{name}_SCRATCH_BYTES bytes for this call alone, or NULL to have them allocated"
    rows = [*((x.name, _explained(signature, x)) for x in parameters), ("scratch", scratch)]
    width = max(len(name) for name, _ in rows)
    notes = [f"These are fixed as they were at the export: {', '.join(fixed)}."] * bool(fixed)
    notes += ["Arrays whose size depends on values are allocated with realloc."] * bool(kernel.growing)
    errors = {0: "no error", OUT_OF_MEMORY: "out of memory"} | dict(enumerate(map(_error, kernel.checks), 1))
    return _TEMPLATE.format(
        name=name,
        origin=_in_comment(origin),
        cpu=kernel.target.cpu,
        triple=kernel.target.triple,
        parameters="\n".join(f" *   {name:{width}}  {_in_comment(text)}" for name, text in rows),
        notes="".join(f" * {_in_comment(note)}\n" for note in notes),
        scratch=signature.scratch_bytes,
        declarations="\n".join(f"    {_declared(x)}," for x in parameters),
        cases="\n".join(f"    case {status}: return {_literal(text)};" for status, text in errors.items()),
    )


def _c_type(dtype: DType) -> str:
    return {"d": "double", "f": "float", "?": "bool"}.get(dtype.char.lower()) or f"{dtype.name}_t"


def _declared(x: Parameter) -> str:
    stars = "" if x.is_by_value else "**" if x.is_handed_over else "*"
    is_const = stars and not x.is_output and x.new_contents is None
    return f"{'const ' * bool(is_const)}{_c_type(x.type.dtype)} {stars}{x.name}"


def _explained(signature: Signature, x: Parameter) -> str:
    names = {other.buffer: other.name for other in signature.parameters}
    extents = "".join(f"[*{names[n.value]}]" if isinstance(n, Length) else f"[{n}]" for n in x.type.shape)
    how = "; set to memory that the caller frees" if x.is_handed_over else ""
    how = "; changed in place" if x.new_contents is not None else how
    return f"{x.type.dtype.name}{extents}: {x.label}{how}"


def _error(stmt: Stmt) -> str:
    """A message that would quote run-time values is left out."""
    assert isinstance(stmt.op, Check)
    details = [x.type.dtype.type(0) for x in stmt.operands[1:]]
    error, at = stmt.op.error(*details), getattr(stmt.at, "caller", stmt.at)
    message = "" if details else getattr(error, "message", None) or str(error)
    return f"{type(error).__name__} at {at.brief}{': ' * bool(message)}{message}"


def _in_comment(text: str) -> str:
    """In ASCII on one line, with nothing that starts or ends a comment or makes a trigraph."""
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", text.encode("unicode_escape").decode())


def _literal(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda m: b"\\%03o" % ord(m[0]), data).decode() + '"'
