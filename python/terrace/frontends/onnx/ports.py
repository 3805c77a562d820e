"""Inputs and outputs that are not plain tensors, as the several tensors that a library sees.

`terrace.loading.containers` is the caller's side of this.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from terrace.errors import InputError
from terrace.frontends.onnx.branches import AnyRank
from terrace.frontends.onnx.containers import Maybe, PackedSequence, TensorList, Value
from terrace.loading import arrays
from terrace.loading.manifest import TensorSpec
from terrace.loading.structure import Tree
from terrace_dialects import dtypes, ops
from terrace_dialects.ops.indexing import require_all
from terrace_dialects.program import Port
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, TensorType


@dataclass(frozen=True)
class Input:
    name: str
    type: TensorType
    """That of a sequence is its elements'. A size that is not fixed may differ between them."""
    is_sequence: bool = False
    is_optional: bool = False

    def ports(self, new_symbol: Callable[[str], Dim]) -> list[Port]:
        name, flag = self.name, TensorType((), dtypes.BOOL)
        ports = [Port(f"{name}.present", flag)] if self.is_optional else []
        if not self.is_sequence:
            return [*ports, Port(f"{name}.value" if self.is_optional else name, self.type)]
        values = self.type.with_shape([new_symbol(f"{name}_values")])
        shapes = TensorType((new_symbol(f"{name}_length"), len(self.type.shape)), dtypes.I64)
        return [*ports, Port(f"{name}.values", values), Port(f"{name}.shapes", shapes)]

    def tree(self, positions: Iterator[int]) -> Tree:
        leaves = ({"tensor": position} for position in positions)
        flag = next(leaves) if self.is_optional else None
        content = {"sequence": [next(leaves), next(leaves)]} if self.is_sequence else next(leaves)
        return content if flag is None else {"optional": [flag, content]}

    def value(self, arguments: Iterator[Tensor]) -> Value:
        flag, content = next(arguments) if self.is_optional else None, next(arguments)
        whole = self._sequence(content, next(arguments)) if self.is_sequence else content
        return whole if flag is None else Maybe(flag, whole)

    def _sequence(self, values: Tensor, shapes: Tensor) -> PackedSequence:
        """A caller in C gives the shapes itself, and they decide which memory is read."""
        common = tuple(size if isinstance(size, int) else None for size in self.type.shape)
        fixed = ops.constant([-1 if size is None else size for size in common], dtypes.I64)
        fits = ops.select(fixed < 0, shapes >= 0, ops.equal(shapes, fixed))
        require_all(fits, f"each tensor of the sequence {self.name!r} must be a {self.type}")
        counts = ops.reduce("mul", ops.cast(shapes, dtypes.F64), [1])  # Floats cannot wrap.
        is_whole = ops.equal(ops.reduce("add", counts, [0]), values.size)
        require_all(is_whole, f"the shapes of the sequence {self.name!r} do not fit its values")
        return PackedSequence(values, ops.concat([ops.cast(counts, dtypes.I64), shapes], 1), common)

    def constant(self, given: Any) -> Value:
        """A sequence or an optional that `constants` gives."""
        if given is None and self.is_optional:
            return Maybe(ops.constant(False), None)
        if self.is_sequence and not isinstance(given, list | tuple):
            raise InputError(f"constants[{self.name!r}] must be a list of arrays")
        spec = TensorSpec(self.name, self.type.dtype, ())
        items = [
            ops.constant(np.array(arrays.as_input(item, spec)), name=self.name)
            for item in (given if self.is_sequence else [given])
        ]
        content = TensorList(self.type.dtype, tuple(items)) if self.is_sequence else items[0]
        return Maybe(ops.constant(True), content) if self.is_optional else content


class Outputs:
    def __init__(self, names: Sequence[str]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._taken = set(names)

    def _part(self, name: str, part: str, value: Value) -> Tree:
        name = f"{name}.{part}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return self.add(name, value)

    def add(self, name: str, value: Value | AnyRank) -> Tree:
        if isinstance(value, Tensor):
            self.tensors[name] = value
            return {"tensor": len(self.tensors) - 1}
        if isinstance(value, AnyRank):
            return {"ranked": [self.add(name, value.padded), self._part(name, "rank", value.rank)]}
        if isinstance(value, Maybe):
            flag, content = self._part(name, "present", value.present), value.content
            if isinstance(content, Tensor):
                return {"optional": [flag, self._part(name, "value", content)]}
            inner = {"constant": None} if content is None else self.add(name, content)
            return {"optional": [flag, inner]}
        if isinstance(value, TensorList) and value.items:
            return {"list": [self._part(name, str(i), x) for i, x in enumerate(value.items)]}
        packed = value.packed(())
        shapes = ops.narrow(packed.table, 1, 1, len(packed.common))
        parts = [self._part(name, "values", packed.data), self._part(name, "shapes", shapes)]
        return {"sequence": parts}
