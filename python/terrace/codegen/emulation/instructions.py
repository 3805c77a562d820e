"""What each PTX instruction becomes. A rule matches its opcode and its intrinsic's name alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from terrace.codegen.emulation.builder import Builder
from terrace.codegen.emulation.syntax import Value, bytes_of
from terrace.errors import CompileError

_FACTOR_TYPES = ("f16", "bf16", "tf32")


@dataclass(frozen=True)
class Instruction:
    name: str
    site: int
    operands: list[Value]
    """Those that it reads, in PTX's order, with no braces or brackets."""
    results: list[Value]
    """Their types, and what their registers held before."""
    was_written: Value
    """For a wgmma: whether other instructions have written its registers since the last fence."""

    @property
    def result_types(self) -> list[str]:
        return [result.type for result in self.results]

    def require(self, condition: bool, form: str) -> None:
        if not condition:
            raise CompileError(f"the emulator has {self.name} only {form}")


Rule = Callable[..., list[Value] | None]
_RULES: list[tuple[re.Pattern[str], Rule]] = []


def _rule(*patterns: str) -> Callable[[Rule], Rule]:
    """The rule gets the builder, the instruction, and then the pattern's groups."""

    def register(rule: Rule) -> Rule:
        _RULES.extend((re.compile(pattern), rule) for pattern in patterns)
        return rule

    return register


def emulate(to: Builder, op: Instruction) -> list[Value]:
    for pattern, rule in _RULES:
        if found := pattern.fullmatch(op.name.removeprefix("llvm.nvvm.")):
            results = rule(to, op, *found.groups()) or []
            return [to.cast(x, kind) for x, kind in zip(results, op.result_types, strict=True)]
    raise CompileError(f"the emulator does not have {op.name}")


@_rule(r"read.ptx.sreg.tid.x")
def _thread(to: Builder, op: Instruction) -> list[Value]:
    return [to.call("thread", result="i32")]


@_rule(r"read.ptx.sreg.ctaid.([xy])")
def _block(to: Builder, op: Instruction, axis: str) -> list[Value]:
    return [to.call("block", "xy".index(axis), result="i32")]


@_rule(r"barrier.cta.sync.aligned.all", r"bar.sync")
def _barrier(to: Builder, op: Instruction) -> None:
    op.require(len(op.operands) == 1, "for the whole block")
    to.call("barrier", op.site)


@_rule(r"shfl.sync.(bfly|idx).[if]32p?")
def _shuffle(to: Builder, op: Instruction, mode: str) -> list[Value]:
    _, word, lane, bounds = op.operands
    to.call("shuffle", op.site, mode == "bfly", to.cast(word, "i32"), lane, bounds)
    return to.take(["i32"] * len(op.results))


@_rule(r"mov.[bu](?:16|32|64)")
def _move(to: Builder, op: Instruction) -> list[Value]:
    op.require(len(op.operands) == len(op.results), "from one register to another")
    return op.operands


@_rule(r"f2tf32.rna", r"cvt.rna.tf32.f32")
def _to_tf32(to: Builder, op: Instruction) -> list[Value]:
    return [to.call("to_tf32", to.cast(op.operands[0], "i32"), result="i32")]


@_rule(r"ex2.approx(?:.ftz)?.f(?:32)?")
def _power_of_two(to: Builder, op: Instruction) -> list[Value]:
    return [to.call_function("llvm.exp2.f32", "float", to.cast(op.operands[0], "float"))]


@_rule(r"div.full(?:.f32)?")
def _divide(to: Builder, op: Instruction) -> list[Value]:
    left, right = (to.cast(x, "float") for x in op.operands)
    return [to.value("float", f"fdiv {left}, {right.name}")]


@_rule(r"__nvvm_reflect")
def _reflect(to: Builder, op: Instruction) -> list[Value]:
    """libdevice asks whether to flush small numbers to zero."""
    return [Value("i32", "0")]


@_rule(r"(ld|st).(global|shared|shared::cta)(?:.v([24]))?.b(16|32|64)")
def _access(
    to: Builder, op: Instruction, verb: str, space: str, count: str | None, bits: str
) -> list[Value]:
    address, *words = op.operands
    word, length = f"i{bits}", int(count or 1)
    whole = f"<{length} x {word}>"
    address = address if space == "global" else to.cast(address, "i32")
    start = to.reach(op.site, address, whole, bytes_of(whole), verb == "st")
    places = [to.value("ptr", f"getelementptr {word}, {start}, i32 {i}") for i in range(length)]
    if verb == "ld":
        return [to.value(word, f"load {word}, {place}") for place in places]
    for value, place in zip(words, places, strict=True):
        to.add(f"store {to.cast(value, word)}, {place}")
    return []


@_rule(r"cp.async.(ca|cg).shared(?:::cta)?.global")
def _copy(to: Builder, op: Instruction, cache: str) -> None:
    destination, source, size, *limit = op.operands
    sizes = ("16",) if cache == "cg" else ("4", "8", "16")
    op.require(size.name in sizes, f"for {' or '.join(sizes)} bytes")
    taken = limit[0] if limit else size
    if taken.type == "i1":
        taken = to.value("i32", f"select {taken}, i32 0, {size}")
    to.call("copy", op.site, to.cast(destination, "i32"), to.cast(source, "i64"), size, taken)


@_rule(r"cp.async.commit.group")
def _commit_copies(to: Builder, op: Instruction) -> None:
    to.call("commit_copies")


@_rule(r"cp.async.wait.group")
def _wait_for_copies(to: Builder, op: Instruction) -> None:
    to.call("wait_for_copies", *op.operands)


@_rule(r"ldmatrix.sync.aligned.m8n8.x([124])(.trans)?(?:.shared)?.b16(?:.p[03])?")
def _load_matrices(to: Builder, op: Instruction, count: str, trans: str | None) -> list[Value]:
    to.call("load_matrices", op.site, to.cast(op.operands[0], "i32"), int(count), bool(trans))
    return to.take(op.result_types)


@_rule(
    r"mma.m16n8k16.row.col.f32.f32",
    r"mma.m16n8k16.row.col.(bf16)",
    r"mma.m16n8k8.row.col.(tf32)",
    r"mma.sync.aligned.m16n8k16.row.col.f32.(f16|bf16).\1.f32",
    r"mma.sync.aligned.m16n8k8.row.col.f32.(tf32).tf32.f32",
)
def _mma(to: Builder, op: Instruction, kind: str = "f16") -> list[Value]:
    to.give(op.operands)
    to.call("mma", op.site, _FACTOR_TYPES.index(kind))
    return to.take(op.result_types)


@_rule(
    r"mma.m16n8k32.row.col.(s8)",
    r"mma.m16n8k32.row.col.(u8).s8",
    r"mma.sync.aligned.m16n8k32.row.col(.satfinite)?.s32.(s8|u8).s8.s32",
)
def _mma_of_bytes(to: Builder, op: Instruction, *form: str | None) -> list[Value]:
    to.give(op.operands)
    to.call("mma_of_bytes", op.site, "u8" in form, ".satfinite" in form)
    return to.take(op.result_types)


@_rule(r"fence.proxy.async(?:.shared_cta|.shared::cta)?")
def _fence_proxy(to: Builder, op: Instruction) -> None:
    to.call("fence_proxy")


@_rule(r"wgmma.(fence|commit)(?:.group)?.sync.aligned")
def _order_products(to: Builder, op: Instruction, verb: str) -> None:
    to.call(f"{verb}_products", op.site)


@_rule(r"wgmma.wait.group.sync.aligned")
def _wait_for_products(to: Builder, op: Instruction) -> None:
    to.call("wait_for_products", op.site, to.cast(op.operands[0], "i32"))


@_rule(
    r"wgmma.mma_async.sync.aligned.m64n(\d+)k16.f32.(f16|bf16).\2",
    r"wgmma.mma_async.sync.aligned.m64n(\d+)k8.f32.(tf32).tf32",
)
def _wgmma(to: Builder, op: Instruction, width: str, kind: str) -> list[Value]:
    columns, is_in_registers = int(width), op.operands[0].type != "i64"
    op.require(columns in range(8, 257, 8), "for 8 to 256 columns, in steps of 8")
    op.require(len(op.results) == columns // 2, f"with {columns // 2} accumulators")
    left = op.operands[: 4 if is_in_registers else 1]
    b, accumulates, scale_a, scale_b, *transposes = op.operands[len(left) :]
    op.require(scale_a.name == scale_b.name == "1", "with factors scaled by 1")
    count = 0 if kind == "tf32" else 1 if is_in_registers else 2
    op.require(len(transposes) == count, f"with {count} transpose operands")
    to.give(op.results + left * is_in_registers)
    a = Value("i64", "0") if is_in_registers else left[0]
    form = [is_in_registers, *[0] * (2 - count), *(int(x.name) for x in transposes)]
    state = to.cast(accumulates, "i32"), op.was_written
    to.call("wgmma", op.site, _FACTOR_TYPES.index(kind), columns, a, b, *form, *state)
    return to.take(op.result_types)
