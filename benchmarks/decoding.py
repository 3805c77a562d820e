"""SmolLM2-135M in Terrace and in llama.cpp, as Markdown tables.

llama.cpp runs with and without its flash attention, and the faster counts. A divergence is the mean
Kullback-Leibler divergence from eager PyTorch's f32 predictions, over Python's licence text.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import harness
import llama_cpp_peer
import terrace
from plain_decoder import PlainDecoder

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, GENERATED, JUDGED, LONG = 512, 64, 1024, 4096

Decoder = Callable[[np.ndarray, int, int], np.ndarray]
"""From tokens, the position of the first, and a count, to the logits after that many last ones."""


def from_transformers(source: Any, **settings: Any) -> tuple[terrace.Model, Decoder]:
    model = terrace.generation.compile(source, length=LONG, **settings).decoder
    held = 0

    def decode(tokens: np.ndarray, start: int, count: int) -> np.ndarray:
        nonlocal held
        if start != held:
            model.state["cache.0"] = model.state["cache.0"][:, :, :start]
        held = start + len(tokens)
        feed = {"tokens": tokens[None], "wanted": np.arange(len(tokens) - count, len(tokens))}
        return model.run(feed)["logits"][0]

    return model, decode


def by_hand(source: Any, **settings: Any) -> tuple[terrace.Model, Decoder]:
    three = torch.arange(3)
    shapes = {"tokens": (1, "n"), "positions": ("n",), "wanted": (terrace.Dim("m", typical=1),)}
    examples = three[None], three.clone(), three[:2].clone()
    model = terrace.compile(PlainDecoder(source, LONG).eval(), examples, shapes=shapes, **settings)

    def decode(tokens: np.ndarray, start: int, count: int) -> np.ndarray:
        places = np.arange(len(tokens))
        return model(tokens[None], start + places, places[-count:])[0]

    return model, decode


def generate(decode: Decoder, tokens: np.ndarray, start: int = 0) -> None:
    for position in range(start, start + GENERATED):
        decode(tokens[position : position + 1], position, 1)


def divergence(decode: Decoder, tokens: np.ndarray, exact: torch.Tensor) -> float:
    own = torch.tensor(decode(tokens[:JUDGED], 0, JUDGED)).double().log_softmax(-1)
    return float((exact.exp() * (exact - own)).sum(-1).mean())


def weight_bytes(model: terrace.Model) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        return Path(folder, "weights.bin").stat().st_size


def bandwidth(rounds: int) -> float:
    """In GB a second, of summing more floats than any cache holds."""
    floats = torch.ones(2**28)
    return floats.nbytes / 1e6 / harness.take_turns({"sum": floats.sum}, rounds)["sum"]


def compare(source: Any, tokens: np.ndarray, f32: Path, given: argparse.Namespace) -> None:
    exact = source(torch.tensor(tokens[None, :JUDGED])).logits[0].double().log_softmax(-1)
    print("| Weights | Engine | Prompt, tokens/s | Ratio | Generating, tokens/s | Ratio | GB/s | Divergence |")  # fmt: skip  # noqa: E501
    print("| --- | --- |" + " ---: |" * 6)
    for name in given.weights:
        weights = None if name == "f32" else name
        settings = {"options": terrace.Options(weights=weights), "threads": given.threads}
        path, engines, sizes = llama_cpp_peer.in_format(f32, weights), {}, {}
        for form, make in (("transformers' class", from_transformers), ("by hand", by_hand)):
            model, engines[f"Terrace, {form}"] = make(source, **settings)
            sizes[f"Terrace, {form}"] = weight_bytes(model)
        for peer, flash in (("llama.cpp", False), ("llama.cpp, flash", True)):
            engines[peer] = llama_cpp_peer.Decoder(path, LONG, given.threads, flash)
            sizes[peer] = path.stat().st_size
        reading = {k: functools.partial(x, tokens[:PROMPT], 0, 1) for k, x in engines.items()}
        writing = {k: functools.partial(generate, x, tokens) for k, x in engines.items()}
        prompt, later = (harness.take_turns(x, given.rounds) for x in (reading, writing))
        best = [min(x["llama.cpp"], x["llama.cpp, flash"]) for x in (prompt, later)]
        for engine, decode in engines.items():
            print(
                f"| {name} | {engine} | {1000 * PROMPT / prompt[engine]:.0f} "
                f"| {best[0] / prompt[engine]:.2f} | {1000 * GENERATED / later[engine]:.0f} "
                f"| {best[1] / later[engine]:.2f} "
                f"| {sizes[engine] * GENERATED / later[engine] / 1e6:.0f} "
                f"| {divergence(decode, tokens, exact):.2g} |",
                flush=True,
            )
    print(f"\nThe memory gives {bandwidth(given.rounds):.0f} GB/s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", default=["f32", "int8", "int4"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    torch.set_grad_enabled(False)
    print(f"{harness.describe_machine()}\n")
    source = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    text = (Path(functools.__file__).parent / "LICENSE.txt").read_text()
    tokens = np.resize(transformers.AutoTokenizer.from_pretrained(NAME).encode(text), LONG)
    with tempfile.TemporaryDirectory() as folder:
        llama_cpp_peer.write_f32(source, Path(folder, "f32.gguf"))
        compare(source, tokens, Path(folder, "f32.gguf"), given)


if __name__ == "__main__":
    main()
