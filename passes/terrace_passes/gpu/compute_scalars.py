from collections import ChainMap
from collections.abc import Sequence

from torch_mlir import ir

from terrace_dialects import bindings, dtypes, ops
from terrace_passes.analysis import host
from terrace_passes.builders import shaped, values
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import LABEL, Nest, NestBuilder, is_nest
from terrace_passes.builders.replay import Replayer
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass

Known = ChainMap[ir.Value, ir.Value]
"""The host's own value, for each tensor of one integer that it has."""


class _Host(Replayer):
    def __init__(self, known: Known) -> None:
        super().__init__()
        self._known = known

    def load(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        return self._known[source]


def _is_one_integer(value: ir.Value) -> bool:
    is_one = shaped.is_tensor(value) and set(value.type.shape) <= {1}
    return is_one and isinstance(value.type.element_type, ir.IntegerType)


def _inputs(op: ir.OpView) -> list[ir.Value] | None:
    """If the host can compute it from those."""
    name = bindings.op_name(op)
    if len(op.results) != 1 or not _is_one_integer(op.result):
        return None
    if name in ("arith.constant", "tensor.reshape"):
        return list(op.operands)[:1]
    if not is_nest(op) or (nest := Nest(op)).is_reduction or nest.loads:
        return None
    can_fail = any(isinstance(x, ops.CheckOp) for x in nest.body_ops)
    return None if can_fail or not all(map(_is_one_integer, nest.inputs)) else nest.inputs


def _compute(op: ir.OpView, known: Known) -> ir.Value:
    if is_nest(op):
        return _Host(known).elements(Nest(op), [0] * op.result.type.rank)()
    if op.operands:
        return known[op.operands[0]]
    number = dtypes.dense_array(op.attributes["value"]).item()
    return values.constant(number, op.result.type.element_type)


def _counters(loop: ir.OpView) -> tuple[list[int], list[ir.Value]] | None:
    """What its condition comes from: values that it carries, by position, and tensors outside."""
    body = bindings.body_of(loop, 1)
    flag, *following = bindings.terminator(body).operands
    positions, outside, seen, pending = list[int](), list[ir.Value](), set[ir.Value](), [flag]
    for value in pending:
        op = bindings.producer(value)
        if value in seen:
            continue
        seen.add(value)
        if (op.operation.block if op else value.owner) != body:
            outside += filter(shaped.is_tensor, [value])
        elif op is None:
            positions.append(value.arg_number)
            pending.append(following[value.arg_number])
        elif (inputs := _inputs(op) if shaped.is_tensor(value) else op.operands) is not None:
            pending += inputs
        else:
            return None
    is_whole = all(_is_one_integer(x) for x in seen if shaped.is_tensor(x))
    return (positions, outside) if is_whole else None


def _as_index(number: ir.Value) -> ir.Value:
    return values.apply("arith.index_cast", [number], ir.IndexType.get())


def _retype(value: ir.Value, known: Known) -> None:
    """Make an index of a loop's argument or result. Kernels get it as one of their own."""
    kind = value.type
    destination, builder = shaped.empty(kind.shape, kind.element_type), NestBuilder(kind.shape)
    uses = [(use.owner, use.operand_number) for use in value.uses]
    value.set_type(ir.IndexType.get())
    with ir.InsertionPoint(builder.block):
        element = values.apply("arith.index_cast", [value], kind.element_type)
    tensor = builder.finish(destination, lambda _: element)
    LABEL.set(tensor.owner, "counter")
    known[tensor] = values.apply("arith.index_cast", [value], kind.element_type)
    for user, position in uses:
        user.operands[position] = tensor


def _visit_loop(loop: ir.OpView, known: Known) -> None:
    test, body = bindings.blocks_in(loop)
    positions, outside = _counters(loop) or ([], [])
    with before(loop):
        for tensor in [*outside, *(loop.operands[i + 1] for i in positions)]:
            if tensor not in known:
                known[tensor] = shaped.extract(tensor, [0] * tensor.type.rank)
        for i in positions:
            loop.operands[i + 1] = _as_index(known[loop.operands[i + 1]])
    inner, end = known.new_child(), bindings.terminator(body)
    for i in positions:
        test.arguments[i + 1].set_type(ir.IndexType.get())
        with ir.InsertionPoint.at_block_begin(body), loop.location:
            _retype(body.arguments[i], inner)
        with ir.InsertionPoint.after(loop), loop.location:
            _retype(loop.results[i], known)
    _visit(body, inner)
    with before(end):
        for i in positions:
            end.operands[i + 1] = _as_index(inner[end.operands[i + 1]])


def _visit(block: ir.Block, known: Known) -> None:
    for op in list(block.operations):
        name, inputs = bindings.op_name(op), _inputs(op)
        if name == "scf.while":
            _visit_loop(op, known)
        elif name == "scf.if":
            for branch in bindings.blocks_in(op):
                _visit(branch, known.new_child())
        elif name == "tensor.extract" and op.operands[0] in known:
            replace(op, [known[op.operands[0]]])
        elif inputs is not None and op.result not in known and all(x in known for x in inputs):
            with before(op):
                known[op.result] = _compute(op, known)


@module_pass
def compute_scalars(module: ir.Module) -> None:
    """Let the host work out the counters and conditions that need no data from the GPU.

    Then a loop of known length never waits. One whose length is an input reads that once.
    """
    for function in host.hosts(module):
        _visit(function.entry_block, ChainMap())
