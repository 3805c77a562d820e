"""The cache that `generate()` passes around. The keys and values stay in the compiled decoders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import Cache, DynamicCache

from terrace.errors import InputError
from terrace.generation.parts import cache_of
from terrace.loading import arrays
from terrace.loading.model import Model


@dataclass
class Sequence:
    """One row of a batch. Its decoder is never shown padding."""

    decoder: Model
    encoded: Mapping[str, np.ndarray]
    is_real: list[bool] = field(default_factory=list)

    def extend(self, tokens: np.ndarray, is_real: np.ndarray, count: int) -> np.ndarray:
        """The logits after each of the last `count` tokens. Padding repeats its neighbour's."""
        if not is_real.any():
            logits = np.zeros((1, count, int(self.decoder.outputs[0].shape[-1])), np.float32)
        else:
            wanted = np.maximum(is_real.cumsum()[-count:] - 1, 0)
            feed = {"tokens": tokens[None, is_real], "wanted": wanted, **self.encoded}
            logits = self.decoder.run(feed)["logits"]
        self.is_real += is_real.tolist()
        return logits

    def forget(self, count: int) -> None:
        """The states share one length, so shortening one shortens all."""
        del self.is_real[-count:]
        state = self.decoder.state
        state["cache.0"] = state["cache.0"][:, :, : sum(self.is_real)]

    def copy(self) -> "Sequence":
        return Sequence(self.decoder.clone(), self.encoded, list(self.is_real))

    def __deepcopy__(self, _: object) -> "Sequence":
        return self.copy()


class Sequences(Cache):
    is_compileable, is_croppable = False, True

    def __init__(self) -> None:
        super().__init__(layers=[])
        self.rows: list[Sequence] = []

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return len(self.rows[0].is_real) if self.rows else 0

    def reset(self) -> None:
        self.rows = []

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise InputError("crop takes minus the number of tokens to remove")
        for row in self.rows if tokens_to_remove else ():
            row.forget(-tokens_to_remove)

    def batch_select_indices(self, indices: Any) -> None:
        """Only a row that is taken twice is copied."""
        order = torch.arange(len(self.rows))[indices].tolist()
        self.rows = [
            self.rows[i].copy() if i in order[:place] else self.rows[i]
            for place, i in enumerate(order)
        ]

    def reorder_cache(self, beam_idx: Any) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self.rows)).repeat_interleave(repeats))

    @property
    def self_attention_cache(self) -> DynamicCache:
        """A copy, for the models that return the tensors."""
        return _joined([list(row.decoder.state.values()) for row in self.rows])

    @property
    def cross_attention_cache(self) -> DynamicCache:
        return _joined([list(row.encoded["memory"]) for row in self.rows])


def _joined(rows: list[list[np.ndarray]]) -> DynamicCache:
    def padded(parts: tuple[np.ndarray, ...]) -> torch.Tensor:
        by_position = [arrays.to_torch(x)[0].transpose(0, 1) for x in parts]
        joined = torch.nn.utils.rnn.pad_sequence(by_position, True, padding_side="left")
        return joined.transpose(1, 2)

    return cache_of([padded(parts) for parts in zip(*rows, strict=True)])
