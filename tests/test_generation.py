"""transformers' `generate()` on compiled models gives eager PyTorch's tokens."""

import functools
import pickle
import subprocess

import pytest
import torch
import transformers

import terrace
from support.c_programs import build_example
from terrace import generation

SIZES = {"vocab_size": 97, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES, **HEADS, **TOKENS)
    ),
    "window": lambda: transformers.MistralForCausalLM(
        transformers.MistralConfig(**SIZES, **HEADS, **TOKENS, sliding_window=5)
    ),
    "gpt2": lambda: transformers.GPT2LMHeadModel(
        transformers.GPT2Config(
            vocab_size=97, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3, **TOKENS
        )
    ),
    "bart": lambda: transformers.BartForConditionalGeneration(
        transformers.BartConfig(
            vocab_size=97, d_model=32, encoder_layers=1, decoder_layers=1, init_std=0.3,
            encoder_attention_heads=4, decoder_attention_heads=4,
        )
    ),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(
            vocab_size=97, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4,
            decoder_start_token_id=0, initializer_factor=3.0,
        )
    ),
}  # fmt: skip
PROMPT = torch.tensor([[5, 9, 33, 4, 71, 8, 12]])


@functools.cache
def pair(name):
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    return model, generation.compile(model, length=48)


def assert_same(name, *args, generator=None, **kwargs):
    results = []
    for engine in (pair(name)[0], generator or pair(name)[1]):
        torch.manual_seed(1)
        results.append(engine.generate(*args, max_new_tokens=12, **kwargs).tolist())
    assert results[0] == results[1]
    assert len(set(results[0][0][-12:])) > 1


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["llama", slow("t5"), slow("window"), slow("gpt2")])
def test_greedy_tokens_after_prompts_of_any_length(name):
    for count in (1, 2, 7):
        assert_same(name, PROMPT[:, :count], repetition_penalty=1.5)


@pytest.mark.parametrize("name", ["llama", slow("t5")])
@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "top_k": 20, "num_return_sequences": 2},
        {"num_beams": 3},
        {"use_cache": False},
        {"cache_implementation": "static"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_ways_of_generating_from_a_padded_batch(name, settings):
    mask = torch.tensor([[1] * 7, [0] * 3 + [1] * 4])
    mask = mask.flip(1) if name == "t5" else mask
    assert_same(name, PROMPT * mask, attention_mask=mask, repetition_penalty=1.5, **settings)


def test_guidance_calls_the_model_by_position():
    assert_same("llama", PROMPT.int(), guidance_scale=1.5)


@pytest.mark.slow
def test_an_encoder_that_counts_its_padding():
    mask = torch.tensor([[0] * 3 + [1] * 4])
    assert_same("bart", PROMPT * mask, attention_mask=mask, repetition_penalty=1.5)


def test_guessed_tokens_are_taken_back():
    assert_same("llama", PROMPT.repeat(1, 2), prompt_lookup_num_tokens=3)


def test_a_conversation_keeps_its_cache_and_streams():
    class Streamer(list):
        put, end = list.append, lambda self: None

    model, generator = pair("llama")
    cache, streamed = generator.new_cache(), Streamer()
    first = generator.generate(PROMPT, cache=cache, max_new_tokens=4, streamer=streamed)
    assert torch.cat([x.flatten() for x in streamed]).tolist() == first[0].tolist()
    assert cache.get_seq_length() == 10
    both = torch.cat([first, PROMPT], 1)
    given = {"attention_mask": torch.ones_like(both), "max_new_tokens": 6}
    assert generator.generate(both, cache=cache, **given).equal(model.generate(both, **given))


@pytest.mark.parametrize("name", ["llama", slow("t5")])
def test_saving_and_pickling(name, tmp_path):
    generator = pair(name)[1]
    for _ in range(2):
        generator.save(tmp_path / "saved")
    for other in (generation.load(tmp_path / "saved"), pickle.loads(pickle.dumps(generator))):
        assert_same(name, PROMPT, generator=other, repetition_penalty=1.5)
    with pytest.raises(terrace.InputError, match="is not a saved generator"):
        generator.save(tmp_path)
    with pytest.raises(terrace.InvalidModelError, match="is not a saved generator"):
        generation.load(tmp_path)


def test_a_c_program_generates(tmp_path):
    model, generator = pair("llama")
    generator.save(tmp_path / "saved")
    program = build_example(tmp_path / "saved/decoder", tmp_path / "build").with_name("generate")
    words = [program, tmp_path / "saved/decoder", "8", *map(str, PROMPT[0].tolist())]
    printed = subprocess.check_output(words, env={}, text=True)
    expected = model.generate(PROMPT, max_new_tokens=8, eos_token_id=None)[0, 7:]
    assert list(map(int, printed.split())) == expected.tolist()


def test_what_cannot_be_done_is_named():
    model, generator = pair("llama")
    with pytest.raises(terrace.InputError, match=r"full.*room for 48"):
        generator.generate(PROMPT, min_new_tokens=60, max_new_tokens=60)
    with pytest.raises(terrace.UnsupportedError, match="output_attentions"):
        generator.generate(
            PROMPT, max_new_tokens=2, output_attentions=True, return_dict_in_generate=True
        )
    with pytest.raises(terrace.UnsupportedError, match="no other position_ids"):
        generator.generate(PROMPT, max_new_tokens=2, position_ids=PROMPT)
    with pytest.raises(terrace.InputError, match="cannot use a DynamicCache"):
        generator.generate(PROMPT, max_new_tokens=2, cache=transformers.DynamicCache())
    with pytest.raises(terrace.InputError, match="a LlamaModel cannot generate"):
        generation.compile(model.model)


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "int8"])
def test_on_an_emulated_gpu(weights):
    model, options = pair("llama")[0], terrace.Options(weights=weights)
    generator = generation.compile(
        model, length=48, target="cuda:sm_80", emulate=True, options=options
    )
    assert_same("llama", PROMPT, generator=generator)
