"""Reading a cubin's kernels, through NVIDIA's nvdisasm."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from terrace.errors import ResourceError
from terrace_passes.gpu.target import RESERVED_SHARED_BYTES

_LABEL = re.compile(r"(\.L_x_\d+):")
_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)")
_BRANCH = re.compile(r"\bBRA\b.*(\.L_x_\d+)")


@dataclass(frozen=True)
class Function:
    name: str
    opcodes: list[str]
    loops: list[list[str]]
    """The opcodes from the target of each backward branch to that branch."""
    registers: int
    local_bytes: int
    static_shared_bytes: int


def _opcodes_and_loops(code: str) -> tuple[list[str], list[list[str]]]:
    opcodes, loops, places = list[str](), list[list[str]](), dict[str, int]()
    for line in code.splitlines():
        if label := _LABEL.match(line):
            places[label[1]] = len(opcodes)
        elif instruction := _INSTRUCTION.match(line):
            # ptxas pads with loads whose predicate is never true. They take only an issue slot.
            opcodes.append("NOP" if "@!PT " in line else instruction[1])
            if (branch := _BRANCH.search(line)) and branch[1] in places:
                loops.append(opcodes[places[branch[1]] :])
    # Every kernel ends in a branch to itself, which is never reached.
    return opcodes, [loop for loop in loops if len(loop) > 1]


def _attribute(info: str, name: str) -> dict[str, int]:
    """Its value for each function."""
    found = re.findall(rf"EIATTR_{name}\b.*?index@\((\S+)\).*?\.word\s+(\w+)", info, re.DOTALL)
    return {function: int(value, 16) for function, value in found}


def _functions(listing: str) -> list[Function]:
    _, *parts = re.split(r"^//-{9,} (\S+) +-+$", listing, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    info = sections.get(".nv.info", "")
    registers, frames = _attribute(info, "REGCOUNT"), _attribute(info, "FRAME_SIZE")
    # From sm_90 on, a kernel's shared section starts with the part that the driver keeps.
    reserved = RESERVED_SHARED_BYTES if ".nv.shared.reserved.0" in sections else 0

    def function(name: str) -> Function:
        opcodes, loops = _opcodes_and_loops(sections[f".text.{name}"])
        sizes = re.findall(r"\.zero\s+(\d+)", sections.get(f".nv.shared.{name}", ""))
        shared = max(sum(map(int, sizes)) - reserved, 0)
        return Function(name, opcodes, loops, registers[name], frames[name], shared)

    return [function(name) for name in registers if f".text.{name}" in sections]


def disassemble(nvdisasm: Path, cubin: Path) -> list[Function]:
    try:
        done = subprocess.run([nvdisasm, cubin], capture_output=True, errors="replace")
    except OSError as error:
        raise ResourceError(f"cannot run {nvdisasm}: {error.strerror}") from None
    if done.returncode:
        raise ResourceError(f"{nvdisasm} cannot read {cubin.name}: {done.stderr.strip()}")
    return _functions(done.stdout)
