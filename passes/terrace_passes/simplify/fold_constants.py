import math
from functools import partial

from torch_mlir import ir

from terrace_dialects import bindings, ops, program
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.stored_weights import decoded, is_known, is_spread, stored_form
from terrace_passes.builders.rewriting import rewrite
from terrace_passes.framework import module_pass
from terrace_passes.simplify.sink_conversions import moved_while_narrow

# An op such as a broadcast is cheaper to run than its result is to store and read back.
_FREE_ELEMENTS = 65536
_MAX_GROWTH = 16
# A chain of ops that each grow a little must end somewhere too.
_MOST_ELEMENTS = 2**24
_LIMIT = Attribute("fold_limit", int, MODULE)


def _elements(tensor: Tensor) -> int:
    return math.prod(tensor.type.static_shape)


def _limit_of(module: ir.Module) -> int:
    kinds = ops.WeightOp, ops.LayerWeightOp
    weights = (op for kind in kinds for op in bindings.ops_of(kind, module.operation))
    given = sum(_elements(Tensor(op.result)) for op in weights)
    limit = max(_MOST_ELEMENTS, _MAX_GROWTH * given)
    return _LIMIT.get(module) or limit


def _fold(op: ops.TensorOp, module: ir.Module, limit: int) -> Tensor | None:
    """op(constants) -> constant"""
    operands = [Tensor(operand) for operand in op.operands]
    if isinstance(op, ops.ConstantOp) or not all(map(is_known, operands)):
        return None
    if stored_form(op.tensor) is not None or is_spread(op.tensor):
        return None
    if (narrow := moved_while_narrow(op)) is not None:
        return narrow
    result = op.tensor.type
    if not result.is_static:
        return None
    elements = _elements(op.tensor)
    if elements > max(_FREE_ELEMENTS, _MAX_GROWTH * sum(map(_elements, operands))):
        return None
    if elements > limit:
        # A later run would take what this one has folded for the model's own weights.
        _LIMIT.set(module, limit)
        return None
    folded = ops.fold_layers(op, list(map(decoded, operands)))
    if folded is None:
        return None
    names = ops.weight_names(*(x if (own := stored_form(x)) is None else own for x in operands))
    return ops.layer_constant(folded, result.dtype, names)


@module_pass
def fold_constants(module: ir.Module) -> None:
    """Compute at compile time the ops whose operands are all constants.

    A large result becomes a new weight, named after the weight that it came from. A weight that is
    only widened or dequantized stays as it is stored. An op whose result would be far larger than
    its operands is left for the model to compute.
    """
    rewrite(module, {ops.TensorOp: partial(_fold, module=module, limit=_limit_of(module))})
    program.drop_unused_weights(module)
