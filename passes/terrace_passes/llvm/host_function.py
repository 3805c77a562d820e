"""The entry point, and its calls into the runtime."""

import json
from collections.abc import Callable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import cf, func, llvm

from terrace_dialects import bindings, limits, locations, ops, program
from terrace_dialects.bindings import DYNAMIC
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.program import Port, Signature
from terrace_passes import focus
from terrace_passes.analysis import host
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.builders.values import integer
from terrace_passes.fuse.count_flops import Term, flop_terms, flops_of
from terrace_passes.llvm import abi
from terrace_passes.llvm.abi import Symbols, Words, pointer, to_word
from terrace_passes.llvm.launch_list import LaunchList, is_pure
from terrace_passes.llvm.task_functions import lower_task_function

ENTRY_SYMBOL = "terrace_main"
_BUFFERS = (
    ops.WeightsOp,
    ops.PreparedOp,
    ops.StatesOp,
    ops.ArenaOp,
    ops.ScratchOp,
    ops.AllocOp,
    ops.OutputOp,
)


def address_of(buffer: ir.Value) -> ir.Value:
    return llvm.inttoptr(pointer(), to_word(buffer))


def packed_words(arguments: Sequence[ir.Value]) -> list[Index | ir.Value]:
    packed: list[Index | ir.Value] = []
    for argument in arguments:
        packed.append(argument)
        if isinstance(argument.type, ir.MemRefType):
            sizes = zip(shaped.shape_of(argument), argument.type.shape, strict=True)
            packed += [size for size, static in sizes if static == DYNAMIC]
    return packed


class Host:
    """Builds the entry point, in which whatever can fail is followed by a branch to the exit."""

    def __init__(
        self,
        symbols: Symbols,
        signature: Signature,
        flops: dict[str, list[Term]],
        block: ir.Block,
        words: Words,
    ) -> None:
        self._flops = flops
        self._symbols, self._signature, self._words = symbols, signature, words
        self._call, self._region = block.arguments[0], block.region
        self.block, self._launches = block, LaunchList(symbols)
        self._exit = self._region.blocks.append()
        with ir.InsertionPoint(self._exit):
            llvm.ReturnOp(arg=self._runtime("status", integer(32)))

    def _runtime(self, name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value:
        return self._symbols.call(self._function_for(name), result, [self._call, *operands])

    def _function_for(self, request: str) -> str:
        return f"terrace_call_{request}"

    def _attempt(self, name: str, *operands: ir.Value) -> None:
        status = self._symbols.call(f"terrace_{name}", integer(32), [self._call, *operands])
        self._continue_if(values.compare("eq", status, values.constant(0, integer(32))))

    def _continue_if(self, succeeded: ir.Value, otherwise: ir.Block | None = None) -> None:
        self.block = self.block.create_after()
        cf.cond_br(succeeded, [], [], self.block, otherwise or self._exit)

    def _site(self) -> ir.Value:
        return self._symbols.string(locations.describe(ir.Location.current))

    def _buffer(self, address: ir.Value, like: ir.Type, sizes: Sequence[Index]) -> ir.Value:
        buffer = abi.as_memref(address, like, sizes)
        self._continue_if(values.compare("ne", to_word(address), to_word(0)))
        return buffer

    def _port(
        self, kind: str, position: int, port: Port, sizes: Sequence[Index], *notes: str
    ) -> ir.Value:
        if len(sizes) > limits.PORT_RANK:
            raise NotSupported(f"{kind} {port.name!r} has more than {limits.PORT_RANK} dimensions")
        texts = [self._symbols.string(text) for text in (repr(port.name), *notes)]
        numbers = map(to_word, (position, abi.DTYPE_CODES[port.type.dtype.name], len(sizes)))
        return self._runtime(kind, pointer(), *numbers, self._words.write(sizes), *texts)

    def input(self, position: int, like: ir.Type) -> ir.Value:
        """The runtime checks the fixed sizes, and writes the others in place of their -1."""
        expected = [-1 if size == DYNAMIC else size for size in like.shape]
        port = self._signature.inputs[position]
        shown = (n if str(n).isprintable() else repr(n) for n in port.display_shape)
        declared = f"({', '.join(map(str, shown))})"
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
                abi.report(self._symbols, self._call, self._words, op, self._site())
                cf.br([], self._exit)
            self._continue_if(op.condition, failure)
        elif isinstance(op, ops.LaunchOp):
            self._launch(op)
        elif isinstance(op, ops.FreeOp):
            self._runtime("free", None, address_of(op.buffer))
        elif isinstance(op, ops.ChangeOp):
            self._runtime("change", None)
        elif isinstance(op, ops.CopyOp):
            size = index.product(op.source.type.shape) * shaped.element_bytes(op.source.type)
            name = self._function_for("copy").removeprefix("terrace_")
            self._attempt(name, *map(address_of, op.operands), to_word(size))
        elif isinstance(op, ops.UnpreparedOp):
            return [values.compare("ne", self._runtime("unprepared", integer(64)), to_word(0))]
        elif isinstance(op, _BUFFERS):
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

    def _about(self, name: str, arguments: Sequence[ir.Value]) -> tuple[str, str, Index]:
        """A launch's site, for errors, and its label and count of operations, for profiles."""
        location = ir.Location.current
        label = json.dumps([name, *locations.source_names(location)])
        return locations.describe(location), label, flops_of(self._flops.get(name, []), arguments)

    def _launch(self, op: ops.LaunchOp) -> None:
        call = op.call
        name, arguments = call.callee.value, list(call.operands)[:-1]
        site, label, flops = self._about(name, arguments)
        self._launches.add(site, label, name, [flops, op.tasks, *packed_words(arguments)])

    def launch_ahead_of(self, op: ir.OpView) -> None:
        """Make the launches that have gathered."""
        if self._launches:
            with ir.InsertionPoint(op):
                address, computed = self._launches.emit()
                self._attempt("call_launch", address, self._words.write(computed))
            self._launches = LaunchList(self._symbols)
            self.block.append(op)


def lower_host(module: ir.Module, new_host: Callable[..., Host] = Host) -> None:
    """Give the host function, and the kernels that its threads run, their C signatures.

    Expects no `affine` ops. The host's control flow becomes branches first, because it returns
    early on an error, which structured control flow cannot say.
    """
    signature, symbols = Signature.of(module), Symbols(module)
    for kernel in focus.each(host.kernels(module)):
        lower_task_function(kernel, symbols)
    for declaration in filter(host.SYMBOL.is_on, program.functions(module)):
        symbols.define_kernel(declaration)
        declaration.erase()
    if not host.hosts(module):
        return
    if signature is None:
        raise IllFormed("the module has no terrace.inputs and terrace.outputs attributes")
    function = program.entry_function(module)
    bindings.run_upstream("convert-scf-to-cf", function)
    entry = symbols.define(ENTRY_SYMBOL, integer(32), [pointer()], "external")
    # This function is as long as the model, and only passes arguments. LLVM's optimizers would
    # take more than linear time over it, and gain nothing.
    entry.attributes["no_inline"] = entry.attributes["optimize_none"] = ir.UnitAttr.get()
    first = entry.body.blocks.append(pointer())

    def move_body(words: Words) -> None:
        lowering = new_host(symbols, signature, flop_terms(module), first, words)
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
                if is_pure(op):
                    continue
                if not isinstance(op, ops.LaunchOp):
                    lowering.launch_ahead_of(op)
                with before(op):
                    results = lowering.lower(op)
                if results is not None:
                    replace(op, results)

    abi.with_stack_words(first, move_body)
    function.erase()
    bindings.run_upstream("trivial-dce", entry)
