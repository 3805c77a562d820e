import bisect
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from torch_mlir import ir

from terrace_dialects import bindings, ops
from terrace_dialects.attributes import MODULE, Attribute
from terrace_dialects.dtypes import F64
from terrace_passes.analysis import host
from terrace_passes.bufferize.lifetimes import Timeline
from terrace_passes.builders import index, shaped
from terrace_passes.builders.index import Index
from terrace_passes.builders.nest import TYPICAL
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.builders.scalar import Scalar
from terrace_passes.framework import module_pass

ALIGNMENT = 64
_SIZE = Attribute("arena_size", tuple[int, bool], MODULE)


@dataclass(frozen=True)
class Request:
    size: int
    start: int
    end: int


def assign_offsets(requests: Sequence[Request]) -> tuple[list[int], int]:
    """Offsets at which no two live blocks overlap, by best fit in order of time, and the total."""
    events = [(r.start, False, i) for i, r in enumerate(requests) if r.size]
    events += [(r.end, True, i) for i, r in enumerate(requests) if r.size]
    offsets, total = [0] * len(requests), 0
    holes: list[tuple[int, int]] = []
    for _, is_release, number in sorted(events):
        size = requests[number].size
        if is_release:
            _release(holes, offsets[number], offsets[number] + size)
            continue
        fitting = [hole for hole in holes if hole[1] - hole[0] >= size]
        at_top = holes[-1] if holes and holes[-1][1] == total else (total, total)
        low, high = min(fitting, key=lambda hole: hole[1] - hole[0], default=at_top)
        if low < high:
            place = holes.index((low, high))
            holes[place : place + 1] = [(low + size, high)] if low + size < high else []
        offsets[number], total = low, max(total, low + size)
    return offsets, total


def _release(holes: list[tuple[int, int]], low: int, high: int) -> None:
    place = bisect.bisect(holes, (low, high))
    if place < len(holes) and holes[place][0] == high:
        high = holes.pop(place)[1]
    if place and holes[place - 1][1] == low:
        place -= 1
        low = holes.pop(place)[0]
    holes.insert(place, (low, high))


def arena_size(module: ir.Module) -> tuple[int, bool]:
    """Its bytes when symbols have their typical values, and whether it is the same for all."""
    return _SIZE.get(module) or (0, True)


def _plan_function(function: ir.OpView, module: ir.Module) -> None:
    timeline = Timeline(function)
    allocations = [op for op in timeline.ops if isinstance(op, ops.AllocOp)]
    if not allocations:
        return
    first = bindings.ancestor_in(function.entry_block, allocations[0])

    # Buffers whose sizes are multiples of the same unknown share a zone, planned in those units.
    zones: dict[tuple[tuple[ir.Value, ...], int], list[tuple[ops.AllocOp, Request]]] = defaultdict(
        list
    )
    for op in allocations:
        lifetime = timeline.lifetime(op.result)
        definitions = [bindings.producer(size) for size in op.sizes]
        is_sized_on_entry = all(
            d and timeline.start[d] < timeline.start[first] for d in definitions
        )
        if lifetime.is_given_away or not is_sized_on_entry:
            continue
        fixed = math.prod(size for size in op.result.type.shape if size != bindings.DYNAMIC)
        fixed *= shaped.element_bytes(op.result.type)
        granule = math.gcd(fixed, ALIGNMENT) if op.sizes else ALIGNMENT
        request = Request(
            -(-fixed // granule), _first_use(op, timeline), timeline.end(lifetime.last_user)
        )
        sizes = tuple(sorted(op.sizes, key=lambda size: timeline.start[size.owner]))
        zones[sizes, granule].append((op, request))
    if not zones:
        return

    placed: list[tuple[ops.AllocOp, Index]] = []
    with before(first, ir.Location.unknown()):
        total: Index = 0
        typical_total, estimates = 0, list[Scalar]()
        for (sizes, granule), members in zones.items():
            # A size may be negative if it belongs to a branch that will not be taken.
            extents = [index.maximum(index.of(size), 0) for size in sizes]
            count = index.product(extents)
            unit = index.computed(index.ceildiv(count * granule, ALIGNMENT) * ALIGNMENT)
            offsets, units = assign_offsets([request for _, request in members])
            placed += [(op, total + unit * n) for (op, _), n in zip(members, offsets, strict=True)]
            total = index.computed(total + unit * units)
            if sizes:
                factors = (Scalar.from_index(extent).cast(F64) for extent in extents)
                estimates.append(reduce(operator.mul, factors) * float(units * granule))
            typical = math.prod(TYPICAL.get(n.owner) or 1 for n in sizes)
            typical_total += units * -(-typical * granule // ALIGNMENT) * ALIGNMENT
        if estimates:  # In floats, which do not wrap around as the total may have.
            fits = reduce(operator.add, estimates) < 2.0**62
            ops.CheckOp.create(condition=fits.value, values=[], message="a size overflows")
        _SIZE.set(module, (min(typical_total, 2**62), isinstance(total, int)))
        block = ir.MemRefType.get(shaped.static_sizes([total]), ir.IntegerType.get_signless(8))
        arena = ops.ArenaOp.create([block], sizes=shaped.dynamic_sizes([total])).result
    for op, offset in placed:
        with before(op):
            view = shaped.view(arena, offset, op.result.type, op.sizes)
        replace(op, [view])


def _first_use(op: ops.AllocOp, timeline: Timeline) -> int:
    """A buffer needs no room until it is written, which may be well after its `alloc`."""
    users = [u for u in bindings.users(op.result) if u.operation.block == op.operation.block]
    is_plain = len(users) == len(bindings.users(op.result))
    return min(map(timeline.start.__getitem__, users if users and is_plain else [op]))


@module_pass
def plan_arena(module: ir.Module) -> None:
    """Place buffers in one arena, reusing the room of those that are no longer needed.

    Offsets are expressions of the input sizes. A buffer whose size depends on data, or that a
    loop or branch hands on, remains a `terrace.alloc`.
    """
    for function in host.hosts(module):
        _plan_function(function, module)
