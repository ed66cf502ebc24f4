"""The parameters of an exported function, and the names that C allows for them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...base.types import Array, Type
from ...lowering.abi import ALIGNMENT, Kernel, aligned
from ..cpython import c_library

OUT_OF_MEMORY = -1

# Those of C and C++, with the macros of the usual headers.
_TAKEN = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long main
    mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq private protected public
    register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq NULL linux unix
    assert errno EOF INFINITY NAN fpclassify isfinite isgreater isless isnormal isunordered signbit
"""
_TYPE_NAME = r"(u?int(_least|_fast|max|ptr)?\d*|w?char\d*|size|ptrdiff|max_align|nullptr)_t"
_LIMIT_NAME = r"(U?INT\w*|U?L?LONG|SIZE|PTRDIFF|W?CHAR|WINT|SIG_ATOMIC|FLT|DBL)_(MIN|MAX|C|WIDTH)"


def require_identifier(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(
            f"the function is named after the file, and {name!r} is no C identifier: "
            "give a path without a suffix, whose name is a letter and then letters, digits and underscores"
        )
    if (
        name in _TAKEN.split()
        or re.fullmatch(f"{_TYPE_NAME}|{_LIMIT_NAME}", name)
        or hasattr(c_library(), name)
    ):
        raise ValueError(
            f"the function is named after the file, and C or C++ has a use for {name!r}: rename it"
        )


class Parameter(NamedTuple):
    name: str
    label: str  # how Python spells it
    type: Type  # as the user sees it, so perhaps complex
    buffer: int  # its place among the kernel's parameters and results
    is_output: bool
    new_contents: int | None = None  # for an argument that the function writes to, the kernel's result

    @property
    def is_by_value(self) -> bool:
        is_read = not self.is_output and self.new_contents is None
        return is_read and not self.type.shape and not self.type.is_complex

    @property
    def is_handed_over(self) -> bool:
        """Whether the function finds its size, and so allocates it."""
        return not self.type.is_static

    @property
    def nbytes(self) -> int:
        return self.type.size * self.type.dtype.itemsize


@dataclass(frozen=True)
class Signature:
    name: str
    kernel: Kernel
    parameters: Sequence[Parameter]
    fixed: Mapping[int, Array]  # the kernel's parameters that are not passed

    @property
    def copied_back(self) -> list[Parameter]:
        """The arguments whose new contents wait in the scratch memory until nothing can fail."""
        in_place = {len(self.kernel.params) + k for k in self.kernel.in_place}
        return [x for x in self.parameters if x.new_contents is not None and x.new_contents not in in_place]

    @property
    def scratch_bytes(self) -> int:
        """With room to align it."""
        size = self.kernel.shared_bytes + self.kernel.worker_bytes
        size += sum(aligned(x.nbytes) for x in self.copied_back)
        return size and size + ALIGNMENT - 1


def identifiers(labels: Sequence[str]) -> list[str]:
    """A distinct C name for each."""
    names: dict[str, None] = {}
    for label in labels:
        name = base = "_".join(re.findall("[A-Za-z0-9]+", label))
        count = 1
        while name in names:
            name, count = f"{base}_{count + 1}", count + 1
        names[name] = None
    return list(names)
