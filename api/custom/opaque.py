"""The run-time call of a function that tracing cannot see into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Leaf
from ..base.types import Array
from ..tracing.core import boundaries
from ..tracing.core.traced import plain
from ..tracing.core.trees import leaf_forms, resized
from ..tracing.functions import Arguments
from ..transformed.signatures import Spelling
from ..tree import aligned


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
        filled = list(self.arguments.leaves)
        for (k, leaf), array in zip(self.varied.items(), arrays):
            filled[k] = plain(array, leaf.kind)
        args, kwargs = self.spelling.restore(*self.arguments.rebuild(filled))
        before = [array.tobytes() for array in arrays]
        with boundaries.untraced():
            returned = self.function(*args, **kwargs)
        if before != [array.tobytes() for array in arrays]:
            message = f"the opaque {self.name} writes to an argument, which is only a copy"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, self.at, "have it change a .copy() instead")
        extents = (n for leaf in self.varied.values() for n in leaf.type.shape)
        sizes = dict(zip(extents, (n for array in arrays for n in array.shape)))
        declared = (n for leaf in leaf_forms(self.result) for n in leaf.type.shape)
        return self.conformed(returned, resized(self.result, (sizes.get(n, n) for n in declared)))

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
