"""The lanes of a processor's vector registers, with a masked vector at the end of a loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from torch_mlir import ir
from torch_mlir.dialects import vector

from terrace_dialects import bindings
from terrace_passes.builders import control, index, totals, values
from terrace_passes.builders.control import State
from terrace_passes.builders.index import Index, Lane
from terrace_passes.builders.replay import Replayer
from terrace_passes.cpu import tables
from terrace_passes.cpu.memory import VectorBuffer
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.vectorize.lanes import Lanes, negate

_NARROWEST = 4


class VectorLanes(Lanes):
    def __init__(
        self, buffers: dict[ir.Value, VectorBuffer], width: int, target: CpuTarget
    ) -> None:
        super().__init__(width)
        self.buffers, self.target = buffers, target
        self.lookahead = 0
        """How many elements beyond each access to prefetch, if any."""
        self._tail_mask: ir.Value | None = None
        self._tail_size: Index = 0

    def over(
        self,
        extent: Index,
        state: State,
        body: control.LoopBody,
        tail_size: int | None = None,
        may_narrow: bool = False,
    ) -> State:
        """Loop along `extent` by whole vectors, and finish with one partial step.

        `tail_size` is the length that this step has whenever there is one, if that is known.
        """
        width = self.width
        if width == 1:
            return control.affine_for(extent, state, body)
        lane, whole, left = index.of(Lane(width)), extent // width, extent % width
        state = control.affine_for(whole, state, lambda i, s: body(i * width + lane, s))
        count = left if isinstance(left, int) or tail_size is None else tail_size

        def tail() -> State:
            if may_narrow and isinstance(count, int) and width.bit_count() == 1:
                self.width = max(1 << (count - 1).bit_length(), min(width, _NARROWEST))
            with nullcontext() if count == self.width else self.partly(count):
                results = body(whole * width + index.of(Lane(self.width)), state)
            self.width = width
            return results

        if isinstance(left, int) or count == 0:
            return tail() if count else state
        return control.if_else(index.compare("ne", left, 0), tail, lambda: state)

    @contextmanager
    def partly(self, count: Index) -> Iterator[None]:
        flags = ir.VectorType.get([self.width], values.integer(1))
        with self.masked(vector.create_mask(flags, [index.value(count)])):
            self._tail_mask, self._tail_size = self.mask, count
            yield

    @contextmanager
    def apart(self, width: int) -> Iterator[None]:
        """Other lanes for a while, which are all active."""
        outer, self.width, self.mask = (self.width, self.mask), width, None
        yield
        self.width, self.mask = outer

    def fetch(self, source: ir.Value, position: Sequence[Index]) -> ir.Value:
        buffer, mask = self.buffers[source], self.mask
        is_a_table = source.type.shape == [256] and buffer.element_bytes == 1
        if (
            is_a_table
            and buffer.strides == [1]
            and index.is_varying(index.without_lanes(position[0]))
        ):
            found = tables.look_up(buffer, index.value(position[0]), self.target)
            if found is not None:
                return found
        if mask is not None and mask is self._tail_mask:  # Then lane 0 is active.
            is_uniform = not any(map(index.is_varying, position))
            mask = None if is_uniform or buffer.holds_all_lanes(position, self.width) else mask
        self._look_ahead(buffer, position)
        return buffer.load(position, self.width, mask)

    def store(self, value: ir.Value, destination: ir.Value, position: Sequence[Index]) -> None:
        self._look_ahead(self.buffers[destination], position)
        is_tail = self.mask is not None and self.mask is self._tail_mask
        count = self._tail_size if is_tail and isinstance(self._tail_size, int) else None
        self.buffers[destination].store(value, position, self.width, self.mask, count)

    def store_words(self, parts: State, destination: ir.Value, first: Sequence[Index]) -> None:
        """Each lane's parts go side by side along the last axis, which they fill."""
        buffer, count, word = self.buffers[destination], len(parts), values.integer(32)
        if buffer.strides[-2] != count:
            for number, part in enumerate(parts):
                self.store(part, destination, [*first[:-1], number])
            return
        element, total = values.element_type(parts[0]), values.constant(0, word)
        for number, part in enumerate(parts):
            bits = values.apply("arith.bitcast", [part], values.integer(element.width))
            shift = values.constant(number * element.width, word)
            bits = values.apply("arith.shli", [values.apply("arith.extui", [bits], word), shift])
            total = values.apply("arith.ori", [total, bits])
        width, mask = self.width * count, self.mask
        run = vector.bitcast(ir.VectorType.get([width], element), values.splat(total, self.width))
        position = [*map(index.without_lanes, first[:-1]), index.of(Lane(width))]
        if mask is not None:
            mask = vector.shuffle(mask, mask, [lane // count for lane in range(width)])
        buffer.store(run, position, width, mask, None)

    def _look_ahead(self, buffer: VectorBuffer, position: Sequence[Index]) -> None:
        if self.lookahead:
            address = buffer.address(position)
            first = index.without_lanes(address)
            if first != address and not index.is_varying(first):
                buffer.prefetch(first + self.lookahead)

    def check(self, condition: ir.Value, shown: list[ir.Value], message: str) -> None:
        if self.mask is None and not any(map(values.width_of, [condition, *shown])):
            return super().check(condition, shown, message)
        failing = values.splat(negate(condition), self.width)
        if self.mask is not None:
            failing = values.apply("arith.andi", [failing, self.mask])

        def report_first_failure() -> State:
            numbers = values.select(
                failing, index.value(index.of(Lane(self.width))), index.value(self.width)
            )
            lane = totals.across_lanes("minui", numbers)
            of_lane = [
                vector.extract(x, [lane], [bindings.DYNAMIC]) if values.width_of(x) else x
                for x in shown
            ]
            Replayer.check(self, values.constant(0, values.integer(1)), of_lane, message)
            return []

        control.if_else(totals.across_lanes("or", failing), report_first_failure, list)
        return None
