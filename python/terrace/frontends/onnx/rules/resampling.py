"""Resizing, and sampling between pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from terrace.frontends.onnx import registry
from terrace.frontends.onnx.registry import Node, rule
from terrace_dialects import ops
from terrace_dialects.composites import resizing, sampling
from terrace_dialects.composites.resizing import Method, Target
from terrace_dialects.definition import expect
from terrace_dialects.errors import IllFormed
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor


def _elements(values: Tensor, count: int, what: str) -> list[Tensor]:
    values = ops.conform(values, [count], what)
    return [sampling.pick(values, 0, i) for i in range(count)]


def _sizes(values: Tensor, what: str) -> list[Dim]:
    found = registry.sizes(values, what)
    ops.require_sizes(found)
    return [ops.named(dims.maximum(n, 0)) if dims.is_signed_symbol(n) else n for n in found]


def _by_scales(lengths: Sequence[Dim], scales: Tensor) -> list[Target]:
    targets = []
    for length, scale in zip(lengths, _elements(scales, len(lengths), "`scales`"), strict=True):
        known = ops.known_value(scale)
        is_number = known is not None and known.dtype != object
        targets.append(resizing.scaled(length, float(np.asarray(known)) if is_number else scale))
    return targets


def _by_sizes(lengths: Sequence[Dim], sizes: Tensor, policy: str) -> list[Target]:
    wanted = _sizes(ops.conform(sizes, [len(lengths)], "`sizes`"), "sizes")
    if policy == "stretch":
        return [Target(size) for size in wanted]
    for length in lengths:
        ops.require(dims.less(0, length), "an empty tensor has no aspect ratio to keep")
    new, old = wanted[0], lengths[0]
    for size, length in zip(wanted[1:], lengths[1:], strict=True):
        ratios = (size * old, new * length)
        wins = dims.less(*ratios) if policy == "not_larger" else dims.less(*reversed(ratios))
        new, old = (ops.named(dims.select(wins, a, b)) for a, b in ((size, new), (length, old)))
    rounded = [(2 * new * length + old) // dims.maximum(2 * old, 1) for length in lengths]
    return [Target(ops.named(dims.maximum(size, 0)), (new, old)) for size in rounded]


def _given(operand: Tensor | None) -> Tensor | None:
    """Opset 11 has no way to omit these inputs but an empty tensor, and exporters kept to it."""
    return None if operand is None or operand.size == 0 else operand


@rule("Resize", since=11)
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """A crop does not shrink the size that `scales` give, as in ONNX's own shape inference."""
    method = Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        fill=extrapolation_value,
    )
    policy = keep_aspect_ratio_policy
    is_known = policy in ("stretch", "not_larger", "not_smaller")
    expect(is_known, f"keep_aspect_ratio_policy is {policy!r}")
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    expect(len(set(axes)) == len(axes), f"the axes {axes} repeat")
    if not axes:
        return x
    lengths, (roi, scales, sizes) = [x.shape[i] for i in axes], map(_given, (roi, scales, sizes))
    if sizes is None:
        if scales is None:
            raise IllFormed("it needs either `scales` or `sizes`")
        targets = _by_scales(lengths, scales)
    else:
        unused = 0 if scales is None else scales.size
        ops.require(dims.equal(unused, 0), "it cannot take both `scales` and `sizes`")
        targets = _by_sizes(lengths, sizes, policy)
    if method.transform == "tf_crop_and_resize" and roi is not None:
        ends = _elements(roi, 2 * len(axes), "`roi`")
        targets = [replace(t, crop=(ends[i], ends[len(axes) + i])) for i, t in enumerate(targets)]
    return resizing.resize(x, dict(zip(axes, targets, strict=True)), method)


@rule("Resize", since=10)
@rule("Upsample", since=9)
def resize_from_corner(node: Node, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """These versions do not spell out their positions; the test cases of their time fix them."""
    expect(mode in ("nearest", "linear"), f"the mode {mode!r} is unknown")
    targets = dict(enumerate(_by_scales(x.shape, scales)))
    return resizing.resize(x, targets, Method(mode, shrinking_rounds_up=True))


@rule("Upsample")
def upsample(node: Node, x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_from_corner(node, x, ops.constant(np.array(scales, np.float32)), mode=mode)


@rule("GridSample", since=16)
def grid_sample(
    node: Node,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """Opset 20 renamed the modes, but did not change them."""
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    return sampling.grid_sample(
        x, grid, mode, padding_mode, bool(align_corners), pad_position=padding_mode == "border"
    )


@rule("AffineGrid", since=20)
def affine_grid(node: Node, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = _sizes(size, "size")
    expect(len(shape) in (4, 5), f"`size` must have 4 or 5 elements, not {len(shape)}")
    same = dims.equal(theta.shape[0], shape[0]) if theta.rank else 0
    ops.require(same, "it needs a matrix for each of {} images", shape[0])
    return sampling.affine_grid(theta, tuple(shape[2:]), bool(align_corners))
