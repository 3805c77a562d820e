"""Pretrained models give eager PyTorch's greedy tokens through `generate()`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from terrace import generation

pytestmark = pytest.mark.zoo

EXAMPLES = Path(__file__).parents[2] / "examples"
PROMPTS = ["translate English to German: The house is small.", "A", "The council said that " * 20]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM),
        ("openai-community/gpt2", transformers.AutoModelForCausalLM),
        ("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM),
    ],
)
def test_greedy_text(name, kind):
    model = kind.from_pretrained(name, dtype=torch.float32)
    generator, tokenizer = (
        generation.compile(model),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    for prompt in PROMPTS:
        given = {**tokenizer(prompt, return_tensors="pt"), "max_new_tokens": 30}
        assert generator.generate(**given).tolist() == model.generate(**given).tolist()


def test_the_chat_example(tmp_path):
    command = [sys.executable, EXAMPLES / "chat.py", "--tokens", "40"]
    lines = "What is the capital of France?\nAnd what is the capital of Italy?\n"
    said = subprocess.check_output(command, input=lines, text=True, cwd=tmp_path)
    assert "Paris" in said
    assert "Rome" in said


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_the_whisper_example(tmp_path):
    sentence = "The weather is very nice today."
    subprocess.check_call(["espeak-ng", "-s", "130", "-w", tmp_path / "speech.wav", sentence])
    command = [sys.executable, EXAMPLES / "transcribe.py", tmp_path / "speech.wav"]
    ours, eager = (
        x.partition(":")[2] for x in subprocess.check_output(command, text=True).splitlines()
    )
    assert ours == eager
    assert "today" in ours
