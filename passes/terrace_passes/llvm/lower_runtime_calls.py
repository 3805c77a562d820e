import itertools
from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import cf, func, llvm

from terrace_dialects import bindings, locations, ops, program
from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Port, Signature
from terrace_passes import host
from terrace_passes.bufferize.plan_scratch import SCRATCH
from terrace_passes.emit import control, index, shaped, values
from terrace_passes.emit.index import Index
from terrace_passes.emit.values import integer
from terrace_passes.framework import module_pass
from terrace_passes.llvm import abi
from terrace_passes.llvm.abi import Symbols, Words, pointer, to_word
from terrace_passes.rewriting import before, replace
from terrace_passes.vectorize.separable import is_stack_buffer

ENTRY_SYMBOL = "terrace_main"


def _report(
    symbols: Symbols, call: ir.Value, words: Words, op: ops.CheckOp, site: ir.Value
) -> None:
    symbols.call(
        "terrace_call_reject",
        None,
        [call, site, symbols.string(op.message), words.write(op.values)],
    )


def _lower_kernel(kernel: func.FuncOp, symbols: Symbols) -> None:
    """`(arguments..., task)` becomes `(call, packed arguments, first task, end, thread)`."""
    name, body = kernel.sym_name.value, list(kernel.entry_block.operations)[:-1]
    signature = [pointer(), pointer(), *[integer(64)] * 3]
    block = symbols.define(name, None, signature, "internal").body.blocks.append(*signature)
    call, packed, *bounds, thread = block.arguments
    *arguments, task = kernel.arguments
    checks = [op for op in bindings.walk(kernel) if isinstance(op, ops.CheckOp)]

    def one_task(number: Index, _: control.State) -> control.State:
        task.replace_all_uses_with(index.value(number))
        for op in body:
            if not is_stack_buffer(op):
                control.current_block().append(op)
        return []

    with ir.InsertionPoint(block):
        for op in filter(is_stack_buffer, body):
            block.append(op)
        words, slots = Words(packed), itertools.count()
        for argument in arguments:
            if isinstance(argument.type, ir.MemRefType):
                address = words.read_pointer(next(slots))
                sizes = [
                    words.read_index(next(slots)) if n == DYNAMIC else n
                    for n in argument.type.shape
                ]
                if SCRATCH in kernel.attributes and argument == arguments[-1]:
                    skipped = values.apply("arith.muli", [thread, to_word(sizes[0])])
                    address = abi.advanced(address, skipped)
                argument.replace_all_uses_with(abi.as_memref(address, argument.type, sizes))
            else:
                argument.replace_all_uses_with(index.value(words.read_index(next(slots))))
        first, end = (
            index.of(values.apply("arith.index_cast", [n], ir.IndexType.get())) for n in bounds
        )
        control.for_range(first, end, [], one_task)
        llvm.ReturnOp()
    kernel.erase()

    def lower_checks(words: Words) -> None:
        for op in checks:
            with before(op):
                branch = bindings.create("scf.if", [op.condition], regions=2)
            for region in branch.regions:
                with ir.InsertionPoint(region.blocks.append()):
                    end = bindings.create("scf.yield")
            with before(end):
                _report(symbols, call, words, op, llvm.mlir_zero(pointer()))
            op.erase()

    if checks:
        abi.with_stack_words(block, lower_checks)


class _Host:
    """Builds the entry point, in which whatever can fail is followed by a branch to the exit."""

    def __init__(
        self, symbols: Symbols, signature: Signature, block: ir.Block, words: Words
    ) -> None:
        self._symbols, self._signature, self._words = symbols, signature, words
        self._call, self._region = block.arguments[0], block.region
        self.block = block
        self._exit = self._region.blocks.append()
        with ir.InsertionPoint(self._exit):
            llvm.ReturnOp(arg=self._runtime("status", integer(32)))

    def _runtime(self, name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value:
        return self._symbols.call(f"terrace_call_{name}", result, [self._call, *operands])

    def _continue_if(self, succeeded: ir.Value, otherwise: ir.Block | None = None) -> None:
        self.block = self.block.create_after()
        cf.cond_br(succeeded, [], [], self.block, otherwise or self._exit)

    def _site(self) -> ir.Value:
        return self._symbols.string(locations.describe(ir.Location.current))

    def _buffer(self, address: ir.Value, like: ir.Type, sizes: Sequence[Index]) -> ir.Value:
        buffer = abi.as_memref(address, like, sizes)
        self._continue_if(values.compare("ne", llvm.ptrtoint(integer(64), address), to_word(0)))
        return buffer

    def _port(
        self, kind: str, position: int, port: Port, sizes: Sequence[Index], *notes: str
    ) -> ir.Value:
        if len(sizes) > abi.MAX_RANK:
            raise NotSupported(f"{kind} {port.name!r} has more than {abi.MAX_RANK} dimensions")
        texts = [self._symbols.string(text) for text in (repr(port.name), *notes)]
        numbers = map(to_word, (position, abi.DTYPE_CODES[port.type.dtype.name], len(sizes)))
        return self._runtime(kind, pointer(), *numbers, self._words.write(sizes), *texts)

    def input(self, position: int, like: ir.Type) -> ir.Value:
        """The runtime checks the fixed sizes, and writes the others in place of their -1."""
        expected = [-1 if size == DYNAMIC else size for size in like.shape]
        port = self._signature.inputs[position]
        declared = f"({', '.join(map(str, port.display_shape))})"
        address = self._port("input", position, port, expected, declared)
        sizes = [self._words.read_index(i) if size < 0 else size for i, size in enumerate(expected)]
        return self._buffer(address, like, sizes)

    def lower(self, op: ir.OpView) -> Sequence[ir.Value] | None:
        """The results of an op of the calling convention, or None for any other op."""
        if isinstance(op, func.ReturnOp):
            cf.br([], self._exit)
        elif isinstance(op, ops.CheckOp):
            failure = self._region.blocks.append()
            with ir.InsertionPoint(failure):
                _report(self._symbols, self._call, self._words, op, self._site())
                cf.br([], self._exit)
            self._continue_if(op.condition, failure)
        elif isinstance(op, ops.LaunchOp):
            self._launch(op)
        elif isinstance(op, ops.FreeOp):
            self._runtime("free", None, llvm.inttoptr(pointer(), to_word(op.buffer)))
        elif isinstance(
            op, ops.WeightsOp | ops.ArenaOp | ops.ScratchOp | ops.AllocOp | ops.OutputOp
        ):
            sizes = shaped.mixed(op.result.type.shape, op.operands)
            return [self._buffer(self._acquire(op, sizes), op.result.type, sizes)]
        else:
            return None
        return []

    def _acquire(self, op: ir.OpView, sizes: Sequence[Index]) -> ir.Value:
        if isinstance(op, ops.OutputOp):
            return self._port("output", op.position, self._signature.outputs[op.position], sizes)
        if isinstance(op, ops.AllocOp):
            numbers = map(to_word, (shaped.element_bytes(op.result.type), len(sizes)))
            return self._runtime("allocate", pointer(), *numbers, self._words.write(sizes))
        block = bindings.op_name(op).removeprefix("terrace.")
        return self._runtime(block, pointer(), to_word(sizes[0]))

    def _launch(self, op: ops.LaunchOp) -> None:
        packed: list[Index | ir.Value] = []
        for argument in list(op.call.operands)[:-1]:
            packed.append(argument)
            if isinstance(argument.type, ir.MemRefType):
                sizes = zip(shaped.shape_of(argument), argument.type.shape, strict=True)
                packed += [size for size, static in sizes if static == DYNAMIC]
        kernel = llvm.mlir_addressof(pointer(), op.call.callee.value)
        name = self._symbols.string(op.call.callee.value)
        operands = self._site(), name, kernel, self._words.write(packed), to_word(op.tasks)
        status = self._runtime("launch", integer(32), *operands)
        self._continue_if(values.compare("eq", status, values.constant(0, integer(32))))


def _lower_host(function: func.FuncOp, signature: Signature, symbols: Symbols) -> None:
    entry = symbols.define(ENTRY_SYMBOL, integer(32), [pointer()], "external")
    # This function is as long as the model, and only passes arguments. LLVM's optimizers would
    # take more than linear time over it, and gain nothing.
    entry.attributes["no_inline"] = entry.attributes["optimize_none"] = ir.UnitAttr.get()
    first = entry.body.blocks.append(pointer())

    def move_body(words: Words) -> None:
        lowering = _Host(symbols, signature, first, words)
        for position, argument in enumerate(function.arguments):
            with ir.InsertionPoint(lowering.block):
                argument.replace_all_uses_with(lowering.input(position, argument.type))
        for number, block in enumerate(list(function.body.blocks)):
            body = list(block.operations)
            if number:
                block.append_to(entry.body)
                lowering.block = block
            for op in body:
                lowering.block.append(op)
                with before(op):
                    results = lowering.lower(op)
                if results is not None:
                    replace(op, results)

    abi.with_stack_words(first, move_body)
    function.erase()


@module_pass
def lower_runtime_calls(module: ir.Module) -> None:
    """Give the host and the kernels their C signatures, and call the runtime for their ops.

    Expects no `affine` ops. The host's control flow becomes branches first, because it returns
    early on an error, which structured control flow cannot say.
    """
    signature, symbols = Signature.of(module), Symbols(module)
    if signature is None:
        raise IllFormed("the module has no terrace.inputs and terrace.outputs attributes")
    function = program.entry_function(module)
    bindings.run_upstream("convert-scf-to-cf", function)
    for kernel in host.kernels(module):
        _lower_kernel(kernel, symbols)
    _lower_host(function, signature, symbols)
