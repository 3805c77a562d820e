"""The ops that PyTorch has only for a GPU give what their ordinary forms do."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.functional import scaled_dot_product_attention as attention

import terrace
from support.torch_models import Function, assert_same, tensor

aten = torch.ops.aten


def check(cuda_form, ordinary, *examples):
    """Tracing runs no kernel, so the tensors need not be on a GPU."""
    model = terrace.compile(Function(cuda_form), examples, cache=False)
    with torch.no_grad():
        assert_same(model(*examples), ordinary(*examples))


def test_attention():
    def fused(q, k, v, bias):
        flash = aten._scaled_dot_product_flash_attention
        inside = [x.transpose(1, 2) for x in (q, k, v)]
        return [
            flash(q, k, v, scale=0.3)[0],
            flash(k, k, v, 0.0, True)[0],
            flash(q, k, v, 0.0, True)[0],
            flash(q, k[:, :2], v[:, :2])[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, bias, False)[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, None, False, 0.0, True)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, v, bias, False)[0],
            *(
                aten._efficient_attention_forward(*inside, *[None] * 5, 0.0, mask)[0].transpose(
                    1, 2
                )
                for mask in range(3)
            ),
        ]

    def ordinary(q, k, v, bias):
        from_the_end = attention(q, k, v, torch.ones(3, 5, dtype=torch.bool).tril(2))
        from_the_start, biased = attention(q, k, v, is_causal=True), attention(q, k, v, bias)
        return [
            attention(q, k, v, scale=0.3),
            attention(k, k, v, is_causal=True),
            from_the_end,
            attention(q, k[:, :2], v[:, :2], enable_gqa=True),
            *(biased, from_the_start, biased),
            *(attention(q, k, v), from_the_start, from_the_end),
        ]

    k, v = (tensor(1, 4, 5, 8, seed=seed) for seed in (1, 2))
    check(fused, ordinary, tensor(1, 4, 3, 8), k, v, tensor(1, 4, 3, 5))


def test_attentions_other_results_are_refused():
    module = Function(lambda q: aten._scaled_dot_product_flash_attention(q, q, q)[1])
    with pytest.raises(terrace.UnsupportedError, match="result number 1"):
        terrace.compile(module, (tensor(1, 2, 3, 8),))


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
