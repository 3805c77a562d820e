"""Compiling, saving and loading a model that generates."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from terrace.errors import InputError, InvalidModelError, ResourceError, UnsupportedError
from terrace.generation import parts
from terrace.generation.sequences import Sequences
from terrace.generation.stand_in import stand_in
from terrace.loading import model as loading
from terrace.loading.model import Model
from terrace.options import Options

_USUAL_LENGTH = 4096


class Generator:
    """Made by `compile` and `load`. Several threads may generate at once."""

    def __init__(
        self, kind: type, config: Any, generation_config: Any, decoder: Model, encoder: Model | None
    ) -> None:
        self._kind, self.decoder, self.encoder = kind, decoder, encoder
        self._model = stand_in(kind, copy.deepcopy(config), decoder, encoder)
        self._model.generation_config = copy.deepcopy(generation_config)

    @property
    def generation_config(self) -> Any:
        return self._model.generation_config

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """The source's own `generate`, with the same arguments and results."""
        return self._model.generate(*args, **kwargs)

    def new_cache(self) -> Any:
        """An empty `cache=` for `generate`, so that a conversation's turns are each read once."""
        return Sequences()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder, in which `decoder` and `encoder` are saved models."""
        folder, name = loading.as_path(path, "the place to save a generator"), self._kind.__name__
        if getattr(transformers, name, None) is not self._kind:
            raise UnsupportedError(f"{name} is not a class of transformers, so it cannot be loaded")
        if not (folder / "decoder").is_dir() and folder.exists() and not _is_empty(folder):
            raise InputError(f"{folder} exists and is not a saved generator")
        self.decoder.save(folder / "decoder")
        if self.encoder:
            self.encoder.save(folder / "encoder")
        config = copy.deepcopy(self._model.config)
        config.architectures = [name]
        try:
            config.to_json_file(folder / transformers.CONFIG_NAME)
            self.generation_config.to_json_file(folder / transformers.utils.GENERATION_CONFIG_NAME)
        except OSError as error:
            raise ResourceError(
                f"cannot save the generator to {folder}: {error.strerror}"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._model.config, self.generation_config
        return Generator, (self._kind, *settings, self.decoder, self.encoder)


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def compile(
    model: Any,
    example: torch.Tensor | None = None,
    *,
    length: int | None = None,
    target: str | Sequence[str] = "cpu",
    threads: int | None = None,
    cache: bool = True,
    emulate: bool = False,
    options: Options | None = None,
) -> Generator:
    """Compile a transformers model that has a `generate` method.

    Args:
        model: A decoder, or an encoder with a decoder.
        example: An input of the encoder, if that takes features and not tokens.
        length: The most tokens in a sequence. By default, the model's own limit, up to 4,096.

    The other arguments are those of `terrace.compile`.
    """
    parts.check_can_generate(model)
    if length is None:
        config = model.config.get_text_config(decoder=True)
        length = min(
            getattr(config, "max_position_embeddings", None) or _USUAL_LENGTH, _USUAL_LENGTH
        )
    elif isinstance(length, bool) or not isinstance(length, int) or length < 8:
        raise InputError(f"length must be a number of tokens, at least 8, not {length!r}")
    settings = {"target": target, "threads": threads, "cache": cache, "emulate": emulate}
    compiled = parts.compile_parts(model, example, length, options=options, **settings)
    return Generator(type(model), model.config, model.generation_config, *compiled)


def load(path: str | os.PathLike[str], *, threads: int | None = None, device: int = 0) -> Generator:
    """Open a saved generator. It is native code: load only what you would trust as a library."""
    folder = loading.as_path(path, "the generator to load").absolute()
    if not (folder / transformers.CONFIG_NAME).is_file() or not (folder / "decoder").is_dir():
        raise InvalidModelError(f"{folder} is not a saved generator")
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        generation_config = transformers.GenerationConfig.from_pretrained(folder)
        kind = getattr(transformers, config.architectures[0])
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise InvalidModelError(f"cannot read the settings in {folder}: {error}") from None

    def part(name: str) -> Model:
        return loading.load(folder / name, threads=threads, device=device)

    encoder = part("encoder") if config.is_encoder_decoder else None
    return Generator(kind, config, generation_config, part("decoder"), encoder)
