"""An emitter for each instruction in the target's table.

It adds the products at one point of a contraction's loops to a register tile of totals.
"""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import llvm, vector

from terrace_dialects.dtypes import U8
from terrace_passes.analysis.contraction import Contraction
from terrace_passes.builders import index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Lane, Point
from terrace_passes.builders.values import integer
from terrace_passes.cpu.lanes import VectorLanes
from terrace_passes.cpu.registers import intrinsic, joined, split, viewed


def _add_pairs(totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """Of 16-bit products. Where there is VNNI, LLVM makes this one `vpdpwssd`."""
    names = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
    pairs = intrinsic(f"x86.{names[totals.type.shape[0]]}", totals.type, left, right)
    return values.apply("arith.addi", [totals, pairs])


def _pinned(totals: ir.Value) -> ir.Value:
    """Or LLVM would regroup an unrolled sum of integers, and run out of registers."""
    return llvm.InlineAsmOp(totals.type, [totals], "", "=v,0", has_side_effects=True).results[0]


class Multiplier:
    """This one widens both factors to the total's type, and takes a term at a time."""

    def __init__(self, lanes: VectorLanes, contraction: Contraction) -> None:
        self.lanes, self.contraction = lanes, contraction

    def start(self, totals: State) -> State:
        """From a vector for each point to the registers that the loop carries."""
        return totals

    def finish(self, held: State, count: int) -> State:
        """Back again, for that many points."""
        return held

    def multiply(self, points: Sequence[Point], held: State) -> State:
        """The points differ only in their rows."""
        lanes, contraction = self.lanes, self.contraction
        right = lanes.evaluate(contraction.right, points[0])
        return [
            lanes.accumulate(contraction.op, [lanes.evaluate(contraction.left, x), right, total])
            for x, total in zip(points, held, strict=True)
        ]


class _InRegisters(Multiplier):
    """For an instruction that LLVM cannot split, each register of totals is a value of its own."""

    @property
    def parts(self) -> int:
        return max(self.lanes.width // self.lanes.target.integer_lanes, 1)

    def start(self, totals: State) -> State:
        return [part for total in totals for part in split(total, self.parts)]

    def finish(self, held: State, count: int) -> State:
        return [joined(held[row * self.parts :][: self.parts]) for row in range(count)]


class ChannelProducts(_InRegisters):
    """Bytes that differ in every lane. With zeros above one, `vpmaddwd` is their product."""

    def multiply(self, points: Sequence[Point], held: State) -> State:
        def halves(extension: str, factor: ir.Value) -> list[ir.Value]:
            words = values.apply(extension, [values.splat(factor, self.lanes.width)], integer(32))
            return [viewed(part, integer(16)) for part in split(words, self.parts)]

        left, right = self.contraction.left, self.contraction.right
        rights = halves("arith.extsi", self.lanes.evaluate(right, points[0]))
        lefts = [
            x for point in points for x in halves("arith.extui", self.lanes.evaluate(left, point))
        ]
        return list(map(_add_pairs, held, lefts, rights * len(points)))


class _DotProduct(_InRegisters):
    """Every lane gets the same few terms of the left factor, and its own column's of the right."""

    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        raise NotImplementedError

    def _left(self, point: Point) -> ir.Value:
        terms = self.contraction.op.terms
        with self.lanes.apart(terms):
            own = self.lanes.evaluate(self.contraction.left, [*point, index.of(Lane(terms))])
        return values.splat(own, terms)

    def _right(self, point: Point, count: int) -> list[ir.Value]:
        """The terms run on through the next columns, of which a panel always has enough."""
        size = self.lanes.width * self.contraction.op.terms // count
        first, lane = list(map(index.without_lanes, point)), index.of(Lane(size))
        with self.lanes.apart(size):
            right = self.contraction.right
            return [self.lanes.evaluate(right, [*first, i * size + lane]) for i in range(count)]

    def _unsigned_first(self, left: ir.Value, right: ir.Value) -> tuple[ir.Value, ir.Value]:
        return (left, right) if self.contraction.left.dtype == U8 else (right, left)

    def multiply(self, points: Sequence[Point], held: State) -> State:
        rights, totals, lanes = (
            self._right(points[0], self.parts),
            iter(held),
            held[0].type.shape[0],
        )
        results = []
        for own in map(self._left, points):
            word = vector.extract(viewed(own, integer(32)), [], [0])
            left = viewed(values.splat(word, lanes), own.type.element_type)
            results += [self.add(next(totals), left, right) for right in rights]
        return results


class Vpdpbusd(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        name = f"x86.avx512.vpdpbusd.{32 * totals.type.shape[0]}"
        return intrinsic(name, totals.type, totals, *self._unsigned_first(left, right))


class Vpmaddubsw(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        names = {8: "ssse3.pmadd.ub.sw.128", 16: "avx2.pmadd.ub.sw", 32: "avx512.pmaddubs.w.512"}
        count = 2 * totals.type.shape[0]
        pairs = intrinsic(
            f"x86.{names[count]}",
            ir.VectorType.get([count], integer(16)),
            *self._unsigned_first(left, right),
        )
        ones = values.splat(values.constant(1, integer(16)), count)
        return _pinned(_add_pairs(totals, pairs, ones))


class Vpmaddwd(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        if right.type != left.type:
            right = values.apply("arith.extsi", [right], integer(16))
        return _pinned(_add_pairs(totals, left, right))


class Vdpbf16ps(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        factors = (viewed(x, ir.BF16Type.get()) for x in (left, right))
        name = f"x86.avx512bf16.dpbf16ps.{32 * totals.type.shape[0]}"
        return intrinsic(name, totals.type, totals, *factors)


class Sdot(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        return intrinsic("aarch64.neon.sdot", totals.type, totals, left, right)


class Bfdot(_DotProduct):
    def add(self, totals: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        factors = (viewed(x, ir.BF16Type.get()) for x in (left, right))
        return intrinsic("aarch64.neon.bfdot", totals.type, totals, *factors)


class Smmla(_DotProduct):
    """A register holds two rows of two columns. A last, odd row is paired with itself."""

    @staticmethod
    def _exchanged(first: ir.Value, second: ir.Value) -> list[ir.Value]:
        return [vector.shuffle(first, second, lanes) for lanes in ([0, 1, 4, 5], [2, 3, 6, 7])]

    def start(self, totals: State) -> State:
        rows = [split(total, self.parts) for total in [*totals, totals[-1]]]
        pairs = zip(rows[::2], rows[1::2], strict=False)
        return [x for pair in pairs for both in map(self._exchanged, *pair) for x in both]

    def finish(self, held: State, count: int) -> State:
        both = list(map(self._exchanged, held[::2], held[1::2]))
        rows = (both[row // 2 * self.parts :][: self.parts] for row in range(count))
        return [joined([x[row % 2] for x in own]) for row, own in enumerate(rows)]

    def multiply(self, points: Sequence[Point], held: State) -> State:
        rights, totals = self._right(points[0], 2 * self.parts), iter(held)
        rows = list(map(self._left, [*points, points[-1]]))
        lefts = map(joined, zip(rows[::2], rows[1::2], strict=False))
        return [
            intrinsic("aarch64.neon.smmla", held[0].type, next(totals), left, right)
            for left in lefts
            for right in rights
        ]


MULTIPLIERS: dict[str, type[Multiplier]] = {
    "multiply-add": Multiplier,
    "vpdpbusd": Vpdpbusd,
    "vpmaddubsw": Vpmaddubsw,
    "vpmaddwd": Vpmaddwd,
    "vdpbf16ps": Vdpbf16ps,
    "sdot": Sdot,
    "smmla": Smmla,
    "bfdot": Bfdot,
}
