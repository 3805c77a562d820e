"""Floats keep every bit on their way from MLIR, through LLVM's text, into machine code."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest
from torch_mlir import ir
from torch_mlir.dialects.llvm import translate_module_to_llvmir

from terrace.codegen.llvm_text import respell_floats
from terrace_dialects.workspace import Workspace


def awkward(dtype):
    """Both signs of zeros, denormals, extremes, infinities, NaNs, short decimals and noise."""
    facts, word = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    quiet, infinity = 1 << (facts.nmant - 1), ((1 << facts.nexp) - 1) << facts.nmant
    fractions = (0, 1, 0x1234, quiet - 1, quiet, quiet + 1, 2 * quiet - 1)
    exponents = (0, 2 * quiet, infinity - 2 * quiet, infinity)
    edges = np.array([exponent | part for exponent in exponents for part in fractions], word)
    # The last lies so near the midpoint of two floats that rounding through a double errs.
    decimals = np.array([0.1, 1 / 3, 1e-40, 1e10, 1e38, 16777217, 7.038531e-26], dtype).view(word)
    noise = np.random.default_rng(0).integers(0, infinity, 500, word)
    positive = np.concatenate([edges, decimals - 1, decimals, decimals + 1, noise])
    return np.concatenate([positive, positive | (1 << (facts.bits - 1))])


BITS = {
    "f16": np.arange(2**16, dtype=np.uint16),
    "bf16": np.arange(2**16, dtype=np.uint16),
    "f32": awkward(np.float32),
    "f64": awkward(np.float64),
}


def translate(mlir):
    with Workspace():
        module = ir.Module.parse(mlir)
        return respell_floats(translate_module_to_llvmir(module.operation))


def load(mlir):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(translate(mlir)), machine)
    engine.finalize_object()
    return engine


def stored_by(body, like):
    """What a function with this body writes to `%out`, as an array of the type and size given."""
    result = np.zeros_like(like)
    with load(f"llvm.func @store(%out: !llvm.ptr) {{\n{body}\nllvm.return\n}}") as engine:
        store = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("store"))
        store(result.ctypes.data)
    return result


def global_bytes(mlir, size):
    with load(mlir) as engine:
        return ctypes.string_at(engine.get_global_value_address("data"), size)


@pytest.mark.parametrize("kind", BITS)
def test_the_elements_of_an_array(kind):
    bits = BITS[kind]
    sized = f"{len(bits)} x {kind}"
    value = f'dense<"0x{bits.tobytes().hex()}"> : tensor<{sized}>'
    stored = global_bytes(
        f"llvm.mlir.global constant @data({value}) : !llvm.array<{sized}>", bits.nbytes
    )
    np.testing.assert_array_equal(np.frombuffer(stored, bits.dtype), bits)


@pytest.mark.parametrize("kind", ["f32", "f64"])
@pytest.mark.parametrize("form", ["scalar", "splat", "vector"])
def test_the_operands_of_instructions(kind, form):
    edges = BITS[kind][:40, None]
    rows = {"scalar": edges, "splat": edges.repeat(4, 1), "vector": edges.reshape(-1, 4)}[form]
    typed = kind if form == "scalar" else f"vector<4x{kind}>"
    lines = []
    for n, row in enumerate(rows):
        value = hex(row[0]) if form == "scalar" else f'dense<"0x{row.tobytes().hex()}">'
        lines += [
            f"%v{n} = llvm.mlir.constant({value} : {typed}) : {typed}",
            f"%p{n} = llvm.getelementptr %out[{n}] : (!llvm.ptr) -> !llvm.ptr, {typed}",
            f"llvm.store %v{n}, %p{n} {{alignment = 1}} : {typed}, !llvm.ptr",
        ]
    np.testing.assert_array_equal(stored_by("\n".join(lines), rows), rows)


def test_a_literal_with_no_type_beside_it_takes_that_of_its_instruction():
    text = translate("""
        llvm.func @f(%wide: f64) -> f16 {
          %tenth = llvm.mlir.constant(0.1 : f64) : f64
          %half_tenth = llvm.mlir.constant(0.1 : f16) : f16
          %sum = llvm.fadd %wide, %tenth : f64
          %narrow = llvm.fptrunc %sum : f64 to f16
          %product = llvm.fmul %narrow, %half_tenth : f16
          llvm.return %product : f16
        }""")
    parsed = str(llvm.parse_assembly(text))
    assert "fadd double %0, 1.000000e-01" in parsed
    assert "0xH2E66" in parsed


def test_strings_are_left_alone():
    text = 'float 1.5, "half" +inf \\ f0x3F800000 -nan(0x1)'
    escaped = "".join(f"\\{byte:02X}" for byte in text.encode())
    mlir = f'llvm.mlir.global constant @data("{escaped}")'
    assert global_bytes(mlir, len(text)) == text.encode()


def test_names_are_left_alone():
    text = '%half.0 = call i1 @text.1.5(ptr @"float 2.5", ptr @f0x1, i8 %a-1.0)'
    assert respell_floats(text) == text
