"""Where the time of a call goes."""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from terrace.errors import ResourceError
from terrace.loading.native import Timing
from terrace.loading.text import printable

_OPS_IN_A_ROW = 4


@dataclass(frozen=True)
class KernelTime:
    """A kernel at one place in the model. In a loop, it is launched several times."""

    kernel: str
    ops: tuple[str, ...]
    launches: int
    seconds: float
    share: float
    gflops: float
    """Billions of float operations a second."""


def _by_place(timings: Sequence[Timing]) -> dict[tuple[str, tuple[str, ...]], list[Timing]]:
    places = defaultdict(list)
    for timing in timings:
        places[timing.kernel, timing.ops].append(timing)
    return places


class Profile:
    """Means over the middle half of several calls. `kernels` is in order of first launch."""

    def __init__(self, calls: Sequence[tuple[list[Timing], float]]) -> None:
        ranked, extremes = sorted(calls, key=lambda call: call[1]), (len(calls) + 1) // 4
        middle = ranked[extremes : len(calls) - extremes]
        self.runs, self.latency = len(calls), statistics.fmean(time for _, time in middle)
        self._typical = ranked[len(calls) // 2][0]
        runs, places = [_by_place(timings) for timings, _ in middle], _by_place(self._typical)
        seconds = {
            place: statistics.fmean(sum(x.seconds for x in run[place]) for run in runs)
            for place in places
        }
        self.kernel_seconds = sum(seconds.values())
        self.kernels = [
            KernelTime(
                *place,
                launches=len(launches),
                seconds=seconds[place],
                share=seconds[place] / max(self.kernel_seconds, 1e-9),
                gflops=sum(x.flops for x in launches) / max(seconds[place], 1e-9) / 1e9,
            )
            for place, launches in places.items()
        ]

    def __iter__(self) -> Iterator[KernelTime]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)

    def table(self, rows: int | None = None) -> str:
        """The slowest kernels first."""
        ranked = sorted(self.kernels, key=lambda kernel: -kernel.seconds)
        width = max((len(kernel.kernel) for kernel in ranked[:rows]), default=0)
        lines = [f"{'ms':>9} {'share':>6} {'GFLOP/s':>8}  {'kernel':{width}}  source ops"]
        for row in ranked[:rows]:
            ops = ", ".join(map(printable, row.ops[:_OPS_IN_A_ROW]))
            ops += f" and {more} more" if (more := len(row.ops[_OPS_IN_A_ROW:])) else ""
            ops += f" ({row.launches} launches)" if row.launches > 1 else ""
            numbers = f"{1000 * row.seconds:9.3f} {row.share:6.1%} {row.gflops:8.1f}"
            lines.append(f"{numbers}  {row.kernel:{width}}  {ops}")
        call = f"a call takes {1000 * self.latency:.3f} ms"
        lines.append(f"{1000 * self.kernel_seconds:9.3f} in all {len(ranked)} kernels; {call}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def to_json(self) -> dict[str, Any]:
        totals = {key: getattr(self, key) for key in ("runs", "latency", "kernel_seconds")}
        return totals | {"kernels": [asdict(k) | {"ops": list(k.ops)} for k in self.kernels]}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the launches of the most typical call in Chrome's trace format, for Perfetto."""
        events = [
            {
                "name": launch.ops[0] if launch.ops else launch.kernel,
                "cat": "kernel",
                "ph": "X",
                "pid": 1,
                "tid": 1,
                "ts": round(1e6 * launch.start, 3),
                "dur": round(1e6 * launch.seconds, 3),
                "args": {"kernel": launch.kernel, "ops": launch.ops, "flops": launch.flops},
            }
            for launch in self._typical
        ]
        try:
            with open(path, "w", encoding="utf-8") as file:
                json.dump({"traceEvents": events, "displayTimeUnit": "ms"}, file)
        except OSError as error:
            raise ResourceError(f"cannot write {path}: {error.strerror}") from None
