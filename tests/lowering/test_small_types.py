"""The small types, bit for bit: kernels and folded constants against `ml_dtypes`."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from support.programs import compile_builders
from support.small_types import EVERY_BYTE, assert_same_bits, boundaries, codes
from terrace_dialects import dtypes, ops
from terrace_dialects.dtypes import F16, F32, F64, I32, SMALL
from terrace_dialects.errors import IllFormed, NotSupported
from terrace_dialects.weights import Weights

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_casts(arrays, types, **options):
    """Each array to each type, as an input and as a constant."""

    def casts(*inputs):
        sources = [*inputs, *map(ops.constant, arrays)]
        return [ops.cast(x, dtype) for x in sources for dtype in types]

    model = compile_builders(casts, *((x.dtype, x.shape) for x in arrays), **options)
    expected = [x.astype(dtype) for x in arrays for dtype in types]
    for actual, wanted in zip(model(*arrays), expected * 2, strict=True):
        assert_same_bits(actual, wanted)


def test_bits():
    assert [dtypes.bits(dtype) for dtype in SMALL] == [4, 4, 2, 2, 8, 8, 8, 8, 8, 4]
    assert [dtypes.bits(dtype) for dtype in (dtypes.BOOL, dtypes.BF16, F64)] == [8, 16, 64]


def test_every_byte_is_read():
    check_casts([EVERY_BYTE.view(dtype) for dtype in SMALL], [F32])


@pytest.mark.parametrize("source", [F32, F64])
def test_floats_round_once_at_every_boundary(source):
    check_casts([boundaries(source)], SMALL)


def test_every_half_is_rounded():
    check_casts([np.arange(2**16, dtype=np.uint16).view(F16)], SMALL)


def test_integers_wrap_or_round():
    ties = 3 << np.arange(29)
    check_casts([np.concatenate([np.arange(-600, 600), ties - 1, ties]).astype(I32)], SMALL)


def test_between_small_types():
    types = [np.dtype(x) for x in (ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e5m2)]
    check_casts([np.tile(codes(dtype), 20) for dtype in types], types)


def test_on_a_gpu():
    options = {"target": "cuda:sm_80", "emulate": True}
    check_casts([boundaries(F32)], SMALL, **options)
    check_casts([EVERY_BYTE.view(dtype) for dtype in SMALL], [F32], **options)


def test_constants_keep_their_bits_through_the_text():
    """Both those that stand in the IR, and those of the weight file."""
    arrays = [x for dtype in SMALL for x in (codes(dtype)[-4:], np.tile(codes(dtype), 20))]
    model = compile_builders(lambda x: list(map(ops.constant, arrays)), (F32, (1,)))
    for actual, expected in zip(model(np.zeros(1, F32)), arrays, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("listed", ["{", "[]", '{"w": "int3"}', '{"v": "int4"}'])
def test_a_damaged_list_of_types(listed, tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"w": EVERY_BYTE}, path, {"terrace.small_types": listed})
    with pytest.raises(IllFormed, match="damaged"):
        Weights(path)["w"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x + x,
        lambda x: x < x,
        lambda x: ops.matmul(x, x),
        lambda x: ops.ReduceOp.build(source=x, kind="max", axes=[0]),
        lambda x: ops.argsort(x, 1),
        lambda x: ops.scatter(x, ops.iota(2), x, "add"),
    ],
)
def test_arithmetic_is_refused(compute, dtype):
    with pytest.raises(NotSupported, match=f"cannot compute in {np.dtype(dtype)}"):
        compile_builders(compute, (dtype, (2, 2)))
