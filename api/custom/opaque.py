"""The run-time call of a function that tracing cannot see into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Literal

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Items, Leaf
from ..base.once import cached_property
from ..base.types import FLOAT64, Array, Type
from ..tracing.core import boundaries
from ..tracing.core.trace import thread
from ..tracing.core.traced import plain
from ..tracing.core.trees import leaf_forms, resized
from ..tracing.functions import Arguments
from ..transformed.signatures import Spelling
from ..tree import aligned

_BYTES, _TYPE = np.ndarray.tobytes, attrgetter("dtype", "shape")
_OF_NUMPY, _OF_FLOAT = (np.ndarray, np.float64), (FLOAT64, ())


@dataclass(frozen=True, eq=False)
class Opaque:
    """Calls a function from running IR, and holds it to the result it declared."""

    function: Callable[..., Any]
    name: str
    arguments: Arguments
    spelling: Spelling
    varied: dict[int, Leaf]
    result: Form
    at: Location
    casting: ClassVar[Literal["safe", "same_kind"]] = "same_kind"

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        leaves, before = list(self.arguments.leaves), list(map(_BYTES, arrays))
        for (k, leaf), array in zip(self.varied.items(), arrays):
            leaves[k] = plain(array, leaf.kind)
        if self._takes_leaves and thread.trace is None:
            returned = self.function(*leaves)
        else:
            args, kwargs = self.spelling.restore(*self.arguments.rebuild(leaves))
            with boundaries.untraced():
                returned = self.function(*args, **kwargs)
        if before != list(map(_BYTES, arrays)):
            message = f"the opaque {self.name} writes to an argument, which is only a copy"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, self.at, "have it change a .copy() instead")
        parts = returned if type(returned) is tuple and type(self.result) is Items else (returned,)
        types = [_TYPE(x) if type(x) in _OF_NUMPY else type(x) is float and _OF_FLOAT for x in parts]
        if types == self._result_types:
            return parts
        extents = (n for leaf in self.varied.values() for n in leaf.type.shape)
        sizes = dict(zip(extents, (n for array in arrays for n in array.shape)))
        declared = (n for leaf in leaf_forms(self.result) for n in leaf.type.shape)
        return self.conformed(returned, resized(self.result, (sizes.get(n, n) for n in declared)))

    @cached_property
    def _takes_leaves(self) -> bool:
        """Most calls take and give only numbers and arrays. Handling trees would cost ten times as much."""
        return not self.spelling.keywords and all(type(form) is Leaf for form in self.arguments.forms)

    @cached_property
    def _result_types(self) -> list[Type] | None:
        is_tuple = type(self.result) is Items and self.result.cls is tuple and len(self.result.children) > 1
        parts: Any = self.result.children if is_tuple else [self.result]  # type: ignore[union-attr]
        return [leaf.type for leaf in parts] if all(type(part) is Leaf for part in parts) else None

    def conformed(self, returned: Any, form: Form) -> Sequence[Array]:
        try:
            parts = aligned(form, returned)
        except ValueError as error:
            raise self.broken(str(error)) from None
        return [self._checked(part, leaf) for part, leaf in zip(parts, leaf_forms(form))]

    def _checked(self, part: Any, leaf: Leaf) -> Array:
        array = np.asarray(part)
        if array.shape != leaf.type.shape or not np.can_cast(array.dtype, leaf.type.dtype, self.casting):
            raise self.broken(f"{array.dtype} of shape {array.shape} in place of {leaf.type}")
        cast = np.asarray(array, leaf.type.dtype, order="C")
        if not (leaf.type.is_inexact or cast.dtype == array.dtype or np.array_equal(cast, array)):
            raise self.broken(f"an integer that does not fit {leaf.type}")
        return cast

    def broken(self, what: str) -> TransformError:
        message = f"{self.name} did not return what `result_like` declares: {what}"
        return TransformError(ErrorCode.BAD_CUSTOM_RULE, message, self.at, "mend `result_like`")
