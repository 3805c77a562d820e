"""A model of the source's own class, with no weights, whose calls go to the compiled parts.

It has that class so that a model's own way of generating, such as Whisper's, is kept.
"""

import functools
import inspect
from typing import Any

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from terrace.errors import InputError, UnsupportedError
from terrace.generation.sequences import Sequence, Sequences
from terrace.loading import arrays
from terrace.loading.model import Model

_IMPLIED = {"use_cache", "return_dict"}


def _refuse_others(given: dict[str, Any]) -> None:
    others = [k for k, x in given.items() if k not in _IMPLIED and x is not None and x is not False]
    if others:
        raise UnsupportedError(f"a compiled generator does not take {', '.join(others)}")


def _real_tokens(tokens: torch.Tensor, mask: torch.Tensor | None) -> np.ndarray:
    if mask is None:
        return np.ones(tokens.shape, bool)
    return mask.numpy(force=True)[:, -tokens.shape[1] :] != 0


def _check_positions(positions: torch.Tensor, is_real: np.ndarray, cache: Sequences) -> None:
    own = np.array([[row.is_real.count(True)] for row in cache.rows]) + is_real.cumsum(1) - 1
    given = positions.numpy(force=True)[..., -is_real.shape[1] :]
    if (given != own)[..., is_real].any():
        raise UnsupportedError(
            "a compiled generator numbers the tokens from 0, so it takes no other position_ids; "
            "pad prompts on the left"
        )


class _Encoding(torch.nn.Module):
    """Its result goes through `generate()`, which repeats rows, so it only numbers them."""

    def __init__(self, encoder: Model, name: str, ignores_masks: bool) -> None:
        super().__init__()
        self._encoder, self.main_input_name, self._ignores_masks = encoder, name, ignores_masks

    def forward(self, attention_mask: torch.Tensor | None = None, **given: Any) -> BaseModelOutput:
        source = given.pop(self.main_input_name).cpu()
        _refuse_others(given)
        if self.main_input_name == "input_ids":
            rows = list(map(self._of_text, source.long(), _real_tokens(source, attention_mask)))
        elif attention_mask is None or self._ignores_masks or attention_mask.all():
            kind = arrays.torch_dtype(torch, self._encoder.inputs[0].dtype)
            rows = [self._encoder.run({"source": row[None].to(kind)}) for row in source]
        else:
            raise UnsupportedError(f"a compiled generator cannot mask its {self.main_input_name}")
        result = BaseModelOutput(torch.arange(len(rows)).view(-1, 1, 1))
        result["rows"] = rows
        return result

    def _of_text(self, tokens: torch.Tensor, is_real: np.ndarray) -> dict[str, np.ndarray]:
        """An encoder may count padding in its positions, so that is dropped only afterwards."""
        encoded = self._encoder.run({"source": tokens[None], "mask": is_real[None]})
        return {name: x.compress(is_real, -2) for name, x in encoded.items()}


def stand_in(kind: Any, config: Any, decoder: Model, encoder: Model | None) -> Any:
    class StandIn(kind):
        device = torch.device("cpu")
        dtype = torch.float32

        def _prepare_cache_for_generation(self, _: Any, given: Any, *__: Any, **___: Any) -> None:
            if given.get("cache") is None:
                given["cache"] = Sequences()

        def get_encoder(self, *_: Any, **__: Any) -> Any:
            return encoding

        @functools.wraps(kind.forward)
        def forward(self, *first: Any, **given: Any) -> Seq2SeqLMOutput:
            given.update(zip(parameters, first, strict=False))
            prefix = "decoder_" if encoder else ""
            tokens = given.pop(f"{prefix}input_ids", None)
            if tokens is None:
                raise UnsupportedError(f"a compiled generator needs {prefix}input_ids")
            is_real = _real_tokens(tokens, given.pop(f"{prefix}attention_mask", None))
            cache, count = given.pop("cache", None), given.pop("logits_to_keep", 0)
            if cache is None or given.get("use_cache") is False:
                cache = Sequences()
            if not isinstance(cache, Sequences):
                raise InputError(
                    f"a compiled generator cannot use a {type(cache).__name__}; leave the cache "
                    "out, or pass one from its `new_cache()` or an earlier result"
                )
            encoded = _take_encoded(given) if encoding else [{}] * len(tokens)
            positions = given.pop(f"{prefix}position_ids", None)
            _refuse_others(given)
            cache.rows = cache.rows or [Sequence(decoder.clone(), x) for x in encoded]
            if len(cache.rows) != len(tokens):
                raise InputError(f"the cache has {len(cache.rows)} sequences, not {len(tokens)}")
            if positions is not None:
                _check_positions(positions, is_real, cache)
            logits = [
                row.extend(own, real, min(count or len(own), len(own)))
                for row, own, real in zip(
                    cache.rows, tokens.long().numpy(force=True), is_real, strict=True
                )
            ]
            joined = logits[0] if len(logits) == 1 else np.concatenate(logits)
            return Seq2SeqLMOutput(logits=torch.from_numpy(joined), cache=cache)

    def _take_encoded(given: dict[str, Any]) -> list[Any]:
        assert encoding
        source = {name: given.pop(name, None) for name in (kind.main_input_name, "attention_mask")}
        encoded = given.pop("encoder_outputs", None) or encoding(**source)
        if not isinstance(encoded, BaseModelOutput) or "rows" not in encoded:
            raise UnsupportedError("a compiled generator runs its own encoder")
        return [encoded["rows"][i] for i in encoded[0].flatten().tolist()]

    parameters = list(inspect.signature(kind.forward).parameters)[1:]
    StandIn.__name__, StandIn.__module__ = kind.__name__, kind.__module__
    with torch.device("meta"):
        model = StandIn(config).eval()
    encoding = None
    if encoder:
        takes = inspect.signature(model.get_decoder().forward).parameters
        encoding = _Encoding(encoder, kind.main_input_name, "encoder_attention_mask" not in takes)
    return model
