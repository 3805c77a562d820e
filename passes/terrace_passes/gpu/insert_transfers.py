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
    """A place where the host waits for the GPU, in the form that manifests have."""

    does: str
    source: str
    to_host: int
    to_device: int


_HOST_WORK = Attribute("host_steps", list[HostWork], MODULE)


def host_work(module: ir.Module) -> list[HostWork]:
    return _HOST_WORK.get(module) or []


def _mirror(buffer: ir.Value) -> ir.Value:
    """A copy on the host, which lasts until the next."""
    sizes = shaped.dynamic_sizes(_shape(buffer))
    room = index.value(aligned_bytes(buffer.type, sizes))
    scratch = ops.ScratchOp.create([scratch_type()], sizes=[room]).result
    mirror = shaped.view(scratch, 0, buffer.type, sizes)
    ops.TransferOp.create(source=buffer, destination=mirror)
    return mirror


def _shape(buffer: ir.Value) -> list[Index]:
    """With a value for each size that the type leaves open, even if that value is a constant."""
    sizes = zip(shaped.shape_of(buffer), buffer.type.shape, strict=True)
    return [index.Sum({index.value(n): 1}) if s == bindings.DYNAMIC else n for n, s in sizes]


@module_pass
def insert_transfers(module: ir.Module) -> None:
    """Copy to the host the sizes and conditions that it reads from a GPU model's buffers."""
    work = []
    for block in host.host_blocks(module):
        fetched: dict[ir.Value, ir.Value] = {}
        for op in list(block.operations):
            if bindings.op_name(op) == "memref.load":
                if (buffer := op.operands[0]) not in fetched:
                    with before(op):
                        fetched = {buffer: _mirror(buffer)}
                    work.append(HostWork("read", locations.describe(op.location), 1, 0))
                op.operands[0] = fetched[buffer]
            elif isinstance(op, func.CallOp) or bindings.op_name(op) in host.CONTROL_FLOW:
                fetched = {}
    if work:
        _HOST_WORK.set(module, work)
