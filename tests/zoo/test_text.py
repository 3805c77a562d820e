"""Models from transformers, as they are, with symbolic batch and length."""

import numpy as np
import pytest
import torch
import transformers
from torch.utils import _pytree as pytree
from transformers import BertConfig, BertModel, DynamicCache, GPT2Config, GPT2LMHeadModel

import terrace
from support.torch_models import Function, assert_same
from support.zoo import TOLERANCE, assert_agree, assert_differ, enliven
from terrace.frontends.pytorch import key_values

pytestmark = pytest.mark.zoo

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 100}
SIZES = [(1, 1), (1, 40), (3, 1), (2, 7), (5, 17)]
FREE = ("batch", "length")


def tokens(batch, length, seed=0):
    """Each sequence is padded by a different amount."""
    ids = torch.randint(100, (batch, length), generator=torch.Generator().manual_seed(seed))
    lengths = (length - torch.arange(batch)[:, None]).clamp(min=1)
    return {"input_ids": ids, "attention_mask": (torch.arange(length) < lengths).long()}


def gpt2_of(configuration):
    torch.manual_seed(0)
    return enliven(GPT2LMHeadModel(GPT2Config(**configuration, bos_token_id=0, eos_token_id=0)))


def plain(result):
    """A result as a saved model gives it."""
    layers = [{"keys": layer.keys, "values": layer.values} for layer in result.cache.layers]
    return {"logits": result.logits, "cache": {"layers": layers}}


def assert_same_with_cache(actual, expected):
    assert (type(actual), type(actual.cache)) == (type(expected), DynamicCache)
    assert_same(plain(actual), plain(expected), TOLERANCE)


@pytest.mark.parametrize(
    "configuration",
    [pytest.param(TINY | {"num_hidden_layers": 1}, marks=pytest.mark.slow), {}],
    ids=["tiny", "base"],
)
def test_bert(configuration, tmp_path):
    torch.manual_seed(0)
    bert, example = enliven(BertModel(BertConfig(**configuration))), tokens(2, 8)
    shapes = dict.fromkeys(example, FREE)
    model = terrace.compile(bert, example_kwargs=example, shapes=shapes, cache=False)
    for size in SIZES:
        assert_agree(model, bert, **tokens(*size))
    assert_differ(*(bert(**tokens(2, 7, seed)) for seed in (1, 2)))
    with pytest.raises(terrace.InputError, match="513"):
        model(**tokens(1, 513))
    model.save(tmp_path / "bert")
    assert_same(terrace.load(tmp_path / "bert")(**example), dict(bert(**example)), TOLERANCE)


def test_gpt2():
    gpt2, example = gpt2_of({}), tokens(2, 8)
    shapes = dict.fromkeys(example, FREE)
    model = terrace.compile(gpt2, example_kwargs=example, shapes=shapes, cache=False)
    for size in SIZES:
        assert_same_with_cache(model(**tokens(*size)), gpt2(**tokens(*size)))
    assert_differ(*(plain(gpt2(**tokens(2, 7, seed))) for seed in (1, 2)))


@pytest.mark.slow
class TestCache:
    STEPS = tuple(tokens(3, length, seed)["input_ids"] for seed, length in enumerate((5, 1, 1, 4)))

    @pytest.fixture(scope="class")
    @classmethod
    def both(cls):
        gpt2, example = gpt2_of(TINY), DynamicCache()
        model = terrace.compile(
            gpt2, (tokens(1, 8)["input_ids"], example), shapes={"input_ids": FREE}, cache=False
        )
        assert example.get_seq_length() == 0
        return model, gpt2

    def test_it_grows_in_place_from_empty(self, both):
        model, gpt2 = both
        assert model.inputs[1].name == "cache.layers.0.keys"
        assert model.inputs[1].shape == ("batch", 2, "cache_length", 8)
        ours, theirs = DynamicCache(), DynamicCache()
        for ids in self.STEPS:
            result = model(ids, ours)
            assert result.cache is ours
            assert_same_with_cache(result, gpt2(ids, theirs))

    def test_pytorch_and_terrace_can_take_turns(self, both):
        ours = theirs = None
        for ids, run in zip(self.STEPS, both * 2, strict=True):
            actual, expected = run(ids, cache=ours), both[1](ids, cache=theirs)
            assert_same_with_cache(actual, expected)
            ours, theirs = actual.cache, expected.cache

    def test_a_saved_model_needs_only_numpy(self, both, tmp_path):
        model, gpt2 = both
        model.save(tmp_path / "gpt2")
        loaded, ours, theirs = terrace.load(tmp_path / "gpt2"), None, DynamicCache()
        for ids in self.STEPS:
            result = loaded(ids.numpy(), ours)
            ours = result["cache"]
            actual = pytree.tree_map_only(np.ndarray, torch.from_numpy, result)
            assert_same(actual, plain(gpt2(ids, theirs)), TOLERANCE)

    def test_a_cache_that_does_not_fit_is_left_alone(self, both):
        model, gpt2 = both
        cache = gpt2(self.STEPS[0]).cache
        with pytest.raises(terrace.InputError, match="batch"):
            model(self.STEPS[1][:2], cache)
        assert cache.get_seq_length() == 5
        with pytest.raises(terrace.InputError, match="without StaticCache"):
            model(self.STEPS[0], transformers.StaticCache(gpt2.config, 16))

    def test_compiling_leaves_transformers_as_it_was(self, both):
        assert DynamicCache not in pytree.SUPPORTED_NODES
        assert transformers.DynamicLayer.get_seq_length.__module__ == "transformers.cache_utils"

    def test_a_filled_example_and_a_padding_mask(self):
        gpt2 = gpt2_of(TINY | {"num_hidden_layers": 1})
        mask = tokens(3, 11)["attention_mask"].flip(1)
        example = {"cache": gpt2(self.STEPS[0]).cache, "attention_mask": mask[:, :6]}
        shapes = {"input_ids": FREE, "attention_mask": ("batch", "total")}
        model = terrace.compile(gpt2, (self.STEPS[1],), example_kwargs=example, shapes=shapes)
        ours, theirs, total = DynamicCache(), DynamicCache(), 0
        for ids in self.STEPS:
            total += ids.shape[1]
            assert_same_with_cache(
                model(ids, ours, mask[:, :total]), gpt2(ids, theirs, mask[:, :total])
            )

    @pytest.mark.parametrize(
        ("function", "message"),
        [
            (lambda x, cache: cache.update(x, x, 0)[0], "'cache', so that cache must be among"),
            (lambda x, cache: (x + 1, cache), "does not keep keys and values"),
        ],
    )
    def test_a_cache_that_cannot_be_followed(self, function, message):
        with pytest.raises(terrace.UnsupportedError, match=message):
            terrace.compile(Function(function), (torch.ones(1, 2, 3, 4), DynamicCache()))

    def test_a_program_from_another_exporter_is_refused(self):
        function = Function(lambda x: DynamicCache([(x, x + 1)]))
        with key_values.flattening():
            program = torch.export.export(function, (torch.ones(1, 2, 3, 4),))
        with pytest.raises(terrace.UnsupportedError, match="compile the module itself"):
            terrace.compile(program)

    def test_a_sliding_window_is_refused(self):
        cache = DynamicCache(config=transformers.MistralConfig(sliding_window=4))
        with pytest.raises(terrace.UnsupportedError, match="DynamicSlidingWindowLayer"):
            terrace.compile(Function(lambda cache: cache), (cache,))
