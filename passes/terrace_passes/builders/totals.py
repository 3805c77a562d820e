"""Combining the partial totals of a reduction that was shared out."""

from torch_mlir import ir

from terrace_dialects import bindings
from terrace_passes.builders import values
from terrace_passes.builders.nest import Nest

_KINDS = {
    **dict.fromkeys(["terrace.contract", "math.fma", "arith.addf", "arith.addi"], "add"),
    **dict.fromkeys(["arith.mulf", "arith.muli"], "mul"),
    **{f"arith.{k}": k for k in ("minimumf", "maximumf", "minsi", "maxsi", "minui", "maxui")},
}
_ARITHMETIC = {"add": ("arith.addf", "arith.addi"), "mul": ("arith.mulf", "arith.muli")}


def kind_of(nest: Nest) -> str:
    """By the op that takes in the total, past any test for a bool."""
    op = nest.accumulator
    if bindings.op_name(op) == "arith.cmpi":
        (op,) = bindings.users(op.result)  # type: ignore[union-attr]
    return _KINDS[bindings.op_name(op)]


def combine(kind: str, first: ir.Value, second: ir.Value) -> ir.Value:
    floating, integral = _ARITHMETIC.get(kind, [f"arith.{kind}"] * 2)
    is_float = isinstance(values.element_type(first), ir.FloatType)
    return values.apply(floating if is_float else integral, [first, second])


def across_lanes(kind: str, lanes: ir.Value) -> ir.Value:
    attributes = {"kind": ir.Attribute.parse(f"#vector.kind<{kind}>")}
    if isinstance(lanes.type.element_type, ir.FloatType):
        attributes["fastmath"] = values.fastmath("reassoc")  # The lanes have no order to keep.
    return bindings.create(
        "vector.reduction", [lanes], [lanes.type.element_type], **attributes
    ).result
