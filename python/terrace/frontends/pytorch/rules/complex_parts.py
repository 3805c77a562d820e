"""Taking complex tensors apart and joining them, and the ops that treat each part by itself."""

from typing import Any

from terrace.frontends.pytorch import registry
from terrace.frontends.pytorch.complex_values import complex_rule, real_or_complex
from terrace.frontends.pytorch.registry import Node
from terrace_dialects import ops
from terrace_dialects.composites.complex_numbers import Complex
from terrace_dialects.tensor import Tensor

_PART_BY_PART = """
    view _unsafe_view permute unsqueeze repeat split_with_sizes squeeze.dim squeeze.dims expand
    slice.Tensor select.int slice_scatter select_scatter diagonal diagonal_scatter unfold flip cat
    constant_pad_nd copy where.self full full_like fill.Scalar scalar_tensor
    empty.memory_format empty_strided empty_permuted index_select gather scatter.src scatter.value
    scatter_add index_copy index_fill.int_Scalar index_fill.int_Tensor index.Tensor index_put put
    masked_select masked_scatter sum sum.dim_IntList mean mean.dim cumsum unfold_backward col2im
    rand rand_like
""".split()
"""They only move elements, or are linear with real coefficients."""
_DATA = {"x", "tensors", "other", "src", "source", "values", "value", "fill_value", "s", "grad_in"}
"""The arguments of those ops that hold elements. The others, such as indices, serve both parts."""


def _part_of(value: Any, which: int) -> Any:
    if isinstance(value, list):
        return [_part_of(item, which) for item in value]
    if isinstance(value, Complex | Tensor):
        return (value if isinstance(value, Complex) else Complex(value)).both[which]
    return (value.real, value.imag)[which] if isinstance(value, complex) else (value, 0)[which]


def _joined(real: Any, imag: Any) -> Any:
    if isinstance(real, list):
        return list(map(_joined, real, imag))
    # A size that depends on data may have been given a symbol for each part.
    return Complex(real, ops.conform(imag, real.shape, "an imaginary part"))


def _register(name: str) -> None:
    own = f"aten.{name}" if "." in name else f"aten.{name}.default"

    @complex_rule(name)
    def part_by_part(node: Node, **arguments: Any) -> Any:
        def apply(which: int) -> Any:
            parts = {key: _part_of(arguments[key], which) for key in arguments if key in _DATA}
            return registry.apply(own, node, arguments | parts)

        return _joined(apply(0), apply(1))


for _name in _PART_BY_PART:
    _register(_name)
for _rank in (1, 2, 3):
    _register(f"reflection_pad{_rank}d")
    _register(f"replication_pad{_rank}d")

complex_rule("_to_copy", "clone", "alias", "detach")(lambda node, x: x)
complex_rule("_assert_tensor_metadata")(lambda node, a, size, stride: None)
real_or_complex("complex")(lambda node, real, imag: Complex.joined(real, imag))
real_or_complex("view_as_real")(lambda node, x: x.stacked())
real_or_complex("view_as_complex")(lambda node, x: Complex.unstacked(x))
real_or_complex("_conj", "_conj_physical")(lambda node, x: x.conjugate())
real_or_complex("_neg_view")(lambda node, x: -x)
