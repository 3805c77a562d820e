"""What ONNX's schemas say of a node: whether it is valid, and which function defines it."""

from collections.abc import Mapping, Sequence
from functools import cache

import onnx
from onnx import helper
from onnx.defs import OpSchema

from terrace.frontends.onnx.containers import Maybe, TensorSequence, Value
from terrace.frontends.onnx.protos import element_type_of
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.tensor import Tensor

Attributes = Mapping[str, onnx.AttributeProto]


@cache
def find_schema(op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, max(opset, 0))
    except onnx.defs.SchemaError:
        return None


def attribute_types(schema: OpSchema) -> dict[str, str]:
    return {name: attribute.type.name for name, attribute in schema.attributes.items()}  # type: ignore[attr-defined]


def check_attribute_types(declared: Mapping[str, str], attributes: Attributes) -> None:
    kinds = onnx.AttributeProto.AttributeType
    for name in attributes.keys() & declared.keys():
        found, wanted = kinds.Name(attributes[name].type), declared[name]
        expect(found == wanted, f"the attribute {name!r} must be of type {wanted}, not {found}")


def check_input_types(schema: OpSchema, inputs: Sequence[Value | None]) -> None:
    for position, value in enumerate(inputs):
        if isinstance(value, Tensor) and schema.inputs:
            formal = schema.inputs[min(position, len(schema.inputs) - 1)]
            code = element_type_of(value.dtype)
            spelled = f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"
            expect(spelled in formal.types, f"the input {formal.name!r} cannot be a {spelled}")


def has_definition(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def defaults(schema: OpSchema) -> dict[str, onnx.AttributeProto]:
    values = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: value for name, value in values.items() if value.type}


def definition(
    schema: OpSchema,
    opset: int,
    inputs: Sequence[Value | None],
    outputs: Sequence[str],
    attributes: Attributes,
) -> onnx.FunctionProto:
    """The body for these operands. ONNX builds it in C++, which trusts the node to be valid."""
    _check_node(schema, inputs, outputs, attributes)
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = [*fixed, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    # A body may be written in a later opset than its op's.
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        return onnx.FunctionProto.FromString(body)
    node = helper.make_node(
        schema.name,
        ["" if value is None else f"input{i}" for i, value in enumerate(inputs)],
        [f"output{i}" if name else "" for i, name in enumerate(outputs)],
    )
    for name, attribute in attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    types = [_type_of(value).SerializeToString() for value in inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), types
        )
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise IllFormed(str(error)) from None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise NotSupported("ONNX gives no definition of it for these attributes and operands")
    return function


def _check_node(
    schema: OpSchema, inputs: Sequence[Value | None], outputs: Sequence[str], attributes: Attributes
) -> None:
    for name in attributes.keys() - schema.attributes.keys():
        raise NotSupported(f"the attribute {name!r} is not supported")
    for name, attribute in schema.attributes.items():
        expect(name in attributes or not attribute.required, f"the attribute {name!r} is required")
    expect(len(inputs) <= schema.max_input, f"it takes at most {schema.max_input} inputs")
    expect(len(outputs) <= schema.max_output, f"it gives at most {schema.max_output} outputs")
    for position, formal in enumerate(schema.inputs):
        is_given = position < len(inputs) and inputs[position] is not None
        is_required = formal.option == OpSchema.FormalParameterOption.Single
        expect(is_given or not is_required, f"the input {formal.name!r} is required")


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, Maybe):
        return helper.make_optional_type_proto(_type_of(value.content))
    code = element_type_of(value.dtype)
    if isinstance(value, TensorSequence):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(code, shape)
