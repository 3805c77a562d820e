"""Reading LLVM IR as LLVM prints it. llvmlite can neither change a module nor walk one quickly."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from terrace.errors import CompileError

LOCAL = re.compile(r"%[\w.$-]+")
TYPE = re.compile(r"<\d+ x \w+>|\[\d+ x [^,%@]*\]|\b(?:i\d+|half|bfloat|float|double|ptr)\b")
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}
_PROMISES = re.compile(
    r"(?:(?:noundef|nonnull|noalias|readonly|writeonly|readnone|signext|zeroext|align \d+"
    r"|(?:captures|range|dereferenceable|nofpclass)\([^)]*\)) )*"
)
_LINE = re.compile(r"(?:(%\S+) = )?(?:tail )?(\S+) ?(.*)", re.DOTALL)
_CALL = re.compile(r'([^@"]*) (?:@([\w.$]+)|asm [a-z ]*"([^"]*)", "([^"]*)")\((.*)\)')


class Value(NamedTuple):
    type: str
    name: str
    """Or the spelling of a constant."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def split(text: str) -> list[str]:
    """At the commas that no brackets enclose."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[,(<\[{}\]>)]", text):
        if mark[0] != ",":
            depth += 1 if mark[0] in "(<[{" else -1
        elif not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def value_of(text: str) -> Value:
    """The first typed value in the text."""
    if not (kind := TYPE.search(text)):
        raise CompileError(f"the emulator cannot read the operand {text!r}")
    return Value(kind[0], _PROMISES.sub("", text[kind.end() :].strip(), count=1))


def bytes_of(kind: str) -> int:
    if several := re.fullmatch(r"[<\[](\d+) x (.*)[>\]]", kind):
        return int(several[1]) * bytes_of(several[2])
    if not TYPE.fullmatch(kind):
        raise CompileError(f"the emulator does not have accesses to a {kind}")
    return _BYTES.get(kind) or -(-int(kind[1:]) // 8)


@dataclass(frozen=True)
class Call:
    returned: str
    callee: str
    """Empty for inline PTX."""
    ptx: str
    """With no comments."""
    constraints: list[str]
    arguments: list[Value]

    @property
    def is_for_the_gpu(self) -> bool:
        return not self.callee or self.callee.startswith(("llvm.nvvm.", "__nvvm_"))

    @property
    def result_types(self) -> list[str]:
        """A struct counts as its members."""
        return [] if self.returned == "void" else split(self.returned.strip("{}"))


class Line:
    """An instruction, or the label of a block."""

    def __init__(self, text: str) -> None:
        parts = _LINE.fullmatch(text)
        assert parts
        self.text = text
        self.result: str = parts[1] or ""
        self.opcode: str = parts[2]
        self.rest: str = parts[3]

    @property
    def label(self) -> str | None:
        return f"%{self.opcode[:-1]}" if self.opcode.endswith(":") else None

    @cached_property
    def uses(self) -> list[str]:
        return LOCAL.findall(self.rest)

    @cached_property
    def call(self) -> Call | None:
        if self.opcode != "call":
            return None
        if not (parts := _CALL.fullmatch(self.rest)):
            raise CompileError(f"the emulator cannot read {self.text!r}")
        returned = re.search(r"\{.*\}$|<.*>$|\w+$", parts[1])
        assert returned
        ptx = re.sub(r"\\(\w\w)", lambda code: chr(int(code[1], 16)), parts[3] or "")
        ptx = re.sub(r"//.*", "", ptx).strip()
        arguments = list(map(value_of, split(parts[5])))
        return Call(returned[0], parts[2] or "", ptx, split(parts[4] or ""), arguments)

    def mentions(self, pattern: str) -> bool:
        """Whether it calls an intrinsic, or has inline PTX, that matches."""
        return bool(self.call and re.search(pattern, self.call.callee or self.call.ptx))
