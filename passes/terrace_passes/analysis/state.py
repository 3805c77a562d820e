"""Telling the tensors that may stand in a state's own memory."""

from terrace_dialects import ops
from terrace_dialects.tensor import Tensor


def without_reshapes(tensor: Tensor) -> Tensor:
    while isinstance(tensor.producer, ops.ReshapeOp):
        tensor = tensor.producer.source
    return tensor


def is_state(tensor: Tensor) -> bool:
    """Whether it is a state, as the call found it or with some rows changed."""
    while isinstance(tensor.producer, ops.ReshapeOp | ops.ScatterOp):
        tensor = tensor.producer.source
    return isinstance(tensor.producer, ops.StateOp)
