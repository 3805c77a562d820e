import math
from dataclasses import dataclass

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.workspace import Workspace
from terrace_passes.analysis import host
from terrace_passes.bufferize.plan_arena import ALIGNMENT
from terrace_passes.builders import shaped
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass


@dataclass(frozen=True)
class Placement:
    key: str
    offset: int
    size: int


_LAYOUT = Attribute("weight_layout", list[Placement], MODULE)


def weight_layout(module: ir.Module) -> list[Placement]:
    """Where code generation must write each weight."""
    return _LAYOUT.get(module) or []


@module_pass
def place_weights(module: ir.Module) -> None:
    """Give each weight an aligned place in one read-only block, in the order of first use.

    Weights with the same bits share one, as do those of a layer that is applied several times.
    """
    used = {
        function: [op for op in bindings.walk(function) if isinstance(op, ops.WeightOp)]
        for function in host.hosts(module)
    }
    layout: dict[str, Placement] = {}
    end = 0
    everything = [op for weights in used.values() for op in weights]
    firsts = Workspace.current().weights.first_equals(op.key for op in everything)
    for op in everything:
        bindings.set_attribute(op, "key", firsts.get(op.key, op.key))
        if op.key not in layout:
            size = math.prod(op.result.type.shape) * shaped.element_bytes(op.result.type)
            layout[op.key] = Placement(op.key, end + -end % ALIGNMENT, size)
            end = layout[op.key].offset + size
    if not layout:
        return
    _LAYOUT.set(module, list(layout.values()))
    for function, weights in used.items():
        with ir.InsertionPoint.at_block_begin(function.entry_block):
            block = ops.WeightsOp.create([ir.MemRefType.get([end], ir.IntegerType.get_signless(8))])
        for op in weights:
            with before(op):
                view = shaped.view(block.result, layout[op.key].offset, op.result.type, [])
            replace(op, [view])
