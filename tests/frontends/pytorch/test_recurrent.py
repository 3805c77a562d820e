"""LSTM, GRU and RNN run as loops, at any length."""

import pytest
import torch
from torch import nn

import terrace
from support.torch_models import Function, assert_matches_eager, assert_same, tensor

SIZES = (1, 1), (7, 3), (2, 2)

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"batch_first": True, "proj_size": 3, "bias": False}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"num_layers": 2, "dropout": 0.5}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_any_length_and_batch(kind, options):
    calls = [(tensor(*size, 4),) for size in SIZES]
    assert_matches_eager(kind(4, 5, **options).eval(), *calls, shapes={"input": ("a", "b", 4)})


def test_an_initial_state():
    lstm = nn.LSTM(4, 5, num_layers=2, bidirectional=True, proj_size=3)
    calls = [(tensor(n, b, 4), (tensor(4, b, 3), tensor(4, b, 5))) for n, b in SIZES]
    shapes = {"input": ("n", "b", 4), "hx.0": (4, "b", 3), "hx.1": (4, "b", 5)}
    assert_matches_eager(lstm, *calls, shapes=shapes)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_a_length_that_an_export_has_fixed_is_not_freed():
    lstm, x = nn.LSTM(4, 5), tensor(3, 4)
    program = torch.export.export(lstm, (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    assert_same(terrace.compile(program)(x), lstm(x))
    with pytest.raises(terrace.InputError, match="fixed at 3"):
        terrace.compile(program, shapes={"input": ("length", 4)})


def test_dropout_between_layers_in_training_mode_is_refused():
    with pytest.raises(terrace.UnsupportedError, match=r"dropout|training"):
        terrace.compile(nn.GRU(4, 5, num_layers=2, dropout=0.5), (tensor(3, 2, 4),))


def test_a_packed_sequence_is_refused():
    lstm = nn.LSTM(4, 5)
    function = Function(lambda x, n: lstm(nn.utils.rnn.pack_padded_sequence(x, n))[1])
    with pytest.raises(terrace.UnsupportedError):
        terrace.compile(function, (tensor(3, 2, 4), torch.tensor([3, 2])))
