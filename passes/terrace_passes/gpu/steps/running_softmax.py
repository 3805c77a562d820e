"""A softmax that meets its scores a tile at a time, where a product has left them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from torch_mlir import ir
from torch_mlir.dialects import llvm

from terrace_dialects import dtypes
from terrace_dialects.dtypes import DType
from terrace_dialects.ops import tiles
from terrace_passes.builders import index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.scalar import Scalar
from terrace_passes.gpu.block import shuffle_xor
from terrace_passes.gpu.tiles import multiplier_of

Rows = list[list[Scalar]]


class Share:
    """A thread's part of a `terrace.register_tile`, by rows."""

    def __init__(self, totals: ir.Value) -> None:
        self.totals, self._multiplier = totals, multiplier_of(totals)
        self.dtype, self.run = dtypes.from_mlir(totals.type.element_type), self._multiplier.run
        places = defaultdict[int, list[int]](list)
        for group, (down, _) in enumerate(self._multiplier.offsets):
            places[down] += range(group * self.run, (group + 1) * self.run)
        self._places = list(places.values())
        row, column = self._multiplier.corner
        self.rows: list[Index] = [row + down for down in places]
        self.first_column = column
        offsets = self._multiplier.offsets
        self.columns = [offsets[i // self.run][1] + i % self.run for i in self._places[0]]
        """From `first_column`."""

    def read(self) -> Rows:
        count = self._multiplier.count
        kind = ir.VectorType.get([count], self.totals.type.element_type)
        own = values.lanes_of(tiles.ReadTotalsOp.create([kind], totals=self.totals).result, count)
        return [[Scalar(own[i], self.dtype) for i in row] for row in self._places]

    def write(self, rows: Rows) -> None:
        pairs = (zip(*row, strict=True) for row in zip(self._places, rows, strict=True))
        own = {place: total.value for row in pairs for place, total in row}
        share = values.from_lanes([own[place] for place in range(len(own))])
        tiles.WriteTotalsOp.create(totals=self.totals, share=share)

    def fill(self, numbers: Sequence[Scalar]) -> None:
        """With one for each row."""
        self.write([[number] * len(self.columns) for number in numbers])

    def scale(self, factors: Sequence[Scalar]) -> None:
        self.write([[x * by for x in row] for row, by in zip(self.read(), factors, strict=True)])

    def across_row(self, own: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        for bit in range(self._multiplier.row_lanes.bit_length() - 1):
            own = combine(own, Scalar(shuffle_xor(own.value, 1 << bit), self.dtype))
        return own


def _larger(first: Scalar, second: Scalar) -> Scalar:
    """It passes over a NaN, which its own weight then carries into the result."""
    return Scalar(llvm.intr_maxnum(first.value, second.value), first.dtype)


def _power_of_two(exponent: Scalar) -> Scalar:
    if exponent.dtype != dtypes.F32:
        return exponent.op("math.exp2")
    kind, text = exponent.value.type, "ex2.approx.ftz.f32 $0, $1;"
    return Scalar(llvm.InlineAsmOp(kind, [exponent.value], text, "=f,f").results[0], dtypes.F32)


class RunningSoftmax:
    """Its state has each row's largest score so far, then this thread's sum of its weights."""

    def __init__(self, result: Share, scale: float, summed_as: DType) -> None:
        """The weights are rounded to `summed_as` before they are summed."""
        self._result, self._scale, self._summed_as = result, scale, summed_as

    def start(self) -> State:
        numbers = (Scalar.constant(number, self._result.dtype) for number in (-math.inf, 0))
        return [x.value for x in numbers for _ in self._result.rows]

    def _unpack(self, state: State) -> tuple[list[Scalar], list[Scalar]]:
        own, count = [Scalar(x, self._result.dtype) for x in state], len(self._result.rows)
        return own[:count], own[count:]

    def _weight(self, score: Scalar, largest: Scalar) -> Scalar:
        """With one FMA, the largest would not get exactly 1, and might even overflow."""
        return _power_of_two((score - largest) * (self._scale * math.log2(math.e)))

    def take_in(self, scores: Rows, state: State) -> tuple[Rows, State]:
        """Gives their weights. What the result has so far is scaled to be in step with those."""
        weights, changes, maxima, sums = [], [], [], []
        for row, before, total in zip(scores, *self._unpack(state), strict=True):
            maxima.append(self._result.across_row(reduce(_larger, row, before), _larger))
            largest = maxima[-1].eq(-math.inf).select(before.like(0), maxima[-1])
            stored = (self._weight(score, largest).store(self._summed_as) for score in row)
            weights.append([Scalar.load(x, self._summed_as) for x in stored])
            changes.append(self._weight(before, largest))
            sums.append(total.multiply_add(changes[-1], reduce(Scalar.__add__, weights[-1])))
        self._result.scale(changes)
        return weights, [x.value for x in maxima + sums]

    def finish(self, state: State) -> tuple[list[Scalar], list[Scalar]]:
        """Each row's largest score, scaled, and the sum of all its weights."""
        maxima, sums = self._unpack(state)
        whole = [self._result.across_row(total, Scalar.__add__) for total in sums]
        return [x * self._scale for x in maxima], whole


def normalized(sums: list[Scalar], weight: Scalar, zeros: str, keys: Index) -> list[Scalar]:
    """A row's sums over its whole weight. With no keys they are zeros, as any empty sum is."""
    has_keys = Scalar(index.compare("ne", keys, 0), dtypes.BOOL)
    stays = {"never": has_keys, "empty": weight.ne(0), "nan": weight.like(0) < weight}[zeros]
    inverse = weight.like(1) / weight
    return [stays.select(total * inverse, 0) for total in sums]
