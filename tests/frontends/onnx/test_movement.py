"""Reshaping, slicing, joining and padding."""

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.onnx_nodes import check_nodes, compile_nodes, float32, int64, shapes_of

END = np.iinfo(np.int64).max


@pytest.mark.parametrize("shape", ["1,4", "m,n"])
def test_strided_slices_to_the_largest_end(shape):
    body = """_a = Slice(x, zero, end, last, two)  _b = Slice(x, one, end, last, two)
              y = Add(_a, _b)"""
    constants = {"zero": [0], "one": [1], "two": [2], "last": [-1], "end": [END]}
    model = compile_nodes(f"float[{shape}] x", body, 10, **constants)
    assert model(float32([[1, 2, 3, 4]])).tolist() == [[3, 7]]


def test_operands_as_attributes():
    body = """e = Slice<starts=[2, 4], ends=[2, 1]>(x)  p = Pad<pads=[1, 0, 0, 2], value=3.0>(x)
              a, b = Split<split=[2, 3], axis=1>(x)  u = Unsqueeze<axes=[0]>(x)  s = Squeeze(u)"""
    model = check_nodes("float[5,5] x", body, [{"x": random((5, 5))}], 9)
    assert shapes_of(model)["e"] == (0, 0)


def test_slice_with_bounds_at_run_time():
    rows = [(0, END, 2), (-1, -END - 1, -3), (5, 2, 1), (-99, 99, END), (99, 0, -1)]
    feeds = [
        {"x": random((n,)), "a": int64([a]), "b": int64([b]), "c": int64([c])}
        for n in (0, 1, 17)
        for a, b, c in rows
    ]
    inputs = "float[n] x, int64[1] a, int64[1] b, int64[1] c"
    model = check_nodes(inputs, "y = Slice(x, a, b, axes, c)", feeds, axes=[0])
    with pytest.raises(terrace.InputError, match="step"):
        model.run(feeds[-1] | {"c": int64([0])})


@pytest.mark.parametrize(
    ("node", "good", "bad"),
    [
        (
            "y = Reshape(x, s)",
            [[0, -1], [-1, 2], [6, 1]],
            [[4, 2], [-1, -1], [-1, 4], [-2, -3], [2**62 + 1, 6], [2**62 + 3, 2**62 + 2]],
        ),
        ("y = Expand(x, s)", [[1, 1], [6, 7], [1, 0]], [[2, 1], [6, -1]]),
        ("y = Tile(x, s)", [[1, 1], [2, 17], [0, 3]], [[-1, 1], [2**64 // 6 + 1, 1]]),
        ("y, z = Split(x, s)", [[2, 4], [0, 6]], [[2, 5], [-1, 7]]),
        ("y = CenterCropPad(x, s)", [[3, 4], [9, 1], [0, 2]], [[-1, 1]]),
    ],
    ids=["Reshape", "Expand", "Tile", "Split", "CenterCropPad"],
)
def test_sizes_at_run_time(node, good, bad):
    x = random((6, 1))
    model = check_nodes("float[n,1] x, int64[2] s", node, [{"x": x, "s": int64(s)} for s in good])
    for sizes in bad:
        with pytest.raises(terrace.InputError):
            model(x, int64(sizes))


def test_pad_crops_before_it_repeats():
    modes = ("constant", "edge", "reflect", "wrap")
    body = "\n".join(f'{mode} = Pad<mode="{mode}">(x, p)' for mode in modes)
    feeds = [{"x": random((7,)), "p": int64(p)} for p in ([2, 3], [-2, 3], [4, -1], [-3, -1])]
    model = check_nodes("float[n] x, int64[2] p", body, feeds)
    for pads in ([-9, 1], [END, END]):
        with pytest.raises(terrace.InputError):
            model(random((7,)), int64(pads))


def test_blocks_and_crops_keep_symbolic_shapes():
    body = """a = DepthToSpace<blocksize=2>(x)  b = DepthToSpace<blocksize=2, mode="CRD">(x)
              c = SpaceToDepth<blocksize=2>(a)  d = CenterCropPad<axes=[2, 3]>(x, size)"""
    feeds = [{"x": random((1, 8, h, w))} for h, w in [(1, 7), (6, 2)]]
    shapes = shapes_of(check_nodes("float[1,8,h,w] x", body, feeds, 18, size=[3, 4]))
    assert shapes["a"] == shapes["b"] == (1, 2, "2 * h", "2 * w")
    assert (shapes["c"], shapes["d"]) == ((1, 8, "h", "w"), (1, 8, 3, 4))


@pytest.mark.parametrize(
    "node",
    [
        "y = Split<num_outputs=0>(x)",
        'y = Pad<mode="mirror">(x, zeros)',
        "y = DepthToSpace<blocksize=0>(x)",
        "y = DepthToSpace<blocksize=3>(x)",
        'y = SpaceToDepth<blocksize=2, mode="RCD">(x)',
        "y = Transpose<perm=[0, 0, 1, 2]>(x)",
    ],
)
def test_invalid_nodes(node):
    with pytest.raises(terrace.InvalidModelError):
        compile_nodes("float[1,4,2,2] x", node, zeros=[0] * 8)
