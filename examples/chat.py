"""Chat with SmolLM2, one line of input at a time, through transformers' own `generate()`.

The first run compiles the model and saves it. The weights come from huggingface.co. Besides
Terrace's `torch` extra, this needs the transformers package.
"""

import argparse
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import terrace
from terrace import generation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="int8", choices=["int8", "int4"])
    parser.add_argument("--tokens", type=int, default=200, help="the most in an answer")
    arguments = parser.parse_args()

    saved = Path(f"{Path(arguments.model).name}-{arguments.weights}.terrace")
    if not saved.exists():
        source = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        generation.compile(source, options=terrace.Options(weights=arguments.weights)).save(saved)
    generator, tokenizer = generation.load(saved), AutoTokenizer.from_pretrained(arguments.model)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

    print("Say something, or end the input to stop.", file=sys.stderr)
    messages = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = generator.generate(
            **prompt,
            max_new_tokens=arguments.tokens,
            do_sample=True,
            temperature=0.3,
            streamer=streamer,
        )
        answer = tokenizer.decode(
            tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True
        )
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
