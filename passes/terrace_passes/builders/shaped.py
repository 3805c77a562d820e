"""Tensors and memrefs after `legalize`, whose sizes are integers or `index` values."""

from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.ops import RoutineOp
from terrace_passes.builders import index
from terrace_passes.builders.index import Index


def static_sizes(sizes: Sequence[Index]) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC for size in sizes]


def dynamic_sizes(sizes: Sequence[Index]) -> list[ir.Value]:
    return [index.value(size) for size in sizes if not isinstance(size, int)]


def mixed(static: Sequence[int], dynamic: Sequence[ir.Value]) -> list[Index]:
    """Undo `static_sizes` and `dynamic_sizes`."""
    remaining = iter(dynamic)
    return [index.of(next(remaining)) if size == DYNAMIC else size for size in static]


def tensor_type(sizes: Sequence[Index], element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(static_sizes(sizes), element)


def buffer_type(tensor: ir.Type) -> ir.Type:
    return ir.MemRefType.get(tensor.shape, tensor.element_type)


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def element_bytes(shaped: ir.Type) -> int:
    return shaped.element_type.width // 8


def destination_of(value: ir.Value) -> ir.Value | None:
    """The operand whose storage a result takes over, if its op is in destination-passing style."""
    name, op = bindings.producer_name(value), value.owner
    if name in ("linalg.generic", "linalg.fill", "scf.forall", "func.call"):
        return op.operands[len(op.operands) - len(op.results) + value.result_number]
    if isinstance(op, RoutineOp):
        return op.destination
    return op.operands[1] if name == "tensor.insert_slice" else None


def storage_of(value: ir.Value) -> ir.Value:
    while (destination := destination_of(value)) is not None:
        value = destination
    return value


def buffer_behind(value: ir.Value) -> ir.Value:
    """Like `storage_of`, but through reshapes as well."""
    while bindings.producer_name(value := storage_of(value)) == "tensor.reshape":
        value = value.owner.operands[0]
    return value


def shape_of(value: ir.Value) -> list[Index]:
    """The sizes, as the values that the tensor was made with wherever those can be found."""
    static = value.type.shape
    if DYNAMIC not in static:
        return static
    value = storage_of(value)
    op = value.owner
    match bindings.producer_name(value):
        case "tensor.empty" | "memref.alloc" | "terrace.alloc" | "terrace.output":
            return mixed(static, op.operands)
        case "tensor.reshape":
            return [index.of(size) for size in op.operands[1].owner.operands]
        case "tensor.extract_slice" | "memref.subview" | "memref.view" | "memref.reinterpret_cast":
            return mixed(static, op.sizes)
    name = "tensor.dim" if is_tensor(value) else "memref.dim"
    return [
        index.of(bindings.create(name, [value, index.value(axis)], [ir.IndexType.get()]).result)
        if size == DYNAMIC
        else size
        for axis, size in enumerate(static)
    ]


def empty(sizes: Sequence[Index], element: ir.Type) -> ir.Value:
    return bindings.create(
        "tensor.empty", dynamic_sizes(sizes), [tensor_type(sizes, element)]
    ).result


def reshape(tensor: ir.Value, sizes: Sequence[Index], result: ir.Type | None = None) -> ir.Value:
    """A `result` type may hide sizes that are in fact fixed."""
    listed = tensor_type([len(sizes)], ir.IndexType.get())
    shape = bindings.create("tensor.from_elements", [index.value(n) for n in sizes], [listed])
    result = result or tensor_type(sizes, tensor.type.element_type)
    return bindings.create("tensor.reshape", [tensor, shape.result], [result]).result


def extract(tensor: ir.Value, position: Sequence[Index]) -> ir.Value:
    operands = [tensor, *map(index.value, position)]
    return bindings.create("tensor.extract", operands, [tensor.type.element_type]).result


def insert(element: ir.Value, tensor: ir.Value, position: Sequence[Index]) -> ir.Value:
    operands = [element, tensor, *map(index.value, position)]
    return bindings.create("tensor.insert", operands, [tensor.type]).result


def strided_op(
    name: str,
    operands: Sequence[ir.Value],
    results: Sequence[ir.Type],
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    strides: Sequence[Index] | None = None,
) -> ir.OpView:
    """One of the ops that take lists of offsets, sizes and strides."""
    lists = (offsets, sizes, [1] * len(sizes) if strides is None else strides)
    dynamic = [dynamic_sizes(entries) for entries in lists]
    static = [ir.DenseI64ArrayAttr.get(static_sizes(entries)) for entries in lists]
    return bindings.create(
        name,
        [*operands, *(value for entries in dynamic for value in entries)],
        results,
        static_offsets=static[0],
        static_sizes=static[1],
        static_strides=static[2],
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1] * len(operands) + list(map(len, dynamic))),
    )


def extract_slice(tensor: ir.Value, offsets: Sequence[Index], sizes: Sequence[Index]) -> ir.Value:
    result = tensor_type(sizes, tensor.type.element_type)
    return strided_op("tensor.extract_slice", [tensor], [result], offsets, sizes).result


def insert_slice(part: ir.Value, whole: ir.Value, offsets: Sequence[Index]) -> ir.Value:
    sizes = shape_of(part)
    return strided_op("tensor.insert_slice", [part, whole], [whole.type], offsets, sizes).result


def row_major_strides(sizes: Sequence[Index]) -> list[Index]:
    return [index.product(sizes[axis + 1 :]) for axis in range(len(sizes))]


def view(block: ir.Value, offset: Index, like: ir.Type, sizes: Sequence[ir.Value]) -> ir.Value:
    """A memref of type `like`, starting `offset` bytes into a block."""
    return bindings.create("memref.view", [block, index.value(offset), *sizes], [like]).result
