"""An ONNX model, judged by ONNX Runtime, or by ONNX's evaluator where that cannot run it."""

import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from terrace.debugging.exact_products import with_unsigned_factors
from terrace.debugging.graph import Selection, SourceGraph, SourceTensor, Values, reached_from
from terrace.frontends.onnx import model_file, protos
from terrace.frontends.onnx.importer import OnnxTrace
from terrace.frontends.onnx.node_order import needed_nodes
from terrace_dialects import dtypes, ops
from terrace_dialects.tensor import Tensor


class OnnxGraph(SourceGraph):
    def __init__(self, trace: OnnxTrace, inputs: Sequence[str]) -> None:
        graph, self._trace = trace.model.graph, trace
        self.framework = ""
        self._nodes = needed_nodes(list(graph.node), (), trace.outputs)
        self._producers = {name: i for i, node in enumerate(self._nodes) for name in node.output}
        self._initializers, self._tensors = protos.initializers(graph), dict[str, SourceTensor]()
        self._fixed = {}
        """Inputs that `constants` has given values."""
        for name in [value.name for value in graph.input]:
            if protos.text(name) in inputs:
                self._add(name, "input", protos.text(name))
            elif isinstance(value := trace.values.get(name), Tensor):
                self._fixed[name] = np.asarray(ops.known_value(value))
        for node in self._nodes:
            for name in node.output:
                if name and isinstance(trace.values.get(name), Tensor):
                    self._add(name, protos.op_of(node), protos.name_of(node))
        for name in trace.outputs:
            if name not in self._tensors:
                self._add(name, "initializer", protos.text(name))
        self.tensors = list(self._tensors.values())
        tensors = {name: x for name, x in trace.values.items() if isinstance(x, Tensor)}
        self._signed = {name for name, x in tensors.items() if x.dtype == dtypes.I8}
        self._spellings = {tensor: name for name, tensor in self._tensors.items()}

    def _sources(self, name: str) -> list[str]:
        if name not in self._producers:
            return []
        node = self._nodes[self._producers[name]]
        return [source for source in (*node.input, *protos.captured_names(node)) if source]

    def _add(self, name: str, op: str, node: str) -> None:
        behind = reached_from(self._sources(name), self._sources, self._tensors.__contains__)
        value, operands = self._trace.values[name], [*filter(None, map(self._tensors.get, behind))]
        is_constant = ops.is_constant(value) or isinstance(value.producer, ops.SizesOp)
        self._tensors[name] = SourceTensor(
            [protos.text(name)], op, node, repr(node), value, operands, is_constant
        )

    def _part(self, wanted: Sequence[SourceTensor], given: Values) -> tuple[onnx.ModelProto, Any]:
        """Its outputs have no declared types, since the model's own may be stale."""
        arrays = {self._spellings[tensor]: array for tensor, array in given.items()}
        results = [self._spellings[tensor] for tensor in wanted]
        source, feed = self._trace.model, {}
        model = onnx.ModelProto(
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
        )
        graph, names = model.graph, reached_from(results, self._sources, arrays.__contains__)
        graph.name = "part"
        graph.output.extend(map(helper.make_empty_tensor_value_info, results))
        numbers = {self._producers[n] for n in names if n in self._producers and n not in arrays}
        graph.node.extend(self._nodes[number] for number in sorted(numbers))
        computed = {name for node in graph.node for name in node.output}
        for name in (name for name in names if name not in computed):
            if name in arrays and not self._tensors[name].is_constant:
                feed[name] = array = arrays[name]
                code = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
            elif name in arrays or name in self._fixed:
                graph.initializer.append(
                    numpy_helper.from_array((self._fixed | arrays)[name], name)
                )
            elif isinstance(stored := self._initializers[name], onnx.TensorProto):
                graph.initializer.append(model_file.as_written(stored, self._trace.external))
            else:
                graph.initializer.append(numpy_helper.from_array(protos.array_of(stored), name))
        return model, feed

    def _with_its_data(self, model: onnx.ModelProto) -> onnx.ModelProto:
        if self._trace.external:
            external_data_helper.load_external_data_for_model(
                model, str(self._trace.external.folder)
            )
        return model

    def _in_onnx_runtime(self, model: onnx.ModelProto, feed: Any) -> list[Any]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        if self._trace.external:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(self._trace.external.folder))
        providers = ["CPUExecutionProvider"]
        exact = with_unsigned_factors(model, self._signed)
        session = onnxruntime.InferenceSession(exact.SerializeToString(), options, providers)
        return session.run(None, feed)

    def compute(self, wanted: Sequence[SourceTensor], given: Values) -> Values:
        missing = [tensor for tensor in wanted if tensor not in given]
        model, feed = self._part(missing, given)
        results: Any = None
        has_small = any(dtypes.is_small(x.type.dtype) for x in missing)  # ORT gives them as bytes.
        if importlib.util.find_spec("onnxruntime") and not has_small:
            with suppress(Exception):  # It lacks new opsets, and many types.
                results = self._in_onnx_runtime(model, feed)
        self.framework = self.framework or ("ONNX Runtime" if results else "ONNX's evaluator")
        if results is None:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(self._with_its_data(model)).run(None, feed)
        found = given | dict(zip(missing, map(np.asarray, results), strict=True))
        return {tensor: found[tensor] for tensor in wanted}

    def selection_of(self, tensor: SourceTensor) -> Selection | None:
        if tensor.op != "TopK":
            return None
        name = self._spellings[tensor]
        node = self._nodes[self._producers[name]]
        given = {attribute.name: attribute.i for attribute in node.attribute}
        if given.get("sorted", 1):  # Then ONNX says how ties are settled.
            return None
        return Selection(given.get("axis", -1), name != node.output[0], is_ordered=False)

    def write_part(
        self, result: SourceTensor, given: Values, folder: Path
    ) -> tuple[Path, Any, str]:
        model, feed = self._part([result], given)
        declared = model.graph.output[0].type.tensor_type
        declared.elem_type = helper.np_dtype_to_tensor_dtype(result.type.dtype)
        declared.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in result.type.shape)
        declared.shape.SetInParent()
        onnx.save(self._with_its_data(model), folder / "model.onnx")
        return folder / "model.onnx", feed, result.name
