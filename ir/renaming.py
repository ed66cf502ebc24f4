"""What the variables of a block are called in a copy of it, also where a type or an op names one."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.types import INDEX, Length, Shape, Type
from .program import Const, Op, Stmt, Value, Var, number_in


class Renaming(dict[Value, Value]):
    """A value that has no entry keeps its name. See Note [Lengths]."""

    def __missing__(self, value: Value) -> Value:
        if not isinstance(value, Const) or Length not in map(type, value.type.shape):
            return value
        return type(value)(self.type(value.type), value.data)

    def all(self, values: Sequence[Value]) -> list[Value]:
        return [*map(self.__getitem__, values)]

    def shape(self, shape: Shape) -> Shape:
        return tuple([self._length(n) if type(n) is Length else n for n in shape])

    def type(self, old: Type) -> Type:
        return old if old.is_static else Type(old.dtype, self.shape(old.shape))

    def op(self, stmt: Stmt) -> Op:
        op = stmt.op
        return op if type(op).resized is Op.resized or stmt.is_static else op.resized(self.shape)

    def bind(self, params: Sequence[Var], arguments: Sequence[Value]) -> None:
        """Arguments take the place of parameters, and their lengths that of the parameters' lengths."""
        for param, argument in zip(params, arguments, strict=True):
            self[param] = argument
            for old, new in () if param.type.is_static else zip(param.type.shape, argument.type.shape):
                if type(old) is Length and type(old.value) is Var:
                    self[old.value] = value_of_extent(new)

    def _length(self, old: Length) -> Length:
        new = self.get(old.value, old.value)
        return Length(number_in(new) if isinstance(new, Const) else new, old.most)


def value_of_extent(extent: int | Length) -> Value:
    """An extent as an integer value."""
    known = extent.value if isinstance(extent, Length) else extent
    return known if isinstance(known, Var) else Const(INDEX, known)
