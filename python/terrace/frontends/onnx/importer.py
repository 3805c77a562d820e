"""An ONNX model as a module: its inputs, its outputs, and the graph between them."""

import itertools
from collections import ChainMap, Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from terrace.errors import InputError, InvalidModelError, UnsupportedError
from terrace.frontends.assembly import Refused, Unknown, build_module
from terrace.frontends.onnx import protos
from terrace.frontends.onnx.containers import Value
from terrace.frontends.onnx.custom_ops import Decompositions
from terrace.frontends.onnx.external_data import ExternalData
from terrace.frontends.onnx.origins import ConstantsNeeded
from terrace.frontends.onnx.ports import Input, Outputs
from terrace.frontends.onnx.walker import Frame, Walker, check_opset
from terrace.frontends.request import Imported, Request
from terrace.loading.structure import Tree, flat_structure
from terrace_dialects import ops
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Signature
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor, TensorType

_UNNAMED = ("", "?", "-1", "None")
"""What exporters write for a size that need not equal any other."""


@dataclass(frozen=True)
class OnnxTrace:
    model: onnx.ModelProto
    external: ExternalData | None
    outputs: list[str]
    values: dict[str, Any]
    """By the names of the main graph."""


def _new_symbol(taken: set[Any], name: str) -> dims.Dim:
    while dims.symbol(name) in taken:
        name += "_"
    taken.add(dims.symbol(name))
    return dims.symbol(name)


def _declared_input(value: onnx.ValueInfoProto, request: Request, taken: set[Any]) -> Input:
    """A dimension with neither a size nor a name is a new symbol, named after its input."""
    name, (kind, is_sequence, is_optional) = protos.text(value.name), protos.content_of(value.type)
    if kind.WhichOneof("value") is None:
        raise IllFormed("it has no type")
    if not kind.HasField("tensor_type"):
        raise NotSupported("it must be a tensor, a sequence of tensors, or an optional of either")
    tensor, dtype = kind.tensor_type, protos.dtype_of(kind.tensor_type.elem_type)
    shape: list[dims.Dim] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param not in _UNNAMED:
            shape.append(dims.symbol(protos.text(dim.dim_param)))
        else:
            shape.append(_new_symbol(taken, f"{name}_dim{axis}"))
    if not tensor.HasField("shape"):
        if name in request.constants and not is_sequence:
            shape = list(np.shape(request.constants[name]))
        elif name in request.shapes:
            shape = list(request.shapes[name])
        elif name not in request.constants:
            what = "the tensors of input" if is_sequence else "input"
            raise InputError(
                f"the model does not say the rank of {what} {name!r}; give it in `shapes`"
            )
    return Input(name, TensorType(tuple(shape), dtype), is_sequence, is_optional)


def _taken_symbols(graph: onnx.GraphProto, request: Request) -> set[Any]:
    tensors = (protos.content_of(value.type)[0].tensor_type for value in graph.input)
    params = (dim.dim_param for tensor in tensors for dim in tensor.shape.dim)
    return {*request.symbols, *(dims.symbol(protos.text(param)) for param in params)}


def _declared_inputs(
    graph: onnx.GraphProto, request: Request, taken: set[Any]
) -> tuple[dict[str, Input], dict[str, NotSupported]]:
    """The inputs, and the refusals of those that have no type of ours.

    An input that has an initializer is that constant, unless `constants` gives it another value.
    """
    initialized = {*map(protos.text, protos.initializers(graph))} - request.constants.keys()
    values = [value for value in graph.input if protos.text(value.name) not in initialized]
    names = Counter(protos.text(value.name) for value in values)
    request.check_input_names(names)
    declared, refused = {}, {}
    for value in values:
        name = protos.text(value.name)
        if not name or names[name] > 1:
            raise InvalidModelError(f"each input needs a name of its own, which {name!r} is not")
        try:
            declared[name] = _declared_input(value, request, taken)
        except NotSupported as error:
            refused[name] = error
        except IllFormed as error:
            raise InvalidModelError(f"input {name!r}: {error}") from None
    return declared, refused


def _free_inputs(declared: dict[str, Input], request: Request) -> list[Input]:
    """What `shapes` makes of a symbol holds for the inputs that it does not mention, too."""
    shapes = {n: request.shape_of(n, x.type.shape, may_free=True) for n, x in declared.items()}
    renamed = {
        old: new
        for name in request.shapes
        if name in declared and not declared[name].is_sequence
        for old, new in zip(declared[name].type.shape, shapes[name], strict=True)
        if isinstance(old, dims.Expr)
    }
    for name in declared.keys() - request.shapes.keys():
        if not declared[name].is_sequence:
            shapes[name] = tuple(dims.substitute(dim, renamed) for dim in shapes[name])
    free = (x for name, x in declared.items() if name not in request.constants)
    return [replace(x, type=x.type.with_shape(shapes[x.name])) for x in free]


def _constant(declared: Input, request: Request) -> Value:
    name = declared.name
    if declared.is_sequence or declared.is_optional:
        return declared.constant(request.constants[name])
    return ops.constant(request.constant_for(name, declared.type), name=name)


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


def _structure(inputs: list[Input], results: list[Tree]) -> Tree:
    """A call gives one result for each listed output, even when two of them are one tensor."""
    positions = itertools.count()
    return {
        "positional": len(inputs),
        "parameters": [[x.name, x.tree(positions)] for x in inputs],
        "result": results[0] if len(results) == 1 else {"tuple": results},
    }


def import_onnx(
    model: onnx.ModelProto, request: Request, external: ExternalData | None = None
) -> Imported:
    graph, opset = model.graph, protos.default_opset(model.opset_import)
    check_opset(opset)
    taken = _taken_symbols(graph, request)
    declared, refused = _declared_inputs(graph, request, taken)
    inputs, outputs = _free_inputs(declared, request), _output_names(graph, request)
    owned = [(x.name, port) for x in inputs for port in x.ports(partial(_new_symbol, taken))]
    ports = [port for _, port in owned]
    for name, count in Counter(port.name for port in ports).items():
        if count > 1:
            raise UnsupportedError(f"the input {name!r} has the name of a part of another")
    decompositions = Decompositions(request.decompositions)
    walker = Walker(model, [name for name, _ in owned], external, decompositions)
    trace = OnnxTrace(model, external, outputs, {})
    results, trees = Outputs(list(map(protos.text, outputs))), dict[str, Tree]()

    def body(arguments: list[Tensor]) -> dict[str, Tensor]:
        remaining = iter(arguments)
        values: dict[str, Any] = {x.name: x.value(remaining) for x in inputs}
        for name, error in refused.items():
            walker.refuse("an input", name, error)
            values[name] = Unknown
        for name in filter(declared.__contains__, request.constants):
            values[name] = _constant(declared[name], request)
        spelled = ((value.name, protos.text(value.name)) for value in graph.input)
        trace.values.update({own: values[name] for own, name in spelled if name in values})
        frame = Frame(ChainMap(trace.values), opset, is_main=True)
        found = walker.run_graph(graph, frame, outputs, request.repeats_layers)
        walker.refusals.raise_if_any()
        for name, value in dict(zip(outputs, found, strict=True)).items():
            trees[name] = results.add(protos.text(name), value)
        return results.tensors

    source_ops = map(protos.op_of, protos.nested_nodes(graph.node))
    try:
        module = build_module(request, ports, body, source_ops)
        structure = _structure(inputs, [trees[name] for name in outputs])
        if structure != flat_structure([port.name for port in ports], len(results.tensors)):
            signature = Signature.of(module)
            assert signature
            Signature(signature.inputs, signature.outputs, structure).attach(module)
        # The source's tensors can be checked one by one only if its own ports are the library's.
        is_plain = all("tensor" in tree for tree in trees.values()) and not any(
            x.is_sequence or x.is_optional for x in declared.values()
        )
        return Imported(module, trace=trace if is_plain else None)
    except Refused as error:
        if walker.wanted_inputs and not walker.is_hopeless:
            needed = ConstantsNeeded(str(error))
            vars(needed).update(vars(error), wanted=list(walker.wanted_inputs))
            raise needed from None
        raise
    except RecursionError:
        raise UnsupportedError("the model's subgraphs and functions nest too deeply") from None
