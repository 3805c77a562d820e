"""Writing the body of a function that calls the emulator."""

import itertools
from collections.abc import Sequence

from terrace.codegen.emulation.syntax import Value, bytes_of

REGISTERS = "@terrace_emulator_registers"


def _register(position: int) -> str:
    return f"ptr getelementptr (i32, ptr {REGISTERS}, i32 {position}), align 4"


class Builder:
    def __init__(self, declarations: set[str]) -> None:
        self.lines: list[str] = []
        self._declarations, self._numbers = declarations, itertools.count()

    def add(self, line: str) -> None:
        self.lines.append(line)

    def value(self, kind: str, instruction: str) -> Value:
        name = f"%emulated.{next(self._numbers)}"
        self.add(f"{name} = {instruction}")
        return Value(kind, name)

    def call_function(self, name: str, result: str, *operands: Value | int) -> Value:
        """A plain number is an `i32`."""
        given = [Value("i32", str(int(x))) if isinstance(x, int) else x for x in operands]
        self._declarations.add(f"declare {result} @{name}({', '.join(x.type for x in given)})")
        call = f"call {result} @{name}({', '.join(map(str, given))})"
        if result != "void":
            return self.value(result, call)
        self.add(call)
        return Value(result, "")

    def call(self, name: str, *operands: Value | int, result: str = "void") -> Value:
        return self.call_function(f"terrace_emulator_{name}", result, *operands)

    def cast(self, value: Value, kind: str) -> Value:
        """The same bits, cut short or extended with zeros."""
        if value.type == kind:
            return value
        if "ptr" in (value.type, kind):
            how = "inttoptr" if kind == "ptr" else "ptrtoint"
        elif value.type[0] == kind[0] == "i":
            how = "zext" if int(value.type[1:]) < int(kind[1:]) else "trunc"
        else:
            how = "bitcast"
        return self.value(kind, f"{how} {value} to {kind}")

    def reach(self, site: int, address: Value, kind: str, alignment: int, is_store: bool) -> Value:
        """Where the bytes of an access really are, once it has been checked."""
        facts = self.cast(address, "ptr"), bytes_of(kind), alignment, is_store
        return self.call("access", site, *facts, result="ptr")

    def give(self, words: Sequence[Value], start: int = 0) -> None:
        """Put operands where the emulator's next function looks for them."""
        for position, word in enumerate(words, start):
            self.add(f"store {word}, {_register(position)}")

    def take(self, kinds: Sequence[str]) -> list[Value]:
        return [self.value(kind, f"load {kind}, {_register(i)}") for i, kind in enumerate(kinds)]
