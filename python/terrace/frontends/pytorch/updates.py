"""What a module changes in place: buffers, which become state, and inputs."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from terrace.errors import UnsupportedError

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
    buffers, inputs = ({x.target: node for x, node in pairs if x.kind == kind} for kind in _CHANGES)
    if buffers or inputs:
        end.args = (tuple(node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT),)
        specs[:] = [spec for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    return buffers, inputs
