"""GPU schedules: which tile of a step a block computes, and how its threads share that tile."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.analysis.chain import Box, Chain
from terrace_passes.analysis.contraction import Product
from terrace_passes.analysis.step import Step
from terrace_passes.builders import shaped
from terrace_passes.cpu.schedule import Extent, extents_of, tile_from_inside, vector_loop_of

WARP = 32
THREADS = 256
"""In every block."""
SHARED_BYTES = 48 * 1024
"""What every GPU gives a block without being asked."""

_ENOUGH_BLOCKS = 216
"""Two for each multiprocessor of a large GPU. Smaller tiles are taken until there are as many."""
_POINTS_PER_THREAD = 4
_TERMS_PER_THREAD = 8
"""With fewer, combining the threads' totals would take longer than computing them."""
_LONGEST_CHAINED = 2**14
"""The most points, reduced ones included, that a block may have in one step of a chain."""
_LEAST_SIDE = 4
_LEAST_GROUP = 16
_PRODUCT_TILES = ((128, 64), (128, 32), (64, 64), (64, 32), (32, 64), (32, 32))


@dataclass(frozen=True)
class Teams:
    """Each point is computed by a team of `lanes * slices` threads."""

    lanes: int = 1
    """Neighbouring threads of one warp, which combine their totals by shuffles."""
    slices: int = 1
    """Groups of lanes from all over the block, which combine theirs in shared memory."""

    @property
    def size(self) -> int:
        return self.lanes * self.slices


@dataclass(frozen=True)
class ProductTile:
    """A block multiplies `rows` by `depth` and `depth` by `columns` tiles in shared memory."""

    rows: int
    columns: int
    depth: int
    row_loops: Sequence[int]
    mma: str = ""
    """The type in which tensor cores multiply, if they do."""


Layout = Teams | ProductTile
_ATTRIBUTES: dict[str, type[Layout]] = {"terrace.teams": Teams, "terrace.product": ProductTile}


def attach(layout: Layout, op: ir.OpView) -> None:
    (name,) = (name for name, kind in _ATTRIBUTES.items() if isinstance(layout, kind))
    bindings.set_attribute(op, name, asdict(layout))


def layout_of(op: ir.OpView) -> Layout:
    found = (
        kind(**bindings.get_attribute(op, name))
        for name, kind in _ATTRIBUTES.items()
        if name in op.attributes
    )
    return next(found, Teams())


def _power_above(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _power_below(size: int) -> int:
    return 1 << max(size.bit_length() - 1, 0)


def _lanes_for(step: Step) -> int:
    """Neighbouring threads should read neighbouring elements, be those terms or points."""
    terms = math.prod(step.typical_extents[step.first.rank :])
    is_along_terms = vector_loop_of(step.first, extents_of(step)) >= step.first.rank
    return min(_power_above(terms), WARP) if is_along_terms and terms > _LEAST_SIDE else 1


def teams_for(step: Step, points: int) -> Teams:
    """Threads that a tile of `points` would leave idle take a share of each point's terms."""
    lanes, terms = _lanes_for(step), math.prod(step.typical_extents[step.first.rank :])
    spare = max(THREADS // (lanes * _power_above(points)), 1)
    return Teams(lanes, min(spare, _power_below(terms // (lanes * _TERMS_PER_THREAD))))


def schedule_teams(step: Step) -> tuple[list[int], Teams]:
    result, lanes = extents_of(step)[: step.first.rank], _lanes_for(step)
    if step.reduction:
        terms = math.prod(step.typical_extents[len(result) :])
        most = THREADS // lanes
        team = _power_below(terms // (lanes * _TERMS_PER_THREAD))
        least = max(most // team, WARP // lanes)
    else:
        least, most = THREADS, THREADS * _POINTS_PER_THREAD
    share = _power_below(math.prod(extent.size for extent in result) // _ENOUGH_BLOCKS)
    points = min(max(share, least), most)
    tile = tile_from_inside(result, points, len(result) - 1, min(points, WARP))
    return tile, teams_for(step, math.prod(map(min, tile, step.typical_extents)))


def _row_tile(extents: Sequence[Extent], rows: int) -> list[int]:
    """The box of at most `rows` points, of which the fewest cover the loops."""
    best: dict[int, tuple[int, list[int]]] = {rows: (1, [])}
    for extent in reversed(extents):
        found: dict[int, tuple[int, list[int]]] = {}
        for room, (count, tile) in best.items():
            # A size that is not fixed may turn out larger, so it takes what room is left.
            for size in range(min(room, extent.size) if extent.is_fixed else room, 0, -1):
                option = count * -(-extent.size // size), [size, *tile]
                if option[0] < found.setdefault(room // size, option)[0]:
                    found[room // size] = option
        best = found
    return min(best.values(), key=lambda option: option[0])[1]


def is_product(step: Step) -> bool:
    """Whether tiles in shared memory would be used often enough to repay filling them."""
    product = Product.of(step.first)
    if product is None:
        return False
    *outer, columns = extents_of(step)[: step.first.rank]
    rows = [outer[loop] for loop in product.row_loops]
    group = product.group

    def is_wide(side: Sequence[Extent]) -> bool:
        return math.prod(n.size if n.is_fixed else _LEAST_SIDE for n in side) >= _LEAST_SIDE

    starts_anywhere = all(n.step == 1 for n in outer) and columns.step in (1, group)
    has_wide_groups = group is None or group >= _LEAST_GROUP
    return is_wide(rows) and is_wide([columns]) and starts_anywhere and has_wide_groups


def _mma_type(product: Product, allows_tf32: bool) -> str:
    left, right = (
        narrow and narrow[0] for narrow in (product.left.narrowed(), product.right.narrowed())
    )
    if left and left == right:
        return left
    return "tf32" if allows_tf32 and product.left.value.type.width == 32 else ""


def schedule_product(step: Step, allows_tf32: bool) -> tuple[list[int], ProductTile]:
    """The tile that costs least, counting what is loaded, multiplied and left idle."""
    product = Product.of(step.first)
    assert product
    result = extents_of(step)[: step.first.rank]
    row_loops, group, mma = product.row_loops, product.group, _mma_type(product, allows_tf32)
    element_bytes = shaped.element_bytes(step.first.destination.type)

    def tile_for(rows: int, columns: int) -> list[int]:
        sizes = dict(zip(row_loops, _row_tile([result[i] for i in row_loops], rows), strict=True))
        return [*(sizes.get(loop, 1) for loop in range(len(result) - 1)), group or columns]

    def cost(shape: tuple[int, int]) -> int:
        tile = tile_for(*shape)
        blocks = math.prod(-(-extent.size // n) for extent, n in zip(result, tile, strict=True))
        per_step = math.prod(shape) + 16 * sum(shape)
        return max(blocks, _ENOUGH_BLOCKS // 2) * -(-tile[-1] // shape[1]) * per_step

    # The totals pass through shared memory too, with some padding.
    fitting = [s for s in _PRODUCT_TILES if math.prod(s) * element_bytes <= SHARED_BYTES * 3 // 4]
    rows, columns = min(fitting, key=cost)
    depth = 32 if mma in ("f16", "bf16") else 16
    return tile_for(rows, columns), ProductTile(rows, columns, depth, row_loops, mma)


def tile_of_rows(steps: Sequence[Step]) -> list[int] | None:
    """Whole rows of a chain's last step, if its others then fit a block and repeat no work."""
    last, chain = steps[-1], Chain(steps)
    if last.first.rank == 0:
        return None
    outer = extents_of(last)[: last.first.rank - 1]
    share = math.prod(last.typical_extents) // _ENOUGH_BLOCKS
    points = min(max(share, THREADS), THREADS * _POINTS_PER_THREAD)
    length = math.prod(last.typical_extents[len(outer) :])
    tile = tile_from_inside(outer, max(points // length, 1), 0, 1)
    tile = [
        0 if n.is_fixed and size >= n.size else size for n, size in zip(outer, tile, strict=True)
    ]
    tile.append(0)
    if (sizes := chain.typical_sizes(tile)) is None:
        return None
    tasks = math.prod(
        n.size / min(size, n.size) for n, size in zip(outer, tile, strict=False) if size
    )
    for step, own in zip(steps, sizes, strict=True):
        repeats = tasks * math.prod(own) > 1.001 * math.prod(step.typical_extents)
        if repeats or math.prod(own) > _LONGEST_CHAINED:
            return None
    return tile if _local_bytes(chain, tile) <= SHARED_BYTES * 3 // 4 else None


def _local_bytes(chain: Chain, tile: list[int]) -> float:
    """Of the tiles that pass between steps. Shared memory cannot hold one of unknown size."""
    total = 0
    for step, box in zip(chain.steps[:-1], chain.typical_boxes(tile), strict=False):
        if not _is_bounded(step, box):
            return math.inf
        points = math.prod(shaped.static_sizes(box.sizes[: step.first.rank]))
        total += points * shaped.element_bytes(step.last.destination.type)
    return total


def _is_bounded(step: Step, box: Box) -> bool:
    loops = zip(box.offsets, step.last.destination.type.shape, strict=False)
    return all(offset != 0 or size != bindings.DYNAMIC for offset, size in loops)
