"""How ops are declared: a class of annotated fields, which read back as plain Python values.

A field of type `Tensor` or `ir.Value` is an operand, and `ir.Region` is a region. `shape` and
`dtype` are read from the result's type. Anything else is an attribute.

`list[ir.Value]` is the variadic operand, which comes last. IRDL, on which dialects written in
Python rest, makes all its values have one type. So no op here takes a list of tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import ext

from terrace_dialects import bindings, dtypes
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.shapes import dim_text
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor, TensorType

Ints = tuple[int, ...]
Dims = tuple[Dim, ...]
Names = tuple[str, ...]

PURE = [ext.Pure]


class TerraceDialect(ext.Dialect, name="terrace"):  # type: ignore[call-arg]
    pass


@dataclass(frozen=True)
class _Codec:
    constraint: Any
    encode: Callable[[Any], Any] = lambda value: value
    decode: Callable[[Any], Any] = lambda value: value


def _integers(values: list[Any]) -> Ints:
    expect(all(type(value) is int for value in values), f"expected integers, not {values}")
    return tuple(values)


def _dense(attribute: ir.Attribute) -> np.ndarray:
    expect(isinstance(attribute, ir.DenseElementsAttr), "expected dense values")
    array = dtypes.dense_array(attribute)
    array.flags.writeable = False
    return array


def _type_attribute(dtype: DType) -> ir.Attribute:
    return ir.TypeAttr.get(dtypes.to_mlir(dtype))


_CODECS: dict[Any, _Codec] = {
    int: _Codec(ir.IntegerAttr),
    bool: _Codec(ir.IntegerAttr),
    float: _Codec(ir.FloatAttr, lambda number: ir.FloatAttr.get(ir.F64Type.get(), number)),
    str: _Codec(ir.StringAttr),
    Ints: _Codec(ir.ArrayAttr, decode=_integers),
    Names: _Codec(ir.ArrayAttr, decode=tuple),
    DType: _Codec(ir.TypeAttr, _type_attribute, lambda kind: dtypes.from_mlir(kind.value)),
    Dim: _Codec(ir.IntegerAttr | ir.StringAttr, dim_text.encode, dim_text.decode),
    Dims: _Codec(
        ir.ArrayAttr,
        lambda shape: [dim_text.encode(dim) for dim in shape],
        lambda encoded: tuple(map(dim_text.decode, encoded)),
    ),
    np.ndarray: _Codec(Any, dtypes.dense_attribute, _dense),
}

_OPERANDS: dict[Any, Any] = {
    Tensor: ext.Operand[ir.RankedTensorType],
    ir.Value: ext.Operand[Any],
    list[ir.Value]: Sequence[ext.Operand[Any]],
}
_FROM_RESULT = ("shape", "dtype")


@bindings.remembered
def _decoded(kind: Any, attribute: ir.Attribute) -> Any:
    return _CODECS[kind].decode(bindings.from_attribute(attribute))


def _accessor(name: str, kind: Any, position: int) -> property:
    if name in _FROM_RESULT:
        return property(lambda op: getattr(TensorType.from_mlir(op.result.type), name))
    if kind in _CODECS:
        return property(lambda op: _decoded(kind, op.attributes[name]))
    if kind is Tensor:
        return property(lambda op: Tensor(op.operands[position]))
    if kind is ir.Value:
        return property(lambda op: op.operands[position])
    return property(lambda op: list(op.operands)[position:])


_Operation: Any = TerraceDialect.Operation


class Op(_Operation):
    """Base of every op of the dialect."""

    def __init_subclass__(
        cls, name: str | None = None, has_result: bool = True, traits: Sequence[Any] = ()
    ) -> None:
        """Register the class as `terrace.<name>`."""
        cls.FIELDS = fields = dict(cls.__annotations__)
        if name is None:
            return super().__init_subclass__()
        # The bindings turn annotations into the op's IRDL definition, so restate ours as theirs.
        cls.__annotations__ = {
            field: _OPERANDS.get(kind) or (kind if kind is ir.Region else _CODECS[kind].constraint)
            for field, kind in fields.items()
            if field not in _FROM_RESULT
        } | ({"output": ext.Result[Any]} if has_result else {})
        cls.verify_invariants = staticmethod(_verify)
        super().__init_subclass__(name=name, traits=list(traits))
        operands = [field for field, kind in fields.items() if kind in _OPERANDS]
        for field, kind in fields.items():
            if kind is not ir.Region:
                position = operands.index(field) if field in operands else 0
                setattr(cls, field, _accessor(field, kind, position))

    def check(self) -> None:
        """Raise `IllFormed` for whatever the fields' types cannot say."""

    @classmethod
    def create(cls, results: Sequence[ir.Type] = (), **fields: Any) -> Self:
        operands: list[ir.Value] = []
        attributes = {}
        for name, kind in cls.FIELDS.items():
            if kind in _OPERANDS:
                given = fields[name] if isinstance(fields[name], Sequence) else [fields[name]]
                operands += [item.value if isinstance(item, Tensor) else item for item in given]
            elif kind in _CODECS and name not in _FROM_RESULT:
                attributes[name] = bindings.to_attribute(_CODECS[kind].encode(fields[name]))
        regions = cls._ODS_REGIONS[0]
        op = ir.Operation.create(
            cls.OPERATION_NAME, list(results), operands, attributes, None, regions
        )
        return op.opview

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.FIELDS}


def _verify(op: ir.Operation) -> bool:
    try:
        op.opview.check()
    except (IllFormed, NotSupported) as error:
        problem = str(error)
    except (LookupError, TypeError, AttributeError):
        # This runs before IRDL has checked that each field is there, and is of its kind.
        problem = f"needs the fields {', '.join(op.opview.FIELDS)}, each of the right kind"
    else:
        return True
    op.location.emit_error(f"'{op.name}' op {problem}")
    return False


def expect(holds: bool, message: str) -> None:
    if not holds:
        raise IllFormed(message)
