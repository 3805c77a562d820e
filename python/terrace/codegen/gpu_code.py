"""From the `gpu.module` to PTX, and from that to a cubin for each architecture."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from torch_mlir import ir

from terrace.codegen import cuda_toolkit, llvm_worker, machine_code
from terrace.codegen.cuda_toolkit import Toolkit
from terrace.errors import CompileError, ResourceError

PTX = "kernels.ptx"
_MACHINE = "nvptx64-nvidia-cuda", "sm_80", "+ptx78"
"""The kernels use nothing newer, so this one PTX serves every later architecture."""


def _to_ptx(kernels: ir.OpView, toolkit: Toolkit, dump_dir: Path | None) -> str:
    machine = llvm_worker.target_machine(*_MACHINE)
    try:
        text = machine_code.to_llvm_ir(kernels.operation)
        libdevice = toolkit.libdevice.read_bytes() if "@__nv_" in text else b""
        code = llvm_worker.optimize(text, machine, libdevice)
    except (RuntimeError, ValueError) as error:
        raise CompileError(f"LLVM rejected the generated kernels: {error}") from error
    if dump_dir is not None:
        (dump_dir / "kernels.ll").write_text(str(code), "utf-8")
    ptx = machine.emit_assembly(code)
    if missing := re.findall(r"^\.extern \.func.*?(\S+)$", ptx, re.MULTILINE):
        raise CompileError(f"the kernels call {', '.join(missing)}, which a GPU does not have")
    return ptx


def _assemble(toolkit: Toolkit, folder: Path, architecture: str) -> str:
    """Gives what ptxas says of each kernel's registers and memory."""
    name = f"kernels.{architecture}.cubin"
    command = [str(toolkit.ptxas), "--verbose", f"--gpu-name={architecture}", PTX, "-o", name]
    done = subprocess.run(command, capture_output=True, errors="replace", cwd=folder)
    if done.returncode and "gpu-name" in done.stderr:
        raise ResourceError(
            f"ptxas {toolkit.version} does not know {architecture}; install a later one, or use "
            "target='cuda', whose PTX the driver compiles for newer GPUs"
        )
    if done.returncode:
        raise CompileError(f"ptxas rejected the kernels:\n{done.stderr.strip()}")
    return done.stderr


def write(kernels: ir.OpView, gpus: list[str], folder: Path, dump_dir: Path | None) -> None:
    toolkit = cuda_toolkit.find()
    ptx = _to_ptx(kernels, toolkit, dump_dir)
    (folder / PTX).write_text(ptx, "utf-8")
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(partial(_assemble, toolkit, folder), gpus))
    if dump_dir is not None:
        (dump_dir / PTX).write_text(ptx, "utf-8")
        (dump_dir / "ptxas.txt").write_text("".join(reports), "utf-8")
