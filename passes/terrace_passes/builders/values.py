"""Building ops on scalars that may turn out to be vectors."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from torch_mlir import ir

from terrace_dialects import bindings


def width_of(value: ir.Value) -> int | None:
    """The number of lanes, or None for a scalar."""
    kind = value.type
    return kind.get_dim_size(0) if type(kind) is ir.VectorType else None


def element_type(value: ir.Value) -> ir.Type:
    kind = value.type
    return kind.element_type if isinstance(kind, ir.ShapedType) else kind


def splat(value: ir.Value, width: int | None) -> ir.Value:
    if width is None or width_of(value):
        return value
    vector = ir.VectorType.get([width], value.type)
    return bindings.create("vector.broadcast", [value], [vector]).result


def apply(
    name: str, operands: Sequence[ir.Value], result: ir.Type | None = None, **attributes: Any
) -> ir.Value:
    """An elementwise op. If any operand is a vector, the others are broadcast to match.

    The result's element type defaults to that of the last operand.
    """
    widths = list(map(width_of, operands))
    result = element_type(operands[-1]) if result is None else result
    if width := next(filter(None, widths), None):
        pairs = zip(operands, widths, strict=True)
        operands = [x if own else splat(x, width) for x, own in pairs]
        result = ir.VectorType.get([width], result)
    return bindings.create(name, operands, [result], **attributes).result


def constant(number: float, kind: ir.Type) -> ir.Value:
    if isinstance(kind, ir.FloatType):
        value = ir.FloatAttr.get(kind, float(number))
    else:
        value = ir.IntegerAttr.get(kind, (int(number) + 2**63) % 2**64 - 2**63)
    return bindings.create("arith.constant", [], [kind], value=value).result


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule")
_FLOAT_PREDICATES = {"oeq": 1, "olt": 4, "ole": 5, "une": 13}


def compare(predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    if isinstance(element_type(left), ir.FloatType):
        name, code = "arith.cmpf", _FLOAT_PREDICATES[predicate]
    else:
        name, code = "arith.cmpi", _INTEGER_PREDICATES.index(predicate)
    return apply(name, [left, right], integer(1), predicate=code)


def select(condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
    return apply("arith.select", [condition, if_true, if_false])


def fastmath(flags: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#arith.fastmath<{flags}>")


def predicate_of(comparison: ir.OpView) -> str | None:
    return dict(enumerate(_INTEGER_PREDICATES)).get(bindings.get_attribute(comparison, "predicate"))


def multiply_add(a: ir.Value, b: ir.Value, addend: ir.Value) -> ir.Value:
    """`math.fma` must round once, so on a processor without FMA it would be a library call."""
    if not isinstance(element_type(addend), ir.FloatType):
        return apply("arith.addi", [apply("arith.muli", [a, b]), addend])
    if any(map(width_of, (a, b, addend))):
        return apply("vector.fma", [a, b, addend])
    product = apply("arith.mulf", [a, b], fastmath=fastmath("contract"))
    return apply("arith.addf", [product, addend], fastmath=fastmath("contract"))


def all_of(*conditions: ir.Value | None) -> ir.Value | None:
    """None stands for a condition that is known to hold."""
    unknown = [condition for condition in conditions if condition is not None]
    return reduce(lambda a, b: apply("arith.andi", [a, b]), unknown) if unknown else None


def lanes_of(value: ir.Value, width: int) -> list[ir.Value]:
    if not width_of(value):
        return [value] * width
    return list(
        bindings.create("vector.to_elements", [value], [element_type(value)] * width).results
    )


def from_lanes(lanes: Sequence[ir.Value]) -> ir.Value:
    """One lane stays a scalar."""
    kind = ir.VectorType.get([len(lanes)], lanes[0].type)
    return bindings.create("vector.from_elements", lanes, [kind]).result if lanes[1:] else lanes[0]
