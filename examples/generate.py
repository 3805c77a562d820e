"""Continue a text with GPT-2, greedily and with a key-value cache, in Terrace and in PyTorch.

One compile serves the prompt, when the cache is empty, and every later token. The weights come from
huggingface.co. Besides Terrace's `torch` extra, this needs the transformers package.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import terrace


@torch.no_grad()
def generate(model: Callable[..., Any], ids: torch.Tensor, count: int) -> list[int]:
    cache, tokens = DynamicCache(), []
    for _ in range(count):
        ids = model(ids, cache=cache).logits[:, -1:].argmax(-1)
        tokens.append(int(ids))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "prompt", nargs="?", default="The city council said on Monday that it would"
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    gpt2 = AutoModelForCausalLM.from_pretrained(arguments.model)
    ids = tokenizer(arguments.prompt or tokenizer.bos_token, return_tensors="pt").input_ids
    room = gpt2.config.max_position_embeddings - ids.shape[1]
    if not 1 <= arguments.tokens <= room:
        parser.error(f"after this prompt, --tokens must be from 1 to {room}")

    model = terrace.compile(
        gpt2,
        (ids,),
        example_kwargs={"cache": DynamicCache()},
        shapes={"input_ids": ("batch", terrace.Dim("length", typical=1))},
    )
    results = []
    for engine, run in (("Terrace", model), ("PyTorch", gpt2)):
        start = time.perf_counter()
        results.append(generate(run, ids, arguments.tokens))
        rate = arguments.tokens / (time.perf_counter() - start)
        print(f"{engine}, {rate:.0f} tokens/s: {arguments.prompt}{tokenizer.decode(results[-1])}")
    if results[0] != results[1]:
        raise SystemExit("Terrace and PyTorch disagree")
    print("The tokens are the same.")


if __name__ == "__main__":
    main()
