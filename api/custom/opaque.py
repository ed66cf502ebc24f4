"""The run-time call of a function that tracing cannot see into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, ClassVar, Literal

import numpy as np

from ..base.errors import ErrorCode, Location, TransformError
from ..base.forms import Form, Items, Kind, Leaf, Static
from ..base.once import cached_property
from ..base.types import FLOAT64, Array, Type
from ..tracing.core import boundaries
from ..tracing.core.trace import thread
from ..tracing.core.trees import leaf_forms, resized
from ..tracing.functions import Arguments
from ..transformed.signatures import Spelling
from ..tree import aligned

_BYTES = np.ndarray.tobytes
_READERS: Any = {
    Kind.ARRAY: np.asarray,
    Kind.SCALAR: itemgetter(()),
    Kind.PYTHON: np.ndarray.item,
}


def _type_of(x: Any) -> Any:
    return (x.dtype, x.shape) if type(x) in (np.ndarray, np.float64) else type(x) is float and (FLOAT64, ())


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
        before = list(map(_BYTES, arrays))
        template, places = self._template
        values = list(template)
        for (k, read), array in zip(places, arrays):
            values[k] = read(array)
        if self._is_flat and thread.trace is None:
            returned = self.function(*values)
        else:
            args, kwargs = self.spelling.restore(*self.arguments.rebuild(values))
            with boundaries.untraced():
                returned = self.function(*args, **kwargs)
        if before != list(map(_BYTES, arrays)):
            message = f"the opaque {self.name} writes to an argument, which is only a copy"
            raise TransformError(ErrorCode.SIDE_EFFECT, message, self.at, "have it change a .copy() instead")
        parts = returned if type(returned) is tuple and type(self.result) is Items else (returned,)
        if list(map(_type_of, parts)) == self._result_types:
            return parts
        extents = (n for leaf in self.varied.values() for n in leaf.type.shape)
        sizes = dict(zip(extents, (n for array in arrays for n in array.shape)))
        declared = (n for leaf in leaf_forms(self.result) for n in leaf.type.shape)
        return self.conformed(returned, resized(self.result, (sizes.get(n, n) for n in declared)))

    @cached_property
    def _is_flat(self) -> bool:
        """Most calls take and give no trees, and handling those would cost ten times as much."""
        return not self.spelling.keywords and all(type(x) in (Leaf, Static) for x in self.arguments.forms)

    @cached_property
    def _template(self) -> tuple[Sequence[Any], list[tuple[int, Callable[[Array], Any]]]]:
        """The arguments of a flat call, or else their leaves; and where each operand goes, and as what."""
        leaves, owners = self.arguments.leaves, self.arguments.owners
        places = [(owners[k] if self._is_flat else k, _READERS[leaf.kind]) for k, leaf in self.varied.items()]
        return self.arguments.rebuild(leaves)[0] if self._is_flat else leaves, places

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
