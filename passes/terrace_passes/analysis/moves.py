"""The ops that only move a contraction's factor, and so can do that in any type."""

from dataclasses import dataclass

from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor

_MOVES = ops.TransposeOp | ops.ReshapeOp | ops.BroadcastOp | ops.SliceOp | ops.PadOp
FACTORS: dict[type, tuple[str, ...]] = {
    ops.ConvOp: ("source", "weights"),
    ops.MatmulOp: ("left", "right"),
    ops.AttentionOp: ("query", "key", "value"),
}


@dataclass(frozen=True)
class Moved:
    origin: Tensor
    """The tensor whose elements it holds, before any widening from half precision."""
    moves: list[ops.TensorOp]

    @staticmethod
    def of(factor: Tensor) -> "Moved":
        moves = []
        while isinstance(op := factor.producer, _MOVES):
            moves.append(op)
            factor = op.source
        if isinstance(op, ops.CastOp) and op.source.dtype in (dtypes.F16, dtypes.BF16):
            factor = op.source
        return Moved(factor, moves[::-1])

    @property
    def fills(self) -> list[Tensor]:
        return [move.fill for move in self.moves if isinstance(move, ops.PadOp)]

    def applied_to(self, tensor: Tensor) -> Tensor:
        """Which stands for the origin, in another type."""
        for move in self.moves:
            fill = (
                {"fill": ops.cast(move.fill, tensor.dtype)} if isinstance(move, ops.PadOp) else {}
            )
            tensor = move.rebuild(source=tensor, **fill)
        return tensor


def factors_of(op: ops.TensorOp) -> dict[str, Moved]:
    return {field: Moved.of(getattr(op, field)) for field in FACTORS[type(op)]}
