from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import gpu, llvm, memref, nvvm, vector

from terrace_dialects import bindings
from terrace_dialects.ops import PIECE, tiles
from terrace_passes import focus
from terrace_passes.builders import index, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index
from terrace_passes.builders.rewriting import before
from terrace_passes.builders.values import integer
from terrace_passes.framework import module_pass
from terrace_passes.gpu.kernels import gpu_kernels
from terrace_passes.gpu.memory import load_run, store_run
from terrace_passes.gpu.tiles import multiplier_of
from terrace_passes.gpu.tiles.layout import SharedTile
from terrace_passes.gpu.tiles.multiplier import Held, Operand, inline_ptx
from terrace_passes.llvm import abi
from terrace_passes.vectorize.lanes import negate


class _Totals:
    """A thread's own, as variables on its stack, which LLVM turns into registers."""

    def __init__(self, op: tiles.RegisterTileOp) -> None:
        kind, self.multiplier = op.result.type, multiplier_of(op.result)
        count = self.multiplier.count
        self._element, one = kind.element_type, values.constant(1, integer(32))
        self._places = [llvm.alloca(abi.pointer(), one, self._element) for _ in range(count)]
        self.write([values.constant(0, kind.element_type)] * count)

    def read(self) -> State:
        return [llvm.load(self._element, place) for place in self._places]

    def write(self, sums: State) -> None:
        for total, place in zip(sums, self._places, strict=True):
            llvm.store(total, place)

    def store(self, destination: ir.Value, first_row: int) -> None:
        (row, column), run, sums = self.multiplier.corner, self.multiplier.run, self.read()
        for i, (down, across) in enumerate(self.multiplier.offsets):
            if 0 <= down - first_row < destination.type.shape[0]:
                place = [row + down - first_row, column + across]
                store_run(sums[i * run : (i + 1) * run], destination, place)

    def store_factor(self, tile: SharedTile, rounds: bool) -> None:
        (row, column), run, sums = self.multiplier.corner, self.multiplier.run, self.read()
        sums, piece = _to_tf32(sums) if rounds else sums, PIECE // tile.element_bytes
        for i, (down, across) in enumerate(self.multiplier.offsets):
            within = (column + across) % piece
            number = tile.number(0, row + down, (column + across) // piece * piece) + within
            store_run(sums[i * run : (i + 1) * run], tile.array(), [number])


def _to_tf32(numbers: State) -> State:
    nearest = ir.Attribute.parse("#nvvm.fp_rnd_mode<rna>")
    words = (
        values.apply("nvvm.convert.float.to.tf32", [x], integer(32), rnd=nearest) for x in numbers
    )
    return [values.apply("arith.bitcast", [word], ir.F32Type.get()) for word in words]


def _piece_of(op: ir.OpView) -> tuple[SharedTile, Index]:
    tile = SharedTile(op.tile)
    return tile, tile.number(*map(index.behind, op.place))


def _copy_async(op: tiles.CopyAsyncOp) -> None:
    """MLIR's own op lacks the form with a predicate, and a size costs more instructions."""
    tile, number = _piece_of(op)
    start = values.apply(
        "arith.index_cast", [memref.extract_aligned_pointer_as_index(op.source)], integer(64)
    )
    base = llvm.addrspacecast(llvm.PointerType.get(1), llvm.inttoptr(llvm.PointerType.get(), start))
    source = abi.advanced(base, abi.to_word(index.behind(op.offset) * tile.element_bytes))
    text = f"cp.async.cg.shared.global [$0], [$1], {PIECE}, $2;"
    inline_ptx(text, "rlb", [tile.address(number), source, negate(op.is_valid)])


def _round(op: tiles.RoundPieceOp) -> None:
    tile, number = _piece_of(op)
    array = tile.array()
    store_run(_to_tf32(load_run(array, [number], PIECE // tile.element_bytes)), array, [number])


def _multiply(op: tiles.MultiplyOp, known: dict[ir.Value, _Totals]) -> None:
    def operand(tile: ir.Value, major: Any) -> Operand:
        return Operand(SharedTile(tile), index.of(op.stage) if tile.type.shape[0] > 1 else 0, major)

    own, right = known[op.totals], operand(op.right, op.majors[1])
    left = (
        Held.of(known[op.left].read(), right)
        if op.left in known
        else operand(op.left, op.majors[0])
    )
    own.write(own.multiplier.multiply(left, right, own.read()))


def _lower(op: ir.OpView, known: dict[ir.Value, _Totals]) -> None:
    match op:
        case tiles.CopyAsyncOp():
            _copy_async(op)
        case tiles.StorePieceOp():
            tile, number = _piece_of(op)
            vector.store(op.piece, tile.array(), [index.value(number)], alignment=PIECE)
        case tiles.RoundPieceOp():
            _round(op)
        case tiles.CommitCopiesOp():
            nvvm.cp_async_commit_group()
        case tiles.AwaitCopiesOp():
            nvvm.cp_async_wait_group(op.pending)
        case tiles.RegisterTileOp():
            known[op.result] = _Totals(op)
        case tiles.StageBarrierOp():
            known[op.totals].multiplier.before_barrier()
            gpu.barrier()
        case tiles.MultiplyOp():
            _multiply(op, known)
        case tiles.ReadTotalsOp():
            op.result.replace_all_uses_with(values.from_lanes(known[op.totals].read()))
        case tiles.WriteTotalsOp():
            own = known[op.totals]
            own.write(values.lanes_of(op.share, own.multiplier.count))
        case tiles.StoreFactorOp():
            known[op.totals].store_factor(SharedTile(op.tile), op.rounds)
        case tiles.AwaitMultiplyOp():
            own = known[op.totals]
            own.write(own.multiplier.wait(op.pending, own.read()))
        case tiles.StoreTotalsOp():
            known[op.totals].store(op.destination, op.first_row)


@module_pass
def lower_tile_ops(module: ir.Module) -> None:
    """Spell the tile level as `cp.async`, `ldmatrix`, `mma.sync`, `wgmma` and plain FMAs."""
    for kernel in focus.each(gpu_kernels(module)):
        found = [op for op in bindings.walk(kernel) if type(op).__module__ == tiles.__name__]
        known: dict[ir.Value, _Totals] = {}
        for op in found:
            with before(op):
                _lower(op, known)
        for op in reversed(found):
            op.erase()
