"""The calling convention: what lowered code asks of the call's context.

These ops appear from `legalize` onward, and become calls into the C runtime in the `llvm` phase.
"""

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.definition import PURE, Op, expect
from terrace_dialects.ops.guards import check_placeholders


def _check_indices(values: list[ir.Value]) -> None:
    expect(all(isinstance(value.type, ir.IndexType) for value in values), "needs index operands")


def _check_buffer(op: Op, sizes: list[ir.Value]) -> None:
    buffer = op.result.type
    expect(isinstance(buffer, ir.MemRefType), f"must give a memref, not {buffer}")
    _check_indices(sizes)
    expect(len(sizes) == buffer.shape.count(bindings.DYNAMIC), "needs each dynamic size")


class CheckOp(Op, name="check", has_result=False):
    """Record an input error unless `condition` holds. The host returns; a kernel carries on.

    `"terrace.check"(%ok, %i) {message = "index {} is out of range"} : (i1, index) -> ()`
    """

    condition: ir.Value
    values: list[ir.Value]
    message: str

    def check(self) -> None:
        expect(str(self.condition.type) == "i1", "needs an i1 condition")
        _check_indices(self.values)
        check_placeholders(self.message, len(self.values))


class WeightsOp(Op, name="weights", traits=PURE):
    """The read-only block that holds every weight.

    `"terrace.weights"() : () -> memref<4096xi8>`
    """


class PreparedOp(Op, name="prepared"):
    """The block that holds what is computed from weights alone. It lasts as long as the model.

    `"terrace.prepared"() : () -> memref<4096xi8>`
    """


class UnpreparedOp(Op, name="unprepared"):
    """Whether this call must fill the block that `terrace.prepared` has given it.

    `"terrace.unprepared"() : () -> i1`
    """


class ArenaOp(Op, name="arena"):
    """The block that holds this call's intermediate tensors. The context keeps it for reuse.

    `"terrace.arena"(%bytes) : (index) -> memref<?xi8>`
    """

    sizes: list[ir.Value]

    def check(self) -> None:
        _check_buffer(self, self.sizes)


class ScratchOp(Op, name="scratch"):
    """Memory for the next kernel, of which each thread gets this many bytes of its own.

    `"terrace.scratch"(%bytes) : (index) -> memref<?xi8>`
    """

    sizes: list[ir.Value]

    def check(self) -> None:
        _check_buffer(self, self.sizes)


class AllocOp(Op, name="alloc"):
    """A buffer from the context's allocator. If the call fails, the context frees it.

    `"terrace.alloc"(%rows) : (index) -> memref<?x4xf32>`
    """

    sizes: list[ir.Value]

    def check(self) -> None:
        _check_buffer(self, self.sizes)


class FreeOp(Op, name="free", has_result=False):
    """Give back a buffer that came from `terrace.alloc`.

    `"terrace.free"(%buffer) : (memref<?x4xf32>) -> ()`
    """

    buffer: ir.Value


class OutputOp(Op, name="output"):
    """The buffer of the model's output at `position`: the caller's own, or a new one for them.

    `"terrace.output"(%batch) {position = 0} : (index) -> memref<?x1000xf32>`
    """

    sizes: list[ir.Value]
    position: int

    def check(self) -> None:
        _check_buffer(self, self.sizes)


class LaunchOp(Op, name="launch", has_result=False, traits=[ir.NoTerminatorTrait]):
    """Make the call in the body once for each task below `tasks`, on the thread pool.

    `"terrace.launch"(%n) ({ ^bb0(%task: index): func.call @relu(%x, %y, %task) ... })`
    """

    tasks: ir.Value
    body: ir.Region

    @property
    def call(self) -> ir.OpView:
        return bindings.body_of(self).operations[0]

    def check(self) -> None:
        _check_indices([self.tasks])
        blocks = list(self.body.blocks)
        is_one_call = [bindings.op_name(op) for b in blocks for op in b.operations] == ["func.call"]
        passes_task = (
            is_one_call and list(self.call.operands)[-1:] == list(blocks[0].arguments) != []
        )
        expect(passes_task, "must hold one call, whose last operand is the task")


class TransferOp(Op, name="transfer", has_result=False):
    """Copy a whole buffer from a GPU to the host's scratch, and wait for that.

    `"terrace.transfer"(%count, %mirror) : (memref<i64>, memref<i64>) -> ()`
    """

    source: ir.Value
    destination: ir.Value

    def check(self) -> None:
        is_buffer = isinstance(self.source.type, ir.MemRefType)
        expect(is_buffer and self.source.type == self.destination.type, "needs two like memrefs")


class ArchitectureOp(Op, name="architecture", traits=PURE):
    """The number of the GPU architecture whose cubin was loaded, or 0 if the PTX was.

    `"terrace.architecture"() : () -> index`
    """
