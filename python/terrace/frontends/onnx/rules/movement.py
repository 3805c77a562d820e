"""Reshaping, transposing, slicing, joining and padding."""

from collections.abc import Sequence

from terrace.frontends.onnx.registry import Node, integers, rule, sizes
from terrace_dialects import limits, ops
from terrace_dialects.definition import expect
from terrace_dialects.ops.parts import PAD_MODES
from terrace_dialects.shapes import dims
from terrace_dialects.shapes.dims import Dim
from terrace_dialects.tensor import Tensor

Operand = Tensor | Sequence[int]
"""What is an attribute in early opsets and an input in later ones."""

rule("Identity")(lambda node, x: x)
rule("Concat")(lambda node, *parts, axis: ops.concat(parts, axis))
rule("Unsqueeze")(lambda node, x, *, axes: ops.unsqueeze(x, axes))
rule("Unsqueeze", since=13)(lambda node, x, axes: ops.unsqueeze(x, integers(axes, "axes")))


@rule("Squeeze", since=13)
def squeeze(node: Node, x: Tensor, axes: Operand | None = None) -> Tensor:
    if axes is not None:
        return ops.squeeze(x, integers(axes, "axes"))
    for size in x.shape:
        if isinstance(size, dims.Expr):  # The rank is fixed now, so this axis has to stay.
            ops.require(
                1 - dims.equal(size, 1), "Squeeze needs axes to remove a symbolic size of 1"
            )
    return ops.reshape(x, [size for size in x.shape if size != 1])


rule("Squeeze")(lambda node, x, *, axes=None: squeeze(node, x, axes))


@rule("Transpose")
def transpose(node: Node, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    expect(perm is None or len(perm) == x.rank, f"{perm} does not permute the axes of {x.type}")
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


def _may_be_special(size: Dim) -> bool:
    """Arithmetic on the inputs' sizes gives a size. Only a number from data may stand for one."""
    return any(map(dims.is_signed_symbol, dims.symbols_in(size)))


@rule("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A size that is read from data may itself turn out to be 0 (keep) or -1 (infer)."""
    wanted = sizes(shape, "the shape")
    for axis, (size, old) in enumerate(zip(wanted, x.shape, strict=False)):
        if not allowzero and (size == 0 or _may_be_special(size)):
            wanted[axis] = dims.select(dims.equal(size, 0), old, size)
    if -1 not in wanted and any(map(_may_be_special, wanted)):
        flags = [dims.equal(size, -1) for size in wanted]
        ops.require(dims.less(sum(flags), 2), "a shape cannot hold more than one -1")
        # The product is negated once if there is a -1, and nothing is inferred otherwise.
        inferred = x.size // dims.maximum(-dims.product(map(ops.named, wanted)), 1)
        wanted = [
            ops.named(dims.select(f, inferred, n)) for f, n in zip(flags, wanted, strict=True)
        ]
    return ops.reshape(x, wanted)


@rule("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    expect(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@rule("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    wanted = tuple(sizes(shape, "the shape"))
    ops.require_sizes(wanted)
    result = ops.broadcast_shape(x.shape, wanted)
    for size, final in zip(wanted[::-1], result[::-1], strict=False):
        fits = dims.either(dims.equal(size, final), dims.equal(size, 1))
        ops.require(fits, "cannot expand an axis of size {} to {}", final, size)
    return ops.broadcast(x, result)


@rule("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return ops.repeat(x, sizes(repeats, "repeats"))


@rule("Slice", since=10)
def strided_slice(
    node: Node,
    x: Tensor,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> Tensor:
    firsts, lasts = sizes(starts, "starts"), sizes(ends, "ends")
    chosen = list(range(len(firsts))) if axes is None else integers(axes, "axes")
    strides = sizes([1] * len(firsts) if steps is None else steps, "steps")
    lengths = {
        len(firsts),
        len(lasts),
        len(strides),
        len({x.axis(axis) for axis in chosen}),
        len(chosen),
    }
    expect(len(lengths) == 1, "it needs one start, end and step for each of its distinct axes")
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        if dims.less(0, step) != 1:
            # Unlike Python, ONNX moves a start that is before the first element onto it.
            first = dims.maximum(first, -dims.maximum(x.shape[axis], 1))
        x = ops.strided_slice(x, axis, first, last, step)
    return x


rule("Slice")(
    lambda node, x, *, starts, ends, axes=None: strided_slice(node, x, starts, ends, axes)
)


@rule("Split", since=13)
def split(
    node: Node,
    x: Tensor,
    split: Operand | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Tensor]:
    if split is not None:
        lengths = sizes(split, "split", limits.SIZES)
        expect(num_outputs is None, "it cannot have both split and num_outputs")
        expect(len(lengths) >= node.output_count, "it needs a size for each output")
        return ops.split(x, axis, lengths)
    size, count = x.shape[x.axis(axis)], node.output_count if num_outputs is None else num_outputs
    expect(count >= max(node.output_count, 1), f"cannot split into {count} parts")
    limits.check(count, limits.SIZES, "a split into {} parts")
    chunk = dims.ceildiv(size, count) if node.opset >= 18 else size // count
    last = size - chunk * (count - 1) if node.opset >= 18 else chunk
    return ops.split(x, axis, [chunk] * (count - 1) + [last])


_split = split
rule("Split")(lambda node, x, *, axis=0, split=None: _split(node, x, split, axis=axis))


@rule("Pad", since=11)
def pad(
    node: Node,
    x: Tensor,
    pads: Operand,
    constant_value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    amounts = sizes(pads, "pads")
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in integers(axes, "axes")]
    expect(
        len(amounts) == 2 * len(set(chosen)) == 2 * len(chosen),
        "it needs two amounts for each of its distinct axes",
    )
    expect(mode in PAD_MODES, f"{mode!r} is not a mode")
    low: list[Dim] = [0] * x.rank
    high = low.copy()
    for position, axis in enumerate(chosen):
        low[axis], high[axis] = amounts[position], amounts[position + len(chosen)]
    if mode == "constant":
        return ops.pad(x, low, high, 0 if constant_value is None else constant_value)
    # What negative amounts remove is gone before the rest is repeated.
    before, after = ([dims.maximum(n, 0) for n in side] for side in (low, high))
    cuts = [[dims.minimum(n, 0) for n in side] for side in (low, high)]
    return ops.pad(ops.pad(x, cuts[0], cuts[1]), before, after, mode=mode)


rule("Pad")(
    lambda node, x, *, pads, mode="constant", value=0.0: pad(node, x, pads, value, mode=mode)
)


@rule("CenterCropPad", since=18)
def center_crop_pad(
    node: Node, x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None
) -> Tensor:
    """Unlike the function body, this gives a fixed shape to an input of symbolic sizes."""
    wanted = sizes(shape, "the shape")
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    fits = len(wanted) == len(chosen) == len(set(chosen))
    expect(fits, "it needs one size for each of its distinct axes")
    low: list[Dim] = [0] * x.rank
    high = low.copy()
    for axis, size in zip(chosen, wanted, strict=True):
        growth = size - x.shape[axis]
        low[axis] = (growth + dims.less(growth, 0)) // 2  # Half of it, rounded toward zero.
        high[axis] = growth - low[axis]
    return ops.pad(x, low, high)


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    expect(x.rank == 4, f"it needs a tensor of rank 4, not {x.type}")
    expect(blocksize > 0, f"the block size must be positive, not {blocksize}")
    expect(mode in ("DCR", "CRD"), f"{mode!r} is not a mode")


@rule("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    factors = (*block, depth) if mode == "DCR" else (depth, *block)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = ops.transpose(ops.reshape(x, (batch, *factors, height, width)), order)
    return ops.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = ops.reshape(x, (batch, depth, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return ops.reshape(ops.transpose(blocks, order), (batch, depth * blocksize**2, rows, columns))
