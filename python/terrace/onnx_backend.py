"""ONNX's standard backend interface: `prepare(model).run(inputs)`.

Inputs stay inputs of the compiled code, except one that decides a rank or an axis. The model is
compiled for that input's value, and again when the value changes.
"""

import ctypes.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from terrace import api
from terrace.errors import InputError, UnsupportedError
from terrace.frontends.onnx import protos
from terrace.frontends.onnx.origins import ConstantsNeeded
from terrace.frontends.onnx.walker import newest_opset
from terrace.loading.model import Model

__all__ = [
    "PreparedModel",
    "TerraceBackend",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_COMPILE_OPTIONS = ("threads", "cache", "target", "emulate", "options")
_KEPT_COMPILES = 16


def _inputs_wanted(error: UnsupportedError) -> list[str]:
    """Any other refusal is raised again."""
    if not isinstance(error.__context__, ConstantsNeeded):
        raise error
    return error.__context__.wanted


def _rank(value: Any, is_sequence: bool) -> int:
    """Of a tensor, or of a sequence's tensors. One that is absent is taken for a vector."""
    if is_sequence and isinstance(value, list | tuple):
        value = next(iter(value), None)
    return 1 if value is None else np.ndim(value)


def _key(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    array = np.asarray(value)
    return None if value is None else (array.dtype, array.shape, array.tobytes())


class PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        graph = model.graph
        initialized = protos.initializers(graph)
        inputs = [value for value in graph.input if value.name not in initialized]
        self._model, self._options = model, options
        self._names = [protos.text(value.name) for value in inputs]
        self._outputs = [protos.text(value.name) for value in graph.output]
        self._result_type = namedtupledict("Outputs", self._outputs)
        contents = {protos.text(value.name): protos.content_of(value.type) for value in inputs}
        self._rankless = {
            name: is_sequence
            for name, (kind, is_sequence, _) in contents.items()
            if kind.HasField("tensor_type") and not kind.tensor_type.HasField("shape")
        }
        self._compiled: dict[tuple[Any, ...], Model] = {}
        self.specialized_inputs: list[str] = []
        """The inputs whose values are compiled in. Empty if `terrace.compile` needs no help."""
        if not self._rankless:
            try:
                self._compiled[()] = api.compile(model, **options)
            except UnsupportedError as error:
                self.specialized_inputs = _inputs_wanted(error)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or a lone array."""
        feed = self._feed(inputs)
        model = self._model_for(feed)
        results = model(**{n: x for n, x in feed.items() if n not in self.specialized_inputs})
        return self._result_type(*([results] if len(self._outputs) == 1 else results))

    def _feed(self, inputs: Any) -> dict[str, Any]:
        expected = f"the model takes {', '.join(map(repr, self._names)) or 'no inputs'}"
        if isinstance(inputs, Mapping):
            if inputs.keys() != set(self._names):
                raise InputError(f"the inputs {list(inputs)} were given, but {expected}")
            return dict(inputs)
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(self._names):
            raise InputError(f"{len(values)} inputs were given, but {expected}")
        return dict(zip(self._names, values, strict=True))

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        """Fixing one input can bring to light another that must be fixed, further on."""
        ranks = {
            name: _rank(feed[name], is_sequence) for name, is_sequence in self._rankless.items()
        }
        shapes = {name: [f"{name}_dim{i}" for i in range(rank)] for name, rank in ranks.items()}
        while True:
            constants = {name: feed[name] for name in self.specialized_inputs}
            key = (*ranks.values(), *map(_key, constants.values()))
            if key in self._compiled:
                return self._compiled[key]
            try:
                model = api.compile(
                    self._model, shapes=shapes, constants=constants, **self._options
                )
            except UnsupportedError as error:
                self.specialized_inputs = [*self.specialized_inputs, *_inputs_wanted(error)]
                continue
            if len(self._compiled) >= _KEPT_COMPILES:
                del self._compiled[next(iter(self._compiled))]
            self._compiled[key] = model


class TerraceBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        is_gpu = device in ("CUDA", "CUDA:0")
        return device in ("CPU", "CPU:0") or (is_gpu and bool(ctypes.util.find_library("cuda")))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`threads`, `cache`, `target`, `emulate` and `options` go to `terrace.compile`.

        Other keywords are ignored, since ONNX's test runner passes its tolerances here.
        """
        if not cls.supports_device(device):
            raise UnsupportedError(
                f"the backend runs on 'CPU', and on 'CUDA' given a driver; here not on {device!r}"
            )
        if device.startswith("CUDA"):
            kwargs.setdefault("target", "cuda")
        if not isinstance(model, onnx.ModelProto):
            raise InputError(f"the backend needs an onnx.ModelProto, not a {type(model).__name__}")
        return PreparedModel(model, {k: v for k, v in kwargs.items() if k in _COMPILE_OPTIONS})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or the newest. Omitted inputs have no array."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"{len(inputs)} inputs were given, but the node has {len(names)}")
            inputs = dict(zip(names, inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [_declaration(name, array) for name, array in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = kwargs.get("opset_version", newest_opset())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(feed)


def _declaration(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    try:
        code = protos.element_type_of(array.dtype)
    except (KeyError, ValueError):
        raise InputError(f"input {name!r} has dtype {array.dtype}, which ONNX lacks") from None
    return helper.make_tensor_value_info(name, code, array.shape)


is_compatible = TerraceBackend.is_compatible
prepare = TerraceBackend.prepare
run_model = TerraceBackend.run_model
run_node = TerraceBackend.run_node
supports_device = TerraceBackend.supports_device
