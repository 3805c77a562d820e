"""A process's peak memory with a saved model, and the cost of a call, beside ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx.parser

import engines
import harness
import models
import terrace

_PROCESS = """
import sys, numpy as np
feed = dict(np.load(sys.argv[2]))
{}
for _ in range(3):
    run()
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
_TERRACE = """
import terrace
model = terrace.load(sys.argv[1], threads=2)
run = lambda: model.run(feed)
"""
_PEER = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
session = onnxruntime.InferenceSession(sys.argv[1], options)
run = lambda: session.run(None, feed)
"""


def peak_megabytes(loading: str, model: Path, feed: Path) -> float:
    command = [sys.executable, "-c", _PROCESS.format(loading), str(model), str(feed)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1024


def memory(names: list[str]) -> None:
    print("| Model | Terrace, MiB | ONNX Runtime, MiB | Of Terrace's, added by Winograd |")
    print("| --- | --- | --- | --- |")
    for subject in map(models.find, names):
        with tempfile.TemporaryDirectory() as scratch:
            feed, saved = Path(scratch, "feed.npz"), Path(scratch, "model")
            np.savez(feed, **subject.feed)
            engines.compiled(subject, 2).save(saved)
            ours = peak_megabytes(_TERRACE, saved, feed)
            added = max((saved / "weights.bin").stat().st_size - subject.path.stat().st_size, 0)
            theirs = peak_megabytes(_PEER, subject.path, feed)
        print(f"| {subject.name} | {ours:.0f} | {theirs:.0f} | {added / 2**20:.0f} |", flush=True)


def call_overhead() -> None:
    import onnxruntime

    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        one_op (float[8] x) => (float[8] y) { y = Relu(x) }
    """)
    model, feed = terrace.compile(source), {"x": np.ones(8, np.float32)}
    session = onnxruntime.InferenceSession(source.SerializeToString())
    calls = {
        "model(x)": lambda: model(feed["x"]),
        "model.run(feed)": lambda: model.run(feed),
        "ONNX Runtime": lambda: session.run(None, feed),
    }
    for name, call in calls.items():
        seconds = np.median(timeit.repeat(call, number=2000, repeat=9)) / 2000
        print(f"A one-op model, by {name}: {seconds * 1e6:.1f} µs a call")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models.GROUPS["suite"])
    harness.use_an_empty_cache()
    call_overhead()
    print()
    memory(parser.parse_args().models)
