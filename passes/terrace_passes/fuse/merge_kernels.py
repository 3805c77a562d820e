from torch_mlir import ir

from terrace_passes.analysis import host
from terrace_passes.framework import module_pass


@module_pass
def merge_kernels(module: ir.Module) -> None:
    """Keep one of each set of identical kernels, and point every call at it.

    Upstream's `duplicate-function-elimination` searches the whole module for each duplicate.
    """
    by_text: dict[str, str] = {}
    kept: dict[str, str] = {}
    for kernel in host.kernels(module):
        name = kernel.sym_name.value
        text = kernel.operation.get_asm(use_local_scope=True, assume_verified=True)
        kept[name] = by_text.setdefault(text.replace(f"@{name}(", "(", 1), name)
        if kept[name] != name:
            kernel.erase()
    for call in host.calls(module):
        name = call.callee.value
        call.attributes["callee"] = ir.FlatSymbolRefAttr.get(kept.get(name, name))
