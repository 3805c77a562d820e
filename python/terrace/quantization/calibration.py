"""Running builds of the module over the calibration inputs, and what each reading finds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from rich.progress import Progress
from torch_mlir import ir

from terrace.driver import probes
from terrace.driver.arguments import Feed
from terrace.driver.compiler import Settings
from terrace.errors import InputError
from terrace.quantization.activations import Activation
from terrace.quantization.batches import naming_batch
from terrace.quantization.encodings import Chooser, Encoding
from terrace.quantization.layers import Layer
from terrace.quantization.statistics import Deviation, Extremes, LayerDeviation
from terrace_dialects import dtypes, locations
from terrace_dialects.tensor import Tensor

Values = dict[Tensor, np.ndarray]


class _Probe:
    """A build of the module as it stands, which gives the tensors that were asked for."""

    def __init__(self, module: ir.Module, tensors: Iterable[Tensor], settings: Settings) -> None:
        self._tensors = {str(number): x for number, x in enumerate(dict.fromkeys(tensors))}
        self._model = probes.build(module, self._tensors, settings)

    def run(self, feed: Feed) -> Values:
        return {self._tensors[name]: array for name, array in self._model.run(feed).items()}


def _place(activation: Activation) -> str:
    if activation.layers:
        return f"the input of {activation.layers[0].names[0]!r}"
    return f"the input of {locations.describe(activation.others[0][0].location)}"


class Calibration:
    def __init__(
        self,
        module: ir.Module,
        activations: Sequence[Activation],
        feeds: Sequence[Feed],
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._module, self._feeds = module, feeds
        self._settings, self._progress = settings, progress
        self._read = {activation: activation.read for activation in activations}
        self._outputs = probes.returned(module)
        read = (tensor for tensors in self._read.values() for tensor in tensors)
        self._task = progress.add_task("", total=len(feeds))
        self._float = self._probe([*read, *self._outputs.values()])

    def _probe(self, tensors: Iterable[Tensor]) -> _Probe:
        self._progress.reset(self._task, description="Compiling")
        return _Probe(self._module, tensors, self._settings)

    def _reading(self, purpose: str, *builds: _Probe) -> Iterator[list[Values]]:
        self._progress.reset(self._task, description=purpose)
        for number, feed in enumerate(self._feeds):
            with naming_batch(number):
                values = [build.run(feed) for build in builds]
            yield values
            self._progress.advance(self._task)

    def _extremes(self) -> dict[Activation, Extremes]:
        found = {activation: Extremes(activation.is_private) for activation in self._read}
        for number, (values,) in enumerate(self._reading("Finding extremes", self._float)):
            for activation, extremes in found.items():
                for tensor in self._read[activation]:
                    extremes.add(values[tensor])
                if not extremes.are_finite:
                    with naming_batch(number):
                        raise InputError(
                            f"{_place(activation)} holds NaN or infinity, so it has no range; "
                            "check the inputs, or name the layer in keep_float"
                        )
        for activation, extremes in found.items():
            if not extremes.rows:
                raise InputError(f"{_place(activation)} is empty in every calibration batch")
        return found

    def encodings(self) -> dict[Activation, Encoding]:
        choosers = {each: Chooser(each, extremes) for each, extremes in self._extremes().items()}
        for (values,) in self._reading("Choosing ranges", self._float):
            for activation, chooser in choosers.items():
                for tensor in self._read[activation]:
                    chooser.add(values[tensor])
        return {activation: chooser.choose() for activation, chooser in choosers.items()}

    def layer_deviations(self, twins: Mapping[Layer, Tensor]) -> dict[Layer, LayerDeviation]:
        """Each twin starts from the float model's activation, so only its own error shows."""
        found = {layer: LayerDeviation() for layer in twins}
        if found:
            both = self._probe([*twins.values(), *(layer.op.tensor for layer in twins)])
            for (values,) in self._reading("Measuring layers", both):
                for layer, deviation in found.items():
                    deviation.add(values[twins[layer]], values[layer.op.tensor])
        return found

    def output_errors(self) -> dict[str, float]:
        """Of the module as it now stands. Left out are outputs that cannot be subtracted."""
        now = probes.returned(self._module)
        found = {name: Deviation() for name, x in now.items() if dtypes.is_float(x.dtype)}
        quantized = self._probe(now.values())
        for ours, theirs in self._reading("Measuring outputs", quantized, self._float):
            for name in list(found):
                pair = ours[now[name]], theirs[self._outputs[name]]
                if pair[0].shape == pair[1].shape and np.isfinite(pair).all():
                    found[name].add(*pair)
                else:
                    del found[name]
        return {name: deviation.share for name, deviation in found.items()}
