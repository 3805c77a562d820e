"""What a saved model says of itself. `runtime/loader/folder.c` checks that against its files."""

import errno
import json
import zlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from terrace.errors import InvalidModelError, ResourceError, TerraceError
from terrace.loading.structure import check_structure
from terrace.loading.text import printable

FORMAT, FORMAT_VERSION = "terrace-model", 1
MANIFEST, WEIGHTS, HEADER = "manifest.json", "weights.bin", "terrace.h"
STARTS = "state.bin"
CHUNK_BYTES = 2**22

_STAND_INS = {
    **dict.fromkeys(["int4", "int2"], "int8"),
    **dict.fromkeys(["uint4", "uint2"], "uint8"),
    **dict.fromkeys(["bfloat16", "float4_e2m1fn", "float8_e8m0fnu"], "float32"),
    **{f"float8_{form}": "float32" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
"""The types that come from `ml_dtypes`, each with one of NumPy's own that holds all its values."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A size is an integer, a symbol's name, or an expression of symbols."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}[{printable(', '.join(map(str, self.shape)))}]"

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype.name, "shape": list(self.shape)}


@dataclass(frozen=True)
class GpuFacts:
    architectures: list[str]
    emulator: str | None
    host_steps: list[dict[str, Any]]


@dataclass(frozen=True)
class Build:
    """The model as it was compiled for one target."""

    name: str
    machine: str
    cpu: str
    features: list[str]
    library: str
    """Named by its contents, because `dlopen` answers a path it has seen with the old code."""
    weights: str
    summary: dict[str, Any]
    gpu: GpuFacts | None


@dataclass(frozen=True)
class FileFacts:
    bytes: int
    crc32: int
    """Enough to notice damage, and much faster than a hash on gigabytes of weights."""

    @staticmethod
    def of(path: Path) -> "FileFacts":
        crc = 0
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                crc = zlib.crc32(chunk, crc)
            return FileFacts(file.tell(), crc)


@dataclass(frozen=True)
class Manifest:
    compiler: str
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    structure: dict[str, Any]
    targets: list[Build]
    """The best first."""
    files: dict[str, FileFacts]
    state: list[dict[str, Any]] = field(default_factory=list)
    """Each one's name, dtype and shape, and its place, which only the loader reads."""
    state_bytes: int = 0

    @property
    def states(self) -> list[TensorSpec]:
        return _specs(self.state)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in _STAND_INS:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise ResourceError(f"{name} tensors need the package ml_dtypes; install it") from None
    return np.dtype(getattr(ml_dtypes, name))


@cache
def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type itself, unless it is from `ml_dtypes`, which has no `kind` and no file format."""
    return np.dtype(_STAND_INS.get(dtype.name, dtype))


def _to_json(value: Any) -> dict[str, Any]:
    return value.to_json() if isinstance(value, TensorSpec) else vars(value)


def sealed(fields: dict[str, Any]) -> str:
    """As JSON, with a checksum of all but the white space and that number's own digits."""
    fields = {key: value for key, value in fields.items() if key != "checksum"}
    start = json.dumps(fields | {"checksum": 0}, indent=1, default=_to_json).removesuffix("0\n}")
    checksum = zlib.crc32(f"{start}}}".encode().translate(None, b" \t\r\n"))
    return f"{start}{checksum}\n}}\n"


def write_manifest(manifest: Manifest, folder: Path) -> None:
    entries = {"format": FORMAT, "version": FORMAT_VERSION, **vars(manifest)}
    (folder / MANIFEST).write_text(sealed(entries), "utf-8")


def _specs(entries: Any) -> list[TensorSpec]:
    specs = [TensorSpec(x["name"], dtype_named(x["dtype"]), tuple(x["shape"])) for x in entries]
    for spec in specs:
        is_valid = (type(n) is str or (type(n) is int and n >= 0) for n in spec.shape)
        if type(spec.name) is not str or not all(is_valid):
            raise ValueError("a tensor has no valid name or shape")
    return specs


def _build(fields: Any) -> Build:
    if not isinstance(fields["summary"], dict):
        raise ValueError("a target has no summary")
    return Build(**fields | {"gpu": None if fields["gpu"] is None else GpuFacts(**fields["gpu"])})


def unreadable(path: Path, error: OSError) -> TerraceError:
    ran_out = error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE)
    kind = ResourceError if ran_out else InvalidModelError
    return kind(f"cannot read {path}: {error.strerror}")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        manifest = Manifest(
            compiler=fields["compiler"],
            inputs=_specs(fields["inputs"]),
            outputs=_specs(fields["outputs"]),
            structure=fields["structure"],
            targets=list(map(_build, fields["targets"])),
            files={name: FileFacts(**facts) for name, facts in fields["files"].items()},
            state=fields.get("state", []),
            state_bytes=fields.get("state_bytes", 0),
        )
        _specs(manifest.state)
        check_structure(manifest.structure, len(manifest.inputs), len(manifest.outputs))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InvalidModelError(f"{path} is damaged: {error!r}") from None
    except OSError as error:
        raise unreadable(path, error) from None
    return manifest
