"""Reading ONNX's messages: files, tensors, types and attributes."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from terrace.errors import InvalidModelError
from terrace_dialects import dtypes
from terrace_dialects.dtypes import DType
from terrace_dialects.errors import IllFormed, NotSupported


def read_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except DecodeError:
        raise InvalidModelError(f"{path} is not an ONNX model, or is truncated") from None
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InvalidModelError(f"cannot read the external data of {path}: {error}") from None
    if not model.HasField("graph"):
        raise InvalidModelError(f"{path} is not an ONNX model: it has no graph")
    return model


def dtype_of(element_type: int) -> DType:
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise IllFormed(f"{element_type} is not one of ONNX's element types") from None
    if element_type == onnx.TensorProto.STRING:
        raise NotSupported("tensors of strings are not supported")
    return dtypes.supported(dtype)


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        raise NotSupported("sparse tensors are not supported")
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise IllFormed(f"the data of {tensor.name!r} is in another file; pass the model's path")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise IllFormed(f"the tensor {tensor.name!r} is damaged: {error}") from None


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    try:
        value = onnx.helper.get_attribute_value(attribute)
    except ValueError as error:
        raise IllFormed(f"cannot read the attribute {attribute.name!r}: {error}") from None
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return array_of(value)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read_by(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the outer names that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read_by(inner)]
        names += [
            name for name in (*read, *(value.name for value in graph.output)) if name not in own
        ]
    return names
