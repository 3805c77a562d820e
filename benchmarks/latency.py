"""Terrace's latency beside its peers', as a Markdown table.

The score is the time of the faster of ONNX Runtime and OpenVINO, over Terrace's.
"""

import argparse
import math
import statistics
import time
from functools import partial
from pathlib import Path

import chart
import engines
import harness
import models

RIVALS = ("onnxruntime", "openvino")


def measure(subject: models.Subject, peers: list[str], threads: int, rounds: int) -> dict:
    subject.path  # noqa: B018  # Exporting is no part of the time to compile.
    started = time.perf_counter()
    ours = engines.running(engines.compiled(subject, threads, cache=False), subject.feed)
    compiling = time.perf_counter() - started
    others = {name: engines.PEERS[name](subject, threads) for name in peers}
    expected = others[peers[0]]()
    if subject.is_ill_conditioned and math.isfinite(harness.error_of(ours(), expected)):
        times = harness.take_turns({"terrace": ours, **others}, rounds)
    else:
        times = harness.median_milliseconds({"terrace": ours, **others}, expected, rounds)
    score = min(times[name] for name in RIVALS if name in times) / times["terrace"]
    error = harness.error_of(ours(), expected)
    return {"times": times, "score": score, "error": error, "compiling": compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join([*models.GROUPS, *models.subjects()])
    parser.add_argument("models", nargs="*", default=["suite"], help=f"{known}, or a classifier")
    parser.add_argument("--peers", nargs="*", choices=("eager", "inductor"), default=["eager"])
    parser.add_argument("--baseline", help="a Python that has an earlier Terrace, to compare with")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the scores in")
    arguments = parser.parse_args()
    harness.use_an_empty_cache()

    peers, scores = [*RIVALS, *arguments.peers], {}
    if arguments.baseline:
        peers.append("baseline")
        engines.PEERS["baseline"] = partial(engines.earlier_release, python=arguments.baseline)
    print(
        f"Median milliseconds with {arguments.threads} threads, on {harness.describe_machine()}\n"
    )
    columns = ["Model", "terrace", *peers, "Score", "Error", "Compile"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for name in (name for given in arguments.models for name in models.GROUPS.get(given, [given])):
        subject = models.find(name)
        able = [peer for peer in peers if peer not in subject.unable]
        row = measure(subject, able, arguments.threads, arguments.rounds)
        times = [f"{row['times'][p]:.2f}" if p in row["times"] else "" for p in ("terrace", *peers)]
        facts = f"{row['score']:.2f} | {row['error']:.0e} | {row['compiling']:.1f} s"
        print(f"| {name} | {' | '.join(times)} | {facts} |", flush=True)
        scores[name] = row["score"]
    print(
        f"\nThe geometric mean of the scores is {statistics.geometric_mean(scores.values()):.2f}."
    )
    if arguments.chart:
        arguments.chart.write_text(chart.draw(scores))


if __name__ == "__main__":
    main()
