"""Telling the host function from the kernels that it calls."""

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, ops, program
from terrace_dialects.attributes import Attribute, Flag
from terrace_passes.builders.nest import is_nest

KERNEL = Flag("kernel", ["func.func"])
SCRATCH = Attribute("scratch", int, ["func.func"])
"""On a kernel: the position of the argument of which each thread has its own."""
SYMBOL = Attribute("symbol", str, ["func.func"])
"""On a kernel that is compiled apart, and on its declaration: the name that links the two."""
CONTROL_FLOW = ("scf.if", "scf.while", "terrace.repeat")


def kernels(module: ir.Module) -> list[func.FuncOp]:
    return [function for function in program.functions(module) if KERNEL.is_on(function)]


def nameless_text(kernel: func.FuncOp) -> str:
    """The same for kernels that differ only in their names."""
    text = kernel.operation.get_asm(use_local_scope=True, assume_verified=True)
    return text.replace(f"@{kernel.sym_name.value}(", "(", 1)


def routine_in(block: ir.Block) -> ops.RoutineOp | None:
    return next((op for op in block.operations if isinstance(op, ops.RoutineOp)), None)


def is_sequential(kernel: func.FuncOp) -> bool:
    """Whether a lowering rule wrote its loops, because its steps depend on each other."""
    return not any(map(is_nest, bindings.walk(kernel)))


def written_arguments(kernel: func.FuncOp) -> list[int]:
    """Their positions, in a kernel of nests, or a routine, that is on buffers."""
    positions = set()
    for op in bindings.walk(kernel):
        if is_nest(op) or isinstance(op, ops.RoutineOp):
            buffer = list(op.operands)[-1]
            while bindings.producer_name(buffer) in ("memref.subview", "memref.cast"):
                buffer = buffer.owner.operands[0]
            if bindings.producer_name(buffer) != "memref.alloc":
                positions.add(list(kernel.arguments).index(buffer))
    return sorted(positions)


def hosts(module: ir.Module) -> list[func.FuncOp]:
    return [f for f in program.functions(module) if not KERNEL.is_on(f) and not f.is_external]


def host_blocks(module: ir.Module) -> list[ir.Block]:
    """The blocks of host functions and of their control flow, outer ones first."""
    blocks = [function.entry_block for function in hosts(module)]
    for block in blocks:
        for op in block.operations:
            if bindings.op_name(op) in CONTROL_FLOW:
                blocks.extend(bindings.blocks_in(op))
    return blocks


def calls(module: ir.Module) -> list[func.CallOp]:
    ops = (op for block in host_blocks(module) for op in block.operations)
    return [op for op in ops if isinstance(op, func.CallOp)]
