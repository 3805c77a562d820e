"""Reading attention's scores and factors from the ops in which an exporter has spelled them out."""

import math
from dataclasses import dataclass, field, replace

from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import DType
from terrace_dialects.shapes.dims import Shape
from terrace_dialects.tensor import Tensor
from terrace_passes.analysis.moves import Moved

_MOST_VISITS = 40
"""To tensors, in the search from a softmax back to the first product."""

Scaling = tuple[str, Tensor]
"""`mul` or `div`, and a tensor of one element."""


def is_kind(op: object, *kinds: str) -> bool:
    return isinstance(op, ops.ElementwiseOp | ops.ReduceOp) and op.kind in kinds


def regroups_batches(op: object) -> bool:
    return isinstance(op, ops.ReshapeOp) and op.source.shape[-2:] == op.shape[-2:]


def is_float_cast(op: object) -> bool:
    types = (op.source.dtype, op.dtype) if isinstance(op, ops.CastOp) else ()
    return bool(types) and all(dtypes.is_float(x) and not dtypes.is_small(x) for x in types)


def as_scalar(tensor: Tensor) -> Tensor | None:
    """The one element that it repeats."""
    while isinstance(op := tensor.producer, ops.BroadcastOp):
        tensor = op.source
    return tensor if tensor.size == 1 else None


def is_number(tensor: Tensor, number: float) -> bool:
    scalar = as_scalar(tensor)
    return scalar is not None and ops.known_number(scalar) == number


def _scaled(tensor: Tensor) -> tuple[Tensor, Scaling] | None:
    op = tensor.producer
    if not isinstance(op, ops.BinaryOp) or op.kind not in ("mul", "div"):
        return None
    orders = [op.inputs, op.inputs[::-1]] if op.kind == "mul" else [op.inputs]
    fitting = ((x, (op.kind, by)) for x, by in orders if by.size == 1 and x.shape == tensor.shape)
    return next(fitting, None)


@dataclass(frozen=True)
class Factor:
    """A tensor that is only moved, scaled and widened on its way to a product."""

    origin: Tensor
    moves: tuple[ops.TensorOp, ...] = ()
    scalings: tuple[Scaling, ...] = ()

    @staticmethod
    def behind(tensor: Tensor, may_scale: bool = True) -> "Factor":
        """Goes back as far as its narrowest type holds."""
        found = current = Factor(tensor)
        while True:
            op = current.origin.producer
            if isinstance(op, ops.TransposeOp | ops.ReshapeOp | ops.BroadcastOp):
                current = replace(current, origin=op.source, moves=(op, *current.moves))
            elif is_float_cast(op):
                current = replace(current, origin=Tensor(op.operands[0]))  # type: ignore[union-attr]
            elif may_scale and (scaled := _scaled(current.origin)):
                current = Factor(scaled[0], current.moves, (scaled[1], *current.scalings))
            else:
                return found
            dtype, narrowest = current.origin.dtype, found.origin.dtype
            was_widened = narrowest == dtypes.F32 and dtype in (dtypes.F16, dtypes.BF16)
            if dtype == narrowest or was_widened:
                found = current

    def build(self, dtype: DType) -> Tensor:
        return Moved(self.origin, list(self.moves)).applied_to(ops.cast(self.origin, dtype))


@dataclass(frozen=True)
class Mask:
    tensor: Tensor
    batch: Shape
    """That of the scores where it meets them."""


@dataclass(frozen=True)
class Selection:
    condition: Mask
    keeps: bool
    """Whether the scores stay where it holds."""
    hidden: Tensor
    earlier_biases: int


@dataclass
class Scores:
    product: ops.MatmulOp
    shapes: list[Shape]
    """Each that they have on the way."""
    scalings: list[Scaling] = field(default_factory=list)
    is_squashed: bool = False
    cap: float = 0.0
    selection: Selection | None = None
    biases: list[Mask] = field(default_factory=list)
    rounding: DType | None = None
    """The half-precision type, if any, in which the biases are added."""
    is_unrounded: bool = False
    """Whether the last bias was added in a wider type."""

    @property
    def is_masked(self) -> bool:
        return bool(self.selection or self.biases)

    def _scale(self, scaling: Scaling) -> bool:
        """A factor after a tanh is the cap. The op divides by that inside, so it scales too."""
        if self.is_masked or self.cap:
            return False
        if self.is_squashed:
            self.cap = float(ops.known_number(scaling[1]) or 0) * (scaling[0] == "mul")
        self.scalings.append(scaling)
        return not self.is_squashed or 0 < self.cap < math.inf

    def _select(self, op: ops.SelectOp, inner: Tensor) -> bool:
        keeps = op.if_true == inner
        hidden = as_scalar(op.if_false if keeps else op.if_true)
        if hidden is None or self.selection:
            return False
        condition = Mask(op.condition, inner.shape[:-2])
        self.selection = Selection(condition, keeps, hidden, len(self.biases))
        return True

    def _follow(self, tensor: Tensor, inner: Tensor) -> bool:
        """Take in the op that makes `tensor` of `inner`, if the attention op can do its work."""
        op = tensor.producer
        self.shapes.append(tensor.shape)
        if scaled := _scaled(tensor):
            return self._scale(scaled[1])
        if self.is_squashed and not self.cap and not is_float_cast(op):
            return False
        if isinstance(op, ops.SelectOp):
            return self._select(op, inner)
        if is_kind(op, "tanh"):
            was_plain = not self.is_masked and not self.is_squashed
            self.is_squashed = True
            return was_plain
        if isinstance(op, ops.BinaryOp):
            self.biases.append(Mask(op.right if op.left == inner else op.left, inner.shape[:-2]))
            self.is_unrounded = True
        if self.biases and tensor.dtype.itemsize == 2:
            self.rounding, self.is_unrounded = tensor.dtype, False
        return True

    @staticmethod
    def of(tensor: Tensor) -> "Scores | None":
        chain = _chain_to_a_product(tensor)
        if not chain:
            return None
        scores = Scores(chain[0].producer, [chain[0].shape])  # type: ignore[arg-type]
        is_whole = all(map(scores._follow, chain[1:], chain))
        rounds_once = not (scores.rounding and scores.is_unrounded)
        return (
            scores if is_whole and rounds_once and scores.is_squashed == bool(scores.cap) else None
        )


def _chain_to_a_product(scores: Tensor) -> list[Tensor] | None:
    """The shortest, from a matmul to `scores`."""
    chains = [[scores]]
    for chain in chains:
        op = chain[0].producer
        if isinstance(op, ops.MatmulOp) and not op.packed:
            return chain
        inputs: list[Tensor] = []
        if is_float_cast(op) or regroups_batches(op):
            inputs = [Tensor(op.operands[0])]  # type: ignore[union-attr]
        elif scaled := _scaled(chain[0]):
            inputs = [scaled[0]]
        elif isinstance(op, ops.ElementwiseOp) and op.kind in ("add", "select", "tanh"):
            inputs = [x for x in op.inputs[op.kind == "select" :] if x.shape == chain[0].shape]
        if len(chains) < _MOST_VISITS:
            chains += [[x, *chain] for x in inputs]
    return None
