from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import func, memref

from terrace_dialects import bindings, ops, program
from terrace_passes.analysis import host
from terrace_passes.bufferize.kernels import bufferize_kernels
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass


def reinterpret(buffer: ir.Value, sizes: Sequence[Index], like: ir.Type) -> ir.Value:
    """Every buffer on the host is contiguous, so a reshape moves nothing."""
    result = ir.MemRefType.get(shaped.static_sizes(sizes), like.element_type)
    if buffer.type != result or not result.has_static_shape:
        strides = shaped.row_major_strides(sizes)
        buffer = shaped.strided_op(
            "memref.reinterpret_cast", [buffer], [result], [0], sizes, strides
        ).result
    return buffer if result.shape == like.shape else memref.cast(shaped.buffer_type(like), buffer)


def _write_results_in_place(function: func.FuncOp) -> None:
    """The storage that each result was computed in becomes the caller's buffer."""
    end = bindings.terminator(function.entry_block)
    for position, result in enumerate(list(end.operands)):
        storage = shaped.buffer_behind(result)
        with before(storage.owner):
            sizes = shaped.dynamic_sizes(shaped.shape_of(result))
            buffer = shaped.buffer_type(result.type)
            output = ops.OutputOp.create([buffer], sizes=sizes, position=position).result
            if storage != shaped.storage_of(result):
                output = reinterpret(output, shaped.shape_of(storage), storage.type)
        replace(storage.owner, [output])
    with before(end):
        func.ReturnOp([])
    end.erase()


class _Constants:
    """Small constants are globals of the library itself."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._names: dict[ir.Attribute, str] = {}

    def get(self, value: ir.Attribute) -> ir.Value:
        buffer = shaped.buffer_type(value.type)
        if value not in self._names:
            name = self._names[value] = f"constant.{len(self._names)}"
            with ir.InsertionPoint(self._module.body):
                memref.GlobalOp(
                    name, buffer, sym_visibility="private", initial_value=value, constant=True
                )
        return memref.get_global(buffer, self._names[value])


def _convert(op: ir.OpView, constants: _Constants) -> Sequence[ir.Value] | None:
    """The op's replacement, or None if it only needs its types changed."""
    operands = list(op.operands)
    match bindings.op_name(op):
        case "tensor.empty":
            return ops.AllocOp.create([shaped.buffer_type(op.result.type)], sizes=operands).results
        case "tensor.reshape":
            sizes = [index.of(size) for size in operands[1].owner.operands]
            return [reinterpret(operands[0], sizes, op.result.type)]
        case "tensor.dim":
            return [memref.dim(*operands)]
        case "tensor.extract":
            return [memref.load(operands[0], operands[1:])]
        case "arith.constant" if shaped.is_tensor(op.result):
            return [constants.get(op.attributes["value"])]
        case "terrace.duplicate":
            room = ops.AllocOp.create([shaped.buffer_type(op.result.type)], sizes=[]).result
            ops.CopyOp.create(source=operands[0], destination=room)
            return [room]
        case "terrace.assign":  # It takes effect only once the call has read all that it needs.
            with ir.InsertionPoint.at_block_terminator(op.operation.block):
                ops.CopyOp.create(source=operands[1], destination=operands[0])
            return []
        case "func.call":
            func.CallOp([], op.callee.value, operands)
            return operands[len(operands) - len(op.results) :]
    return None


def _retype(values: Sequence[ir.Value]) -> None:
    for value in filter(shaped.is_tensor, values):
        value.set_type(shaped.buffer_type(value.type))


@module_pass
def convert_to_buffers(module: ir.Module) -> None:
    """Turn tensors into memrefs. Kernels write into their last arguments, and return nothing.

    The host needs no analysis: `isolate-results` has made every update safe to do in place. Each
    of its tensors becomes a `terrace.alloc`, or a `terrace.output` if it is returned.
    """
    bufferize_kernels(module)
    constants, shapes = _Constants(module), []
    for function in host.hosts(module):
        _write_results_in_place(function)
        _retype(function.arguments)
        for op in bindings.walk(function):
            if bindings.op_name(op) == "tensor.from_elements":
                shapes.append(op)
                continue
            with before(op):
                replacement = _convert(op, constants)
            if replacement is not None:
                replace(op, replacement)
                continue
            _retype(op.results)
            for block in bindings.blocks_in(op):
                _retype(block.arguments)
        program.set_function_type(function)
    for op in shapes:
        op.erase()
