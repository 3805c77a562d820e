"""The many ways in which a module assigns to its buffers."""

import copy

import pytest
import torch
import transformers
from transformers.integrations import executorch

import terrace
from support.torch_models import assert_same, tensor


class Holder(torch.nn.Module):
    def __init__(self, step, **buffers):
        super().__init__()
        self.step = step
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.step(self, x)


def test_buffers_that_are_overwritten_rebound_swapped_and_aliased():
    def step(own, x):
        change = x - own.previous
        own.unread.copy_(x * 2)
        own.previous = x
        own.left, own.right = own.right, own.left
        own.later.copy_(own.total)
        own.total.data = own.total + x
        own.count.data.add_(1)
        own.alias.mul_(2)
        return change, own.unread + own.left, own.later * own.total, own.count * 1

    names = "previous unread left right later total count".split()
    buffers = {name: tensor(3, seed=i) for i, name in enumerate(names)}
    module = Holder(step, **buffers, alias=buffers["count"])
    model, eager = terrace.compile(module, (tensor(3),)), copy.deepcopy(module)
    for seed in range(4):
        assert_same(model(tensor(3, seed=seed)), eager(tensor(3, seed=seed)))


def test_a_write_to_a_symbolic_number_of_rows_takes_one():
    def step(own, x):
        own.cache[: x.shape[0], 2:4] = x
        return own.cache * 1

    module = Holder(step, cache=tensor(4, 6, 3))
    model = terrace.compile(module, (tensor(2, 2, 3),), shapes={"x": ("b", 2, 3)})
    for rows in (3, 1):
        assert_same(model(tensor(rows, 2, 3)), module(tensor(rows, 2, 3)))


@pytest.mark.parametrize("new", [lambda a, x: a + x, lambda a, x: torch.cat([a, a])])
def test_a_buffer_keeps_its_type_and_shape(new):
    module = Holder(lambda own, x: setattr(own, "a", new(own.a, x)) or x * 2, a=torch.arange(2))
    with pytest.raises(terrace.UnsupportedError, match=r"'a' is torch.int64 of shape \[2\]"):
        terrace.compile(module, (tensor(2),))


def test_other_attributes_are_not_kept_and_that_is_said():
    def step(own, x):
        own.calls, own.last, own.new = own.calls + 1, own.last + x, x * 2
        return own.last * own.calls

    module = Holder(step)
    module.calls, module.last = 0, torch.zeros(2)
    with pytest.warns(UserWarning, match="assigns to 'calls', 'last', which"):
        terrace.compile(module, (tensor(2),))
    assert not hasattr(module, "new")


@pytest.mark.slow
def test_the_static_cache_of_transformers():
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=32, intermediate_size=48, num_hidden_layers=2
    )
    config.num_attention_heads = config.num_key_value_heads = 4
    config.head_dim = 8
    source, tokens = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 9, 33, 4]])
    source.generation_config.cache_implementation = "static"
    module = executorch.TorchExportableModuleWithStaticCache(source, 1, 300, "cpu")
    steps = [{"input_ids": tokens[:, [i]], "cache_position": torch.tensor([i])} for i in range(4)]
    model = terrace.compile(module, example_kwargs=steps[0])
    assert_same(torch.cat([model(**step) for step in steps], 1), source(tokens).logits.detach())
