"""The buffers that a module changes, which become the compiled model's state."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from terrace.errors import UnsupportedError


def take_updates(program: ExportedProgram) -> dict[str, torch.fx.Node]:
    """Each changed buffer's new value, which stops being one of the program's outputs."""
    specs, (end,) = program.graph_signature.output_specs, program.graph.find_nodes(op="output")
    pairs = list(zip(specs, end.args[0], strict=True))
    known = OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION
    if changed := [spec.target for spec in specs if spec.kind not in known]:
        raise UnsupportedError(
            f"the model changes {', '.join(map(repr, changed))} in place, which a compiled model "
            "does only to buffers; clone an input before changing it, or register a buffer"
        )
    updates = {spec.target: node for spec, node in pairs if spec.kind != OutputKind.USER_OUTPUT}
    if updates:
        end.args = (tuple(node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT),)
        specs[:] = [spec for spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    return updates
