"""The processor that this process runs on."""

from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm


class Processor(NamedTuple):
    name: str
    features: dict[str, bool]
    l2_bytes: int | None


def _l2_bytes() -> int | None:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(size.removesuffix("K")) * 1024
    except (OSError, ValueError):
        return None


def processor() -> Processor:
    features = dict(sorted(llvm.get_host_cpu_features().items()))
    return Processor(llvm.get_host_cpu_name(), features, _l2_bytes())
