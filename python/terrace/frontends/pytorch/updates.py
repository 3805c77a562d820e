"""What a module changes in place: buffers, which become state, and inputs."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from terrace.errors import UnsupportedError
from terrace.frontends.pytorch.complex_values import part_type
from terrace.frontends.pytorch.torch_dialect import location_of
from terrace.loading import arrays
from terrace.loading.complex_ports import as_pairs
from terrace_dialects import states
from terrace_dialects.tensor import Tensor, TensorType

Updates = dict[str, torch.fx.Node]
_CHANGES = OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION


def take_updates(program: ExportedProgram) -> tuple[Updates, Updates]:
    """The new values of buffers, and of inputs by placeholder. They stop being its outputs."""
    specs, (end,) = program.graph_signature.output_specs, program.graph.find_nodes(op="output")
    pairs = list(zip(specs, end.args[0], strict=True))
    if changed := [x.target for x in specs if x.kind not in (OutputKind.USER_OUTPUT, *_CHANGES)]:
        raise UnsupportedError(
            f"the model changes {', '.join(map(repr, changed))} in place, which a compiled model "
            "does only to buffers and inputs; register it as a buffer"
        )
    for place, (spec, node) in enumerate(pairs):
        if spec.kind in _CHANGES and node.op == "placeholder":
            with program.graph.inserting_before(end):
                pairs[place] = (
                    spec,
                    program.graph.call_function(torch.ops.aten.clone.default, (node,)),
                )
            pairs[place][1].meta.update(node.meta)
    buffers, inputs = ({x.target: node for x, node in pairs if x.kind == kind} for kind in _CHANGES)
    if buffers or inputs:
        end.args = (tuple(node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT),)
        specs[:] = [spec for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    return buffers, inputs


def declare_states(program: ExportedProgram, updates: Updates) -> dict[str, Tensor]:
    found, held = {}, {**program.state_dict, **program.constants}
    for name, node in updates.items():
        with location_of(node):
            part_type(held[name].dtype)
            array = arrays.from_torch(as_pairs(held[name]))
            found[name] = states.declare(name, TensorType(array.shape, array.dtype), array)
    return found
