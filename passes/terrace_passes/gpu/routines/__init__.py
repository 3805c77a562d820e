"""An emitter for each of the dialect's routines."""

from terrace_dialects.ops import routines
from terrace_passes.gpu.routines.routine import Routine
from terrace_passes.gpu.routines.scans import Compact, ScanParts
from terrace_passes.gpu.routines.scatters import UpdateRows
from terrace_passes.gpu.routines.sorts import MergeRuns, SortRuns
from terrace_passes.gpu.routines.suppression import KeepBoxes

EMITTERS: dict[type, type[Routine]] = {
    routines.ScanPartsOp: ScanParts,
    routines.CompactOp: Compact,
    routines.SortRunsOp: SortRuns,
    routines.MergeRunsOp: MergeRuns,
    routines.KeepBoxesOp: KeepBoxes,
    routines.UpdateRowsOp: UpdateRows,
}
