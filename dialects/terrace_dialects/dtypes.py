"""Element types. Python code names them by NumPy dtype; MLIR types carry `ui8` for unsigned."""

from typing import Any

import ml_dtypes
import numpy as np
from torch_mlir import ir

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

_SPELLINGS: dict[DType, str] = {
    BOOL: "i1",
    F16: "f16",
    BF16: "bf16",
    F32: "f32",
    F64: "f64",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
}
_BY_SPELLING = {spelling: dtype for dtype, spelling in _SPELLINGS.items()}


def supported(dtype: Any) -> DType:
    """`dtype` as one of ours, in this machine's byte order."""
    native: DType = np.dtype(dtype).newbyteorder("=")
    if native not in _SPELLINGS:
        raise NotSupported(f"tensors of type {native} are not supported")
    return _BY_SPELLING[_SPELLINGS[native]]


def to_mlir(dtype: DType) -> ir.Type:
    return ir.Type.parse(_SPELLINGS[supported(dtype)])


def to_storage(dtype: DType) -> ir.Type:
    """The element type from `legalize` onward, where only f16, f32 and f64 are not plain bits."""
    is_native_float = is_float(dtype) and dtype != BF16
    return to_mlir(dtype) if is_native_float else ir.IntegerType.get_signless(8 * dtype.itemsize)


def from_mlir(element: ir.Type) -> DType:
    spelling = str(element).replace("si", "i")  # The torch dialect marks integers as signed.
    if spelling not in _BY_SPELLING:
        raise NotSupported(f"tensors of type {element} are not supported")
    return _BY_SPELLING[spelling]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def arithmetic_type(dtype: DType) -> DType:
    """The type that `dtype` is computed in: half-precision values are only stored that way."""
    return F32 if dtype in (F16, BF16) else dtype


def lowest(dtype: DType) -> float:
    return -np.inf if is_float(dtype) else 0 if dtype == BOOL else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    return np.inf if is_float(dtype) else 1 if dtype == BOOL else int(np.iinfo(dtype).max)


def dense_attribute(array: np.ndarray) -> ir.Attribute:
    """The bindings cannot read a dense bf16 attribute back, so those values are written as f32."""
    array = np.array(array, F32 if array.dtype == BF16 else None, order="C")
    return ir.DenseElementsAttr.get(array, signless=array.dtype.kind != "u")


def dense_array(attribute: ir.DenseElementsAttr) -> np.ndarray:
    dtype = from_mlir(attribute.type.element_type)
    if dtype == BF16:
        raise NotSupported("bf16 values must be written as f32")
    return np.array(attribute, dtype).reshape(attribute.type.shape)
