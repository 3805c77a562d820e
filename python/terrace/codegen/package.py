"""Writing a lowered module out as a model folder."""

import filecmp
import hashlib
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch_mlir import ir

from terrace.caching.objects import ObjectCache
from terrace.codegen import emulation, gpu_code, linking, machine_code, targets
from terrace.codegen.summary import Launch, summary_of
from terrace.codegen.weight_file import write_weights
from terrace.errors import InvalidModelError
from terrace.loading.manifest import (
    HEADER,
    STARTS,
    WEIGHTS,
    Build,
    FileFacts,
    GpuFacts,
    Manifest,
    TensorSpec,
    read_manifest,
    write_manifest,
)
from terrace.loading.native import loader_name, runtime_file
from terrace.loading.structure import flat_structure
from terrace.version import __version__
from terrace_dialects.program import Port, Signature
from terrace_dialects.states import block_bytes, states_of
from terrace_dialects.workspace import Workspace
from terrace_passes import pipeline
from terrace_passes.gpu.insert_transfers import host_work
from terrace_passes.gpu.kernels import gpu_module
from terrace_passes.gpu.target import GpuTarget


def _write_state(module: ir.Module, folder: Path) -> list[dict[str, Any]]:
    """What the manifest says of each state. Those that do not start as zeros go in a file."""
    states, entries, starts = {x.key: x for x in states_of(module)}, [], bytearray()
    lengths = {state.length for state in states.values()}
    for state in (x for x in states.values() if x.key not in lengths):
        entry: dict[str, object] = {"name": state.key, "dtype": state.dtype, "shape": state.shape}
        if state.length:
            shape = [state.length if i == state.axis else n for i, n in enumerate(state.shape)]
            entry |= {"shape": shape, "axis": state.axis, "capacity": state.shape[state.axis]}
            entry |= {"length_offset": states[state.length].offset}
        if state.is_seed:
            entry |= {"is_seed": 1}
        if state.start:
            entry |= {"start": len(starts)}
            starts += Workspace.current().weights[state.start].tobytes()
        entries.append(entry | {"offset": state.offset})
    if states:
        (folder / STARTS).write_bytes(starts)
    return entries


def spec_of(port: Port) -> TensorSpec:
    return TensorSpec(port.name, port.type.dtype, tuple(port.display_shape))


def _write_library(kind: str, code: bytes, folder: Path) -> str:
    name = f"{kind}-{hashlib.sha256(code).hexdigest()[:16]}.so"
    (folder / name).write_bytes(code)
    return name


def _write_gpu_files(
    module: ir.Module, folder: Path, dump_dir: Path | None, emulate: bool
) -> GpuFacts:
    target, kernels = GpuTarget.of(module), gpu_module(module)
    if kernels is None:
        raise InvalidModelError("the IR is for a GPU, but has no gpu.module")
    architectures, emulator = target.architectures, None
    gpu_code.write(kernels, architectures, folder, dump_dir)
    if emulate:
        emulator = _write_library("emulator", emulation.library(kernels, target), folder)
    return GpuFacts(architectures, emulator, list(map(asdict, host_work(module))))


def write(
    module: ir.Module,
    folder: Path,
    known: ObjectCache,
    dump_dir: Path | None,
    emulate: bool = False,
    launches: dict[str, Launch] | None = None,
) -> None:
    target, signature = pipeline.target_of(module), Signature.of(module)
    if signature is None:
        raise InvalidModelError("the IR has no terrace.inputs and terrace.outputs attributes")
    machine = targets.machine_of(target)
    folder.mkdir()
    loader = linking.loader(machine, linking.cross_compiler(machine))
    (folder / loader_name(machine)).write_bytes(loader)
    shutil.copyfile(runtime_file(HEADER), folder / HEADER)
    written = {WEIGHTS: write_weights(module, folder / WEIGHTS)}
    gpu = (
        _write_gpu_files(module, folder, dump_dir, emulate)
        if isinstance(target, GpuTarget)
        else None
    )
    objects = machine_code.emit_objects(module, known, dump_dir)
    code = linking.link(objects, linking.CUDA_RUNTIME if gpu else linking.CPU_RUNTIME, machine)
    summary = summary_of(module)
    if launches is not None:
        summary["launches"] = {name: asdict(launch) for name, launch in launches.items()}
    build = Build(
        name="cuda" if gpu else f"cpu:{target.name}",
        machine=machine,
        cpu=target.cpu,
        features=targets.features_of(target),
        library=_write_library("model", code, folder),
        weights=WEIGHTS,
        summary=summary,
        gpu=gpu,
    )
    inputs, outputs = (list(map(spec_of, ports)) for ports in (signature.inputs, signature.outputs))
    structure = signature.structure or flat_structure([x.name for x in inputs], len(outputs))
    state = _write_state(module, folder), block_bytes(module)
    files = {x.name: written.get(x.name) or FileFacts.of(x) for x in sorted(folder.iterdir())}
    write_manifest(
        Manifest(__version__, inputs, outputs, structure, [build], files, *state), folder
    )


def merge(parts: list[Path], folder: Path) -> None:
    """Move models of one target each into one folder. Those that pack weights alike share them."""
    folder.mkdir()
    builds, files = list[Build](), dict[str, FileFacts]()
    for number, part in enumerate(parts, start=1):
        manifest = read_manifest(part)
        earlier = (x.weights for x in builds)
        same = (name for name in earlier if filecmp.cmp(folder / name, part / WEIGHTS, False))
        weights = next(same, f"weights-{number}.bin" if builds else WEIGHTS)
        builds.append(replace(manifest.targets[0], weights=weights))
        for name, facts in manifest.files.items():
            if (new_name := weights if name == WEIGHTS else name) not in files:
                (part / name).rename(folder / new_name)
                files[new_name] = facts
    write_manifest(replace(manifest, targets=builds, files=files), folder)
