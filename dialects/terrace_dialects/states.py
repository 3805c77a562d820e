"""A model's states: their names, their places in one block, and what they start as."""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.errors import IllFormed
from terrace_dialects.tensor import Tensor, TensorType
from terrace_dialects.workspace import Workspace

_ALIGNMENT = 64


@dataclass(frozen=True)
class State:
    key: str
    dtype: str
    shape: list[int]
    offset: int
    bytes: int
    start: str = ""
    """The weight that it starts as, unless that is all zeros."""
    length: str = ""
    """If it grows: the state that counts how much of `axis` is filled. Users never see that one."""
    axis: int = 0
    is_seed: bool = False
    """Each call leaves `random.next_seed` of it, which the loader can also compute."""


_STATES = Attribute("states", list[State], MODULE)


def states_of(module: ir.Module) -> list[State]:
    return _STATES.get(module) or []


def block_bytes(module: ir.Module) -> int:
    return max((state.offset + state.bytes for state in states_of(module)), default=0)


def _module() -> ir.Operation:
    return ir.InsertionPoint.current.block.owner.operation.parent


def declare(
    key: str, kind: TensorType, start: np.ndarray | None = None, is_seed: bool = False
) -> Tensor:
    """Build a new state, in the entry function's own block."""
    module = _module()
    states, end = states_of(module), block_bytes(module)
    if any(state.key == key for state in states):
        raise IllFormed(f"the model would have two states named {key!r}")
    shape = list(kind.static_shape)
    size = math.prod(shape) * kind.dtype.itemsize
    state = State(key, kind.dtype.name, shape, end + -end % _ALIGNMENT, size, is_seed=is_seed)
    if start is not None and start.view(f"u{start.itemsize}").any():
        state = replace(state, start=Workspace.current().weights.add(key, start.copy()))
    _STATES.set(module, [*states, state])
    return Tensor(ops.StateOp.create([kind.to_mlir()], key=key).result)


def let_grow(state: Tensor, axis: int, length: Tensor) -> None:
    key, counter = (bindings.get_attribute(x.producer, "key") for x in (state, length))
    states = states_of(_module())
    _STATES.set(
        _module(), [replace(x, length=counter, axis=axis) if x.key == key else x for x in states]
    )


def assign(state: Tensor, value: Tensor) -> None:
    value = ops.conform(ops.cast(value, state.dtype), state.shape, "a state's new value")
    ops.AssignOp.create(state=state.value, value=value.value)
