"""The GPU's kernels as functions for this processor. `runtime/emulator` is the other side.

They are copies of what NVPTX is given, with a call in place of each `nvvm` op and before each
access to memory.
"""

import itertools
from collections.abc import Sequence
from functools import reduce

from torch_mlir import ir
from torch_mlir.dialects import llvm

from terrace.errors import CompileError
from terrace_dialects import bindings
from terrace_passes.builders import values
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.builders.values import integer
from terrace_passes.gpu.abi import BUFFERS
from terrace_passes.llvm.abi import Symbols, Words, pointer

_MMA_TYPES = ("f16", "bf16", "tf32")
_FRAGMENT_WORDS = 11
_ADDRESS_OPERANDS = {"llvm.load": 0, "llvm.store": 1, "llvm.cmpxchg": 0}
_SPECIAL_REGISTERS = {"nvvm.read.ptx.sreg.tid.x": "thread", "nvvm.read.ptx.sreg.ctaid.x": "block"}


def _number(value: int, bits: int = 32) -> ir.Value:
    return llvm.mlir_constant(ir.IntegerAttr.get(integer(bits), value))


def _bytes_of(kind: ir.Type) -> int:
    if isinstance(kind, llvm.ArrayType):
        return kind.num_elements * _bytes_of(kind.element_type)
    if isinstance(kind, ir.VectorType):
        return kind.shape[0] * _bytes_of(kind.element_type)
    return -(-kind.width // 8)


def _generic(address: ir.Value) -> ir.Value:
    return address if address.type == pointer() else llvm.addrspacecast(pointer(), address)


def _bitcast(value: ir.Value, kind: ir.Type) -> ir.Value:
    return value if value.type == kind else llvm.bitcast(kind, value)


class _Rewriter:
    def __init__(self, symbols: Symbols, kernel: llvm.LLVMFuncOp) -> None:
        self._symbols, self._kernel, self._sites = symbols, kernel, itertools.count(1)
        self._fragments: ir.Value | None = None

    def _call(self, name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value:
        return self._symbols.call(f"terrace_emulator_{name}", result, operands)

    def _site(self) -> ir.Value:
        return _number(next(self._sites))

    def run(self) -> None:
        for op in bindings.walk(self._kernel):
            name = bindings.op_name(op)
            with before(op):
                if name in _ADDRESS_OPERANDS:
                    self._check_access(op, _ADDRESS_OPERANDS[name])
                results = self._emulate(name, op) if name.startswith("nvvm.") else None
            if results is not None:
                replace(op, results)

    def _check_access(self, op: ir.OpView, position: int) -> None:
        is_load = isinstance(op, llvm.LoadOp)
        size = _bytes_of((op.result if is_load else op.operands[1 - position]).type)
        facts = _number(size, 64), _number(bindings.get_attribute(op, "alignment", size), 64)
        address = _generic(op.operands[position])
        op.operands[position] = self._call(
            "access", pointer(), address, *facts, _number(not is_load)
        )

    def _emulate(self, name: str, op: ir.OpView) -> Sequence[ir.Value]:
        if name in _SPECIAL_REGISTERS:
            return [self._call(_SPECIAL_REGISTERS[name], integer(32))]
        if name == "nvvm.barrier":
            self._call("barrier", None, self._site())
            return []
        if name == "nvvm.shfl.sync" and "bfly" in str(op.kind):
            word = _bitcast(op.val, integer(32))
            taken = self._call("shuffle_xor", integer(32), self._site(), word, op.offset)
            return [_bitcast(taken, op.result.type)]
        if name == "nvvm.convert.float.to.tf32":
            return [self._call("to_tf32", integer(32), _bitcast(op.operands[0], integer(32)))]
        if name == "nvvm.mma.sync":
            return [self._mma(op)]
        raise CompileError(f"the emulator does not have {name}")

    def _mma(self, op: ir.OpView) -> ir.Value:
        if self._fragments is None:
            with ir.InsertionPoint.at_block_begin(bindings.body_of(self._kernel)):
                self._fragments = llvm.alloca(pointer(), _number(_FRAGMENT_WORDS), integer(32))
        kind = str(op.multiplicandAPtxType).partition("<")[2].removesuffix(">")
        words = Words(self._fragments, bits=32)
        for position, value in enumerate([*op.operands, _number(_MMA_TYPES.index(kind))]):
            llvm.store(value, words.slot(position))
        self._call("mma", None, self._site(), self._fragments)
        result, first = llvm.mlir_poison(op.result.type), len(op.operandA) + len(op.operandB)
        for i, total in enumerate(op.operandC):
            result = llvm.insertvalue(result, llvm.load(total.type, words.slot(first + i)), [i])
        return result


def _with_parameters(
    symbols: Symbols, kernel: llvm.LLVMFuncOp, suffix: str
) -> tuple[ir.Block, list[ir.Value]]:
    """A function that takes them as `cuLaunchKernel` does: through a list of their addresses."""
    function = symbols.define(f"{kernel.sym_name.value}.{suffix}", None, [pointer()], "internal")
    block = function.body.blocks.append(pointer())
    with ir.InsertionPoint(block):
        addresses = Words(block.arguments[0])
        arguments = enumerate(bindings.body_of(kernel).arguments)
        parameters = [llvm.load(x.type, addresses.read_pointer(i)) for i, x in arguments]
        llvm.ReturnOp()
    return block, parameters


def _describe(symbols: Symbols, kernel: llvm.LLVMFuncOp, shared: dict[str, ir.OpView]) -> None:
    block, parameters = _with_parameters(symbols, kernel, "describe")
    with ir.InsertionPoint.at_block_terminator(block):
        for buffer in bindings.get_attribute(kernel, BUFFERS):
            address, *sizes = parameters[buffer["position"] :][: 1 + buffer["sizes"]]
            size = reduce(_multiply, sizes, _number(buffer["bytes"], 64))
            facts = [address, size, _number(buffer["is_written"])]
            symbols.call("terrace_emulator_allow", None, facts)
        used = (op for op in bindings.walk(kernel) if isinstance(op, llvm.AddressOfOp))
        for name, kind in {op.global_name.value: op.result.type for op in used}.items():
            size = _number(_bytes_of(shared[name].global_type.value), 64)
            address = _generic(llvm.mlir_addressof(kind, name))
            symbols.call("terrace_emulator_share", None, [address, size])


def _multiply(left: ir.Value, right: ir.Value) -> ir.Value:
    return values.apply("llvm.mul", [left, right])


def _make_plain(symbols: Symbols, kernel: llvm.LLVMFuncOp) -> None:
    """Its promises about pointers would not hold for those that the emulator gives back."""
    for name in list(kernel.attributes):
        if name == "arg_attrs" or name.startswith(("gpu.", "nvvm.")):
            del kernel.attributes[name]
    kernel.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    block, parameters = _with_parameters(symbols, kernel, "run")
    with ir.InsertionPoint.at_block_terminator(block):
        llvm.CallOp(
            None, parameters, [], ir.DenseI32ArrayAttr.get([]), callee=kernel.sym_name.value
        )


def _use_libm(op: ir.OpView) -> None:
    """libdevice has PTX inside, and its functions have libm's names after a prefix."""
    key, kind = (
        ("callee", ir.FlatSymbolRefAttr)
        if isinstance(op, llvm.CallOp)
        else ("sym_name", ir.StringAttr)
    )
    op.attributes[key] = kind.get(op.attributes[key].value.removeprefix("__nv_"))


def for_this_processor(kernels: ir.OpView) -> ir.Module:
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        copies = [op.operation.clone().opview for op in bindings.body_of(kernels).operations]
    for op in bindings.walk(module.operation):
        if isinstance(op, llvm.CallOp | llvm.LLVMFuncOp):
            _use_libm(op)
    shared = {op.sym_name.value: op for op in copies if isinstance(op, llvm.GlobalOp)}
    for array in shared.values():  # Its users may be compiled in different object files.
        array.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<weak>")
    symbols = Symbols(module)
    listing = symbols.define("terrace_emulated_kernels", None, [], "external").body.blocks.append()
    for kernel in (op for op in copies if "nvvm.kernel" in op.attributes):
        name = kernel.sym_name.value
        _describe(symbols, kernel, shared)
        _Rewriter(symbols, kernel).run()
        _make_plain(symbols, kernel)
        with ir.InsertionPoint(listing):
            parts = (
                llvm.mlir_addressof(pointer(), f"{name}.{part}") for part in ("describe", "run")
            )
            symbols.call("terrace_emulator_register", None, [symbols.string(name), *parts])
    with ir.InsertionPoint(listing):
        llvm.ReturnOp()
    return module
