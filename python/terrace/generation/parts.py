"""The modules that are compiled: a decoder of one sequence, and an encoder if the model has one.

The decoder's keys and values are tensors that it takes and gives, which `state=` then ties.
"""

import inspect
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from terrace import api, cache_objects
from terrace.errors import InputError, UnsupportedError
from terrace.loading.model import Model
from terrace.options import Dim


def cache_of(tensors: Any) -> DynamicCache:
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    return cache_objects.fill(DynamicCache(), [{"keys": k, "values": v} for k, v in pairs])


def _tensors_of(cache: Any) -> list[torch.Tensor]:
    return [x for layer in cache.layers for x in (layer.keys, layer.values)]


class _Encoder(torch.nn.Module):
    """It also gives the keys and values that the decoder's layers attend to, stacked."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: torch.Tensor, mask: torch.Tensor | None = None) -> dict[str, Any]:
        given = {self.model.main_input_name: source, "attention_mask": mask}
        encoded = self.model.get_encoder()(**given)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        token = source.new_zeros((1, 1), dtype=torch.long)
        self.model(encoder_outputs=encoded, decoder_input_ids=token, cache=cache, use_cache=True)
        memory = torch.stack(_tensors_of(cache.cross_attention_cache))
        return {"hidden": encoded.last_hidden_state, "memory": memory}


class _Decoder(torch.nn.Module):
    """A sliding window needs nothing of its cache, since the model's mask hides older tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._picks_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def forward(
        self,
        tokens: torch.Tensor,
        wanted: torch.Tensor,
        cache: list[torch.Tensor],
        hidden: torch.Tensor | None = None,
        memory: torch.Tensor | None = None,
    ) -> dict[str, Any]:
        own = cache_of(cache)
        given: dict[str, Any] = {"input_ids": tokens, "cache": own}
        if memory is not None:
            given = {
                "decoder_input_ids": tokens,
                "encoder_outputs": BaseModelOutput(hidden),
                "cache": EncoderDecoderCache(own, cache_of(memory.unbind())),
            }
        if self._picks_logits:
            logits = self.model(**given, logits_to_keep=wanted, use_cache=True).logits
        else:
            logits = self.model(**given, use_cache=True).logits[:, wanted]
        return {"logits": logits.float(), "grown": _tensors_of(own)}


def check_can_generate(model: Any) -> None:
    if not (isinstance(model, torch.nn.Module) and getattr(model, "can_generate", bool)()):
        raise InputError(
            f"a {type(model).__name__} cannot generate; give a transformers model with a "
            "language-modelling head, such as one from AutoModelForCausalLM"
        )
    kinds = {type(layer) for layer in DynamicCache(config=model.config).layers}
    if unusual := kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        names = ", ".join(sorted(kind.__name__ for kind in unusual))
        raise UnsupportedError(f"a model whose cache has a {names} is not supported")


def _example_tokens(model: Any, count: int) -> torch.Tensor:
    return torch.arange(count, device=model.device)[None]


def compile_parts(
    model: Any, example: torch.Tensor | None, length: int, **settings: Any
) -> tuple[Model, Model | None]:
    """The decoder, and the encoder or None."""
    encoder, encoded = None, {}
    shapes: dict[str, Any] = {
        "tokens": (1, Dim("length", typical=min(128, length))),
        "wanted": (Dim("wanted", typical=1),),
    }
    if model.config.is_encoder_decoder:
        is_text = model.main_input_name == "input_ids"
        if not is_text and not isinstance(example, torch.Tensor):
            raise InputError(f"example must be a tensor of {model.main_input_name}")
        source = _example_tokens(model, 7) if is_text or example is None else example[:1]
        with torch.no_grad():
            encoded = _Encoder(model)(source)
        if is_text:
            shapes["hidden"] = (1, "source", encoded["hidden"].shape[-1])
            shapes["memory"] = (
                *encoded["memory"].shape[:-2],
                "source",
                encoded["memory"].shape[-1],
            )
        examples = (source, source > 0) if is_text else (source,)
        varying = dict.fromkeys(("source", "mask"), (1, "source")) if is_text else None
        encoder = api.compile(_Encoder(model), examples, shapes=varying, **settings)
    decoder, wanted = _Decoder(model), _example_tokens(model, 2)[0]
    with torch.no_grad():
        cache = decoder(_example_tokens(model, 5), wanted, [], **encoded)["grown"]
    if not cache:
        raise UnsupportedError(f"{type(model).__name__} does not keep keys and values in a cache")
    for i, x in enumerate(cache):
        shapes[f"cache.{i}"] = (*x.shape[:2], Dim("past", max=length), x.shape[3])
    compiled = api.compile(
        decoder,
        (_example_tokens(model, 3), wanted, cache),
        example_kwargs=encoded,
        shapes=shapes,
        state={f"cache.{i}": f"grown.{i}" for i in range(len(cache))},
        **settings,
    )
    return compiled, encoder
