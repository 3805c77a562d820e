"""Finding what is needed of NVIDIA's toolkit: ptxas and libdevice, and nvdisasm to read cubins."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from terrace.errors import ResourceError

_OLDEST = (12, 0)
_SYSTEM_FOLDERS = ("/usr/local/cuda", "/opt/cuda")
_LIBDEVICE_FOLDERS = ("nvvm/libdevice", "lib/nvidia-cuda-toolkit/libdevice")
_ADVICE = (
    "install Terrace with its cuda extra, or run `pip install nvidia-cuda-nvcc-cu12`, or set "
    "CUDA_HOME to a toolkit of version 12 or later"
)


@dataclass(frozen=True)
class Toolkit:
    ptxas: Path
    libdevice: Path
    version: str


def _roots() -> Iterator[Path]:
    for folder in sys.path:
        yield from (Path(folder, "nvidia", name) for name in ("cuda_nvcc", "cu13"))
    yield from (Path(root) for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.getenv(name)))
    if on_path := shutil.which("ptxas"):
        yield Path(on_path).resolve().parents[1]
    yield from map(Path, _SYSTEM_FOLDERS)


def _version_of(ptxas: Path) -> str:
    try:
        said = subprocess.run([ptxas, "--version"], capture_output=True, errors="replace").stdout
    except OSError:
        return "0"
    found = re.search(r"V(\d+(?:\.\d+)+)", said)
    return found[1] if found else "0"


def find() -> Toolkit:
    """NVIDIA's wheels come first, since they belong to this environment."""
    problem = "which was not found"
    for root in _roots():
        ptxas = root / "bin" / "ptxas"
        if not os.path.isfile(ptxas):
            continue
        libraries = (root / folder / "libdevice.10.bc" for folder in _LIBDEVICE_FOLDERS)
        libdevice, version = next(filter(os.path.isfile, libraries), None), _version_of(ptxas)
        if tuple(map(int, version.split("."))) < _OLDEST:
            problem = f"but {ptxas} is too old or does not run"
        elif libdevice is None:
            problem = f"but {ptxas} has no libdevice beside it"
        else:
            return Toolkit(ptxas.absolute(), libdevice, version)
    raise ResourceError(f"a CUDA target needs NVIDIA's ptxas, {problem}; {_ADVICE}")


def find_nvdisasm() -> Path:
    in_toolkits = (root / "bin" / "nvdisasm" for root in _roots())
    if found := next(filter(os.path.isfile, in_toolkits), None) or shutil.which("nvdisasm"):
        return Path(found).absolute()
    raise ResourceError(
        "reading a GPU's machine code needs NVIDIA's nvdisasm, which was not found; install "
        "Terrace with its cuda extra, or run `pip install nvidia-cuda-nvdisasm`"
    )
