"""Kernels of a GPU that are no loop nests, since their threads work together on each row.

They last from `legalize` to `build-block-tiles`. Each writes its last operand, a tensor and later
a memref, and gives it back. Types have lost their signs by then, so `element` has the real one.
"""

from torch_mlir import ir

from terrace_dialects import dtypes
from terrace_dialects.definition import Op, expect
from terrace_dialects.dtypes import DType
from terrace_dialects.ops.reduction import REDUCTIONS


class RoutineOp(Op):
    def check(self) -> None:
        expect(self.result.type == self.destination.type, "must give its destination")
        self.check_operands()

    def check_operands(self) -> None:
        raise NotImplementedError


def _expect(value: ir.Value, dtype: DType, rank: int, last: int | None = None) -> None:
    kind, stored = value.type, dtypes.to_storage(dtype)
    fits = (kind.element_type, kind.rank) == (stored, rank) and last in (None, *kind.shape[-1:])
    expect(fits, f"needs {rank} axes of {stored}{f', the last of {last}' * bool(last)}, not {kind}")


class ScanPartsOp(RoutineOp, name="scan_parts"):
    """`terrace.scan`, in parts of `length` elements, given the `totals` of each row's parts.

    With a length of 0 a row is one part, and the totals are not read.

    `"terrace.scan_parts"(%x, %totals, %y) {kind = "add", element = f32, length = 8192}`
    """

    source: ir.Value
    totals: ir.Value
    destination: ir.Value
    kind: str
    element: DType
    length: int

    def check_operands(self) -> None:
        expect(self.kind in REDUCTIONS and self.length >= 0, "needs a kind of sum and a length")
        for operand in self.operands:
            _expect(operand, self.element, 2)


class CompactOp(RoutineOp, name="compact"):
    """`terrace.nonzero`, in parts as for `terrace.scan_parts`, given the `counts` of each part.

    `"terrace.compact"(%mask, %counts, %positions) {length = 8192}`
    """

    mask: ir.Value
    counts: ir.Value
    destination: ir.Value
    length: int

    def check_operands(self) -> None:
        _expect(self.mask, dtypes.BOOL, self.mask.type.rank)
        _expect(self.counts, dtypes.I64, 2)
        _expect(self.destination, dtypes.I64, 2, self.mask.type.rank)


class SortRunsOp(RoutineOp, name="sort_runs"):
    """Sort each run of `length` keys in each row, as `terrace.argsort` would.

    It gives pairs: an unsigned number that is in the wanted order, and the key's position.

    `"terrace.sort_runs"(%keys, %pairs) {element = f32, descending = true, length = 2048}`
    """

    keys: ir.Value
    destination: ir.Value
    element: DType
    descending: bool
    length: int

    def check_operands(self) -> None:
        _expect(self.keys, self.element, 2)
        _expect(self.destination, dtypes.I64, 3, 2)
        expect(self.length > 1 and self.length.bit_count() == 1, "needs a power of two keys")


class MergeRunsOp(RoutineOp, name="merge_runs"):
    """Round `number` of `rounds`, which together merge each row's sorted runs of `length` pairs.

    Only the first `count` pairs of each run are read or written, or all if that is 0.

    `"terrace.merge_runs"(%pairs, %merged) {length = 2048, number = 0, rounds = 2, count = 100}`
    """

    pairs: ir.Value
    destination: ir.Value
    length: int
    number: int
    rounds: int
    count: int

    def check_operands(self) -> None:
        for operand in self.operands:
            _expect(operand, dtypes.I64, 3, 2)
        is_sound = self.length > 0 and 0 <= self.number < self.rounds and self.count >= 0
        expect(is_sound, "needs a length, one of its rounds and a count")


class KeepBoxesOp(RoutineOp, name="keep_boxes"):
    """`terrace.nms`. It gives eight numbers for each box, of which the fifth is 1 if it is kept.

    The first four are room to list the boxes that are kept.

    `"terrace.keep_boxes"(%boxes, %candidates, %restarts, %threshold, %limit, %y) {element = f32}`
    """

    boxes: ir.Value
    candidates: ir.Value
    restarts: ir.Value
    threshold: ir.Value
    limit: ir.Value
    destination: ir.Value
    element: DType

    def check_operands(self) -> None:
        _expect(self.boxes, self.element, 3, 4)
        _expect(self.candidates, dtypes.BOOL, 2)
        _expect(self.restarts, dtypes.BOOL, 2)
        _expect(self.threshold, self.element, 0)
        _expect(self.limit, dtypes.I64, 0)
        _expect(self.destination, self.element, 3, 8)


class UpdateRowsOp(RoutineOp, name="update_rows"):
    """`terrace.scatter` in place.

    `targets` is a list of indices, yet to be checked, or the pairs from sorting checked ones.

    `"terrace.update_rows"(%targets, %updates, %x) {kind = "add", element = f32, wrap = true}`
    """

    targets: ir.Value
    updates: ir.Value
    destination: ir.Value
    kind: str
    element: DType
    wrap: bool

    def check_operands(self) -> None:
        expect(self.kind in ("replace", *REDUCTIONS), f"has the unknown kind {self.kind!r}")
        if self.targets.type.rank != 1:
            _expect(self.targets, dtypes.I64, 3, 2)
        _expect(self.updates, self.element, self.destination.type.rank)


NAMES = [routine.OPERATION_NAME for routine in RoutineOp.__subclasses__()]
