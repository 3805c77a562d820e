from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import func

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_passes.analysis import host
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import Nest, is_nest
from terrace_passes.framework import module_pass

_ARITHMETIC = {f"arith.{name}f" for name in "add sub mul div rem maximum minimum".split()}

Term = list[int | list[int]]
"""Factors. A list is the position of an argument, then an axis of it if it is a tensor."""


_FLOPS = Attribute("flops", dict[str, list[Term]], MODULE)


def flop_terms(module: ir.Module) -> dict[str, list[Term]]:
    """For each kernel, by its name."""
    return _FLOPS.get(module) or {}


def flops_of(terms: Sequence[Term], arguments: Sequence[ir.Value]) -> Index:
    """Emit the count for one launch."""

    def value(factor: int | list[int]) -> Index:
        if isinstance(factor, int):
            return factor
        argument = arguments[factor[0]]
        return shaped.shape_of(argument)[factor[1]] if factor[1:] else index.of(argument)

    return sum((index.product(list(map(value, term))) for term in terms), 0)


def _per_point(nest: Nest) -> int:
    names = map(bindings.op_name, nest.body_ops)
    count = sum((n in _ARITHMETIC) + n.startswith("math.") + (n == "math.fma") for n in names)
    op = nest.accumulator
    count *= not isinstance(op, ops.ContractBlocksOp)  # Its scales are not applied to each term.
    is_a_product = isinstance(op, ops.ContractOp | ops.ContractBlocksOp | ops.AttendOp)
    return count + 2 * is_a_product


def _extent(tensor: ir.Value, axis: int, arguments: list[ir.Value]) -> int | list[int]:
    tensor, sizes = shaped.storage_of(tensor), tensor.type.shape
    if sizes[axis] != bindings.DYNAMIC:
        return sizes[axis]
    if bindings.producer(tensor) is None:
        return [arguments.index(tensor), axis]
    size = tensor.owner.operands[sizes[:axis].count(bindings.DYNAMIC)]
    known = index.of(size)
    return known if isinstance(known, int) else [arguments.index(size)]


def _terms(kernel: func.FuncOp) -> list[Term]:
    terms, arguments = [], list(kernel.arguments)
    for nest in map(Nest, filter(is_nest, kernel.entry_block.operations)):
        extents = [_extent(*source, arguments) for source in nest.extent_sources()]
        if isinstance(nest.accumulator, ops.TransformOp):  # Its passes are mostly additions.
            terms.append([len(nest.accumulator.loops), *extents[: nest.rank + 1]])
        elif count := _per_point(nest):
            terms.append([count, *extents])
    return terms


@module_pass
def count_flops(module: ir.Module) -> None:
    """Record each kernel's arithmetic, as a polynomial in the sizes of its arguments."""
    counts = {kernel.sym_name.value: _terms(kernel) for kernel in host.kernels(module)}
    _FLOPS.set(module, counts)
