from torch_mlir import ir

from terrace_passes.cpu import sorts  # noqa: F401  # Importing registers its rule.
from terrace_passes.cpu.sequential import SEQUENTIAL
from terrace_passes.framework import module_pass
from terrace_passes.legalize.conversion import convert


@module_pass
def convert_to_linalg(module: ir.Module) -> None:
    """Lower the `terrace` dialect to loop nests on tensors, and its symbols to `index` values."""
    convert(module, SEQUENTIAL)
