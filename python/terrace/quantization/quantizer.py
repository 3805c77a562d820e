"""From a float source and its calibration inputs to a quantized model."""

from typing import Any

from rich.console import Console
from rich.progress import Progress

from terrace.driver.compiler import Settings, compiling
from terrace.frontends.request import Request
from terrace.frontends.sources import import_apart
from terrace.quantization import preparation
from terrace.quantization.activations import find_activations
from terrace.quantization.batches import Batches
from terrace.quantization.calibration import Calibration
from terrace.quantization.encodings import Encoding
from terrace.quantization.layers import Layer, find_layers
from terrace.quantization.statistics import Deviation
from terrace.quantization.twins import Twins, bias_of
from terrace.quantized import QuantizationReport, QuantizedLayer, QuantizedModel
from terrace_dialects import attributes, program
from terrace_dialects.workspace import Workspace


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


def _entry(
    layer: Layer, encoding: Encoding | None, deviation: Deviation, twins: Twins
) -> QuantizedLayer:
    method = "weights" if encoding is None else "static" if encoding.range else "per row"
    note = "" if twins.factors[layer] is None else "smoothed"
    return QuantizedLayer(layer.names[0], layer.kind, method, deviation.share, note)


def _float_entry(layer: Layer) -> QuantizedLayer:
    return QuantizedLayer(layer.names[0], layer.kind, "float", note=layer.obstacle)


def quantize(
    request: Request, batches: Batches, keep_float: Any, settings: Settings
) -> QuantizedModel:
    with compiling(), _progress() as progress:
        imported = import_apart(request)
        module, rebuild_result = imported.module, imported.rebuild_result
        del imported  # Its trace holds a whole copy of the source.
        attributes.verify(module)
        signature = program.Signature.of(module)
        assert signature
        feeds = batches.feeds(signature, request.constants)

        preparation.prepare(module)
        layers = find_layers(module, keep_float)
        activations = find_activations(module, layers)
        calibration = Calibration(module, activations, feeds, settings, progress)
        encodings = calibration.encodings()

        twins = Twins([layer for layer in layers if not layer.obstacle], encodings)
        deviations = calibration.layer_deviations(twins.results)
        twins.take_over({x: own.take_offsets() for x, own in deviations.items() if bias_of(x)})

        by_layer = {x: encoding for each, encoding in encodings.items() for x in each.layers}
        entries = [
            _float_entry(x) if x.obstacle else _entry(x, by_layer.get(x), deviations[x], twins)
            for x in layers
        ]
        report = QuantizationReport(entries, calibration.output_errors(), len(feeds))
        preparation.tidy(module)
        # A view would keep the source's memory alive, and change with it.
        weights = {key: array.copy() for key, array in Workspace.current().weights.items()}
        return QuantizedModel(program.to_text(module), weights, rebuild_result, report)
