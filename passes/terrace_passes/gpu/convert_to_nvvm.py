from torch_mlir import ir
from torch_mlir.dialects import llvm

from terrace_dialects import bindings
from terrace_passes.builders import values
from terrace_passes.builders.rewriting import before, replace
from terrace_passes.framework import module_pass
from terrace_passes.gpu.block import SHARED_ALIGNMENT
from terrace_passes.gpu.kernels import gpu_module

_INSTRUCTIONS = {
    f"__nv_{name}{suffix}": f"llvm.intr.{name}"
    for name in "fma sqrt fabs floor ceil trunc rint copysign".split()
    for suffix in ("", "f")
}
"""Upstream calls libdevice even for these, and its square root is only approximate."""


@module_pass
def convert_to_nvvm(module: ir.Module) -> None:
    """Convert the GPU kernels to the `llvm` and `nvvm` dialects, with libdevice for libm."""
    if (kernels := gpu_module(module)) is None:
        return
    bindings.run_upstream("lower-affine,convert-scf-to-cf,convert-gpu-to-nvvm", kernels)
    for op in bindings.walk(kernels):
        if isinstance(op, llvm.CallOp) and op.callee.value in _INSTRUCTIONS:
            with before(op):
                result = values.apply(_INSTRUCTIONS[op.callee.value], list(op.operands))
            replace(op, [result])
    for op in list(bindings.body_of(kernels).operations):
        if op.sym_name.value in _INSTRUCTIONS:
            op.erase()
        elif isinstance(op, llvm.GlobalOp) and op.global_type.value.num_elements == 0:
            op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<external>")
            bindings.set_attribute(op, "alignment", SHARED_ALIGNMENT)
        elif "nvvm.kernel" in op.attributes:
            # Or ptxas spills a register or two, to fit one more block on a multiprocessor.
            op.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(values.integer(32), 1)
