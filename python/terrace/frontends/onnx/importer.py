"""An ONNX model as a module: its inputs, its outputs, and the graph between them."""

import os
from collections import ChainMap, Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from terrace.errors import InputError, InvalidModelError, UnsupportedError
from terrace.frontends.assembly import Refused, Unknown, build_module
from terrace.frontends.onnx import protos
from terrace.frontends.onnx.custom_ops import Decompositions
from terrace.frontends.onnx.external_data import ExternalData
from terrace.frontends.onnx.origins import ConstantsNeeded
from terrace.frontends.onnx.walker import Frame, Walker, check_opset
from terrace.frontends.request import Imported, Request
from terrace.loading.structure import flat_structure
from terrace_dialects import ops
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Port
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType

_UNNAMED = ("", "?", "-1", "None")
"""What exporters write for a size that need not equal any other."""
_ONLY_TENSORS = "it must be a tensor; sequences and optionals are supported only inside a model"


@dataclass(frozen=True)
class OnnxTrace:
    model: onnx.ModelProto
    folder: Path | None
    outputs: list[str]
    values: dict[str, Any]
    """By the names of the main graph."""


def _declared_type(value: onnx.ValueInfoProto, request: Request, taken: set[Any]) -> TensorType:
    """A dimension with neither a size nor a name is a new symbol, named after its input."""
    name, tensor = protos.text(value.name), value.type.tensor_type
    if value.type.WhichOneof("value") is None:
        raise IllFormed("it has no type")
    if not value.type.HasField("tensor_type"):
        raise NotSupported(_ONLY_TENSORS)
    dtype = protos.dtype_of(tensor.elem_type)
    if not tensor.HasField("shape"):
        if name in request.constants:
            return TensorType(np.shape(request.constants[name]), dtype)
        if name not in request.shapes:
            raise InputError(
                f"the model does not say the rank of input {name!r}; give it in `shapes`"
            )
        return TensorType(request.shapes[name], dtype)
    shape: list[dims.Dim] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param not in _UNNAMED:
            shape.append(dims.symbol(protos.text(dim.dim_param)))
        else:
            invented = f"{name}_dim{axis}"
            while dims.symbol(invented) in taken:
                invented += "_"
            taken.add(dims.symbol(invented))
            shape.append(dims.symbol(invented))
    return TensorType(tuple(shape), dtype)


def _declared_inputs(
    graph: onnx.GraphProto, request: Request
) -> tuple[dict[str, TensorType], dict[str, NotSupported]]:
    """The inputs' types, and the refusals of those that have none of ours.

    An input that has an initializer is that constant, unless `constants` gives it another value.
    """
    initialized = {*map(protos.text, protos.initializers(graph))} - request.constants.keys()
    values = [value for value in graph.input if protos.text(value.name) not in initialized]
    names = Counter(protos.text(value.name) for value in values)
    request.check_input_names(names)
    params = (dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim)
    taken = {*request.symbols, *(dims.symbol(protos.text(param)) for param in params)}
    declared, refused = {}, {}
    for value in values:
        name = protos.text(value.name)
        if not name or names[name] > 1:
            raise InvalidModelError(f"each input needs a name of its own, which {name!r} is not")
        try:
            declared[name] = _declared_type(value, request, taken)
        except NotSupported as error:
            refused[name] = error
        except IllFormed as error:
            raise InvalidModelError(f"input {name!r}: {error}") from None
    return declared, refused


def _input_ports(declared: dict[str, TensorType], request: Request) -> list[Port]:
    """What `shapes` makes of a symbol holds for the inputs that it does not mention, too."""
    shapes = {name: request.shape_of(name, t.shape, may_free=True) for name, t in declared.items()}
    renamed = {
        old: new
        for name in request.shapes
        if name in declared
        for old, new in zip(declared[name].shape, shapes[name], strict=True)
        if isinstance(old, dims.Expr)
    }
    for name in declared.keys() - request.shapes.keys():
        shapes[name] = tuple(dims.substitute(dim, renamed) for dim in shapes[name])
    free = (name for name in declared if name not in request.constants)
    return [Port(name, declared[name].with_shape(shapes[name])) for name in free]


def _output_names(graph: onnx.GraphProto, request: Request) -> list[str]:
    """The names as the graph spells them. A model may list one of them twice."""
    if request.outputs is None:
        if not graph.output:
            raise InvalidModelError("the model has no outputs")
        return [value.name for value in graph.output]
    names = [*protos.initializers(graph), *(value.name for value in graph.input)]
    names += [name for node in graph.node for name in node.output if name]
    spellings = {protos.text(name): name for name in names}
    for name in request.outputs:
        if name not in spellings:
            raise InputError(f"outputs names {name!r}, but the model has no such tensor")
    return [spellings[name] for name in request.outputs]


def _structure(ports: list[Port], outputs: list[str]) -> Any:
    """A call gives one result for each listed output, even when two of them are one tensor."""
    positions = {name: i for i, name in enumerate(dict.fromkeys(outputs))}
    if len(positions) == len(outputs):
        return None
    structure = flat_structure([port.name for port in ports], len(outputs))
    return structure | {"result": {"tuple": [{"tensor": positions[name]} for name in outputs]}}


def import_onnx(model: onnx.ModelProto, request: Request) -> Imported:
    graph, opset = model.graph, protos.default_opset(model.opset_import)
    check_opset(opset)
    declared, refused = _declared_inputs(graph, request)
    ports, outputs = _input_ports(declared, request), _output_names(graph, request)
    is_file = isinstance(request.source, str | os.PathLike)
    external = ExternalData(Path(os.fsdecode(request.source))) if is_file else None
    names = [port.name for port in ports]
    walker = Walker(model, names, external, Decompositions(request.decompositions))
    trace = OnnxTrace(model, Path(request.source).parent if is_file else None, outputs, {})

    def body(arguments: list[Tensor]) -> dict[str, Tensor]:
        values: dict[str, Any] = {p.name: x for p, x in zip(ports, arguments, strict=True)}
        for name, error in refused.items():
            walker.refuse("an input", name, error)
            values[name] = Unknown
        for name in filter(declared.__contains__, request.constants):
            values[name] = ops.constant(request.constant_for(name, declared[name]), name=name)
        spelled = ((value.name, protos.text(value.name)) for value in graph.input)
        trace.values.update({own: values[name] for own, name in spelled if name in values})
        found = walker.run_graph(graph, Frame(ChainMap(trace.values), opset), outputs)
        results = dict(zip(map(protos.text, outputs), found, strict=True))
        for name, value in results.items():
            if value is not Unknown and not isinstance(value, Tensor):
                walker.refuse("an output", name, NotSupported(_ONLY_TENSORS))
        walker.refusals.raise_if_any()
        return results

    source_ops = map(protos.op_of, protos.nested_nodes(graph.node))
    try:
        module = build_module(request, ports, body, source_ops, _structure(ports, outputs))
        return Imported(module, trace=trace)
    except Refused as error:
        if walker.wanted_inputs and not walker.is_hopeless:
            needed = ConstantsNeeded(str(error))
            vars(needed).update(vars(error), wanted=list(walker.wanted_inputs))
            raise needed from None
        raise
    except RecursionError:
        raise UnsupportedError("the model's subgraphs and functions nest too deeply") from None
