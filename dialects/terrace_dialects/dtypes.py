"""Element types. Python code names them by NumPy dtype; MLIR types carry `ui8` for unsigned.

The *small* types are the integers of under 8 bits and the floats of under 16. An element of one
takes a whole byte, and uses its low bits. They are moved and converted, but not computed in.
"""

from typing import Any

import ml_dtypes
import numpy as np
from torch_mlir import ir

from terrace_dialects import bindings
from terrace_dialects.errors import NotSupported

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
U4: DType = np.dtype(ml_dtypes.uint4)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
"""Only powers of two, with no sign and no zero."""

_SMALL_INTEGERS: dict[DType, str] = {
    np.dtype(ml_dtypes.int4): "i4",
    U4: "ui4",
    np.dtype(ml_dtypes.int2): "i2",
    np.dtype(ml_dtypes.uint2): "ui2",
}
_SMALL_FLOATS: dict[DType, str] = {
    np.dtype(ml_dtypes.float8_e4m3fn): "f8E4M3FN",
    np.dtype(ml_dtypes.float8_e4m3fnuz): "f8E4M3FNUZ",
    np.dtype(ml_dtypes.float8_e5m2): "f8E5M2",
    np.dtype(ml_dtypes.float8_e5m2fnuz): "f8E5M2FNUZ",
    E8M0: "f8E8M0FNU",
    np.dtype(ml_dtypes.float4_e2m1fn): "f4E2M1FN",
}
SMALL: tuple[DType, ...] = (*_SMALL_INTEGERS, *_SMALL_FLOATS)

_SPELLINGS: dict[DType, str] = {
    BOOL: "i1",
    F16: "f16",
    BF16: "bf16",
    F32: "f32",
    F64: "f64",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **_SMALL_INTEGERS,
    **_SMALL_FLOATS,
}
_BY_SPELLING = {spelling: dtype for dtype, spelling in _SPELLINGS.items()}


def supported(dtype: Any) -> DType:
    """`dtype` as one of ours, in this machine's byte order."""
    native: DType = np.dtype(dtype).newbyteorder("=")
    if native not in _SPELLINGS:
        raise NotSupported(f"tensors of type {native} are not supported")
    return _BY_SPELLING[_SPELLINGS[native]]


def to_mlir(dtype: DType) -> ir.Type:
    return _parsed(dtype, ir.Context.current)


@bindings.remembered
def _parsed(dtype: DType, context: ir.Context) -> ir.Type:
    return ir.Type.parse(_SPELLINGS[supported(dtype)])


def to_storage(dtype: DType) -> ir.Type:
    """The element type from `legalize` onward, where only f16, f32 and f64 are not plain bits."""
    is_native_float = dtype in (F16, F32, F64)
    return to_mlir(dtype) if is_native_float else ir.IntegerType.get_signless(8 * dtype.itemsize)


@bindings.remembered
def from_mlir(element: ir.Type) -> DType:
    spelling = str(element).replace("si", "i")  # The torch dialect marks integers as signed.
    if spelling not in _BY_SPELLING:
        raise NotSupported(f"tensors of type {element} are not supported")
    return _BY_SPELLING[spelling]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16 or dtype in _SMALL_FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in _SMALL_INTEGERS


def is_small(dtype: DType) -> bool:
    return dtype in _SMALL_INTEGERS or dtype in _SMALL_FLOATS


def is_small_float(dtype: DType) -> bool:
    return dtype in _SMALL_FLOATS


def bits(dtype: DType) -> int:
    """How many an element needs, which for a small type may be fewer than its byte has."""
    if not is_small(dtype):
        return 8 * dtype.itemsize
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def arithmetic_type(dtype: DType) -> DType:
    """The type that `dtype` is computed in: half-precision and small types are only stored."""
    if dtype in _SMALL_INTEGERS:
        return I8 if lowest(dtype) < 0 else U8
    return F32 if dtype in (F16, BF16) or dtype in _SMALL_FLOATS else dtype


def exact_float(dtype: DType) -> DType:
    """f32 if that holds every value of `dtype`, and otherwise f64, which comes nearest."""
    return F32 if np.can_cast(arithmetic_type(dtype), F32) else F64


def lowest(dtype: DType) -> float:
    return -np.inf if is_float(dtype) else 0 if dtype == BOOL else int(ml_dtypes.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    return np.inf if is_float(dtype) else 1 if dtype == BOOL else int(ml_dtypes.iinfo(dtype).max)


def written_type(dtype: DType) -> DType:
    """The bindings read back no dense bf16 or small values, so those are written otherwise."""
    return F32 if dtype == BF16 else U8 if is_small(dtype) else dtype


def dense_attribute(array: np.ndarray) -> ir.Attribute:
    array = array.view(U8) if is_small(array.dtype) else array
    array = np.array(array, written_type(array.dtype), order="C")
    return ir.DenseElementsAttr.get(array, signless=array.dtype.kind != "u")


def dense_array(attribute: ir.DenseElementsAttr) -> np.ndarray:
    dtype = from_mlir(attribute.type.element_type)
    if (written := written_type(dtype)) != dtype:
        raise NotSupported(f"{_SPELLINGS[dtype]} values must be written as {_SPELLINGS[written]}")
    return np.array(attribute, dtype).reshape(attribute.type.shape)
