"""The saved form of a model: a folder with its library, weights, C header and manifest."""

import dataclasses
import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from terrace.errors import InputError, InvalidModelError, ResourceError
from terrace.loading.structure import check_structure

FORMAT, FORMAT_VERSION = "terrace-model", 1
MANIFEST, WEIGHTS, HEADER = "manifest.json", "weights.bin", "terrace.h"
CHUNK_BYTES = 2**22
_CODE_FILES = re.compile(r"(model|emulator)-\w+\.so|kernels\.(ptx|\w+\.cubin)")


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A size is an integer, a symbol's name, or an expression of symbols."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}[{', '.join(map(str, self.shape))}]"

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype.name, "shape": list(self.shape)}


@dataclass(frozen=True)
class GpuFacts:
    architectures: list[str]
    files: dict[str, str]
    """The PTX, the cubins and any emulator, each with its SHA-256."""
    emulator: str | None
    host_steps: list[dict[str, Any]]


@dataclass(frozen=True)
class Manifest:
    compiler: str
    library_sha256: str
    weight_bytes: int
    weight_crc32: int
    machine: str
    cpu: str
    cpu_flags: list[str]
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    structure: dict[str, Any]
    summary: dict[str, Any]
    gpu: GpuFacts | None = None

    @property
    def library(self) -> str:
        """Named by its contents, because `dlopen` answers a path it has seen with the old code."""
        return f"model-{self.library_sha256[:16]}.so"

    @property
    def files(self) -> list[str]:
        return [self.library, WEIGHTS, HEADER, MANIFEST, *(self.gpu.files if self.gpu else ())]


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def crc32_of(path: Path) -> int:
    """Enough to notice damage, and much faster than a hash on gigabytes of weights."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc


def sha256_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_manifest(manifest: Manifest, folder: Path) -> None:
    fields = {"format": FORMAT, "version": FORMAT_VERSION, **vars(manifest)}
    fields["gpu"] = manifest.gpu and vars(manifest.gpu)
    (folder / MANIFEST).write_text(
        json.dumps(fields, indent=1, default=TensorSpec.to_json), "utf-8"
    )


def _read_fields(folder: Path) -> dict[str, Any]:
    try:
        fields = json.loads((folder / MANIFEST).read_text("utf-8"))
    except OSError as error:
        reason = f"cannot read {MANIFEST}: {error.strerror}"
        if os.path.isfile(folder):
            reason = "it is a file, not a folder; a source model is given to terrace.compile"
        elif isinstance(error, FileNotFoundError) and not os.path.isdir(folder):
            reason = "no such folder"
        raise InvalidModelError(f"{folder} is not a saved Terrace model: {reason}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"{folder / MANIFEST} is not valid JSON: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise InvalidModelError(f"{folder / MANIFEST} is not the manifest of a Terrace model")
    return fields


def _read_gpu_facts(fields: Any) -> GpuFacts | None:
    if fields is None:
        return None
    facts = GpuFacts(**fields)
    if not all(map(_CODE_FILES.fullmatch, facts.files)) or facts.emulator not in (
        None,
        *facts.files,
    ):
        raise ValueError("it lists files that a model does not have")
    return facts


def read_manifest(folder: Path) -> Manifest:
    """Read the manifest, and check that the files beside it are the ones that it describes."""
    fields = _read_fields(folder)
    if fields.get("version") != FORMAT_VERSION:
        raise InvalidModelError(
            f"{folder} has format version {fields.get('version')!r}, but this Terrace reads "
            f"version {FORMAT_VERSION}; upgrade Terrace"
        )
    try:
        for key in ("inputs", "outputs"):
            fields[key] = [
                TensorSpec(spec["name"], dtype_named(spec["dtype"]), tuple(spec["shape"]))
                for spec in fields[key]
            ]
        fields["gpu"] = _read_gpu_facts(fields.get("gpu"))
        manifest = Manifest(
            **{field.name: fields[field.name] for field in dataclasses.fields(Manifest)}
        )
        check_structure(manifest.structure, len(manifest.inputs), len(manifest.outputs))
        if not isinstance(manifest.cpu_flags, list):
            raise TypeError("cpu_flags is not a list")
        code = {
            manifest.library: manifest.library_sha256,
            **(manifest.gpu.files if manifest.gpu else {}),
        }
        damaged = [name for name, digest in code.items() if sha256_of(folder / name) != digest]
        weight_bytes = (folder / WEIGHTS).stat().st_size
        weight_crc32 = crc32_of(folder / WEIGHTS)
        (folder / HEADER).stat()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidModelError(f"{folder / MANIFEST} is damaged: {error!r}") from None
    except OSError as error:
        raise InvalidModelError(f"cannot read {error.filename}: {error.strerror}") from None
    if damaged:
        raise InvalidModelError(f"{folder / damaged[0]} is damaged: its checksum differs")
    if weight_bytes != manifest.weight_bytes:
        raise InvalidModelError(
            f"{folder / WEIGHTS} has {weight_bytes} bytes, but should have {manifest.weight_bytes}"
        )
    if weight_crc32 != manifest.weight_crc32:
        raise InvalidModelError(f"{folder / WEIGHTS} is damaged: its checksum differs")
    return manifest


def cpu_mismatch(manifest: Manifest) -> str | None:
    """Why this processor would stop at an illegal instruction in the model, if it would."""
    if manifest.machine != platform.machine():
        return f"the model is for {manifest.machine}, but this is {platform.machine()}"
    try:
        with open("/proc/cpuinfo") as facts:
            flags = next((line.split() for line in facts if line.startswith("flags")), None)
    except OSError:
        return None
    missing = [flag for flag in manifest.cpu_flags if flags is not None and flag not in flags]
    if not missing:
        return None
    return (
        f"the model was compiled for {manifest.cpu}, but this processor lacks "
        f"{', '.join(missing)}; compile it again here, or for an older target"
    )


def save(files: Mapping[str, BinaryIO], destination: Path) -> None:
    """Write a folder beside `destination` and rename it, so that a failure loses nothing."""
    destination = destination.resolve()
    try:
        _check_replaceable(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=destination.parent, prefix=".terrace-"))
        new, old = staging / "new", staging / "old"
        try:
            new.mkdir()
            for name, source in files.items():
                _copy(source, new / name)
            if destination.exists():
                destination.rename(old)
            new.rename(destination)
        finally:
            if old.exists() and not destination.exists():
                old.rename(destination)
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise ResourceError(f"cannot save the model to {destination}: {error.strerror}") from None


def _check_replaceable(destination: Path) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    try:
        _read_fields(destination)
    except InvalidModelError:
        raise InputError(
            f"{destination} exists and is not a Terrace model, so it is left alone"
        ) from None
    for path in destination.iterdir():
        if path.name not in (MANIFEST, WEIGHTS, HEADER) and not _CODE_FILES.fullmatch(path.name):
            raise InputError(
                f"saving to {destination} would delete {path.name!r}, which is not the model's"
            )


def _copy(source: BinaryIO, path: Path) -> None:
    with path.open("wb") as copy:
        while chunk := os.pread(source.fileno(), CHUNK_BYTES, copy.tell()):
            copy.write(chunk)
