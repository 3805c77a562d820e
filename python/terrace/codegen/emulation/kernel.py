"""The body of a kernel, rewritten to be one thread of the emulator."""

import re
from collections.abc import Sequence

from terrace.codegen.emulation import flow, inline_ptx, instructions
from terrace.codegen.emulation.builder import Builder
from terrace.codegen.emulation.instructions import Instruction
from terrace.codegen.emulation.syntax import Call, Line, Value, bytes_of, split, value_of
from terrace.errors import CompileError

_ADDRESS_POSITIONS = {"load": 1, "store": 1, "cmpxchg": 0, "atomicrmw": 0}
_UNCHECKED_ACCESSES = r"^llvm\.(mem(cpy|move|set)|masked|vp)\."


def _member(name: str, position: int | str) -> str:
    return f"{name}.member.{position}"


def _flag(product: str) -> str:
    """Is set while a wgmma's registers have been written, and no wgmma.fence has followed."""
    return f"{product}.was_written"


class _Rewriter:
    def __init__(self, to: Builder, lines: Sequence[Line]) -> None:
        self._to, self._lines = to, lines
        self._main_loop, self._block = flow.main_loop_blocks(lines), ""
        self._in_flight = flow.sums_in_flight(lines)
        self._writers = flow.register_writers(lines)
        self._flagged = sorted({name for fed in self._writers.values() for name in fed})
        # LLVM is slow over structs of many members, so one is built only if it is needed whole.
        self._structs = {x.result for x in lines if x.call and x.call.is_for_the_gpu}
        self._needed_whole = {name for x in lines if x.opcode != "extractvalue" for name in x.uses}
        self.sites: list[bool] = []

    def run(self) -> None:
        for product in self._flagged:
            self._to.add(f"{_flag(product)} = alloca i32")
        self._set_flags(self._flagged, False)
        for line in self._lines[1:]:
            self._check_uses(line)
            self._rewrite(line)
            self._set_flags(self._writers.get(line.result, []), True)
            if line.mentions(r"wgmma.fence"):
                self._set_flags(self._flagged, False)

    def _new_site(self) -> int:
        self.sites.append(self._block in self._main_loop)
        return len(self.sites) - 1

    def _set_flags(self, products: Sequence[str], state: bool) -> None:
        for product in products:
            self._to.add(f"store i32 {int(state)}, ptr {_flag(product)}")

    def _check_uses(self, line: Line) -> None:
        suspects = [name for name in line.uses if name in self._in_flight]
        if not suspects or flow.passes_through(line):
            return
        types = {x.name: x.type for x in line.call.arguments} if line.call else {}
        for name in suspects:
            kind = types.get(name) or value_of(line.rest).type
            self._to.give([Value(kind, name)])
            self._to.call("use", bytes_of(kind) // 4)

    def _rewrite(self, line: Line) -> None:
        self._block = line.label or self._block
        if line.opcode in _ADDRESS_POSITIONS:
            self._access(line)
        elif line.call and line.call.is_for_the_gpu:
            self._define(line.result, line.call, self._emulate(line, line.call))
        elif line.opcode == "extractvalue" and line.uses and line.uses[0] in self._structs:
            members, _, position = re.split(r"\} (\S+), ", line.rest.lstrip("{"))
            kind = members.split(",")[int(position)].strip()
            self._name(line.result, Value(kind, _member(line.uses[0], position)))
        elif line.call and line.mentions(_UNCHECKED_ACCESSES):
            raise CompileError(f"the emulator does not have {line.call.callee}")
        else:
            self._to.add(line.text)

    def _access(self, line: Line) -> None:
        parts, position = split(line.rest), _ADDRESS_POSITIONS[line.opcode]
        if parts[1 - position].startswith("{"):
            raise CompileError(f"the emulator does not have a {line.opcode} of a struct")
        kind, pointer = value_of(parts[1 - position]).type, value_of(parts[position]).name
        pointer = re.sub(r"( syncscope\S+)? (monotonic|acquire|release|seq_cst)$", "", pointer)
        facts = kind, int(parts[-1].removeprefix("align ")), line.opcode != "load"
        place = self._to.reach(self._new_site(), Value("ptr", pointer), *facts)
        parts[position] = parts[position].replace(pointer, place.name)
        self._to.add(line.text.removesuffix(line.rest) + ", ".join(parts))

    def _emulate(self, line: Line, call: Call) -> list[Value]:
        was_written = Value("i32", "0")
        if line.result in self._flagged:
            was_written = self._to.value("i32", f"load i32, ptr {_flag(line.result)}")

        def execute(name: str, operands: list[Value], results: list[Value]) -> list[Value]:
            op = Instruction(name, self._new_site(), operands, results, was_written)
            return instructions.emulate(self._to, op)

        if call.callee:
            results = [Value(kind, "undef") for kind in call.result_types]
            return execute(call.callee, call.arguments, results)
        return inline_ptx.run(self._to, call, execute, not self._in_flight.isdisjoint(line.uses))

    def _name(self, name: str, value: Value) -> None:
        self._to.add(f"{name} = bitcast {value} to {value.type}")

    def _define(self, name: str, call: Call, results: Sequence[Value]) -> None:
        if not call.returned.startswith("{"):
            for result in results:
                self._name(name, result)
            return
        for position, result in enumerate(results):
            self._name(_member(name, position), result)
        if name in self._needed_whole:
            whole = Value(call.returned, "poison")
            for position, result in enumerate(results):
                whole = self._to.value(whole.type, f"insertvalue {whole}, {result}, {position}")
            self._to.add(f"{name} = select i1 true, {whole}, {whole}")


def rewrite(to: Builder, lines: Sequence[Line]) -> list[bool]:
    """Adds all that follows the first label. Says of each site whether it is in the main loop."""
    rewriter = _Rewriter(to, lines)
    rewriter.run()
    return rewriter.sites
