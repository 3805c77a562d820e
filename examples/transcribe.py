"""Transcribe up to 30 seconds of speech with Whisper, in Terrace and in PyTorch.

The weights come from huggingface.co. Besides Terrace's `torch` extra, this needs the transformers
and scipy packages.
"""

import argparse
import time

import numpy as np
from scipy import signal
from scipy.io import wavfile
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

from terrace import generation


def read_speech(path: str, wanted_rate: int) -> np.ndarray:
    rate, samples = wavfile.read(path)
    mono = samples.reshape(len(samples), -1).mean(1)
    mono -= mono.mean()
    return signal.resample_poly(mono / (np.abs(mono).max() or 1), wanted_rate, rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a WAV file")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name or a folder")
    arguments = parser.parse_args()

    processor = AutoProcessor.from_pretrained(arguments.model)
    rate = processor.feature_extractor.sampling_rate
    speech = read_speech(arguments.speech, rate)
    if len(speech) > processor.feature_extractor.n_samples:
        parser.error("the speech is too long; cut it to 30 seconds")
    features = processor(speech, sampling_rate=rate, return_tensors="pt").input_features

    whisper = AutoModelForSpeechSeq2Seq.from_pretrained(arguments.model)
    for engine, model in (("Terrace", generation.compile(whisper, features)), ("PyTorch", whisper)):
        start = time.perf_counter()
        text = processor.decode(model.generate(features)[0], skip_special_tokens=True)
        print(f"{engine}, {time.perf_counter() - start:.2f} s:{text}")


if __name__ == "__main__":
    main()
