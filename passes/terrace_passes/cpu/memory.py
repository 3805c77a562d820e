"""Vector loads and stores, chosen by how an address changes from lane to lane."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import memref, vector

from terrace_dialects import bindings
from terrace_passes.builders import index, shaped, values
from terrace_passes.builders.index import Index, Lane


class VectorBuffer:
    """A memref seen as one run of elements, so that an address is a single `Index`."""

    def __init__(self, source: ir.Value) -> None:
        kind = source.type
        self.element_bytes = shaped.element_bytes(kind)
        self._shape, self._element = kind.shape, kind.element_type
        metadata = memref.ExtractStridedMetadataOp(source)
        static = kind.get_strides_and_offset()[0]
        self.strides: list[Index] = [
            index.of(dynamic) if stride == bindings.DYNAMIC else stride
            for stride, dynamic in zip(static, metadata.strides, strict=True)
        ]
        span = index.computed(self.address([size - 1 for size in shaped.shape_of(source)]) + 1)
        layout = ir.StridedLayoutAttr.get(bindings.DYNAMIC, [1])
        flat = ir.MemRefType.get(shaped.static_sizes([span]), self._element, layout)
        offset = index.of(metadata.offset)
        self._flat = shaped.strided_op(
            "memref.reinterpret_cast", [metadata.base_buffer], [flat], [offset], [span]
        ).result

    def address(self, position: Sequence[Index]) -> Index:
        return sum((i * stride for i, stride in zip(position, self.strides, strict=True)), 0)

    def holds_all_lanes(self, position: Sequence[Index], width: int) -> bool:
        """Whether the other lanes are in range if the first is, as in a padded panel."""
        outer_varies = any(map(index.is_varying, position[:-1]))
        is_whole_axis = bool(position) and position[-1] == index.of(Lane(width))
        return is_whole_axis and not outer_varies and self._shape[-1] >= width

    def load(self, position: Sequence[Index], width: int, mask: ir.Value | None) -> ir.Value:
        """One scalar if all lanes read the same element and none is masked, else a vector."""
        address = self.address(position)
        if mask is None and not index.is_varying(address):
            return memref.load(self._flat, [index.value(address)])
        result = ir.VectorType.get([width], self._element)
        first = _first_of_run(address, width)
        if first is not None and mask is None:
            return vector.load(result, self._flat, [first])
        zeros = values.splat(values.constant(0, self._element), width)
        if first is not None:
            return vector.maskedload(result, self._flat, [first], mask, zeros)
        base, offsets = _base_and_offsets(address, width)
        return vector.gather(result, self._flat, [base], offsets, _all_or(mask, width), zeros)

    def load_run(self, first: Index, count: int) -> ir.Value:
        result = ir.VectorType.get([count], self._element)
        return vector.load(result, self._flat, [index.value(first)])

    def prefetch(self, address: Index) -> None:
        """The address may lie beyond the buffer."""
        memref.prefetch(self._flat, [index.value(address)], False, 2, True)

    def store(
        self,
        value: ir.Value,
        position: Sequence[Index],
        width: int,
        mask: ir.Value | None,
        count: int | None,
    ) -> None:
        """With a `count`, the mask is known to select that many leading lanes."""
        address = self.address(position)
        if not index.is_varying(address):
            memref.store(value, self._flat, [index.value(address)])
            return
        value, first = values.splat(value, width), _first_of_run(address, width)
        if first is None:
            base, offsets = _base_and_offsets(address, width)
            vector.scatter(None, self._flat, [base], offsets, _all_or(mask, width), value)
        elif mask is None:
            vector.store(value, self._flat, [first])
        elif count == 1:  # LLVM 22's optimizer aborts on some shuffles that give one lane.
            memref.store(vector.extract(value, [], [0]), self._flat, [first])
        elif count:  # Some processors take 20 cycles over a masked store.
            vector.store(vector.shuffle(value, value, list(range(count))), self._flat, [first])
        else:
            vector.maskedstore(self._flat, [first], mask, value)


def _first_of_run(address: Index, width: int) -> ir.Value | None:
    """Lane 0's address, if the lanes' addresses follow each other."""
    first = address - index.of(Lane(width))
    return None if index.is_varying(first) else index.value(first)


def _base_and_offsets(address: Index, width: int) -> tuple[ir.Value, ir.Value]:
    """With a fixed stride the offsets are constants, which spares the vector arithmetic."""
    steps = index.of(Lane(width)) * index.factor_of(Lane(width), address)
    base = 0 if index.is_varying(address - steps) else address - steps
    return index.value(base), values.splat(index.value(address - base), width)


def _all_or(mask: ir.Value | None, width: int) -> ir.Value:
    return values.splat(values.constant(1, values.integer(1)), width) if mask is None else mask
