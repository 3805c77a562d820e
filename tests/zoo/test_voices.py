"""Published speech synthesizers, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import terrace
from support.arrays import random

pytestmark = pytest.mark.zoo


def phonemes(count, first):
    return np.random.default_rng(count).integers(first, first + 36, (1, count))


def test_piper():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    model, peer = terrace.compile(path), onnxruntime.InferenceSession(path)
    for count in (1, 17, 64):
        feed = {"input": phonemes(count, 4), "input_lengths": np.array([count])}
        feed["scales"] = np.float32([0, 1, 0])  # No noise.
        assert error(model(**feed), peer.run(None, feed)[0]) < 1e-4


def error(ours, theirs):
    """As a share of the largest value, since a waveform passes through zero."""
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def test_kokoro_between_its_ill_conditioned_steps():
    """It takes the sine of angles over 10,000, and then the phases of bins that hold only rounding.

    So the angles and the phases become outputs, and ONNX Runtime's are fed to what comes next.
    """
    source = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    angle, spectrum, phase = (
        f"/decoder/decoder/generator/{name}_output_0"
        for name in ("m_source/l_sin_gen/Resize_1", "STFT", "Where_1")
    )
    source.graph.output.extend(onnx.ValueInfoProto(name=x) for x in (angle, spectrum, phase))
    peer, given = onnxruntime.InferenceSession(source.SerializeToString()), {}
    for name, tensor, shape in (
        ("angle", angle, [1, 9, "samples"]),
        ("phase", phase, [1, 11, "frames"]),
    ):
        source.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, shape))
        given[name] = tensor
        for node in source.graph.node:
            node.input[:] = [name if x == tensor else x for x in node.input]
    model = terrace.compile(source)
    for count in (5, 32):
        feed = {"input_ids": phonemes(count, 44), "style": random((1, 256)) / 10}
        feed["speed"] = np.float32([1])
        theirs = dict(zip((x.name for x in peer.get_outputs()), peer.run(None, feed), strict=True))
        ours = model.run(feed | {name: theirs[tensor] for name, tensor in given.items()})
        for name in (angle, spectrum, "waveform"):
            assert error(ours[name], theirs[name]) < 1e-4, name
