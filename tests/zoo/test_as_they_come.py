"""Libraries' models with no wrapper around them, in small configurations."""

import pytest
import torch

import terrace
from support.torch_models import assert_same, tensor

pytestmark = pytest.mark.zoo


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_unet():
    from diffusers import UNet2DConditionModel

    unet = UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=24,
    ).eval()
    calls = [
        (tensor(n, 4, 16, 16), torch.tensor(t), tensor(n, 7, 24))
        for n, t in ((2, 9), (1, 500), (65, 3))
    ]
    shapes = {"sample": ("n", 4, 16, 16), "encoder_hidden_states": ("n", 7, 24)}
    model = terrace.compile(unet, calls[0], shapes=shapes)
    for call in calls:
        ours, theirs = model(*call), unet(*call)
        assert type(ours) is type(theirs)
        assert_same([ours.sample, ours[0], ours["sample"]], [theirs.sample] * 3)


def test_vae():
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        block_out_channels=(32, 32),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    ).eval()
    model = terrace.compile(vae, (tensor(1, 3, 16, 24),), shapes={"sample": ("n", 3, "h", "w")})
    for x in (tensor(1, 3, 16, 24), tensor(2, 3, 20, 8)):
        assert_same(model(x).sample, vae(x).sample)


@pytest.mark.parametrize("experts", [None, "eager"])
def test_mixtral(experts):
    from transformers import AutoModelForCausalLM, MixtralConfig

    config = MixtralConfig(
        vocab_size=100,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=4,
        sliding_window=6 if experts else None,
        initializer_range=0.2,
    )
    mixtral = AutoModelForCausalLM.from_config(config, experts_implementation=experts).eval()
    prompts = [torch.randint(100, shape) for shape in ((2, 5), (1, 1), (3, 17))]
    model = terrace.compile(mixtral, (prompts[0],), shapes={"input_ids": ("batch", "length")})
    for ids in prompts:
        ours, theirs = model(ids), mixtral(ids)
        assert_same(ours.logits, theirs.logits)
        assert_same(*(x.past_key_values.layers[1].keys for x in (ours, theirs)))


def test_t5():
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    t5 = T5ForConditionalGeneration(config).eval()
    given = {
        "input_ids": torch.randint(100, (2, 7)),
        "decoder_input_ids": torch.randint(100, (2, 3)),
    }
    ours, theirs = terrace.compile(t5, example_kwargs=given)(**given), t5(**given)
    assert_same(ours.logits, theirs.logits)
    # The cache that comes back serves the source for its next token.
    step = given | {"decoder_input_ids": torch.tensor([[5], [6]])}
    assert_same(*(t5(**step, past_key_values=x.past_key_values).logits for x in (ours, theirs)))
