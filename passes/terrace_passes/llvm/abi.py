"""Calling the C runtime. `runtime/model/kernel_abi.h` declares the other side of every call."""

from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import func, llvm, memref

from terrace_dialects import bindings, dtypes, ops
from terrace_passes.analysis.host import SYMBOL
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ["bool", *_INTEGERS, "float16", "bfloat16", "float32", "float64"]
_DTYPES += [dtype.name for dtype in dtypes.SMALL]
DTYPE_CODES = {name: code for code, name in enumerate(_DTYPES, start=1)}
_HIDDEN = 1


def pointer() -> ir.Type:
    return llvm.PointerType.get()


def kernel_arguments() -> list[ir.Type]:
    return [pointer(), pointer(), *[integer(64)] * 3]


def _function_type(result: ir.Type | None, arguments: Sequence[ir.Type]) -> ir.Attribute:
    spelled = f"!llvm.func<{result or 'void'} ({', '.join(map(str, arguments))})>"
    return ir.TypeAttr.get(ir.Type.parse(spelled))


def c_string(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"


class Symbols:
    """The module's constants and declarations, each made when it is first needed."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._data: dict[bytes, str] = {}
        self._declared: set[str] = set()
        self._kernels: dict[str, llvm.LLVMFuncOp] = {}
        self._kernel_symbols: dict[str, str] = {}

    def data(self, content: bytes) -> ir.Value:
        """Its address, which is that of a whole word."""
        if content not in self._data:
            name = self._data[content] = f"data.{len(self._data)}"
            with ir.InsertionPoint(self._module.body):
                llvm.GlobalOp(
                    ir.Type.parse(f"!llvm.array<{len(content)} x i8>"),
                    name,
                    ir.Attribute.parse("#llvm.linkage<private>"),
                    constant=True,
                    value=ir.StringAttr.get(content),
                    alignment=8,
                )
        return llvm.mlir_addressof(pointer(), self._data[content])

    def string(self, text: str) -> ir.Value:
        return self.data(c_string(text))

    def define(
        self, name: str, result: ir.Type | None, arguments: Sequence[ir.Type], linkage: str
    ) -> llvm.LLVMFuncOp:
        with ir.InsertionPoint(self._module.body):
            kind = ir.Attribute.parse(f"#llvm.linkage<{linkage}>")
            return llvm.LLVMFuncOp(name, _function_type(result, arguments), linkage=kind)

    def define_kernel(self, kernel: func.FuncOp) -> llvm.LLVMFuncOp:
        """With no body yet. One that is compiled apart is seen only within the model's library."""
        name, linked = kernel.sym_name.value, SYMBOL.get(kernel)
        symbol = self._kernel_symbols[name] = linked or name
        if symbol not in self._kernels:
            linkage = "external" if linked else "internal"
            self._kernels[symbol] = self.define(symbol, None, kernel_arguments(), linkage)
            if linked:
                bindings.set_attribute(self._kernels[symbol], "visibility_", _HIDDEN)
        return self._kernels[symbol]

    def address_of_kernel(self, name: str) -> ir.Value:
        return llvm.mlir_addressof(pointer(), self._kernel_symbols[name])

    def call(
        self, name: str, result: ir.Type | None, operands: Sequence[ir.Value]
    ) -> ir.Value | None:
        if name not in self._declared:
            self._declared.add(name)
            self.define(name, result, [operand.type for operand in operands], "external")
        call = llvm.CallOp(result, operands, [], ir.DenseI32ArrayAttr.get([]), callee=name)
        return call.results[0] if result else None


def to_word(item: Index | ir.Value) -> ir.Value:
    """An index, or the address of a memref or in a pointer, as an `i64`."""
    if isinstance(item, int):
        return values.constant(item, integer(64))
    if not isinstance(item, ir.Value):
        item = index.value(item)
    elif item.type == integer(64):
        return item
    elif item.type == pointer():
        return llvm.ptrtoint(integer(64), item)
    elif isinstance(item.type, ir.MemRefType):
        item = memref.extract_aligned_pointer_as_index(item)
    return values.apply("arith.index_cast", [item], integer(64))


def report(
    symbols: Symbols, call: ir.Value, words: "Words", op: ops.CheckOp, site: ir.Value
) -> None:
    operands = [call, site, symbols.string(op.message), words.write(op.values)]
    symbols.call("terrace_call_reject", None, operands)


def advanced(address: ir.Value, offset: ir.Value) -> ir.Value:
    return bindings.create(
        "llvm.getelementptr",
        [address, offset],
        [address.type],
        rawConstantIndices=ir.DenseI32ArrayAttr.get([-(2**31)]),  # Says that it is an operand.
        elem_type=ir.TypeAttr.get(integer(8)),
    ).result


class Words:
    """An array of `i64`, through which lists of sizes and a kernel's arguments are passed."""

    def __init__(self, address: ir.Value) -> None:
        self.address = address
        self.used = 0

    def slot(self, position: int) -> ir.Value:
        offsets = ir.DenseI32ArrayAttr.get([position])
        element = ir.TypeAttr.get(integer(64))
        return bindings.create(
            "llvm.getelementptr",
            [self.address],
            [pointer()],
            rawConstantIndices=offsets,
            elem_type=element,
        ).result

    def write(self, items: Sequence[Index | ir.Value], start: int = 0) -> ir.Value:
        self.used = max(self.used, start + len(items))
        for position, item in enumerate(items, start):
            llvm.store(to_word(item), self.slot(position))
        return self.address

    def read_pointer(self, position: int) -> ir.Value:
        return llvm.load(pointer(), self.slot(position))

    def read_index(self, position: int) -> Index:
        word = llvm.load(integer(64), self.slot(position))
        return index.of(values.apply("arith.index_cast", [word], ir.IndexType.get()))


def with_stack_words(block: ir.Block, body: Callable[[Words], None]) -> None:
    """Give `body` an array on the stack, which ends up as long as its longest use."""
    with ir.InsertionPoint.at_block_begin(block):
        length = values.constant(1, integer(64))
        words = Words(llvm.alloca(pointer(), length, integer(64)))
    body(words)
    length.owner.attributes["value"] = bindings.to_attribute(max(words.used, 1))


def as_memref(address: ir.Value, like: ir.Type, sizes: Sequence[Index]) -> ir.Value:
    """A contiguous memref at `address`, as the descriptor that upstream's conversion expects."""
    array = f", array<{len(sizes)} x i64>" * 2 if sizes else ""
    descriptor = llvm.mlir_poison(ir.Type.parse(f"!llvm.struct<(ptr, ptr, i64{array})>"))
    fields = [([0], address), ([1], address), ([2], to_word(0))]
    fields += [([3, axis], to_word(size)) for axis, size in enumerate(sizes)]
    fields += [([4, axis], to_word(n)) for axis, n in enumerate(shaped.row_major_strides(sizes))]
    for position, value in fields:
        descriptor = llvm.insertvalue(descriptor, value, position)
    return bindings.create("builtin.unrealized_conversion_cast", [descriptor], [like]).result
