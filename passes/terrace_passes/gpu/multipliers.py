"""Multiplying two tiles that are in shared memory, into totals that stay in registers."""

from typing import Protocol

from torch_mlir import ir
from torch_mlir.dialects import llvm, memref, vector

from terrace_dialects import bindings
from terrace_passes.builders import control, index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer
from terrace_passes.gpu.block import VECTOR_BYTES, Block
from terrace_passes.gpu.blocks import THREADS, WARP, ProductTile

LEFT, RIGHT = 0, 1


class Multiplier(Protocol):
    places: list[tuple[Index, Index]]
    """The row and column of each of this thread's totals."""

    def put(self, side: int, place: Index, k: Index, element: ir.Value) -> None:
        """Store term `k` of a row of the left tile, or of a column of the right one."""

    def multiply(self, totals: State) -> State: ...


def _indices(*position: Index) -> list[ir.Value]:
    return list(map(index.value, position))


class RegisterTiles:
    """The threads form a square. Each reads short vectors, and adds their outer product."""

    _SIDE = 16

    def __init__(self, tile: ProductTile, element: ir.Type, block: Block) -> None:
        self._depth, spans = tile.depth, (tile.rows, tile.columns)
        widest = VECTOR_BYTES * 8 // element.width
        # The padding spreads the stores of neighbouring terms over the banks.
        self._tiles = [block.shared([tile.depth, span + widest], element) for span in spans]
        self._widths = [min(span // self._SIDE, widest) for span in spans]
        own = block.thread // self._SIDE, block.thread % self._SIDE
        self._runs = [
            [first + position * width for first in range(0, span, self._SIDE * width)]
            for span, width, position in zip(spans, self._widths, own, strict=True)
        ]
        rows, columns = (
            [first + i for first in runs for i in range(width)]
            for runs, width in zip(self._runs, self._widths, strict=True)
        )
        self.places = [(row, column) for row in rows for column in columns]

    def put(self, side: int, place: Index, k: Index, element: ir.Value) -> None:
        memref.store(element, self._tiles[side], _indices(k, place))

    def _elements(self, side: int, k: Index) -> list[ir.Value]:
        tile, width = self._tiles[side], self._widths[side]
        element = tile.type.element_type
        kind, alignment = ir.VectorType.get([width], element), width * element.width // 8
        runs = [
            vector.load(kind, tile, _indices(k, first), alignment=alignment)
            for first in self._runs[side]
        ]
        return [vector.extract(run, [], [i]) for run in runs for i in range(width)]

    def multiply(self, totals: State) -> State:
        def add(k: Index, totals: State) -> State:
            left, right = self._elements(LEFT, k), self._elements(RIGHT, k)
            pairs = zip(((a, b) for a in left for b in right), totals, strict=True)
            return [values.apply("math.fma", [*factors, total]) for factors, total in pairs]

        return control.scf_for(self._depth, totals, add)


class TensorCores:
    """Each warp multiplies 16 rows by 8 columns, by 8 words of terms, with one `mma.sync`.

    Lane `4 g + t` gives words `t` and `t + 4` of rows `g` and `g + 8` and of column `g`. It gets
    the totals of those rows at columns `2 t` and `2 t + 1`. A word is a tf32, or two 16-bit floats.
    """

    _PADDING = 4
    """Words after each row, which put the lanes' 32 reads in 32 banks."""

    def __init__(self, tile: ProductTile, block: Block) -> None:
        self._kind, self._per_word = tile.mma, 1 if tile.mma == "tf32" else 2
        self._depth_words = tile.depth // self._per_word
        self._words, self._elements = [], []
        for span in (tile.rows, tile.columns):
            pitch, start = self._depth_words + self._PADDING, block.top
            self._words.append(block.shared([span, pitch], integer(32)))
            block.top = start
            narrow = integer(32 // self._per_word)
            self._elements.append(block.shared([span, pitch * self._per_word], narrow))
        down = min(tile.rows // 16, 4)
        across = THREADS // WARP // down
        height, width = tile.rows // down, tile.columns // across
        warp, lane = block.thread // WARP, block.thread % WARP
        self._group, self._member = lane // 4, lane % 4
        self._rows = [warp // across * height + first for first in range(0, height, 16)]
        self._columns = [warp % across * width + first for first in range(0, width, 8)]
        self.places = [
            (row + self._group + lower, column + 2 * self._member + next_one)
            for row in self._rows
            for column in self._columns
            for lower in (0, 8)
            for next_one in (0, 1)
        ]

    def put(self, side: int, place: Index, k: Index, element: ir.Value) -> None:
        if self._kind == "tf32":  # Tensor cores would cut the low bits off, and not round them.
            nearest = ir.Attribute.parse("#nvvm.fp_rnd_mode<rna>")
            element = values.apply(
                "nvvm.convert.float.to.tf32", [element], integer(32), rnd=nearest
            )
        elif self._kind == "f16":
            element = values.apply("arith.bitcast", [element], integer(16))
        memref.store(element, self._elements[side], _indices(place, k))

    def _word(self, side: int, place: Index, word: int) -> ir.Value:
        position = _indices(place + self._group, word + self._member)
        loaded = memref.load(self._words[side], position)
        if self._kind != "f16":
            return loaded
        return llvm.bitcast(ir.VectorType.get([2], ir.F16Type.get()), loaded)

    def _mma(self, left: State, right: State, totals: State) -> State:
        result = bindings.create(
            "nvvm.mma.sync",
            [*left, *right, *totals],
            [llvm.StructType.get_literal([total.type for total in totals])],
            shape=ir.Attribute.parse(f"#nvvm.shape<m = 16, n = 8, k = {8 * self._per_word}>"),
            layoutA=ir.Attribute.parse("#nvvm.mma_layout<row>"),
            layoutB=ir.Attribute.parse("#nvvm.mma_layout<col>"),
            multiplicandAPtxType=ir.Attribute.parse(f"#nvvm.mma_type<{self._kind}>"),
            multiplicandBPtxType=ir.Attribute.parse(f"#nvvm.mma_type<{self._kind}>"),
            operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(left), len(right), len(totals)]),
        ).result
        return [llvm.extractvalue(total.type, result, [i]) for i, total in enumerate(totals)]

    def multiply(self, totals: State) -> State:
        for first in range(0, self._depth_words, 8):
            words = (first, first + 4)
            lefts = [
                [self._word(LEFT, row + lower, word) for word in words for lower in (0, 8)]
                for row in self._rows
            ]
            rights = [
                [self._word(RIGHT, column, word) for word in words] for column in self._columns
            ]
            pairs = enumerate((left, right) for left in lefts for right in rights)
            totals = [x for i, pair in pairs for x in self._mma(*pair, totals[4 * i : 4 * i + 4])]
        return totals
