"""Reading ONNX's messages: tensors, types and attributes."""

import math
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from terrace.frontends.onnx.external_data import ExternalData
from terrace_dialects import dtypes, limits
from terrace_dialects.definition import expect
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed, NotSupported

Initializer = onnx.TensorProto | onnx.SparseTensorProto
FunctionKey = tuple[str, str, str]
"""A function's domain, name and overload."""

_SPARSE_ELEMENTS = 2**28
_ML_DTYPES: dict[int, DType] = {
    code: np.dtype(getattr(ml_dtypes, name))
    for code, name in enumerate(
        "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 "
        "float4_e2m1fn float8_e8m0fnu uint2 int2".split(),
        start=onnx.TensorProto.BFLOAT16,
    )
}
"""The types that NumPy lacks, for which onnx before 1.19 gives wider ones, or mere bits."""


def text(name: str | bytes) -> str:
    """A name to show. Protobuf gives bytes for a string that is not valid UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def domain_of(proto: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else text(proto.domain)


def name_of(node: onnx.NodeProto) -> str:
    return text(node.name or next((name for name in node.output if name), node.op_type))


def op_of(node: onnx.NodeProto) -> str:
    return ".".join(filter(None, [domain_of(node), text(node.op_type)]))


def callee(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def default_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return max((entry.version for entry in imports if not domain_of(entry)), default=None)


def dtype_of(element_type: int) -> DType:
    if element_type in _ML_DTYPES:
        return _ML_DTYPES[element_type]
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise IllFormed(f"{element_type} is not one of ONNX's element types") from None
    if element_type == onnx.TensorProto.STRING:
        raise NotSupported("tensors of strings are not supported")
    return dtypes.supported(dtype)


def element_type_of(dtype: DType) -> int:
    own = (code for code, known in _ML_DTYPES.items() if known == dtype)
    return next(own, None) or onnx.helper.np_dtype_to_tensor_dtype(dtype)


def content_of(kind: onnx.TypeProto) -> tuple[onnx.TypeProto, bool, bool]:
    """The type inside any optional and sequence, whether it is in a sequence, and if optional."""
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    return kind, is_sequence, is_optional


def initializers(graph: onnx.GraphProto) -> dict[str, Initializer]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**sparse, **{tensor.name: tensor for tensor in graph.initializer}}


def byte_size(tensor: onnx.TensorProto) -> int:
    return (math.prod(tensor.dims) * dtypes.bits(dtype_of(tensor.data_type)) + 7) // 8


def external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def array_of(tensor: Initializer, external: ExternalData | None = None) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densify(tensor, external)
    dtype, name = dtype_of(tensor.data_type), text(tensor.name)
    expect(all(size >= 0 for size in tensor.dims), f"the tensor {name!r} has a negative size")
    try:
        count, bits = math.prod(tensor.dims), dtypes.bits(dtype)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if external is None:
                raise IllFormed(f"the data of {name!r} is in another file; pass the model's path")
            data = external.read(name, external_entries(tensor), byte_size(tensor))
        elif tensor.data_type not in _ML_DTYPES:
            return numpy_helper.to_array(tensor)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            data = np.array(tensor.int32_data, np.int32).astype(f"u{dtype.itemsize}").view(np.uint8)
        data = bit_fields(data, bits)[:count] if bits < 8 else data
        return data.view(dtype).reshape(tuple(tensor.dims))
    except (ValueError, TypeError) as error:
        raise IllFormed(f"the tensor {name!r} is damaged: {error}") from None


def bit_fields(data: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each field of so many bits. A byte's lowest field comes first."""
    fields = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
    fields &= 2**bits - 1
    return fields.ravel()


def _densify(sparse: onnx.SparseTensorProto, external: ExternalData | None) -> np.ndarray:
    """Indices are either row-major positions, or one row of coordinates for each value."""
    values, indices = array_of(sparse.values, external), array_of(sparse.indices, external)
    limits.check(math.prod(sparse.dims), _SPARSE_ELEMENTS, "a sparse tensor of {} elements")
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        if indices.shape != values.shape or (indices < 0).any():
            raise ValueError("it needs one index, which is not negative, for each value")
        dense.reshape(-1)[indices] = values
    except (ValueError, TypeError, IndexError) as error:
        name = text(sparse.values.name)
        raise IllFormed(f"the sparse tensor {name!r} is damaged: {error}") from None
    return dense


def attribute_value(attribute: onnx.AttributeProto, external: ExternalData | None = None) -> Any:
    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError as error:
        raise IllFormed(f"cannot read the attribute {attribute.name!r}: {error}") from None
    if isinstance(value, Initializer):
        return array_of(value, external)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    found = list(nodes)
    for node in found:
        found += [inner for graph in subgraphs(node) for inner in graph.node]
    return found


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The outer names that the node's subgraphs use."""
    names = []
    for graph in subgraphs(node):
        own = {"", *initializers(graph), *(value.name for value in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
        names += [name for name in (*read, *(v.name for v in graph.output)) if name not in own]
    return list(dict.fromkeys(names))
