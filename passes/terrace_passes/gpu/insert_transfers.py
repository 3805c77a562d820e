from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, locations, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_passes.analysis import host
from terrace_passes.bufferize.scratch import aligned_bytes, scratch_type
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before
from terrace_passes.framework import module_pass


@dataclass(frozen=True)
class HostWork:
    """Work of a GPU model that is done on the host, and how many tensors travel for it."""

    does: str
    source: str
    to_host: int
    to_device: int


_HOST_WORK = Attribute("host_steps", list[HostWork], MODULE)


def host_work(module: ir.Module) -> list[HostWork]:
    return _HOST_WORK.get(module) or []


def _mirrors(buffers: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
    """Room on the host for each of some buffers of the device."""
    sizes = [shaped.dynamic_sizes(_shape(buffer)) for buffer in buffers]
    offsets: list[Index] = [0]
    for buffer, own in zip(buffers, sizes, strict=True):
        offsets.append(offsets[-1] + aligned_bytes(buffer.type, own))
    scratch = ops.ScratchOp.create([scratch_type()], sizes=[index.value(offsets[-1])]).result
    return {
        buffer: shaped.view(scratch, offset, buffer.type, own)
        for buffer, offset, own in zip(buffers, offsets, sizes, strict=False)
    }


def _shape(buffer: ir.Value) -> list[Index]:
    """With a value for each size that the type leaves open, even if that value is a constant."""
    sizes = zip(shaped.shape_of(buffer), buffer.type.shape, strict=True)
    return [index.Sum({index.value(n): 1}) if s == bindings.DYNAMIC else n for n, s in sizes]


def _is_unwritten(buffer: ir.Value, call: ir.OpView) -> bool:
    block = call.operation.block
    if not isinstance(buffer.owner, ops.AllocOp | ops.OutputOp):
        return False
    users = (bindings.ancestor_in(block, user) for user in bindings.users(buffer))
    return buffer.owner.operation.block == block and not any(
        user.operation.is_before_in_block(call) for user in users
    )


def _stage_call(call: func.CallOp, kernel: func.FuncOp) -> HostWork:
    buffers = list(dict.fromkeys(x for x in call.operands if isinstance(x.type, ir.MemRefType)))
    written = [call.operands[position] for position in host.written_arguments(kernel)]
    read = [buffer for buffer in buffers if not _is_unwritten(buffer, call)]
    with before(call):
        mirrors = _mirrors(buffers)
        for buffer in read:
            ops.TransferOp.create(source=buffer, destination=mirrors[buffer], to="host")
    bindings.substitute(call, mirrors)
    with ir.InsertionPoint.after(call), call.location:
        for buffer in written:
            ops.TransferOp.create(source=mirrors[buffer], destination=buffer, to="device")
    name = call.callee.value.rpartition("_")[0]
    return HostWork(name, locations.describe(call.location), len(read), len(written))


@module_pass
def insert_transfers(module: ir.Module) -> None:
    """Copy to the host what it reads of a GPU model's buffers, and copy back what it writes.

    It reads sizes and conditions, and it runs the kernels whose steps depend on each other.
    """
    kernels = {kernel.sym_name.value: kernel for kernel in host.kernels(module)}
    work = []
    for block in host.host_blocks(module):
        fetched: dict[ir.Value, ir.Value] = {}
        for op in list(block.operations):
            if bindings.op_name(op) == "memref.load":
                if (buffer := op.operands[0]) not in fetched:
                    with before(op):
                        fetched = _mirrors([buffer])
                        ops.TransferOp.create(source=buffer, destination=fetched[buffer], to="host")
                    work.append(HostWork("read", locations.describe(op.location), 1, 0))
                op.operands[0] = fetched[buffer]
            elif isinstance(op, func.CallOp) or bindings.op_name(op) in host.CONTROL_FLOW:
                fetched = {}
                if isinstance(op, func.CallOp) and host.is_sequential(kernels[op.callee.value]):
                    work.append(_stage_call(op, kernels[op.callee.value]))
    if work:
        _HOST_WORK.set(module, work)
