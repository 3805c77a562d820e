"""The calibration inputs: their forms, their faults, and the ranges that they give."""

import tracemalloc

import numpy as np
import pytest
import torch

import terrace
from support.arrays import random
from support.quantized_models import perceptron
from terrace.quantization.ranges import best_range
from terrace.quantization.statistics import Histogram, LayerDeviation

BATCHES = [random((n, 24), seed=n) for n in (7, 1, 4)]


def test_every_form_gives_the_same_model():
    def refilling():
        buffer = np.empty((7, 24), np.float32)
        for batch, form in zip(
            BATCHES, (torch.from_numpy, lambda x: {"x": x}, lambda x: [x]), strict=True
        ):
            buffer[: len(batch)] = batch
            yield form(buffer[: len(batch)])

    first, second = (terrace.quantize(perceptron(), each) for each in (BATCHES, refilling()))
    assert first.report == second.report


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "calibration is empty"),
        (BATCHES[0], "iterable of batches.*not a ndarray"),
        ({"x": BATCHES[0]}, "iterable of batches"),
        (None, "iterable of batches"),
        ([BATCHES[0], {"z": BATCHES[1]}], "batch 1: the argument 'z' is unknown"),
        ([(BATCHES[0], [1] * 7)], "batch 0: 2 positional.*labels"),
        ([BATCHES[0].astype(float)], "batch 0: input 'x' has dtype float64"),
        ([BATCHES[0], random((2, 5))], "batch 1: .*'x'"),
        ([BATCHES[0], BATCHES[1] * np.nan], "batch 1: the input of 'first' holds NaN"),
        ([BATCHES[0][:0]], "'first' is empty in every"),
    ],
)
def test_calibration_that_does_not_fit(calibration, message):
    with pytest.raises(terrace.InputError, match=message):
        terrace.quantize(perceptron(), calibration)


def test_labels_are_not_passed_to_a_module():
    with pytest.raises(terrace.InputError, match=r"batch 0: .*labels"):
        terrace.quantize(torch.nn.Linear(24, 4), [(BATCHES[0], torch.ones(7))])


def test_options_that_would_have_no_effect():
    with pytest.raises(terrace.InputError, match="give the others to compile"):
        terrace.quantize(perceptron(), BATCHES, options=terrace.Options(precision="f16"))


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    terrace.quantize(perceptron(), BATCHES)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    terrace.quantize(perceptron(), BATCHES)
    output, errors = capsys.readouterr()
    assert not output and "Choosing ranges" in errors


@pytest.mark.slow
def test_memory_does_not_grow_with_the_batches():
    def peak(count):
        tracemalloc.start()
        terrace.quantize(perceptron(), [random((2**14, 24))] * count)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    few = peak(3)
    assert peak(60) < 1.1 * few


def test_a_range_gives_up_a_rare_extreme():
    values = np.append(random((2**22,)), np.float32(40))
    histogram = Histogram(float(values.min()), 40)
    histogram.add(values)
    found = best_range(histogram)

    def error(scale, zero_point):
        levels = np.clip(np.rint(values / scale) + zero_point, 0, 255)
        return np.square((levels - zero_point) * scale - values).sum()

    widest = (40 - values.min()) / 255
    assert error(found.scale, found.zero_point) < error(widest, round(-values.min() / widest))


def test_an_activation_of_zeros_has_a_usable_range():
    assert best_range(Histogram(0, 0)).scale > 0


@pytest.mark.parametrize(("rows", "share"), [(1, 0), (4096, 1)])
def test_a_mean_error_is_trusted_as_far_as_it_is_steady(rows, share):
    deviation, exact = LayerDeviation(), random((rows, 8))
    deviation.add(exact + 0.5 + random((rows, 8), seed=1), exact)
    np.testing.assert_allclose(deviation.take_offsets(), 0.5 * share, atol=0.06)
