"""Loop nests: the form of `linalg.generic` that every pass builds and reads.

A nest has one result. Its first loops run over that result, in order, and any others are
reduced. It reads through an indexing map where that can be tiled, and through `tensor.extract`
where the position comes from data or is only valid under a condition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.attributes import Attribute
from terrace_dialects.ops import CheckOp, routines
from terrace_passes.builders import control, index, shaped, values
from terrace_passes.builders.index import Index, Loop, Quotient, Remainder

NEST = ["linalg.generic"]
LABEL = Attribute("label", str, [*NEST, "scf.forall", *routines.NAMES])
"""The kinds of op that a nest computes, from which its kernel is named."""
TYPICAL = Attribute("typical", int)
"""On an op that computes a size: the value to schedule for."""
LOADS = ("tensor.extract", "memref.load")


@dataclass(frozen=True)
class Read:
    source: ir.Value
    position: tuple[Index, ...]

    @property
    def moving_position(self) -> list[Index]:
        """Along the axes that have more than one element."""
        sizes = zip(self.position, self.source.type.shape, strict=True)
        return [position for position, size in sizes if size != 1]


class NestBuilder:
    """Collects a nest's reads while its body is built, inside `with ir.InsertionPoint(block)`."""

    def __init__(self, shape: Sequence[Index], reduced: Sequence[Index] = ()) -> None:
        self._rank = len(shape)
        self._extents = [*shape, *(extent for extent in reduced if extent != 1)]
        loops = iter(range(self._rank, len(self._extents)))
        self.point: list[Index] = [0 if n == 1 else index.loop(i) for i, n in enumerate(shape)]
        self.point += [0 if extent == 1 else index.loop(next(loops)) for extent in reduced]
        self._reads: dict[Read, ir.Value] = {}
        self._draft = bindings.create(index.NEST_DRAFT, regions=1)
        self.block = self._draft.regions[0].blocks.append()

    def read(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        read = Read(source, tuple(position))
        if read not in self._reads:
            if control.current_block() != self.block or not self._fits_a_map(read):
                return shaped.extract(source, position)
            self._add(read)
        return self._reads[read]

    def _add(self, read: Read) -> None:
        self._reads[read] = self.block.add_argument(
            read.source.type.element_type, ir.Location.current
        )

    def _fits_a_map(self, read: Read) -> bool:
        with ir.InsertionPoint(self._draft):
            shape = shaped.shape_of(read.source)
        for position, size in zip(read.position, shape, strict=True):
            # A bare loop in a map claims that the axis is exactly as long as the loop.
            if (loop := bare_loop(position)) is not None and self._extents[loop] != size:
                return False
        return all(map(_is_tileable, read.position))

    def finish(self, destination: ir.Value, element: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Build the op. `element` turns the destination's element into the new one."""
        self._give_every_loop_an_operand()
        current = self.block.add_argument(destination.type.element_type, ir.Location.current)
        with ir.InsertionPoint(self.block):
            bindings.create("linalg.yield", [element(current)])
        count, rank = len(self._extents), self._rank
        positions = [read.position for read in self._reads] + [tuple(map(index.loop, range(rank)))]
        context = ir.Context.current
        op = bindings.create(
            "linalg.generic",
            [*(read.source for read in self._reads), destination],
            [destination.type],
            regions=1,
            indexing_maps=[_indexing_map(count, position, context) for position in positions],
            iterator_types=_iterator_types(rank, count, context),
            operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(self._reads), 1]),
        )
        self.block.append_to(op.regions[0])
        self._draft.erase()
        return op.result

    def _give_every_loop_an_operand(self) -> None:
        """`linalg` takes extents from operands, so a pooling window needs an unread one."""
        known = {bare_loop(position) for read in self._reads for position in read.position}
        missing = [loop for loop in range(self._rank, len(self._extents)) if loop not in known]
        if missing:
            window = shaped.empty([self._extents[loop] for loop in missing], values.integer(8))
            self._add(Read(window, tuple(map(index.loop, missing))))


def bare_loop(position: Index) -> int | None:
    if isinstance(position, int) or position.constant or len(position.terms) > 1:
        return None
    ((atom, factor),) = position.terms.items()
    return atom.position if isinstance(atom, Loop) and factor == 1 else None


def _is_tileable(position: Index) -> bool:
    """Whether a tile of the loops reads a slice that starts where the tile's first point reads."""
    if isinstance(position, int):
        return True
    for atom, factor in position.terms.items():
        if isinstance(atom, Remainder):
            return position == index.of(atom) and bare_loop(atom.dividend) is not None
        is_loop = isinstance(atom, Loop)
        is_quotient = isinstance(atom, Quotient) and bare_loop(atom.dividend) is not None
        if factor < 0 or not (is_loop or is_quotient):
            return False
    return position.constant >= 0


@bindings.remembered
def _positions_of(maps: ir.Attribute) -> list[tuple[Index, ...]]:
    mappings = [attribute.value for attribute in maps]
    loops = list(map(index.loop, range(mappings[0].n_dims)))
    return [tuple(index.from_affine(x, loops) for x in own.results) for own in mappings]


@bindings.remembered
def _iterator_types(rank: int, loops: int, context: ir.Context) -> ir.Attribute:
    kinds = ["parallel"] * rank + ["reduction"] * (loops - rank)
    return ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{x}>") for x in kinds])


@bindings.remembered
def _indexing_map(loops: int, position: tuple[Index, ...], context: ir.Context) -> ir.Attribute:
    variables: dict[index.Atom, ir.AffineExpr] = {
        Loop(i): ir.AffineDimExpr.get(i) for i in range(loops)
    }
    results = [index.to_affine(coordinate, variables.__getitem__) for coordinate in position]
    return ir.AffineMapAttr.get(ir.AffineMap.get(loops, 0, results))


def fill(element: ir.Value, destination: ir.Value) -> ir.Value:
    op = bindings.create(
        "linalg.fill",
        [element, destination],
        [destination.type],
        regions=1,
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 1]),
    )
    block = op.regions[0].blocks.append(element.type, element.type)
    with ir.InsertionPoint(block):
        bindings.create("linalg.yield", [block.arguments[0]])
    return op.result


def copy(source: ir.Value, element_type: ir.Type | None = None) -> ir.Value:
    """A new tensor with the same bits."""
    shape = shaped.shape_of(source)
    destination = shaped.empty(shape, element_type or source.type.element_type)
    builder = NestBuilder(shape)
    with ir.InsertionPoint(builder.block):
        element = builder.read(source, builder.point)
        if element_type:
            element = values.apply("arith.bitcast", [element], element_type)
    result = builder.finish(destination, lambda _: element)
    LABEL.set(result.owner, "copy")
    return result


def is_nest(op: ir.OpView | None) -> bool:
    return op is not None and bindings.op_name(op) == "linalg.generic"


class Nest:
    """A view of an existing `linalg.generic`, on tensors or on memrefs."""

    def __init__(self, op: ir.OpView) -> None:
        self.op = op
        self.body = bindings.body_of(op)
        *self.inputs, self.destination = op.operands
        self.rank: int = self.destination.type.rank
        self.loop_count = len(op.attributes["iterator_types"])

    @cached_property
    def reads(self) -> list[Read]:
        """One for each input, in terms of `Loop` atoms."""
        return list(map(Read, self.inputs, _positions_of(self.op.attributes["indexing_maps"])))

    @cached_property
    def data_reads(self) -> list[Read]:
        """The reads whose elements are used, unlike those that only give a window's extent."""
        arguments = self.body.arguments
        return [read for read, a in zip(self.reads, arguments, strict=False) if bindings.users(a)]

    @cached_property
    def accumulator(self) -> ir.OpView | None:
        """The op that takes in the total, if there is one."""
        return next(iter(bindings.users(list(self.body.arguments)[-1])), None)

    @property
    def is_reduction(self) -> bool:
        return self.accumulator is not None

    @cached_property
    def body_ops(self) -> list[ir.OpView]:
        return bindings.walk(self.op)

    @cached_property
    def loads(self) -> list[ir.OpView]:
        """The reads that are in the body, and not in the indexing maps."""
        return [op for op in self.body_ops if bindings.op_name(op) in LOADS]

    def position_of(self, value: ir.Value) -> Index | None:
        """A value of the body in terms of loops and outer values, if it is affine in those."""
        op = bindings.producer(value)
        name = bindings.producer_name(value)
        if op is None or op not in self._own_ops:
            return None if value.owner in {self.body} else index.of(value)
        if name == "linalg.index":
            return index.loop(bindings.get_attribute(op, "dim"))
        if name == "arith.constant":
            return index.of(value)
        operands = [self.position_of(x) for x in op.operands] if name == "affine.apply" else [None]
        known = [operand for operand in operands if operand is not None]
        if len(known) < len(operands):
            return None
        return index.from_affine(op.attributes["map"].value.results[0], known)

    @cached_property
    def _own_ops(self) -> set[ir.OpView]:
        return set(self.body_ops)

    def loaded_position(self, load: ir.OpView) -> Read | None:
        source, *coordinates = load.operands
        known = [i for i in map(self.position_of, coordinates) if i is not None]
        return Read(source, tuple(known)) if len(known) == len(coordinates) else None

    @cached_property
    def known_reads(self) -> list[Read]:
        """Of data, by maps and by loads, where the loops alone give the position."""
        return [*self.data_reads, *filter(None, map(self.loaded_position, self.loads))]

    def extent_sources(self) -> list[tuple[ir.Value, int]]:
        """For each loop, an operand and the axis of it that is as long as the loop."""
        sources = {loop: (self.destination, loop) for loop in range(self.rank)}
        for read in self.reads:
            for axis, position in enumerate(read.position):
                if (loop := bare_loop(position)) is not None:
                    sources.setdefault(loop, (read.source, axis))
        return [sources[loop] for loop in range(self.loop_count)]

    def static_extents(self) -> list[int]:
        return list(self._static_extents)

    @cached_property
    def _static_extents(self) -> list[int]:
        return [operand.type.shape[axis] for operand, axis in self.extent_sources()]

    def extents(self) -> list[Index]:
        sources = self.extent_sources()
        shapes = {operand: shaped.shape_of(operand) for operand in dict(sources)}
        return [shapes[operand][axis] for operand, axis in sources]

    def reads_in_place(self, read: Read) -> bool:
        """Whether each point of the result reads the same point of the operand."""
        shape = self.destination.type.shape
        return read.source.type.shape == shape and all(
            position == index.loop(axis) or (position == 0 and shape[axis] == 1)
            for axis, position in enumerate(read.position)
        )


@dataclass(frozen=True)
class Slice:
    """A value of a nest's body, and the part of the body that computes it."""

    nest: Nest
    value: ir.Value

    @cached_property
    def _parts(self) -> tuple[list[ir.OpView], set[ir.Value]]:
        """A check has no result, and belongs to the value that it makes safe."""
        found, needed = [], {self.value}
        for op in reversed(list(self.nest.body.operations)):
            is_its_check = isinstance(op, CheckOp) and op.condition in needed
            if is_its_check or needed.intersection(op.results):
                found.append(op)
                needed.update(bindings.captured_values([op]))
        return found[::-1], needed

    @property
    def ops(self) -> list[ir.OpView]:
        return self._parts[0]

    @property
    def reads(self) -> dict[ir.Value, Read]:
        """By the body's argument that stands for each."""
        pairs = zip(self.nest.body.arguments, self.nest.reads, strict=False)
        return {argument: read for argument, read in pairs if argument in self._parts[1]}
