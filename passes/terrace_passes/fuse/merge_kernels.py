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
        kept[name] = by_text.setdefault(host.nameless_text(kernel), name)
        if kept[name] != name:
            kernel.erase()
    for call in host.calls(module):
        name = call.callee.value
        call.attributes["callee"] = ir.FlatSymbolRefAttr.get(kept.get(name, name))
