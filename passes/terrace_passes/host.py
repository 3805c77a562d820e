"""Telling the host function from the kernels that it calls."""

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, program

KERNEL = "terrace.kernel"
CONTROL_FLOW = ("scf.if", "scf.while")


def kernels(module: ir.Module) -> list[func.FuncOp]:
    return [function for function in program.functions(module) if KERNEL in function.attributes]


def hosts(module: ir.Module) -> list[func.FuncOp]:
    return [
        f for f in program.functions(module) if KERNEL not in f.attributes and not f.is_external
    ]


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
