from contextlib import nullcontext

import numpy as np
import pytest

import terrace
from support.arrays import random
from support.chains import chaining_everything, winograd_tiles_of
from support.onnx_models import assert_matches_reference, parse
from terrace_dialects.ops import winograd
from terrace_passes.cpu.target import CpuTarget
from terrace_passes.cpu.use_winograd import Layer


def layer(shape, filters, attributes="pads = [1, 1, 1, 1]"):
    graph = f"""(float[{", ".join(map(str, shape))}] x) => (float[a, b, c, d] y) {{
        sums = Conv<{attributes}>(x, w, bias)
        y = Relu(sums)
    }}"""
    return parse(graph, w=random((filters, shape[1], 3, 3)), bias=random((filters,)))


@pytest.mark.parametrize("tile", winograd.POINTS)
def test_the_matrices_convolve_and_are_exact_in_f32(tile):
    source, weights, result = winograd.matrices(tile)
    d, g = random((tile + 2,), "float64"), random((3,), "float64")
    np.testing.assert_allclose(result @ ((weights @ g) * (source @ d)), np.correlate(d, g))
    assert all((matrix.astype(np.float32) == matrix).all() for matrix in (source, result))


@pytest.mark.parametrize("tile", winograd.POINTS)
@pytest.mark.parametrize(
    ("attributes", "channels", "filters", "chained"),
    [
        ("pads = [1, 1, 1, 1]", 17, 33, False),
        ("pads = [0, 2, 3, 0]", 1, 7, True),
        ("pads = [2, 2, 2, 2], dilations = [2, 2]", 16, 16, True),
    ],
)
def test_any_size_from_one_compile(tile, attributes, channels, filters, chained):
    sizes = (1, 1, 1), (2, 7, 10), (1, 17, 4), (1, 8, 33)
    feeds = [{"x": random((n, channels, h, w))} for n, h, w in sizes]
    model = layer(("n", channels, "h", "w"), filters, attributes)
    with winograd_tiles_of(tile), chaining_everything() if chained else nullcontext():
        assert "winograd_output" in terrace.lower(model, until="simplify")
        assert_matches_reference(model, *feeds)


def test_it_is_chosen_unasked_and_stays_within_its_error_bound():
    model, feed = layer((1, 128, 27, 30), 128), {"x": random((1, 128, 27, 30))}
    assert "tile = 4" in terrace.lower(model, until="simplify")
    assert_matches_reference(model, feed, tolerance=5e-6)


def test_nan_spreads_within_its_tiles_unless_it_is_turned_off():
    model, x = layer((1, 64, 32, 32), 64), random((1, 64, 32, 32))
    x[0, 5, 13, 13] = np.nan
    fast, plain = (
        np.isnan(terrace.compile(model, options=terrace.Options(winograd=on))(x)).any((0, 1))
        for on in (True, False)
    )
    assert plain.sum() == 9 and plain[12:15, 12:15].all()
    assert fast.sum() == 16 and fast[12:16, 12:16].all()


@pytest.mark.parametrize(
    ("side", "channels", "tile"), [(56, 64, 4), (7, 512, 2), (1, 512, 1), (224, 3, 1)]
)
def test_the_tile_weighs_products_against_weights_and_transforms(side, channels, tile):
    assert Layer(1, side, side, channels, max(channels, 64)).tiles(CpuTarget())[0] == tile


@pytest.mark.parametrize(("cpu", "tiles"), [("znver4", [4, 2]), ("znver5", [2, 1])])
def test_a_processor_that_multiplies_at_half_the_pace_reads_more_weights_instead(cpu, tiles):
    target = CpuTarget(cpu=cpu, vector_bytes=64, vector_registers=32)
    assert [Layer(1, n, n, 3584 // n, 3584 // n).tiles(target)[0] for n in (14, 7)] == tiles
