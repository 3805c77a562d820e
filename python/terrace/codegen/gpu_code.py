"""From the `gpu.module` to PTX, and from that to a cubin for each architecture."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_mlir import ir

from terrace.codegen import cuda_toolkit, llvm_worker, machine_code
from terrace.codegen.cuda_toolkit import Toolkit
from terrace.errors import CompileError, ResourceError
from terrace.loading.scratch import scratch_folder
from terrace_dialects import bindings
from terrace_passes.gpu.kernels import VARIANT
from terrace_passes.gpu.target import PORTABLE, family_of

PTX = "kernels.ptx"
_TRIPLE = "nvptx64-nvidia-cuda"
_MACHINES = {"": ("sm_80", "+ptx78"), "sm_90": ("sm_90a", "+ptx80")}
"""For each family of GPUs. Code for `sm_90a` runs on no later one, so its PTX is not kept."""


def _to_ptx(kernels: ir.OpView, family: str, toolkit: Toolkit, dump_dir: Path | None) -> str:
    """Of the kernels that have one form, and of this family's form of the others."""
    machine, module = llvm_worker.target_machine(_TRIPLE, *_MACHINES[family]), ir.Module.create()
    own = kernels.operation.clone(ip=ir.InsertionPoint(module.body))
    for op in list(bindings.body_of(own).operations):
        if (variant := VARIANT.get(op)) and variant.architecture != family:
            op.erase()
    try:
        text = machine_code.to_llvm_ir(own.operation)
        libdevice = toolkit.libdevice.read_bytes() if "@__nv_" in text else b""
        code = llvm_worker.optimize(text, machine, libdevice)
    except (RuntimeError, ValueError) as error:
        raise CompileError(f"LLVM rejected the generated kernels: {error}") from error
    stem = f"kernels.{family}" if family else "kernels"
    if dump_dir is not None:
        (dump_dir / f"{stem}.ll").write_text(str(code), "utf-8")
    ptx = machine.emit_assembly(code)
    if dump_dir is not None:
        (dump_dir / f"{stem}.ptx").write_text(ptx, "utf-8")
    if missing := re.findall(r"^\.extern \.func.*?(\S+)$", ptx, re.MULTILINE):
        raise CompileError(f"the kernels call {', '.join(missing)}, which a GPU does not have")
    return ptx


def _assemble(toolkit: Toolkit, ptx: Path, architecture: str, machine: str, folder: Path) -> str:
    """Gives what ptxas says of each kernel's registers and memory."""
    cubin = folder.absolute() / f"kernels.{architecture}.cubin"
    command = [str(toolkit.ptxas), "--verbose", f"--gpu-name={machine}", ptx.name, "-o", str(cubin)]
    done = subprocess.run(command, capture_output=True, errors="replace", cwd=ptx.parent)
    if done.returncode and "gpu-name" in done.stderr:
        raise ResourceError(
            f"ptxas {toolkit.version} does not know {architecture}; install a later one, or use "
            "target='cuda', whose PTX the driver compiles for newer GPUs"
        )
    if done.returncode:
        raise CompileError(f"ptxas rejected the kernels:\n{done.stderr.strip()}")
    return done.stderr


def write(kernels: ir.OpView, gpus: list[str], folder: Path, dump_dir: Path | None) -> None:
    toolkit, portable = cuda_toolkit.find(), PORTABLE.architecture
    variants = filter(None, map(VARIANT.get, bindings.body_of(kernels).operations))
    families = sorted({portable, *(variant.architecture for variant in variants)}, reverse=True)
    with scratch_folder() as scratch, ThreadPoolExecutor() as pool:
        reports = {}
        for family in families:  # ptxas assembles one while LLVM compiles the next.
            path = folder / PTX if family == portable else Path(scratch, f"kernels.{family}.ptx")
            path.write_text(_to_ptx(kernels, family, toolkit, dump_dir), "utf-8")
            for name in (x for x in gpus if x not in reports):
                if family in (portable, family_of(name).architecture):
                    machine = name if family == portable else _MACHINES[family][0]
                    reports[name] = pool.submit(_assemble, toolkit, path, name, machine, folder)
        said = "".join(reports[name].result() for name in gpus)
    if dump_dir is not None:
        (dump_dir / "ptxas.txt").write_text(said, "utf-8")
