"""What the emulator must know of a kernel before it runs: its loops, and its wgmmas' registers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from terrace.codegen.emulation.inline_ptx import WAIT_FOR_ALL
from terrace.codegen.emulation.syntax import Line

WGMMA = r"wgmma.mma_async"
_MOVES = frozenset(
    "phi select freeze bitcast extractvalue insertvalue extractelement insertelement "
    "shufflevector".split()
)
"""These only rename registers, so a GPU does nothing for them."""


def _reached(starts: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


def main_loop_blocks(lines: Sequence[Line]) -> set[str]:
    """The labels of the blocks in any loop that holds a barrier, an mma.sync or a wgmma."""
    after, before = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    block, anchors = "", set[str]()
    for line in lines:
        block = line.label or block
        if line.mentions(r"barrier|bar\.sync|mma"):
            anchors.add(block)
        for successor in line.uses if "label %" in line.rest else ():
            after[block].append(successor)
            before[successor].append(block)
    found = set[str]()
    for anchor in anchors:
        if anchor not in found:
            later = _reached(after[anchor], after.__getitem__)
            found |= later & _reached(before[anchor], before.__getitem__)
    return found


def passes_through(line: Line) -> bool:
    """Whether it may be given accumulators that are still in flight."""
    is_tied = bool(line.call and any(map(str.isdigit, line.call.constraints)))
    return line.opcode in _MOVES or (is_tied and line.mentions(r"wgmma|^$"))


def sums_in_flight(lines: Sequence[Line]) -> set[str]:
    """The values that may hold accumulators for which the kernel has not waited."""
    products = [line.result for line in lines if line.mentions(WGMMA)]
    heirs = defaultdict[str, list[str]](list)
    for line in lines if products else ():
        if passes_through(line) and not line.mentions(WAIT_FOR_ALL):
            for name in line.uses:
                heirs[name].append(line.result)
    return _reached(products, heirs.__getitem__)


def register_writers(lines: Sequence[Line]) -> dict[str, list[str]]:
    """For each value that is computed into the registers of some wgmmas, their results."""
    definitions = {line.result: line for line in lines if line.result}

    def sources(name: str) -> list[str]:
        line = definitions.get(name)
        if line is None or line.opcode not in _MOVES:
            return []
        has_condition = line.opcode == "select" and "i1 %" in line.rest
        return line.uses[has_condition:]

    fed = defaultdict[str, list[str]](list)
    for product in (line for line in lines if line.mentions(WGMMA)):
        assert product.call
        registers = (x.name for x in product.call.arguments if x.type not in ("i64", "i1"))
        for name in _reached(registers, sources) & definitions.keys():
            if not (passes_through(definitions[name]) or definitions[name].mentions(WGMMA)):
                fed[name].append(product.result)
    return dict(fed)
