"""Launches that follow each other, as data for `terrace_call_launch` to read.

As code they would take LLVM longer than a deep model's kernels do.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.builders import index
from terrace_passes.builders.index import Index
from terrace_passes.llvm.abi import Symbols, c_string

_ALIASES = ("memref.reinterpret_cast", "memref.cast")
_PURE = ("arith.", "math.", "memref.view", "memref.get_global", "memref.dim", *_ALIASES)


def is_pure(op: ir.OpView) -> bool:
    """Then it can run ahead of the launches that come before it."""
    return bindings.op_name(op).startswith(_PURE)


class LaunchList:
    """Each word of a launch is a constant, plus one of a few values that the host computes."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._words, self._texts = symbols, list[int](), bytearray()
        self._slots: dict[Hashable, int] = {}
        self._values: list[Index | ir.Value | str] = [0, 0]
        """The second is the address of the texts, and a string is the name of a kernel."""

    def __bool__(self) -> bool:
        return bool(self._words)

    def _slot(self, key: Hashable, value: Index | ir.Value | str) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._values)
            self._values.append(value)
        return self._slots[key]

    def _text(self, text: str) -> tuple[int, int]:
        start = len(self._texts)
        self._texts += c_string(text)
        return 1, start

    def _address(self, buffer: ir.Value) -> tuple[int, int]:
        while (name := bindings.producer_name(buffer)) in _ALIASES:
            buffer = buffer.owner.operands[0]
        if name != "memref.view":
            return self._slot(buffer, buffer), 0
        block, shift, *_ = buffer.owner.operands
        offset = index.of(shift)
        if isinstance(offset, int):
            return self._slot(block, block), offset
        return self._slot((block, offset), buffer), 0

    def _word(self, item: Index | ir.Value) -> tuple[int, int]:
        if isinstance(item, ir.Value):
            if isinstance(item.type, ir.MemRefType):
                return self._address(item)
            item = index.of(item)
        return (0, item) if isinstance(item, int) else (self._slot(item, item), 0)

    def add(self, site: str, label: str, kernel: str, items: Sequence[Index | ir.Value]) -> None:
        """`items` are the count of operations, that of tasks, and then the kernel's arguments."""
        words = [self._text(site), self._text(label), (self._slot(kernel, kernel), 0)]
        words += map(self._word, items)
        self._words += [len(words), *(number for word in words for number in word)]

    def emit(self) -> tuple[ir.Value, list[Index | ir.Value]]:
        """The list's address, and the values."""
        kernel = self._symbols.address_of_kernel
        values = [kernel(x) if isinstance(x, str) else x for x in self._values]
        values[1] = self._symbols.data(bytes(self._texts))
        return self._symbols.data(np.array([*self._words, 0], "<i8").tobytes()), values
