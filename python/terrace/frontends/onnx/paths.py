"""Passing sequences and optionals through branches and loops, which carry only tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from terrace.frontends.onnx.containers import (
    Common,
    Maybe,
    PackedSequence,
    TensorList,
    Value,
    common_shape,
    zeros,
)
from terrace_dialects import dtypes, ops
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor
from terrace_dialects.workspace import Workspace


class Widened(Exception):
    """A path needs more than was assumed of it, so the branch or the loop must be built again."""


@dataclass(frozen=True)
class _Form:
    """How a value is spread over tensors. None stands for what no path has shown yet."""

    is_optional: bool = False
    is_sequence: bool | None = None
    dtype: DType | None = None
    shape: Common | None = None

    @property
    def is_plain(self) -> bool:
        return self.is_sequence is False and not self.is_optional

    def joined(self, other: "_Form") -> "_Form":
        if self.is_plain and other.is_plain:
            return self  # The dialect joins the types of tensors itself.
        is_optional = self.is_optional or other.is_optional
        if self.is_sequence is None or other.is_sequence is None:
            return replace(other if self.is_sequence is None else self, is_optional=is_optional)
        expect(self.is_sequence == other.is_sequence, "a value is a sequence on only one path")
        if self.shape is None or other.shape is None:
            return replace(self if other.shape is None else other, is_optional=is_optional)
        expect(self.dtype == other.dtype, f"a value holds both {self.dtype} and {other.dtype}")
        return replace(self, is_optional=is_optional, shape=common_shape(self.shape, other.shape))

    def flatten(self, value: Value) -> list[Tensor]:
        maybe = value if isinstance(value, Maybe) else Maybe(ops.constant(True), value)
        flag, content = [maybe.present] if self.is_optional else [], maybe.content
        if self.shape is None or self.dtype is None:
            return flag
        if content is None and not self.is_sequence:
            content = zeros([0 if size is None else size for size in self.shape], self.dtype)
        if isinstance(content, Tensor):
            return [*flag, content]
        if content is None or (isinstance(content, TensorList) and not content.items):
            content = TensorList(self.dtype)
        packed = content.packed(self.shape)
        return [*flag, packed.data, packed.table]

    def unflatten(self, tensors: Iterator[Tensor]) -> Value:
        present = next(tensors) if self.is_optional else None
        content: Tensor | TensorList | PackedSequence
        if self.dtype is None:
            assert present is not None
            return Maybe(present, None)
        if self.shape is None:
            content = TensorList(self.dtype)
        elif self.is_sequence:
            content = PackedSequence(next(tensors), next(tensors), self.shape)
        else:
            content = next(tensors)
        return content if present is None else Maybe(present, content)


class Junction:
    """A place where paths meet, and the forms that hold the values of all those seen so far."""

    def __init__(self) -> None:
        self._forms: list[_Form] | None = None
        self._first_inner = dims.symbol_number(Workspace.current().new_symbol())

    def is_outer(self, size: Dim) -> bool:
        """Whether a size still has a meaning outside the branch or the loop."""
        return all(dims.symbol_number(s) < self._first_inner for s in dims.symbols_in(size))

    def _form_of(self, value: Value | None) -> _Form:
        if value is None:
            return _Form()
        if isinstance(value, Maybe):
            return replace(self._form_of(value.content), is_optional=True)
        shape = value.shape if isinstance(value, Tensor) else value.common
        if shape is not None:
            shape = tuple(n if n is not None and self.is_outer(n) else None for n in shape)
        return _Form(False, not isinstance(value, Tensor), value.dtype, shape)

    def flatten(self, values: Sequence[Value]) -> list[Tensor]:
        forms = [self._form_of(value) for value in values]
        if self._forms is None:
            self._forms = forms
        expect(len(forms) == len(self._forms), "its paths give different numbers of values")
        wider = [old.joined(new) for old, new in zip(self._forms, forms, strict=True)]
        if wider != self._forms:
            self._forms = wider
            raise Widened
        return [x for form, value in zip(wider, values, strict=True) for x in form.flatten(value)]

    def unflatten(self, tensors: Sequence[Tensor]) -> list[Value]:
        assert self._forms is not None
        remaining = iter(tensors)
        return [form.unflatten(remaining) for form in self._forms]


def hide_zeros(source: Tensor) -> Tensor:
    """The same tensor, with new symbols for its sizes of 0.

    A loop's body is first built on the initial types. It may read from something that is empty
    at first, on later trips only, and the builders would reject that.
    """
    shape = list(source.shape)
    for axis in (axis for axis, size in enumerate(source.shape) if size == 0):
        shape[axis] = Workspace.current().new_symbol()
        ops.ReadSizesOp.create(source=ops.constant(0, dtypes.I64), symbols=[shape[axis]])
    return zeros(shape, source.dtype) if 0 in source.shape else source
