"""What tuning gains, which also shows how far the untuned choices are from the best."""

import argparse
import filecmp
import tempfile
from pathlib import Path

import engines
import harness
import models
import terrace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models.GROUPS["suite"])
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    for subject in map(models.find, arguments.models):
        harness.use_an_empty_cache()
        with tempfile.TemporaryDirectory() as scratch:
            plain, tuned = Path(scratch, "plain"), Path(scratch, "tuned")
            engines.compiled(subject, 2).save(plain)
            engines.compiled(subject, 2, tune=arguments.seconds).save(tuned)
            # Two copies of the same weights can differ in speed by more than tuning gains.
            if filecmp.cmp(plain / "weights.bin", tuned / "weights.bin", shallow=False):
                (tuned / "weights.bin").unlink()
                (tuned / "weights.bin").hardlink_to(plain / "weights.bin")
            forms = {
                path.name: engines.running(terrace.load(path, threads=2), subject.feed)
                for path in (plain, tuned)
            }
        expected = engines.onnx_runtime(subject, 2)()
        before, after = harness.median_milliseconds(forms, expected, rounds=40).values()
        print(f"{subject.name}: {before:.1f} ms, then {after:.1f}; {before / after:.3f} times")


if __name__ == "__main__":
    main()
