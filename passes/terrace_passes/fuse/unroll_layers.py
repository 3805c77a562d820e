from torch_mlir import ir

from terrace_passes.builders import layers
from terrace_passes.framework import module_pass


@module_pass
def unroll_layers(module: ir.Module) -> None:
    """Replace each `terrace.repeat` by a copy of its body for each layer, with its own weights.

    Each copy gets the source names of its layer, for profiles and for errors.
    """
    layers.unroll(module)
