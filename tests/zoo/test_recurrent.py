"""Recurrent layers, with symbolic batch and length."""

import pytest
import torch
from torch import nn

import terrace
from support.torch_models import tensor
from support.zoo import assert_agree, assert_differ

pytestmark = pytest.mark.zoo


def test_lstm():
    torch.manual_seed(0)
    lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True).eval()
    shapes = {"input": ("batch", "length", 128)}
    model = terrace.compile(lstm, (tensor(1, 8, 128),), shapes=shapes, cache=False)
    for size in ((1, 1), (3, 1), (5, 200)):
        assert_agree(model, lstm, tensor(*size, 128))
    assert_differ(*(assert_agree(model, lstm, tensor(2, 7, 128, seed=seed)) for seed in (1, 2)))
