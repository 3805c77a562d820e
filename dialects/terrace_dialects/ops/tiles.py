"""The tile level of a GPU kernel: tiles in shared memory and registers, copies and multiplies.

These ops last from `build-block-tiles` to `lower-tile-ops`. Each thread runs them. A piece is 16
bytes of one row of a tile, and is placed by its stage, its row and its first column.
"""

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.definition import PURE, Ints, Names, Op, expect

PIECE = 16


def _made_by(value: ir.Value, kind: type[Op]) -> Op:
    op = bindings.producer(value)
    expect(isinstance(op, kind), f"needs the result of a {kind.OPERATION_NAME}")
    return op  # type: ignore[return-value]


def _check_piece(tile: ir.Value, place: list[ir.Value]) -> None:
    _made_by(tile, SharedTileOp)
    are_indices = all(isinstance(value.type, ir.IndexType) for value in place)
    expect(are_indices and len(place) == 3, "needs a stage, a row and a column")


def _check_share(totals: ir.Value, share: ir.Value) -> None:
    _made_by(totals, RegisterTileOp)
    is_alike = isinstance(share.type, ir.VectorType)
    is_alike = is_alike and share.type.element_type == totals.type.element_type
    expect(is_alike, "needs a vector of the totals' type")


class SharedTileOp(Op, name="shared_tile", traits=PURE):
    """The stages of a two-dimensional tile, `offset` bytes into a block's shared memory.

    Each stage is cut into panels that are `swizzle` bytes wide. Within a panel, the pieces of a row
    are permuted by an exclusive or with the number of their 128-byte line, so that the same piece
    of eight neighbouring rows covers every bank.

    `"terrace.shared_tile"() {offset = 0, swizzle = 128} : () -> memref<3x128x64xf16, 3>`
    """

    offset: int
    swizzle: int

    def check(self) -> None:
        kind, swizzle = self.result.type, self.swizzle
        expect(kind.rank == 3 and kind.has_static_shape, "needs fixed stages, rows and columns")
        expect(swizzle in (32, 64, 128), "needs a swizzle of 32, 64 or 128 bytes")
        _, rows, columns = kind.shape
        is_whole = rows % 8 == 0 and columns * kind.element_type.width // 8 % swizzle == 0
        expect(is_whole and self.offset % (8 * swizzle) == 0, "must hold whole, aligned swizzles")


class CopyAsyncOp(Op, name="copy_async", has_result=False):
    """Start to copy a piece from `source[offset]`, or to fill it with zeros if not `is_valid`.

    `"terrace.copy_async"(%tile, %x, %offset, %is_valid, %stage, %row, %column)`
    """

    tile: ir.Value
    source: ir.Value
    offset: ir.Value
    is_valid: ir.Value
    place: list[ir.Value]

    def check(self) -> None:
        _check_piece(self.tile, self.place)
        source = self.source.type
        is_alike = source.rank == 1 and source.element_type == self.tile.type.element_type
        expect(is_alike, "needs a flat source of the tile's element type")


class StorePieceOp(Op, name="store_piece", has_result=False):
    """Write a piece that was computed in registers.

    `"terrace.store_piece"(%tile, %vector, %stage, %row, %column)`
    """

    tile: ir.Value
    piece: ir.Value
    place: list[ir.Value]

    def check(self) -> None:
        _check_piece(self.tile, self.place)
        element = self.tile.type.element_type
        wanted = ir.VectorType.get([8 * PIECE // element.width], element, loc=self.location)
        expect(self.piece.type == wanted, f"needs a {wanted}")


class RoundPieceOp(Op, name="round_piece", has_result=False):
    """Round a piece of f32 to the nearest tf32, whose low bits tensor cores would just cut off.

    `"terrace.round_piece"(%tile, %stage, %row, %column)`
    """

    tile: ir.Value
    place: list[ir.Value]

    def check(self) -> None:
        _check_piece(self.tile, self.place)
        expect(isinstance(self.tile.type.element_type, ir.F32Type), "needs a tile of f32")


class CommitCopiesOp(Op, name="commit_copies", has_result=False):
    """Make a group of the copies that this thread has started since the last.

    `"terrace.commit_copies"() : () -> ()`
    """


class AwaitCopiesOp(Op, name="await_copies", has_result=False):
    """Wait for all of this thread's groups of copies but the `pending` latest.

    `"terrace.await_copies"() {pending = 1} : () -> ()`
    """

    pending: int


class RegisterTileOp(Op, name="register_tile"):
    """Totals that start at zero, spread over the block's registers as `instruction` wants them.

    The warps, or warpgroups, that issue it form a `grid` of so many down and across.

    `"terrace.register_tile"() {instruction = "mma.sync", grid = [2, 4]}
    : () -> memref<128x256xf32, 5>`
    """

    instruction: str
    grid: Ints

    def check(self) -> None:
        shape, grid = self.result.type.shape, self.grid
        is_even = len(grid) == len(shape) == 2 and min(grid) > 0
        is_even = is_even and shape[0] % grid[0] == shape[1] % grid[1] == 0
        expect(is_even, "needs a grid that divides its rows and its columns")


class StageBarrierOp(Op, name="stage_barrier", has_result=False):
    """A barrier, after which the instruction of `totals` sees what all threads have written.

    `"terrace.stage_barrier"(%totals)`
    """

    totals: ir.Value

    def check(self) -> None:
        _made_by(self.totals, RegisterTileOp)


class MultiplyOp(Op, name="multiply", has_result=False):
    """Start to add the product of one stage of two tiles to `totals`.

    A tile's major is `k` if its columns run along the sum, and `mn` if its rows do. The left one
    may have one stage, which then serves for all. It may also be totals, which are rounded to the
    right one's type, if the instruction can take them as they lie.

    `"terrace.multiply"(%totals, %left, %right, %stage) {majors = ["k", "mn"]}`
    """

    totals: ir.Value
    left: ir.Value
    right: ir.Value
    stage: ir.Value
    majors: Names

    def check(self) -> None:
        _made_by(self.totals, RegisterTileOp)
        expect(len(self.majors) == 2 and {"k", "mn"} >= set(self.majors), "needs two of k and mn")
        _made_by(self.right, SharedTileOp)
        _made_by(self.left, SharedTileOp if self.left.type.rank == 3 else RegisterTileOp)
        (rows, depth), (columns, other) = (
            tile.type.shape[-2:][:: 1 if major == "k" else -1]
            for tile, major in zip((self.left, self.right), self.majors, strict=True)
        )
        fits = depth == other and self.totals.type.shape == [rows, columns]
        expect(fits, f"cannot add {rows} by {depth} times {other} by {columns} to its totals")


class AwaitMultiplyOp(Op, name="await_multiply", has_result=False):
    """Wait for all of the multiplies into `totals` but the `pending` latest.

    `"terrace.await_multiply"(%totals) {pending = 0}`
    """

    totals: ir.Value
    pending: int

    def check(self) -> None:
        _made_by(self.totals, RegisterTileOp)


class ReadTotalsOp(Op, name="read_totals"):
    """This thread's own, in the order in which their instruction lays them out.

    `"terrace.read_totals"(%totals) : (memref<64x64xf32, 5>) -> vector<32xf32>`
    """

    totals: ir.Value

    def check(self) -> None:
        _check_share(self.totals, self.result)


class WriteTotalsOp(Op, name="write_totals", has_result=False):
    """The reverse of `terrace.read_totals`.

    `"terrace.write_totals"(%totals, %vector)`
    """

    totals: ir.Value
    share: ir.Value

    def check(self) -> None:
        _check_share(self.totals, self.share)


class StoreFactorOp(Op, name="store_factor", has_result=False):
    """Write totals to a tile of one stage, as the left factor of a product. It `rounds` to tf32.

    `"terrace.store_factor"(%totals, %tile) {rounds = false}`
    """

    totals: ir.Value
    tile: ir.Value
    rounds: bool

    def check(self) -> None:
        totals, tile = self.totals.type, self.tile.type
        _made_by(self.totals, RegisterTileOp)
        _made_by(self.tile, SharedTileOp)
        fits = tile.shape == [1, *totals.shape] and tile.element_type == totals.element_type
        expect(fits, "needs one stage that is like the totals")


class StoreTotalsOp(Op, name="store_totals", has_result=False):
    """Fill the rows of `destination`, which is in shared memory, with those from `first_row` on.

    `"terrace.store_totals"(%totals, %staged) {first_row = 64}`
    """

    totals: ir.Value
    destination: ir.Value
    first_row: int

    def check(self) -> None:
        _made_by(self.totals, RegisterTileOp)
        (rows, columns), (count, pitch) = self.totals.type.shape, self.destination.type.shape
        expect(
            0 <= self.first_row <= rows - count and pitch >= columns, "needs room for whole rows"
        )
