"""`ldmatrix` and `mma.sync`: a warp multiplies 16 rows by 8 columns, by two pieces of terms.

Lane `4 g + t` gets the totals of rows `g` and `g + 8`, at columns `2 t` and `2 t + 1`.
"""

import itertools

from torch_mlir import ir
from torch_mlir.dialects import llvm, nvvm

from terrace_dialects import bindings
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.values import integer
from terrace_passes.gpu.tiles.multiplier import Held, Multiplier, Operand

_SIDE = 16
"""One `ldmatrix` brings that many rows or columns, as four matrices of eight pieces."""


def _attribute(text: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#nvvm.{text}")


def _fields(struct: ir.Value, kind: ir.Type) -> list[ir.Value]:
    return [llvm.extractvalue(kind, struct, [i]) for i in range(4)]


def _typed(words: State, like: Operand) -> State:
    pair = ir.VectorType.get([2], like.tile.element)
    return [llvm.bitcast(pair, word) for word in words] if like.ptx_type == "f16" else words


class MmaSync(Multiplier):
    run = 2
    left_type: str | None = None
    """In PTX, if it is not the right factor's."""

    @property
    def _origin(self) -> tuple[Index, Index]:
        return self.warp // self.across * _SIDE, self.warp % self.across * (
            self.columns // self.across
        )

    @property
    def _steps(self) -> tuple[range, range]:
        return range(0, self.rows, self.down * _SIDE), range(0, self.columns // self.across, _SIDE)

    @property
    def corner(self) -> tuple[Index, Index]:
        return self._origin[0] + self.lane // 4, self._origin[1] + self.lane % 4 * 2

    @property
    def offsets(self) -> list[tuple[int, int]]:
        corners = itertools.product(*self._steps)
        return [(m + i, n + j) for m, n in corners for j in (0, 8) for i in (0, 8)]

    def _load(self, factor: Operand, across: Index, term: Index) -> State:
        """Each lane names one row of the matrix that starts there."""
        stage, row, column = factor.place(across, term)
        address = factor.tile.address(factor.tile.number(stage, row + self.lane % 8, column))
        matrices = nvvm.ldmatrix(
            llvm.inttoptr(llvm.PointerType.get(3), address),
            4,
            _attribute(f"mma_layout<{'row' if factor.major == 'k' else 'col'}>"),
            _attribute("ld_st_matrix_shape<m = 8, n = 8>"),
            _attribute("ld_st_matrix_elt_type<b16>"),
        )
        return _typed(_fields(matrices, integer(32)), factor)

    def multiply(self, left: Operand | Held, right: Operand, sums: State) -> State:
        (top, first), (rows, columns), piece = self._origin, self._steps, right.piece
        low, high = self.lane // 8 % 2, self.lane // 16
        attributes = {
            "shape": _attribute(f"shape<m = 16, n = 8, k = {2 * piece}>"),
            "layoutA": _attribute("mma_layout<row>"),
            "layoutB": _attribute("mma_layout<col>"),
            "multiplicandAPtxType": _attribute(f"mma_type<{self.left_type or right.ptx_type}>"),
            "multiplicandBPtxType": _attribute(f"mma_type<{right.ptx_type}>"),
            "operandSegmentSizes": ir.DenseI32ArrayAttr.get([4, 2, 4]),
        }
        total = sums[0].type
        if isinstance(total, ir.IntegerType):
            attributes["intOverflowBehavior"] = _attribute("mma_int_overflow<wrapped>")
        result = llvm.StructType.get_literal([total] * 4)
        for k in range(0, right.depth, 2 * piece):
            lefts = [
                _typed(left.fragment(i, k, right.depth), right)
                if isinstance(left, Held)
                else self._load(left, top + m + 8 * low, k + piece * high)
                for i, m in enumerate(rows)
            ]
            rights = [self._load(right, first + n + 8 * high, k + piece * low) for n in columns]
            factors = [[*a, *b[i : i + 2]] for a in lefts for b in rights for i in (0, 2)]
            products = [
                bindings.create(
                    "nvvm.mma.sync", [*own, *sums[4 * i : 4 * i + 4]], [result], **attributes
                )
                for i, own in enumerate(factors)
            ]
            sums = [value for op in products for value in _fields(op.result, total)]
        return sums


class UnsignedMmaSync(MmaSync):
    """For a left factor of unsigned bytes. A tile's own type has no sign."""

    left_type = "u8"
