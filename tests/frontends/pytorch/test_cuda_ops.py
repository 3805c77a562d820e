"""The ops that PyTorch has only for a GPU give what their ordinary forms do."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import terrace
from support.torch_models import Function, assert_same, tensor

aten = torch.ops.aten


def check(cuda_form, ordinary, *examples):
    """Tracing runs no kernel, so the tensors need not be on a GPU."""
    model = terrace.compile(Function(cuda_form), examples, cache=False)
    with torch.no_grad():
        assert_same(model(*examples), ordinary(*examples))


def test_products_of_halves_that_give_floats():
    def widening(x, y):
        wide = {"out_dtype": torch.float32}
        batched = torch.bmm(x[None], y[None], **wide)
        return torch.mm(x, y, **wide), batched, torch.addmm(y[0], x, y, **wide, beta=2, alpha=3)

    def ordinary(x, y):
        product = x.float() @ y.float()
        return product, product[None], 2 * y[0].float() + 3 * product

    check(widening, ordinary, tensor(2, 3).half(), tensor(3, 4).half())


def test_batch_norm_and_softmax():
    def cudnn(x, w, b, half):
        normal = aten.cudnn_batch_norm(x, w, b, b, w.abs(), False, 0.1, 1e-3)[0]
        return normal, aten._softmax(half, 0, True), aten._log_softmax(half, 0, True)

    def ordinary(x, w, b, half):
        normal = F.batch_norm(x, b, w.abs(), w, b, eps=1e-3)
        return normal, half.float().softmax(0), half.float().log_softmax(0)

    check(cudnn, ordinary, tensor(2, 3, 2, 2), tensor(3), tensor(3, seed=1), tensor(9).half())


def test_cells():
    lstm, gru = nn.LSTMCell(3, 4), nn.GRUCell(3, 4)

    def fused(x, h, c):
        def run(op, cell, state):
            return op(x @ cell.weight_ih.T, h @ cell.weight_hh.T, state, cell.bias_ih, cell.bias_hh)

        return run(aten._thnn_fused_lstm_cell, lstm, c)[:2], run(aten._thnn_fused_gru_cell, gru, h)[
            0
        ]

    examples = tensor(2, 3), tensor(2, 4, seed=1), tensor(2, 4, seed=2)
    check(fused, lambda x, h, c: (lstm(x, (h, c)), gru(x, h)), *examples)


@pytest.mark.parametrize(("kind", "mode"), [(nn.RNN, 1), (nn.LSTM, 2), (nn.GRU, 3)])
def test_recurrent_layers(kind, mode):
    layer = kind(3, 4, batch_first=True, bidirectional=True).requires_grad_(False)

    def cudnn(x, h):
        state = h, h * 2 if kind is nn.LSTM else None
        form = mode, 4, 0, 1, True, 0.0, False, True, [], None
        y, h, c, *_ = aten._cudnn_rnn(x, list(layer.parameters()), 4, None, *state, *form)
        return y, (h, c) if kind is nn.LSTM else h

    def ordinary(x, h):
        return layer(x, (h, h * 2) if kind is nn.LSTM else h)

    check(cudnn, ordinary, tensor(1, 5, 3), tensor(2, 1, 4))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_convolutions():
    """`torch.jit.optimize_for_inference` is where most of these come from."""

    def cudnn(x, w, b, grid):
        pad, step, one = [1, 0], [2, 1], [1, 1]
        y = torch.cudnn_convolution(x, w, pad, step, one, 1, False, False, False)
        return (
            y,
            torch.cudnn_convolution_transpose(x, w, pad, [1, 0], step, one, 1, False, False, False),
            torch.cudnn_convolution_relu(x, w, b, step, pad, one, 1),
            torch.cudnn_convolution_add_relu(x, w, y, 2, b, step, pad, one, 1),
            torch.cudnn_grid_sampler(x, grid),
        )

    examples = x, w, b, grid = tensor(1, 2, 5, 5), tensor(2, 2, 3, 3), tensor(2), tensor(1, 2, 2, 2)
    y, biased = (F.conv2d(x, w, bias, (2, 1), (1, 0)) for bias in (None, b))
    spread = F.conv_transpose2d(x, w, None, (2, 1), (1, 0), (1, 0))
    sampled = F.grid_sample(x, grid, align_corners=True)
    for source in (torch.jit.script(cudnn), Function(cudnn)):
        results = terrace.compile(source, examples)(*examples)
        assert_same(results, (y, spread, biased.relu(), (biased + 2 * y).relu(), sampled))
