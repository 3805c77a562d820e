"""Writing a lowered module out as a model folder."""

import hashlib
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
from torch_mlir import ir

import terrace
from terrace.codegen import emulation, gpu_code, linking, machine_code, targets
from terrace.errors import InvalidModelError
from terrace.loading.folder import (
    CHUNK_BYTES,
    HEADER,
    WEIGHTS,
    GpuFacts,
    Manifest,
    TensorSpec,
    crc32_of,
    sha256_of,
    write_manifest,
)
from terrace.loading.structure import flat_structure
from terrace.summary import summary_of
from terrace_dialects.program import Port, Signature
from terrace_dialects.workspace import Workspace
from terrace_passes import host
from terrace_passes.bufferize.insert_transfers import host_steps
from terrace_passes.bufferize.place_weights import weight_layout
from terrace_passes.target import Target


def _write_weights(module: ir.Module, path: Path) -> int:
    """In whole, aligned chunks, which lets the page cache hold the file in huge pages."""
    weights = Workspace.current().weights
    with path.open("wb") as file:
        block = bytearray()
        for place in weight_layout(module):
            array = np.ascontiguousarray(weights[place.key])
            if array.nbytes != place.size:
                raise InvalidModelError(
                    f"the weight {place.key!r} has {array.nbytes} bytes, not {place.size}"
                )
            block += bytes(place.offset - file.tell() - len(block))
            rest = array.reshape(-1).view(np.uint8).data
            while len(block) + len(rest) >= CHUNK_BYTES:
                room = CHUNK_BYTES - len(block)
                file.write(block + rest[:room])
                block, rest = bytearray(), rest[room:]
            block += rest
        file.write(block)
        return file.tell()


def spec_of(port: Port) -> TensorSpec:
    return TensorSpec(port.name, port.type.dtype, tuple(port.display_shape))


def _write_gpu_files(
    module: ir.Module, folder: Path, dump_dir: Path | None, emulate: bool
) -> GpuFacts:
    target, kernels = Target.of(module), host.gpu_module(module)
    if kernels is None:
        raise InvalidModelError("the IR is for a GPU, but has no gpu.module")
    architectures, emulator = target.gpus.split(","), None
    names = gpu_code.write(kernels, architectures, folder, dump_dir)
    if emulate:
        emulated = emulation.for_this_processor(kernels)
        objects = machine_code.emit_objects(emulated.operation, target, None)
        library = linking.link(objects, linking.EMULATOR)
        names.append(emulator := f"emulator-{hashlib.sha256(library).hexdigest()[:16]}.so")
        (folder / emulator).write_bytes(library)
    files = {name: sha256_of(folder / name) for name in names}
    return GpuFacts(architectures, files, emulator, list(map(asdict, host_steps(module))))


def write(
    module: ir.Module, folder: Path, dump_dir: Path | None, emulate: bool = False
) -> Manifest:
    target, signature = Target.of(module), Signature.of(module)
    if signature is None:
        raise InvalidModelError("the IR has no terrace.inputs and terrace.outputs attributes")
    folder.mkdir()
    weight_bytes = _write_weights(module, folder / WEIGHTS)
    gpu = _write_gpu_files(module, folder, dump_dir, emulate) if target.gpus else None
    objects = machine_code.emit_objects(module.operation, target, dump_dir)
    library = linking.link(objects, linking.CUDA_RUNTIME if gpu else linking.CPU_RUNTIME)

    inputs, outputs = (list(map(spec_of, ports)) for ports in (signature.inputs, signature.outputs))
    manifest = Manifest(
        compiler=terrace.__version__,
        library_sha256=hashlib.sha256(library).hexdigest(),
        weight_bytes=weight_bytes,
        weight_crc32=crc32_of(folder / WEIGHTS),
        machine=target.triple.partition("-")[0],
        cpu=target.cpu,
        cpu_flags=targets.required_cpu_flags(target),
        inputs=inputs,
        outputs=outputs,
        structure=signature.structure
        or flat_structure([spec.name for spec in inputs], len(outputs)),
        summary=summary_of(module),
        gpu=gpu,
    )
    (folder / manifest.library).write_bytes(library)
    shutil.copyfile(linking.runtime_file(HEADER), folder / HEADER)
    write_manifest(manifest, folder)
    return manifest
