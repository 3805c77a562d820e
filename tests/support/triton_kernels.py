"""Kernels for Triton to compile. Its code is proven on GPUs, so it shows what they do."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from terrace.codegen.llvm_text import respell_floats


@triton.jit
def _tile(start, rows, columns, height, width, is_transposed: tl.constexpr):
    """Of a matrix of `height` by `width`, with zeros beyond its edges."""
    down, across = rows[:, None], columns[None, :]
    offsets = across * height + down if is_transposed else down * width + across
    return tl.load(start + offsets, mask=(down < height) & (across < width), other=0.0)


@triton.jit
def matmul(
    left,
    right,
    product,
    height,
    width,
    terms,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    transposes_left: tl.constexpr,
    transposes_right: tl.constexpr,
):
    i = tl.arange(0, rows) + rows * tl.program_id(0)
    j = tl.arange(0, columns) + columns * tl.program_id(1)
    sums = tl.zeros((rows, columns), product.dtype.element_ty)
    for step in range(tl.cdiv(terms, depth)):
        k = tl.arange(0, depth) + depth * step
        a = _tile(left, i, k, height, terms, transposes_left)
        sums += tl.dot(a, _tile(right, k, j, terms, width, transposes_right))
    tl.store(product + width * i[:, None] + j[None, :], sums)


@triton.jit
def attention(queries, keys, values, result, length, size: tl.constexpr):
    """With powers of two in its softmax, and no scale."""
    span = tl.arange(0, size)
    i = span + size * tl.program_id(0)
    asked = tl.load(queries + size * i[:, None] + span[None, :])
    peak = tl.full((size,), -1e30, tl.float32)
    divisor = tl.zeros((size,), tl.float32)
    sums = tl.zeros((size, size), tl.float32)
    for step in range(length // size):
        j = span + size * step
        logits = tl.dot(asked, tl.load(keys + size * j[None, :] + span[:, None]))
        higher = tl.maximum(peak, tl.max(logits, axis=1))
        decay = tl.exp2(peak - higher)
        shares = tl.exp2(logits - higher[:, None])
        divisor = decay * divisor + tl.sum(shares, axis=1)
        found = tl.load(values + size * j[:, None] + span[None, :])
        sums = tl.dot(shares.to(found.dtype), found, decay[:, None] * sums)
        peak = higher
    tl.store(result + size * i[:, None] + span[None, :], sums / divisor[:, None])


_POINTERS = {
    "float16": "*fp16",
    "bfloat16": "*bf16",
    "float32": "*fp32",
    "int8": "*i8",
    "int32": "*i32",
}


def compile_kernel(kernel, arguments, constants, capability, warps):
    """Gives the LLVM IR and its bytes of shared memory. Each argument is a multiple of 16."""
    types = ["i32" if isinstance(x, int) else _POINTERS[x.dtype.name] for x in arguments]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    promises = {(i,): [["tt.divisibility", 16]] for i in range(len(arguments))}
    source = ASTSource(kernel, signature, constants, promises)
    options = {"num_warps": warps, "num_stages": 3}
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    return respell_floats(compiled.asm["llir"]), compiled.metadata.shared
