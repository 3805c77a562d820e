"""What can be known of the speed of a GPU model's kernels, without a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from terrace.codegen import cuda_toolkit
from terrace.codegen.summary import Launch
from terrace.debugging.disassembly import Function, disassemble
from terrace.debugging.inner_loop import InnerLoop, inner_loop
from terrace.debugging.occupancy import Occupancy, occupancy
from terrace.debugging.traffic import Traffic, measure_traffic
from terrace.errors import InputError, InvalidModelError
from terrace.loading.manifest import Build
from terrace.loading.model import Model
from terrace.loading.scratch import scratch_folder


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: str
    loop: InnerLoop | None
    registers: int
    local_bytes: int
    """Of each thread: its spilled registers, and any array that it indexes at run time."""
    local_accesses: int
    """The instructions that load or store those."""
    threads: int
    shared_bytes: int
    occupancy: Occupancy
    traffic: Traffic | None
    """None unless the kernel ran."""


def _launches(build: Build) -> dict[str, Launch]:
    if "launches" not in build.summary:
        raise InputError(
            "this model does not record its kernels' threads and shared memory, since an earlier "
            "Terrace saved it or it was compiled from the llvm phase; compile it from its source"
        )
    try:
        return {name: Launch(**fields) for name, fields in build.summary["launches"].items()}
    except (AttributeError, TypeError) as error:
        raise InvalidModelError(f"the model's manifest is damaged: {error!r}") from None


def _kernel(code: Function, architecture: str, launch: Launch, traffic: Traffic | None) -> Kernel:
    shared_bytes = code.static_shared_bytes + launch.shared_bytes
    return Kernel(
        name=code.name,
        architecture=architecture,
        loop=inner_loop(code.opcodes, code.loops),
        registers=code.registers,
        local_bytes=code.local_bytes,
        local_accesses=sum(opcode.startswith(("LDL", "STL")) for opcode in code.opcodes),
        threads=launch.threads,
        shared_bytes=shared_bytes,
        occupancy=occupancy(architecture, launch.threads, code.registers, shared_bytes),
        traffic=traffic,
    )


def is_emulated(model: Model) -> bool:
    gpu = model._manifest.targets[0].gpu
    return bool(gpu and gpu.emulator)


def describe_kernels(model: Model, feed: Mapping[str, Any] | None = None) -> list[Kernel]:
    """Those of each architecture, in the model's order.

    With a feed, an emulated model also runs once as each architecture, to measure their traffic.
    """
    build = model._manifest.targets[0]
    if (gpu := build.gpu) is None:
        raise InputError(f"this model is for {build.name}, so it has no GPU kernels")
    if feed is not None and not gpu.emulator:
        raise InputError("kernels can run here only in a model that was compiled to be emulated")
    launches, nvdisasm = _launches(build), cuda_toolkit.find_nvdisasm()
    kernels = []
    with scratch_folder() as scratch:
        # The copy has an emulator of its own, so that the caller's stays the GPU that it was.
        model.save(folder := Path(scratch, "model"))
        for architecture in gpu.architectures:
            cubin = folder / f"kernels.{architecture}.cubin"
            code = {function.name: function for function in disassemble(nvdisasm, cubin)}
            traffic = {}
            if feed is not None and gpu.emulator:
                traffic = measure_traffic(folder / gpu.emulator, architecture, feed)
            kernels += [
                _kernel(code[name], architecture, launch, traffic.get(name))
                for name, launch in launches.items()
                if name in code
            ]
    return kernels
