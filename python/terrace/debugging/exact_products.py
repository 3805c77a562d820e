"""Keeping ONNX Runtime's integer products exact, so that it can be their judge.

On x86 without VNNI it multiplies by signed bytes in sums of 16 bits, which saturate. With the same
numbers in unsigned bytes, it does not.
"""

import itertools
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_OPERANDS = {
    "MatMulInteger": [(0, 2), (1, 3)],
    "ConvInteger": [(0, 2), (1, 3)],
    "QLinearMatMul": [(0, 2), (3, 5)],
    "QLinearConv": [(0, 2), (3, 5)],
    "QGemm": [(0, 2), (3, 5)],
    "MatMulIntegerToFloat": [(0, 4), (1, 5)],
    "DynamicQuantizeMatMul": [(1, 3)],
}
"""The positions of each factor and of its zero point."""
_RESULT_ZEROS = {"QLinearMatMul": 7, "QLinearConv": 7, "QGemm": 8}


class _Rewriter:
    def __init__(self, signed: Container[str]) -> None:
        self._signed, self.nodes = signed, list[onnx.NodeProto]()
        self._names: Iterator[str] = (f"terrace:unsigned:{n}" for n in itertools.count())

    def _add(self, op: str, *inputs: str, result: str = "", **attributes: Any) -> str:
        result = result or next(self._names)
        self.nodes.append(helper.make_node(op, inputs, [result], **attributes))
        return result

    def _shifted(self, name: str, by: int, result: str = "") -> str:
        amount = self._add("Constant", value=numpy_helper.from_array(np.array(by, np.int32)))
        moved = self._add("Add", self._add("Cast", name, to=TensorProto.INT32), amount)
        to = TensorProto.UINT8 if by > 0 else TensorProto.INT8
        return self._add("Cast", moved, result=result, to=to)

    def take(self, node: onnx.NodeProto) -> None:
        inputs = dict(enumerate(node.input))
        for factor, zero in _OPERANDS.get(node.op_type, ()):
            if inputs[factor] in self._signed:
                nothing = numpy_helper.from_array(np.array(0, np.int8))
                inputs[zero] = inputs.get(zero) or self._add("Constant", value=nothing)
                inputs |= {i: self._shifted(inputs[i], 128) for i in (factor, zero)}
        zero, result = _RESULT_ZEROS.get(node.op_type, -1), node.output[0]
        if inputs.get(zero) in self._signed:
            inputs[zero], node.output[0] = self._shifted(inputs[zero], 128), next(self._names)
        node.input[:] = [inputs.get(i, "") for i in range(max(inputs, default=-1) + 1)]
        self.nodes.append(node)
        if node.output[0] != result:
            self._shifted(node.output[0], -128, result)


def with_unsigned_factors(model: onnx.ModelProto, signed: Container[str]) -> onnx.ModelProto:
    """`signed` are the names of the int8 tensors."""
    if not any(node.op_type in _OPERANDS for node in model.graph.node):
        return model
    rewriter, copy = _Rewriter(signed), onnx.ModelProto()
    copy.CopyFrom(model)
    for node in copy.graph.node:
        rewriter.take(node)
    del copy.graph.node[:]
    copy.graph.node.extend(rewriter.nodes)
    return copy
