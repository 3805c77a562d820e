"""Inline PTX, as the instructions in it and the registers that they pass each other."""

import re
from collections.abc import Callable

from terrace.codegen.emulation.builder import Builder
from terrace.codegen.emulation.syntax import Call, Value, split
from terrace.errors import CompileError

WAIT_FOR_ALL = r"wgmma.wait_group.sync.aligned\s+0"
Execute = Callable[[str, list[Value], list[Value]], list[Value]]
"""Takes an opcode, its operands and what its destinations hold, and gives what they hold next."""


def _registers(call: Call) -> list[Value]:
    """By their numbers: the outputs, which start as any inputs tied to them, then the inputs."""
    outputs = [Value(kind, "undef") for kind in call.result_types]
    for constraint, argument in zip(call.constraints[len(outputs) :], call.arguments, strict=False):
        if constraint.isdigit():
            outputs[int(constraint)] = argument
    return outputs + call.arguments


def _read(to: Builder, registers: list[Value], operand: str) -> Value:
    if address := re.fullmatch(r"\[\s*(\S+?)\s*(?:\+\s*(\S+)\s*)?\]", operand):
        base = to.cast(_read(to, registers, address[1]), "i64")
        return to.value("i64", f"add {base}, {int(address[2] or '0', 0)}")
    if re.fullmatch(r"\$\d+", operand):
        return registers[int(operand[1:])]
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)", operand):
        return Value("i32", str(int(operand, 0)))
    raise CompileError(f"the emulator does not have the PTX operand {operand}")


def run(to: Builder, call: Call, execute: Execute, may_hold_sums: bool) -> list[Value]:
    """Gives the outputs. If `may_hold_sums`, those that only pass through may be a wgmma's."""
    registers, outputs = _registers(call), range(len(call.result_types))
    untouched = set(outputs)
    for statement in re.findall(r"[^;{}\s][^;]*", call.ptx):
        opcode, *rest = statement.split(maxsplit=1)
        if not opcode[0].isalpha():
            raise CompileError(f"the emulator does not have the PTX {statement.strip()!r}")
        groups = [split(group.strip("{}")) for group in split("".join(rest))]
        written = []
        if groups and groups[0][0] in (f"${number}" for number in outputs):
            written = [int(name[1:]) for name in groups.pop(0)]
        operands = [_read(to, registers, operand) for group in groups for operand in group]
        results = execute(opcode, operands, [registers[number] for number in written])
        for number, result in zip(written, results, strict=True):
            registers[number] = result
        untouched -= set(written)
    sums = [number for number in sorted(untouched) if registers[number].type in ("float", "i32")]
    if sums and may_hold_sums:
        to.give([registers[number] for number in sums])
        to.call("land", len(sums), bool(re.search(WAIT_FOR_ALL, call.ptx)))
        for number, landed in zip(sums, to.take([registers[i].type for i in sums]), strict=True):
            registers[number] = landed
    return registers[: len(outputs)]
