from functools import partial

from torch_mlir import ir

from terrace_dialects import ops
from terrace_dialects.dtypes import F32
from terrace_dialects.shapes import dims
from terrace_dialects.tensor import Tensor
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.cpu.products import LEAST_COLUMNS, Product, dot_product_for, groups_of
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.decisions import Decider
from terrace_passes.framework import module_pass


def _panel_width(op: Product, target: CpuTarget, is_a_dot_product: bool) -> int:
    """How many result columns a register tile should hold."""
    columns, groups, widest = op.shape[-1], groups_of(op), target.panel_width(op.dtype)
    if isinstance(columns, dims.Expr):
        return widest
    if groups == 1:
        least = LEAST_COLUMNS if is_a_dot_product else 1
        return min(widest, max(1 << max(columns - 1, 0).bit_length(), least))
    # A panel cannot span two groups. LLVM keeps an odd width in registers only if one holds it.
    lanes = 0 if is_a_dot_product else target.instruction_for(op.dtype).shape[1]
    widths = [n for n in range(1, widest + 1) if n <= lanes or n.bit_count() == 1]
    return max(n for n in widths if columns // groups % n == 0)


def _tuned_width(op: Product, usual: int, target: CpuTarget, decide: Decider) -> int:
    """A register tile of floats may also have twice the columns, or half, and rows to match."""
    columns, right = op.shape[-1], Tensor(op.operands[1])
    is_usual = usual == target.panel_width(F32) and right.dtype == op.dtype == F32
    if op.packed or not is_usual or groups_of(op) > 1 or not isinstance(columns, int):
        return usual
    others = [width for width in (2 * usual, usual // 2) if columns % width == 0]
    question = f"The panels of {right.type} for {op.tensor.type}"
    return decide(question, [usual, *others], op.location)


def _extended(tensor: Tensor, axis: int, size: dims.Dim) -> Tensor:
    """With zeros. An image gets them in the same step as its padding, whose fill will do too."""
    axis, none, op = tensor.axis(axis), (0,) * tensor.rank, tensor.producer
    amount = size - tensor.shape[axis]
    if (
        amount != 0
        and axis == tensor.rank - 1
        and isinstance(op, ops.PadOp)
        and op.fill.dtype.kind in "iu"
    ):
        return op.rebuild(high=ops.replaced(op.high, axis, op.high[axis] + amount))
    return ops.pad(tensor, none, ops.replaced(none, axis, amount))


def _pack(op: Product, target: CpuTarget, decide: Decider) -> Tensor | None:
    """conv(x, w) -> conv(x, pack(w)), and likewise for a matmul's right operand"""
    (left, right), instruction = map(Tensor, op.operands), dot_product_for(op, target)
    terms = instruction.terms if instruction and instruction.factors == left.dtype else 1
    width = _tuned_width(op, _panel_width(op, target, terms > 1), target, decide)
    if op.packed or width == 1:  # A depthwise convolution already reads its weights in order.
        return None
    axis = 0 if isinstance(op, ops.ConvOp) else right.rank - 2
    if terms == 1:
        right = ops.PackOp.build(source=right, width=width, axis=axis)
    else:
        *outer, depth, columns = right.shape
        words = dims.ceildiv(depth, terms)
        left = _extended(left, -1, words * terms * groups_of(op))
        right = ops.reshape(_extended(right, -2, words * terms), (*outer, words, terms, columns))
        right = ops.move_axis(ops.PackOp.build(source=right, width=width, axis=axis), -2, -1)
    return op.rebuild(packed=True, **dict(zip(op.FIELDS, (left, right), strict=False)))


@module_pass
def pack_weights(module: ir.Module) -> None:
    """Lay out each contraction's right operand in panels as wide as the target's register tile.

    For a dot product, the terms that one lane takes in lie side by side. `fold-constants` then
    packs weights at compile time. Any other operand is packed by a kernel.
    """
    pattern = partial(_pack, target=CpuTarget.of(module), decide=Decider(module))
    rewrite(module, {ops.ConvOp: pattern, ops.MatmulOp: pattern})
