"""transformers' `generate()` in Terrace and eager PyTorch, and long prompts, as tables."""

import argparse
import ctypes
import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import harness
from terrace import generation

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    DECODER: transformers.AutoModelForCausalLM,
    "openai-community/gpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
    "openai/whisper-tiny": transformers.AutoModelForSpeechSeq2Seq,
}
TEXT = "translate English to German: The council said on Monday that it would build a new bridge."
COUNT, LONG = 32, 4096


@functools.cache
def engines_of(name: str) -> tuple[dict[str, Any], torch.Tensor]:
    source = MODELS[name].from_pretrained(name, dtype=torch.float32)
    if source.main_input_name == "input_ids":
        example = transformers.AutoTokenizer.from_pretrained(name)(
            TEXT, return_tensors="pt"
        ).input_ids
    else:
        example = torch.randn(1, source.config.num_mel_bins, 3000, generator=torch.manual_seed(0))
    length = LONG + 2 * COUNT if name == DECODER else None
    return {"Terrace": generation.compile(source, example, length=length), "eager": source}, example


def generating(engines: dict[str, Any], prompt: torch.Tensor, count: int) -> dict[str, Any]:
    counts = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    return {name: functools.partial(x.generate, prompt, **counts) for name, x in engines.items()}


def compare(rounds: int) -> None:
    print(f"| Model, {COUNT} tokens | Terrace, ms | Eager, ms | Ratio |\n| --- |{' ---: |' * 3}")
    for name in MODELS:
        calls = generating(*engines_of(name), COUNT)
        if not calls["Terrace"]().equal(calls["eager"]()):
            raise SystemExit(f"the tokens of {name} differ")
        ours, eager = harness.take_turns(calls, rounds).values()
        print(f"| {name} | {ours:.0f} | {eager:.0f} | {eager / ours:.2f} |", flush=True)


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1000 for line in lines if line.startswith(field))


def added_megabytes(call: Callable[[], object]) -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    call()
    return _megabytes("VmHWM") - before


def long_prompts(rounds: int) -> None:
    """Terrace keeps its scratch memory, so each figure counts what the shorter prompts left."""
    engines, example = engines_of(DECODER)
    print(
        "\n| Prompt | Terrace, ms | Eager, ms | Ratio | Terrace, MB | Eager, MB | Next token, ms |"
    )
    print(f"| ---: |{' ---: |' * 6}")
    kept = 0.0
    for length in (LONG // 8, LONG // 4, LONG // 2, LONG):
        prompt = example.repeat(1, length)[:, :length]
        calls, start = generating(engines, prompt, 1), _megabytes("VmRSS")
        memory = kept + added_megabytes(calls["Terrace"])
        kept += max(_megabytes("VmRSS") - start, 0)
        ours, eager = harness.take_turns(calls, max(rounds // 2, 1)).values()
        decoder = engines["Terrace"].decoder.clone()
        decoder.run({"tokens": prompt, "wanted": [0]})
        step = functools.partial(decoder.run, {"tokens": prompt[:, :1], "wanted": [0]})
        (token,) = harness.take_turns({"token": step}, min(rounds, 8)).values()
        del decoder, step
        print(
            f"| {length} | {ours:.0f} | {eager:.0f} | {eager / ours:.2f} | {memory:.0f} "
            f"| {added_megabytes(calls['eager']):.0f} | {token:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{harness.describe_machine()}\n")
    compare(rounds)
    long_prompts(rounds)


if __name__ == "__main__":
    main()
