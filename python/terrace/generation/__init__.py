"""transformers' own `generate()`, on a model that is compiled once for prompts of every length."""

from terrace.generation.generator import Generator, compile, load

__all__ = ["Generator", "compile", "load"]
