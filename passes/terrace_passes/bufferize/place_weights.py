import math
from dataclasses import asdict, dataclass

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_passes.analysis import host
from terrace_passes.bufferize.plan_arena import ALIGNMENT
from terrace_passes.builders import shaped
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass

_ATTRIBUTE = "terrace.weight_layout"


@dataclass(frozen=True)
class Placement:
    key: str
    offset: int
    size: int


def weight_layout(module: ir.Module) -> list[Placement]:
    """Where code generation must write each weight."""
    return [
        Placement(**entry) for entry in bindings.get_attribute(module.operation, _ATTRIBUTE, [])
    ]


@module_pass
def place_weights(module: ir.Module) -> None:
    """Give each weight an aligned place in one read-only block, in the order of first use."""
    used = {
        function: [op for op in bindings.walk(function) if isinstance(op, ops.WeightOp)]
        for function in host.hosts(module)
    }
    layout: dict[str, Placement] = {}
    end = 0
    for op in (op for weights in used.values() for op in weights):
        if op.key not in layout:
            size = math.prod(op.result.type.shape) * shaped.element_bytes(op.result.type)
            layout[op.key] = Placement(op.key, end + -end % ALIGNMENT, size)
            end = layout[op.key].offset + size
    if not layout:
        return
    bindings.set_attribute(module.operation, _ATTRIBUTE, [asdict(p) for p in layout.values()])
    for function, weights in used.items():
        with ir.InsertionPoint.at_block_begin(function.entry_block):
            block = ops.WeightsOp.create([ir.MemRefType.get([end], ir.IntegerType.get_signless(8))])
        for op in weights:
            with before(op):
                view = shaped.view(block.result, layout[op.key].offset, op.result.type, [])
            replace(op, [view])
