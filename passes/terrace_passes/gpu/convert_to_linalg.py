from torch_mlir import ir

from terrace_passes.framework import module_pass
from terrace_passes.gpu.legalize.routines import ROUTINES
from terrace_passes.gpu.legalize.scales import SCALES
from terrace_passes.legalize.conversion import convert
from terrace_passes.legalize.lowering import Rules


@module_pass
def convert_to_linalg(module: ir.Module) -> None:
    """Lower the `terrace` dialect to loop nests on tensors, and its symbols to `index` values."""
    convert(module, Rules(ROUTINES | SCALES))
